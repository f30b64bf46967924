"""The rows of a log, whatever its format."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from tfmetrics_logs.files.append_file import blocks_of

Span = tuple[int, int]  # Two offsets in a file.


class Row(NamedTuple):
    """A report, an episode, a sample or, without a step, a property.

    Its format says what `content` is. A row that was read has the offsets of its bytes.
    """

    category: str
    step: int | None
    content: Any
    start: int = 0
    end: int = 0


class Format(Protocol):
    """How rows lie in a file, which is a header, perhaps an empty one, and then rows."""

    def repair(self, path: Path) -> None:
        """Leaves only whole rows in the file, or raises a ValueError if it is not this log."""

    def forwards(self, path: Path, start: int = 0) -> Iterator[Row]: ...

    def backwards(self, path: Path) -> Iterator[Row]: ...

    def append(self, path: Path, rows: Sequence[Row]) -> None:
        """Adds all of them or none. An empty file gets its header."""

    def identity(self, row: Row) -> object:
        """What tells a row from all others, and stays when its file is written again."""


def row_id(row: Row | None, format: Format) -> str | None:
    """What stands for the row in a checkpoint, and in the names of the files in `earlier/`."""
    return row and hashlib.blake2b(ascii(format.identity(row)).encode(), digest_size=8).hexdigest()


def excerpt(path: Path, format: Format, spans: Iterable[Span]) -> Iterator[bytes]:
    """The bytes of a file with the header of this one, and its rows between those offsets."""
    return blocks_of(path, [(0, next(format.forwards(path)).start), *spans])
