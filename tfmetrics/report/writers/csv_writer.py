"""Reports as rows of a CSV file."""

import os

from tfmetrics.config import configurable
from tfmetrics.report.arguments import check_name
from tfmetrics.report.csv_log import CsvLog
from tfmetrics.report.record import Report
from tfmetrics_logs.log_format import FORMAT_VERSION, REPORT_COLUMNS, escape_cell, unescape_cell


@configurable
class CsvWriter(CsvLog):
    """Appends a row per report to `path`, and a column for each key when it first appears."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        super().__init__(path, REPORT_COLUMNS, can_widen=True)

    def write(self, report: Report) -> None:
        for name in (report.category, *report.stats):
            check_name(name, "report's category or key")
        values = {key: summary.value for key, summary in report.stats.items()}
        row = [FORMAT_VERSION, escape_cell(report.category), report.step, report.time]
        with self._writing() as file:
            header = self._header or self._leading_columns
            row += [values.pop(unescape_cell(cell), "") for cell in header[len(REPORT_COLUMNS) :]]
            # What is left in `values` has no column yet.
            self._extend(file, [*header, *map(escape_cell, values)], [[*row, *values.values()]])
