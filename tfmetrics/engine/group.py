"""The one owner of the state of a metric, or of a whole set."""

import contextlib
import functools
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
import tensorflow as tf

from tfmetrics.core import layout
from tfmetrics.core.accumulators import Parts
from tfmetrics.core.arrays import HOST, Arrays
from tfmetrics.core.signals import RunningTotal
from tfmetrics.core.spec import Spec
from tfmetrics.core.transitions import Axes, Batch, Transitions, step_type_of
from tfmetrics.core.windows import TableColumn
from tfmetrics.engine import graph_update
from tfmetrics.engine.audit import Audit, check_transitions
from tfmetrics.engine.episode_list import EpisodeList, Episodes
from tfmetrics.engine.host import HostUpdate, Memory
from tfmetrics.engine.inputs import check_batch, flat_field
from tfmetrics.engine.metric_state import MetricState, Target, make_tables
from tfmetrics.engine.mirror import MirroredUpdate
from tfmetrics.engine.rollouts import for_each_transition
from tfmetrics.engine.state import State, write
from tfmetrics.engine.stream import SavedStream, Stream
from tfmetrics.engine.streams import Streams
from tfmetrics.engine.user_updates import UserUpdate, UserUpdates
from tfmetrics.runtime import fork, tracing
from tfmetrics.runtime.distribute import Replicas
from tfmetrics.trajectory import TrajectoryLike

_T = TypeVar("_T")
_unconverted = tf.autograph.experimental.do_not_convert
_is_eager = tf.executing_eagerly
_STEP, _REFUSED = Axes.STEP, layout.REFUSED


class Progress(NamedTuple):
    """What this worker's group has been fed or has merged. No reset, drain or restore lowers it.

    Attributes:
        dropped: the episodes that resets have dropped; with seeds, `[seeds]`.
        waiting: the steps so far of environments that have yet to finish an episode.
        restores: grows with each restore.
        restored_at: the steps at the last restore.
    """

    steps: int
    episodes: int
    dropped: np.ndarray
    waiting: int
    restores: int
    restored_at: int


