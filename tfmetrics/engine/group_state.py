"""The state of one metric or of a whole set: where it lives, and its reads and resets."""

import contextlib
import functools
import itertools
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfmetrics.core import layout, reset_bias
from tfmetrics.core.accumulators import Moments, Parts
from tfmetrics.core.arrays import HOST, Array, Arrays
from tfmetrics.core.signals import RunningTotal
from tfmetrics.core.spec import Spec, Value
from tfmetrics.core.statistics import MEAN
from tfmetrics.core.windows import TableColumn, Window
from tfmetrics.engine import absence
from tfmetrics.engine.audit import Audit, are_biased
from tfmetrics.engine.episode_list import EpisodeList, Episodes
from tfmetrics.engine.host import Memory
from tfmetrics.engine.metric_state import MetricState, Target, make_tables
from tfmetrics.engine.state import State, reading, write
from tfmetrics.engine.stream import LENGTH, Stream
from tfmetrics.runtime import fork, tracing
from tfmetrics.runtime.distribute import Replicas

_unconverted = tf.autograph.experimental.do_not_convert
_is_eager = tf.executing_eagerly


class Progress(NamedTuple):
    """What this worker's group has been fed or has merged. No reset, drain or restore lowers it.

    Attributes:
        dropped: the episodes that resets have cut off.
        waiting: the steps so far of environments that have yet to finish an episode.
        restores: grows with each restore.
        restored_at: the steps at the last restore.
    """

    steps: int
    episodes: int
    dropped: int
    waiting: int
    restores: int
    restored_at: int


