"""Every sampled reward and its input, as the rows of a CSV file."""

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tfmetrics.report import lineage
from tfmetrics.report.lineage import Position
from tfmetrics.report.rewindable_log import RewindableLog
from tfmetrics_logs.log_format import RESUME_COLUMN, escape_cell, unescape_cell

_COLUMNS = ("caseid", "reward")


class SampleLog(RewindableLog):
    """Appends rows of `caseid,reward,<inputs>`, numbered on from the last that stands.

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
        super().__init__(path, columns, "caseid", can_widen=names is None)
        self._recall = recall
        self._resumed_from = 0

    def write(self, rewards: Sequence[float], inputs: Sequence[list[Any]]) -> None:
        """Writes one or more samples, all of them or none."""
        lineage.note_feeding(self)
        with self._writing() as file:
            columns = [c for c in self._header or self._leading_columns if c != RESUME_COLUMN]
            if not self._header and self._can_widen:
                columns += [f"x{i + 1}" for i in range(len(inputs[0]))]
            rows = [
                [case, reward, *(escape_cell(x) if isinstance(x, str) else x for x in values)]
                for case, (reward, values) in enumerate(
                    zip(rewards, inputs, strict=True), self._step + 1
                )
            ]
            if misfit := next((row for row in rows if len(row) != len(columns)), None):
                raise ValueError(
                    f"inputs gave {misfit[2:]}, but {self.path} has the input columns "
                    f"{columns[2:]}."
                )
            self._add_rows(file, dict(zip(columns, zip(*rows, strict=True), strict=True)))
            self._step += len(rows)

    def go_on_from(self, step: int) -> None:
        self._step = self._resumed_from = step

    def start_afresh(self, start: Position, is_retry: bool) -> None:
        if not is_retry:  # The samples of another run are there to be continued.
            return
        if self.position() == start:
            self.go_on_from(self._resumed_from)
        super().start_afresh(Position(self._resumed_from, start.rows), is_retry)

    def _check_lines(self, lines: Iterator[str]) -> None:
        self._step = 0
        super()._check_lines(lines)

    def _check_row(self, row: list[str], header: list[str], line_number: int) -> None:
        super()._check_row(row, header, line_number)
        cells = dict(zip(header, row, strict=False))
        resumed_from = cells.pop(RESUME_COLUMN, "")
        case, reward, *inputs = cells.values()
        try:
            if resumed_from and not case:
                self._step = int(resumed_from)
                return
            self._step, value = max(self._step, int(case)), float(reward)
        except ValueError:
            raise ValueError(f"line {line_number} does not start with two numbers") from None
        self._recall(value, [_parse(cell) for cell in inputs])


def _parse(cell: str) -> Any:
    for number in (int, float):
        with contextlib.suppress(ValueError):
            return number(cell)
    return {"True": True, "False": False}.get(cell, unescape_cell(cell))
