"""Metrics as numbers on the host, for logs and reports."""

import collections
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import numpy.typing as npt
import tensorflow as tf
from absl import logging

from tfmetrics.config import configurable
from tfmetrics.core.accumulators import Count
from tfmetrics.core.arrays import HOST
from tfmetrics.core.series import join_tag
from tfmetrics.core.signals import RunningTotal
from tfmetrics.engine import (
    Progress,
    builtins_in,
    groups_in,
    handles_in,
    result_texts,
    series_shown,
    values_of,
)
from tfmetrics.report.summary import Aggregation, StatsSummary, padded, summarize, summarize_seeds
from tfmetrics.report.workers import Workers
from tfmetrics.runtime.distribute import is_chief
from tfmetrics_logs.files.printable import printable

REWARD_PER_STEP = "RewardPerStep"
NO_PROGRESS = Progress(0, 0, np.array(0), 0, 0, 0)

Gains = list[list[float]]  # Each seed's steps, and each seed's reward.
NO_GAINS: Gains = [[0], [0]]


class MetricReading(NamedTuple):
    """One series of a metric: a float64 scalar, or the `[n]` samples of a histogram.

    Attributes:
        of_episodes: whether it may change only when an episode ends.
        favours_short: whether it is skewed until every environment has finished an episode.
        by_seed: each seed's own values, or None where it has none.
    """

    key: str
    tag: str
    values: np.ndarray | np.float64
    is_histogram: bool
    of_episodes: bool = False
    favours_short: bool = False
    by_seed: Sequence[npt.ArrayLike | None] = ()

    def summary(self) -> StatsSummary:
        how = Aggregation.HISTOGRAM if self.is_histogram else Aggregation.MOST_RECENT
        if not self.by_seed:
            return summarize(self.values, how, self.key)
        rows = [np.ravel([] if own is None else own) for own in self.by_seed]
        return summarize_seeds(padded(rows), how, self.key)


def read_metrics(metrics: object) -> list[MetricReading]:
    """Every series of a set or a list of metrics, except those that are empty."""
    handles, readings = handles_in(metrics), []
    for handle, value in zip(handles, values_of(handles), strict=True):
        signal = handle.builtin.state.spec.signal if handle.builtin else None
        of_episodes = signal.of_episodes if signal else handle.takes_steps
        kind = of_episodes, of_episodes and (signal is None or signal.value is not None)
        for key, series, _, is_histogram, by_seed in series_shown(handle, value):
            values = np.asarray(series, np.float64)
            values = values.ravel() if is_histogram else values
            if values.size:
                tag = join_tag(handle.prefix, key)
                readings.append(MetricReading(key, tag, values, is_histogram, *kind, by_seed))
    keys = collections.Counter(reading.key for reading in readings)
    if len(keys) < len(readings):
        twice = keys.most_common(1)[0][0]
        raise ValueError(f"Two of the metrics give the key {twice!r}; give one another name.")
    return readings


def derived_reading(key: str, value: float, by_seed: Sequence[float] = ()) -> MetricReading:
    """That of a number which the reporter works out, and shows among the metrics."""
    return MetricReading(key, f"Metrics/{key}", np.float64(value), False, by_seed=by_seed)


def progress_of(metrics: object) -> Progress:
    """That of the first group that follows episodes. The others get the same steps."""
    groups = sorted(
        groups_in(metrics), key=lambda group: (not group.seeds, not group.streams.own.rows)
    )
    return groups[0].progress() if groups else NO_PROGRESS


