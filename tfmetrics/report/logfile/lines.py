"""What the formats with one row a line share: reading from either end, and repairing."""

import abc
import io
import itertools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from tfmetrics.report.logfile.rows import Row
from tfmetrics_logs.files.append_file import blocks_of, hidden_beside, set_aside
from tfmetrics_logs.files.log_format import FORMAT_VERSION

_BLOCK_BYTES = 2**16
_ROWS_TO_CHECK = 1000  # From the end, so that opening a long log is quick.
_ZEROS = bytes(16)

Line = tuple[int, bytes]  # Its offset, and its bytes.


class LineFormat(abc.ABC):
    """UTF-8 text, in which a file of ours begins with `first_bytes`."""

    def __init__(self, first_bytes: bytes) -> None:
        self._first_bytes = first_bytes

    def forwards(self, path: Path, start: int = 0) -> Iterator[Row]:
        return self._rows(path, self._records(_lines(path, start), 1))

    def backwards(self, path: Path) -> Iterator[Row]:
        return self._rows(path, self._records(_lines_backwards(path), -1))

    def repair(self, path: Path) -> None:
        """Sets aside a last line that a kill cut short, and lines with the zeros of a power cut."""
        if b"".join(blocks_of(path, [(0, len(_ZEROS))])) == _ZEROS:  # It had never been synced.
            set_aside(path, [(0, path.stat().st_size)], hidden_beside(path, "cut"))
        try:
            self._check(path)
        except ValueError as error:
            raise ValueError(
                f"path {path} cannot be continued: {error}. It is unchanged: repair it, move it "
                "away or choose another path."
            ) from error
        lines = (
            _lines(path) if contains(path, b"\0") else itertools.islice(_lines_backwards(path), 1)
        )
        if damaged := [(at, at + len(line)) for at, line in lines if not self._is_whole(line)]:
            set_aside(path, damaged, hidden_beside(path, "cut"))
        if not next(_lines_backwards(path), (0, b"\n"))[1].endswith(b"\n"):
            with path.open("ab") as file:
                file.write(b"\n")

    @abc.abstractmethod
    def _rows(self, path: Path, records: Iterable[Line]) -> Iterator[Row]:
        """Parses them. One that makes no sense becomes a row without a step."""

    @abc.abstractmethod
    def _check_record(self, path: Path, start: int, text: str) -> None:
        """Raises a ValueError whose text can follow "line 7", unless it is of this log."""

    def _records(self, lines: Iterable[Line], direction: int) -> Iterable[Line]:
        """The lines, with those of one row joined."""
        return lines

    def _is_whole(self, line: bytes) -> bool:
        return line.endswith(b"\n") and b"\0" not in line  # A number cut short still parses.

    def _check(self, path: Path) -> None:
        first = next(_lines(path), (0, b""))
        if not self._is_whole(first[1]):
            start = first[1].strip(b"\0")[: len(self._first_bytes)]
            if not self._first_bytes.startswith(start) or b"\r" in first[1]:
                raise ValueError(f"it starts with {first[1][:40]!r}, and no line feed ends a row")
        whole = (line for line in _lines_backwards(path) if self._is_whole(line[1]))
        last = itertools.islice(self._records(whole, -1), _ROWS_TO_CHECK)
        for at, record in sorted({*last, *[first] * self._is_whole(first[1])}):
            try:
                self._check_record(path, at, record.decode("utf-8" if at else "utf-8-sig"))
            except ValueError as error:
                reason = "is not UTF-8" if isinstance(error, UnicodeError) else error
                raise ValueError(f"line {_number_of(path, at)} {reason}") from None
        # We never write CRLF, and some spreadsheets end a complete last row with nothing.
        (at, tail), (_, before), *_ = *itertools.islice(_lines_backwards(path), 2), first, first
        if before.endswith(b"\r\n") and not self._is_whole(tail) and b"\0" not in tail:
            raise ValueError(
                f"line {_number_of(path, at)} may be cut short; end it with a line break if it is "
                "complete, and delete it otherwise"
            )


def check_version(version: object) -> None:
    """Raises a ValueError unless a line with this format version can be followed by ours."""
    if str(version) not in map(str, range(1, FORMAT_VERSION + 1)):
        raise ValueError(
            f"has format version {version!r}, and this release writes version {FORMAT_VERSION}"
        )


def as_step(cell: object) -> int | None:
    """The step in a cell or a field, as a spreadsheet may have saved it. None if it has none."""
    try:
        return int(str(cell)) if str(cell).isdecimal() else int(float(str(cell)))
    except (OverflowError, ValueError):
        return None


def contains(path: Path, text: bytes) -> bool:
    """Searches a file as fast as the disk gives it."""
    blocks = itertools.chain([b""], blocks_of(path, [(0, path.stat().st_size)]))
    return any(
        text in block or text in before[-len(text) :] + block[: len(text)]
        for before, block in itertools.pairwise(blocks)
    )


def _lines(path: Path, start: int = 0) -> Iterator[Line]:
    with path.open("rb") as file:
        file.seek(start)
        for line in file:
            yield start, line
            start += len(line)


def _lines_backwards(path: Path) -> Iterator[Line]:
    with path.open("rb") as file:
        unread, rest = file.seek(0, os.SEEK_END), b""
        at = unread
        while size := min(unread, max(_BLOCK_BYTES, len(rest))):
            unread = file.seek(unread - size)
            lines = io.BytesIO(file.read(size) + rest).readlines()
            rest = lines.pop(0) if unread else b""
            for line in reversed(lines):
                yield (at := at - len(line)), line


def _number_of(path: Path, at: int) -> int:
    return 1 + sum(block.count(b"\n") for block in blocks_of(path, [(0, at)]))
