"""Passing rows to observers and to an episode log."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from tfmetrics.collect.episode_feed import EpisodeFeed, EpisodeWriter
from tfmetrics.collect.info import InfoOnRequest, StepInfo, for_users
from tfmetrics.collect.reads import OF_A_FUNCTION, Reads, reads_of, reads_of_signal
from tfmetrics.collect.step_types import StepTypes
from tfmetrics.core.transitions import Axes, Recorded, for_classes, for_functions
from tfmetrics.engine import (
    EpisodeList,
    MetricGroup,
    Stream,
    builtins_in,
    for_each_step,
    groups_in,
    handle_of,
    metrics_in,
    step_counter_in,
)
from tfmetrics.metrics.builtin import BuiltinMetric
from tfmetrics.metrics.metric_set import MetricSet
from tfmetrics.runtime.distribute import Replicas
from tfmetrics.trajectory import Trajectory

Observer = Callable[[Trajectory], object]
ObserversArgument = Observer | Iterable[Observer]

_Calls = tuple[Callable[[Any], object], Callable[[Any], object]]


class Observers:
    """Shows rows to each observer.

    Attributes:
        members: the observers, with each set replaced by its members.
        reads: what any of them, or the log, reads.
        is_muted: while it is true, no observer gets rows.
        num_missed: counts the steps while muted.
        shortcut: if one group is all it feeds, that group's `observe_arrays`. It does the work of
            `show` while nothing is muted or `unseen`.
        unseen: `[B]` booleans for the episodes whose ends are hidden, or None for none.
        streams: its own episodes in progress, in each group that it feeds.
    """

    def __init__(self, observers: Any = (), episode_log: EpisodeWriter | None = None) -> None:
        given = listed(observers)
        self.members = metrics_in(given)
        _check(given, self.members)
        given = [each for each in given if handle_of(each).takes_steps or not _is_metric(each)]
        self._functions = list(filter(_is_function, given))
        self._calls: list[tuple[_Calls, bool]]
        self._log: EpisodeFeed | None
        self.streams: list[tuple[MetricGroup, Stream]] = []
        self._connect(given, episode_log)
        metrics = (each for each in metrics_in(given) if handle_of(each).takes_steps)
        reads = [OF_A_FUNCTION if _is_function(each) else reads_of(each) for each in metrics]
        reads += map(reads_of_signal, self._log.episodes.signals if self._log else ())
        self.reads = functools.reduce(Reads.__or__, reads, Reads())
        self.is_muted, self.num_missed = False, 0
        self.unseen: np.ndarray | None = None
        self._withheld: dict[str, str] = {}
        self._followed = [
            group for group in groups_in(given) if group.streams.own.rows or self._log
        ]
        self._restores: int | None = None
        self.shortcut: Callable[[np.ndarray, np.ndarray, np.ndarray], bool] | None = None
        if len(self._calls) == len(self.streams) == 1:
            self.shortcut = functools.partial(self.streams[0][0].observe_arrays, self.streams[0][1])

    @property
    def was_restored(self) -> bool:
        """Whether a checkpoint has been restored into the metrics since the last rows."""
        return self._restores not in (None, sum(group.restores for group in self._followed))

    def restored_count(self) -> int:
        """How much the metrics have counted, if a checkpoint has been restored into them."""
        return sum(each.local_count() for each in builtins_in(self.members) if each.group.restores)

    def open_episodes(self) -> dict[str, Any]:
        """What `go_on_with` takes."""
        return {"unseen": self.unseen, "streams": [stream.copy() for _, stream in self.streams]}

    def go_on_with(self, saved: dict[str, Any]) -> None:
        """Continues the saved episodes in progress, although the metrics are restored."""
        self.unseen, self._restores = saved["unseen"], None
        for (group, stream), own in zip(self.streams, saved["streams"], strict=True):
            group.load_stream(stream, own)

    def has_any_of(self, metrics: Iterable[Any]) -> bool:
        """Whether one of `metrics` is among the members."""
        return not {id(each) for each in self.members}.isdisjoint(map(id, metrics))

    def hand_over_functions(self) -> "Observers | None":
        """The plain functions, if there are any. They get no more rows from here."""
        self._calls = [(calls, is_metric) for calls, is_metric in self._calls if is_metric]
        return Observers(self._functions) if self._functions else None

    def withhold(self, key: str, reason: str) -> None:
        """Refuses for `reason` whoever reads `key` of `policy_info`, from now on."""
        if key in self.reads.info_keys:
            raise ValueError(reason)
        self._withheld[key] = reason

    def leave_out(self, mask: np.ndarray) -> None:
        """Hides the next end of the `[B]` environments in `mask` from the metrics.

        So the steps of their episodes count, and the episodes are dropped at the next start.
        """
        unseen = mask if self.unseen is None else mask | self.unseen
        self.unseen = unseen if unseen.any() else None

    def restart(self, mask: np.ndarray) -> None:
        """Takes note that the `[B]` environments in `mask` begin new episodes."""
        if self.unseen is not None:
            unseen, self.unseen = self.unseen, None
            self.leave_out(unseen & ~mask)

    def show(
        self, rows: Trajectory, info: StepInfo | None, is_rollout: bool, types: StepTypes
    ) -> Trajectory:
        """Shows a `[B]` step or `[T, B]` rows, and returns them as users' metrics see them.

        `info` is None in a graph, and if nobody reads it. If eager rows are refused before any
        observer has taken them, it takes them back from `types`, so that they can be sent again.
        """
        if self.is_muted:
            self.num_missed += 1
            return rows
        is_taken, restores = False, 0
        for group in self._followed:
            restores += group.restores
        if restores != self._restores:
            if self._restores is not None and isinstance(rows.step_type, np.ndarray):
                self.leave_out(types.under_way(before_last_rows=True))
            self._restores = restores
        if self._log is not None and not isinstance(rows.step_type, np.ndarray):
            raise ValueError(
                "episode_log cannot be written from a graph or a replica. Return the rewards and "
                "flags from the tf.function, and pass them to Recorder.rollout outside it."
            )
        try:
            shown = measured = given = rows
            if self.unseen is not None and isinstance(rows.step_type, np.ndarray):
                shown = measured = self._without_unseen_ends(rows, is_rollout)
            if self.reads.anything:
                given = self._for_users(rows, info)
                measured = given if measured is rows else self._for_users(measured, info)
                shown = for_functions(measured)
            for calls, is_metric in self._calls:
                calls[is_rollout](measured if is_metric else given)
                is_taken = True
        except Exception as error:
            if not is_taken and isinstance(rows.step_type, np.ndarray):
                types.undo()
            for key, reason in self._withheld.items() if isinstance(error, KeyError) else ():
                if repr(key) in str(error):
                    raise ValueError(reason) from error
            raise
        if self.unseen is not None and isinstance(rows.step_type, np.ndarray):
            self.restart(rows.is_last().any(axis=0) if is_rollout else rows.is_last())
        return shown

    def flush(self) -> None:
        """Writes the finished episodes that the log has yet to get."""
        if self._log is not None:
            self._log.flush()

    def _for_users(self, rows: Trajectory, info: StepInfo | None) -> Recorded:
        recorded = Recorded(*rows)
        recorded.for_users, recorded.info = for_users(rows, self._withheld), info
        return recorded

    def _without_unseen_ends(self, rows: Trajectory, is_rollout: bool) -> Trajectory:
        hidden = rows.is_last() & self.unseen
        hidden &= hidden.cumsum(axis=0) == 1 if is_rollout else True
        return rows.replace(next_step_type=rows.next_step_type - hidden)

    def _connect(self, given: list[Any], episode_log: EpisodeWriter | None) -> None:
        """Makes the calls, and has the group that counts the steps list the episodes."""
        groups, counter = [_group_of(each) for each in given], step_counter_in(given)
        self._log, listing, extra = None, counter and counter.group, []
        if episode_log is not None:
            if listing is None or listing not in groups:
                listing = next(filter(None, groups), None) or MetricGroup([], Replicas(None))
            self._log = EpisodeFeed(episode_log, self.members, listing, owner=self)
            extra = (
                []
                if listing in groups
                else [(self._stream_calls(listing, self._log.episodes), True)]
            )
        episodes = self._log.episodes if self._log else None
        self._calls = [
            (self._stream_calls(group, episodes if group is listing else None), True)
            if group
            else (_calls_of(each), not _is_function(each))
            for each, group in zip(given, groups, strict=True)
        ] + extra

    def _stream_calls(self, group: MetricGroup, episodes: EpisodeList | None) -> _Calls:
        self.streams.append((group, stream := group.streams.new(episodes)))
        step = functools.partial(group.observe, stream=stream)
        return step, functools.partial(step, axes=Axes.TIME_MAJOR)


def listed(observers: Any) -> list[Any]:
    """One observer or several, as a list."""
    is_one = callable(observers) or not isinstance(observers, Iterable)
    return [observers] if is_one else list(observers)


def _check(given: list[Any], members: list[Any]) -> None:
    if len({id(member) for member in members}) < len(members):
        raise ValueError(
            "A metric is among the observers twice, and would count twice. List it once, either by "
            "itself or through its set."
        )
    for observer in given:
        if not callable(observer):
            raise ValueError(f"An observer must be a metric or a function, not {observer!r}.")


def _is_metric(observer: Any) -> bool:
    return isinstance(observer, MetricSet) or hasattr(observer, "result")


def _is_function(observer: Any) -> bool:
    """As against a metric, or an observer of ours that asks for a metric's `Recorded` rows."""
    return not (_is_metric(observer) or hasattr(observer, "takes_recorded_rows"))


