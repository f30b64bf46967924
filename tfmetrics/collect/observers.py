"""Handing an environment's rows to observers and to an episode log."""

from collections.abc import Iterable
from typing import Any, Protocol

import numpy as np

from tfmetrics.collect.adapter import StepInfo
from tfmetrics.metrics.base import TFStepMetric
from tfmetrics.metrics.members import member_of, metrics_in
from tfmetrics.metrics.tap import EpisodeTap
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
        self.members = metrics_in(given)
        if len({id(member) for member in self.members}) < len(self.members):
            raise ValueError("A metric is among the observers twice, and would count twice.")
        for observer in given:
            if not (callable(observer) or hasattr(observer, "observe_with_info")):
                raise ValueError(f"An observer must be a metric or a function, not {observer!r}.")
        self._plain = [each for each in given if not hasattr(each, "observe_with_info")]
        self.informed = [each.observe_with_info for each in given if each not in self._plain]
        if episode_log is not None:
            tap = EpisodeTap(self.members, (), lambda *a: episode_log.write_episodes(*a[:4]))
            self._plain += [tap, lambda row: tap.flush()]

        stock = [m for m in map(member_of, self.members) if not m.is_custom]
        others = [member for member in self.members if member_of(member).is_custom]
        self._tracking: list[Any] = [m for m in stock if m.engine and m.engine.follows_episodes]
        self._token = object()
        self.fields = set(Trajectory._fields if others else ())
        for member in stock:
            self.fields.update(Trajectory._fields if member.fields is None else member.fields)
        has_users_metric = any(isinstance(member, TFStepMetric) for member in others)
        self.reward_dtype = np.float32 if has_users_metric else np.float64

    def __call__(self, row: Trajectory, info: StepInfo | None) -> None:
        """`info` may be None unless there are `informed` observers."""
        for member in self._tracking:
            if member.engine.recorder is not self._token:
                self._take_over(member, row)
        for observer in self._plain:
            observer(row)
        for observer in self.informed:
            observer(row, info)

    def _take_over(self, member: Any, row: Trajectory) -> None:
        if member.engine.recorder is not None and not row.is_first().all():
            raise ValueError(
                f"{member.name} is also fed by another RecordMetrics or Driver, so their episodes "
                "would mix. Wrap the vector environment as a whole, or give each environment "
                "metrics of its own and use merged_results."
            )
        member.engine.recorder = self._token
