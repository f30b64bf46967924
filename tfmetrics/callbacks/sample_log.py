"""Every sampled reward and its input, as the rows of a CSV file."""

import contextlib
import os
from collections.abc import Callable, Sequence
from typing import Any

from tfmetrics.report.csv_log import CsvLog
from tfmetrics_logs.files.append_file import AppendFile
from tfmetrics_logs.files.log_format import RESUME_COLUMN, escape_cell, unescape_cell

_COLUMNS = ("caseid", "reward")


class SampleLog(CsvLog):
    """Appends rows of `caseid,reward,<inputs>`, numbered on from the file's last row.

    Args:
        names: the input columns. By default, those of the file, or else x1, x2 and so on.
        recall: is told the reward and the input of each row that the file already has, or
            has moved to `earlier/`.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        names: Sequence[str] | None,
        recall: Callable[[float, list[Any]], None],
    ) -> None:
        columns = [*_COLUMNS, *map(escape_cell, names or ())]
        super().__init__(path, columns, can_widen=names is None)
        self._recall = recall

    def write(self, rewards: Sequence[float], inputs: Sequence[list[Any]]) -> None:
        """Writes one or more samples, all of them or none."""
        with self._writing() as file:
            columns = [c for c in self._header or self._leading_columns if c != RESUME_COLUMN]
            if not self._count and len(columns) == len(_COLUMNS) and self._can_widen:
                columns += [f"x{i + 1}" for i in range(len(inputs[0]))]
            rows = [
                [case, reward, *(escape_cell(x) if isinstance(x, str) else x for x in values)]
                for case, (reward, values) in enumerate(
                    zip(rewards, inputs, strict=True), self._steps.get("", 0) + 1
                )
            ]
            if misfit := next((row for row in rows if len(row) != len(columns)), None):
                raise ValueError(
                    f"inputs gave {misfit[2:]}, but {self.path} has the input columns "
                    f"{columns[2:]}. Give one input for each column, or choose another path."
                )
            self._add_rows(file, dict(zip(columns, zip(*rows, strict=True), strict=True)))

    def _take_over(self, file: AppendFile) -> None:
        super()._take_over(file)
        for each in [*(branch.file for branch in self._earlier.branches()), self._rows_of(file)]:
            for row in each.rows():
                _, reward, *inputs = (v for k, v in row.content.items() if k != RESUME_COLUMN)
                self._recall(float(reward), [_parse(cell) for cell in inputs])

    def _check_row(self, row: list[str], header: list[str], line_number: int) -> None:
        super()._check_row(row, header, line_number)
        if not row[0] and dict(zip(header, row, strict=False)).get(RESUME_COLUMN):
            return
        try:
            int(row[0]), float(row[1])
        except ValueError:
            raise ValueError(f"line {line_number} does not start with two numbers") from None


def _parse(cell: str) -> Any:
    for number in (int, float):
        with contextlib.suppress(ValueError):
            return number(cell)
    return {"True": True, "False": False}.get(cell, unescape_cell(cell))