def _group_of(observer: Any) -> MetricGroup | None:
    """The group that does all the work of a call of the observer, if there is one."""
    if type(observer).__call__ is MetricSet.__call__:
        return observer.__group__
    handle = handle_of(observer)
    is_direct = type(observer).__call__ is BuiltinMetric.__call__ and not handle.owner
    return handle.fed.group if is_direct and handle.fed else None


def _calls_of(observer: Any) -> _Calls:
    """Functions that show the observer a step and a rollout, in the form that it expects."""
    if isinstance(observer, MetricSet | BuiltinMetric):  # They see to that.
        return observer.__call__, observer.update_rollout
    is_metric = _is_metric(observer)
    if not (is_metric or _is_function(observer)):
        return observer, observer
    form = functools.partial(for_classes, exact_keys=()) if is_metric else for_functions
    step = observer if is_metric else functools.partial(_show_function, observer)
    by_steps = functools.partial(for_each_step, step, axes=Axes.TIME_MAJOR)
    rollout = getattr(step, "update_rollout", by_steps)
    return lambda rows: step(form(rows)), lambda rows: rollout(form(rows))


def _show_function(function: Callable[[Trajectory], Any], row: Trajectory) -> None:
    function(row.replace(policy_info=InfoOnRequest.of(row.policy_info)))
