"""A histogram of bounded size that needs no range in advance."""

from __future__ import annotations

import collections
import dataclasses
import math
from collections.abc import Mapping

import numpy as np

_MAX_WIDTHS_IN_RANGE = 64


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


def _width_exponent(low: float, high: float) -> int:
    # Dividing first avoids overflow; the spacing of floats keeps bucket indices within int64.
    width = high / _MAX_WIDTHS_IN_RANGE - low / _MAX_WIDTHS_IN_RANGE
    return math.frexp(max(width, math.ulp(low), math.ulp(high)))[1]
