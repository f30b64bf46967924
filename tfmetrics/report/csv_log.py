"""A CSV file that is added to, in rows or in columns."""

import csv
import io
import itertools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from tfmetrics.report.line_log import LineLog, as_step, check_version
from tfmetrics.report.rows import Row, Rows
from tfmetrics_logs.files.append_file import AppendFile
from tfmetrics_logs.files.log_format import RESUME_COLUMN, unescape_cell

_ROWS_AT_ONCE = 1000


class CsvFormat:
    """A row's content is its cells, by their columns. Every file has the `leading` columns."""

    def __init__(self, leading: Sequence[str]) -> None:
        self._leading = leading
        self._step_column = "step" if "step" in leading else leading[0]
        self._has_reports = "category" in leading[:2]

    def row_of(self, cells: Mapping[str, str]) -> Row:
        category = unescape_cell(cells["category"]) if self._has_reports else ""
        if not cells[self._step_column] and cells.get(RESUME_COLUMN):
            return Row(category, as_step(cells[RESUME_COLUMN]), cells, is_marker=True)
        return Row(category, as_step(cells[self._step_column]), cells)

    def read(self, path: Path) -> Iterator[Row]:
        with path.open(encoding="utf-8-sig", newline="") as content:
            lines = filter(any, csv.reader(content))
            header = next(lines, [])
            for cells in lines:
                yield self.row_of(dict(itertools.zip_longest(header, cells, fillvalue="")))

    def encode(self, rows: Rows, header: Sequence[str] = ()) -> Iterator[bytes]:
        header = header or self._header_of(rows())
        lines = itertools.chain([header], (map(row.content.get, header) for row in rows()))
        while some := list(itertools.islice(lines, _ROWS_AT_ONCE)):
            yield _encode(some)

    def identity(self, row: Row) -> object:
        return sorted(item for item in row.content.items() if item[1])

    def keys(self, row: Row) -> set[str] | None:
        return {name for name, cell in row.content.items() if cell} if self._has_reports else None

    def _header_of(self, rows: Iterable[Row]) -> list[str]:
        """Without the keys that only other rows had. A sample has all its inputs."""
        columns, used = dict.fromkeys(self._leading), set(self._leading)
        for row in rows:
            if not row.content.keys() <= used:
                columns.update(row.content)
                inputs = row.content.keys() - {RESUME_COLUMN} if "caseid" in self._leading else ()
                used.update(inputs, (name for name, cell in row.content.items() if cell))
        return [name for name in columns if name in used]


class CsvLog(LineLog):
    """Continues a file whose header is `columns`, or starts with them if `can_widen`."""

    def __init__(
        self, path: str | os.PathLike[str], columns: Sequence[str], can_widen: bool
    ) -> None:
        self._csv = CsvFormat(columns)
        super().__init__(path, self._csv, first_bytes=_encode([columns]).rstrip(b"\n"))
        self._leading_columns = list(columns)
        self._can_widen = can_widen
        self._header: list[str] = []

    def _add_rows(self, file: AppendFile, columns: Mapping[str, Sequence[object]]) -> None:
        """Adds rows, given by column, all of them or none. The header gains what it lacks."""
        header = list(dict.fromkeys([*(self._header or self._leading_columns), *columns]))
        if self._header and header != self._header:
            file.replace(self._csv.encode(self._rows_of(file).rows, header))
            self._header = header
        empty = [None] * max(map(len, columns.values()))
        rows = zip(*(columns.get(name, empty) for name in header), strict=True)
        file.append(_encode(rows if self._header else [header, *rows]))
        self._header = header
        if empty:
            last = {name: "" if c[-1] is None else str(c[-1]) for name, c in columns.items()}
            self._note_added(self._csv.row_of(last), len(empty))

    def _replace(self, file: AppendFile, rows: Rows) -> None:
        super()._replace(file, rows)
        with self.path.open(encoding="utf-8", newline="") as content:
            self._header = next(csv.reader(content))

    def _check_lines(self, lines: Iterator[str]) -> None:
        reader = csv.reader(lines, strict=True)
        try:
            header = next(reader, None)
            if header is not None:
                self._check_header(header)
                for row in filter(any, reader):
                    self._check_row(row, header, reader.line_num)
        except csv.Error as error:
            raise ValueError(f"line {reader.line_num} is not valid CSV ({error})") from error
        self._header = header or []

    def _check_header(self, header: list[str]) -> None:
        expected = self._leading_columns
        found = [column for column in header if column != RESUME_COLUMN]
        if (found[: len(expected)] if self._can_widen else found) != expected:
            raise ValueError(
                f"expected the comma-separated columns {','.join(expected)!r} on line 1, "
                f"got {','.join(header)[:100]!r}"
            )
        if "" in header or len(set(header)) < len(header):
            raise ValueError("line 1 has a column without a name, or two with the same name")

    def _check_row(self, row: list[str], header: list[str], line_number: int) -> None:
        if header[0] == "format_version":
            check_version(row[0], line_number)
        # Some spreadsheets drop the empty cells at the end of a row.
        if not len(self._leading_columns) <= len(row) <= len(header):
            raise ValueError(f"line {line_number} has {len(row)} cells for {len(header)} columns")


def _encode(rows: Iterable[Iterable[object]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue().encode()
