"""Metrics as numbers on the host, for logs and reports."""

import collections
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from absl import logging

from tfmetrics.config import configurable
from tfmetrics.core.series import join_tag
from tfmetrics.engine import handles_in, result_texts, series_shown, values_of
from tfmetrics.report.pending import entries_of
from tfmetrics.report.summary import Aggregation, StatsSummary
from tfmetrics.runtime.distribute import is_chief
from tfmetrics_logs.files.printable import printable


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
    by_seed: Sequence[Any] = ()

    def summary(self) -> StatsSummary:
        how = Aggregation.HISTOGRAM if self.is_histogram else Aggregation.MOST_RECENT
        (entry,) = entries_of(self.key, self.by_seed or self.values, how, len(self.by_seed))
        return entry.summary()


def read_metrics(metrics: Any) -> list[MetricReading]:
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


@configurable
def log_metrics(metrics: Any, prefix: str = "") -> None:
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


def result_lines(metrics: Any) -> list[str]:
    """A `name = value` line for each metric."""
    return [f"{name} = {text}" for name, text in result_texts(metrics)]
