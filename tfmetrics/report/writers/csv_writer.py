"""Reports as rows of a CSV file."""

import os

from tfmetrics.config import configurable
from tfmetrics.report.arguments import check_name
from tfmetrics.report.csv_log import CsvLog
from tfmetrics.report.log import Log
from tfmetrics.report.record import Report
from tfmetrics_logs.files.log_format import (
    FORMAT_VERSION,
    REPORT_COLUMNS,
    RESUME_COLUMN,
    escape_cell,
    unescape_cell,
)


@configurable
class CsvWriter(CsvLog):
    """Appends each report to a CSV file as a row, with a column for each key.

    Properties are not written. Reporters and threads may share one writer.

    Args:
        path: A local file, which is continued if it exists. Missing folders are created.

    Attributes:
        path: The absolute path of the file.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        super().__init__(path, REPORT_COLUMNS, can_widen=True)

    def write(self, report: Report) -> None:
        for name in (report.category, *report.stats):
            check_name(name, "report's category or key")
        cells = (FORMAT_VERSION, escape_cell(report.category), report.step, report.time)
        row: dict[str, object] = dict(zip(REPORT_COLUMNS, cells, strict=True))
        with self._writing() as file:
            self._make_way(file, report.category, report.step)
            # A spreadsheet may have taken the quote off a column's name.
            columns = {unescape_cell(c): c for c in self._header if c not in (*row, RESUME_COLUMN)}
            for key, summary in report.stats.items():
                row[columns.get(key) or escape_cell(key)] = summary.value
            self._add_rows(file, {column: [cell] for column, cell in row.items()})

    def log_of(self, category: str) -> Log:
        """Internal: the log that a restore rewinds. All categories share it."""
        return self
