"""The formats with a row on each line, JSON Lines and CSV: reading from either end, and repair."""

import abc
import csv
import io
import itertools
import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from tfmetrics.report.logfile.rows import Row
from tfmetrics_logs.files.append_file import append, blocks_of, hidden_beside, set_aside
from tfmetrics_logs.files.log_format import FORMAT_VERSION, RESUME_COLUMN, unescape_cell
from tfmetrics_logs.files.replace import replacing
from tfmetrics_logs.files.strict_json import Json, strict_json

_BLOCK_BYTES = 2**16
_ROWS_TO_CHECK = 1000  # From the end, so that opening a long log is quick.
_ZEROS = bytes(16)

_Line = tuple[int, bytes]  # Its offset, and its bytes.


class _LineFormat(abc.ABC):
    """A format of UTF-8 text, in which a file of ours begins with `first_bytes`."""

    def __init__(self, first_bytes: bytes) -> None:
        self._first_bytes = first_bytes

    def forwards(self, path: Path, start: int = 0) -> Iterator[Row]:
        return self._rows(path, self._records(_lines(path, start), 1))

    def backwards(self, path: Path) -> Iterator[Row]:
        return self._rows(path, self._records(_lines_backwards(path), -1))

    def identity(self, row: Row) -> object:
        return row.content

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
    def _rows(self, path: Path, records: Iterable[_Line]) -> Iterator[Row]:
        """Parses them. One that makes no sense becomes a row without a step."""

    @abc.abstractmethod
    def _check_record(self, path: Path, start: int, text: str) -> None:
        """Raises a ValueError whose text can follow "line 7", unless it is of this log."""

    def _records(self, lines: Iterable[_Line], direction: int) -> Iterable[_Line]:
        """The lines, with those of one row joined."""
        return lines

    def _is_whole(self, line: bytes) -> bool:
        return line.endswith(b"\n") and b"\0" not in line  # A number cut short still parses.

    def _check(self, path: Path) -> None:
        first = next(_lines(path), (0, b""))
        whole = (line for line in _lines_backwards(path) if self._is_whole(line[1]))
        records = set(itertools.islice(self._records(whole, -1), _ROWS_TO_CHECK))
        if self._is_whole(first[1]):
            records.add(first)
        else:
            self._check_unfinished_start(first[1])
        for at, record in sorted(records):
            try:
                self._check_record(path, at, record.decode("utf-8" if at else "utf-8-sig"))
            except ValueError as error:
                reason = "is not UTF-8" if isinstance(error, UnicodeError) else error
                raise ValueError(f"line {_number_of(path, at)} {reason}") from None
        self._check_spreadsheet_end(path)

    def _check_unfinished_start(self, line: bytes) -> None:
        start = line.strip(b"\0")[: len(self._first_bytes)]
        if not self._first_bytes.startswith(start) or b"\r" in line:
            raise ValueError(f"it starts with {line[:40]!r}, and no line feed ends a row")

    def _check_spreadsheet_end(self, path: Path) -> None:
        """We never write CRLF, and some spreadsheets end a complete last row with nothing."""
        lines = _lines_backwards(path)
        (at, last), (_, before) = next(lines, (0, b"")), next(lines, (0, b""))
        if before.endswith(b"\r\n") and not self._is_whole(last) and b"\0" not in last:
            raise ValueError(
                f"line {_number_of(path, at)} may be cut short; end it with a line break if it is "
                "complete, and delete it otherwise"
            )


class JsonlFormat(_LineFormat):
    """A JSON object on each line, which is the content of its row."""

    def __init__(self) -> None:
        super().__init__(b'{"format_version": ')

    def append(self, path: Path, rows: Sequence[Row]) -> None:
        append(path, "".join(f"{row.content}\n" for row in rows).encode())

    def _rows(self, path: Path, records: Iterable[_Line]) -> Iterator[Row]:
        for at, record in records:
            if line := record.decode("utf-8-sig", "replace").strip():
                fields = json_fields(line)
                category, step = str(fields.get("category")), as_step(fields.get("step"))
                yield Row(category, step, line, at, at + len(record))

    def _check_record(self, path: Path, start: int, text: str) -> None:
        if text.strip():
            if "format_version" not in (fields := json_fields(text)):
                raise ValueError("is not a JSON object with a format_version")
            _check_version(fields["format_version"])

    def _is_whole(self, line: bytes) -> bool:
        return super()._is_whole(line) or bool(json_fields(line.decode("utf-8-sig", "replace")))


class RowsByColumn(Sequence[Row]):
    """New rows by column, which are five times as quick to write. They have a `step`."""

    def __init__(self, columns: Mapping[str, Sequence[object]]) -> None:
        self.columns = columns

    def __len__(self) -> int:
        return len(self.columns["step"])

    def __getitem__(self, index: Any) -> Any:
        cells = [column[index] for column in self.columns.values()]
        return Row("", as_step(self.columns["step"][index]), (list(self.columns), cells))


