"""A step or a rollout as flat rows, in order of time and then of environment."""

import enum
import functools
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfmetrics.core.arrays import Array, Arrays
from tfmetrics.trajectory import StepType

STEP_TYPES = ("step_type", "next_step_type")
_UNSIGNED = {size: np.dtype(f"u{size}") for size in (1, 2, 4, 8)}


class Layout(enum.Enum):
    """What the axes of `step_type` mean."""

    STEP = enum.auto()
    TIME_MAJOR = enum.auto()
    BATCH_MAJOR = enum.auto()

    @classmethod
    def of_rollout(cls, time_major: bool) -> "Layout":
        return cls.TIME_MAJOR if time_major else cls.BATCH_MAJOR

    def time_axis(self, rank: int) -> int:
        return int(self is Layout.BATCH_MAJOR and rank == 2)


class Rows(NamedTuple):
    """What metrics read of one step or of several.

    Attributes:
        fields: a nest of `[T * B, ...]` arrays for each field, info key or function.
        width: the number of environments; a tensor if that is unknown while tracing.
        is_step: whether T is 1 for certain.
    """

    fields: Mapping[Hashable, Any]
    width: Any
    is_step: bool


class Batch:
    """The leading axes of a trajectory, which are the shape of its `step_type`."""

    def __init__(self, xp: Arrays, step_type: Array, layout: Layout, width: int | None) -> None:
        """`width` stands in for a batch axis of unknown size, and is checked as the graph runs."""
        batched_rank = 1 if layout is Layout.STEP else 2
        shape = list(step_type.shape) if _has_rank(step_type) else [None] * batched_rank
        if layout is not Layout.STEP and len(shape) not in (1, 2):
            raise ValueError(
                f"rollout must have a step_type of shape [T, B], [B, T] or [T], but it has "
                f"{step_type.shape}; call the metric itself for a single step."
            )
        axis = int(layout is Layout.TIME_MAJOR) if len(shape) >= batched_rank else None
        if axis is not None and shape[axis] is None:
            shape[axis] = width
        self._xp, self.layout = xp, layout
        self.shape: tuple[Any, ...] = tuple(shape)
        self._step_type = self._fitted(step_type)
        self.width = 1 if axis is None else xp.size(self._step_type, axis)

    @functools.cached_property
    def falses(self) -> Array:
        """Booleans of the batch shape."""
        return self._xp.cast(self._step_type, tf.bool) & False

    @functools.cached_property
    def trues(self) -> Array:
        return ~self.falses

    def is_plain(self, leaf: Any) -> bool:
        """Whether `leaf` is a NumPy array with one number for each row, which needs no check."""
        return type(leaf) is np.ndarray and leaf.shape == self.shape and leaf.dtype.kind in "biuf"

    def covers(self, leaf: Array, exactly: bool = False) -> bool:
        """Whether `leaf` has values for each row, or `exactly` one."""
        if not _has_rank(leaf):
            return True
        leading = tuple(leaf.shape)[: None if exactly else len(self.shape)]
        return leading == self.shape or tf.TensorShape(leading).is_compatible_with(self.shape)

    def flat(self, leaf: Array) -> Array:
        """`leaf`, which the batch covers, with the single leading axis `[T * B]`."""
        xp, rank, leaf = self._xp, len(self.shape), self._fitted(leaf)
        if rank == 1:
            return leaf
        leaf = xp.swap_axes(leaf) if self.layout.time_axis(rank) else leaf
        count = 1
        for axis in range(rank):
            count *= xp.size(leaf, axis)
        return xp.reshape(leaf, [count, *(xp.size(leaf, a) for a in range(rank, len(leaf.shape)))])

    def _fitted(self, leaf: Array) -> Array:
        if not _has_rank(leaf):
            return tf.ensure_shape(leaf, self.shape)
        shape, rank = tuple(leaf.shape), len(self.shape)
        is_vague = None in shape[:rank] and shape[:rank] != self.shape
        return tf.ensure_shape(leaf, self.shape + shape[rank:]) if is_vague else leaf


def _has_rank(leaf: Array) -> bool:
    return isinstance(leaf.shape, tuple) or leaf.shape.rank is not None


def check_step_types(rows: Rows) -> None:
    """Raises unless the step types, which are NumPy arrays, are all FIRST, MID or LAST."""
    for name in STEP_TYPES:
        types = rows.fields[name]
        is_integer = types.dtype.kind in "iu"
        # Read as unsigned, a negative number is a huge one, so that one pass finds both kinds.
        if is_integer and np.maximum.reduce(types.view(_UNSIGNED[types.itemsize]), initial=0) <= 2:
            continue
        unknown = types[~np.isin(types, (StepType.FIRST, StepType.MID, StepType.LAST))]
        if unknown.size:
            raise ValueError(
                f"trajectory.{name} holds {unknown[0]}, which is no StepType: FIRST is 0, MID is 1 "
                "and LAST is 2."
            )
