"""Updates of one metric or of a whole set, each done when it is called."""

import contextlib
import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfmetrics.core.accumulators import LANES, Moments, apply
from tfmetrics.core.arrays import HOST, Arrays
from tfmetrics.core.graph_step import GraphStep
from tfmetrics.core.layout import REFUSED
from tfmetrics.core.spec import Spec
from tfmetrics.core.transitions import Axes, Batch, Transitions, step_type_of
from tfmetrics.engine.audit import check_transitions
from tfmetrics.engine.episode_list import EpisodeList
from tfmetrics.engine.group_state import GroupState
from tfmetrics.engine.host import HostUpdate, Memory
from tfmetrics.engine.inputs import flat_field
from tfmetrics.engine.metric_state import MetricState
from tfmetrics.engine.mirror import MirroredUpdate
from tfmetrics.engine.rollouts import for_each_transition
from tfmetrics.engine.stream import Stream
from tfmetrics.runtime import fork, tracing
from tfmetrics.runtime.distribute import Replicas
from tfmetrics.trajectory import StepType

UserUpdate = Callable[[Any, Axes], object]

_unconverted = tf.autograph.experimental.do_not_convert
_is_eager = tf.executing_eagerly
_STEP = Axes.STEP


class MetricGroup(GroupState):
    """Updates some metrics, and passes each trajectory that they accept to `user_updates`.

    Attributes:
        refusal: the error for any further update, once a set has taken its metrics over.
    """

    def __init__(
        self,
        metrics: Sequence[MetricState],
        replicas: Replicas,
        user_updates: Sequence[UserUpdate] = (),
    ) -> None:
        super().__init__(metrics, replicas)
        self.refusal: str | None = None
        self._user_updates = user_updates
        self._last_fed: int | None = None

    def split(
        self, metrics: Sequence[MetricState], user_updates: Sequence[UserUpdate], seeds: int
    ) -> None:
        """Takes these in place of its own, which must be unused and count under the same rules."""
        self._hold(metrics, seeds)
        self.audit.covered = min(self.audit.covered * seeds, 2**62)  # Each seed has its windows.
        self._user_updates = user_updates
        self._clear_caches()

    def observe(self, trajectory: Any, axes: Axes = _STEP, stream: Stream | None = None) -> Any:
        """Applies all the transitions, or raises and applies none.

        Returns `trajectory`, in a v1 graph as tensors that run the update.
        """
        stream = stream or self.stream
        if axes is _STEP and _is_eager():
            with self.lock:
                fast_path = stream.last_step.fast_path
                if fast_path is not None and fast_path(trajectory):
                    return trajectory
        if self.is_inherited:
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
            return loops is not None and loops(before, after, reward) != REFUSED

    @_unconverted
    def _update_in_graph(self, trajectory: Any, axes: Axes, stream: Stream) -> Any:
        tracing.refuse_vectorized_map()
        replica = self.replicas.calling() or 0
        if self.lists and (self.replicas.strategy or tracing.in_v1_graph()):
            self.list_episodes(None)
        with self.lock, tracing.outside_graphs():
            self.register(stream)
            self.move_to_variables(stream)

        def update() -> None:
            with self._update_lock():
                transitions = self._read_and_check(tracing.arrays(), trajectory, axes, stream)[1]
                for metric in () if tracing.in_v1_graph() else self.metrics:
                    metric.make_lanes(transitions.num_envs)
                step = functools.partial(self._step_in_graph, stream, replica)
                step(transitions) if axes is _STEP else for_each_transition(step, transitions)

        operation = tracing.in_order(update)
        self.has_graph_counts = self.is_used = True
        self.traced += [stream] * (stream not in self.traced)
        return trajectory if operation is None else tracing.after(operation, trajectory)

    def _step_in_graph(self, stream: Stream, replica: int, transitions: Transitions) -> None:
        xp, audit = tracing.arrays(), self.audit
        finished, totals = stream.unpacked(replica) if stream.rows else (None, {})
        step = GraphStep(xp, transitions, stream.reader.sources, audit.rule, totals)
        step.audit(
            audit.in_graphs[replica].variables[0],
            audit.reset_stats[replica].variables[0],
            audit.covered,
        )
        if totals:
            state = stream.states[replica]
            apply([stream.packing(step.finished(finished), step.still_open)], state.variables)
        for each in stream.lists:
            each.add_in_graph(xp, step, audit.in_graphs[replica].variables[0])
            self.traced_lists.add(each)
        for signal, columns, accumulator, states in self.targets():
            incoming, state = step.values_for(signal, columns), states[replica]
            if (
                isinstance(accumulator, Moments)
                and accumulator.has_lanes
                and isinstance(incoming.num_envs, int)
            ):
                incoming = incoming._replace(
                    fits_lanes=state.arrays[LANES].shape[1] == incoming.num_envs
                )
            accumulator.add(xp, state.variables, incoming)

    def _update_on_host(self, trajectory: Any, axes: Axes, stream: Stream) -> None:
        replica = self.replicas.calling()
        if replica is not None and self.lists:
            self.list_episodes(None)
        self.register(stream)

        def update() -> Batch:
            batch, transitions = self._read_and_check(HOST, trajectory, axes, stream)
            with self.lock:
                self._host_update(stream, replica or 0, batch.num_envs).apply(transitions)
            return batch

        batch = _around(stream.lists, update)
        self.is_used = True
        has_shape = hasattr(trajectory.step_type, "shape") and len(batch.shape) <= 1
        if axes is _STEP and replica is None and has_shape and not self._user_updates:
            stream.last_step.fast_path = self._stepper(stream, batch)

    def _stepper(self, stream: Stream, batch: Batch) -> Callable[[Any], bool]:
        """A function that applies an eager step and says so, if that is of this batch's shape."""
        reader, learners = stream.reader, [m for m in self.metrics if m.spec.learns_from]
        is_plain = not (reader.sources or learners)
        first = self._host_update(stream, 0, batch.num_envs)
        attempt = first.attempt
        if is_plain and reader.reads_reward and not (stream.lists or self.in_variables):
            stream.last_step.loops = first.bound_loops()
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
            targets, audit = self.targets(), self.audit
            if replica not in self.memories:
                self.memories[replica] = Memory(targets, audit, replica)

            def other_steps() -> int:
                is_all = not self.has_graph_counts and len(audit.on_host) == 1
                return 0 if is_all else self.counts()[0] - audit.on_host[replica].arrays[0][0]

            kind, memory = (
                MirroredUpdate if self.in_variables else HostUpdate,
                self.memories[replica],
            )
            update = kind(targets, audit, memory, stream, replica, num_envs, other_steps)
            stream.updates[replica] = update
        return update

    def _update_lock(self) -> contextlib.AbstractContextManager[Any]:
        """The lock, but not among replicas: they take turns anyway, and may wait for each other."""
        has_siblings = len(self.replicas.ids) > 1 and self.replicas.own_context()
        return contextlib.nullcontext() if has_siblings else self.lock

    def _read_and_check(
        self, xp: Arrays, trajectory: Any, axes: Axes, stream: Stream
    ) -> tuple[Batch, Transitions]:
        """Reads transitions, and makes the state fit them once nothing can refuse them any more."""
        batch = Batch(xp, step_type_of(xp, trajectory), axes, stream.batch_size)
        if self.seeds:
            _check_blocks(batch, self.seeds)
        for metric in () if self.seeds else self.metrics:
            if axes is _STEP and len(batch.shape) > 1 and metric.spec.signal.keeps_order:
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
            self.without_reads(read)
            if axes is not _STEP and stream.reader.has_functions
            else read()
        )
        specs = self._fitted_specs(xp, trajectory, batch)
        must_change = specs or not stream.has_room_for(batch.num_envs)
        if xp is HOST and (must_change or self._user_updates):
            check_transitions(transitions, self.audit.refuses_lives)
        if self._user_updates:
            self._update_users(trajectory, axes, stream, transitions)
        if must_change:
            with self.changing():
                for metric, spec in specs.items():
                    self.adopt(metric, spec)
                if stream.rows:
                    stream.fix_batch_size(batch.num_envs)
        return batch, transitions

    def _update_users(
        self, trajectory: Any, axes: Axes, stream: Stream, transitions: Transitions
    ) -> None:
        is_other = self._last_fed not in (None, id(stream))
        first = transitions.step_type[: transitions.num_envs] if is_other and _is_eager() else ()
        if stream.rows and StepType.MID in first:
            raise ValueError(
                "Two recorders take turns within an episode, and the set has a metric class of "
                "your own or of another library, whose episodes would mix. Declare that metric "
                "with EpisodeMetric or StepMetric, or give each recorder one of its own."
            )
        for user_update in self._user_updates:
            self.without_reads(functools.partial(user_update, trajectory, axes))
        self._last_fed = id(stream)

    def _fitted_specs(self, xp: Arrays, trajectory: Any, batch: Batch) -> dict[MetricState, Spec]:
        """The specs that must change for this trajectory. Raises if one cannot take it."""
        specs = {
            metric: metric.spec.with_shapes_from(flat_field(xp, trajectory, name, batch))
            for metric in self.metrics
            if (name := metric.spec.learns_from)
        }
        return {metric: spec for metric, spec in specs.items() if spec is not metric.spec}


def _check_blocks(batch: Batch, seeds: int) -> None:
    size = batch.num_envs
    has_axis = batch.axes is _STEP and len(batch.shape) > 1
    if not isinstance(size, int) or size % seeds or (has_axis and batch.shape[0] != seeds):
        raise ValueError(
            f"The run has seeds={seeds}, so a step needs the static shape [{seeds}, B], or "
            f"[{seeds} * B] with a block for each seed. But the batch has the shape {batch.shape}."
        )


def _around(lists: Sequence[EpisodeList], update: Callable[[], Any]) -> Any:
    for each in lists:
        update = functools.partial(each.around, update)
    return update()
