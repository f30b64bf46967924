"""Every sampled reward and its input, as the rows of a CSV file."""

import contextlib
import os
from collections.abc import Callable, Sequence
from typing import Any

from tfmetrics.report.csv_log import CsvLog
from tfmetrics_logs.log_format import escape_cell, unescape_cell

_COLUMNS = ("caseid", "reward")


class SampleLog(CsvLog):
    """Appends rows of `caseid,reward,<inputs>`, numbered on from those already there.

    Args:
        names: the input columns. By default, those of the file, or else x1, x2 and so on.
        recall: is told the reward and the input of each row that the file already has.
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
        self._last_case = 0

    def write(self, rewards: Sequence[float], inputs: Sequence[list[Any]]) -> None:
        """Writes one or more samples, all of them or none."""
        with self._writing() as file:
            header = self._header or self._leading_columns
            if not self._header and self._can_widen:
                header = [*header, *(f"x{i + 1}" for i in range(len(inputs[0])))]
            rows = [
                [case, reward, *(escape_cell(x) if isinstance(x, str) else x for x in values)]
                for case, (reward, values) in enumerate(
                    zip(rewards, inputs, strict=True), self._last_case + 1
                )
            ]
            if misfit := next((row for row in rows if len(row) != len(header)), None):
                raise ValueError(
                    f"inputs gave {misfit[2:]}, but {self._path} has the input columns "
                    f"{header[2:]}."
                )
            self._extend(file, header, rows)
            self._last_case += len(rows)

    def _check_row(self, row: list[str], header: list[str], line_number: int) -> None:
        super()._check_row(row, header, line_number)
        try:
            case, reward = int(row[0]), float(row[1])
        except ValueError:
            raise ValueError(f"line {line_number} does not start with two numbers") from None
        self._last_case = max(self._last_case, case)
        self._recall(reward, [_parse(cell) for cell in row[2:]])


def _parse(cell: str) -> Any:
    for number in (int, float):
        with contextlib.suppress(ValueError):
            return number(cell)
    return {"True": True, "False": False}.get(cell, unescape_cell(cell))
