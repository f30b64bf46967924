"""What is kept of the values recorded under one key."""

from __future__ import annotations

import dataclasses
import enum
import math
from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import numpy.typing as npt

from tfmetrics.core.arrays import FLOATS, HOST
from tfmetrics.core.statistics import Samples, Summary
from tfmetrics.report.arguments import as_floats
from tfmetrics.report.histogram import Histogram
from tfmetrics_logs.files.strict_json import Json, to_json_value


class Aggregation(enum.IntEnum):
    """How the values of a stat since the last report become one value.

    The numbers 0 to 3 are those that Unity's `StatsRecorder` sends.

    Attributes:
        AVERAGE: The mean.
        MOST_RECENT: The last value.
        SUM: The sum.
        HISTOGRAM: Up to 65 equal buckets in TensorBoard and W&B, and the mean in other writers.
        MAX: The highest value, or NaN if any value was NaN.
        MIN: The lowest value, or NaN if any value was NaN.
    """

    AVERAGE = 0
    MOST_RECENT = 1
    SUM = 2
    HISTOGRAM = 3
    MAX = 4
    MIN = 5


@dataclasses.dataclass(frozen=True, slots=True, eq=False)
class StatsSummary:
    """Statistics of any number of values, in constant memory. `StatsSummary()` has no values.

    NaN and infinity propagate as in NumPy. With no values, `num` and `sum` are 0 and the other
    statistics are NaN. With `MOST_RECENT`, only the last value is summarised. Summaries with the
    same statistics are equal, even if those are NaN.

    Attributes:
        aggregation: The `Aggregation` that decides `value`.
        num: The number of values.
        sum: Their sum.
        mean: Their mean.
        min: The lowest value.
        max: The highest value.
    """

    aggregation: Aggregation = Aggregation.AVERAGE
    num: int = 0
    sum: float = 0.0
    mean: float = math.nan
    min: float = math.nan
    max: float = math.nan
    _squared_deviations: float = dataclasses.field(default=math.nan, repr=False)
    _histogram: Histogram | None = dataclasses.field(default=None, repr=False)
    _by_seed: np.ndarray | None = dataclasses.field(default=None, repr=False)

    @classmethod
    def of(
        cls, values: npt.ArrayLike, aggregation: Aggregation = Aggregation.AVERAGE
    ) -> StatsSummary:
        """Summarises some values.

        Args:
            values: A number, or an array or eager tensor of any shape. Masked values do not count.
            aggregation: How the values become one.

        Returns:
            A new summary.
        """
        return summarize(values, as_aggregation(aggregation), "values")

    @property
    def seeds(self) -> np.ma.MaskedArray | None:
        """In a `Run` of many seeds, each one's value, masked if it has none. None if shared."""
        if self._by_seed is None:
            return None
        return np.ma.array(_values_of(self._by_seed, self.aggregation), mask=self._by_seed[0] == 0)

    @property
    def std(self) -> float:
        """The population standard deviation."""
        return math.sqrt(self._squared_deviations / self.num) if self.num else math.nan

    @property
    def value(self) -> float:
        """The number that writers write, by the aggregation. For a `HISTOGRAM`, the mean.

        With `seeds`, it is the mean of those.
        """
        if self._by_seed is not None:
            values = _values_of(self._by_seed, self.aggregation)[self._by_seed[0] > 0]
            with np.errstate(all="ignore"):  # Equal values keep their mean exactly.
                return float(
                    values[0] if (values == values[0]).all() else values.sum() / len(values)
                )
        if self.aggregation in (Aggregation.MAX, Aggregation.MIN):
            return self.max if self.aggregation is Aggregation.MAX else self.min
        return self.sum if self.aggregation is Aggregation.SUM else self.mean

    @property
    def buckets(self) -> np.ndarray:
        """A `HISTOGRAM`'s finite values as `[K, 3]` float64: left edge, right edge and count."""
        return self._histogram.buckets() if self._histogram else np.empty((0, 3))

    def merge(self, later: StatsSummary) -> StatsSummary:
        """Combines two summaries, and changes neither.

        Args:
            later: A summary with the same aggregation, of values that were recorded later.

        Returns:
            The summary of the values of both.
        """
        if not self.num or not later.num:
            return later if later.num else self
        if later.aggregation is not self.aggregation:
            raise ValueError(
                f"aggregation is {later.aggregation.name}, but the earlier values have "
                f"{self.aggregation.name}."
            )
        if self.aggregation is Aggregation.MOST_RECENT:
            return later
        both = self._moments().merged(later._moments())
        shift = later.mean - self.mean
        first, second = self._histogram, later._histogram
        return StatsSummary(
            self.aggregation,
            both.count,
            both.total,
            # Equal values keep their mean exactly. A shift from an infinite one would give NaN.
            self.mean + shift * later.num / both.count if math.isfinite(shift) else both.mean(),
            both.low,
            both.high,
            both.deviations,
            first.merge(second) if first and second else first or second,
            self._seeds_merged(later),
        )

    def _seeds_merged(self, later: StatsSummary) -> np.ndarray | None:
        """Values without seeds count for each seed."""
        if self._by_seed is None and later._by_seed is None:
            return None
        fields = np.broadcast_arrays(self._columns(), later._columns())
        first, second = (Summary(HOST, *each) for each in fields)
        with np.errstate(all="ignore"):
            return np.stack(first.merged(second)[1:])

    def _columns(self) -> np.ndarray:
        return np.array(self._moments()[1:])[:, None] if self._by_seed is None else self._by_seed

    def _moments(self) -> Summary:
        return Summary(FLOATS, self.num, self.sum, self._squared_deviations, self.min, self.max)

    def __eq__(self, other: object) -> bool:
        return (
            self._facts() == other._facts() if isinstance(other, StatsSummary) else NotImplemented
        )

    def __hash__(self) -> int:
        return hash(self._facts())

    def _facts(self) -> tuple[float | None, ...]:
        numbers = self.sum, self.mean, self.min, self.max, self.std, *self.buckets.ravel().tolist()
        numbers += () if self._by_seed is None else tuple(self._by_seed.ravel().tolist())
        return self.aggregation, self.num, *(None if math.isnan(x) else x for x in numbers)


