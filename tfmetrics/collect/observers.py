"""Passing rows to observers and to an episode log, and knowing what they read."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from tfmetrics.collect.episode_feed import EpisodeFeed, EpisodeWriter
from tfmetrics.collect.info import StepInfo
from tfmetrics.collect.policy_info import InfoOnRequest, for_users
from tfmetrics.collect.step_types import StepTypes
from tfmetrics.core.episodes import Fold
from tfmetrics.core.fields import Recorded, for_functions
from tfmetrics.core.rows import Layout
from tfmetrics.core.signals import InGroups, PerEpisode, Signal
from tfmetrics.core.sources import UserFunction, info_keys_of
from tfmetrics.engine import Engine, for_each_step, member_of, metrics_in, slots_in
from tfmetrics.metrics.metric_set import MetricSet
from tfmetrics.trajectory import StepType, Trajectory

_OF_ALL = Fold.SUM, Fold.MAX, Fold.MIN


class Observers:
    """Shows rows to each observer.

    Attributes:
        members: the observers, with each set replaced by its members.
        has_metrics: whether any is more than a plain function, or there is a log.
        follows_episodes, reads_rewards: whether a metric or the log needs episode ends, or rewards.
        reads_single_rewards: whether a metric may need more than each episode's return.
        is_muted: while it is true, no observer gets rows.
        num_missed: counts the steps while muted.
        runs_users_code: whether any of them may read anything, and keep it.
        fields: the fields of a row that any of them may read.
        info_keys, group_keys: the keys of info known to be read, and those that name a group.
        folded_keys: those whose values in every step matter, and not only the last.
        group_names: those of all groups.
    """

    def __init__(self, observers: Any = (), episode_log: EpisodeWriter | None = None) -> None:
        given = listed(observers)
        self.members = metrics_in(given)
        _check(given, self.members)
        given = [each for each in given if member_of(each).is_fed or not _is_metric(each)]
        self._calls = [(_calls_of(each), not _is_function(each)) for each in given]
        self._functions = list(filter(_is_function, given))
        self._log = None if episode_log is None else EpisodeFeed(episode_log, self.members)

        members = [member for member in map(member_of, metrics_in(given)) if member.is_fed]
        specs = [slot.spec for slot in slots_in(given)]
        if any(spec.signal.whole_games for spec in specs):
            raise ValueError(
                "whole_games=True is only for trajectories from TF-Agents' own drivers; leave it "
                "out here. RecordMetrics, Driver and evaluate count full games without it."
            )
        sources = [source for spec in specs for source in spec.signal.sources()]
        has_functions = any(isinstance(source.key, UserFunction) for source in sources)
        self.runs_users_code = has_functions or any(member.has_own_call for member in members)
        labels = [spec.signal.label for spec in specs if isinstance(spec.signal, InGroups)]
        self.group_keys = info_keys_of(label.source for label in labels if label and label.source)
        self.group_names = {name for spec in specs for name in spec.details.get("groups", ())}
        self.info_keys = info_keys_of(sources) | (self._log.info_keys if self._log else frozenset())
        tracks = [track for spec in specs for track in spec.signal.tracks if track.fold in _OF_ALL]
        self.folded_keys = info_keys_of(track.source for track in tracks if track.source)
        self.fields = {source.key for source in sources if isinstance(source.key, str)}
        self.fields |= {"policy_info"} if self.info_keys else set()
        self.fields |= {"reward"} if self._log else set()
        self.fields |= set(Trajectory._fields) if self.runs_users_code else set()

        has_own_calls = any(m.has_own_call and not _is_function(m.metric) for m in members)
        may_read_anything = has_functions or has_own_calls
        rewarded = [s.signal for s in specs if any(x.key == "reward" for x in s.signal.sources())]
        self.has_metrics = bool(specs or may_read_anything or self._log)
        self.follows_episodes = any(spec.signal.of_episodes for spec in specs) or bool(self._log)
        self.reads_rewards = bool(rewarded or may_read_anything or self._log)
        self.reads_single_rewards = may_read_anything or not all(map(_is_plain_sum, rewarded))
        self.is_muted, self.num_missed = False, 0
        self._unseen: np.ndarray | None = None
        self._withheld: dict[str, str] = {}

        # Another batch of environments would mix up the episodes in progress of these.
        slots = (member.fed_slot for member in members)
        self._engines = {s.engine: s.name for s in slots if s and s.spec.signal.tracks}
        self._token = object()
        self._restores: list[int] | None = None

    @property
    def was_restored(self) -> bool:
        """Whether a checkpoint has replaced the episodes in progress since the last rows."""
        return self._restores not in (None, [engine.restores for engine in self._engines])

    def restored_count(self) -> int:
        """How much the metrics have counted, if a checkpoint has been restored into them."""
        return sum(slot.local_count() for slot in slots_in(self.members) if slot.engine.restores)

    def has_any_of(self, metrics: Iterable[Any]) -> bool:
        """Whether one of `metrics` is among the members."""
        return not {id(each) for each in self.members}.isdisjoint(map(id, metrics))

    def hand_over_functions(self) -> "Observers | None":
        """The plain functions, if there are any. They get no more rows from here."""
        self._calls = [(calls, is_metric) for calls, is_metric in self._calls if is_metric]
        return Observers(self._functions) if self._functions else None

    def withhold(self, key: str, reason: str) -> None:
        """Refuses for `reason` whoever reads `key` of `policy_info`, from now on."""
        if key in self.info_keys:
            raise ValueError(reason)
        self._withheld[key] = reason

    def leave_out(self, mask: np.ndarray) -> None:
        """Hides the next end of the `[B]` environments in `mask` from the metrics.

        So the steps of their episodes count, and the episodes are dropped at the next start.
        """
        unseen = mask if self._unseen is None else mask | self._unseen
        self._unseen = unseen if unseen.any() else None

    def restart(self, mask: np.ndarray) -> None:
        """Takes note that the `[B]` environments in `mask` begin new episodes."""
        if self._unseen is not None:
            unseen, self._unseen = self._unseen, None
            self.leave_out(unseen & ~mask)

    def minds_cuts(self) -> Any:
        """`[B]` booleans or one, for where a reset would now cut off an episode that counts."""
        if not self.follows_episodes or self.is_muted or self.was_restored:
            return False
        return True if self._unseen is None else ~self._unseen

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
        is_taken = False
        try:
            if self._log is not None:
                self._log.before_rows(rows)
            for engine in self._engines:
                if engine.recorder is not self._token:
                    self._take_over(
                        engine, rows.step_type[0] if is_rollout else rows.step_type, types
                    )
            shown = measured = given = rows
            if self._unseen is not None and isinstance(rows.step_type, np.ndarray):
                shown = measured = self._without_unseen_ends(rows, is_rollout)
            if self.runs_users_code:
                given = self._for_users(rows, info)
                measured = given if measured is rows else self._for_users(measured, info)
                shown = for_functions(measured)
            for calls, is_metric in self._calls:
                calls[is_rollout](measured if is_metric else given)
                is_taken = True
        except ValueError:
            if not is_taken and isinstance(rows.step_type, np.ndarray):
                types.undo()
            raise
        except KeyError as error:
            for key, reason in self._withheld.items():
                if repr(key) in str(error):
                    raise ValueError(reason) from error
            raise
        if self._unseen is not None and isinstance(rows.step_type, np.ndarray):
            self.restart(rows.is_last().any(axis=0) if is_rollout else rows.is_last())
        if self._log is not None:
            self._log.after_rows(measured, Layout.TIME_MAJOR if is_rollout else Layout.STEP)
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
        hidden = rows.is_last() & self._unseen
        hidden &= hidden.cumsum(axis=0) == 1 if is_rollout else True
        return rows.replace(next_step_type=rows.next_step_type - hidden.view(np.int8))

    def _take_over(self, engine: Engine, step_type: Any, types: StepTypes) -> None:
        is_eager = isinstance(step_type, np.ndarray)
        if engine.recorder is not None and is_eager and StepType.MID in step_type:
            name = self._engines[engine]
            raise ValueError(
                f"{name} is also updated by another Recorder, RecordMetrics or Driver, so their "
                "episodes would mix. Wrap the vector environment rather than its members, or give "
                "each environment its own metrics and use merged_results."
            )
        if is_eager and self.was_restored:  # The totals are now those of other episodes.
            self.leave_out(types.under_way(before_last_rows=True))
        engine.recorder, self._restores = self._token, [each.restores for each in self._engines]


def listed(observers: Any) -> list[Any]:
    """One observer or several, as a list."""
    is_one = callable(observers) or not isinstance(observers, Iterable)
    return [observers] if is_one else list(observers)


def _is_plain_sum(signal: Signal) -> bool:
    return isinstance(signal, PerEpisode) and signal.fold is Fold.SUM and signal.gamma == 1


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


def _calls_of(observer: Any) -> tuple[Callable[[Any], object], Callable[[Any], object]]:
    """Functions that show the observer a step and a rollout, in the form that it expects."""
    if isinstance(observer, MetricSet) or member_of(observer).fed_slot:  # Engines see to that.
        return observer.__call__, observer.update_rollout
    is_metric = _is_metric(observer)
    if not (is_metric or _is_function(observer)):
        return observer, observer
    form = member_of(observer).as_expected if is_metric else for_functions
    step = observer if is_metric else functools.partial(_show_function, observer)
    by_steps = functools.partial(for_each_step, step, layout=Layout.TIME_MAJOR)
    rollout = getattr(step, "update_rollout", by_steps)
    return lambda rows: step(form(rows)), lambda rows: rollout(form(rows))


def _show_function(function: Callable[[Trajectory], Any], row: Trajectory) -> None:
    function(row.replace(policy_info=InfoOnRequest.of(row.policy_info)))
