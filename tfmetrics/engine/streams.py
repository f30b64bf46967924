"""All the streams that feed one group of metrics, and the lists that get their episodes."""

import weakref
from collections.abc import Callable, Iterator, MutableMapping, Sequence

import numpy as np
import tensorflow as tf

from tfmetrics.core.reset_bias import NUM_BITS
from tfmetrics.core.signals import RunningTotal
from tfmetrics.engine.audit import Audit
from tfmetrics.engine.episode_list import EpisodeList
from tfmetrics.engine.metric_state import MetricState
from tfmetrics.engine.state import State, write
from tfmetrics.engine.stream import LENGTH, Stream
from tfmetrics.runtime.distribute import Replicas


class Streams:
    """Iterating gives those that have been registered, and are still held by somebody.

    Attributes:
        own: the stream of the trajectories that come from no recorder.
        lists: the episode lists that every stream feeds.
        traced: the streams that graphs update, each with the lists that they feed, since a graph
            does not keep its variables alive.
    """

    def __init__(self, metrics: Sequence[MetricState], audit: Audit, replicas: Replicas) -> None:
        self._metrics, self._audit, self._replicas = metrics, audit, replicas
        self.batch_size = next(filter(None, (metric.batch_size for metric in metrics)), None)
        self.own = self.new()
        self._begin()

    def _begin(self) -> None:
        """Sets all that a copy does not take over."""
        self.lists: list[EpisodeList] = []
        self.traced: MutableMapping[Stream, set[EpisodeList]] = weakref.WeakKeyDictionary()
        self._registered: weakref.WeakSet[Stream] = weakref.WeakSet()
        self._abandoned: list[list[State]] = []  # The totals of recorders that are gone.
        self._on_unknown_starts: weakref.WeakKeyDictionary[
            Stream, weakref.WeakMethod[Callable[[], None]]
        ] = weakref.WeakKeyDictionary()

    def __getstate__(self) -> dict[str, object]:
        kept = "_metrics", "_audit", "_replicas", "batch_size", "own"
        return {name: vars(self)[name] for name in kept}

    def __setstate__(self, attributes: dict[str, object]) -> None:
        vars(self).update(attributes)
        self._begin()

    def __iter__(self) -> Iterator[Stream]:
        return iter(self._registered)

    def new(self, own_list: EpisodeList | None = None) -> Stream:
        """The episodes in progress of a recorder, which passes them to the group's `observe`."""
        return Stream(self.batch_size, self._replicas, own_list)

    def register(self, stream: Stream, afresh: bool = False) -> None:
        """Has the stream keep the totals that the metrics and the lists need."""
        lists = self.lists + ([] if stream.own_list is None else [stream.own_list])
        if stream not in self._registered:
            self._drop_abandoned()
            free = {2**i for i in range(NUM_BITS)} - {each.bit for each in self}
            stream.bit = min(free, default=1)
            weakref.finalize(stream, self._abandoned.append, stream.states)
        elif lists == stream.lists and not afresh:
            return
        if stream not in self.traced:  # A graph holds the totals as they are laid out.
            signals = [metric.spec.signal for metric in self._metrics]
            signals += [signal for each in lists for signal in each.signals]
            keys = [metric.key for metric in self._metrics if metric.key]
            stream.set_totals(signals, RunningTotal.length(self._audit.rule), keys)
        stream.lists = lists
        stream.clear_caches()
        self._registered.add(stream)

    def open_totals(self, total: RunningTotal, seeds: int) -> np.ndarray:
        wanted, sums = [RunningTotal.length(total.rule), total], np.zeros((2, seeds or 1))
        for stream in (each for each in self if each.num_envs and total in each.rows):
            for state in stream.states:
                rows = state.read()[0][[stream.rows[each] for each in wanted]]
                with np.errstate(all="ignore"):
                    sums += rows.reshape(*sums.shape, -1).sum(axis=2)
        return sums

    def on_unknown_starts(self, stream: Stream, method: Callable[[], None]) -> None:
        """For a stream whose environments do not say where episodes begin. The method is called
        if a restore may have put them within episodes."""
        self._on_unknown_starts[stream] = weakref.WeakMethod(method)

    def has_open_episodes(self) -> bool:
        """Whether environments that do not say where episodes begin are within one."""
        return any(stream.has_open_episodes() for stream in self._on_unknown_starts)

    def begin_restore(self, steps: int) -> None:
        """Leaves out the recorders' episodes in progress, unless they were loaded at `steps`."""
        self._abandoned.clear()
        for stream in self:
            stream.clear_caches()  # So that its recorder looks at the next step, and notices.
            if tf.executing_eagerly() and stream is not self.own and stream.loaded_at != steps:
                write(stream.start(stream.rows, is_known=False))

    def mark_starts_unknown(self, steps: int) -> None:
        """After a restore of `has_open_episodes`, a first step may be any step of an episode."""
        for stream, weak_method in list(self._on_unknown_starts.items()):
            if (method := weak_method()) and stream.loaded_at != steps:
                self.register(stream)
                write(stream.start(stream.rows, is_known=False))
                method()

    def _drop_abandoned(self) -> None:
        """A new recorder in place of an old one drops its episodes, as a reset does."""
        while self._abandoned and tf.executing_eagerly():
            for replica, state in enumerate(self._abandoned.pop()):
                if (totals := state.read()[0]).size:
                    write(self._audit.dropping(replica, totals[LENGTH]))
