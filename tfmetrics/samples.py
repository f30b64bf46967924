"""Statistics of a set of values, from the values themselves or from their moments."""

from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from tfmetrics.graph import where


@dataclass(frozen=True)
class Samples:
    """`values` of shape `[n, ...]`, of which those marked in the `[n]` booleans `valid` count.

    Statistics are over the first axis. Those of no values are 0, or else infinite extremes.
    """

    values: tf.Tensor
    valid: tf.Tensor

    def count(self) -> tf.Tensor:
        return tf.reduce_sum(tf.cast(self.valid, tf.int64))

    def data(self) -> tf.Tensor:
        # XLA would recompile a slice for every length.
        return tf.boolean_mask(self.values, self.valid)

    def sum(self) -> tf.Tensor:
        return tf.reduce_sum(where(self.valid, self.values, 0), axis=0)

    def mean(self) -> tf.Tensor:
        count = tf.cast(tf.maximum(self.count(), 1), self.values.dtype)
        return tf.truncatediv(self.sum(), count) if count.dtype.is_integer else self.sum() / count

    def max(self) -> tf.Tensor:
        lowest = self.values.dtype.min if self.values.dtype.is_integer else -np.inf
        return tf.reduce_max(where(self.valid, self.values, lowest), axis=0)

    def min(self) -> tf.Tensor:
        highest = self.values.dtype.max if self.values.dtype.is_integer else np.inf
        return tf.reduce_min(where(self.valid, self.values, highest), axis=0)

    def std(self) -> tf.Tensor:
        return self.moments().std()

    def quantile(self, fraction: float) -> tf.Tensor:
        """Of scalar values, interpolated linearly like `numpy.quantile`."""
        ordered = tf.sort(where(self.valid, self.values, np.inf))
        position = fraction * tf.cast(tf.maximum(self.count() - 1, 0), tf.float64)
        below, above = (
            tf.gather(ordered, tf.cast(rounded(position), tf.int64))
            for rounded in (tf.floor, tf.math.ceil)
        )
        weight = position - tf.floor(position)
        value = tf.where(tf.equal(below, above), below, (1 - weight) * below + weight * above)
        has_nan = tf.reduce_any(self.valid & tf.math.is_nan(self.values))
        return where(~has_nan, where(self.count() > 0, value, 0), np.nan)

    def moments(self) -> "Moments":
        deviations = Samples(tf.square(self.values - self.mean()), self.valid).sum()
        return Moments(self.count(), tf.stack([self.sum(), deviations, self.min(), self.max()]))


@dataclass(frozen=True)
class Moments:
    """What is kept of `size` values in constant memory.

    `sums` is float64 `[4, ...]`: their sum, their squared deviations from their mean, their
    minimum and their maximum. A sum of squares would lose the variance to cancellation.
    """

    size: tf.Tensor
    sums: tf.Tensor

    @staticmethod
    def combine(sizes: tf.Tensor, sums: tf.Tensor) -> "Moments":
        """The moments of the union of several parts, given as `[parts]` and `[parts, 4, ...]`."""
        totals, deviations, minima, maxima = tf.unstack(sums, 4, axis=1)
        used = sizes > 0
        weights = tf.reshape(tf.cast(sizes, tf.float64), [-1] + [1] * (totals.shape.rank - 1))
        total = tf.reduce_sum(totals, axis=0)
        shifts = totals / weights - total / tf.reduce_sum(weights)
        combined = [
            total,
            Samples(deviations + weights * tf.square(shifts), used).sum(),
            Samples(minima, used).min(),
            Samples(maxima, used).max(),
        ]
        return Moments(tf.reduce_sum(sizes), tf.stack(combined))

    def count(self) -> tf.Tensor:
        return self.size

    def mean(self) -> tf.Tensor:
        return self._per_value(self.sums[0])

    def std(self) -> tf.Tensor:
        return tf.sqrt(self._per_value(self.sums[1]))

    def min(self) -> tf.Tensor:
        return self.sums[2]

    def max(self) -> tf.Tensor:
        return self.sums[3]

    def _per_value(self, total: tf.Tensor) -> tf.Tensor:
        return total / tf.cast(tf.maximum(self.size, 1), tf.float64)


def statistic(values: Samples | Moments, name: str, dtype: tf.DType) -> tf.Tensor:
    """The "mean", "std", "max" or "min" in `dtype`. Extremes of nothing are the dtype's limits."""
    result = tf.cast(getattr(values, name)(), dtype)
    if name in ("max", "min"):
        return where(values.count() > 0, result, dtype.min if name == "max" else dtype.max)
    return result
