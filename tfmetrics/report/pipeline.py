"""The way of a report from the stats and metrics to the writers, and its way back at a restore."""

import contextlib
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TypedDict

from tfmetrics.engine import handles_in
from tfmetrics.report.actors import ActorSnapshot
from tfmetrics.report.logfile.log_file import LogFile, Position
from tfmetrics.report.pending import PendingStats
from tfmetrics.report.reading import NO_GAINS, REWARD_PER_STEP, Gains, MetricKeys
from tfmetrics.report.reported_metrics import CountedSteps, MetricResults, ReportedMetrics
from tfmetrics.report.summary import StatsSummary, as_json, from_json
from tfmetrics.report.workers import Workers
from tfmetrics.report.writers.base import Report, Writer, WriterGroup
from tfmetrics.runtime.distribute import is_chief
from tfmetrics_logs.files.strict_json import Json


class SavedReporter(TypedDict, total=False):
    """What a checkpoint keeps: the last step, what is unreported, and the counts of episodes."""

    step: int | None
    stats: dict[str, Json]
    dropped: list[int]
    episodes: int
    gains: Gains | None


class ReportPipeline:
    """What a `StatsReporter` has as `__pipeline__`. With several workers, all make each call.

    Attributes:
        step: that of the last report or resume.
        reports_at_close: whether `close` reports the stats that are left.
    """

    def __init__(self, category: str, writers: Iterable[Writer], metrics: object) -> None:
        scopes = (handle.replicas for handle in handles_in(metrics))
        self._category = category
        self._workers = Workers(
            "StatsReporter", next((r for r in scopes if r and r.strategy), None)
        )
        self.pending = PendingStats(category, MetricKeys(metrics, self._workers.is_alone).refuse)
        self.step: int | None = None
        self.reports_at_close = True
        self._counted, self._has_just_resumed = CountedSteps(metrics, self._workers), False
        self._last_report: Report | None = None
        self._lock = threading.RLock()  # Not that of the stats, since writing waits for disks.
        with contextlib.ExitStack() as resources:
            self.metrics = ReportedMetrics(metrics, self._workers)
            resources.callback(self.metrics.close)
            self._writers = WriterGroup(category, writers, active=is_chief())
            resources.callback(self._writers.close)
            self._resources = resources.pop_all()

    @property
    def has_media_to_report(self) -> bool:
        """Never with several workers, since they must all report together."""
        return bool(self.pending.media) and self._workers.is_alone

    def write(self, step: int, is_training: bool) -> Report:
        with self._while_open():
            if (start := self._counted.step_to_resume(step)) is not None:
                self.resume(start)
            if self.step is not None and step < self.step:
                raise ValueError(
                    f"step is {step}, but {self._category!r} has reached {self.step}, and steps "
                    "cannot decrease in a log. If you have restored a checkpoint, call "
                    "resume(step) first. For another kind of step, use a reporter of another "
                    "category."
                )
            with self.metrics.taking() as results:
                stats = self._take_stats()
            last = self._last_report
            if last and last.step == step and self._writers.is_behind and not stats:
                self._writers.retry()  # The caller is trying again.
                return last
            return self._send(step, stats, results, is_training)

    def write_property(self, key: str, value: object) -> None:
        with self._while_open():
            self._writers.call("write_property", self._category, key, value)

    def drain(self) -> ActorSnapshot:
        if not self._workers.is_alone:
            raise ValueError(
                "drain cannot be used on a reporter that spans several workers. Make the actor's "
                "reporter and metrics outside the strategy's scope."
            )
        with self._while_open():
            return self.metrics.actors.drain(lambda: self.pending.replace({}))

    def merge(self, snapshot: ActorSnapshot) -> None:
        stats = [(key, from_json(fields)) for key, fields in snapshot["stats"].items()]
        for key, _ in stats:  # This may read a metric, so not while the metrics are changing.
            self.pending.check_stat_key(key)
        with self._while_open(), self.metrics.actors.merging(snapshot):
            self.pending.merge(stats)

    def resume(self, step: int) -> None:
        with self._while_open():
            if not (self._has_just_resumed and step == self.step):
                self._writers.retry()
                self._writers.call("resume", self._category, step)
                self._note_step(step, is_resume=True)

    def logs(self) -> list[LogFile]:
        """Those of the writers, which a restore rewinds."""
        return [] if self.pending.is_closed else self._writers.logs()

    def save(self) -> SavedReporter:
        with self._lock:
            self._writers.retry()
            stats = self._of_all_workers(self.pending.summaries())
            as_saved = {key: as_json(summary) for key, summary in stats.items()}
            episodes, dropped = self.metrics.episode_counts()
            return SavedReporter(
                step=self.step,
                stats=as_saved,
                dropped=dropped,
                episodes=episodes,
                gains=self.metrics.unreported_gains(),
            )

    def restore(
        self, saved: SavedReporter, positions: Mapping[Path, Position], run_step: int
    ) -> None:
        """Undoes `save`, and rewinds the logs to the `positions` of a checkpoint at `run_step`."""
        with self._while_open():
            was_reported = self._writers.rewind(positions, saved["step"] or 0, run_step)
            stats = {} if was_reported or self._workers.index else saved["stats"]
            self.metrics.restore_episode_counts(saved.get("episodes", 0), saved.get("dropped", 0))
            self.metrics.restore_gains(NO_GAINS if was_reported else saved.get("gains"))
            self.pending.replace({key: from_json(fields) for key, fields in stats.items()})
            self._note_step(saved["step"], is_resume=True)

    def close(self, is_training: bool) -> None:
        with self._lock:
            if self.pending.is_closed:
                return
            self.pending.close()
            with self._resources:
                if self.reports_at_close:
                    self._report_the_rest(is_training)

    @contextlib.contextmanager
    def _while_open(self) -> Iterator[None]:
        with self._lock:
            self.pending.check_open()
            yield

    def _report_the_rest(self, is_training: bool) -> None:
        if (stats := self._take_stats()) or self._workers.chiefs(bool(self.pending.media)):
            step = self._counted.present_step(self.step)
            if (start := self._counted.step_to_resume(step)) is not None:
                self._writers.call("resume", self._category, start)
            self._send(step, stats, MetricResults([]), is_training)

    def _take_stats(self) -> dict[str, StatsSummary]:
        stats = self._of_all_workers(self.pending.take())
        self.pending.note_reported(stats)  # `take` knew only this worker's values.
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

    def _send(
        self, step: int, stats: dict[str, StatsSummary], results: MetricResults, is_training: bool
    ) -> Report:
        readings = results.readings
        if REWARD_PER_STEP in stats:  # The program's own wins.
            self.metrics.show_reward_per_step(False)
            readings = [reading for reading in readings if reading.key != REWARD_PER_STEP]
        for reading in readings:
            if reading.key in stats:  # A metric of one number has turned into several.
                stats[f"{reading.key} (stat)"] = stats[reading.key]
            stats[reading.key] = reading.summary()
        self._last_report = report = Report(
            self._category,
            step,
            time.time(),
            stats,
            is_training,
            returns=results.returns,
            tags={reading.key: reading.tag for reading in readings},
            is_fair={each.key: results.is_fair or not each.favours_short for each in readings},
            media=self.pending.take_media(),
            absent=results.absent,
            of_episodes=frozenset(reading.key for reading in readings if reading.of_episodes),
        )
        self._note_step(step, is_resume=False)
        self._writers.write(report)
        return report

    def _note_step(self, step: int | None, is_resume: bool) -> None:
        self.step, self._has_just_resumed = step, is_resume
        self._counted.mark()
