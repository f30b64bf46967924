"""What a `Run` with its defaults adds to `RecordMetrics` alone, for iterations with no learning."""

import contextlib
import io
import tempfile
import time
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

import tfmetrics as tfm
from benchmarks.harness import NUM_STEPS, is_wanted, print_table, seconds_of

NUM_ENVS, SECONDS = 8, 32


def collecting(env: Any) -> Callable[[], None]:
    actions = np.random.default_rng(0).integers(0, 2, (NUM_STEPS, NUM_ENVS))
    env.reset(seed=0)

    def collect() -> None:
        for action in actions:
            env.step(action)

    return collect


def measure(mode: str) -> list[str]:
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.redirect_stderr(io.StringIO()),
        tfm.Run(folder) as run,
    ):
        metrics = [
            tfm.EnvironmentSteps(),
            tfm.NumberOfEpisodes(),
            tfm.AverageReturnMetric(),
            tfm.AverageEpisodeLengthMetric(),
        ]
        envs = [gym.make_vec("CartPole-v1", NUM_ENVS, mode) for _ in range(2)]
        alone = collecting(tfm.RecordMetrics(envs[0], tfm.MetricSet(metrics)))
        recorded, iterations = collecting(run.record(envs[1])), iter(run)

        def in_a_run() -> None:
            recorded()
            run.log(loss=1.0)
            next(iterations)

        next(iterations)
        turns, end = [], time.perf_counter() + SECONDS
        while time.perf_counter() < end:
            turns.append([seconds_of(alone), seconds_of(in_a_run)])
    reference, ours = np.mean(turns, axis=0) * 1e3  # Means, since reports and writes are rare.
    return [f"`{mode}`", f"{reference:.1f} ms", f"{ours:.1f} ms", f"{ours / reference:.2f}"]


if __name__ == "__main__" and is_wanted("`Run`"):
    print_table(
        f"An iteration of {NUM_STEPS} steps of {NUM_ENVS} CartPoles",
        ["Vector", "`RecordMetrics` alone", "In a `Run`", "Ratio"],
        map(measure, ("vector_entry_point", "sync")),
    )
