"""Numbers as programs and spreadsheets spell them."""

import itertools
import re
from collections.abc import Sequence

import numpy as np

_MISSING = frozenset({"", "-", "na", "n/a", "#n/a", "none", "null"})
_GROUP_MARKS = " '\u2019\u00a0\u202f"
_CELLS_OF_EVIDENCE = 1_000


def _grammar(decimal: str, group: str) -> re.Pattern[str]:
    whole = rf"[1-9]\d{{0,2}}(?:[{group}{_GROUP_MARKS}]\d{{3}})+|\d+"
    finite = rf"(?:(?:{whole})(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:e[+-]?\d+)?"
    return re.compile(rf"[+-]?(?:{finite}|nan|inf|infinity)", re.IGNORECASE)


_GRAMMARS = {".": _grammar(".", ","), ",": _grammar(",", ".")}
_TO_PYTHON = {
    ".": str.maketrans("", "", "," + _GROUP_MARKS),
    ",": str.maketrans(",", ".", "." + _GROUP_MARKS),
}


def is_missing(cell: str) -> bool:
    """Whether a cell is empty, or holds one of the usual words for that."""
    return cell.strip().casefold() in _MISSING


def is_number(cell: str) -> bool:
    """Whether a cell is a number under either decimal mark."""
    return any(parse_number(cell, decimal) is not None for decimal in _GRAMMARS)


def parse_number(cell: str, decimal: str) -> float | None:
    """Returns the number in a cell whose decimal mark is `decimal`, or None if there is none."""
    cell = cell.strip().replace("\u2212", "-")
    if not _GRAMMARS[decimal].fullmatch(cell):
        return None
    return float(cell.translate(_TO_PYTHON[decimal]))


def parse_plain_numbers(cells: Sequence[str], decimal: str) -> np.ndarray | None:
    """The fast path of `parse_number`: float64 `[N]`, or None if any cell needs more care."""
    text = "".join(cells)
    if "_" in text or (decimal == "," and "." in text):  # `float` would accept these.
        return None
    if decimal == ",":
        cells = [cell.replace(",", ".") for cell in cells]
    try:
        return np.fromiter(map(float, cells), np.float64, len(cells))
    except ValueError:
        return None


def decimal_evidence(cells: Sequence[str]) -> tuple[str | None, int | None]:
    """Looks at the start of a column for its decimal mark.

    Returns the mark of the first cell that is a number under one mark only, such as 0.5 or 0,5,
    and the index of the first cell before it that is a number under both, such as 1,234.
    """
    text = "".join(cells)
    if "." not in text and "," not in text:
        return None, None
    ambiguous = None
    marked = ((row, cell) for row, cell in enumerate(cells) if "." in cell or "," in cell)
    for row, cell in itertools.islice(marked, _CELLS_OF_EVIDENCE):
        marks = [mark for mark in _GRAMMARS if parse_number(cell, mark) is not None]
        if len(marks) == 1:
            return marks[0], ambiguous
        if marks and ambiguous is None:
            ambiguous = row
    return None, ambiguous
