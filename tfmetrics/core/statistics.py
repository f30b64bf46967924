"""Statistics of a set of values, from the values themselves or from their moments.

Both views may have an axis of groups before that of the components, and then so has each statistic.
"""

import dataclasses
import functools
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfmetrics.core.arrays import HOST, Array, Arrays, Operation, align

SUM, MAX, MIN = Operation.SUM, Operation.MAX, Operation.MIN


class Samples:
    """`values` of shape `[n, ...]`, of which those marked in the booleans `valid` count.

    `valid` may be None, for all of one or more values.
    Statistics of no values are 0, or else infinite extremes.

    Attributes:
        count: int64, the number of values.
    """

    def __init__(self, xp: Arrays, values: Array, valid: Array | None) -> None:
        self.xp, self.values, self._valid = xp, values, valid
        if valid is None:
            self.count = np.int64(len(values)) if xp is HOST else xp.cast(xp.size(values), tf.int64)
        else:
            self.count = xp.reduce(SUM, xp.cast(valid, tf.int64))

    def data(self) -> Array:
        return self.values.copy() if self._valid is None else self.values[self._valid]

    def shown_as(self, item: tf.TensorSpec) -> "Samples":
        """The same values, each with that dtype and shape."""
        values = self.xp.reshape(self.values, [self.values.shape[0], *item.shape])
        return Samples(self.xp, self.xp.cast(values, item.dtype), self._valid)

    def padded(self, values: Array, filler: Any) -> Array:
        """`values`, which go with its own, with `filler` in place of those that do not count."""
        return values if self._valid is None else self.xp.where(self._valid, values, filler)

    def sum(self) -> Array:
        return self._reduce(SUM, self.values)

    def mean(self) -> Array:
        return _per_value(self.xp, self.sum(), self.count)

    def max(self) -> Array:
        return self._reduce(MAX, self.values)

    def min(self) -> Array:
        return self._reduce(MIN, self.values)

    def std(self) -> Array:
        return self.xp.sqrt(_per_value(self.xp, self._squared_deviations(), self.count))

    def quantile(self, fraction: float) -> Array:
        """Of scalar values, interpolated linearly like `numpy.quantile`."""
        xp = self.xp
        ordered = xp.sort(self.padded(self.values, np.inf))
        ranks = align(xp.cast(xp.arange(xp.size(ordered)), tf.float64), ordered)
        position = fraction * xp.cast(self.count - 1, tf.float64)
        low, high = xp.floor(position), -xp.floor(-position)
        below, above = (
            xp.reduce(SUM, xp.where(xp.equal(ranks, rank), ordered, 0)) for rank in (low, high)
        )
        between = (high - position) * below + (position - low) * above
        nans = self._reduce(SUM, xp.where(xp.isnan(self.values), self.values, 0))
        return xp.where(self.count > 0, xp.where(xp.equal(below, above), below, between), 0) + nans

    def summary(self) -> "Summary":
        deviations = self._squared_deviations()
        return Summary(self.xp, self.count, self.sum(), deviations, self.min(), self.max())

    def _squared_deviations(self) -> Array:
        deviations = self.values - self.mean()
        return self._reduce(SUM, deviations * deviations)

    def _reduce(self, operation: Operation, values: Array) -> Array:
        return self.xp.reduce(operation, self.padded(values, operation.value))


