"""Checking the shapes of a step or a rollout, and laying its rows out in time order."""

import enum
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from tfmetrics.metrics.fields import STEP_TYPES
from tfmetrics.trajectory import Trajectory


class Layout(enum.Enum):
    """What the axes of `step_type` mean. The value is the time axis of a batched rollout."""

    STEP = None
    TIME_MAJOR = 0
    BATCH_MAJOR = 1

    @classmethod
    def of_rollout(cls, time_major: bool) -> "Layout":
        return cls.TIME_MAJOR if time_major else cls.BATCH_MAJOR

    def time_axis(self, rank: int) -> int:
        return self.value if rank == 2 else 0


def check_fields(trajectory: Trajectory, names: Sequence[str]) -> None:
    """Checks that the named fields hold numbers whose shapes start with that of `step_type`."""
    step_type = trajectory.step_type
    if step_type is None or tf.nest.is_nested(step_type):
        raise ValueError(
            f"step_type must be one array of integers, but is {step_type!r}. "
            "Under a strategy, update inside strategy.run."
        )
    batch_shape = tf.TensorShape(step_type.shape)
    for name in names:
        leaves = tf.nest.flatten(getattr(trajectory, name))
        if not leaves or any(leaf is None for leaf in leaves):
            raise ValueError(f"trajectory.{name} is empty, but a metric reads it; fill it in.")
        for leaf in leaves:
            if name in STEP_TYPES and leaf.dtype == tf.bool:
                raise ValueError(
                    f"trajectory.{name} must hold StepType integers, not flags; use "
                    "tf.where(done, StepType.LAST, StepType.MID)."
                )
            shape = tf.TensorShape(leaf.shape)
            leading = shape if name == "next_step_type" else shape[: batch_shape.rank]
            if not leading.is_compatible_with(batch_shape):
                raise ValueError(
                    f"trajectory.{name} has shape {shape}, which does not fit the batch shape "
                    f"{batch_shape} of step_type; give every field the same leading axes."
                )


class Rows:
    """A step or a rollout, as rows in order of time and then of environment.

    Attributes:
        batch_size: the number of environments, if it is known while tracing.
        num_steps: the length of a rollout, an int or a tensor; None for a step.
    """

    def __init__(self, trajectory: Trajectory, layout: Layout, batch_size: int | None) -> None:
        """`batch_size` stands in for a batch axis of unknown size, and is checked as it runs."""
        self._trajectory = trajectory
        step_type = trajectory.step_type
        batched_rank = 1 if layout is Layout.STEP else 2
        if step_type.shape.rank is None:
            step_type = tf.ensure_shape(step_type, [None] * batched_rank)
        self._rank = step_type.shape.rank
        if layout is not Layout.STEP and self._rank not in (1, 2):
            raise ValueError(
                f"rollout must have a step_type of shape [T, B], [B, T] or [T], but it has "
                f"{step_type.shape}; call the metric itself for a single step."
            )
        self._transposed = layout is Layout.BATCH_MAJOR and self._rank == 2

        self.batch_size: int | None = 1
        if self._rank >= batched_rank:
            axis = int(layout is Layout.TIME_MAJOR)
            self.batch_size = step_type.shape[axis]
            if self.batch_size is None and batch_size is not None:
                shape = step_type.shape.as_list()
                shape[axis] = self.batch_size = batch_size
                step_type = tf.ensure_shape(step_type, shape)
        self._step_type = step_type

        self.num_steps = None
        if layout is not Layout.STEP:
            self.num_steps = _size(step_type, layout.time_axis(self._rank))

    def flat(self) -> Trajectory:
        """Every field with the single leading axis `[T * B]`."""
        count = self._step_type.shape.num_elements()
        rows = tf.size(self._step_type) if count is None else count

        def flatten(leaf: tf.Tensor) -> tf.Tensor:
            if self._rank == 1 and count is not None and leaf.shape[0] == count:
                return leaf
            components = [_size(leaf, axis) for axis in range(self._rank, leaf.shape.rank)]
            return tf.reshape(self._time_major(leaf), [rows, *components])

        return self._map(flatten)

    def for_each_step(self, observe: Callable[[Trajectory], object]) -> None:
        """Calls `observe` on each step in turn, shaped as the caller's own steps would be."""
        if self.num_steps is None:
            observe(self._map(lambda leaf: leaf))
            return
        time_axis = int(self._transposed)

        def step(time: tf.Tensor) -> list[tf.Tensor]:
            observe(self._map(lambda leaf: tf.gather(leaf, time, axis=time_axis)))
            return [time + 1]

        tf.while_loop(lambda time: time < self.num_steps, step, [0], parallel_iterations=1)

    def _time_major(self, leaf: tf.Tensor) -> tf.Tensor:
        return tf.transpose(leaf, [1, 0, *range(2, leaf.shape.rank)]) if self._transposed else leaf

    def _map(self, function: Callable[[tf.Tensor], tf.Tensor]) -> Trajectory:
        """Applies `function` to the leaves that have a value for each row, and keeps the rest."""
        batch_shape = self._step_type.shape

        def convert(leaf: Any) -> Any:
            if not isinstance(leaf, tf.Tensor):
                return leaf
            if leaf.shape.rank is None:
                leaf = tf.ensure_shape(leaf, batch_shape)
            per_row = leaf.shape[: self._rank].is_compatible_with(batch_shape)
            return function(leaf) if per_row else leaf

        return tf.nest.map_structure(convert, self._trajectory.replace(step_type=self._step_type))


def _size(tensor: tf.Tensor, axis: int) -> int | tf.Tensor:
    return tf.shape(tensor)[axis] if tensor.shape[axis] is None else tensor.shape[axis]
