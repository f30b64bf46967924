"""Reports as rows of a CSV file."""

import os

from tfmetrics.config import configurable
from tfmetrics.report.arguments import check_name
from tfmetrics.report.logfile.csv_format import CsvFormat
from tfmetrics.report.logfile.log_file import LogFile
from tfmetrics.report.logfile.rows import Row
from tfmetrics.report.record import Report
from tfmetrics.report.writers.log_writer import LogWriter
from tfmetrics_logs.files.append_file import local_path
from tfmetrics_logs.files.log_format import (
    FORMAT_VERSION,
    REPORT_COLUMNS,
    escape_cell,
    unescape_cell,
)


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
