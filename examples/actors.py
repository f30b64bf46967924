"""Actor processes play CartPole, and one learner keeps the log and the checkpoints of all.

    python examples/actors.py --logdir runs/actors

Run it again with more `--steps` to resume. Any transport could take the queue's place.
"""

import multiprocessing
import pathlib
import time
from collections.abc import Sequence

import gymnasium as gym
from absl import app, flags

import tfmetrics as tfm

LOGDIR = flags.DEFINE_string("logdir", "runs/actors", "The learner's folder.")
STEPS = flags.DEFINE_integer("steps", 20_000, "Over all actors.")
ACTORS = flags.DEFINE_integer("actors", 2, "How many processes collect.")


def make_metrics() -> tfm.MetricSet:
    returns = tfm.AverageReturnMetric(buffer_size="report")
    return tfm.MetricSet([tfm.EnvironmentSteps(), tfm.NumberOfEpisodes(), returns])


def act(seed: int, snapshots: multiprocessing.Queue) -> None:
    metrics = make_metrics()
    actor = tfm.StatsReporter("actor", [], metrics)
    driver = tfm.Driver(gym.make_vec("CartPole-v1", 4), observers=[metrics], seed=seed)
    while multiprocessing.parent_process().is_alive():
        start = time.perf_counter()
        driver.run(num_steps=500)
        actor.add_stat("slowest_rollout", time.perf_counter() - start, tfm.Aggregation.MAX)
        snapshots.put(actor.drain(), timeout=120)


def main(argv: Sequence[str]) -> None:
    logdir, metrics = pathlib.Path(LOGDIR.value), make_metrics()
    writers = [tfm.ConsoleWriter(), tfm.JsonlWriter(logdir / "stats.jsonl")]
    learner = tfm.StatsReporter("collect", writers, metrics, is_training=False)
    every = tfm.Schedule(steps=4000)
    callbacks = [
        tfm.ReportCallback(learner, every),
        tfm.CheckpointCallback(logdir / "checkpoints", {"metrics": metrics}, every),
    ]
    context = multiprocessing.get_context("spawn")  # TensorFlow hangs in a forked process.
    snapshots = context.Queue(ACTORS.value)
    with learner, tfm.CallbackManager(callbacks, num_steps=STEPS.value) as loop:
        for index in range(ACTORS.value):
            seed = loop.state.step + 4 * index  # Each environment has its own.
            context.Process(target=act, args=(seed, snapshots), daemon=True).start()
        while loop.begin_iteration():
            learner.merge(snapshots.get(timeout=120))
            steps, episodes, _ = metrics.results().values()
            loop.end_iteration(steps - loop.state.step, episodes - loop.state.episodes)


if __name__ == "__main__":
    app.run(main)
