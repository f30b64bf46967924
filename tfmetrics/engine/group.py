"""Updates, reads and resets of one metric or of a whole set, each done when it is called."""

import contextlib
import functools
import itertools
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfmetrics.core import layout, rules
from tfmetrics.core.accumulators import LANES, Edit, Moments, Parts, apply
from tfmetrics.core.arrays import HOST, Array, Arrays
from tfmetrics.core.fields import step_type_of
from tfmetrics.core.graph_step import GraphStep
from tfmetrics.core.signals import Track
from tfmetrics.core.spec import Spec, Value
from tfmetrics.core.transitions import Batch, Layout, Transitions
from tfmetrics.core.windows import Column, Window
from tfmetrics.engine import absence
from tfmetrics.engine.audit import Audit, are_biased, check_transitions
from tfmetrics.engine.episode_list import EpisodeList, Episodes
from tfmetrics.engine.host import HostUpdate, Memory
from tfmetrics.engine.inputs import flat_field
from tfmetrics.engine.metric_state import MetricState, Sink, make_tables
from tfmetrics.engine.mirror import MirroredUpdate
from tfmetrics.engine.rollouts import for_each_transition
from tfmetrics.engine.state import State, reading, write
from tfmetrics.engine.stream import Stream
from tfmetrics.runtime import fork, tracing
from tfmetrics.runtime.distribute import Replicas
from tfmetrics.trajectory import StepType

Follower = Callable[[Any, Layout], object]

_unconverted = tf.autograph.experimental.do_not_convert
_is_eager = tf.executing_eagerly
_STEP = Layout.STEP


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