class CsvFormat(_LineFormat):
    """CSV under a header. The content of a row is its columns and its cells.

    The header is `leading`, or starts with those columns if `can_widen`.
    """

    def __init__(self, leading: Sequence[str], can_widen: bool = True) -> None:
        super().__init__(_encode([leading]).rstrip(b"\n"))
        self._leading, self._can_widen = list(leading), can_widen
        self._has_reports = "category" in leading[:2]
        self._step_index = leading.index("step") if leading[0] == "format_version" else 0

    def columns(self, path: Path) -> list[str]:
        """Those of the file, or those that an empty one will get."""
        with path.open("rb") as file:
            return _cells(file.readline().decode("utf-8-sig")) if file.peek() else self._leading

    def append(self, path: Path, rows: Sequence[Row]) -> None:
        """The header gains the columns that it lacks."""
        found, is_empty = self.columns(path), not path.stat().st_size
        if isinstance(rows, RowsByColumn):
            header, blank = list(dict.fromkeys([*found, *rows.columns])), [None] * len(rows)
            lines: Iterable[Iterable[object]] = zip(
                *(rows.columns.get(n, blank) for n in header), strict=True
            )
        else:
            header = list(dict.fromkeys(itertools.chain(found, *(row.content[0] for row in rows))))
            lines = (_arranged(row, header) for row in rows)
        if header != found and not is_empty:
            self.rewrite(path, header)
        append(path, _encode(itertools.chain([header] * is_empty, lines)))

    def identity(self, row: Row) -> object:
        return sorted(item for item in zip(*row.content, strict=False) if item[1])

    def rewrite(self, path: Path, header: list[str]) -> None:
        """Gives the file another header, and moves each cell to its column."""
        with replacing(path, locked=True) as file:
            file.write(_encode([header]))
            file.writelines(_encode([_arranged(row, header)]) for row in self.forwards(path))

    def check_cells(self, cells: list[str], header: list[str]) -> None:
        """Raises a ValueError whose text can follow "line 7", unless they are of this log."""
        if header[0] == "format_version":
            _check_version(cells[0])
        # Some spreadsheets drop the empty cells at the end of a row.
        if not len(self._leading) <= len(cells) <= len(header):
            raise ValueError(f"has {len(cells)} cells for {len(header)} columns")

    def _records(self, lines: Iterable[_Line], direction: int) -> Iterator[_Line]:
        """A quoted cell may hold line breaks, and a whole row has an even number of quotes."""
        parts: list[_Line] = []
        for line in lines:
            has_odd_quotes = line[1].count(b'"') % 2 == 1
            if has_odd_quotes != bool(parts):  # It opens a quoted cell, or lies inside one.
                parts.append(line)
            elif parts:
                parts = [*parts, line][::direction]
                yield parts[0][0], b"".join(text for _, text in parts)
                parts = []
            else:
                yield line
        yield from parts

    def _rows(self, path: Path, records: Iterable[_Line]) -> Iterator[Row]:
        header = self.columns(path)
        for at, record in records:
            text = record.decode(errors="replace")
            if at and any(cells := _cells(text) or [text.strip()]):
                cells += [""] * (len(header) - len(cells))
                category = unescape_cell(cells[1]) if self._has_reports else ""
                step = as_step(cells[self._step_index])
                yield Row(category, step, (header, cells), at, at + len(record))

    def _check_record(self, path: Path, start: int, text: str) -> None:
        cells = _cells(text)
        if text.strip() and not cells:
            raise ValueError("is not valid CSV")
        if not start:
            self._check_header(cells)
        elif any(cells):
            self.check_cells(cells, self.columns(path))

    def _check_header(self, header: list[str]) -> None:
        found = [column for column in header if column != RESUME_COLUMN]
        if (found[: len(self._leading)] if self._can_widen else found) != self._leading:
            raise ValueError(
                f"should have the comma-separated columns {','.join(self._leading)!r}, but has "
                f"{','.join(header)[:100]!r}"
            )
        if "" in header or len(set(header)) < len(header):
            raise ValueError("has a column without a name, or two with the same name")


def json_row(category: str, step: int | None, **fields: object) -> Row:
    start = {"category": category} if step is None else {"category": category, "step": step}
    return Row(category, step, strict_json({"format_version": FORMAT_VERSION, **start, **fields}))


def json_fields(line: str) -> dict[str, Json]:
    """No fields if it is not a JSON object."""
    try:
        parsed = json.loads(line)
    except ValueError:
        return {}
    return parsed if isinstance(parsed, dict) else {}


def _check_version(version: object) -> None:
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


def _lines(path: Path, start: int = 0) -> Iterator[_Line]:
    with path.open("rb") as file:
        file.seek(start)
        for line in file:
            yield start, line
            start += len(line)


def _lines_backwards(path: Path) -> Iterator[_Line]:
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


def _arranged(row: Row, header: list[str]) -> Iterable[object]:
    columns, cells = row.content
    by_name = dict(zip(columns, cells, strict=False))
    return [*map(by_name.get, header), *cells[len(columns) :]]  # An edit may have left too many.


def _cells(text: str) -> list[str]:
    """No cells if it is not CSV."""
    try:
        return next(csv.reader([text], strict=True))
    except csv.Error:
        return []


def _encode(lines: Iterable[Iterable[object]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(lines)
    return text.getvalue().encode()
