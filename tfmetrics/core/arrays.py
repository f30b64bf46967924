"""The array operations that the core is written in, as NumPy does them.

Code takes a namespace `xp`: this one, or `GraphArrays`, which has the same names. Reductions are
over the first axis, and a mask covers the leading axes of the values that it goes with.
"""

import enum
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

Array = Any  # Of NumPy or of TensorFlow, as `xp` is.
Arrays = Any  # A namespace `xp`.

# From this many environments on, a loop over steps beats transposing the block.
_WIDE = 384


class Operation(enum.Enum):
    """A way to combine numbers. The value is the number that changes nothing."""

    SUM = 0.0
    MAX = -np.inf
    MIN = np.inf


class Selection(NamedTuple):
    """The newest of the rows that a mask chose.

    Attributes:
        rows: int64 `[k]`, oldest first.
        ranks: int64 `[k]`, how many chosen rows come before each.
        total: int64 scalar, how many rows the mask chose, dropped ones included.
        valid: `[k]` booleans where `rows` is padded to a static shape, else None.
    """

    rows: Array
    ranks: Array
    total: Array
    valid: Array | None = None


# Folds `[T * B, ...]` amounts on top of `[B, ...]` totals; see `HostArrays.runs`.
Runs = Callable[[Operation, Array, Array], tuple[Array, Array]]

_UFUNCS = {Operation.SUM: np.add, Operation.MAX: np.maximum, Operation.MIN: np.minimum}


def align(leading: Array, like: Array) -> Array:
    """`leading` with axes added behind, so that it broadcasts against `like`."""
    missing = len(like.shape) - len(leading.shape)
    return leading[(..., *[None] * missing)] if missing > 0 and len(leading.shape) else leading


class HostArrays:
    asarray = staticmethod(np.asarray)
    concat = staticmethod(np.concatenate)
    equal = np.equal
    floor = np.floor
    isnan = np.isnan
    maximum = np.maximum
    minimum = np.minimum
    not_equal = np.not_equal
    sqrt = np.sqrt
    stack = staticmethod(np.array)
    unstack = list

    def arange(self, size: int) -> Array:
        return np.arange(size, dtype=np.int64)

    def size(self, values: Array, axis: int = 0) -> int:
        return values.shape[axis]

    def falses(self, size: int) -> Array:
        return np.zeros(size, bool)

    def cast(self, values: Array, dtype: tf.DType) -> Array:
        return np.asarray(values, dtype.as_numpy_dtype)

    def reshape(self, values: Array, shape: Sequence[int]) -> Array:
        return values.reshape(shape)

    def swap_axes(self, values: Array) -> Array:
        return values.swapaxes(0, 1)

    def take(self, values: Array, rows: Array) -> Array:
        return values[rows]

    def where(self, mask: Array, values: Array, otherwise: Any) -> Array:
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
        reduced = np.full((size, *values.shape[1:]), operation.value)
        _UFUNCS[operation].at(reduced, groups, values)
        return reduced

    def count(self, masks: Sequence[Array]) -> Array:
        """The number of true values in each of several `[n]` masks."""
        return np.array([np.count_nonzero(mask) for mask in masks], np.float64)

    def rows_to_keep(self, mask: Array) -> Array | None:
        """The true rows, or None where it is cheaper to keep every row, and the mask."""
        return mask.nonzero()[0]

    def newest(self, size: int, mask: Array | None, limit: int | None) -> Selection:
        """The last `limit` of `size` rows, or of those in the mask; all of them for None."""
        total = size if mask is None else np.count_nonzero(mask)
        ranks = np.arange(0 if limit is None else max(total - limit, 0), total)
        if mask is None:
            return Selection(ranks, ranks, total)
        start = max(size - len(ranks) - (size - total), 0)  # No wanted row lies before this.
        rows = mask[start:].nonzero()[0]
        return Selection(rows[len(rows) - len(ranks) :] + start, ranks, total)

    def runs(self, restarts: Array, width: int, rows: Array | None) -> Runs:
        """Cuts the column of each of `width` environments before each of the `[T * B]` restarts.

        The function returned reduces each run, the first on top of a total carried in. It gives
        the totals at `rows`, which must be the last of their runs (at every row for None), and at
        the last step.
        """
        rows = np.arange(len(restarts)) if rows is None else rows
        make = _runs_by_step if width >= _WIDE else _runs_by_environment
        return make(restarts.reshape(-1, width), *np.divmod(rows, width))


def _runs_by_environment(restarts: Array, times: Array, environments: Array) -> Runs:
    steps, width = restarts.shape
    begins = np.ones((width, steps + 1), bool)  # The total carried in comes first.
    begins[:, 1:] = restarts.T
    starts = begins.ravel().nonzero()[0]
    wanted = starts.searchsorted(environments * (steps + 1) + times + 1, "right") - 1
    last = starts.searchsorted(np.arange(steps, begins.size, steps + 1), "right") - 1

    def fold(operation: Operation, carried: Array, amounts: Array) -> tuple[Array, Array]:
        shape = carried.shape[1:]
        columns = np.empty((width, steps + 1, *shape))
        columns[:, 0] = carried
        columns[:, 1:] = amounts.reshape(steps, width, *shape).swapaxes(0, 1)
        totals = _UFUNCS[operation].reduceat(columns.reshape(-1, *shape), starts)
        return totals[wanted], totals[last]

    return fold


def _runs_by_step(restarts: Array, times: Array, environments: Array) -> Runs:
    def by_step(times: Array, environments: Array) -> list[Array]:
        bounds = times.searchsorted(np.arange(len(restarts) + 1)).tolist()
        return [environments[start:stop] for start, stop in itertools.pairwise(bounds)]

    wanted = by_step(times, environments)
    restarted = by_step(*np.divmod(restarts.ravel().nonzero()[0], restarts.shape[1]))

    def fold(operation: Operation, carried: Array, amounts: Array) -> tuple[Array, Array]:
        totals, found, ufunc, neutral = carried.copy(), [], _UFUNCS[operation], operation.value
        steps = amounts.reshape(len(restarts), *carried.shape)
        for amount, restart, rows in zip(steps, restarted, wanted, strict=True):
            totals[restart] = neutral
            ufunc(totals, amount, out=totals)
            found.append(totals[rows])
        return np.concatenate(found), totals

    return fold


HOST = HostArrays()
