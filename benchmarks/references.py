"""The lines that people write by hand instead of using a library."""

import collections
from typing import Any

import numpy as np
import tensorflow as tf

from benchmarks.harness import BUFFER_SIZE

LAST = 2


class RunningSums:
    """A running return and length in NumPy; those of finished episodes go into two deques."""

    def __init__(self, batch_size: int, buffer_size: int = BUFFER_SIZE) -> None:
        self.returns = np.zeros(batch_size)
        self.lengths = np.zeros(batch_size, np.int64)
        self.finished_returns = collections.deque(maxlen=buffer_size)
        self.finished_lengths = collections.deque(maxlen=buffer_size)
        self.steps = self.episodes = 0
        self.only_resets = np.zeros(batch_size, bool)

    def __call__(self, row: Any) -> None:
        self.step(row.reward, row.next_step_type == LAST, row.step_type != LAST)

    def update_rollout(self, rows: Any) -> None:
        dones, are_steps = rows.next_step_type == LAST, rows.step_type != LAST
        for reward, done, is_step in zip(rows.reward, dones, are_steps, strict=True):
            self.step(reward, done, is_step)

    def record(self, reward: np.ndarray, terminated: np.ndarray, truncated: np.ndarray) -> None:
        """Takes a step of a vector environment whose step after an end only resets."""
        done = terminated | truncated
        self.step(reward, done, ~self.only_resets)
        self.only_resets = done

    def step(self, reward: np.ndarray, done: np.ndarray, is_step: np.ndarray) -> None:
        """`is_step` is false where the environment only resets, which pays nothing."""
        self.returns += reward
        self.lengths += is_step
        self.steps += np.count_nonzero(is_step)
        if done.any():
            self.finished_returns.extend(self.returns[done].tolist())
            self.finished_lengths.extend(self.lengths[done].tolist())
            self.episodes += np.count_nonzero(done)
            self.returns[done] = 0
            self.lengths[done] = 0

    def results(self) -> dict[str, Any]:
        returns = np.array(self.finished_returns)
        return {
            "EnvironmentSteps": self.steps,
            "NumberOfEpisodes": self.episodes,
            "AverageReturn": returns.mean(),
            "MaxReturn": returns.max(),
            "MinReturn": returns.min(),
            "AverageEpisodeLength": np.mean(self.finished_lengths),
        }


class MeanInVariables:
    """The mean return of all episodes, for a graph. It has no window, length or extremes."""

    def __init__(self, batch_size: int) -> None:
        self.returns = tf.Variable(tf.zeros(batch_size))
        self.total = tf.Variable(0.0)
        self.count = tf.Variable(0.0)

    def __call__(self, row: Any) -> None:
        done = tf.cast(row.next_step_type == LAST, tf.float32)
        returns = self.returns + row.reward
        self.total.assign_add(tf.reduce_sum(returns * done))
        self.count.assign_add(tf.reduce_sum(done))
        self.returns.assign(returns * (1 - done))

    def results(self) -> dict[str, Any]:
        return {"AverageReturn": self.total.numpy() / self.count.numpy()}
