"""The array operations that the core is written in, as NumPy does them.

Code takes a namespace `xp`: this one, or `GraphArrays`, which has the same names. Reductions are
over the first axis, and a mask covers the leading axes of the values that it goes with.
"""

import enum
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, Union

import numpy as np
import tensorflow as tf

from tfmetrics.core.nests import on_host

if TYPE_CHECKING:
    from tfmetrics.core.graph_arrays import GraphArrays

Array = Any  # Of NumPy or of TensorFlow, as `xp` is. TensorFlow has no types to check.
Arrays = Union["HostArrays", "GraphArrays"]  # The namespace `xp`.
Ops = Any  # That, or one for single numbers: `Floats` or `numba_ops`.
Size: TypeAlias = int | tf.Tensor  # A tensor, if it is unknown while tracing.
Shape = tuple[Any, ...]  # With None for a size that is unknown while tracing.


class Operation(enum.Enum):
    """A way to combine numbers. The value is the number that changes nothing."""

    SUM = 0.0
    MAX = -np.inf
    MIN = np.inf


_BOOL = np.dtype(bool)
_UFUNCS = {Operation.SUM: np.add, Operation.MAX: np.maximum, Operation.MIN: np.minimum}


def align(leading: Array, like: Array) -> Array:
    """`leading` with axes added behind, so that it broadcasts against `like`."""
    rank = len(getattr(leading, "shape", ()))
    missing = rank and len(like.shape) - rank
    return leading[(..., *[None] * missing)] if missing > 0 else leading


class HostArrays:
    is_xla = False
    asarray = staticmethod(on_host)
    concat = staticmethod(np.concatenate)
    equal = np.equal
    floor = np.floor
    isfinite = np.isfinite
    isnan = np.isnan
    maximum = np.maximum
    minimum = np.minimum
    not_equal = np.not_equal
    repeat: Callable[..., Array] = staticmethod(np.repeat)
    sqrt = np.sqrt
    stack = staticmethod(np.stack)
    unstack = list
    zeros_like = staticmethod(np.zeros_like)

    def arange(self, size: int) -> Array:
        return np.arange(size, dtype=np.int64)

    def size(self, values: Array, axis: int = 0) -> int:
        return values.shape[axis]

    def falses(self, size: int) -> Array:
        return np.zeros(size, bool)

    def cast(self, values: Array, dtype: tf.DType) -> Array:
        return np.asarray(values, np.float64 if dtype is tf.float64 else dtype.as_numpy_dtype)

    def reshape(self, values: Array, shape: Sequence[int]) -> Array:
        return values.reshape(shape)

    def copy(self, values: Array, dtype: type) -> Array:
        return np.array(values, dtype)

    def flags(self, value: Array, argument: str) -> Array:
        """A user's `argument`, as booleans."""
        array = value if type(value) is np.ndarray else on_host(value)
        if array.dtype is _BOOL:
            return array
        flags = np.asarray(array == 1)
        if not np.all(flags | (array == 0)):
            raise ValueError(f"{argument} must hold booleans, or 0 and 1, but is {value!r}.")
        return flags

    def places(self, env_ids: Array, num_envs: int) -> Array:
        """`[num_envs]`: the place of each environment in `env_ids`, from 1, or else 0."""
        places = np.zeros(num_envs, np.intp)
        if env_ids.dtype.kind in "iu" and env_ids.min() >= 0 and env_ids.max() < num_envs:
            places[env_ids] = np.arange(1, env_ids.size + 1)
        if np.count_nonzero(places) != env_ids.size:
            raise ValueError(
                f"env_ids must be distinct integers from 0 to {num_envs - 1}, but is {env_ids}."
            )
        return places

    def swap_axes(self, values: Array) -> Array:
        return values.swapaxes(0, 1)

    def take(self, values: Array, rows: Array) -> Array:
        return values[rows]

    def where(self, mask: Array, values: Array, otherwise: Array) -> Array:
        """It selects, because multiplying by the mask would let NaN and infinity through."""
        return np.where(align(mask, values), values, otherwise)

    def sort(self, values: Array) -> Array:
        return np.sort(values, axis=0)

    def cumsum(self, values: Array) -> Array:
        return values.cumsum(axis=0)

    def combine(self, operation: Operation, first: Array, second: Array) -> Array:
        return _UFUNCS[operation](first, second)

    def reduce(self, operation: Operation, values: Array, axis: int = 0) -> Array:
        return _UFUNCS[operation].reduce(values, axis)

    def reduce_by(self, operation: Operation, values: Array, groups: Array, size: int) -> Array:
        """Float64 `[size, ...]`: the `[n, ...]` values of each of the `[n]` groups, reduced."""
        if operation is Operation.SUM and values.ndim == 1:  # Ten times as quick.
            return np.bincount(groups, values, size)
        reduced = np.full((size, *values.shape[1:]), operation.value)
        _UFUNCS[operation].at(reduced, groups, values)
        return reduced

    def divide_no_nan(self, dividend: Array, divisor: Array) -> Array:
        return np.where(divisor, dividend / np.where(divisor, divisor, 1), 0)


class Floats:
    """The little of a namespace that merging two summaries needs, for Python's own numbers."""

    def cast(self, value: float, dtype: tf.DType) -> float:
        return float(value)

    def divide_no_nan(self, dividend: float, divisor: float) -> float:
        return dividend / divisor if divisor else 0.0

    def combine(self, operation: Operation, first: float, second: float) -> float:
        is_beyond = second > first if operation is Operation.MAX else second < first
        return second if is_beyond or math.isnan(second) else first


HOST, FLOATS = HostArrays(), Floats()
