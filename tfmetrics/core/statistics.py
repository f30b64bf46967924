"""Statistics of a set of values, from the values themselves or from their moments.

Both views may have an axis of groups before that of the components, and then so has each statistic.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfmetrics.core import rules
from tfmetrics.core.arrays import HOST, Array, Arrays, Operation, Ops, align

SUM, MAX, MIN = Operation.SUM, Operation.MAX, Operation.MIN

_MOST_BRANCHES = 100  # Each takes 40 ms to compile. A larger window has one, for when it is full.


class Samples:
    """`values` of shape `[n, ...]`, of which those marked in the booleans `valid` count.

    `valid` may be None, for all of one or more values.
    Statistics of no values are 0, or else infinite extremes.

    Attributes:
        count: int64, the number of values.
    """

    def __init__(self, xp: Arrays, values: Array, valid: Array | None) -> None:
        self.xp, self.values, self._valid = xp, values, valid
        self.count: Array
        if valid is None:
            self.count = np.int64(len(values)) if xp is HOST else xp.cast(xp.size(values), tf.int64)
        else:
            self.count = xp.reduce(SUM, xp.cast(valid, tf.int64))

    def data(self) -> Array:
        return self.values.copy() if self._valid is None else self.values[self._valid]

    def shaped(self, shape: tf.TensorShape) -> "Samples":
        """The same values, each with that shape."""
        values = self.xp.reshape(self.values, [self.values.shape[0], *shape])
        return Samples(self.xp, values, self._valid)

    def at(self, groups: int | slice) -> "Samples":
        """Those of one group or of some."""
        assert self._valid is not None
        return Samples(self.xp, self.values[:, groups], self._valid[:, groups])

    def padded(self, values: Array, filler: float) -> Array:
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

    def apply(self, function: Callable[[tf.Tensor], Array]) -> Array:
        """A user's statistic of the float64 `[n]` values, or of each group's. It is 0 of none."""
        if len(self.values.shape) > 1:

            def of_group(group: int) -> Array:
                return self.at(group).apply(function)

            if self.xp.is_xla:  # It then compiles the function once.
                groups = self.xp.arange(self.values.shape[1])
                return tf.map_fn(of_group, groups, fn_output_signature=tf.float64)
            return self.xp.stack([*map(of_group, range(self.values.shape[1]))])

        def of(values: Array) -> tf.Tensor:
            result = tf.convert_to_tensor(function(tf.convert_to_tensor(values)))
            if result.shape.num_elements() not in (1, None):
                raise ValueError(f"statistic must return one number, but returned {result}.")
            return tf.reshape(tf.cast(result, tf.float64), [])

        if self.xp is HOST:
            return of(self.data()).numpy() if self.count else np.float64(0)
        of_some = (
            functools.partial(self._by_count, of) if self.xp.is_xla else lambda: of(self.data())
        )
        return tf.cond(self.count > 0, of_some, lambda: tf.zeros([], tf.float64))

    def _by_count(self, function: Callable[[tf.Tensor], tf.Tensor]) -> tf.Tensor:
        """A branch for each count, since XLA gets `x[-1]` wrong unless sizes are static."""
        assert self._valid is not None
        size, nan = self.values.shape[0], functools.partial(tf.constant, np.nan, tf.float64)
        places = tf.range(size) + size * tf.cast(~self._valid, tf.int32)
        packed = tf.gather(self.values, tf.argsort(places))

        def without(num_empty: int) -> tf.Tensor:
            too_few = (ValueError, tf.errors.InvalidArgumentError) if num_empty else ()
            with contextlib.suppress(*too_few):  # As `top_k` raises, though it may never run.
                return function(packed[: size - num_empty])
            return nan()

        branches = [
            functools.partial(without, n) for n in range(size if size <= _MOST_BRANCHES else 1)
        ]
        return tf.switch_case(tf.cast(size - self.count, tf.int32), branches, nan)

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
        deviations: the sum of their squared deviations from their mean. It and the extremes may
            be left out, as None.
    """

    xp: Ops
    count: Array
    total: Array
    deviations: Array = None
    low: Array = None
    high: Array = None

    @staticmethod
    def of_each(xp: Arrays, values: Array) -> "Summary":
        """The summaries of `[n, ...]` values taken singly."""
        ones = xp.cast(~xp.falses(xp.size(values)), tf.int64)
        return Summary(xp, ones, values, xp.zeros_like(values), values, values)

    @staticmethod
    def stored(xp: Arrays, count: Array, sums: Array) -> "Summary":
        """Undoes `to_store`."""
        total, deviations, low, high = xp.unstack(sums)
        low, high = xp.where(count > 0, low, MIN.value), xp.where(count > 0, high, MAX.value)
        return Summary(xp, count, total, deviations, low, high)

    def to_store(self) -> tuple[Array, Array]:
        """The int64 count, and the rest as float64 `[4, ...]`, which is 0 with no values."""
        return self.count, self.xp.stack([self.xp.where(self.count > 0, x, 0) for x in self[2:]])

    def merged(self, other: "Summary") -> "Summary":
        """That of the values of both. If `other` is only a count and a sum, the rest stays."""
        xp, count, total = self.xp, self.count + other.count, self.total + other.total
        if other.deviations is None:
            return self._replace(count=count, total=total)
        counts = [align(xp.cast(each.count, tf.float64), total) for each in (self, other)]
        between = rules.deviations_between(xp, counts[0], self.total, counts[1], other.total)
        low, high = xp.combine(MIN, self.low, other.low), xp.combine(MAX, self.high, other.high)
        return Summary(xp, count, total, self.deviations + other.deviations + between, low, high)

    def at(self, groups: int | slice) -> "Summary":
        """That of one group, or those of some."""
        return Summary(self.xp, *(None if f is None else f[groups] for f in self[1:]))

    def pooled(self) -> "Summary":
        """Merges summaries that are stacked along the first axis."""
        return self._reduced(self.xp.reduce, lambda mean: mean)

    def by_group(self, groups: Array, size: int) -> "Summary":
        """Likewise, for each of `size` groups. The `[n]` groups may be `size`, for none."""
        xp = self.xp

        def reduce(operation: Operation, values: Array) -> Array:
            return xp.reduce_by(operation, values, groups, size + 1)

        fields = self._reduced(reduce, lambda means: xp.take(means, groups))[1:]
        count, *others = (None if field is None else field[:size] for field in fields)
        return Summary(xp, xp.cast(count, tf.int64), *others)

    def sum(self) -> Array:
        return self.total

    def mean(self) -> Array:
        return _per_value(self.xp, self.total, self.count)

    def std(self) -> Array:
        std = self.xp.sqrt(_per_value(self.xp, self.deviations, self.count))
        return self.xp.where(self.xp.isfinite(self.total), std, np.nan)

    def min(self) -> Array:
        return self.low

    def max(self) -> Array:
        return self.high

    def _reduced(
        self, reduce: Callable[[Operation, Array], Array], spread: Callable[[Array], Array]
    ) -> "Summary":
        xp = self.xp
        both = Summary(xp, reduce(SUM, self.count), reduce(SUM, self.total))
        if self.deviations is None:
            return both
        shift = xp.where(self.count > 0, self.mean() - spread(both.mean()), 0)
        between = shift * shift * align(xp.cast(self.count, tf.float64), shift)
        both = both._replace(deviations=reduce(SUM, self.deviations + between))
        if self.low is None:
            return both
        # A device's own extremes may pass over a NaN, which a sum never does.
        has_nan = xp.isnan(self.total) & ((self.low > -np.inf) | (self.high < np.inf))
        low, high = (xp.where(~has_nan, extreme, np.nan) for extreme in (self.low, self.high))
        return both._replace(low=reduce(MIN, low), high=reduce(MAX, high))


@dataclasses.dataclass(frozen=True)
class Statistic:
    """Reports the method `name` of a view. Extremes of nothing are the dtype's limits."""

    name: str
    arguments: tuple[Any, ...] = ()

    def __deepcopy__(self, memo: dict[int, object]) -> "Statistic":
        return self  # A user's function goes on reading the user's own variables.

    def __call__(self, xp: Arrays, view: Samples | Summary, dtype: tf.DType) -> Array:
        result = xp.cast(getattr(view, self.name)(*self.arguments), dtype)
        if self.name not in ("max", "min") or (type(view.count) is np.int64 and view.count):
            return result
        return xp.where(view.count > 0, result, _limit(dtype, is_lowest=self.name == "max"))

    def __str__(self) -> str:
        return " ".join([self.name, *(str(each) for each in self.arguments if not callable(each))])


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
