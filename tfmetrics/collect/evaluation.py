"""Scoring a policy over a fair sample of episodes."""

from typing import Any

import numpy as np
import tensorflow as tf
from absl import logging

from tfmetrics.collect.adapter import AnyEnv, num_envs_of
from tfmetrics.collect.driver import Driver, Policy
from tfmetrics.collect.observers import Observers
from tfmetrics.collect.record import paused
from tfmetrics.config import configurable, positive_int
from tfmetrics.metrics.copies import unused_copies
from tfmetrics.metrics.defaults import default_metrics
from tfmetrics.metrics.metric_set import MetricSet
from tfmetrics.trajectory import StepType, Trajectory


@configurable
def evaluate(
    env: AnyEnv,
    policy: Policy | None,
    num_episodes: int,
    *,
    metrics: Any = None,
    seed: int | None = None,
    max_episode_steps: int = 100_000,
) -> dict[str, Any]:
    """Resets `env`, runs `policy` in it, and returns each metric's value over all the episodes.

    Every environment gets the same quota, `num_episodes / B` rounded up. Taking the first episodes
    to finish would favour short ones.

    Args:
        env: a Gymnasium `Env` or `VectorEnv`. A `RecordMetrics` in it sees none of these steps.
        policy: maps observations to actions; None acts at random.
        num_episodes: how many to run at least.
        metrics: a set or a list to copy; they themselves are left alone. By default, the two
            counters, the mean, deviation, maximum and minimum of the return, and the mean length.
        seed: for the reset, and for random actions.
        max_episode_steps: an episode is truncated here, with a warning.

    Returns:
        Python numbers by metric name, or NumPy arrays where a result is no scalar.
    """
    batch_size = num_envs_of(env) or 1
    quota = -(-positive_int("num_episodes", num_episodes) // batch_size)
    step_limit = positive_int("max_episode_steps", max_episode_steps)
    copies = unused_copies(default_metrics() if metrics is None else metrics, quota * batch_size)
    sample = _FairSample(copies, batch_size, quota, step_limit)
    driver = Driver(env, policy, [sample], seed=seed)
    with paused(env):
        while sample.wanted.any():
            driver.run(num_steps=1)
            if sample.is_stuck():
                driver._reset()
                sample.cut_off[:] = False
    if sample.num_cut_off:
        logging.warning(
            "%d evaluation episodes had not finished after max_episode_steps=%d steps, and count "
            "as truncated there.",
            sample.num_cut_off,
            step_limit,
        )
    return {name: tf.nest.map_structure(_on_host, r) for name, r in copies.results().items()}


def _on_host(value: Any) -> Any:
    array = np.asarray(value)
    return array if array.ndim else array.item()


class _FairSample:
    """Shows the metrics each environment's first `quota` episodes, and boundaries for the rest."""

    def __init__(self, metrics: MetricSet, batch_size: int, quota: int, step_limit: int) -> None:
        self._observers = Observers(metrics, episode_log=None)
        self._step_limit = step_limit
        self._lengths = np.zeros(batch_size, np.int64)
        self.wanted = np.full(batch_size, quota)
        self.cut_off = np.zeros(batch_size, bool)  # Still inside an episode that we have ended.
        self.num_cut_off = 0

    def is_stuck(self) -> bool:
        """Whether episodes are wanted only from environments that need a reset to give any."""
        return bool(self.wanted.any() and self.cut_off[self.wanted > 0].all())

    def observe_with_info(self, row: Trajectory, info: Any) -> None:
        self.cut_off &= ~row.is_first()
        counted = (self.wanted > 0) & ~self.cut_off & ~row.is_boundary()
        self._lengths = np.where(row.is_first(), 0, self._lengths) + counted
        too_long = counted & ~row.is_last() & (self._lengths >= self._step_limit)
        reward = row.reward.astype(self._observers.reward_dtype)
        reward[~counted] = 0
        row = row.replace(
            step_type=np.where(counted, row.step_type, StepType.LAST),
            next_step_type=np.select(
                [~counted, too_long], [StepType.FIRST, StepType.LAST], row.next_step_type
            ),
            reward=reward,
        )
        self._observers(row, info)
        self.wanted -= row.is_last()
        self.cut_off |= too_long
        self.num_cut_off += int(too_long.sum())
