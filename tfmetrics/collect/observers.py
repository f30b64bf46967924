"""Passing steps to observers and to an episode log, and finding out what they read of them."""

import functools
import operator
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
from absl import logging

from tfmetrics.collect.episode_feed import EpisodeFeed, EpisodeWriter
from tfmetrics.collect.info import InfoOnRequest, StepInfo, for_users
from tfmetrics.core.rules import Fold
from tfmetrics.core.signals import PerEpisode, Signal, UserFunction, info_keys_of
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
from tfmetrics.trajectory import StepType, Trajectory

Observer = Callable[[Trajectory], object]
ObserversArgument = Observer | Iterable[Observer]

_USE_EVERY_STEP = Fold.SUM, Fold.MAX, Fold.MIN
# Nothing can stand in for such a key: its shape and dtype are unknown, and it may be misspelt.
_KEY_MAY_BE_LATE = (
    "If this is a key of policy_info: an info key is there only from the first step that gives it. "
    "For one that comes later, use step.policy_info.get(key, tf.zeros_like(step.reward)) or "
    'another default, or give the metric of="info/<key>" in place of a function.'
)


class Reads(NamedTuple):
    """What observers read, so that nothing else is prepared. `first | second` is their union."""

    fields: frozenset[str] = frozenset()  # The fields of a trajectory.
    info_keys: frozenset[str] = frozenset()  # The info keys that built-in metrics name.
    group_keys: frozenset[str] = frozenset()  # Those of them that hold an episode's group.
    per_step_keys: frozenset[str] = frozenset()  # Those whose value matters at every step.
    group_names: frozenset[str] = frozenset()
    has_user_code: bool = False  # A user's code may read anything, and keep it.
    has_metric: bool = False  # False if there are only plain functions.
    ends: bool = False  # Whether a metric depends on where episodes end.
    rewards: bool = False  # Whether one depends on their returns.
    single_rewards: bool = False  # Whether one needs each step's reward, and not only the sum.

    def __or__(self, other: "Reads") -> "Reads":
        return Reads(*map(operator.or_, self, other))


_OF_A_FUNCTION = Reads(frozenset(Trajectory._fields), has_user_code=True)
_OF_USERS_CODE = _OF_A_FUNCTION._replace(has_metric=True, rewards=True, single_rewards=True)


def _reads_of(metric: object) -> Reads:
    """What one metric of any library reads."""
    handle = handle_of(metric)
    own = _reads_of_signal(handle.builtin.state.spec.signal) if handle.builtin else Reads()
    # A subclass's `call` may supply its key itself, and gets every key that has come.
    return own._replace(info_keys=own.group_keys) | _OF_USERS_CODE if handle.call else own


def _reads_of_signal(signal: Signal) -> Reads:
    """What a built-in metric reads, or a column of an episode log."""
    if signal.whole_games:
        raise ValueError(
            "whole_games=True is only for trajectories from TF-Agents' own drivers; leave it "
            "out here. RecordMetrics, Driver and evaluate count full games without it."
        )
    sources, label = signal.sources(), signal.label and signal.label.source
    keys = frozenset(info_keys_of(sources))
    fields = {source.key for source in sources if isinstance(source.key, str)}
    folded = (
        total.source
        for total in signal.running_totals
        if total.source and total.fold in _USE_EVERY_STEP
    )
    is_plain_sum = isinstance(signal, PerEpisode) and signal.over == "sum" and signal.gamma == 1
    reads = Reads(
        fields=frozenset(fields | {"policy_info"} if keys else fields),
        info_keys=keys,
        group_keys=frozenset(info_keys_of([label] if label else [])),
        per_step_keys=frozenset(info_keys_of(folded)),
        group_names=frozenset(signal.groups),
        has_metric=True,
        ends=signal.of_episodes,
        rewards="reward" in fields,
        single_rewards="reward" in fields and not is_plain_sum,
    )
    has_function = any(isinstance(source.key, UserFunction) for source in sources)
    return reads | _OF_USERS_CODE if has_function else reads


class _Calls(NamedTuple):
    """How to show one observer a step and a rollout."""

    step: Observer
    rollout: Observer
    is_function: bool = False


