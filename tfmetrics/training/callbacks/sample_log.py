"""Every sampled reward and its input, as the rows of a CSV file."""

import contextlib
import os
from collections.abc import Callable, Sequence
from typing import Any

from tfmetrics.report.logfile.csv_format import CsvFormat
from tfmetrics.report.logfile.log_file import LogFile
from tfmetrics.report.logfile.rows import Row
from tfmetrics_logs.files.append_file import local_path
from tfmetrics_logs.files.log_format import RESUME_COLUMN, escape_cell, unescape_cell

_COLUMNS = ("caseid", "reward")


class SampleLog(LogFile):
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
        self._csv = _SampleFormat([*_COLUMNS, *map(escape_cell, names or ())], names is None)
        super().__init__(local_path(path, "path"), self._csv, can_wait=True)
        self._recall, self._has_names = recall, names is not None

    def write(self, rewards: Sequence[float], inputs: Sequence[list[Any]]) -> None:
        """Writes one or more samples, all of them or none."""
        last, columns = self.last_step(), self._csv.columns(self.path)
        if self._end is None and len(columns) == len(_COLUMNS) and not self._has_names:
            columns = [*columns, *(f"x{i + 1}" for i in range(len(inputs[0])))]
        rows = []
        for case, (reward, values) in enumerate(zip(rewards, inputs, strict=True), (last or 0) + 1):
            cells = [case, reward, *(escape_cell(x) if isinstance(x, str) else x for x in values)]
            if not values and last:  # A later step may have no input.
                cells += [""] * (len(columns) - len(cells))
            if len(cells) != len(columns):
                raise ValueError(
                    f"inputs gave {cells[2:]}, but {self.path} has the input columns "
                    f"{columns[2:]}. Give one input for each column, or choose another path."
                )
            rows.append(Row("", case, (columns, cells)))
        self.append(rows)

    def _after_opening(self) -> None:
        for path in [*(branch.path for branch in self._archive.branches()), self.path]:
            for row in self._csv.forwards(path):
                cells = zip(*row.content, strict=False)
                _, reward, *inputs = (_parse(cell) for name, cell in cells if name != RESUME_COLUMN)
                if not isinstance(reward, str):
                    self._recall(float(reward), [] if set(inputs) == {""} else inputs)


class _SampleFormat(CsvFormat):
    def _check_cells(self, cells: list[str], header: list[str]) -> None:
        super()._check_cells(cells, header)
        if cells[0] or not dict(zip(header, cells, strict=False)).get(RESUME_COLUMN):
            try:
                int(cells[0]), float(cells[1])
            except ValueError:
                raise ValueError("does not start with two numbers") from None


def _parse(cell: str) -> Any:
    for number in (int, float):
        with contextlib.suppress(ValueError):
            return number(cell)
    return {"True": True, "False": False}.get(cell, unescape_cell(cell))
