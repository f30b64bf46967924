"""Sparse columns of numbers, which the CSV and JSONL readers fill."""

import collections
import itertools
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tfmetrics_logs import log_format
from tfmetrics_logs.readers import numerals
from tfmetrics_logs.series import canonical

CUT_SHORT = "skipped the last line, which has no line end and may be cut short."


class Column:
    """Numbers, each with the line it stands on. The line identifies its row."""

    def __init__(self) -> None:
        self.number_count = 0
        self.text_count = 0
        self.first_text = (0, "")  # Its line, and the cell.
        self._chunks = [(np.empty(0, np.int64), np.empty(0))]

    def add_numbers(self, lines: np.ndarray, values: np.ndarray) -> None:
        """Appends float64 `[N]` values that stand on the int64 `[N]` lines."""
        self._chunks.append((lines, values))
        self.number_count += len(values)

    def add_cells(self, lines: np.ndarray, cells: Sequence[str], decimal: str = ".") -> None:
        """Appends the numbers among the cells, skips the empty ones and counts the rest as text."""
        if not all(cells):
            lines = lines[np.fromiter(map(bool, cells), bool, len(cells))]
            cells = list(filter(None, cells))
        values = numerals.parse_plain_numbers(cells, decimal)
        if values is not None:
            return self.add_numbers(lines, values)
        parsed = {cell: numerals.parse_number(cell, decimal) for cell in set(cells)}
        is_number = [parsed[cell] is not None for cell in cells]
        numbers = [parsed[cell] for cell in itertools.compress(cells, is_number)]
        self.add_numbers(lines[is_number], np.array(numbers, np.float64))
        texts = {cell for cell in parsed if parsed[cell] is None and not numerals.is_missing(cell)}
        is_text = [cell in texts for cell in cells]
        if texts and not self.text_count:
            first = is_text.index(True)
            self.first_text = (lines[first], cells[first])
        self.text_count += sum(is_text)

    def arrays(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns the ascending int64 `[N]` lines and their float64 `[N]` values."""
        if len(self._chunks) > 1:
            lines, values = zip(*self._chunks, strict=True)
            self._chunks = [(np.concatenate(lines), np.concatenate(values))]
        return self._chunks[0]

    def at(self, lines: np.ndarray) -> np.ndarray:
        """Returns float64 `[N]`: the values on those lines, NaN where there is none."""
        own_lines, values = self.arrays()
        if np.array_equal(own_lines, lines):
            return values
        if not len(values):
            return np.full(len(lines), np.nan)
        nearest = np.searchsorted(own_lines, lines).clip(max=len(values) - 1)
        return np.where(own_lines[nearest] == lines, values[nearest], np.nan)


class Table:
    """The columns of one file, under the names that the file gives them."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.title = ""  # The text above a CSV's header.
        self.columns: dict[str, Column] = collections.defaultdict(Column)
        self.category_lines: dict[str, list[int]] = collections.defaultdict(list)

    def find(self, *names: str) -> str | None:
        """Returns the first of these canonical names that a column has, as the file spells it."""
        spellings = {canonical(column): column for column in reversed(self.columns)}
        return next((spellings[name] for name in names if name in spellings), None)

    @property
    def kind(self) -> str:
        """One of "reports" and "episodes" (ours), "monitor" and "progress" (SB3's) and "plain"."""
        if self.find("format_version"):
            is_episode_log = self.find("environment") and not self.find("category")
            return "episodes" if is_episode_log else "reports"
        if all(map(self.find, "rlt")) and ("t_start" in self.title or len(self.columns) == 3):
            return "monitor"
        return "progress" if self.find("time/total_timesteps") else "plain"

    def numeric_columns(self) -> dict[str, Column]:
        """Returns the columns that hold numbers. Stray text among numbers is an error."""
        numeric = {}
        for name, column in self.columns.items():
            line, cell = column.first_text
            reason = "has another decimal mark" if numerals.is_number(cell) else "is not a number"
            fault = f"{cell[:40]!r} in column {name!r} {reason}"
            if column.number_count and not column.text_count:
                numeric[name] = column
            elif column.number_count >= column.text_count > 0:
                raise self.error(line, f"{fault}. Correct the cell, or empty it.")
            elif column.number_count or numerals.is_number(cell):
                self.warn(line, f"{fault}; the column is left out as text.")
        return numeric

    def check_version(self, version: str, line: int) -> None:
        """Refuses a row of one of our logs that this release cannot be sure to understand."""
        number = numerals.parse_number(version.replace(",", "."), ".")
        if number is None:
            raise self.error(line, f"{version[:40]!r} is not a format_version.")
        if number != log_format.FORMAT_VERSION:
            raise self.error(
                line,
                f"the format_version is {number:g}, and this tfmetrics reads version "
                f"{log_format.FORMAT_VERSION}. A newer log needs a newer tfmetrics.",
            )

    def error(self, line: int, message: str) -> ValueError:
        """Returns an error that names the file and the line."""
        return ValueError(f"{self.path}, line {line}: {message}")

    def warn(self, line: int, message: str) -> None:
        """Warns, naming the file and the line."""
        warnings.warn(f"{self.path}, line {line}: {message}", stacklevel=2)
