"""Every metric under MirroredStrategy."""

import threading

import pytest
import tensorflow as tf

import tfmetrics as tfm
from tests.catalogue import BUILT_IN, CATALOGUE, RewardSum, check, make_set
from tests.oracle import History, cut, feed, parse, random_rollout

ROLLOUTS = [random_rollout(seed, 8, 2) for seed in range(2)]


def mirrored(count):
    return tf.distribute.MirroredStrategy([f"CPU:{index}" for index in range(count)])


@pytest.fixture(scope="module")
def strategy():
    return mirrored(2)


def spread(strategy, rollouts, index=slice(None)):
    """Each replica's own `rollout[index]`."""
    return strategy.experimental_distribute_values_from_function(
        lambda context: tf.nest.map_structure(
            tf.constant, cut(rollouts[context.replica_id_in_sync_group], index)
        )
    )


def histories(index=slice(None)):
    return [History().observe(cut(rollout, index)) for rollout in ROLLOUTS]


@pytest.mark.parametrize("wrap", [lambda function: function, tf.function], ids=["eager", "graph"])
def test_a_set_merges_its_replicas(strategy, wrap):
    with strategy.scope():
        metrics = make_set()
    update = wrap(lambda step: strategy.run(metrics, [step]))
    for time in range(4):
        update(spread(strategy, ROLLOUTS, time))
    check(metrics.results(), *histories(slice(4)))
    rest = spread(strategy, ROLLOUTS, slice(4, None))
    wrap(lambda: strategy.run(metrics.update_rollout, [rest]))()
    check(wrap(metrics.results)(), *histories())
    check(metrics.results(), *histories())


@pytest.mark.parametrize("wrap", [lambda function: function, tf.function], ids=["eager", "graph"])
def test_a_foreign_member_may_wait_for_the_other_replicas(strategy, wrap):
    class Calls:
        name = "Calls"

        def __init__(self):
            self.total = tf.Variable(0.0, aggregation=tf.VariableAggregation.SUM)

        def __call__(self, step):
            self.total.assign_add(tf.ones([]))

        def result(self):
            return self.total.value()

        def reset(self):
            self.total.assign(0.0)

    with strategy.scope():
        metrics = tfm.MetricSet([Calls(), tfm.EnvironmentSteps()])
    step = cut(parse("FL", "FM", "LF"), 0)
    update = wrap(lambda: strategy.run(metrics, [step]))
    # In a thread, so that a deadlock is a failure.
    thread = threading.Thread(target=update, daemon=True)
    thread.start()
    thread.join(60)
    assert not thread.is_alive()
    assert metrics.results() == {"Calls": 2, "EnvironmentSteps": 4}


def test_separate_metrics_merge_their_replicas(strategy):
    with strategy.scope():
        metrics = [entry.make() for entry in CATALOGUE]
    for time in range(8):
        strategy.run(lambda step: [m(step) for m in metrics], [spread(strategy, ROLLOUTS, time)])
    check({metric.name: metric.result() for metric in metrics}, *histories())


@pytest.mark.parametrize("jit_compile", [False, True])
def test_replicas_may_share_one_function(strategy, jit_compile):
    with strategy.scope():
        metrics = make_set(BUILT_IN[:4])
    shared = tf.function(metrics.__call__, jit_compile=jit_compile)
    for time in range(8):
        strategy.run(lambda step: shared(step), [spread(strategy, ROLLOUTS, time)])
    check(metrics.results(), *histories())


@pytest.mark.parametrize("wrap", [lambda function: function, tf.function], ids=["eager", "graph"])
def test_a_replica_may_reset_update_and_read(strategy, wrap):
    with strategy.scope():
        steps = tfm.EnvironmentSteps()

    def restart(step):
        steps.reset()
        steps(step)
        return steps.result()

    run = wrap(lambda: strategy.run(restart, [spread(strategy, [parse("FM")] * 2, 0)]))
    run()
    assert run() == 2
    assert steps.environment_steps.numpy() == 2