class MetricKeys:
    """The metrics' keys. `can_read` says whether this worker may read a metric by itself."""

    def __init__(self, metrics: object, can_read: bool) -> None:
        self._handles = {handle.name: handle for handle in handles_in(metrics)}
        self._can_read = can_read
        self._free: set[str] = set()

    def refuse(self, key: str) -> None:
        """Raises a ValueError if `key` is one of them."""
        if key in self._free:
            return
        for name in self._handles:
            if key == name or (key.startswith(f"{name}/") and self._has_parts(name)):
                raise ValueError(
                    f"The key {key!r} belongs to the reporter's metric {name!r}. Give the stat or "
                    "the metric another name."
                )
        self._free.add(key)

    def _has_parts(self, name: str) -> bool:
        """Whether it is, or may turn out to be, more than one number."""
        if not self._can_read:
            return True
        with tf.init_scope():
            handle = self._handles[name]
            value = handle.value()
            if value.result is None:
                return True
            series = handle.series(HOST, value)
        return [(each.key, each.is_histogram) for each in series] != [(name, False)]


class RewardPerStep:
    """The mean reward since the last report, from what the episodes in progress have gained.

    Unlike a `StepMetric`, it adds nothing to a step. All workers make each call together.
    """

    def __init__(self, metrics: object, workers: Workers) -> None:
        self._returns = [each for each in builtins_in(metrics) if each.is_mean_return][:1]
        counters = (each for each in builtins_in(metrics) if isinstance(each.state.store, Count))
        self._episodes = [each for each in counters if each.state.spec.signal.of_episodes]
        self._workers = workers
        self.restart()

    def restart(self) -> None:
        self._steps, self._totals = self._now()
        self._restored: np.ndarray | None = np.zeros_like(self._totals)

    def restore(self, gains: Gains | None) -> None:
        """Goes on from what `gains` gave. Call it after the metrics have been restored."""
        self.restart()
        self._totals[:, self._totals[0] < 0] = 0  # Not known, so they can count only from a reset.
        self._restored = None if gains is None else np.array(gains, float)

    def gains(self) -> Gains | None:
        """None if an episode has ever finished, or if a step is unaccounted for."""
        has_episodes = any(self._workers.gather(sum(each.local_count() for each in self._episodes)))
        if has_episodes or self._restored is None or not self._returns:
            return None
        steps, totals = self._now()
        with np.errstate(all="ignore"):
            # Once a total is not finite, it shows no further step.
            own = np.where(np.isfinite(self._totals).all(axis=0), totals - self._totals, 0)
            shares = self._workers.gather([steps - self._steps, own.tolist()])
            gained = np.sum([np.array(each, float) for _, each in shares], axis=0)
            is_complete = gained[0].sum() == sum(steps for steps, _ in shares)
            return (self._restored + gained).tolist() if is_complete else None

    def readings(self) -> list[MetricReading]:
        if (gains := self.gains()) is None or not all(gains[0]):
            return []
        with np.errstate(all="ignore"):
            means = np.divide(gains[1], gains[0])
            by_seed = list(means) if self._returns[0].group.seeds else ()
            return [derived_reading(REWARD_PER_STEP, means.mean(), by_seed)]

    def _now(self) -> tuple[int, np.ndarray]:
        for each in self._returns:
            total = each.state.spec.signal.value
            assert isinstance(total, RunningTotal)
            return each.group.counts()[0], each.group.open_totals(total)
        return 0, np.zeros((2, 1))


@configurable
def log_metrics(metrics: object, prefix: str = "") -> None:
    """Logs the metrics as one absl INFO record, with a `name = value` line for each.

    An empty metric shows as `n/a`, and control characters are escaped. Call this outside any
    `tf.function`. With several workers, every worker must call it, and the chief logs.

    Args:
        metrics: A `MetricSet` or a list of metrics.
        prefix: The first line of the record.
    """
    if not tf.executing_eagerly():
        raise ValueError("log_metrics must be called eagerly. In a graph, use tf_summaries.")
    lines = result_lines(metrics)
    if is_chief():
        logging.info("%s", "\n\t".join(map(printable, [*prefix.split("\n"), *lines])))


def result_lines(metrics: object) -> list[str]:
    """A `name = value` line for each metric."""
    return [f"{name} = {text}" for name, text in result_texts(metrics)]
