"""Metrics as numbers on the host, for logs and reports."""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from absl import logging

from tfmetrics.config import configurable
from tfmetrics.metrics.base import TFStepMetric, join_tag
from tfmetrics.metrics.builtin import is_stock
from tfmetrics.metrics.episode_metric import EpisodeMetric
from tfmetrics.metrics.metric_set import check_names, members_of
from tfmetrics.metrics.replicas import is_chief, replica_context
from tfmetrics.metrics.returns import RETURN


class Reading(NamedTuple):
    """One series of a metric: a float64 scalar, or the `[n]` samples of a histogram."""

    key: str
    tag: str
    values: np.ndarray
    is_histogram: bool


def read_metrics(metrics: Any) -> list[Reading]:
    """Every series of a set or a list of metrics, without those of empty metrics."""
    members = members_of(metrics)
    check_names(members)
    readings = []
    for metric in members:
        result = result_or_none(metric)
        for key, series in [] if result is None else metric._series(result):
            values = np.asarray(series, np.float64)
            if metric._is_histogram:
                values = values.ravel()
            if values.size:
                tag = join_tag(metric._prefix, key)
                readings.append(Reading(key, tag, values, metric._is_histogram))
    return readings


def result_or_none(metric: Any) -> Any:
    """The metric's result, or None if nothing stands behind it."""
    if is_stock(metric):  # In one read, so that no reset comes between the two.

        def both() -> tuple[Any, tf.Tensor]:
            merged = metric._merged()
            return metric._result_of(merged), metric._count_of(merged)

        result, count = metric._engine.read(("both", metric), both)
        return result if count > 0 or metric._counts_from_zero else None
    is_empty = isinstance(metric, TFStepMetric) and not metric._has_result()
    return None if is_empty else metric.result()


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
        logging.info("%s", "\n\t".join([prefix, *lines]))


def result_lines(metrics: Any) -> list[str]:
    """A `name = value` line for each metric."""
    return [f"{metric.name} = {_as_text(result_or_none(metric))}" for metric in members_of(metrics)]


def _as_text(result: Any) -> str:
    if result is None:
        return "n/a"
    if isinstance(result, dict):
        return "{" + ", ".join(f"{key}: {_as_text(item)}" for key, item in result.items()) + "}"
    if isinstance(result, list | tuple):
        return "[" + ", ".join(map(_as_text, result)) + "]"
    return " ".join(str(np.asarray(result)[()]).split())


class Moments(NamedTuple):
    """The returns of some episodes, in short. The others mean nothing if `count` is 0."""

    count: int  # type: ignore[assignment]
    mean: float
    squared_deviations: float
    min: float
    max: float


class _IntervalReturns(EpisodeMetric):
    _default_name = "IntervalReturns"
    _quantity = RETURN

    def _result_of(self, merged: Any) -> list[tf.Tensor]:
        return [merged.count(), merged.mean(), merged.sums[1], merged.min(), merged.max()]


class ReturnInterval:
    """The returns of all the episodes that `metrics` see finish, from now on.

    A window may be too short for that, so this rides along with their running totals.
    """

    def __init__(self, metrics: Any) -> None:
        self._returns: _IntervalReturns | None = None
        engines = [m._engine for m in members_of(metrics) if is_stock(m)]
        engine = next((e for e in engines if RETURN in e.update.totals.quantities), None)
        if engine is None:
            return
        if engine.has_traced_update:
            logging.warning(
                "A graph that updates these metrics has already been traced, so reports cannot "
                "give the returns since the last one. Make the reporter before that first call."
            )
            return
        self._returns = returns = _IntervalReturns(buffer_size=None)._fresh(None, engine.replicas)
        returns._join(engine)
        engine.set_members([*engine.update.members, returns])

    def take(self) -> Moments | None:
        """Those since the last call, or None if the metrics do not track returns."""
        if self._returns is None:
            return None
        if replica_context() is not None:
            raise ValueError("Write reports outside strategy.run, where all replicas are read.")
        with self._returns._engine.settled():
            moments = Moments(*(tensor.numpy() for tensor in self._returns.result()))
            self._returns.reset()
        return moments

    def close(self) -> None:
        """Stops tracking, unless a caller's graph does it and needs the variables."""
        returns, self._returns = self._returns, None
        if returns is not None and not returns._engine.has_traced_update:
            engine = returns._engine
            engine.set_members([m for m in engine.update.members if m is not returns])
