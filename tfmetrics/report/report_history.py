"""Keeps a reporter's logs in line with the run that it reports on."""

import threading
import time
from pathlib import Path

from tfmetrics.report import lineage
from tfmetrics.report.record import Report
from tfmetrics.report.writer_group import WriterGroup


class ReportHistory:
    """Hands reports and resumes to the writers.

    Attributes:
        lock: the caller holds it around `write`, `resume` and `close`.
    """

    def __init__(self, category: str, writers: WriterGroup) -> None:
        self.category = category
        self.paths: list[Path] = writers.paths
        self.lock = threading.RLock()
        self._writers = writers
        self._is_closed = self._has_resumed = self._has_met_run = False
        self._step_before_resume = 0
        self._first_time: float | None = None
        self._unsaved_resume: tuple[float, int] | None = None  # Its time and its step.
        lineage.REPORTERS.add(self)

    def write(self, report: Report) -> None:
        """A reporter that no `ReportCallback` drives learns of a restore here, at the latest."""
        if run := self._meet_run():
            standing = run.note_report(self, report.step)
            if standing is not None:
                self.catch_up(standing)
        if not self._has_resumed:
            self._step_before_resume = report.step
        self._first_time = self._first_time or report.time
        self._writers.call("write", report)

    def resume(self, step: int) -> None:
        self._meet_run()
        self._has_resumed = True
        step = step or self._step_before_resume
        self._unsaved_resume = self._unsaved_resume or (time.time(), step)
        self._writers.call("resume", self.category, step)

    def catch_up(self, step: int) -> None:
        """Resumes, unless that has been done."""
        with self.lock:
            if not (self._has_resumed or self._is_closed):
                self.resume(step)

    def note_save(self) -> None:
        self._unsaved_resume = None

    def note_restore(self, step: int) -> None:
        """Takes back a resume that abandons reports which this checkpoint, at `step`, stands on.

        A program of several phases passes through the checkpoints of the finished ones first.
        """
        with self.lock:
            if self._unsaved_resume and self._unsaved_resume[1] < step and not self._is_closed:
                self._writers.call("retract", self.category, self._unsaved_resume[0])
                self._unsaved_resume, self._has_resumed = None, False

    def close(self) -> None:
        self._is_closed = True
        self._writers.call("close")

    def _meet_run(self) -> lineage.Lineage | None:
        """What was reported before a restore, such as a first evaluation, is of other weights."""
        run = lineage.only_run()
        if run and not (self._has_met_run or self._has_resumed):
            self._has_met_run = True
            if run.is_restored and self._first_time is not None:
                self._step_before_resume = 0
                self._writers.call("retract", self.category, self._first_time)
        return run
