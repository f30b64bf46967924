"""Finds the delimiter and the header of a CSV, and reads the rows into a table with Arrow."""

import collections
import contextlib
import csv
import functools
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tfmetrics_logs.files import log_format
from tfmetrics_logs.read import numerals
from tfmetrics_logs.read.parsers.growing import BLOCK_BYTES, MAX_LINE_CHARACTERS
from tfmetrics_logs.read.table import CUT_SHORT, LogTable

_DELIMITERS = "\t;|,"
_UNNAMED = {2: ["step", "value"], 3: ["epoch", "step", "value"]}  # By the number of columns.
_ALIGN = "Give every row one cell for each name, and the header a line of its own."


class HeaderRow(NamedTuple):
    delimiter: str
    cells: list[str]
    text: str
    first_line: int
    last_line: int  # A quoted name may hold line ends.


def find_header(lines: Sequence[str]) -> HeaderRow | None:
    """Returns the row, under any delimiter, that puts a name over the most columns of numbers."""
    if lines and _is_as_we_write(lines[0]) and (rows := _rows(lines, ",")):
        return rows[0]
    found = filter(None, (_best_row(_rows(lines, delimiter)) for delimiter in _DELIMITERS))
    best = max(found, key=lambda best: (best[0], len(best[1].cells)), default=(0, None))[1]
    return best or _implied_header(lines)


def _implied_header(lines: Sequence[str]) -> HeaderRow | None:
    """Names the columns of a table of nothing but numbers, if it is one of the `_UNNAMED` shapes.

    Its counters must be whole numbers that rise, the steps no lower than the epochs.
    """
    bare = (line.replace('"', "").rstrip(_DELIMITERS).strip() for line in lines)
    filled = [line for line in bare if line and not line.startswith("#")]
    for delimiter in _DELIMITERS + " " if len(filled) > 1 else ():
        rows = [line.split(delimiter.strip(" ") or None) for line in filled]
        names = _UNNAMED.get(len(rows[0]), [])
        if all(len(row) == len(names) and numerals.is_number(row[-1]) for row in rows):
            with contextlib.suppress(ValueError):
                counts = np.array([row[:-1] for row in rows], float)
                rise = (np.diff(counts, axis=0) > 0).all() and (np.diff(counts) >= 0).all()
                if rise and not (counts % 1).any():
                    return HeaderRow(delimiter, names, delimiter.join(names), 1, 0)
    return None


def _is_as_we_write(header: str) -> bool:
    """Whether a line starts as our writers do, whose keys may be any text, even a number."""
    starts = tuple(",".join(names) + "," for names in log_format.LEADING_COLUMNS.values())
    return f"{header},".startswith(starts)


def _rows(lines: Sequence[str], delimiter: str) -> list[HeaderRow]:
    """Returns the rows that are not blank, of lines that lack their line ends."""
    reader = csv.reader((line + "\n" for line in lines), delimiter=delimiter, skipinitialspace=True)
    rows, above = [], 0
    # The rows above a fault still tell. If this delimiter wins, reading reports the line.
    with contextlib.suppress(csv.Error):
        for cells in reader:
            if "".join(cells).strip():
                rows.append(HeaderRow(delimiter, cells, lines[above], above + 1, reader.line_num))
            above = reader.line_num
    return rows


def _best_row(rows: Sequence[HeaderRow]) -> tuple[int, HeaderRow] | None:
    """Returns the likeliest header, after the number of numeric columns that it names."""
    numbers = [{i for i, cell in enumerate(row.cells) if numerals.is_number(cell)} for row in rows]
    numeric = set().union(*numbers)
    best = None
    for index, row in enumerate(rows):
        filled = {i for i, cell in enumerate(row.cells) if not numerals.is_missing(cell)}
        texts = filled - numbers[index]
        if numeric and numbers[index] == numeric and (len(numeric) > 1 or not texts):
            break  # A full row of data: the header is above it, or there is none.
        is_faulty_data = 0 in numbers[index] and len(numbers[index]) >= len(texts)
        named = 0 if is_faulty_data else len(texts & set().union(*numbers[index + 1 :]))
        # Of two rows that name as many, the upper is a title, unless the lower only repeats it.
        if named and (not best or (named >= best[0] and row.cells != best[1].cells)):
            best = (named, row)
        elif best and numbers[index] and named == 0:
            break
    return best


