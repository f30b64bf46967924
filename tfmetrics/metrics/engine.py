"""Deciding when and where an update or a read runs, for one metric or for a whole set."""

import contextlib
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import tensorflow as tf

from tfmetrics import graph
from tfmetrics.metrics.fields import ALL_FIELDS, Fields
from tfmetrics.metrics.replicas import Replicas, replica_context
from tfmetrics.metrics.rollouts import chunk_length
from tfmetrics.metrics.rows import Layout
from tfmetrics.metrics.staging import Stage
from tfmetrics.metrics.update import Update

if TYPE_CHECKING:
    from tfmetrics.metrics.builtin import BuiltinMetric


class Engine:
    """Runs an `Update`, and the reads and resets of its members, one dispatch each.

    Eager steps are staged on the host and applied as a rollout before anything looks at the
    variables. That holds only while every look passes through here, so staging ends for good once
    a caller's graph, or the caller, has hold of a variable. No read ever lags.

    Attributes:
        is_exposed: whether staging has ended in that way.
        recorder: the `RecordMetrics` that fed it last, as a token.
        has_traced_update: whether a caller's graph holds the update as it now is.
    """

    def __init__(self, update: Update, replicas: Replicas) -> None:
        self.update = update
        self.replicas = replicas
        self.is_exposed = False
        self.has_traced_update = False
        self.recorder: object = None
        self._functions = graph.Functions()
        self._stage: Stage | None = None

    def observe(self, trajectory: Any, layout: Layout) -> Any:
        """Updates the members. Returns `trajectory`, in a v1 graph as tensors that run that."""
        may_stage = layout is Layout.STEP and tf.executing_eagerly() and replica_context() is None
        if may_stage and self.stage(trajectory):
            return trajectory
        return self._observe_now(trajectory, layout)

    def stage(self, step: Any) -> bool:
        """Holds an eager step for later, if it can, and says whether it did."""
        with self._functions.lock:
            stage = self._stage
            if stage is None or not stage.add(step):
                return False
            if stage.length == stage.capacity:
                self._flush()
            return True

    @tf.autograph.experimental.do_not_convert
    def read(self, key: Hashable, function: Callable[[], Any]) -> Any:
        """The tensors that `function` makes of every replica's state."""
        context = replica_context()
        if context is not None and context.strategy is self.replicas.strategy:
            return context.merge_call(lambda _: self.read(key, function))
        with self.settled():
            if self.update.is_calling_users:
                raise ValueError(
                    "A metric's call() reads a member of its own set, whose value would depend on "
                    "how the steps are cut into rollouts. Read the member in result() instead."
                )
            if self.replicas.span_workers and tf.executing_eagerly():
                return function()  # A trace that only this worker repeated would not pair up.
            return self._functions.run(key, function)

    @tf.autograph.experimental.do_not_convert
    def reset(self, members: Sequence["BuiltinMetric"]) -> tf.Operation | None:
        """Empties the members' stores: the calling replica's, or else all local ones."""
        replica = self.replicas.calling()
        chosen = slice(None) if replica is None else slice(replica, replica + 1)
        with self.settled():
            return self._functions.run_for_effect(
                ("reset", replica, *members),
                lambda: [store.reset() for member in members for store in member._stores[chosen]],
            )

    @contextlib.contextmanager
    def settled(self) -> Iterator[None]:
        """Inside, the variables hold every step so far and no other thread changes them."""
        with self._functions.lock:
            if tf.executing_eagerly():
                self._flush()
            else:
                self.expose()
            yield

    def expose(self) -> None:
        """Ends staging, because the variables are about to be seen from outside."""
        if self.is_exposed:
            return
        with self._functions.lock, tf.init_scope():
            self._flush()
            self._stage = None
            self.is_exposed = True

    def set_members(self, members: Sequence["BuiltinMetric"]) -> None:
        """Replaces the members with others that need no new totals."""
        with self.settled():
            self.update = Update(members, self.update.calls, self.update.totals)
            self.forget_traces()

    def forget_traces(self) -> None:
        """Makes the next calls trace again, after a member's variables have changed."""
        self._functions.clear()

    @tf.autograph.experimental.do_not_convert
    def _observe_now(self, trajectory: Any, layout: Layout) -> Any:
        fields = Fields(trajectory, self.update.fields)
        replica = self.replicas.calling()
        tensors = [leaf if tf.is_tensor(leaf) else tf.constant(leaf) for leaf in fields.leaves]
        with self.settled():
            key, function, specs = self._plan(fields, tensors, layout, replica or 0)
            operation = self._functions.run_for_effect(key, function, tensors, specs)
            if not tf.executing_eagerly():
                self.has_traced_update = True
            elif layout is Layout.STEP and not (self.is_exposed or self.update.runs_user_code):
                # Steps like one that has just run cannot fail later, far from their cause.
                self._stage = Stage.like(fields) if replica is None else None
        return trajectory if operation is None else _after(operation, trajectory)

    def _flush(self) -> None:
        stage = self._stage
        if stage is None or not stage.length:
            return
        leaves, layout = stage.rollout(), Layout.TIME_MAJOR
        if stage.length == 1:  # Someone who reads after every step needs no rollout.
            leaves, layout = [leaf[0, ...] for leaf in leaves], Layout.STEP
        tensors = [tf.convert_to_tensor(leaf) for leaf in leaves]
        function = self._functions.trace(*self._plan(stage.example, tensors, layout, 0))
        stage.length = 0  # Only now, so that Ctrl-C during a trace loses nothing.
        function(*tensors)

    def _plan(
        self, fields: Fields, tensors: Sequence[tf.Tensor], layout: Layout, replica: int
    ) -> tuple[Hashable, Callable[..., None], Callable[[], list[tf.TypeSpec]]]:
        """The key, the function and the argument specs of an update."""
        shapes = [None if t.shape.rank is None else tuple(t.shape) for t in tensors]
        most_steps = None
        if layout is not Layout.STEP and shapes and shapes[0]:
            # One trace serves rollouts of every length, so it cannot compare their lengths.
            batch_shape = shapes[0]
            rank, axis = len(batch_shape), layout.time_axis(len(batch_shape))
            for index, shape in enumerate(shapes):
                if shape is not None and shape[:rank] == batch_shape:
                    shapes[index] = (*shape[:axis], None, *shape[axis + 1 :])
                else:
                    self.update.check(fields.rebuild(tensors), layout)
            if None not in batch_shape:
                length = chunk_length(batch_shape[1 - axis] if rank == 2 else 1, batch_shape[axis])
                most_steps = length if length >= batch_shape[axis] else None

        def update(*leaves: tf.Tensor) -> None:
            self.update(fields.rebuild(leaves), layout, replica, most_steps)

        def specs() -> list[tf.TypeSpec]:
            return [
                tf.TensorSpec(shape, t.dtype)
                if isinstance(t, tf.Tensor)
                else tf.type_spec_from_value(t)
                for shape, t in zip(shapes, tensors, strict=True)
            ]

        key = (layout, replica, most_steps, fields.nesting, *shapes, *(t.dtype for t in tensors))
        return key, update, specs


def _after(operation: tf.Operation, trajectory: Any) -> Any:
    """The trajectory as tensors whose evaluation runs `operation`."""
    if not isinstance(trajectory, tuple):
        fields = Fields(trajectory, [name for name in ALL_FIELDS if hasattr(trajectory, name)])
        trajectory = fields.rebuild(fields.leaves)
    with tf.control_dependencies([operation]):
        return tf.nest.map_structure(
            lambda leaf: () if leaf is None else tf.identity(leaf), trajectory
        )