@pytest.mark.parametrize("entry", [CATALOGUE[0], CATALOGUE[2], CATALOGUE[-1]])
def test_a_metric_from_outside_the_scope_is_refused(strategy, entry):
    metric = entry.make()
    with pytest.raises(ValueError, match=r"strategy\.scope"):
        strategy.run(metric, [spread(strategy, ROLLOUTS, 0)])
    assert metric.result() == 0


def test_a_checkpoint_restores_every_replica(strategy, tmp_path):
    with strategy.scope():
        saved, restored = make_set(), make_set()
    strategy.run(saved.update_rollout, [spread(strategy, ROLLOUTS, slice(5))])
    path = tf.train.Checkpoint(metrics=saved).save(tmp_path / "c")
    tf.train.Checkpoint(metrics=restored).restore(path).assert_consumed()
    strategy.run(restored.update_rollout, [spread(strategy, ROLLOUTS, slice(5, None))])
    check(restored.results(), *histories())


@pytest.mark.parametrize("count", [1, 3])
def test_other_replicas_keep_counters_and_finished_episodes(strategy, count, tmp_path, absl_log):
    def make(strategy):
        with strategy.scope():
            everything = tfm.MaxReturnMetric(buffer_size=None)
            return tfm.MetricSet([tfm.EnvironmentSteps(), tfm.AverageReturnMetric(), everything])

    saved, other = make(strategy), mirrored(count)
    streams = [parse("FL:1 FL:2 FM:100"), parse("FL:6 LF FM:100")]
    strategy.run(saved.update_rollout, [spread(strategy, streams)])
    path = tf.train.Checkpoint(metrics=saved).save(tmp_path / "c")
    restored = make(other)
    tf.train.Checkpoint(metrics=restored).restore(path).assert_consumed()
    other.run(restored.update_rollout, [spread(other, [parse("ML:50 ML:3")] * count)])
    assert restored.results() == {
        "EnvironmentSteps": 5 + 2 * count,
        "AverageReturn": 3,
        "MaxReturn": 6,
    }
    assert any("saved with 2 replicas" in line for line in absl_log())


def test_steps_from_outside_run_go_to_the_first_replica(strategy):
    with strategy.scope():
        metric = tfm.AverageReturnMetric()
    feed(metric, "FM:1 MM:1 MM:1")
    strategy.run(metric, [spread(strategy, [parse("ML:1")] * 2, 0)])
    assert metric.result() == (4 + 1) / 2


def test_a_bare_deque_refuses_replicas(strategy):
    deque = tfm.TFDeque(2, tf.int32)
    with pytest.raises(ValueError, match="shared by replicas"):
        strategy.run(lambda: deque.add(1))


def test_a_log_inside_a_replica_covers_all_replicas(strategy, absl_log):
    with strategy.scope():
        metric = tfm.AverageReturnMetric()
    steps = spread(strategy, [parse("FL:1"), parse("FL:5")], 0)
    strategy.run(lambda step: (metric(step), tfm.log_metrics([metric]))[1], [steps])
    assert absl_log()[-1].endswith("AverageReturn = 3.0")


def test_a_users_metric_that_would_show_one_replica_is_refused(strategy):
    with strategy.scope():
        metric = RewardSum()
        metric.total = tf.Variable(0.0)
    with pytest.raises(ValueError, match="ON_READ"):
        strategy.run(metric, [spread(strategy, ROLLOUTS, 0)])


def test_replicas_may_first_record_in_a_later_trace(strategy):
    with strategy.scope():
        metrics = tfm.MetricSet([tfm.EnvironmentSteps(), tfm.AverageReturnMetric()])
    recorder = tfm.Recorder(metrics, "next_step")

    def step():
        is_first = tf.equal(tf.distribute.get_replica_context().replica_id_in_sync_group, 0)
        recorder.step(tf.where(is_first, [3.0], [0.0]), is_first[None])
        recorder.step(tf.zeros(1), tf.zeros(1, bool))

    play = tf.function(lambda training: strategy.run(step) if training else None)
    for training in (False, True, True):
        play(training)
    assert metrics.results() == {"EnvironmentSteps": 6, "AverageReturn": 3}
