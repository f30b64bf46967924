"""Gathers stats over an interval, and closes it into a report for the writers."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Iterable, Mapping
from typing import Any

from absl import logging

from tfmetrics.config import configurable
from tfmetrics.report.arguments import as_index, check_name
from tfmetrics.report.graph_stats import is_tracing
from tfmetrics.report.interval import Entry, Interval, entries_of
from tfmetrics.report.metrics_interval import MetricsInterval
from tfmetrics.report.reading import Reading, read_metrics
from tfmetrics.report.record import Report, Writer
from tfmetrics.report.report_history import ReportHistory
from tfmetrics.report.summary import Aggregation, StatsSummary, as_aggregation
from tfmetrics.report.writer_group import WriterGroup
from tfmetrics.runtime.distribute import is_chief
from tfmetrics_logs.strict_json import to_json_value


@configurable
class StatsReporter:
    """Collects values from any thread, and reports them together with the metrics.

    Args:
        category: The name of this stream of reports, such as "train".
        writers: Objects with `write(report)` and `close()`. Only the chief uses them.
        metrics: A `MetricSet` or a list of metrics, read for each report.
        is_training: Whether the agent is learning; also an attribute that can be changed.
    """

    def __init__(
        self,
        category: str,
        writers: Iterable[Writer],
        metrics: Any = None,
        *,
        is_training: bool = True,
    ) -> None:
        check_name(category, "category")
        self.is_training = is_training
        self._category = category
        self._metrics = [] if metrics is None else metrics
        self._interval = Interval()
        self._reported: dict[str, float] = {}
        self._closed = False
        self._stats_lock = threading.Lock()  # Not the history's, which waits for disks.
        with contextlib.ExitStack() as resources:
            self._metrics_interval = MetricsInterval(self._metrics)
            resources.callback(self._metrics_interval.close)
            self._writers = WriterGroup(writers, active=is_chief())
            self._history = ReportHistory(category, self._writers)
            resources.callback(self._history.close)
            self._resources = resources.pop_all()

    def add_stat(
        self, key: str, value: Any, aggregation: Aggregation = Aggregation.AVERAGE
    ) -> None:
        """Records a number, or every element of an array or tensor of any shape and library.

        A dict gives the keys `<key>/<its key>`. Inside a `tf.function`, each call of that function
        records, except that a HISTOGRAM is refused. A key keeps one aggregation throughout an
        interval, and for good once a function records it.
        """
        self._record(list(entries_of(key, value, as_aggregation(aggregation))))

    def set_stat(self, key: str, value: Any) -> None:
        """Records a value that replaces the key's previous one."""
        self.add_stat(key, value, Aggregation.MOST_RECENT)

    def record_environment_stats(
        self, stats: Mapping[str, Iterable[tuple[Any, Aggregation]]], worker_id: int
    ) -> None:
        """Records `{key: [(value, aggregation), ...]}`, all of it or none.

        MOST_RECENT values count only from worker 0, since workers have no common order.
        """
        is_first_worker = as_index(worker_id, "worker_id") == 0
        try:
            triples = [(key, value, how) for key, pairs in stats.items() for value, how in pairs]
        except (AttributeError, TypeError, ValueError) as error:
            raise ValueError(
                f"stats must be {{key: [(value, aggregation), ...]}}, got {stats!r}."
            ) from error
        entries = [
            entry for k, v, how in triples for entry in entries_of(k, v, as_aggregation(how))
        ]
        if not is_first_worker:
            entries = [e for e in entries if e.aggregation is not Aggregation.MOST_RECENT]
        self._record(entries)

    def get_stats_summaries(self, key: str) -> StatsSummary:
        """Returns the summary of the values recorded for `key` since the last report."""
        with self._stats_lock:
            return self._interval.get(key) or StatsSummary()

    def latest_value(self, key: str) -> float | None:
        """Returns a stat's value so far, or else as last reported; None if it never had one.

        Any other key is looked up by reading the metrics, which every worker must do together.
        """
        with self._stats_lock:
            if summary := self._interval.get(key):
                return summary.value
            if key in self._reported:
                return self._reported[key]
        readings = read_metrics(self._metrics)
        return next((_summarize(reading).value for reading in readings if reading.key == key), None)

    def add_property(self, key: str, value: Any) -> None:
        """Writes a fact about the run at once: text, a number, or a nest of them.

        A dataclass or an `argparse.Namespace` gives its fields.
        """
        check_name(key, "key")
        with self._history.lock:
            self._check_open()
            self._writers.call("write_property", self._category, key, to_json_value(value))

    def write_stats(self, step: Any) -> Report:
        """Closes the interval at `step`, an integer scalar, and returns the report it wrote.

        Every worker must call this. If a writer fails, the others still get the report.
        """
        if is_tracing():
            raise ValueError("write_stats must be called outside any tf.function.")
        step = as_index(step, "step")
        with self._history.lock:
            self._check_open()
            with self._metrics_interval.closing() as (readings, moments):
                stats = self._take_stats(metric_keys={reading.key for reading in readings})
            stats.update({reading.key: _summarize(reading) for reading in readings})
            tags = {reading.key: reading.tag for reading in readings}
            returns = None if moments is None else StatsSummary.from_moments(*moments)
            report = Report(
                self._category, step, time.time(), stats, self.is_training, returns, tags
            )
            self._history.write(report)
        return report

    def resume(self, step: Any) -> None:
        """Tells the writers that the run has gone back to `step`, so that later reports are void.

        The callbacks call this. A start at 0 keeps what this reporter has itself reported before.
        """
        step = as_index(step, "step")
        with self._history.lock:
            self._check_open()
            self._history.resume(step)

    def close(self) -> None:
        """Closes the writers. Stats recorded since the last report are not written."""
        with self._history.lock:
            with self._stats_lock:
                if self._closed:
                    return
                self._closed = True
                unwritten = ", ".join(self._interval.take())
                self._interval.close()
            if unwritten:
                logging.warning("%s was closed before it reported %s.", self._category, unwritten)
            self._resources.close()

    def __enter__(self) -> StatsReporter:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _check_open(self) -> None:
        if self._closed:
            raise ValueError(f"The reporter {self._category!r} is closed.")

    def _record(self, entries: list[Entry]) -> None:
        with self._stats_lock:
            self._check_open()
            self._interval.record(entries)

    def _take_stats(self, metric_keys: set[str]) -> dict[str, StatsSummary]:
        with self._stats_lock:
            stats = self._interval.take(metric_keys)
            self._reported.update({key: summary.value for key, summary in stats.items()})
        return stats


def _summarize(reading: Reading) -> StatsSummary:
    aggregation = Aggregation.HISTOGRAM if reading.is_histogram else Aggregation.MOST_RECENT
    return StatsSummary.of(reading.values, aggregation)
