"""Statistics of a set of values, from the values themselves or from their moments.

Both views may have an axis of groups before that of the components, and then so has each statistic.
"""

import dataclasses
import functools
from typing import Any

import numpy as np
import tensorflow as tf

from tfmetrics.core.arrays import Array, Arrays, Operation, align

SUM, MAX, MIN = Operation.SUM, Operation.MAX, Operation.MIN


class Samples:
    """`values` of shape `[n, ...]`, of which those marked in the booleans `valid` count.

    On the host `valid` may be None, for all of one or more values.
    Statistics of no values are 0, or else infinite extremes.

    Attributes:
        count: int64, the number of values.
    """

    def __init__(self, xp: Arrays, values: Array, valid: Array | None) -> None:
        self.xp, self.values, self._valid = xp, values, valid
        self.count = (
            np.int64(len(values)) if valid is None else xp.reduce(SUM, xp.cast(valid, tf.int64))
        )

    def data(self) -> Array:
        return self.values.copy() if self._valid is None else self.values[self._valid]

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
        sums = [self.sum(), self._squared_deviations(), self.min(), self.max()]
        return Summary(self.xp, self.count, self.xp.stack(sums))

    def _squared_deviations(self) -> Array:
        deviations = self.values - self.mean()
        return self._reduce(SUM, deviations * deviations)

    def _reduce(self, operation: Operation, values: Array) -> Array:
        return self.xp.reduce(operation, self.padded(values, operation.value))


@dataclasses.dataclass
class Summary:
    """What is kept of `count` values in constant memory.

    `sums` is float64 `[4, ...]`: their sum, their squared deviations from their mean, their
    minimum and their maximum. A sum of squares would lose the variance to cancellation.
    """

    xp: Arrays
    count: Array
    sums: Array

    @staticmethod
    def of_parts(xp: Arrays, counts: Array, sums: Array) -> "Summary":
        """That of the union of several parts, whose counts and sums are stacked."""
        totals, deviations, minima, maxima = xp.unstack(xp.swap_axes(sums))
        count, total, is_used = xp.reduce(SUM, counts), xp.reduce(SUM, totals), counts > 0
        shifts = _per_value(xp, totals, counts) - _per_value(xp, total, count)
        deviations = deviations + align(xp.cast(counts, tf.float64), shifts) * shifts * shifts
        others = [
            xp.reduce(operation, xp.where(is_used, values, operation.value))
            for operation, values in [(SUM, deviations), (MIN, minima), (MAX, maxima)]
        ]
        return Summary(xp, count, xp.stack([total, *others]))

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
        return Summary(xp, count[:size], xp.stack([total, *others])[:, :size])

    def sum(self) -> Array:
        return self.sums[0]

    def mean(self) -> Array:
        return _per_value(self.xp, self.sums[0], self.count)

    def std(self) -> Array:
        return self.xp.sqrt(_per_value(self.xp, self.sums[1], self.count))

    def min(self) -> Array:
        return self.sums[2]

    def max(self) -> Array:
        return self.sums[3]


@dataclasses.dataclass(frozen=True)
class Statistic:
    """Reports the method `name` of a view. Extremes of nothing are the dtype's limits."""

    name: str
    arguments: tuple[float, ...] = ()

    def __call__(self, xp: Arrays, view: Samples | Summary, dtype: tf.DType) -> Array:
        result = xp.cast(getattr(view, self.name)(*self.arguments), dtype)
        if self.name not in ("max", "min"):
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
    return total / align(xp.cast(xp.maximum(count, 1), tf.float64), total)
