"""A histogram of bounded size that needs no range in advance."""

from __future__ import annotations

import collections
import dataclasses
import math
from collections.abc import Mapping

import numpy as np
import tensorflow as tf

_MAX_WIDTHS_IN_RANGE = 64
_NUM_BUCKETS = _MAX_WIDTHS_IN_RANGE + 2
_LEAST_EXPONENT = -1022  # TensorFlow takes smaller numbers for 0.
_POWERS = np.ldexp(1.0, np.arange(_LEAST_EXPONENT, 1024))

# A histogram in a graph: its lowest and highest value, its width, and the counts from the first on.
EMPTY_ROW = np.array([np.inf, -np.inf, 1, *[0] * _NUM_BUCKETS])


@dataclasses.dataclass(frozen=True)
class Histogram:
    """Counts of finite values; bucket `i` covers `[i * width, (i + 1) * width)`.

    The width is a power of two that only grows with the range. So every bucket lies wholly inside
    one bucket of any wider histogram, and merging is exact in any order.
    """

    low: float
    high: float
    counts: Mapping[int, int]

    @classmethod
    def of(cls, values: np.ndarray) -> Histogram | None:
        """Counts the finite ones of float64 `values`; None if there are none."""
        finite = values[np.isfinite(values)]
        if not finite.size:
            return None
        low, high = float(finite.min()), float(finite.max())
        indices = (finite // math.ldexp(1, _width_exponent(low, high))).astype(np.int64)
        first = int(indices.min())
        return cls(low, high, dict(enumerate(np.bincount(indices - first).tolist(), first)))

    @classmethod
    def of_row(cls, row: np.ndarray) -> Histogram | None:
        """Converts a graph's histogram, which is a row like `EMPTY_ROW`. None if it is empty."""
        low, high, width, *counts = row.tolist()
        if low > high:
            return None
        first, own_width = low // width, math.ldexp(1, _width_exponent(low, high))
        merged: dict[int, int] = collections.defaultdict(int)
        for index in np.flatnonzero(counts).tolist():
            merged[int(max(low, (first + index) * width) // own_width)] += int(counts[index])
        return cls(low, high, dict(merged))

    def merge(self, other: Histogram) -> Histogram:
        """Returns the histogram of the values of both."""
        low, high = min(self.low, other.low), max(self.high, other.high)
        counts: dict[int, int] = collections.defaultdict(int)
        for part in (self, other):
            doublings = _width_exponent(low, high) - _width_exponent(part.low, part.high)
            for index, count in part.counts.items():
                counts[index >> doublings] += count
        return Histogram(low, high, dict(counts))

    def buckets(self) -> np.ndarray:
        """Returns float64 `[K, 3]`: the left edge, right edge and count of adjoining buckets."""
        if self.low == self.high:
            return np.array([[self.low, self.high, sum(self.counts.values())]])
        width = math.ldexp(1, _width_exponent(self.low, self.high))
        indices = range(min(self.counts), max(self.counts) + 1)
        return np.array([[i * width, (i + 1) * width, self.counts.get(i, 0)] for i in indices])


def with_values(row: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    """In a graph, a row like `EMPTY_ROW` once it has counted the finite float64 `[n]` values."""
    is_finite, infinity = tf.math.is_finite(values), tf.constant(np.inf, tf.float64)
    low = tf.minimum(row[0], tf.reduce_min(tf.where(is_finite, values, infinity)))
    high = tf.maximum(row[1], tf.reduce_max(tf.where(is_finite, values, -infinity)))
    span = high / _MAX_WIDTHS_IN_RANGE - low / _MAX_WIDTHS_IN_RANGE
    least = tf.maximum(span, tf.maximum(-low, high) * 2.0**-53)  # As in `_width_exponent`.
    width = tf.reduce_min(tf.where(least < _POWERS, _POWERS, _POWERS[-1]))
    edges = (tf.floor(row[0] / row[2]) + np.arange(_NUM_BUCKETS)) * row[2]
    counts = tf.concat([row[3:], tf.cast(is_finite, tf.float64)], 0)
    places = _bucket(tf.concat([edges, values], 0), width) - _bucket(low, width)
    places = tf.cast(tf.where(counts > 0, places, 0 * counts), tf.int64)
    return tf.concat(
        [[low, high, width], tf.math.unsorted_segment_sum(counts, places, _NUM_BUCKETS)], 0
    )


def _bucket(values: tf.Tensor, width: tf.Tensor) -> tf.Tensor:
    index = tf.floor(values / width)
    return tf.where(values < 0, tf.minimum(index, -1), index)  # The quotient may underflow.


def _width_exponent(low: float, high: float) -> int:
    # Dividing first avoids overflow; the spacing of floats keeps bucket indices within int64.
    width = high / _MAX_WIDTHS_IN_RANGE - low / _MAX_WIDTHS_IN_RANGE
    return math.frexp(max(width, math.ulp(low), math.ulp(high)))[1]
