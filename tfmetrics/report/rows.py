"""The rows of a log, whatever its format."""

import collections
import hashlib
import itertools
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, Protocol


class Row(NamedTuple):
    """A report, an episode, a sample, or without a step, a property.

    Format 2 also has markers. A marker cancels its category's rows above it with a higher step.
    """

    category: str
    step: int | None
    content: Any
    is_marker: bool = False


Rows = Callable[[], Iterator[Row]]  # Each call reads them again, so that none are held in memory.


class Format(Protocol):
    def read(self, path: Path) -> Iterator[Row]: ...

    def encode(self, rows: Rows) -> Iterable[bytes]:
        """The bytes of a file with these rows."""

    def identity(self, row: Row) -> object:
        """What tells a row from all others, and stays when its file is written again."""

    def keys(self, row: Row) -> set[str] | None:
        """The keys of a report's stats. None if rows are not reports."""


class RowFile(NamedTuple):
    path: Path
    format: Format

    def rows(self, start: int = 0, stop: int | None = None) -> Iterator[Row]:
        return itertools.islice(self.format.read(self.path), start, stop)

    def name_at(self, count: int) -> str | None:
        """The name of row number `count`, counting from 1."""
        return name_of(next(self.rows(count - 1)), self.format) if count else None

    def count_to(self, name: str) -> int:
        """How many rows it has up to the last of that name; 0 if it has none."""
        numbered = enumerate(self.rows(), 1)
        return max((n for n, row in numbered if name_of(row, self.format) == name), default=0)


def name_of(row: Row, format: Format) -> str:
    return hashlib.blake2b(ascii(format.identity(row)).encode(), digest_size=8).hexdigest()


def picked(rows: Rows, is_wanted: Callable[[int], bool]) -> Rows:
    """The rows whose index is wanted."""
    return lambda: (row for index, row in enumerate(rows()) if is_wanted(index))


def apply_markers(rows: Iterable[Row], format: Format) -> tuple[set[int], set[int]]:
    """Returns the indices of the rows that markers cancel, and of the markers.

    A report is also cancelled if a later report, below a marker, has its step and all its keys.
    """
    abandoned, markers = set(), set()
    standing: dict[str, list[tuple[int, int, Any]]] = collections.defaultdict(list)
    at_marker: dict[str, list[tuple[int, int, Any]]] = {}
    for index, row in enumerate(rows):
        if row.step is None:
            continue
        if row.is_marker:
            markers.add(index)
            above = standing[row.category]
            abandoned |= {each[0] for each in above if each[1] > row.step}
            standing[row.category] = [each for each in above if each[1] <= row.step]
            at_marker[row.category] = [each for each in above if each[1] == row.step]
            continue
        keys = format.keys(row)
        for other, step, its_keys in at_marker.get(row.category, ()) if keys else ():
            if step == row.step and its_keys <= keys:
                abandoned.add(other)
        standing[row.category].append((index, row.step, keys))
    return abandoned, markers
