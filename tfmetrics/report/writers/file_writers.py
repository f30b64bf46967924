"""Reports as rows of a single file, in JSON Lines or CSV."""

import os
import time
from typing import TypeVar

from tfmetrics.config import configurable
from tfmetrics.report.arguments import check_name
from tfmetrics.report.logfile.log_file import LogFile
from tfmetrics.report.logfile.rows import Row
from tfmetrics.report.logfile.text import CsvFormat, JsonlFormat, json_row
from tfmetrics.report.writers.base import Report
from tfmetrics_logs.files.append_file import local_path
from tfmetrics_logs.files.log_format import (
    CONTINUES,
    FORMAT_VERSION,
    REPORT_COLUMNS,
    escape_cell,
    unescape_cell,
)

_Writer = TypeVar("_Writer", bound="LogWriter")


class LogWriter:
    """A writer whose categories all go into `log`."""

    def __init__(self, log: LogFile) -> None:
        self._log, self.path = log, log.path

    def open(self) -> None:
        """Locks the file and checks that it can be continued, before any write."""
        self._log.open()

    def resume(self, category: str, step: int) -> None:
        """Moves later reports to `earlier/`. The reporter calls this when its run is rewound.

        Args:
            category: The category whose reports move.
            step: The step of the last reports that stay, or 0 for a fresh run.
        """
        self._log.resume(category, step)

    def __log__(self, category: str) -> LogFile:
        """The log that a restore rewinds."""
        return self._log

    def close(self) -> None:
        """Releases the file. A later write opens it again."""
        self._log.close()

    def __enter__(self: _Writer) -> _Writer:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


@configurable
class JsonlWriter(LogWriter):
    """Appends each report and each property to a file, as a line of JSON.

    Reporters and threads may share one writer.

    Args:
        path: A local file, which is continued if it exists. Missing folders are created.

    Attributes:
        path: The absolute path of the file.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        super().__init__(LogFile(local_path(path, "path"), JsonlFormat()))

    def write(self, report: Report) -> None:
        stats = {key: summary.value for key, summary in report.stats.items()}
        seeds = {
            k: own for k, summary in report.stats.items() if (own := summary.seeds) is not None
        }
        values = {"stats": stats, "seeds": seeds} if seeds else {"stats": stats}
        row = json_row(report.category, report.step, time=report.time, **values)
        self._log.append([row])

    def write_property(self, category: str, key: str, value: object) -> None:
        self._log.open()
        flag = {CONTINUES: True} if self._log.continues_a_run else {}
        row = json_row(category, None, time=time.time(), properties={key: value}, **flag)
        self._log.append([row])


@configurable
class CsvWriter(LogWriter):
    """Appends each report to a CSV file as a row, with a column for each key.

    Properties are not written. Reporters and threads may share one writer.

    Args:
        path: A local file, which is continued if it exists. Missing folders are created.

    Attributes:
        path: The absolute path of the file.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._csv = CsvFormat(REPORT_COLUMNS)
        super().__init__(LogFile(local_path(path, "path"), self._csv))

    def write(self, report: Report) -> None:
        for name in (report.category, *report.stats):
            check_name(name, "report's category or key")
        self._log.open()
        # A spreadsheet may have taken the quote off a column's name.
        found = self._csv.columns(self.path)[len(REPORT_COLUMNS) :]
        known = {unescape_cell(column): column for column in found}
        columns = [*REPORT_COLUMNS, *(known.get(key) or escape_cell(key) for key in report.stats)]
        leading = FORMAT_VERSION, escape_cell(report.category), report.step, report.time
        cells = [*leading, *(summary.value for summary in report.stats.values())]
        self._log.append([Row(report.category, report.step, (columns, cells))])
