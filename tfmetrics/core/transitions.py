"""A step or a rollout as flat transitions, in order of time and then of environment."""

import enum
from typing import Any, NamedTuple

import tensorflow as tf

from tfmetrics.core.arrays import Array, Arrays


class Layout(enum.Enum):
    """What the axes of `step_type` mean."""

    STEP = enum.auto()
    TIME_MAJOR = enum.auto()
    BATCH_MAJOR = enum.auto()

    @classmethod
    def of_rollout(cls, time_major: bool) -> "Layout":
        return cls.TIME_MAJOR if time_major else cls.BATCH_MAJOR


class Transitions(NamedTuple):
    """What metrics read of `T` steps of `B` environments, as `[T * B, ...]` arrays.

    Attributes:
        reward: summed over its components; None if there is none, or nobody looks at it.
        values: for each other source its values, and booleans for the rows that have one, or None.
        num_envs: B; a tensor if that is unknown while tracing.
    """

    step_type: Array
    next_step_type: Array
    reward: Array | None
    values: list[tuple[Array, Array | None]]
    num_envs: Any


class Batch:
    """The leading axes of a trajectory, which are the shape of its `step_type`.

    Attributes:
        shape: with None for a size that is unknown while tracing.
        num_envs: the number of environments. A step of several axes has one for each row.
        time_axis: None for a step.
    """

    def __init__(self, xp: Arrays, step_type: Array, layout: Layout, num_envs: int | None) -> None:
        """`num_envs` stands in for a batch axis of unknown size. The running graph checks it."""
        is_step = layout is Layout.STEP
        batched_rank = 1 if is_step else 2
        shape = list(step_type.shape) if _has_rank(step_type) else [None] * batched_rank
        if not is_step and len(shape) not in (1, 2):
            raise ValueError(
                f"rollout must have a step_type of shape [T, B], [B, T] or [T], but it has "
                f"{step_type.shape}; call the metric itself for a single step."
            )
        axis = int(layout is Layout.TIME_MAJOR) if len(shape) >= batched_rank else None
        if axis is not None and shape[axis] is None:
            shape[axis] = num_envs
        self._xp, self.layout = xp, layout
        self.shape: tuple[Any, ...] = tuple(shape)
        self.time_axis = None if is_step else int(axis == 0)
        if is_step:
            self.num_envs = xp.size(self.flat(step_type))
        else:
            self.num_envs = 1 if axis is None else xp.size(self._fitted(step_type), axis)

    def flat(self, leaf: Array) -> Array:
        """`leaf`, which the batch covers, with the single leading axis `[T * B]`."""
        xp, rank, leaf = self._xp, len(self.shape), self._fitted(leaf)
        if rank == 1:
            return leaf
        leaf = xp.swap_axes(leaf) if self.time_axis else leaf
        count = 1
        for axis in range(rank):
            count *= xp.size(leaf, axis)
        return xp.reshape(leaf, [count, *(xp.size(leaf, a) for a in range(rank, len(leaf.shape)))])

    def _fitted(self, leaf: Array) -> Array:
        if isinstance(leaf.shape, tuple):
            return leaf
        if not _has_rank(leaf):
            return tf.ensure_shape(leaf, self.shape)
        shape, rank = tuple(leaf.shape), len(self.shape)
        is_vague = None in shape[:rank] and shape[:rank] != self.shape
        return tf.ensure_shape(leaf, self.shape + shape[rank:]) if is_vague else leaf


def covers(shape: tuple[Any, ...], leaf: Array, exactly: bool = False) -> bool:
    """Whether `leaf` has values for each row of the batch shape, or `exactly` one."""
    if not _has_rank(leaf):
        return True
    leading = tuple(leaf.shape)[: None if exactly else len(shape)]
    return leading == shape or tf.TensorShape(leading).is_compatible_with(shape)


def _has_rank(leaf: Array) -> bool:
    return isinstance(leaf.shape, tuple) or leaf.shape.rank is not None
