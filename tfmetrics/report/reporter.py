"""Gathers stats over an interval, and closes it into a report for the writers."""

from __future__ import annotations

import contextlib
import functools
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from tfmetrics.config import configurable
from tfmetrics.engine import members_in
from tfmetrics.report.actors import Snapshot, check_snapshot
from tfmetrics.report.arguments import as_index, check_name
from tfmetrics.report.graph_stats import is_tracing, is_tracing_for_dataset, send_to_host
from tfmetrics.report.interval import Entry, Interval, entries_of
from tfmetrics.report.log import Log, Position
from tfmetrics.report.media import Media, image_of, video_of
from tfmetrics.report.metric_keys import MetricKeys
from tfmetrics.report.metrics_interval import MetricsInterval
from tfmetrics.report.reading import Reading, read_metrics
from tfmetrics.report.record import Report, Writer
from tfmetrics.report.secrets import masked
from tfmetrics.report.step_counter import StepCounter
from tfmetrics.report.summary import Aggregation, StatsSummary, as_aggregation, as_json, from_json
from tfmetrics.report.workers import Workers
from tfmetrics.report.writer_group import WriterGroup
from tfmetrics.runtime.distribute import is_chief


@configurable
class StatsReporter:
    """Collects values from any thread, and reports them together with the metrics.

    Args:
        category: The name of this stream of reports, such as "train".
        writers: Objects with `write(report)` and `close()`. Only the chief uses them.
        metrics: A `MetricSet` or a list of metrics, read for each report.
        is_training: Whether the agent is learning; also an attribute that can be changed.

    Attributes:
        reports_at_close: Whether `close` reports the stats that are left. An error turns it off.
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
        self.category = category
        self.metrics = [] if metrics is None else metrics
        self.reports_at_close = True
        scopes = (member.replicas for member in members_in(self.metrics))
        self._workers = Workers(
            "StatsReporter", next((r for r in scopes if r and r.strategy), None)
        )
        self._metric_keys = MetricKeys(self.metrics, can_read=self._workers.is_alone)
        self._counter = StepCounter(self.metrics, self._workers)
        self._interval = Interval()
        self._media: dict[str, Media] = {}
        self._reported: dict[str, float] = {}
        self._last_report: Report | None = None
        self._step: int | None = None  # That of the last report or resume.
        self._has_just_resumed = self._closed = False
        self._stats_lock = threading.Lock()
        self._writing_lock = threading.RLock()  # Apart from the stats', since it waits for disks.
        with contextlib.ExitStack() as resources:
            self._metrics_interval = MetricsInterval(self.metrics, self._workers)
            resources.callback(self._metrics_interval.close)
            self._writers = WriterGroup(category, writers, active=is_chief())
            resources.callback(self._writers.close)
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

    def add_image(self, key: str, array: Any) -> None:
        """Records an image for the next report, in place of any other of this key.

        Args:
            array: `[H, W]`, or `[H, W, C]` with 1, 3 or 4 channels, of any library. Integers go
                from 0 to 255, and floats from 0 to 1.
        """
        self._check_media(key)
        self.add_media(key, image_of(array, f"The image {key!r}"))

    def add_video(self, key: str, frames: Any, fps: float = 30) -> None:
        """Records a video for the next report, in place of any other of this key.

        Args:
            frames: a `[T, H, W, C]` array, or any iterable of images as for `add_image`. They are
                encoded one at a time, so a generator takes bounded memory.
        """
        self._check_media(key)
        self.add_media(key, video_of(frames, fps, f"the video {key!r}"))

    def add_media(self, key: str, media: Media) -> None:
        """Records an image or a video that has been encoded."""
        with self._stats_lock:
            self._check_open()
            self._media[key] = media

    @property
    def has_media_to_report(self) -> bool:
        """Whether that calls for a report. Never with several workers, which must all agree."""
        return bool(self._media) and self._workers.is_alone

    def stat_keys(self) -> list[str]:
        """Returns those that may have values since the last report."""
        with self._stats_lock:
            return self._interval.keys()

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
        readings = read_metrics(self.metrics)
        return next((_summarize(reading).value for reading in readings if reading.key == key), None)

    def add_property(self, key: str, value: Any) -> None:
        """Writes a fact about the run at once: text, a number, or a nest of them.

        A dataclass or an `argparse.Namespace` gives its fields.
        """
        check_name(key, "key")
        with self._writing():
            self._writers.call("write_property", self.category, key, masked(key, value))

    def write_stats(self, step: Any) -> Report:
        """Closes the interval at `step`, an integer scalar, and returns the report it wrote.

        Every worker must call this, and the report has the stats of all. If a writer fails, the
        others still get the report; after an OSError, that one gets it with the next.
        """
        if is_tracing():
            raise ValueError("write_stats must be called outside any tf.function.")
        step = as_index(step, "step")
        with self._writing():
            if (start := self._counter.start_of(step)) is not None:
                self.resume(start)
            if self._step is not None and step < self._step:
                raise ValueError(
                    f"step is {step}, but {self.category!r} has reached {self._step}, and steps "
                    "never go back in a log. If the run has gone back, call resume(step) first. "
                    "Report what counts other steps through a reporter of another category."
                )
            with self._metrics_interval.closing() as (readings, returns):
                stats = self._take_stats()
            last = self._last_report
            if last and last.step == step and self._writers.is_behind and not stats:
                self._writers.write()  # The caller is trying again.
                return last
            return self._write(step, stats, readings, returns)

    def drain(self) -> Snapshot:
        """Empties the stats and the metrics into a snapshot for another reporter's `merge`.

        It is a small dict of JSON values. Episodes in progress go on, and are in a later one.
        """

        def take_stats() -> dict[str, StatsSummary]:
            with self._stats_lock:
                return self._interval.replace({})

        with self._writing():
            return self._metrics_interval.drain(take_stats)

    def merge(self, snapshot: Snapshot) -> None:
        """Adds what an actor's `drain` gave, as if it had just been recorded here.

        If the actor's metrics or aggregations differ from these, it raises and adds nothing.
        """
        check_snapshot(snapshot)
        stats = [(key, from_json(fields)) for key, fields in snapshot["stats"].items()]
        for key, _ in stats:
            self._metric_keys.refuse(key)
        with self._writing(), self._metrics_interval.merging(snapshot), self._stats_lock:
            self._interval.merge(stats)

    @property
    def last_step(self) -> int | None:
        """The step of the last report or resume; None before any."""
        return self._step

    def resume(self, step: Any) -> None:
        """Says that the run has gone back to `step`, so that the logs give up their later reports.

        A start at 0 keeps what this reporter has itself reported before.
        """
        step = as_index(step, "step")
        with self._writing():
            if not (self._has_just_resumed and step == self._step):
                self._writers.write()
                self._writers.call("resume", self.category, step)
                self._note_step(step, is_resume=True)

    def logs(self) -> list[Log]:
        """Those of its writers that a checkpoint can take back."""
        return [] if self._closed else self._writers.logs()

    def progress(self) -> dict[str, Any]:
        """For a checkpoint, in JSON values: its step, and all workers' stats and returns since."""
        with self._writing_lock:
            self._writers.write()
            with self._stats_lock:
                own = self._interval.summaries()
            stats = {key: as_json(summary) for key, summary in self._of_all_workers(own).items()}
            returns = self._metrics_interval.returns()
            return {"step": self._step, "stats": stats, "returns": returns and as_json(returns)}

    def go_back(
        self, progress: Mapping[str, Any], positions: Mapping[Path, Position], run_step: int
    ) -> None:
        """Returns to a checkpoint at the loop's `run_step`, which has its logs' `positions`."""
        with self._writing():
            was_reported = self._writers.go_back(positions, progress["step"] or 0, run_step)
            left = {} if was_reported or self._workers.index else progress
            stats, returns = left.get("stats", {}), left.get("returns", as_json(StatsSummary()))
            self._metrics_interval.start_from(returns and from_json(returns))
            with self._stats_lock:
                self._interval.replace({key: from_json(fields) for key, fields in stats.items()})
            self._note_step(progress["step"], is_resume=True)

    def close(self) -> None:
        """Reports the stats recorded since the last report, if any, and closes the writers.

        Every worker must call this.
        """
        with self._writing_lock:
            with self._stats_lock:
                if self._closed:
                    return
                self._closed = True
                self._interval.close()
            with self._resources:
                stats = self._take_stats() if self.reports_at_close else {}
                if stats or (self.reports_at_close and self._workers.chiefs(bool(self._media))):
                    step = self._counter.step_after(self._step)
                    if (start := self._counter.start_of(step)) is not None:
                        self._writers.call("resume", self.category, start)
                    self._write(step, stats, [], None)

    def __enter__(self) -> StatsReporter:
        return self

    def __exit__(self, *exception: object) -> None:
        self.reports_at_close &= exception[0] is None
        self.close()

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        with self._writing_lock:
            self._check_open()
            yield

    def _check_open(self) -> None:
        if self._closed:
            raise ValueError(f"The reporter {self.category!r} is closed.")

    def _check_media(self, key: str) -> None:
        check_name(key, "key")
        if is_tracing():
            raise ValueError(f"Return {key!r} from the tf.function, and record it outside.")
        self._metric_keys.refuse(key)
        if key in self.stat_keys() or key in self._reported:
            raise ValueError(f"{key!r} is the key of a stat; give an image or a video another.")

    def _record(self, entries: list[Entry]) -> None:
        for entry in entries:
            self._metric_keys.refuse(entry.key)
        if is_tracing_for_dataset():
            for key, values, aggregation in entries:
                record = functools.partial(self.add_stat, key, aggregation=aggregation)
                send_to_host(values, f"For key {key!r}, value", record)
            return
        with self._stats_lock:
            self._check_open()
            self._interval.record(entries)

    def _take_stats(self) -> dict[str, StatsSummary]:
        with self._stats_lock:
            stats = self._interval.replace({})
            self._reported.update({key: summary.value for key, summary in stats.items()})
        stats = self._of_all_workers(stats)
        self._reported.update({key: summary.value for key, summary in stats.items()})
        return stats

    def _of_all_workers(self, own: dict[str, StatsSummary]) -> dict[str, StatsSummary]:
        """The chief's values count as the most recent."""
        if self._workers.is_alone:
            return own
        merged: dict[str, StatsSummary] = {}
        for stats in self._workers.gather({key: as_json(each) for key, each in own.items()}):
            for key, fields in stats.items():
                merged[key] = from_json(fields).merge(merged.get(key, StatsSummary()))
        return merged

    def _write(
        self,
        step: int,
        stats: dict[str, StatsSummary],
        readings: list[Reading],
        returns: StatsSummary | None,
    ) -> Report:
        for reading in readings:
            if reading.key in stats:  # A metric of one number has turned into several.
                stats[f"{reading.key} (stat)"] = stats[reading.key]
            stats[reading.key] = _summarize(reading)
        tags = {reading.key: reading.tag for reading in readings}
        is_fair = {reading.key: reading.is_fair for reading in readings}
        with self._stats_lock:
            media, self._media = self._media, {}
        report = Report(
            self.category, step, time.time(), stats, self.is_training, returns, tags, is_fair, media
        )
        self._last_report = report
        self._note_step(step, is_resume=False)
        self._writers.write(report)
        return report

    def _note_step(self, step: int | None, is_resume: bool) -> None:
        self._step, self._has_just_resumed = step, is_resume
        self._counter.note_step()


def _summarize(reading: Reading) -> StatsSummary:
    aggregation = Aggregation.HISTOGRAM if reading.is_histogram else Aggregation.MOST_RECENT
    return StatsSummary.of(reading.values, aggregation)
