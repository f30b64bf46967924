"""Reads delimited text into a table."""

import collections
import csv
from collections.abc import Iterable, Iterator

import numpy as np

from tfmetrics_logs import log_format
from tfmetrics_logs.readers import numerals
from tfmetrics_logs.readers.csv_header import Header, split_rows
from tfmetrics_logs.readers.table import CUT_SHORT, Column, Table

_CELLS_PER_BATCH = 100_000


class CsvReader:
    """Adds the rows below a header to a table, over any number of calls."""

    def __init__(self, table: Table, header: Header) -> None:
        self._table = table
        self._header = header
        self._names = _column_names(header, table)
        self._lines_read = header.last_line
        self._decimals: dict[str, str] = {}
        self._warned_of_short_row = False
        table.columns.update({name: Column() for name in self._names})
        self._version = table.find("format_version")
        self._category = table.find("category") if self._version else None

    def read(self, lines: Iterable[str]) -> None:
        """Adds the next whole lines."""
        # One flat list of cells, because a list for each row keeps the garbage collector busy.
        line_numbers: list[int] = []
        cells: list[str] = []
        for line, row in self._rows(lines):
            line_numbers.append(line)
            cells += row
            if len(cells) >= _CELLS_PER_BATCH:
                self._add(np.array(line_numbers), cells)
                line_numbers, cells = [], []
        if cells:
            self._add(np.array(line_numbers), cells)

    def read_unfinished(self, text: str) -> None:
        """Adds or skips a last line that has no line end. Its last number may have lost digits."""
        line = self._lines_read + 1
        cells = next(split_rows([text[: csv.field_size_limit() - 1]], self._header.delimiter))
        # The programs whose formats we know end every line, and write commas.
        from_program = self._table.kind != "plain" and self._header.delimiter == ","
        ends_in_number = numerals.is_number(cells[-1])
        expects_number = self._table.columns[self._names[-1]].number_count > 0
        broken_number = expects_number and not (ends_in_number or numerals.is_missing(cells[-1]))
        if from_program or broken_number or len(cells) < len(self._names):
            return self._table.warn(line, CUT_SHORT)
        self.read([text])
        if ends_in_number:
            self._table.warn(
                line, "the last line has no line end. It counts, but may be cut short."
            )

    def _rows(self, lines: Iterable[str]) -> Iterator[tuple[int, list[str]]]:
        start, width, header = self._lines_read, len(self._names), self._header.cells
        reader = split_rows(lines, self._header.delimiter)
        try:
            for cells in reader:
                line, self._lines_read = self._lines_read + 1, start + reader.line_num
                # An open quote swallows the lines below it, and the file's last line end.
                if cells and cells[-1].endswith("\n") and self._lines_read > line:
                    raise self._table.error(line, "a quote is never closed.")
                if cells == header or not "".join(cells).strip():
                    continue
                if len(cells) == width:
                    yield line, cells
                elif not cells[0].startswith("#"):
                    yield line, self._fit(cells, line)
        except csv.Error as error:
            raise self._table.error(
                self._lines_read + 1, f"{error}. Is a quote left open?"
            ) from None

    def _fit(self, cells: list[str], line: int) -> list[str]:
        width = len(self._names)
        fault = f"{len(cells)} cells under a header of {width}"
        if "".join(cells[width:]).strip():
            raise self._table.error(
                line, f"{fault}. Quote a cell that holds {self._header.delimiter!r}."
            )
        if "".join(self._header.cells[len(cells) :]).strip() and not self._warned_of_short_row:
            self._warned_of_short_row = True
            self._table.warn(line, f"{fault}. In such rows the last cells count as empty.")
        return (cells + [""] * width)[:width]

    def _add(self, lines: np.ndarray, row_by_row: list[str]) -> None:
        columns = {name: row_by_row[i :: len(self._names)] for i, name in enumerate(self._names)}
        if self._version:
            versions = columns[self._version]
            for cell in filter(str.strip, dict.fromkeys(versions)):
                self._table.check_version(cell, lines[versions.index(cell)])
        if self._category:
            for line, cell in zip(lines.tolist(), columns.pop(self._category), strict=True):
                self._table.category_lines[log_format.unescape_cell(cell.strip())].append(line)
        self._learn_decimal_marks(lines, columns)
        for name, cells in columns.items():
            self._table.columns[name].add_cells(lines, cells, self._decimals.get(name, "."))

    def _learn_decimal_marks(self, lines: np.ndarray, columns: dict[str, list[str]]) -> None:
        """Settles each column's mark. One whose cells could have either follows the others."""
        unsettled = {}
        for name, cells in columns.items():
            if name not in self._decimals:
                mark, ambiguous_row = numerals.decimal_evidence(cells)
                if mark:
                    self._decimals[name] = mark
                elif ambiguous_row is not None:
                    unsettled[name] = ambiguous_row
        marks = set(self._decimals.values())
        if self._header.delimiter == "," and "." in marks:
            marks = {"."}  # Here a quoted "64,64" is a list, not a number.
            self._decimals = dict.fromkeys(self._decimals, ".")
        for name, row in unsettled.items():
            cell = columns[name][row]
            # Without evidence, only the mark that goes with the delimiter is taken for decimals.
            usual = {"," if self._header.delimiter == ";" else "."} & set(cell)
            if len(marks or usual) != 1:
                raise self._table.error(
                    lines[row],
                    f"the mark in {cell!r} may be for decimals or for thousands. "
                    "Save the file with decimal points and no thousands separators.",
                )
            (self._decimals[name],) = marks or usual


def _column_names(header: Header, table: Table) -> list[str]:
    names = [cell.strip() or f"column {i + 1}" for i, cell in enumerate(header.cells)]
    repeated = [name for name, count in collections.Counter(names).items() if count > 1]
    if repeated:
        raise table.error(header.first_line, f"two columns are named {repeated[0]!r}.")
    return names
