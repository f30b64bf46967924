"""Finds a CSV's delimiter and header in its first lines."""

import contextlib
import csv
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from tfmetrics_logs.files import log_format
from tfmetrics_logs.read import numerals

_DELIMITERS = "\t;|,"


class Header(NamedTuple):
    delimiter: str
    cells: list[str]
    text: str
    first_line: int
    last_line: int  # A quoted name may hold line ends.


def split_rows(lines: Iterable[str], delimiter: str) -> Any:
    """Returns a `csv.reader` of lines that lack their line ends."""
    return csv.reader((line + "\n" for line in lines), delimiter=delimiter, skipinitialspace=True)


def is_as_we_write(header: str) -> bool:
    """Whether a line starts as our writers do, whose keys may be any text, even a number."""
    return any(
        f"{header},".startswith(",".join(names) + ",")
        for names in log_format.LEADING_COLUMNS.values()
    )


def find_header(lines: Sequence[str]) -> Header | None:
    """Returns the row, under any delimiter, that puts a name over the most columns of numbers."""
    if lines and is_as_we_write(lines[0]):
        with contextlib.suppress(csv.Error):
            return Header(",", next(reader := split_rows(lines, ",")), lines[0], 1, reader.line_num)
    found = [result for delimiter in _DELIMITERS if (result := _best_row(lines, delimiter))]
    if not found:
        return None
    return max(found, key=lambda result: (result[0], len(result[1].cells)))[1]


def _best_row(lines: Sequence[str], delimiter: str) -> tuple[int, Header] | None:
    reader = split_rows(lines, delimiter)
    rows, previous_line = [], 0
    try:
        for cells in reader:
            if "".join(cells).strip():
                text = lines[previous_line]
                rows.append(Header(delimiter, cells, text, previous_line + 1, reader.line_num))
            previous_line = reader.line_num
    except csv.Error:
        pass  # The rows so far still tell. If this delimiter wins, reading reports the line.

    numbers = [
        {i for i, cell in enumerate(row.cells) if numerals.decimal_marks(cell)} for row in rows
    ]
    numeric = set().union(*numbers)
    best = None
    for index, row in enumerate(rows):
        filled = {i for i, cell in enumerate(row.cells) if not numerals.is_missing(cell)}
        texts = filled - numbers[index]
        if numeric and numbers[index] == numeric and (len(numeric) > 1 or not texts):
            break  # A full row of data: the header is above it, or there is none.
        named = len(texts & set().union(*numbers[index + 1 :]))
        # Of two rows that name as many, the upper is a title, unless the lower only repeats it.
        if named and (not best or (named >= best[0] and row.cells != best[1].cells)):
            best = (named, row)
        elif best and numbers[index] and named == 0:
            break
    return best