class GroupState:
    """Owns the state of some metrics.

    The state is in host memory, until a caller's graph or the caller needs it. Then it moves into
    variables for good.

    Attributes:
        stream: the episodes in progress of the trajectories that come from no recorder.
        is_used: whether it has been updated, restored or merged into.
        was_loaded: whether any of the state came from elsewhere, as by a restore.
        matched, loaded: the metrics that the latest restore has for certain, and has loaded.
        seeds: the number of blocks in a batch that its metrics keep apart, or 0.
        in_variables: whether the state has moved into variables.
        is_inherited: whether this process got it by a fork.
        lists: the episode lists that all streams feed.
        memories: for each replica, what its eager updates share.
    """

    def __init__(self, metrics: Sequence[MetricState], replicas: Replicas) -> None:
        self.replicas = replicas
        self._hold(metrics, seeds=0)
        self.audit = Audit([metric.spec for metric in metrics], len(replicas.ids))
        self.is_used = self.was_loaded = self.has_graph_counts = False
        self.restores = self.restored_at = 0
        self.matched: set[MetricState] = set()
        self.loaded: set[MetricState] = set()
        self._batch_size = next(filter(None, (metric.batch_size for metric in metrics)), None)
        self.stream = self.new_stream()
        self._begin()
        self.register(self.stream)
        if self.stream.rows and tracing.in_v1_graph():  # Nothing can be learnt or made later there.
            self.stream.fix_batch_size(self._batch_size or 1)
        if tracing.in_v1_graph() or any(metric.states[0].variables for metric in metrics):
            self.move_to_variables(self.stream if tracing.in_v1_graph() else None)

    def _hold(self, metrics: Sequence[MetricState], seeds: int) -> None:
        self.metrics, self.seeds, self._tables = list(metrics), seeds, make_tables(metrics)
        self._signals = [metric.spec.signal for metric in metrics]

    def _begin(self) -> None:
        """Sets all that a copy does not take over."""
        self.in_variables = self.is_inherited = False
        self.lock = threading.RLock()
        self._streams: weakref.WeakSet[Stream] = weakref.WeakSet()
        self._abandoned: list[list[State]] = []  # The totals of recorders that are gone.
        self.traced: list[Stream] = []  # A graph does not keep its variables alive.
        self.traced_lists: set[EpisodeList] = set()
        self.lists: list[EpisodeList] = []
        self._doubtful: weakref.WeakSet[Stream] = weakref.WeakSet()
        self._forbidden_readers: set[int] = set()
        self._clear_caches()
        fork.listeners.add(self)

    def _clear_caches(self) -> None:
        """Drops all that was worked out from the layout of the state."""
        self.memories: dict[int, Memory] = {}
        self._readers: dict[tuple[MetricState, ...], Callable[[], dict[State, Parts]]] = {}
        self._results: dict[MetricState, tuple[list[int], tf.Tensor]] = {}
        for stream in self._streams:
            stream.clear_caches()

    def __getstate__(self) -> dict[str, Any]:
        fresh = object.__new__(GroupState)
        fresh._begin()
        return {name: value for name, value in vars(self).items() if name not in vars(fresh)}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes)
        self._begin()

    def after_fork(self) -> None:
        self.lock, self.is_inherited = threading.RLock(), True
        self._clear_caches()

    def new_stream(self, own_list: EpisodeList | None = None) -> Stream:
        """Episodes in progress for a recorder, which passes them to `observe`."""
        return Stream(self._batch_size, self.replicas, own_list)

    def call_on_doubt(self, stream: Stream, method: Callable[[], None]) -> None:
        """Has `doubt_starts` cover the stream, and call the method for as long as that lives."""
        stream.on_doubt = weakref.WeakMethod(method)
        self._doubtful.add(stream)

    def has_open_episodes(self) -> bool:
        """Whether environments that cannot say so themselves are within episodes."""
        return any(stream.has_open_episodes() for stream in self._doubtful)

    def doubt_starts(self) -> None:
        """After a restore of `has_open_episodes`, a first step may be any step of an episode."""
        for stream in self._doubtful:
            method = stream.on_doubt and stream.on_doubt()
            if method and stream.loaded_at != self.restored_at:
                self.register(stream)
                write(stream.start(stream.rows, is_known=False))
                method()

    def load_stream(self, stream: Stream, saved: dict[str, Any]) -> None:
        """Its episodes go on from its `copy`, whether the metrics are restored before or after."""
        with self.changing():
            self.register(stream)
            write(stream.load(saved))
            stream.loaded_at = self.counts()[layout.STEPS]

    def open_totals(self, running_total: RunningTotal) -> np.ndarray:
        """`[2, seeds or 1]`: the lengths and totals of this worker's episodes in progress."""
        running_totals, sums = (
            [RunningTotal.length(running_total.rule), running_total],
            np.zeros((2, self.seeds or 1)),
        )
        with self.lock, np.errstate(all="ignore"):
            for stream in (s for s in self._streams if s.num_envs and running_total in s.rows):
                for state in stream.states:
                    rows = state.read()[0][[stream.rows[each] for each in running_totals]]
                    sums += rows.reshape(*sums.shape, -1).sum(axis=2)
        return sums

    def progress(self) -> Progress:
        """It is read from this worker's replicas alone, and outside any graph."""
        with tracing.outside_graphs(), self.lock:
            waiting = sum(stream.waiting() for stream in self._streams)
            return Progress._make([*self.counts(), waiting, self.restores, self.restored_at])

    def counts(self) -> list[int]:
        """The first three of `progress`, which are quicker to get. For eager code."""
        states = self.audit.on_host + self.audit.in_graphs * self.has_graph_counts
        counts = functools.reduce(np.add, [state.read()[0] for state in states])
        return counts[: layout.INVALID].tolist()

    def list_episodes(self, episode_list: EpisodeList | None) -> None:
        """From now on, that list alone gets the episodes of all streams.

        It ends once a replica makes an update, and never begins if a graph is already traced.
        """
        with self.lock:
            self.lists = [] if episode_list is None or self.traced else [episode_list]
            self._clear_caches()

    def gather_episodes(self, episode_list: EpisodeList) -> None:
        """Moves the episodes that graphs have ended to the host."""
        if episode_list.is_in_graphs:
            with self.lock, tracing.outside_graphs():
                episode_list.gather(self.audit.on_host[0].arrays[0][layout.STEPS])

    def take_episodes(self, episode_list: EpisodeList) -> Episodes | None:
        """Those that have ended since the last call."""
        with self.lock:
            self.gather_episodes(episode_list)
            return episode_list.take()

    @_unconverted
    def read(self, metrics: Sequence[MetricState]) -> list[Value]:
        """The values over all replicas: NumPy arrays in eager code, and else tensors."""
        if _is_eager() and not self.replicas.strategy:
            return self._read_plainly(metrics)
        if context := self.replicas.own_context():
            return context.merge_call(lambda _: self.read(metrics))
        with self.reading():
            xp = tracing.arrays()
            views, is_biased = self.views(xp, metrics)
            has_fault = xp is not HOST and tracing.needs_static_shapes() and self.audit.has_fault()
            with np.errstate(all="ignore"):
                pairs = zip(metrics, views, strict=True)
                return [
                    absence.value(xp, *each, self.audit, is_biased, has_fault) for each in pairs
                ]

    def results(self, metrics: Sequence[MetricState]) -> list[Any]:
        """The results that `read` gives, as tensors."""
        if self.replicas.strategy or not _is_eager():
            return self._read_as_tensors(metrics)
        if self.in_variables:
            return _as_results(metrics, self._read_plainly(metrics))
        with self.lock:
            self._check_reader()
            # Most results stay as they are until an episode ends, and tensors are slow to make.
            counts = self.audit.on_host[0].arrays[0].tolist()[layout.EPISODES :]
            known = [self._results.get(metric, (None, None)) for metric in metrics]
            stale = [m for m, (as_of, _) in zip(metrics, known, strict=True) if as_of != counts]
            values = self._read_plainly(stale) if stale else []
            fresh = dict(zip(stale, _as_results(stale, values), strict=True))
            for metric, result in fresh.items():
                signal = metric.spec.signal
                is_steady = signal.of_episodes and signal.rule is self.audit.rule
                # A user's statistic may read variables of its own.
                is_steady &= getattr(metric.spec.statistic, "name", None) != "apply"
                if is_steady and isinstance(result, tf.Tensor) and not metric.why_absent:
                    self._results[metric] = counts, result
            return [fresh.get(m, result) for m, (_, result) in zip(metrics, known, strict=True)]

    def views(self, xp: Arrays, metrics: Sequence[MetricState]) -> tuple[list[Any], Array]:
        """Each one's content, merged over all replicas, and whether cuts have biased episodes."""
        with np.errstate(all="ignore"):
            if xp is HOST and self.replicas.count == 1:
                parts = self._parts(metrics)
                is_biased = reset_bias.is_biased(
                    reset_bias.ResetStats(*parts[self.audit.reset_stats[0]][0].tolist())
                )
                return [self._view(each, parts[each.states[0]]) for each in metrics], is_biased
            *stacked, (reset_stats,) = self.stacked(xp, metrics)
            views = [m.store.merge(xp, *each) for m, each in zip(metrics, stacked, strict=True)]
            return views, are_biased(xp, reset_stats)

    def stacked(self, xp: Arrays, metrics: Sequence[MetricState]) -> list[list[Array]]:
        """Each one's content and then the cuts, from every replica along a new first axis."""
        for metric in metrics if xp is not HOST else ():
            self.adopt(metric, metric.spec.with_shapes_from(None))
        parts = self._parts(metrics)
        local = [
            [*(m.store.content(xp, parts[m.states[replica]]) for m in metrics), parts[reset_stats]]
            for replica, reset_stats in enumerate(self.audit.reset_stats)
        ]
        joined = iter(self.replicas.stack(xp, [[*itertools.chain(*each)] for each in local]))
        return [list(itertools.islice(joined, len(content))) for content in local[0]]

    @_unconverted
    def reset(self, metrics: Sequence[MetricState], clears_errors: bool) -> tf.Operation | None:
        """Empties the metrics: on the calling replica, or else on all local ones."""
        replica = self.replicas.calling()
        chosen = slice(None) if replica is None else slice(replica, replica + 1)

        def clear() -> None:
            xp = tracing.arrays()
            changes = [each for m in metrics for each in m.clearing(xp, chosen)]
            # One reset stays owed, or a loop that resets the metrics too would never show its bias.
            write([*changes, *(self.audit.clear_errors(xp, chosen, True) if clears_errors else ())])

        with self.changing():
            return tracing.in_order(clear)

    def begin_restore(self, metric: MetricState) -> None:
        """To be called when TensorFlow has matched the metric with a checkpoint.

        It may restore metrics one by one, so a restore lasts until a step comes or a metric comes
        again. The recorders' episodes in progress are no part of the restored run.
        """
        with self.changing():
            steps = self.counts()[layout.STEPS] if _is_eager() else self.restored_at
            if steps != self.restored_at or metric in self.loaded:
                self.restored_at, self.matched, self.loaded = steps, set(), set()
            self.matched.add(metric)
            self._abandoned.clear()
            for stream in self._streams:  # So that recorders look at their next step, and notice.
                stream.clear_caches()
            self.is_used, self.was_loaded, self.restores = True, True, self.restores + 1
            if _is_eager():
                others = (s for s in self._streams if s is not self.stream and s.loaded_at != steps)
                write([each for s in others for each in s.start(s.rows, is_known=False)])
                if self.matched.issuperset(self.metrics):
                    write(self.audit.clear_errors(HOST, slice(None), False))

    def adopt(self, metric: MetricState, spec: Spec) -> None:
        """Gives the metric the spec that its own has become."""
        if metric.adopt(spec):
            self._clear_caches()

    def check(self) -> None:
        """Raises or warns of what the transitions so far have shown. For eager code."""
        for on_host, in_graphs in zip(self.audit.on_host, self.audit.in_graphs, strict=True):
            self._check_counts(on_host, in_graphs.read() if self.has_graph_counts else [0])

    def variables(self, metric: MetricState) -> list[tf.Variable]:
        """The metric's own, and then those that it shares with the others."""
        self.move_to_variables(self.stream)
        streams = dict.fromkeys([self.stream, *self.traced])
        shared = [*(s for each in streams for s in each.states), *self.audit.in_graphs]
        return [
            v
            for state in [*metric.states, *shared, *self.audit.reset_stats]
            for v in state.variables
        ]

    def move_to_variables(self, stream: Stream | None = None) -> None:
        """Moves the state into variables, because it is about to be seen from outside.

        A stream's totals can stay on the host while graphs only read.
        """
        with self.lock:
            if self.in_variables and (stream is None or stream.in_variables):
                return
            with tf.init_scope():
                for metric in self.metrics:
                    metric.move_to_variables()
                if not self.in_variables:
                    self.replicas.each(self.audit.move_to_variables)
                if stream is not None:
                    stream.move_to_variables()
            self.in_variables = True
            self._clear_caches()

    @contextlib.contextmanager
    def holding(self) -> Iterator[None]:
        """Inside, no other thread changes the state, and a graph can use it."""
        with self.lock:
            if not _is_eager():
                self.move_to_variables()
            yield

    @contextlib.contextmanager
    def reading(self) -> Iterator[None]:
        """Like `holding`, and it raises or warns of what the transitions so far have shown."""
        with self.holding():
            self._check_reader()
            if _is_eager():
                yield
                self.check()  # Only now, since other workers may have waited for this one.
            else:
                checks = [] if tracing.needs_static_shapes() else self.audit.assertions()
                with tf.control_dependencies(checks):
                    yield

    @contextlib.contextmanager
    def changing(self) -> Iterator[None]:
        """Like `holding`, for a change other than an update."""
        with self.holding():
            try:
                yield
            finally:
                self._results = {}

    @_unconverted
    def _read_as_tensors(self, metrics: Sequence[MetricState]) -> list[Any]:
        if context := self.replicas.own_context():  # So that all replicas get the very same.
            return context.merge_call(lambda _: self._read_as_tensors(metrics))
        return _as_results(metrics, self.read(metrics))

    def _read_plainly(self, metrics: Sequence[MetricState]) -> list[Value]:
        """`read` of one replica in eager code, which may be called at every step."""
        audit = self.audit
        with self.lock, np.errstate(all="ignore"):
            self._check_reader()
            parts = self._parts(metrics)
            self._check_counts(audit.on_host[0], parts[audit.in_graphs[0]])
            is_biased, values = (
                reset_bias.is_biased(
                    reset_bias.ResetStats(*parts[audit.reset_stats[0]][0].tolist())
                ),
                [],
            )
            for metric in metrics:
                view = self._view(metric, parts[metric.states[0]], metric.spec.statistic != MEAN)
                values.append(absence.value(HOST, metric, view, audit, is_biased, False))
            return values

    def _view(self, metric: MetricState, parts: Parts, needs_spread: bool = True) -> Any:
        store = metric.store
        if isinstance(store, Window):
            return store.view(parts, self.was_loaded)
        return store.view(parts, needs_spread) if isinstance(store, Moments) else store.view(parts)

    def _parts(self, metrics: Sequence[MetricState]) -> dict[State, Parts]:
        """The parts of their states and of the audit's, read with one op."""
        if (key := tuple(metrics)) not in self._readers:
            own = (state for metric in metrics for state in metric.states)
            self._readers[key] = reading([*own, *self.audit.reset_stats, *self.audit.in_graphs])
        return self._readers[key]()

    def _check_counts(self, on_host: State, in_graphs: Parts) -> None:
        self.audit.check((on_host.arrays[0] + in_graphs[0]).tolist(), self.stream.batch_size or 0)

    def targets(self) -> list[Target]:
        """All that an update adds to."""
        return [
            m.target() for m in self.metrics if not isinstance(m.store, TableColumn)
        ] + self._tables

    def register(self, stream: Stream) -> None:
        """Has the stream carry what the metrics and the lists need."""
        lists = self.lists + ([] if stream.own_list is None else [stream.own_list])
        if stream not in self._streams:
            self._drop_abandoned()
            weakref.finalize(stream, self._abandoned.append, stream.states)
        if stream not in self._streams or lists != stream.lists or not self.is_used:
            signals = self._signals + [signal for each in lists for signal in each.signals]
            keys = [metric.key for metric in self.metrics if metric.key]
            if stream not in self.traced:  # A graph holds the totals as they are laid out.
                stream.set_totals(signals, RunningTotal.length(self.audit.rule), keys)
            stream.lists = lists
            stream.clear_caches()
            self._streams.add(stream)

    def _drop_abandoned(self) -> None:
        """A new recorder in place of an old one ends its episodes, as a reset does."""
        while self._abandoned and _is_eager():
            for replica, state in enumerate(self._abandoned.pop()):
                if (totals := state.read()[0]).size:
                    write(self.audit.dropping(replica, totals[LENGTH]))

    def without_reads(self, function: Callable[[], Any]) -> Any:
        """Calls a user's function, which must not read these metrics."""
        thread = threading.get_ident()
        try:
            self._forbidden_readers.add(thread)
            return function()
        finally:
            self._forbidden_readers.discard(thread)

    def _check_reader(self) -> None:
        if self._forbidden_readers and threading.get_ident() in self._forbidden_readers:
            raise ValueError(
                "A metric reads a member of its own set during an update. The value would depend "
                "on how the steps are split into rollouts. Read the member in result() instead."
            )


def _as_results(metrics: Sequence[MetricState], values: Sequence[Value]) -> list[Any]:
    pairs = zip(metrics, values, strict=True)
    return [tracing.as_tensors(metric.spec.result(value)) for metric, value in pairs]
