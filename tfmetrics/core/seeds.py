"""A metric for each of many seeds, whose environments lie in blocks in one batch."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import tensorflow as tf

from tfmetrics.config import within_memory_limit
from tfmetrics.core.accumulators import Moments, View
from tfmetrics.core.arrays import HOST, Array, Arrays, Operation
from tfmetrics.core.series import Series
from tfmetrics.core.spec import Spec, Value
from tfmetrics.core.statistics import Samples, Statistic, Summary
from tfmetrics.core.windows import Window


@dataclasses.dataclass(frozen=True, kw_only=True)
class SeedsSpec(Spec):
    """Keeps the groups of `inner` for each seed in turn, and then a spare one, as windows need.

    Results and counts have a first axis for the seeds.
    """

    inner: Spec

    @staticmethod
    def can_hold(inner: Spec) -> bool:
        return type(inner.accumulator) in (Moments, Window) and not inner.learns_from

    @classmethod
    def of(cls, inner: Spec, seeds: int) -> "SeedsSpec":
        accumulator, signal = inner.accumulator, dataclasses.replace(inner.signal, seeds=seeds)
        assert isinstance(accumulator, Moments | Window)
        numbers = (
            (accumulator.groups or 1)
            * getattr(accumulator, "size", 4)
            * math.prod(accumulator.shape)
        )
        within_memory_limit("seeds", seeds, 8 * numbers)
        if isinstance(accumulator, Moments):
            lanes = accumulator.lane_groups if accumulator.groups else (0,)
            accumulator = dataclasses.replace(accumulator, lane_groups=lanes, seeds=seeds)
        accumulator = dataclasses.replace(accumulator, groups=seeds * (accumulator.groups or 1) + 1)
        return cls(signal, accumulator, inner.statistic, inner.dtype, inner.details, inner=inner)

    def value(self, xp: Arrays, view: View) -> Value:
        if type(self.inner) is Spec and isinstance(self.statistic, Statistic):  # All in one go.
            assert isinstance(view, Samples | Summary)
            return self.inner.value(xp, view.at(slice(self.signal.seeds)))
        values = [self.inner.value(xp, each) for each in self._views(view)]
        return tf.nest.map_structure(lambda *leaves: xp.stack(leaves), *values)

    def warning(self, view: View) -> str | None:
        warnings = map(self.inner.warning, self._views(view) if self.signal.groups else ())
        return next(filter(None, warnings), None)

    def item_spec(self) -> tf.TensorSpec:
        return self.inner.item_spec()

    def _views(self, view: View) -> list[Samples | Summary]:
        assert isinstance(view, Samples | Summary)
        width, seeds = len(self.signal.groups) + 1, range(self.signal.seeds)
        return [view.at(slice(i * width, (i + 1) * width) if width > 1 else i) for i in seeds]


def series_of_seeds(
    series: Callable[[Arrays, Value], list[Series]], xp: Arrays, value: Value
) -> list[Series]:
    """Names the parts of a value of a `SeedsSpec`, given what names those of its `inner`."""
    leaves = zip(*map(xp.unstack, tf.nest.flatten(value)), strict=True)
    is_flat = not tf.nest.is_nested(value.result) and not isinstance(value.count, Mapping)
    values = (
        Value(*own) if is_flat else tf.nest.pack_sequence_as(value, list(own)) for own in leaves
    )
    return across_seeds(xp, [series(xp, each) for each in values])


def across_seeds(xp: Arrays, of_each: Sequence[Sequence[Series]]) -> list[Series]:
    """For each key, the mean of the seeds that have a value; for a histogram, all their samples."""
    by_key: dict[str, dict[int, Series]] = {}
    for seed, own in enumerate(of_each):
        for series in own:
            by_key.setdefault(series.key, {})[seed] = series
    return [_joined(xp, found, len(of_each)) for found in by_key.values()]


def _joined(xp: Arrays, found: Mapping[int, Series], seeds: int) -> Series:
    first, *_ = parts = list(found.values())
    counts = xp.stack(
        [np.int64(1) if s.count is None else xp.cast(s.count, tf.int64) for s in parts]
    )
    values = [xp.cast(xp.asarray(s.values), tf.float64) for s in parts]
    if first.is_histogram:
        joined = xp.concat([xp.reshape(each, [-1]) for each in values])
    else:
        joined = Samples(xp, xp.stack(values), counts > 0).mean()
    by_seed: list[Array | None] = []
    if xp is HOST:
        present = {
            seed: own for seed, own, count in zip(found, values, counts, strict=True) if count
        }
        by_seed = [present.get(seed) for seed in range(seeds)]
    return Series(first.key, joined, xp.reduce(Operation.SUM, counts), first.is_histogram, by_seed)