class Observers:
    """Shows steps to each observer, in the form that it expects.

    Attributes:
        members: the observers, with each set replaced by its members.
        reads: what any of them, or the log, reads.
        streams: each group of metrics that it feeds, with the totals of the episodes in progress.
        episode_groups: the groups that keep such totals, which a restore makes unknown.
        shortcut: a quicker `show`, if it feeds only one group. It takes a step's two step types and
            its rewards, and returns False if the step needs `show` after all.
        was_taken: whether any observer has taken what was last shown.
    """

    def __init__(self, observers: ObserversArgument, log: EpisodeWriter | None = None) -> None:
        given = listed(observers)
        self.members = metrics_in(given)
        _check(given, self.members)
        given = [each for each in given if handle_of(each).takes_steps or not _is_metric(each)]
        self.streams: list[tuple[MetricGroup, Stream]] = []
        self._functions = list(filter(_is_function, given))
        groups, counter = [_group_of(each) for each in given], step_counter_in(given)
        self._log, log_group = None, counter and counter.group
        if log is not None:  # The group that counts the steps lists the episodes, if it can.
            if log_group is None or log_group not in groups:
                log_group = next(filter(None, groups), None) or MetricGroup([], Replicas(None))
            self._log = self._feed_for(log, log_group)
        episodes = self._log.episodes if self._log else None
        self._calls = [
            self._calls_of_group(group, episodes if group is log_group else None)
            if group
            else _calls_of(each)
            for each, group in zip(given, groups, strict=True)
        ]
        if self._log and log_group and log_group not in groups:
            self._calls.append(self._calls_of_group(log_group, episodes))
        metrics = (each for each in metrics_in(given) if handle_of(each).takes_steps)
        reads = [_OF_A_FUNCTION if _is_function(each) else _reads_of(each) for each in metrics]
        reads += map(_reads_of_signal, self._log.episodes.signals if self._log else ())
        self.reads = functools.reduce(Reads.__or__, reads, Reads())
        self.episode_groups = [
            each for each in groups_in(given) if each.streams.own.rows or self._log
        ]
        self.was_taken = False
        self._withheld: dict[str, str] = {}
        self.shortcut: Callable[[np.ndarray, np.ndarray, np.ndarray], bool] | None = None
        if len(self._calls) == len(self.streams) == 1:
            self.shortcut = functools.partial(self.streams[0][0].observe_arrays, self.streams[0][1])

    def restored_count(self) -> int:
        """How much the metrics have counted, if a checkpoint has been restored into them."""
        return sum(each.local_count() for each in builtins_in(self.members) if each.group.restores)

    def has_any_of(self, metrics: Iterable[object]) -> bool:
        """Whether one of `metrics` is among the members."""
        return not {id(each) for each in self.members}.isdisjoint(map(id, metrics))

    def hand_over_functions(self) -> "Observers | None":
        """Stops feeding the plain functions, and returns new `Observers` of them, if any."""
        self._calls = [calls for calls in self._calls if not calls.is_function]
        return Observers(self._functions) if self._functions else None

    def withhold(self, key: str, reason: str) -> None:
        """From now on, reading `key` of `policy_info` raises a ValueError with `reason`."""
        if key in self.reads.info_keys:
            raise ValueError(reason)
        self._withheld[key] = reason

    def show(
        self, steps: Trajectory, info: StepInfo | None, is_rollout: bool, unseen: np.ndarray | None
    ) -> Trajectory:
        """Shows a `[B]` step or a `[T, B]` rollout, and returns it as users' metrics see it.

        Args:
            info: None in a graph, and if nobody reads it.
            unseen: `[B]` booleans for the environments whose next end no metric may see.
        """
        self.was_taken = False
        if self._log is not None and not isinstance(steps.step_type, np.ndarray):
            raise ValueError(
                "episode_log cannot be written from a graph or a replica. Return the rewards and "
                "flags from the tf.function, and pass them to Recorder.rollout outside it."
            )
        shown = measured = steps if unseen is None else _without_ends(steps, unseen, is_rollout)
        if self.reads.has_user_code:
            steps = self._for_users(steps, info)
            measured = steps if unseen is None else self._for_users(measured, info)
            shown = for_functions(measured)
        try:
            for step, rollout, is_function in self._calls:
                (rollout if is_rollout else step)(steps if is_function else measured)
                self.was_taken = True
        except KeyError as error:
            for key, reason in self._withheld.items():
                if repr(key) in str(error):
                    raise ValueError(reason) from error
            if self.reads.has_user_code:
                _add_note(error, _KEY_MAY_BE_LATE)
            raise
        return shown

    def flush(self) -> None:
        """Writes the finished episodes that the log has yet to get."""
        if self._log is not None:
            self._log.flush()

    def _for_users(self, steps: Trajectory, info: StepInfo | None) -> Recorded:
        recorded = Recorded(*steps)
        recorded.for_users, recorded.info = for_users(steps, self._withheld), info
        return recorded

    def _feed_for(self, log: EpisodeWriter, group: MetricGroup) -> EpisodeFeed:
        return EpisodeFeed(log, self.members, group, owner=self)

    def _calls_of_group(self, group: MetricGroup, episodes: EpisodeList | None) -> _Calls:
        self.streams.append((group, stream := group.streams.new(episodes)))
        step = functools.partial(group.observe, stream=stream)
        return _Calls(step, functools.partial(step, axes=Axes.TIME_MAJOR))


