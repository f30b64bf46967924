"""One of two workers that run every metric against the oracle."""

import sys

import tensorflow as tf

import tfmetrics as tfm
from tests.catalogue import check, make_set
from tests.oracle import History, cut, random_rollout

strategy = tf.distribute.MultiWorkerMirroredStrategy(
    communication_options=tf.distribute.experimental.CommunicationOptions(timeout_seconds=120)
)
folder, worker = sys.argv[1], strategy.cluster_resolver.task_id
# The workers differ in their number of environments.
rollouts = [random_rollout(seed, 8, 2 + seed) for seed in range(strategy.num_replicas_in_sync)]


def own(index):
    return tf.nest.map_structure(tf.constant, cut(rollouts[worker], index))


def histories(length):
    return [History().observe(cut(rollout, slice(length))) for rollout in rollouts]


with strategy.scope():
    metrics, restored = make_set(), make_set()

compiled = tf.function(lambda step: strategy.run(metrics, [step]))
graph_def = compiled.get_concrete_function(own(0)).graph.as_graph_def()
assert 'op: "Collective' not in str(graph_def)
for time in range(2):
    strategy.run(metrics, [own(time)])
for time in range(2, 5):
    compiled(own(time))
check(metrics.results(), *histories(5))
check(tf.function(metrics.results)(), *histories(5))

tf.train.Checkpoint(metrics=metrics).write(f"{folder}/worker{worker}/c")
metrics.results()  # Waits until the chief has written.
tf.train.Checkpoint(metrics=restored).read(f"{folder}/worker0/c").assert_consumed()
strategy.run(restored.update_rollout, [own(slice(5, None))])
check(restored.results(), *histories(8))

with tfm.StatsReporter("all", [tfm.JsonlWriter(f"{folder}/{worker}.jsonl")], restored) as reporter:
    reporter.write_stats(8)

# One worker takes its first step, and so traces, later than the other.
with strategy.scope():
    histogram = tfm.ChosenActionHistogram()
for stepping, expected in [(1, [0.75]), (0, [0.75, 0.75])]:
    if worker == stepping:
        histogram(cut(rollouts[0], (0, 0)).replace(action=0.75))
    assert histogram.result().numpy().tolist() == expected
