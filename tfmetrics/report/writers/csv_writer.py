"""Reports as rows of a CSV file."""

import math
import os

from tfmetrics.config import configurable
from tfmetrics.report.arguments import check_name
from tfmetrics.report.csv_log import CsvLog
from tfmetrics.report.record import Report
from tfmetrics_logs.log_format import (
    FORMAT_VERSION,
    REPORT_COLUMNS,
    RESUME_COLUMN,
    escape_cell,
    unescape_cell,
)


@configurable
class CsvWriter(CsvLog):
    """Appends a row per report to `path`, and a column for each key when it first appears."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        super().__init__(path, REPORT_COLUMNS, can_widen=True)

    def write(self, report: Report) -> None:
        for name in (report.category, *report.stats):
            check_name(name, "report's category or key")
        row = _leading_cells(report.category, report.step, report.time)
        with self._writing() as file:
            # A spreadsheet may have taken the quote off a column's name.
            columns = {unescape_cell(c): c for c in self._header if c not in (*row, RESUME_COLUMN)}
            for key, summary in report.stats.items():
                row[columns.get(key) or escape_cell(key)] = summary.value
            self._add_row(file, row)

    def resume(self, category: str, step: int) -> None:
        """Writes the marker that abandons the category's reports after `step`."""
        marker = {**_leading_cells(category, None, self._time_of_new_marker()), RESUME_COLUMN: step}
        with self._writing() as file:
            if not step:
                steps = {row["step"] for row in self._read_rows() if _is_report(row, category)}
                if not steps:
                    return
                if steps != {"0"}:
                    self._warn_of_fresh_start()
            self._add_row(file, marker)

    def retract(self, category: str, since: float) -> None:
        """Sets aside the category's reports and markers, from the time `since` on."""
        self.open()
        rows, times = enumerate(self._read_rows()), set(map(str, self._own_times(since)))
        first = next((index for index, row in rows if row["time"] in times), math.inf)
        self._remove_warm_up(lambda index, row: index >= first and _is_of(row, category))


def _is_of(row: dict[str, str], category: str) -> bool:
    return unescape_cell(row["category"]) == category


def _is_report(row: dict[str, str], category: str) -> bool:
    return bool(row["step"]) and _is_of(row, category)


def _leading_cells(category: str, step: int | None, when: float) -> dict[str, object]:
    cells = (FORMAT_VERSION, escape_cell(category), step, when)
    return dict(zip(REPORT_COLUMNS, cells, strict=True))