def _add_note(error: Exception, note: str) -> None:
    """Shows `note` with a user's exception, which stays as it is. Python 3.10 can only log it."""
    getattr(error, "add_note", logging.error)(note)


def _without_ends(steps: Trajectory, mask: np.ndarray, is_rollout: bool) -> Trajectory:
    """`steps`, with MID in place of the first LAST of each environment in the `[B]` `mask`."""
    hidden = steps.is_last() & mask
    if is_rollout:
        hidden &= hidden.cumsum(axis=0) == 1
    return steps.replace(next_step_type=np.where(hidden, StepType.MID, steps.next_step_type))


def listed(observers: ObserversArgument) -> list[Observer]:
    """One observer or several, as a list."""
    if callable(observers) or not isinstance(observers, Iterable):
        return [observers]
    return list(observers)


def _check(given: list[Observer], members: list[object]) -> None:
    if len({id(member) for member in members}) < len(members):
        raise ValueError(
            "A metric is among the observers twice, and would count twice. List it once, either by "
            "itself or through its set."
        )
    for observer in given:
        if not callable(observer):
            raise ValueError(f"An observer must be a metric or a function, not {observer!r}.")


def _is_metric(observer: object) -> bool:
    return isinstance(observer, MetricSet) or hasattr(observer, "result")


def _is_function(observer: object) -> bool:
    """Whether it is a plain function. `BestRewardCallback` asks to be treated as a metric."""
    return not (_is_metric(observer) or hasattr(observer, "takes_recorded_rows"))


def _group_of(observer: Observer) -> MetricGroup | None:
    """The group that can be fed in place of the observer, because its call does nothing more."""
    if isinstance(observer, MetricSet) and type(observer).__call__ is MetricSet.__call__:
        return observer.__group__
    handle = handle_of(observer)
    is_direct = type(observer).__call__ is BuiltinMetric.__call__ and not handle.owner
    return handle.fed.group if is_direct and handle.fed else None


def _calls_of(observer: Observer) -> _Calls:
    if isinstance(observer, MetricSet | BuiltinMetric):  # They convert the steps themselves.
        return _Calls(observer.__call__, observer.update_rollout)
    is_metric = _is_metric(observer)
    if not (is_metric or _is_function(observer)):
        return _Calls(observer, observer)
    form = functools.partial(for_classes, exact_keys=()) if is_metric else for_functions
    step = observer if is_metric else functools.partial(_show_function, observer)
    by_steps = functools.partial(for_each_step, step, axes=Axes.TIME_MAJOR)
    rollout = getattr(step, "update_rollout", by_steps)
    return _Calls(lambda x: step(form(x)), lambda x: rollout(form(x)), not is_metric)


def _show_function(function: Observer, step: Trajectory) -> None:
    function(step.replace(policy_info=InfoOnRequest.of(step.policy_info)))
