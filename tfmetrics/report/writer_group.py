"""Calls several writers so that none suffers from the failure of another."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from absl import logging

from tfmetrics.report.logfile.log_file import LogFile, Position
from tfmetrics.report.record import Report, Writer
from tfmetrics.report.retry_queue import RetryQueue


class WriterGroup:
    """Checks the writers of `category` and opens them. Unless `active`, it never calls them."""

    def __init__(self, category: str, writers: Iterable[Writer], active: bool) -> None:
        listed = list(writers) if isinstance(writers, Iterable) else None
        if listed is None or not all(map(_is_writer, listed)):
            raise ValueError(
                f"writers must be a list of objects with write and close, got {writers!r}."
            )
        if len(set(map(id, listed))) < len(listed):
            raise ValueError(
                "writers has the same writer twice. List it once, or every row repeats."
            )
        self._category = category
        self._writers: list[Any] = listed if active else []
        self._unsent = [RetryQueue[Report](writer.write) for writer in self._writers]
        try:
            self.call("open")
        except BaseException:
            # Nobody gets an object to close, so the locks taken so far are released here.
            with contextlib.suppress(Exception):
                self.call("close")
            raise

    @property
    def is_behind(self) -> bool:
        """Whether a writer has yet to take a report."""
        return any(queue.waiting for queue in self._unsent)

    def logs(self) -> list[LogFile]:
        return [each.__log__(self._category) for each in self._writers if hasattr(each, "__log__")]

    def call(self, method: str, *arguments: object) -> None:
        """Calls `method` on each writer that has it."""
        having = [writer for writer in self._writers if hasattr(writer, method)]
        _call_all(functools.partial(getattr(writer, method), *arguments) for writer in having)

    def write(self, *reports: Report) -> None:
        """Sends `reports`, after those that an OSError, such as a full disk, has held up."""
        _call_all(functools.partial(queue.send, *reports) for queue in self._unsent)

    def rewind(self, positions: Mapping[Path, Position], step: int, run_step: int) -> bool:
        """Rewinds each log to its position, and every other writer to `step`.

        Returns whether a report at `run_step` directly followed the checkpoint, and is kept.
        """
        has_late_report = False
        for writer, queue in zip(self._writers, self._unsent, strict=True):
            queue.waiting.clear()
            log = writer.__log__(self._category) if hasattr(writer, "__log__") else None
            if log and log.path in positions:
                # A log of a single category does not name it.
                late = log.rewind(positions[log.path], run_step)
                has_late_report |= not late.isdisjoint([self._category, ""])
            elif step and hasattr(writer, "resume"):
                writer.resume(self._category, step)
        return has_late_report

    def close(self) -> None:
        flushes = [queue.flush for queue in self._unsent]
        _call_all([*flushes, functools.partial(self.call, "close")])


def _call_all(calls: Iterable[Callable[[], object]]) -> None:
    """Makes every call; then raises the first error, if any."""
    errors = []
    for call in calls:
        try:
            call()
        except Exception as error:
            errors.append(error)
    for later_error in errors[1:]:
        logging.error("Another writer failed too.", exc_info=later_error)
    if errors:
        raise errors[0]


def _is_writer(writer: object) -> bool:
    has_methods = all(callable(getattr(writer, name, None)) for name in ("write", "close"))
    return has_methods and not isinstance(writer, type)
