"""What `RecordMetrics` adds to a step of vector CartPole, beside Gymnasium's own wrapper."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

import tfmetrics as tfm
from benchmarks.harness import BUFFER_SIZE, in_turns, is_wanted, print_table, six

NUM_STEPS = 1000


def stepping(env: Any, read: Callable[[], Any]) -> Callable[[], Any]:
    actions = np.random.default_rng(0).integers(0, 2, (NUM_STEPS, env.num_envs))
    env.reset(seed=0)

    def run() -> Any:
        for action in actions:
            env.step(action)
        return read()

    return run


def measure(num_envs: int, normalises: bool) -> list[str]:
    def make() -> Any:
        return gym.make_vec("CartPole-v1", num_envs, vectorization_mode="vector_entry_point")

    def wrap(env: Any) -> Any:
        return gym.wrappers.vector.NormalizeReward(env) if normalises else env

    metrics = tfm.MetricSet(six(tfm, num_envs))
    peer = gym.wrappers.vector.RecordEpisodeStatistics(make(), buffer_length=BUFFER_SIZE)
    recorded = tfm.RecordMetrics(wrap(make()), metrics)
    ours = stepping(recorded, lambda: metrics.results()["AverageReturn"])
    theirs = stepping(wrap(peer), lambda: np.mean(peer.return_queue))
    np.testing.assert_allclose(ours(), theirs(), rtol=1e-6)
    times = in_turns(stepping(wrap(make()), lambda: None), ours, theirs, seconds=15)
    bare, with_ours, with_theirs = (seconds / NUM_STEPS * 1e6 for seconds in times)
    added = with_ours - bare, with_theirs - bare
    cells = [f"{bare:.0f} µs", *(f"{time:.0f} µs" for time in added), f"{added[0] / added[1]:.2f}"]
    return [f"{num_envs:,}" + ", with `NormalizeReward`" * normalises, *cells]


if __name__ == "__main__" and is_wanted("`RecordMetrics`"):
    print_table(
        f"A step of vector CartPole, on Gymnasium {gym.__version__}",
        ["Environments", "Bare", "`RecordMetrics` adds", "`RecordEpisodeStatistics` adds", "Ratio"],
        (measure(num_envs, normalises) for normalises in (False, True) for num_envs in (8, 1024)),
    )
