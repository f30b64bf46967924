"""Reads delimited text into a table."""

import collections
import contextlib
import csv
from collections.abc import Iterator

import pandas as pd
import pyarrow as pa
import pyarrow.csv

from tfmetrics_logs.read.parsers import numerals
from tfmetrics_logs.read.parsers.csv_header import Header, split_rows
from tfmetrics_logs.read.parsers.files import ARROW_BLOCK_BYTES, Lines
from tfmetrics_logs.read.parsers.table import CUT_SHORT, Table


class CsvReader:
    """Adds the rows below a header to a table, over any number of calls."""

    def __init__(self, table: Table, header: Header) -> None:
        self._table = table
        self._header = header
        self._names = _column_names(header, table)
        self._decimals: dict[str, str] = {}
        self._open_row: list[str] = []  # The lines of a row whose quote has yet to be closed.
        self._warned_of_short_row = False
        table.declare(self._names)

    def read(self, lines: Lines) -> None:
        numbers, columns = pd.RangeIndex(lines.numbers), self._regular_columns(lines)
        if columns is None:
            if not (rows := dict(self._rows(lines))):
                return
            numbers = pd.Index(list(rows))
            columns = [pa.array(cells, pa.string()) for cells in zip(*rows.values(), strict=True)]
        named = dict(zip(self._names, columns, strict=True))
        data = {name: cells for name, cells in named.items() if name not in self._table.roles}
        self._learn_decimal_marks(numbers, data)
        for name, cells in named.items():
            self._table.add(name, numbers, cells, self._decimals.get(name, "."))

    def finish(self, text: str, line: int) -> None:
        """Adds or skips a last line that has no line end. Its last number may have lost digits."""
        last = Lines(text + "\n", range(line, line + 1))
        if self._open_row:
            self.read(last)
        elif text.strip():
            self._read_unless_cut(last)
        if self._open_row:
            raise self._table.error(line + 1 - len(self._open_row), "a quote is never closed.")

    def _read_unless_cut(self, last: Lines) -> None:
        (line,), delimiter = last.numbers, self._header.delimiter
        # The programs whose formats we know end every line, and write commas.
        if "\0" in last.text or (self._table.kind not in ("plain", "samples") and delimiter == ","):
            return self._table.warn(line, CUT_SHORT)
        cells = next(split_rows([last.text[:-1][: csv.field_size_limit() - 1]], delimiter))
        ends_in_number = numerals.decimal_marks(cells[-1])
        column = self._table.columns[self._names[-1]]
        expects_number = len(column.values) > column.flag_count
        broken_number = expects_number and not (ends_in_number or numerals.is_missing(cells[-1]))
        if broken_number or len(cells) < len(self._names) or "\n" in cells[-1]:
            return self._table.warn(line, CUT_SHORT)
        self.read(last)
        if ends_in_number:
            message = "the last line has no line end. It counts, but may be cut short."
            self._table.warn(line, message)

    def _regular_columns(self, lines: Lines) -> list[pa.Array] | None:
        """Returns the cells, by Arrow, if every line is one full row."""
        text = lines.text
        doubtful_quotes = '"' in text and (text.count('"') % 2 or ' "' in text)
        if self._open_row or doubtful_quotes or self._header.text + "\n" in text:
            return None
        expected = {name: self._expected_type(name) for name in self._names}
        for types in (expected, dict.fromkeys(self._names, pa.string())):
            # Arrow is cancelled by a signal, whose handler may let the program go on.
            with contextlib.suppress(pa.ArrowInvalid, pa.ArrowCancelled):
                cells = pyarrow.csv.read_csv(
                    pa.BufferReader(text.encode()),
                    pyarrow.csv.ReadOptions(block_size=ARROW_BLOCK_BYTES, column_names=self._names),
                    pyarrow.csv.ParseOptions(
                        delimiter=self._header.delimiter,
                        newlines_in_values='"' in text,
                        ignore_empty_lines=False,
                    ),
                    pyarrow.csv.ConvertOptions(
                        column_types=types, null_values=[""], strings_can_be_null=True
                    ),
                )
                if cells.num_rows == len(lines.numbers):
                    return [column.combine_chunks() for column in cells.columns]
        return None

    def _expected_type(self, name: str) -> pa.DataType:
        """A column that has held plain numbers so far is parsed at once, which is faster."""
        column, decimal = self._table.columns[name], self._decimals.get(name)
        if name in self._table.roles:
            return pa.int64() if self._table.roles[name] == "format_version" else pa.string()
        is_plain = len(column.values) and not (column.text_count or column.flag_count)
        if not is_plain or decimal == "," or self._table.keeps_text:
            return pa.string()
        return pa.float64() if decimal else pa.int64()

    def _rows(self, lines: Lines) -> Iterator[tuple[int, list[str | None]]]:
        """Yields rows and their lines, past what Arrow would refuse or misnumber."""
        first = line = lines.numbers.start - len(self._open_row)
        # Only a quote that is still open swallows the blank line at the end.
        texts, self._open_row = [*self._open_row, *lines.text.split("\n")], []
        reader = split_rows(texts, self._header.delimiter)
        try:
            for cells in reader:
                if reader.line_num == len(texts):
                    self._open_row = texts[line - first : -1]
                elif cells != self._header.cells and "".join(cells).strip():
                    is_comment = len(cells) != len(self._names) and cells[0].startswith("#")
                    if not is_comment:
                        yield line, [cell or None for cell in self._fit(cells, line)]
                line = first + reader.line_num
        except csv.Error as error:
            raise self._table.error(line, f"{error}. Is a quote left open?") from None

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

    def _learn_decimal_marks(self, lines: pd.Index, columns: dict[str, pa.Array]) -> None:
        """Settles each column's mark. One whose cells could have either follows the others."""
        unsettled = {}
        for name, cells in columns.items():
            if name not in self._decimals and cells.type == pa.string():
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
            cell = columns[name][row].as_py()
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
    cells = [cell if table.is_verbatim else cell.strip() for cell in header.cells]
    names = [cell or f"column {i + 1}" for i, cell in enumerate(cells)]
    repeated = [name for name, count in collections.Counter(names).items() if count > 1]
    if repeated:
        raise table.error(header.first_line, f"two columns are named {repeated[0]!r}.")
    return names
