"""A CSV file that is added to, in rows or in columns."""

import csv
import io
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from tfmetrics.report.logfile.lines import Line, LineFormat, as_step, check_version
from tfmetrics.report.logfile.rows import Row
from tfmetrics_logs.files.append_file import append
from tfmetrics_logs.files.log_format import RESUME_COLUMN, unescape_cell
from tfmetrics_logs.files.replace import replacing


class RowsByColumn(Sequence[Row]):
    """New rows by column, which are five times as quick to write. They have a `step`."""

    def __init__(self, columns: Mapping[str, Sequence[object]]) -> None:
        self.columns = columns

    def __len__(self) -> int:
        return len(self.columns["step"])

    def __getitem__(self, index: Any) -> Any:
        cells = [column[index] for column in self.columns.values()]
        return Row("", as_step(self.columns["step"][index]), (list(self.columns), cells))


class CsvFormat(LineFormat):
    """A row's content is its columns and its cells.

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
            lines: Iterable[Any] = zip(*(rows.columns.get(n, blank) for n in header), strict=True)
        else:
            header = list(dict.fromkeys(itertools.chain(found, *(row.content[0] for row in rows))))
            lines = (_arranged(row, header) for row in rows)
        if header != found and not is_empty:
            self._rewrite(path, header)
        append(path, _encode(itertools.chain([header] * is_empty, lines)))

    def repair(self, path: Path) -> None:
        super().repair(path)
        if self.may_have_markers(path) and not any(row.is_marker for row in self.forwards(path)):
            self._rewrite(path, [name for name in self.columns(path) if name != RESUME_COLUMN])

    def identity(self, row: Row) -> object:
        return sorted(item for item in zip(*row.content, strict=False) if item[1])

    def may_have_markers(self, path: Path) -> bool:
        return RESUME_COLUMN in self.columns(path)

    def keys(self, row: Row) -> set[str] | None:
        filled = {name for name, cell in zip(*row.content, strict=False) if cell}
        return filled if self._has_reports else None

    def _rewrite(self, path: Path, header: list[str]) -> None:
        with replacing(path, locked=True) as file:
            file.write(_encode([header]))
            file.writelines(_encode([_arranged(row, header)]) for row in self.forwards(path))

    def _records(self, lines: Iterable[Line], direction: int) -> Iterator[Line]:
        """A quoted cell may hold line breaks, and a whole row has an even number of quotes."""
        parts: list[Line] = []
        for line in lines:
            if line[1].count(b'"') % 2 != bool(parts):
                parts.append(line)
            elif parts:
                parts = [*parts, line][::direction]
                yield parts[0][0], b"".join(text for _, text in parts)
                parts = []
            else:
                yield line
        yield from parts

    def _rows(self, path: Path, records: Iterable[Line]) -> Iterator[Row]:
        header = self.columns(path)
        for at, record in records:
            text = record.decode(errors="replace")
            if at and any(cells := _cells(text) or [text.strip()]):
                cells += [""] * (len(header) - len(cells))
                step = cells[self._step_index]
                marker = not step and dict(zip(header, cells, strict=False)).get(RESUME_COLUMN)
                category = unescape_cell(cells[1]) if self._has_reports else ""
                span = at, at + len(record)
                yield Row(category, as_step(marker or step), (header, cells), *span, bool(marker))

    def _check_record(self, path: Path, start: int, text: str) -> None:
        cells = _cells(text)
        if text.strip() and not cells:
            raise ValueError("is not valid CSV")
        if not start:
            self._check_header(cells)
        elif any(cells):
            self._check_cells(cells, self.columns(path))

    def _check_header(self, header: list[str]) -> None:
        found = [column for column in header if column != RESUME_COLUMN]
        if (found[: len(self._leading)] if self._can_widen else found) != self._leading:
            raise ValueError(
                f"should have the comma-separated columns {','.join(self._leading)!r}, but has "
                f"{','.join(header)[:100]!r}"
            )
        if "" in header or len(set(header)) < len(header):
            raise ValueError("has a column without a name, or two with the same name")

    def _check_cells(self, cells: list[str], header: list[str]) -> None:
        if header[0] == "format_version":
            check_version(cells[0])
        # Some spreadsheets drop the empty cells at the end of a row.
        if not len(self._leading) <= len(cells) <= len(header):
            raise ValueError(f"has {len(cells)} cells for {len(header)} columns")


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