class Summary(NamedTuple):
    """What is kept of `count` values in constant memory. The extremes of none are infinite.

    Attributes:
        deviations: the sum of their squared deviations from their mean. A sum of squares would
            lose the variance to cancellation.
    """

    xp: Arrays
    count: Array
    total: Array
    deviations: Array
    low: Array
    high: Array

    @staticmethod
    def stored(xp: Arrays, count: Array, sums: Array) -> "Summary":
        """Undoes `to_store`. With a count of 0, the extremes in `sums` may be anything."""
        total, deviations, low, high = xp.unstack(sums)
        low, high = xp.where(count > 0, low, MIN.value), xp.where(count > 0, high, MAX.value)
        return Summary(xp, count, total, deviations, low, high)

    @staticmethod
    def by_group(xp: Arrays, values: Array, groups: Array, size: int) -> "Summary":
        """Of `[n, ...]` values in the `[n]` groups. The group `size` is left out."""
        count = count_by(xp, groups, size + 1)
        total = xp.reduce_by(SUM, values, groups, size + 1)
        deviations = values - xp.take(_per_value(xp, total, count), groups)
        others = [
            xp.reduce_by(operation, amounts, groups, size + 1)
            for operation, amounts in [(SUM, deviations * deviations), (MIN, values), (MAX, values)]
        ]
        return Summary(xp, count, total, *others).part(slice(size))

    def to_store(self) -> tuple[Array, Array]:
        """The int64 count, and the rest as float64 `[4, ...]`."""
        return self.count, self.xp.stack(self[2:])

    def merged(self, other: "Summary") -> "Summary":
        """That of the values of both."""
        xp, count = self.xp, self.count + other.count
        shift = other.mean() - self.mean()
        share = _per_value(xp, xp.cast(other.count, tf.float64), count)
        between = shift * (shift * align(share * xp.cast(self.count, tf.float64), shift))
        low, high = xp.combine(MIN, self.low, other.low), xp.combine(MAX, self.high, other.high)
        deviations = self.deviations + other.deviations + between
        return Summary(xp, count, self.total + other.total, deviations, low, high)

    def part(self, index: int | slice) -> "Summary":
        """Of summaries that are stacked along the first axis, one or some."""
        return Summary(self.xp, *(field[index] for field in self[1:]))

    def of_all_parts(self) -> "Summary":
        """Merges stacked summaries by halves, so that a thousand take a few steps."""
        half, is_odd = divmod(self.count.shape[0], 2)
        if not half:
            return self.part(0)
        pairs = self.part(slice(half)).merged(self.part(slice(half, 2 * half))).of_all_parts()
        return pairs.merged(self.part(-1)) if is_odd else pairs

    def sum(self) -> Array:
        return self.total

    def mean(self) -> Array:
        return _per_value(self.xp, self.total, self.count)

    def std(self) -> Array:
        return self.xp.sqrt(_per_value(self.xp, self.deviations, self.count))

    def min(self) -> Array:
        return self.low

    def max(self) -> Array:
        return self.high


@dataclasses.dataclass(frozen=True)
class Statistic:
    """Reports the method `name` of a view. Extremes of nothing are the dtype's limits."""

    name: str
    arguments: tuple[float, ...] = ()

    def __call__(self, xp: Arrays, view: Samples | Summary, dtype: tf.DType) -> Array:
        result = xp.cast(getattr(view, self.name)(*self.arguments), dtype)
        if self.name not in ("max", "min") or (type(view.count) is np.int64 and view.count):
            return result
        return xp.where(view.count > 0, result, _limit(dtype, is_lowest=self.name == "max"))

    def __str__(self) -> str:
        return " ".join([self.name, *map(str, self.arguments)])


MEAN = Statistic("mean")


def count_by(xp: Arrays, groups: Array, size: int) -> Array:
    """Int64 `[size]`: how often each group is among the `[n]` groups."""
    ones = xp.cast(groups >= 0, tf.float64)
    return xp.cast(xp.reduce_by(SUM, ones, groups, size), tf.int64)


@functools.cache
def _limit(dtype: tf.DType, is_lowest: bool) -> np.generic:
    return dtype.as_numpy_dtype(dtype.min if is_lowest else dtype.max)


def _per_value(xp: Arrays, total: Array, count: Array) -> Array:
    if isinstance(count, int | np.int64):
        return total / (count or 1)
    return total / align(xp.cast(xp.maximum(count, 1), tf.float64), total)
