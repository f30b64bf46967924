"""Metrics as numbers on the host, for logs and reports."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from absl import logging

from tfmetrics.config import configurable
from tfmetrics.core.arrays import HOST
from tfmetrics.core.series import Series, join_tag
from tfmetrics.core.spec import Value
from tfmetrics.engine import Member, member_of, members_in, metrics_in, values_of
from tfmetrics.runtime.distribute import is_chief
from tfmetrics_logs.files.printable import printable


class Reading(NamedTuple):
    """One series of a metric: a float64 scalar, or the `[n]` samples of a histogram.

    Attributes:
        is_fair: in a report, False until every environment has finished an episode, since the
            first to finish are the short ones; None if that is unknown.
    """

    key: str
    tag: str
    values: np.ndarray
    is_histogram: bool
    is_fair: bool | None = True


def read_metrics(
    metrics: Any, is_fair: Callable[[Member], bool | None] = lambda member: True
) -> list[Reading]:
    """Every series of a set or a list of metrics, but for those with nothing behind them."""
    members, readings = members_in(metrics), []
    for member, value in zip(members, values_of(members), strict=True):
        for key, series, _, is_histogram in _shown(member, value):
            values = np.asarray(series, np.float64)
            values = values.ravel() if is_histogram else values
            if values.size:
                tag = join_tag(member.prefix, key)
                readings.append(Reading(key, tag, values, is_histogram, is_fair(member)))
    return readings


@configurable
def log_metrics(metrics: Any, prefix: str = "") -> None:
    """Logs one absl INFO record: `prefix`, then a `name = value` line for each metric.

    `metrics` is a list or a `MetricSet`. An empty metric has the value `n/a`. With several
    workers, all must call this, and the chief logs.
    """
    if not tf.executing_eagerly():
        raise ValueError("log_metrics must be called eagerly; in a graph use tf_summaries.")
    lines = result_lines(metrics)
    if is_chief():
        logging.info("%s", "\n\t".join(map(printable, [*prefix.split("\n"), *lines])))


def result_lines(metrics: Any) -> list[str]:
    """A `name = value` line for each metric."""
    members = [member_of(metric) for metric in metrics_in(metrics)]
    return [
        f"{member.name} = {_as_text(*value) if _shown(member, value) else 'n/a'}"
        for member, value in zip(members, values_of(members), strict=True)
    ]


def _shown(member: Member, value: Value) -> list[Series]:
    series = [] if value.result is None else member.series(HOST, value)
    return [each for each in series if each.count is None or each.count > 0]


def _as_text(result: Any, count: Any = None) -> str:
    if isinstance(count, dict):  # Each group has its own.
        result = {key: item if count[key] else "n/a" for key, item in result.items()}
    if isinstance(result, dict):
        return "{" + ", ".join(f"{key}: {_as_text(item)}" for key, item in result.items()) + "}"
    if isinstance(result, list | tuple):
        return "[" + ", ".join(map(_as_text, result)) + "]"
    return " ".join(str(np.asarray(result)[()]).split())