def _refuse(faults: list[pyarrow.csv.InvalidRow], row: pyarrow.csv.InvalidRow) -> str:
    faults.append(row)
    return "error"


class CsvParser:
    """Adds the rows below a header to a table, over any number of calls."""

    def __init__(self, table: LogTable, header: HeaderRow) -> None:
        self._table, self._delimiter, self._header = table, header.delimiter, header.text
        table.is_verbatim = _is_as_we_write(header.text)
        cells = [cell if table.is_verbatim else cell.strip() for cell in header.cells]
        while not cells[-1]:
            cells.pop()
        self._names = [cell or f"column {i + 1}" for i, cell in enumerate(cells)]
        # The first column of pandas has no name. Values under any other gap are misaligned.
        self._gaps = [n for n, cell in zip(self._names[1:], cells[1:], strict=True) if not cell]
        name, count = collections.Counter(self._names).most_common(1)[0]
        if count > 1:
            raise table.error(header.first_line, f"two columns are named {name!r}. Rename one.")
        self._decimals: dict[str, str] = {}
        self._held = ""  # Lines that end within quotes.
        table.declare(self._names)

    def read(self, text: str, first: int) -> int:
        """Adds complete lines, numbered from `first`. Returns the number of lines."""
        held, text, self._held = self._held.count("\n"), self._held + text, ""
        first, count = first - held, text.count("\n") if '"' in text else 0
        if count and text.count('"') % 2 and self._open_quote(text, first, final=False):
            self._held = text
            return count - held
        columns = dict(zip(self._names, self._parse(text, first), strict=True))
        lines = pd.RangeIndex(first, first + len(columns[self._names[0]]))
        if len(lines) < count:  # Some cells span lines.
            texts = (cells.cast(pa.string()) for cells in columns.values())
            spans = sum(pc.count_substring(c, "\n").fill_null(0).to_numpy() for c in texts)
            lines = lines + (np.cumsum(spans) - spans)
        self._learn_decimal_marks(lines, columns)
        for name, cells in columns.items():
            self._table.add(name, lines, cells, self._decimals.get(name, "."))
        if slipped := [name for name in self._gaps if self._table.numbers[name]]:
            line = self._table.column(slipped[0]).index[0]
            raise self._table.error(line, f"{slipped[0]} has numbers but no name. {_ALIGN}")
        return (count or len(lines)) - held

    def finish(self, text: str, line: int) -> None:
        """Adds a last line that has no line end, unless it shows that it was cut."""
        if text.strip() and not self._held and self._is_cut(text):
            self._table.note(line, CUT_SHORT)
        elif text.strip():
            line += self.read(text + "\n", line)
        self._open_quote(self._held, line - self._held.count("\n"), final=True)

    def _is_cut(self, text: str) -> bool:
        line = text.strip("\0")[: csv.field_size_limit() - 1] + "\n"
        cells = next(csv.reader([line], delimiter=self._delimiter, skipinitialspace=True))
        last, name = cells[-1], self._names[-1]
        is_complete = numerals.is_number(last) or numerals.is_missing(last)
        if self._table.is_verbatim and self._table.kind != "samples":
            is_complete = not last  # We end every line, so this number may lack digits.
        elif len(self._table.column(name)) == self._table.flag_counts[name]:
            is_complete = "\n" not in last
        return len(cells) < len(self._names) or "\0" in text or not is_complete

    def _open_quote(self, text: str, first: int, final: bool) -> bool:
        """Whether the text ends within a quoted cell that may yet be closed."""
        quote = re.search(f'(?<![^{self._delimiter}\n]) *"[^"]*(?:""[^"]*)*\\Z', text)
        if quote and (final or len(quote[0]) > MAX_LINE_CHARACTERS):
            line = first + text.count("\n", 0, quote.start())
            raise self._table.error(line, "a quote is never closed.")
        return bool(quote)

    def _parse(self, text: str, first: int) -> list[pa.Array]:
        """Returns each column's cells, one for each row. A blank line is a row of nulls."""
        if self._delimiter == " ":  # Drops comments, and the spaces that align columns.
            text = re.sub(r"(?m)^ *#.*|^ +| +$|(?<= ) +", "", text)
        types = {name: self._usual_type(name) for name in self._names}
        is_strict = any(map(pa.types.is_primitive, types.values()))  # It fails at a second header.
        if not ('"' in text and ' "' in text) and (is_strict or self._header + "\n" not in text):
            # Arrow is cancelled by a signal, whose handler may let the program go on.
            with contextlib.suppress(pa.ArrowInvalid, pa.ArrowCancelled):
                return self._arrow(text, types)
        faults: list[pyarrow.csv.InvalidRow] = []
        try:
            return self._arrow(self._tidied(text), dict.fromkeys(self._names, pa.string()), faults)
        except pa.ArrowCancelled:
            return self._parse(text, first)
        except pa.ArrowInvalid as error:
            if not faults:
                raise self._table.error(first, f"{error}.") from None
            row = faults[0]
            fault = f"{row.actual_columns} cells under a header of {row.expected_columns}."
            remedy = f"Quote a cell that holds {self._delimiter!r}."
            raise self._table.error(first + row.number - 1, f"{fault} {_ALIGN} {remedy}") from None

    def _arrow(
        self,
        text: str,
        types: dict[str, pa.DataType],
        faults: list[pyarrow.csv.InvalidRow] | None = None,
    ) -> list[pa.Array]:
        data, is_quick = text.encode(), faults is None  # Only a single thread can number a fault.
        block_size = BLOCK_BYTES // 8 if is_quick else len(data) + 1
        cells = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(
                use_threads=is_quick, block_size=block_size, column_names=self._names
            ),
            pyarrow.csv.ParseOptions(
                delimiter=self._delimiter,
                newlines_in_values='"' in text,
                ignore_empty_lines=False,
                invalid_row_handler=None if faults is None else functools.partial(_refuse, faults),
            ),
            pyarrow.csv.ConvertOptions(
                column_types=types, null_values=[""], strings_can_be_null=True
            ),
        )
        return [column.combine_chunks() for column in cells.columns]

    def _tidied(self, text: str) -> str:
        """Empties comments and repeated headers, and drops padding and surplus delimiters."""
        mark, marks = re.escape(self._delimiter), len(self._names) - 1
        comment = f"#(?!(?:[^{mark}\n]*{mark}){{{marks}}}).*"
        text = re.sub(f"(?m)^(?:{re.escape(self._header)}|{comment}|[{mark} \t]+)$", "", text)
        if ' "' in text and not self._table.is_verbatim:
            text = re.sub(f'(?<![^{mark}\n]) +"', '"', text)
        cell = f'[^{mark}"\n]*(?:"[^"]*"[^{mark}"\n]*)*'
        return re.sub(f'(?m)^((?:{cell}{mark}){{{marks}}}{cell}){mark}[{mark} "]*$', r"\1", text)

    def _usual_type(self, name: str) -> pa.DataType:
        """A column that has held plain numbers so far is parsed at once, which is faster."""
        table, decimal = self._table, self._decimals.get(name)
        if table.roles.get(name) == "format_version":
            return pa.int64()
        if table.flag_counts[name] or name in table.texts:
            return pa.dictionary(pa.int32(), pa.string())
        if not table.numbers[name] or decimal == "," or table.is_label(name):
            return pa.string()
        return pa.float64() if decimal else pa.int64()

    def _learn_decimal_marks(self, lines: pd.Index, columns: dict[str, pa.Array]) -> None:
        """Settles each column's mark. One whose cells could have either follows the others."""
        unsettled = {}
        for name, cells in columns.items():
            is_open = name not in self._decimals and name not in self._table.roles
            if is_open and cells.type == pa.string():
                mark, ambiguous_row = numerals.decimal_evidence(cells)
                if mark:
                    self._decimals[name] = mark
                elif ambiguous_row is not None:
                    unsettled[name] = ambiguous_row
        marks = set(self._decimals.values())
        if self._delimiter == "," and "." in marks:
            marks = {"."}  # Here a quoted "64,64" is a list, not a number.
            self._decimals = dict.fromkeys(self._decimals, ".")
        for name, row in unsettled.items():
            cell = columns[name][row].as_py()
            # Without evidence, only the mark that goes with the delimiter is taken for decimals.
            usual = {"," if self._delimiter == ";" else "."} & set(cell)
            if len(marks or usual) != 1:
                raise self._table.error(
                    lines[row],
                    f"the mark in {cell!r} may be for decimals or for thousands. "
                    "Save the file with decimal points and no thousands separators.",
                )
            (self._decimals[name],) = marks or usual
