"""Handing rows to observers and to an episode log, and knowing what they read."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from absl import logging

from tfmetrics.collect.episode_feed import EpisodeFeed, EpisodeWriter
from tfmetrics.collect.info import StepInfo
from tfmetrics.collect.policy_info import InfoOnRequest
from tfmetrics.core.rows import Layout
from tfmetrics.metrics.members import Declared, member_of, metrics_in
from tfmetrics.metrics.metric_set import MetricSet
from tfmetrics.runtime.loops import for_each_step
from tfmetrics.trajectory import StepType, Trajectory


class Observers:
    """Shows rows to each observer, as `observe_with_info(rows, info)` if it has that.

    Attributes:
        members: the observers, with each set replaced by its members.
        runs_users_code: whether any of them may read anything, and keep it.
        fields: the fields of a row that any of them may read.
        info_keys, group_keys: the keys of info known to be read, and those that name a group.
        group_names: those of all groups.
        reward_dtype: float64, or float32 for a user's metric, which expects TF-Agents' dtype.
    """

    def __init__(self, observers: Any = (), episode_log: EpisodeWriter | None = None) -> None:
        is_one = callable(observers) or not isinstance(observers, Iterable)
        given = [observers] if is_one else list(observers)
        self.members = metrics_in(given)
        _check(given, self.members)
        given = [each for each in given if member_of(each).is_fed or not _is_metric(each)]
        self._informed = [each for each in given if hasattr(each, "observe_with_info")]
        self._calls = [
            each if _is_metric(each) else functools.partial(_show_function, each)
            for each in given
            if not hasattr(each, "observe_with_info")
        ]
        self._log = None if episode_log is None else EpisodeFeed(episode_log, self.members)

        members = [member_of(each) for each in metrics_in(given)]
        members = [m for m in members if m.is_fed or hasattr(m.metric, "observe_with_info")]
        built_in = [member.inner or member for member in members]
        self.runs_users_code = any(member.fields is None for member in members)
        self.group_keys = frozenset().union(*(member.group_keys for member in built_in))
        grouped = [member.slot.spec for member in built_in if isinstance(member, Declared)]
        self.group_names = {name for spec in grouped for name in spec.details.get("groups", ())}
        self.info_keys = frozenset().union(*(member.info_keys for member in built_in))
        self.fields = frozenset().union(*(member.fields or () for member in members))
        if self._log is not None:
            self.info_keys |= self._log.info_keys
            self.fields |= {"reward", "policy_info"} if self.info_keys else {"reward"}
        if self.runs_users_code:
            self.fields = frozenset(Trajectory._fields)
        has_users_metric = any(member.is_custom and member.is_metric for member in members)
        self.reward_dtype = np.float32 if has_users_metric else np.float64

        engines = {id(member.engine): member.engine for member in members if member.engine}
        if any(engine.ledger.whole_games for engine in engines.values()):
            raise ValueError(
                "whole_games=True is for the rows of TF-Agents' own drivers; leave it out here. "
                "Driver and evaluate score whole games of a TF-Agents environment by themselves, "
                "and of any other with terminated_key or a RecordMetrics inside the lives wrapper."
            )
        self._engines = [engine for engine in engines.values() if engine.ledger.follows_episodes]
        self._token = object()
        self._restores: list[int] | None = None
        self._has_warned = False
        is_one_set = len(given) == len(self._engines) == 1 and type(given[0]) is MetricSet
        self._only_engine = self._engines[0] if is_one_set else None

    @property
    def was_restored(self) -> bool:
        """Whether a checkpoint has replaced the episodes in progress since the last rows."""
        return self._restores not in (None, [engine.restores for engine in self._engines])

    def has_any_of(self, metrics: Iterable[Any]) -> bool:
        """Whether one of `metrics` is among the members."""
        return not {id(each) for each in self.members}.isdisjoint(map(id, metrics))

    def step(self, row: Trajectory, info: StepInfo | None) -> None:
        """Shows `[B]` rows. `info` is None in a graph, and if nobody reads it."""
        self._prepare(row, row.step_type)
        for call in self._calls:
            call(row)
        for observer in self._informed:
            observer.observe_with_info(row, info)
        if self._log is not None:
            self._log.after_rows(row)

    def plain_step(self, row: Trajectory) -> None:
        """`step` in eager code. It spares a set asking TensorFlow so, a third of a step's cost."""
        engine = self._only_engine
        if engine is None or engine.recorder is not self._token or not engine.add_to_stage(row):
            self.step(row, None)
        elif self._log is not None:
            self._log.after_rows(row)

    def rollout(self, rows: Trajectory, info: StepInfo | None) -> None:
        """Shows `[T, B]` rows: at once to whoever takes a rollout, and to others step by step."""
        self._prepare(rows, rows.step_type[0])
        for call in self._calls:
            if hasattr(call, "update_rollout"):
                call.update_rollout(rows)
            else:
                for_each_step(call, rows, Layout.TIME_MAJOR)
        for observer in self._informed:
            observer.observe_with_info(rows, info)
        if self._log is not None:
            self._log.after_rows(rows)

    def audit(self) -> None:
        """Gives the metrics' warnings about the rows so far, which would wait for a read."""
        for engine in self._engines:
            with engine.settled():
                engine.complain()

    def flush(self) -> None:
        """Writes the finished episodes that the log has yet to get."""
        if self._log is not None:
            self._log.flush()

    def _prepare(self, rows: Trajectory, first_step_type: Any) -> None:
        if self._log is not None:
            self._log.before_rows(rows)
        for engine in self._engines:
            if engine.recorder is not self._token:
                self._take_over(engine, first_step_type)

    def _take_over(self, engine: Any, step_type: Any) -> None:
        is_under_way = isinstance(step_type, np.ndarray) and StepType.MID in step_type
        if engine.recorder is not None and is_under_way:
            name = next(each.name for each in self.members if member_of(each).engine is engine)
            raise ValueError(
                f"{name} is also fed by another Recorder, RecordMetrics or Driver, so their "
                "episodes would mix. Record the vector environment as a whole, or give each "
                "environment metrics of its own and use merged_results."
            )
        if is_under_way and self.was_restored and not self._has_warned:
            self._has_warned = True
            logging.warning(
                "A checkpoint was restored in the middle of episodes, and its own episodes in "
                "progress now go on with their steps. Unless the environments were restored too, "
                "that mixes them up: reset the environments after the restore."
            )
        engine.recorder, self._restores = self._token, [each.restores for each in self._engines]


def _check(given: list[Any], members: list[Any]) -> None:
    if len({id(member) for member in members}) < len(members):
        raise ValueError("A metric is among the observers twice, and would count twice.")
    for observer in given:
        if not (callable(observer) or hasattr(observer, "observe_with_info")):
            raise ValueError(f"An observer must be a metric or a function, not {observer!r}.")


def _is_metric(observer: Any) -> bool:
    return isinstance(observer, MetricSet) or hasattr(observer, "result")


def _show_function(function: Callable[[Trajectory], Any], row: Trajectory) -> None:
    function(row.replace(policy_info=InfoOnRequest.of(row.policy_info)))
