"""Handing an environment's rows to observers and to an episode log."""

from collections.abc import Iterable
from typing import Any, Protocol

import numpy as np
from absl import logging

from tfmetrics.collect.adapter import StepInfo
from tfmetrics.metrics.base import TFStepMetric
from tfmetrics.metrics.builtin import BuiltinMetric, is_stock
from tfmetrics.metrics.counters import EnvironmentSteps
from tfmetrics.metrics.fields import ALL_FIELDS
from tfmetrics.metrics.metric_set import MetricSet, members_of
from tfmetrics.metrics.outcomes import SUCCESS_KEY, SuccessRateMetric
from tfmetrics.trajectory import Trajectory


class EpisodeWriter(Protocol):
    def write_episodes(
        self, steps: np.ndarray, environments: np.ndarray, returns: np.ndarray, lengths: np.ndarray
    ) -> None: ...


class Observers:
    """Calls each observer with every row, as `observe_with_info(row, info)` if it has that.

    Attributes:
        members: the observers, with each set replaced by its members.
        fields: the fields of a row that any of them may read.
        informed: those that need the info too.
        reward_dtype: float64, or float32 for a user's metric, which expects TF-Agents' dtype.
    """

    def __init__(self, observers: Any, episode_log: EpisodeWriter | None) -> None:
        is_one = callable(observers) or not isinstance(observers, Iterable)
        given = [observers] if is_one else list(observers)
        self.members = members_of(given)
        if len({id(member) for member in self.members}) < len(self.members):
            raise ValueError("A metric is among the observers twice, and would count twice.")
        for observer in given:
            if not (callable(observer) or hasattr(observer, "observe_with_info")):
                raise ValueError(f"An observer must be a metric or a function, not {observer!r}.")
        self._plain = [each for each in given if not hasattr(each, "observe_with_info")]
        self.informed = [each.observe_with_info for each in given if each not in self._plain]
        # Asking TensorFlow whether this is a graph or a replica costs as much as staging a step.
        self._only_set = given[0] if len(given) == 1 and isinstance(given[0], MetricSet) else None
        if episode_log is not None:
            self._only_set = None
            self._plain.insert(0, _EpisodeFeed(episode_log, self.members))

        stock = [member for member in self.members if is_stock(member)]
        others = [member for member in self.members if not is_stock(member)]
        self._tracking = [member for member in stock if member._quantity is not None]
        if self._only_set is not None:  # Its members share one engine.
            del self._tracking[1:]
        self._token = object()
        self.fields = set(ALL_FIELDS if others else ())
        for member in stock:
            self.fields.update(ALL_FIELDS if member._fields is None else member._fields)
        has_users_metric = any(isinstance(member, TFStepMetric) for member in others)
        self.reward_dtype = np.float32 if has_users_metric else np.float64
        if any(isinstance(member, SuccessRateMetric) and member._fields for member in stock):
            self.informed.append(_SuccessCheck())

    def __call__(self, row: Trajectory, info: StepInfo | None) -> None:
        """`info` may be None unless there are `informed` observers."""
        for member in self._tracking:
            if member._engine.recorder is not self._token:
                self._take_over(member, row)
        if self._only_set is None or not self._only_set._engine.stage(row):
            for observer in self._plain:
                observer(row)
        for observer in self.informed:
            observer(row, info)

    def _take_over(self, member: BuiltinMetric, row: Trajectory) -> None:
        if member._engine.recorder is not None and not row.is_first().all():
            raise ValueError(
                f"{member.name} is also fed by another RecordMetrics or Driver, so their episodes "
                "would mix. Wrap the vector environment as a whole, or give each environment "
                "metrics of its own and use merged_results."
            )
        member._engine.recorder = self._token


class _SuccessCheck:
    """Warns if the first episode to end does not say whether it succeeded."""

    def __init__(self) -> None:
        self._is_done = False

    def __call__(self, row: Trajectory, info: StepInfo) -> None:
        if self._is_done or not row.is_last().any():
            return
        self._is_done = True
        if info.get(SUCCESS_KEY) is None:
            logging.warning(
                "An episode ended without %r in its info. SuccessRateMetric counts such episodes "
                "as failures; give it a predicate if the environment has no such key.",
                SUCCESS_KEY,
            )


class _EpisodeFeed:
    """Sums on the host, so that an episode is in the log as soon as it ends."""

    def __init__(self, log: EpisodeWriter, members: list[Any]) -> None:
        self._log = log
        self._counter = next((m for m in members if isinstance(m, EnvironmentSteps)), None)
        self._steps = 0
        self._totals: np.ndarray | None = None

    def __call__(self, row: Trajectory) -> None:
        if self._totals is None:
            self._totals = np.zeros((2, len(row.step_type)))
            if self._counter is not None:  # It may have been restored since this was made.
                self._steps = self._counter._local_count()
        returns, lengths = self._totals
        live = ~row.is_boundary()
        self._steps += int(live.sum())
        self._totals[:, row.is_first()] = 0
        reward = np.asarray(row.reward, np.float64)
        returns[live] += reward[live].sum(axis=tuple(range(1, reward.ndim)))
        lengths += live
        ended = np.flatnonzero(row.is_last())
        if ended.size:
            steps = np.full(ended.size, self._steps)
            self._log.write_episodes(steps, ended, returns[ended], lengths[ended].astype(np.int64))
            self._totals[:, ended] = 0
