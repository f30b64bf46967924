"""Two worker processes collect CartPole, and the chief reports over both.

    python examples/two_workers.py --logdir runs/two_workers

Run it again with more `--steps` to resume. On a cluster, start it once on each machine with
TF_CONFIG set.
"""

import contextlib
import json
import os
import pathlib
import socket
import subprocess
import sys
from collections.abc import Sequence

import gymnasium as gym
import tensorflow as tf
from absl import app, flags

import tfmetrics as tfm

LOGDIR = flags.DEFINE_string("logdir", "runs/two_workers", "A folder that both workers can read.")
STEPS = flags.DEFINE_integer("steps", 20_000, "Over both workers.")
TIMEOUT = flags.DEFINE_float("timeout", 30, "How many seconds to wait for a worker.")


def work() -> None:
    # Without a timeout, a worker would wait for a dead one for ever.
    options = tf.distribute.experimental.CommunicationOptions(timeout_seconds=TIMEOUT.value)
    strategy = tf.distribute.MultiWorkerMirroredStrategy(communication_options=options)
    logdir = pathlib.Path(LOGDIR.value)
    with strategy.scope():
        metrics = tfm.MetricSet(
            [tfm.EnvironmentSteps(), tfm.NumberOfEpisodes(), tfm.AverageReturnMetric()]
        )
        writers = [tfm.ConsoleWriter(), tfm.JsonlWriter(logdir / "stats.jsonl")]
        reporter = tfm.StatsReporter("collect", writers, metrics, is_training=False)
        every = tfm.Schedule(steps=4000)
        callbacks = [
            tfm.ReportCallback(reporter, every),
            tfm.CheckpointCallback(logdir / "checkpoints", {"metrics": metrics}, every),
        ]
        loop = tfm.CallbackManager(callbacks, num_steps=STEPS.value)

    env = gym.make_vec("CartPole-v1", 4)
    driver = tfm.Driver(env, observers=[metrics], seed=strategy.cluster_resolver.task_id)
    with reporter, loop:
        while loop.begin_iteration():
            loop.end_iteration(*driver.run(num_steps=1000))


def local_configs(num_workers: int) -> list[str]:
    """A TF_CONFIG for each worker, with free ports of this machine."""
    with contextlib.ExitStack() as held:
        servers = [
            held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(num_workers)
        ]
        cluster = {"worker": [f"127.0.0.1:{server.getsockname()[1]}" for server in servers]}
    tasks = [{"type": "worker", "index": index} for index in range(num_workers)]
    return [json.dumps({"cluster": cluster, "task": task}) for task in tasks]


def main(argv: Sequence[str]) -> int:
    if "TF_CONFIG" in os.environ:
        work()
        return 0
    workers = [
        subprocess.Popen([sys.executable, *sys.argv], env={**os.environ, "TF_CONFIG": config})
        for config in local_configs(2)
    ]
    statuses = [worker.wait() for worker in workers]
    return int(any(statuses))


if __name__ == "__main__":
    app.run(main)