class MetricGroup:
    """Owns the state of some metrics, and passes each trajectory that they accept to `followers`.

    The state is in host memory, until a caller's graph or the caller needs it. Then it moves into
    variables for good.

    Attributes:
        stream: the episodes in progress of the trajectories that come from no recorder.
        is_used: whether it has been updated, restored or merged into.
        was_loaded: whether any of the state came from elsewhere, as by a restore.
        refusal: the error for any further update, once a set has taken its metrics over.
        matched, loaded: the metrics that the latest restore has for certain, and has loaded.
    """

    def __init__(
        self, metrics: Sequence[MetricState], replicas: Replicas, followers: Sequence[Follower] = ()
    ) -> None:
        self.metrics, self.replicas, self._followers = list(metrics), replicas, followers
        self._tables = make_tables(metrics)
        self._signals = [metric.spec.signal for metric in metrics]
        self.audit = Audit(self._signals, len(replicas.ids))
        self.is_used = self.was_loaded = self._has_graph_counts = False
        self.refusal: str | None = None
        self.restores = self.restored_at = 0
        self.matched: set[MetricState] = set()
        self.loaded: set[MetricState] = set()
        self._batch_size = next(filter(None, (metric.batch_size for metric in metrics)), None)
        self.stream = self.new_stream()
        self._begin()
        self._enrol(self.stream)
        if self.stream.rows and tracing.in_v1_graph():  # Nothing can be learnt or made later there.
            self.stream.fix_batch_size(self._batch_size or 1)
        if tracing.in_v1_graph() or any(metric.states[0].variables for metric in metrics):
            self.expose(self.stream if tracing.in_v1_graph() else None)

    def _begin(self) -> None:
        """Sets all that a copy does not take over."""
        self._is_exposed = self._is_inherited = False
        self._lock = threading.RLock()
        self._streams: weakref.WeakSet[Stream] = weakref.WeakSet()
        self._traced: list[Stream] = []  # A graph does not keep its variables alive.
        self._last_fed: weakref.ref[Stream] | None = None
        self._lists: list[EpisodeList] = []
        self._forbidden_readers: set[int] = set()
        self._forget()
        fork.heirs.add(self)

    def _forget(self) -> None:
        """Drops all that was worked out from the layout of the state."""
        self._memories: dict[int, Memory] = {}
        self._readers: dict[tuple[MetricState, ...], Callable[[], dict[State, Parts]]] = {}
        self._results: dict[MetricState, tuple[list[int], tf.Tensor]] = {}
        for stream in self._streams:
            stream.forget()

    def __getstate__(self) -> dict[str, Any]:
        fresh = object.__new__(MetricGroup)
        fresh._begin()
        return {name: value for name, value in vars(self).items() if name not in vars(fresh)}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes)
        self._begin()

    def after_fork(self) -> None:
        self._lock, self._is_inherited = threading.RLock(), True
        self._forget()

    def new_stream(self, own_list: EpisodeList | None = None) -> Stream:
        """Episodes in progress for a recorder, which passes them to `observe`."""
        return Stream(self._batch_size, self.replicas, own_list)

    def observe(self, trajectory: Any, layout: Layout = _STEP, stream: Stream | None = None) -> Any:
        """Applies all the transitions, or raises and applies none.

        Returns `trajectory`, in a v1 graph as tensors that run the update.
        """
        stream = stream or self.stream
        if layout is _STEP and _is_eager():
            with self._lock:
                again = stream.last_step.again
                if again is not None and again(trajectory):
                    return trajectory
        if self._is_inherited:
            fork.refuse_update()
        if self.refusal:
            raise ValueError(self.refusal)
        if not _is_eager():
            return self._update_in_graph(trajectory, layout, stream)
        with self._turn():
            self._update_on_host(trajectory, layout, stream)
        return trajectory

    def progress(self) -> Progress:
        """It is read from this worker's replicas alone, and outside any graph."""
        with _outside_graphs(), self._lock:
            waiting = sum(stream.waiting() for stream in self._streams)
            return Progress._make([*self.counts(), waiting, self.restores, self.restored_at])

    def counts(self) -> list[int]:
        """The first three of `progress`, which are quicker to get. For eager code."""
        states = self.audit.on_host + self.audit.in_graphs * self._has_graph_counts
        return functools.reduce(np.add, [state.read()[0] for state in states])[
            : layout.INVALID
        ].tolist()

    def list_episodes(self, episode_list: EpisodeList | None) -> None:
        """From now on, that list alone gets the episodes of all streams.

        It ends once a graph or a replica makes an update, since it would lack those episodes.
        """
        with self._lock:
            self._lists = [] if episode_list is None or self._traced else [episode_list]
            self._forget()

    def take_episodes(self, episode_list: EpisodeList) -> Episodes | None:
        """Those that have ended since the last call."""
        with self._lock:
            return episode_list.take()

    @_unconverted
    def read(self, metrics: Sequence[MetricState]) -> list[Value]:
        """The values over all replicas: NumPy arrays in eager code, and else tensors."""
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
        if self._is_exposed or self.replicas.strategy or not _is_eager():
            return self._read_as_tensors(metrics)
        with self._lock:
            self._check_reader()
            # Most results stay as they are until an episode ends, and tensors are slow to make.
            counts = self.audit.on_host[0].arrays[0].tolist()[layout.EPISODES :]
            known = [self._results.get(metric, (None, None)) for metric in metrics]
            stale = [m for m, (as_of, _) in zip(metrics, known, strict=True) if as_of != counts]
            fresh = dict(zip(stale, self._read_plainly(stale), strict=True))
            for metric, result in fresh.items():
                signal = metric.spec.signal
                is_steady = signal.of_episodes and signal.rule is self.audit.rule
                if is_steady and isinstance(result, tf.Tensor) and not metric.why_absent:
                    self._results[metric] = counts, result
            return [fresh.get(m, result) for m, (_, result) in zip(metrics, known, strict=True)]

    def views(self, xp: Arrays, metrics: Sequence[MetricState]) -> tuple[list[Any], Array]:
        """Each one's content, merged over all replicas, and whether cuts have biased episodes."""
        with np.errstate(all="ignore"):
            if xp is HOST and self.replicas.count == 1:
                parts = self._parts(metrics)
                is_biased = rules.is_biased(*parts[self.audit.cuts[0]][0].tolist())
                return [self._view(each, parts[each.states[0]]) for each in metrics], is_biased
            *stacked, (cuts,) = self.stacked(xp, metrics)
            views = [m.store.merge(xp, *each) for m, each in zip(metrics, stacked, strict=True)]
            return views, are_biased(xp, cuts)

    def stacked(self, xp: Arrays, metrics: Sequence[MetricState]) -> list[list[Array]]:
        """Each one's content and then the cuts, from every replica along a new first axis."""
        for metric in metrics if xp is not HOST else ():
            self.adopt(metric, metric.spec.fitted(None))
        parts = self._parts(metrics)
        local = [
            [*(m.store.content(xp, parts[m.states[replica]]) for m in metrics), parts[cuts]]
            for replica, cuts in enumerate(self.audit.cuts)
        ]
        joined = iter(self.replicas.stack(xp, [[*itertools.chain(*each)] for each in local]))
        return [list(itertools.islice(joined, len(content))) for content in local[0]]

    @_unconverted
    def reset(self, metrics: Sequence[MetricState], clears_errors: bool) -> tf.Operation | None:
        """Empties the metrics: on the calling replica, or else on all local ones."""
        replica = self.replicas.calling()
        chosen = slice(None) if replica is None else slice(replica, replica + 1)

        def clear() -> None:
            changes = [each for m in metrics for each in m.clearing(tracing.arrays(), chosen)]
            write([*changes, *(self.audit.clear_errors(chosen) if clears_errors else ())])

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
            self.is_used, self.was_loaded, self.restores = True, True, self.restores + 1
            if _is_eager():
                others = (stream for stream in self._streams if stream is not self.stream)
                write([each for s in others for each in s.start(s.rows, is_known=False)])
                if self.matched.issuperset(self.metrics):
                    write(self.audit.clear_errors(slice(None)))

    def adopt(self, metric: MetricState, spec: Spec) -> None:
        """Gives the metric the spec that its own has become."""
        if metric.adopt(spec):
            self._forget()

    def check(self) -> None:
        """Raises or warns of what the transitions so far have shown. For eager code."""
        num_envs = self.stream.batch_size or 0
        for on_host, in_graphs in zip(self.audit.on_host, self.audit.in_graphs, strict=True):
            counts = on_host.arrays[0] + (self._has_graph_counts and in_graphs.read()[0])
            self.audit.check(counts.tolist(), num_envs)

    def variables(self, metric: MetricState) -> list[tf.Variable]:
        """The metric's own, and then those that it shares with the others."""
        self.expose(self.stream)
        streams = dict.fromkeys([self.stream, *self._traced])
        shared = [*(s for each in streams for s in each.states), *self.audit.in_graphs]
        return [v for state in [*metric.states, *shared, *self.audit.cuts] for v in state.variables]

    def expose(self, stream: Stream | None = None) -> None:
        """Moves the state into variables, because it is about to be seen from outside.

        A stream's totals can stay on the host while graphs only read.
        """
        with self._lock:
            if self._is_exposed and (stream is None or stream.is_exposed):
                return
            with tf.init_scope():
                for metric in self.metrics:
                    metric.expose()
                if not self._is_exposed:
                    self.replicas.each(self.audit.expose)
                if stream is not None:
                    stream.expose()
            self._is_exposed = True
            self._forget()

    @contextlib.contextmanager
    def holding(self) -> Iterator[None]:
        """Inside, no other thread changes the state, and a graph can use it."""
        with self._lock:
            if not _is_eager():
                self.expose()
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
        pairs = zip(metrics, self.read(metrics), strict=True)
        return [tracing.as_tensors(metric.spec.result(value)) for metric, value in pairs]

    def _read_plainly(self, metrics: Sequence[MetricState]) -> list[Any]:
        """`_read_as_tensors` for one replica on the host, which may be called at every step."""
        if not metrics:
            return []
        self.check()
        is_biased, results = rules.is_biased(*self.audit.cuts[0].arrays[0].tolist()), []
        with np.errstate(all="ignore"):
            for metric in metrics:
                view = self._view(metric, metric.states[0].arrays)
                value = absence.value(HOST, metric, view, self.audit, is_biased, False)
                results.append(tracing.as_tensors(metric.spec.result(value)))
        return results

    def _view(self, metric: MetricState, parts: Parts) -> Any:
        store = metric.store
        return (
            store.view(parts, self.was_loaded) if isinstance(store, Window) else store.view(parts)
        )

    def _parts(self, metrics: Sequence[MetricState]) -> dict[State, Parts]:
        """The parts of their states and of the cuts, read with one op."""
        if (key := tuple(metrics)) not in self._readers:
            self._readers[key] = reading(
                [*(s for m in metrics for s in m.states), *self.audit.cuts]
            )
        return self._readers[key]()

    def _sinks(self) -> list[Sink]:
        return [m.sink() for m in self.metrics if not isinstance(m.store, Column)] + self._tables

    @_unconverted
    def _update_in_graph(self, trajectory: Any, layout: Layout, stream: Stream) -> Any:
        tracing.refuse_vectorized_map()
        replica = self.replicas.calling() or 0
        if self._lists:
            self.list_episodes(None)
        with self._lock, _outside_graphs():
            self._enrol(stream)
            self.expose(stream)

        def update() -> None:
            with self._turn():
                transitions = self._admit(tracing.arrays(), trajectory, layout, stream)[1]
                for metric in () if tracing.in_v1_graph() else self.metrics:
                    metric.make_lanes(transitions.num_envs)
                step = functools.partial(self._step_in_graph, stream, replica)
                step(transitions) if layout is _STEP else for_each_transition(step, transitions)

        operation = tracing.in_order(update)
        self._has_graph_counts = self.is_used = True
        self._traced += [stream] * (stream not in self._traced)
        return trajectory if operation is None else tracing.after(operation, trajectory)

    def _step_in_graph(self, stream: Stream, replica: int, transitions: Transitions) -> None:
        xp, audit = tracing.arrays(), self.audit
        finished, totals = stream.unpacked(replica) if stream.rows else (None, {})
        step = GraphStep(xp, transitions, stream.reader.sources, audit.rule, totals)
        apply([Edit(0, step.counts, adds=True)], audit.in_graphs[replica].variables)
        if totals:
            cuts, state = audit.cuts[replica].variables, stream.states[replica]
            apply([Edit(0, step.cuts(cuts[0]))], cuts)
            apply([stream.packing(step.finished(finished), step.still_open)], state.variables)
        for signal, columns, keep, states in self._sinks():
            offer, state = step.offer(signal, columns), states[replica]
            if isinstance(keep, Moments) and keep.has_lanes and isinstance(offer.num_envs, int):
                offer = offer._replace(fits_lanes=state.arrays[LANES].shape[1] == offer.num_envs)
            keep.add(xp, state.variables, offer)

    def _update_on_host(self, trajectory: Any, layout: Layout, stream: Stream) -> None:
        replica = self.replicas.calling()
        if replica is not None and self._lists:
            self.list_episodes(None)
        self._enrol(stream)

        def update() -> Batch:
            batch, transitions = self._admit(HOST, trajectory, layout, stream)
            with self._lock:
                self._host_update(stream, replica or 0, batch.num_envs).apply(transitions)
            return batch

        batch = _around(stream.lists, update)
        self.is_used = True
        has_shape = hasattr(trajectory.step_type, "shape") and len(batch.shape) <= 1
        if layout is _STEP and replica is None and has_shape and not self._followers:
            stream.last_step.again = self._stepper(stream, batch)

    def _stepper(self, stream: Stream, batch: Batch) -> Callable[[Any], bool]:
        """A function that applies an eager step and says so, if that is of this batch's shape."""
        reader, learners = stream.reader, [m for m in self.metrics if m.spec.learns_from]
        is_plain = not (reader.sources or learners)
        attempt = self._host_update(stream, 0, batch.num_envs).attempt
        weak_stream = weakref.proxy(stream)  # A cycle would keep its episode log's file locked.

        def step(trajectory: Any) -> bool:
            if is_plain and batch.shape and attempt(trajectory):
                return True
            if getattr(getattr(trajectory, "step_type", None), "shape", None) != batch.shape:
                return False
            if learners and self._fitted_specs(HOST, trajectory, batch):
                return False
            values = reader.values(HOST, trajectory, batch)  # A user's function may move the state.
            update = self._host_update(weak_stream, 0, batch.num_envs)
            if not update.attempt(trajectory, values):
                update.apply(reader.transitions(HOST, trajectory, batch, values))
            return True

        lists = stream.lists
        return (lambda each: _around(lists, functools.partial(step, each))) if lists else step

    def _host_update(self, stream: Stream, replica: int, num_envs: int) -> HostUpdate:
        update = stream.updates.get(replica)
        if update is None or update.num_envs != num_envs:
            sinks, audit = self._sinks(), self.audit
            if replica not in self._memories:
                self._memories[replica] = Memory(sinks, audit, replica)

            def other_steps() -> int:
                is_all = not self._has_graph_counts and len(audit.on_host) == 1
                return 0 if is_all else self.counts()[0] - audit.on_host[replica].arrays[0][0]

            kind, memory = (
                MirroredUpdate if self._is_exposed else HostUpdate,
                self._memories[replica],
            )
            update = kind(sinks, audit, memory, stream, replica, num_envs, other_steps)
            stream.updates[replica] = update
        return update

    def _enrol(self, stream: Stream) -> None:
        """Has the stream carry what the metrics and the lists need."""
        lists = self._lists + ([] if stream.own_list is None else [stream.own_list])
        if stream not in self._streams or lists != stream.lists or not self.is_used:
            signals = self._signals + [signal for each in lists for signal in each.signals]
            keys = [metric.key for metric in self.metrics if metric.key]
            stream.carry(signals, Track.length(self.audit.rule), keys)
            stream.lists = lists
            stream.forget()
            self._streams.add(stream)

    def _turn(self) -> contextlib.AbstractContextManager[Any]:
        """The lock, but not among replicas: they take turns anyway, and may wait for each other."""
        has_siblings = len(self.replicas.ids) > 1 and self.replicas.own_context()
        return contextlib.nullcontext() if has_siblings else self._lock

    def _admit(
        self, xp: Arrays, trajectory: Any, layout: Layout, stream: Stream
    ) -> tuple[Batch, Transitions]:
        """Reads transitions, and makes the state fit them once nothing can refuse them any more."""
        batch = Batch(xp, step_type_of(xp, trajectory), layout, stream.batch_size)
        for metric in self.metrics:
            if layout is _STEP and len(batch.shape) > 1 and metric.spec.signal.keeps_order:
                raise ValueError(
                    f"{metric.name} got a step_type of shape {batch.shape}, but one step has the "
                    "shape [B] or []. Pass [T, B] or [B, T] steps to update_rollout."
                )
        if stream.rows:
            stream.check_batch_size(batch.num_envs)
        for metric in self.metrics:
            metric.spec.check_num_envs(batch.num_envs)
        read = functools.partial(stream.reader.transitions, xp, trajectory, batch)
        transitions = (
            self._without_reads(read)
            if layout is not _STEP and stream.reader.has_functions
            else read()
        )
        specs = self._fitted_specs(xp, trajectory, batch)
        must_change = specs or not stream.has_room_for(batch.num_envs)
        if xp is HOST and (must_change or self._followers):
            check_transitions(transitions, self.audit.refuses_lives)
        if self._followers:
            self._feed_followers(trajectory, layout, stream, transitions)
        if must_change:
            with self.changing():
                for metric, spec in specs.items():
                    self.adopt(metric, spec)
                if stream.rows:
                    stream.fix_batch_size(batch.num_envs)
        return batch, transitions

    def _feed_followers(
        self, trajectory: Any, layout: Layout, stream: Stream, transitions: Transitions
    ) -> None:
        is_other = self._last_fed is not None and self._last_fed() is not stream
        first = transitions.step_type[: transitions.num_envs] if is_other and _is_eager() else ()
        if stream.rows and StepType.MID in first:
            raise ValueError(
                "Two recorders take turns within an episode, and the set has a metric class of "
                "your own or of another library, whose episodes would mix. Declare that metric "
                "with EpisodeMetric or StepMetric, or give each recorder one of its own."
            )
        for follower in self._followers:
            self._without_reads(functools.partial(follower, trajectory, layout))
        self._last_fed = weakref.ref(stream)

    def _fitted_specs(self, xp: Arrays, trajectory: Any, batch: Batch) -> dict[MetricState, Spec]:
        """The specs that must change for this trajectory. Raises if one cannot take it."""
        specs = {
            metric: metric.spec.fitted(flat_field(xp, trajectory, name, batch))
            for metric in self.metrics
            if (name := metric.spec.learns_from)
        }
        return {metric: spec for metric, spec in specs.items() if spec is not metric.spec}

    def _without_reads(self, function: Callable[[], Any]) -> Any:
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


def _around(lists: Sequence[EpisodeList], update: Callable[[], Any]) -> Any:
    for each in lists:
        update = functools.partial(each.around, update)
    return update()


def _outside_graphs() -> contextlib.AbstractContextManager[Any]:
    return contextlib.nullcontext() if _is_eager() else tf.init_scope()
