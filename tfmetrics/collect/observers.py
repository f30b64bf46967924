"""Handing rows to observers and to an episode log, and knowing what they read."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from absl import logging

from tfmetrics.collect.episode_feed import EpisodeFeed, EpisodeWriter
from tfmetrics.collect.info import StepInfo
from tfmetrics.collect.policy_info import InfoOnRequest, for_users
from tfmetrics.core.fields import Recorded, for_functions
from tfmetrics.core.rows import Layout
from tfmetrics.core.signals import InGroups
from tfmetrics.core.sources import UserFunction, info_keys_of
from tfmetrics.engine import Engine, for_each_step, member_of, metrics_in, slots_in
from tfmetrics.metrics.metric_set import MetricSet
from tfmetrics.trajectory import StepType, Trajectory


class Observers:
    """Shows rows to each observer, as `observe_with_info(rows, info)` if it has that.

    Attributes:
        members: the observers, with each set replaced by its members.
        runs_users_code: whether any of them may read anything, and keep it.
        fields: the fields of a row that any of them may read.
        info_keys, group_keys: the keys of info known to be read, and those that name a group.
        group_names: those of all groups.
    """

    def __init__(self, observers: Any = (), episode_log: EpisodeWriter | None = None) -> None:
        is_one = callable(observers) or not isinstance(observers, Iterable)
        given = [observers] if is_one else list(observers)
        self.members = metrics_in(given)
        _check(given, self.members)
        given = [each for each in given if member_of(each).is_fed or not _is_metric(each)]
        self._informed = [each for each in given if hasattr(each, "observe_with_info")]
        self._calls = [_calls_of(each) for each in given if not hasattr(each, "observe_with_info")]
        self._log = None if episode_log is None else EpisodeFeed(episode_log, self.members)

        members = [member_of(each) for each in metrics_in(given)]
        members = [m for m in members if m.is_fed or hasattr(m.metric, "observe_with_info")]
        specs = [slot.spec for slot in slots_in(given)]
        if any(spec.signal.whole_games for spec in specs):
            raise ValueError(
                "whole_games=True is for the rows of TF-Agents' own drivers; leave it out here. "
                "Driver and evaluate score whole games of a TF-Agents environment by themselves, "
                "and of any other with terminated_key or a RecordMetrics inside the lives wrapper."
            )
        sources = [source for spec in specs for source in spec.signal.sources()]
        has_functions = any(isinstance(source.key, UserFunction) for source in sources)
        self.runs_users_code = has_functions or any(member.has_own_call for member in members)
        labels = [spec.signal.label for spec in specs if isinstance(spec.signal, InGroups)]
        self.group_keys = info_keys_of(label.source for label in labels if label and label.source)
        self.group_names = {name for spec in specs for name in spec.details.get("groups", ())}
        self.info_keys = info_keys_of(sources) | (self._log.info_keys if self._log else frozenset())
        self.fields = {source.key for source in sources if isinstance(source.key, str)}
        self.fields |= {"policy_info"} if self.info_keys else set()
        self.fields |= {"reward"} if self._log else set()
        self.fields |= set(Trajectory._fields) if self.runs_users_code else set()

        # Another batch of environments would mix up the episodes in progress of these.
        slots = (member.fed_slot for member in members)
        self._engines = {s.engine: s.name for s in slots if s and s.spec.signal.tracks}
        self._token = object()
        self._restores: list[int] | None = None
        self._has_warned = False

    @property
    def was_restored(self) -> bool:
        """Whether a checkpoint has replaced the episodes in progress since the last rows."""
        return self._restores not in (None, [engine.restores for engine in self._engines])

    def has_any_of(self, metrics: Iterable[Any]) -> bool:
        """Whether one of `metrics` is among the members."""
        return not {id(each) for each in self.members}.isdisjoint(map(id, metrics))

    def show(
        self, rows: Trajectory, info: StepInfo | None, is_rollout: bool, undo: Callable[[], None]
    ) -> Trajectory:
        """Shows a `[B]` step or `[T, B]` rows, and returns them as users see them.

        `info` is None in a graph, and if nobody reads it. It calls `undo` if eager rows are refused
        before any observer has taken them, so that the caller may send them again.
        """
        shown, is_taken = rows, False
        try:
            if self._log is not None:
                self._log.before_rows(rows)
            for engine in self._engines:
                if engine.recorder is not self._token:
                    self._take_over(engine, rows.step_type[0] if is_rollout else rows.step_type)
            if self.runs_users_code:
                rows = Recorded(*rows)
                rows.for_users = shown = for_users(rows)
            for calls in self._calls:
                calls[is_rollout](rows)
                is_taken = True
        except ValueError:
            if not is_taken and isinstance(rows.step_type, np.ndarray):
                undo()
            raise
        for observer in self._informed:
            observer.observe_with_info(shown, info)
        if self._log is not None:
            self._log.after_rows(rows)
        return shown

    def audit(self) -> None:
        """Gives the metrics' warnings about the rows so far, which would wait for a read."""
        for engine in self._engines:
            engine.check()

    def flush(self) -> None:
        """Writes the finished episodes that the log has yet to get."""
        if self._log is not None:
            self._log.flush()

    def _take_over(self, engine: Engine, step_type: Any) -> None:
        is_under_way = isinstance(step_type, np.ndarray) and StepType.MID in step_type
        if engine.recorder is not None and is_under_way:
            name = self._engines[engine]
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


def _calls_of(observer: Any) -> tuple[Callable[[Any], object], Callable[[Any], object]]:
    """Functions that show the observer a step and a rollout, in the form that it expects."""
    if isinstance(observer, MetricSet) or member_of(observer).fed_slot:  # Engines see to that.
        return observer.__call__, observer.update_rollout
    is_metric = _is_metric(observer)
    form = member_of(observer).as_expected if is_metric else for_functions
    step = observer if is_metric else functools.partial(_show_function, observer)
    by_steps = functools.partial(for_each_step, step, layout=Layout.TIME_MAJOR)
    rollout = getattr(step, "update_rollout", by_steps)
    return lambda rows: step(form(rows)), lambda rows: rollout(form(rows))


def _show_function(function: Callable[[Trajectory], Any], row: Trajectory) -> None:
    function(row.replace(policy_info=InfoOnRequest.of(row.policy_info)))
