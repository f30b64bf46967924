"""What a writer is, what it gets, and how a reporter calls several."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Protocol, runtime_checkable

from absl import logging

from tfmetrics.report.logfile.log_file import LogFile, Position
from tfmetrics.report.media import Media
from tfmetrics.report.retry import RetryQueue
from tfmetrics.report.summary import StatsSummary

SPREAD = "std_over_seeds"


@dataclasses.dataclass(frozen=True)
class Report:
    """The values that one call of `StatsReporter.write_stats` sends to the writers.

    Attributes:
        category: The reporter's category, such as "train".
        step: The step of the report.
        time: The time of the report, in Unix seconds.
        stats: A `StatsSummary` for each stat and metric that has a value, by key. The number to
            write is `stats[key].value`.
        is_training: Whether the agent was learning.
        returns: A `StatsSummary` of the episodes that the reporter's `AverageReturnMetric` covers.
            None if there is no such metric, or it is absent. Once a graph has updated one that has
            no window, the minimum and maximum are NaN.
        tags: The TensorBoard tag of each metric, by key. The tag of a stat is its key.
        is_fair: For each metric, by key, whether every environment has finished an episode since
            the run began or resumed. Until then short episodes dominate.
        media: The images and videos, by key. Each has the `path` of a temporary PNG or MP4 file.
        absent: By name, why a metric is left out although it may have values.
        of_episodes: The keys of the metrics that change only when an episode ends.
    """

    category: str
    step: int
    time: float
    stats: Mapping[str, StatsSummary]
    is_training: bool = True
    returns: StatsSummary | None = None
    tags: Mapping[str, str] = dataclasses.field(default_factory=dict)
    is_fair: Mapping[str, bool] = dataclasses.field(default_factory=dict)
    media: Mapping[str, Media] = dataclasses.field(default_factory=dict)
    absent: Mapping[str, str] = dataclasses.field(default_factory=dict)
    of_episodes: frozenset[str] = frozenset()

    def spreads(self) -> dict[str, float]:
        """By key, the population standard deviation over seeds of each value that has `seeds`."""
        seeds = {key: summary.seeds for key, summary in self.stats.items()}
        return {key: StatsSummary.of(each).std for key, each in seeds.items() if each is not None}


@runtime_checkable
class Writer(Protocol):
    """The protocol of a writer: any object with `write` and `close`.

    The reporter also calls these methods, if the writer has them:

    - `open()`, when the reporter is made, so that a bad path fails early.
    - `write_property(category, key, value)`, from `add_property`, with a JSON value.
    - `resume(category, step)`, when the run is rewound to `step`, so that later reports no longer
      apply. Step 0 means a fresh run.
    """

    def write(self, report: Report) -> None:
        """Writes one report.

        Args:
            report: The report. After an `OSError`, it is sent again later.
        """

    def close(self) -> None:
        """Releases what the writer holds. Each reporter that uses the writer calls this."""


class WriterGroup:
    """Sends each report of `category` to all writers, so that one's failure stops no other.

    A writer of ours that keeps a `LogFile` gives it by `__log__(category)`.

    Args:
        active: whether this worker writes. If not, the writers are only checked.
    """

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
        self._writers: list[Writer] = listed if active else []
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
        return any(queue.items for queue in self._unsent)

    def logs(self) -> list[LogFile]:
        return [log for writer in self._writers if (log := self._log_of(writer))]

    def call(self, method: str, *arguments: object) -> None:
        """Calls `method` on each writer that has it."""
        having = [writer for writer in self._writers if hasattr(writer, method)]
        _call_all(functools.partial(getattr(writer, method), *arguments) for writer in having)

    def write(self, report: Report) -> None:
        _call_all(functools.partial(queue.send, report) for queue in self._unsent)

    def retry(self) -> None:
        """Sends the reports that an OSError, such as a full disk, has held up."""
        _call_all(queue.send for queue in self._unsent)

    def rewind(self, positions: Mapping[Path, Position], step: int, run_step: int) -> bool:
        """Rewinds each log to its position, and every other writer to `step`.

        Returns whether a report at `run_step` directly followed the checkpoint, and is kept.
        """
        has_late_report = False
        for writer, queue in zip(self._writers, self._unsent, strict=True):
            queue.items.clear()
            log = self._log_of(writer)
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

    def _log_of(self, writer: Writer) -> LogFile | None:
        return writer.__log__(self._category) if hasattr(writer, "__log__") else None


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