class MetricGroup:
    """Owns and updates some metrics' state. `reads.py` reads it, and `checkpoint.py` saves it.

    The state is in host memory, until a caller's graph or the caller needs it. Then it moves into
    variables for good.

    Attributes:
        seeds: the number of blocks in a batch that its metrics keep apart, or 0.
        refusal: the error for any further update, once a set has taken its metrics over.
        is_used: whether it has been updated, restored or merged into.
        was_loaded: whether any of the state came from elsewhere, as by a restore.
        matched, loaded: the metrics that the latest restore has for certain, and has loaded.
        memories, readers, results: caches, of eager updates and of reads.
    """

    def __init__(
        self, metrics: Sequence[MetricState], replicas: Replicas, calls: Sequence[UserUpdate] = ()
    ) -> None:
        self.metrics, self.replicas, self.user_updates = list(metrics), replicas, UserUpdates(calls)
        self.audit = Audit([metric.spec for metric in metrics], len(replicas.ids))
        self.streams = Streams(self.metrics, self.audit, replicas)
        self._tables = make_tables(metrics)
        self.seeds = self.restores = self.restored_at = 0
        self.refusal: str | None = None
        self.is_used = self.was_loaded = self._has_graph_counts = False
        self.matched: set[MetricState] = set()
        self.loaded: set[MetricState] = set()
        self._begin()
        self.streams.register(self.streams.own)
        if tracing.in_v1_graph():  # Nothing can be learnt or made later there.
            if self.streams.own.rows:
                self.streams.own.fix_batch_size(self.streams.batch_size or 1)
            self.move_to_variables(self.streams.own)
        elif any(metric.states[0].variables for metric in metrics):
            self.move_to_variables()

    def _begin(self) -> None:
        """Sets all that a copy does not take over."""
        self.in_variables = self._is_forked = False
        self.lock = threading.RLock()
        self._clear_own_caches()
        fork.listeners.add(self)

    def _clear_caches(self) -> None:
        self._clear_own_caches()
        for stream in self.streams:
            stream.clear_caches()

    def _clear_own_caches(self) -> None:
        self.memories: dict[int, Memory] = {}
        self.readers: dict[tuple[MetricState, ...], Callable[[], dict[State, Parts]]] = {}
        self.results: dict[MetricState, tuple[list[int], tf.Tensor]] = {}

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | dict.fromkeys(["lock", "memories", "readers", "results"])

    def __setstate__(self, attributes: dict[str, object]) -> None:
        vars(self).update(attributes)
        self._begin()

    def after_fork(self) -> None:
        self.lock, self._is_forked = threading.RLock(), True
        self._clear_caches()

    def split(
        self, metrics: Sequence[MetricState], calls: Sequence[UserUpdate], seeds: int
    ) -> None:
        """Takes these in place of its own, which must be unused and count under the same rules."""
        self.metrics[:], self.seeds, self._tables = metrics, seeds, make_tables(metrics)
        self.audit.split(seeds)
        if self.in_variables:
            self.replicas.each(self.audit.move_to_variables)
        self.user_updates = UserUpdates(calls)
        self._clear_caches()

    def progress(self) -> Progress:
        """It is read from this worker's replicas alone, and outside any graph."""
        with tracing.outside_graphs(), self.lock:
            waiting = sum(stream.waiting() for stream in self.streams)
            (steps, episodes), dropped = self.counts(), self.audit.dropped()
            return Progress(steps, episodes, dropped, waiting, self.restores, self.restored_at)

    def counts(self) -> list[int]:
        """The steps and episodes of `progress`, more quickly. For eager code."""
        states = self.audit.on_host + (self.audit.in_graphs if self._has_graph_counts else [])
        with self.lock:
            rows = [state.read()[0].tolist()[: layout.EPISODES + 1] for state in states]
        return [sum(column) for column in zip(*rows, strict=True)]

    def open_totals(self, total: RunningTotal) -> np.ndarray:
        """`[2, seeds or 1]`: the lengths and the totals of the episodes in progress, added up."""
        with self.lock:
            return self.streams.open_totals(total, self.seeds)

    def list_episodes(self, episode_list: EpisodeList | None) -> None:
        """From now on, that list alone gets the episodes of all streams.

        It ends once a replica makes an update, and never begins if a graph is already traced.
        """
        with self.lock:
            is_too_late = bool(self.streams.traced)
            self.streams.lists = [] if episode_list is None or is_too_late else [episode_list]
            self._clear_caches()

    def gather_episodes(self, episode_list: EpisodeList) -> None:
        """Moves the episodes that graphs have ended to the host."""
        if episode_list.is_in_graphs:
            with self.lock, tracing.outside_graphs():
                episode_list.gather(self.audit.on_host[0].arrays[0][layout.STEPS])

    def take_episodes(self, episode_list: EpisodeList) -> Episodes | None:
        """The episodes that have ended since the last call."""
        with self.lock:
            self.gather_episodes(episode_list)
            return episode_list.take()

    def load_stream(self, stream: Stream, saved: SavedStream) -> None:
        """Its episodes go on as saved, whether the metrics are restored before or after."""
        with self.changing():
            self.streams.register(stream, afresh=not self.is_used)
            write(stream.load(saved))
            stream.loaded_at = self.counts()[layout.STEPS]

    @_unconverted
    def reset(self, metrics: Sequence[MetricState], clears_errors: bool) -> tf.Operation | None:
        """Empties the metrics: on the calling replica, or else on all local ones."""
        replica = self.replicas.calling()
        chosen = slice(None) if replica is None else slice(replica, replica + 1)

        def clear() -> None:
            xp = tracing.arrays()
            changes = [each for metric in metrics for each in metric.clearing(xp, chosen)]
            # One reset stays owed, or a loop that resets the metrics too would never show its bias.
            write([*changes, *(self.audit.clear_errors(xp, chosen, True) if clears_errors else ())])

        with self.changing():
            return tracing.in_order(clear)

    def adopt(self, metric: MetricState, spec: Spec) -> None:
        """Gives the metric the spec that its own has become."""
        if metric.adopt(spec):
            self._clear_caches()

    def check(self) -> None:
        """Raises or warns of what the transitions so far have shown. For eager code."""
        for replica, state in enumerate(self.audit.in_graphs):
            in_graphs = state.read()[0] if self._has_graph_counts else 0
            self.audit.check(replica, in_graphs, self.streams.own.batch_size or 0)

    def variables(self, metric: MetricState) -> list[tf.Variable]:
        """The metric's own variables, and then those that it shares with the others."""
        self.move_to_variables(self.streams.own)
        streams = dict.fromkeys([self.streams.own, *self.streams.traced])
        totals = [state for stream in streams for state in stream.states]
        states = [*metric.states, *totals, *self.audit.in_graphs, *self.audit.reset_stats]
        return [variable for state in states for variable in state.variables]

    def move_to_variables(self, stream: Stream | None = None) -> None:
        """Moves the metrics' state, and the stream's. That can stay while graphs only read."""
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
    def changing(self) -> Iterator[None]:
        """Like `holding`, for a change other than an update."""
        with self.holding():
            try:
                yield
            finally:
                self.results = {}

    def observe(
        self, trajectory: TrajectoryLike, axes: Axes = _STEP, stream: Stream | None = None
    ) -> TrajectoryLike:
        """Applies all the transitions, or raises and applies none.

        Returns `trajectory`, in a v1 graph as tensors that run the update.
        """
        stream = stream or self.streams.own
        if axes is _STEP and _is_eager():
            with self.lock:
                fast_path = stream.last_step.fast_path
                if fast_path is not None and fast_path(trajectory):
                    return trajectory
        if self._is_forked:
            fork.refuse_update()
        if self.refusal:
            raise ValueError(self.refusal)
        if not _is_eager():
            return self._update_in_graph(trajectory, axes, stream)
        with self._update_lock():
            self._update_on_host(trajectory, axes, stream)
        return trajectory

    def observe_arrays(
        self, stream: Stream, before: np.ndarray, after: np.ndarray, reward: np.ndarray
    ) -> bool:
        """Applies an eager step and returns True, if the loops are ready for it and need no more.

        The step types are int32. All are contiguous, and have the stream's `[B]` shape.
        """
        with self.lock:
            loops = stream.last_step.loops.get(reward.dtype)
            return loops is not None and loops(before, after, reward) != _REFUSED

    @_unconverted
    def _update_in_graph(
        self, trajectory: TrajectoryLike, axes: Axes, stream: Stream
    ) -> TrajectoryLike:
        tracing.refuse_vectorized_map()
        replica = self.replicas.calling() or 0
        if self.streams.lists and (self.replicas.strategy or tracing.in_v1_graph()):
            self.list_episodes(None)
        with self.lock, tracing.outside_graphs():
            self.streams.register(stream, afresh=not self.is_used)
            self.move_to_variables(stream)

        def update() -> None:
            with self._update_lock():
                _, transitions = self._read_and_check(tracing.arrays(), trajectory, axes, stream)
                if not tracing.in_v1_graph():
                    for metric in self.metrics:
                        metric.make_lanes(transitions.num_envs)
                where = self._targets(), self.audit, stream, replica
                step = functools.partial(graph_update.add_step, *where)
                step(transitions) if axes is _STEP else for_each_transition(step, transitions)

        operation = tracing.in_order(update)
        self._has_graph_counts = self.is_used = True
        self.streams.traced.setdefault(stream, set()).update(stream.lists)
        return trajectory if operation is None else tracing.after(operation, trajectory)

    def _update_on_host(self, trajectory: TrajectoryLike, axes: Axes, stream: Stream) -> None:
        replica = self.replicas.calling()
        if replica is not None and self.streams.lists:
            self.list_episodes(None)
        self.streams.register(stream, afresh=not self.is_used)

        def update() -> Batch:
            batch, transitions = self._read_and_check(HOST, trajectory, axes, stream)
            with self.lock:
                self._host_update(stream, replica or 0, batch.num_envs).apply(transitions)
            return batch

        batch = _listing(stream, update)()
        self.is_used = True
        has_shape = hasattr(trajectory.step_type, "shape") and len(batch.shape) <= 1
        if axes is _STEP and replica is None and has_shape and not self.user_updates.calls:
            stream.last_step.fast_path = self._fast_path(stream, batch)

    def _fast_path(self, stream: Stream, batch: Batch) -> Callable[[TrajectoryLike], bool]:
        """A function that applies an eager step and says so, if that is of this batch's shape."""
        reader, learns = stream.reader, any(metric.spec.learns_from for metric in self.metrics)
        first = self._host_update(stream, 0, batch.num_envs)
        is_plain, attempt = not (reader.sources or learns), first.attempt
        if is_plain and reader.reads_reward and not self.in_variables:
            bound = first.bound_loops().items()
            stream.last_step.loops = {dtype: _listing(stream, loops) for dtype, loops in bound}
        weak_stream = weakref.proxy(stream)  # A cycle would keep its episode log's file locked.

        def step(trajectory: TrajectoryLike) -> bool:
            if is_plain and batch.shape and attempt(trajectory):
                return True
            if getattr(getattr(trajectory, "step_type", None), "shape", None) != batch.shape:
                return False
            if learns and self._learnt_specs(HOST, trajectory, batch):
                return False
            values = reader.values(HOST, trajectory, batch)  # A user's function may move the state.
            update = self._host_update(weak_stream, 0, batch.num_envs)
            if not update.attempt(trajectory, values):
                update.apply(reader.transitions(HOST, trajectory, batch, values))
            return True

        return _listing(stream, step)

    def _host_update(self, stream: Stream, replica: int, num_envs: int) -> HostUpdate:
        update = stream.updates.get(replica)
        if not isinstance(update, HostUpdate) or update.num_envs != num_envs:
            targets, audit = self._targets(), self.audit
            if replica not in self.memories:
                self.memories[replica] = Memory(targets, audit, replica)

            def other_steps() -> int:
                is_all = not self._has_graph_counts and len(audit.on_host) == 1
                own = audit.on_host[replica].arrays[0]
                return 0 if is_all else self.counts()[layout.STEPS] - own[layout.STEPS]

            kind = MirroredUpdate if self.in_variables else HostUpdate
            memory = self.memories[replica]
            update = kind(targets, audit, memory, stream, replica, num_envs, other_steps)
            stream.updates[replica] = update
        return update

    def _targets(self) -> list[Target]:
        """All that an update adds to."""
        alone = [each.target() for each in self.metrics if not isinstance(each.store, TableColumn)]
        return alone + self._tables

    def _update_lock(self) -> contextlib.AbstractContextManager[object]:
        """The lock, but not among replicas: they take turns anyway, and may wait for each other."""
        has_siblings = len(self.replicas.ids) > 1 and self.replicas.own_context()
        return contextlib.nullcontext() if has_siblings else self.lock

    def _read_and_check(
        self, xp: Arrays, trajectory: TrajectoryLike, axes: Axes, stream: Stream
    ) -> tuple[Batch, Transitions]:
        """Reads transitions, and makes the state fit them once nothing can refuse them any more."""
        batch = Batch(xp, step_type_of(xp, trajectory), axes, stream.batch_size)
        check_batch(batch, {metric.name: metric.spec for metric in self.metrics}, self.seeds)
        if stream.rows:
            stream.check_batch_size(batch.num_envs)
        for metric in self.metrics:
            metric.spec.check_num_envs(batch.num_envs)
        read = functools.partial(stream.reader.transitions, xp, trajectory, batch)
        is_guarded = axes is not _STEP and stream.reader.has_functions
        transitions = self.user_updates.without_reads(read) if is_guarded else read()
        specs = self._learnt_specs(xp, trajectory, batch)
        must_change = specs or not stream.has_room_for(batch.num_envs)
        if xp is HOST and (must_change or self.user_updates.calls):
            check_transitions(transitions, self.audit.refuses_lives)
        if self.user_updates.calls:
            self.user_updates.update(trajectory, axes, stream, transitions)
        if must_change:
            with self.changing():
                for metric, spec in specs.items():
                    self.adopt(metric, spec)
                if stream.rows:
                    stream.fix_batch_size(batch.num_envs)
        return batch, transitions

    def _learnt_specs(
        self, xp: Arrays, trajectory: TrajectoryLike, batch: Batch
    ) -> dict[MetricState, Spec]:
        """The specs that must change for this trajectory. Raises if one cannot take it."""
        specs = {
            metric: metric.spec.with_shapes_from(flat_field(xp, trajectory, name, batch))
            for metric in self.metrics
            if (name := metric.spec.learns_from)
        }
        return {metric: spec for metric, spec in specs.items() if spec is not metric.spec}


def _listing(stream: Stream, update: Callable[..., _T]) -> Callable[..., _T]:
    """`update`, made through each of the stream's episode lists."""
    for each in stream.lists:
        update = functools.partial(each.around, update)
    return update