def _values_of(by_seed: np.ndarray, aggregation: Aggregation) -> np.ndarray:
    count, total, _, low, high = by_seed
    others = {Aggregation.MAX: high, Aggregation.MIN: low, Aggregation.SUM: total}
    return others.get(aggregation, np.where(low == high, low, total / np.maximum(count, 1)))


def summarize(values: object, aggregation: Aggregation, argument: str) -> StatsSummary:
    """`StatsSummary.of`, with `argument` as the name of the values in an error."""
    if isinstance(values, float | int) and aggregation is not Aggregation.HISTOGRAM:
        return _summarize_number(float(values), aggregation)
    if isinstance(values, np.ma.MaskedArray):
        values = values.compressed()
    array = as_floats(values, argument).ravel()
    if not array.size:
        return StatsSummary(aggregation)
    histogram = Histogram.of(array) if aggregation is Aggregation.HISTOGRAM else None
    if array.size == 1 or aggregation is Aggregation.MOST_RECENT:
        return _summarize_number(float(array[-1]), aggregation, histogram)
    with np.errstate(invalid="ignore", over="ignore"):
        return of_sums(np.array(Samples(HOST, array, None).summary()[1:]), aggregation, histogram)


def summarize_seeds(values: object, aggregation: Aggregation, argument: str) -> StatsSummary:
    """`summarize`, for values whose first axis is that of the seeds."""
    masked = values if isinstance(values, np.ma.MaskedArray) else None
    array = as_floats(values if masked is None else masked.filled(0), argument)
    valid = np.ones(array.shape, bool) if masked is None else ~np.ma.getmaskarray(masked)
    array, valid = array.reshape(len(array), -1), valid.reshape(len(array), -1)
    if aggregation is Aggregation.MOST_RECENT:
        valid = valid & (valid.cumsum(1) == valid.sum(1, keepdims=True))
    with np.errstate(invalid="ignore", over="ignore"):
        by_seed = np.stack(Samples(HOST, array.T, valid.T).summary()[1:])
    histogram = Histogram.of(array[valid]) if aggregation is Aggregation.HISTOGRAM else None
    return of_sums(by_seed, aggregation, histogram)


def padded(rows: Sequence[np.ndarray]) -> np.ma.MaskedArray:
    """Rows of any lengths as one float64 matrix, in which what they lack is masked."""
    lengths = np.array([len(row) for row in rows])
    valid = np.arange(lengths.max()) < lengths[:, None]
    matrix = np.zeros(valid.shape)
    matrix[valid] = np.concatenate(rows)
    return np.ma.array(matrix, mask=~valid)


def of_sums(
    fields: np.ndarray, aggregation: Aggregation, histogram: Histogram | None = None
) -> StatsSummary:
    """Makes a summary from the fields of a `Summary`, as float64 `[5]` or `[5, seeds]`."""
    with np.errstate(all="ignore"):
        count, *sums = map(
            float, Summary(HOST, *fields).pooled()[1:] if fields.ndim > 1 else fields
        )
    if not count:
        return StatsSummary(aggregation)
    total, deviations, low, high = sums
    mean = low if low == high else total / count  # Equal values keep their mean exactly.
    by_seed = fields if fields.ndim > 1 else None
    return StatsSummary(
        aggregation, int(count), total, mean, low, high, deviations, histogram, by_seed
    )


def _summarize_number(
    number: float, aggregation: Aggregation, histogram: Histogram | None = None
) -> StatsSummary:
    deviation = 0.0 if math.isfinite(number) else math.nan
    return StatsSummary(aggregation, 1, number, number, number, number, deviation, histogram)


def as_json(summary: StatsSummary) -> Json:
    """Values of strict JSON, in which NaN and the infinities are text, for `from_json`."""
    _, *fields, by_seed = dataclasses.astuple(summary)
    values = [summary.aggregation.value, *fields, *[by_seed] * (by_seed is not None)]
    return [to_json_value(value) for value in values]


def from_json(fields: Any) -> StatsSummary:
    """Undoes `as_json`."""
    aggregation, num, *numbers, bins = fields[:8]
    by_seed = np.array(fields[8], np.float64) if fields[8:] else None
    total, mean, low, high, deviations = map(float, numbers)
    histogram = bins and Histogram(bins[0], bins[1], {int(i): n for i, n in bins[2].items()})
    return StatsSummary(
        Aggregation(aggregation), num, total, mean, low, high, deviations, histogram, by_seed
    )


def as_aggregation(aggregation: object) -> Aggregation:
    """Returns the member with that number; a ValueError if there is none."""
    if isinstance(aggregation, Aggregation):
        return aggregation
    # ML-Agents' own enum has the same numbers, but its members are not integers.
    number = aggregation.value if isinstance(aggregation, enum.Enum) else aggregation
    try:
        return Aggregation(cast(int, number))
    except ValueError:
        names = ", ".join(f"Aggregation.{member.name}" for member in Aggregation)
        raise ValueError(f"aggregation must be one of {names}, got {aggregation!r}.") from None
