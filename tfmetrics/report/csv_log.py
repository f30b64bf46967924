"""A CSV file that is added to, in rows or in columns."""

import csv
import io
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from tfmetrics.report.line_log import LineLog, check_version
from tfmetrics_logs.append_file import AppendFile
from tfmetrics_logs.log_format import RESUME_COLUMN

Row = Mapping[str, object]  # Cells by their columns, as the header spells them.


class CsvLog(LineLog):
    """Continues a file whose header is `columns`, or starts with them if `can_widen`."""

    def __init__(
        self, path: str | os.PathLike[str], columns: Sequence[str], can_widen: bool
    ) -> None:
        super().__init__(path, first_bytes=_encode([columns]).rstrip(b"\n"))
        self._leading_columns = list(columns)
        self._can_widen = can_widen
        self._header: list[str] = []
        self._num_rows = 0

    def _add_row(self, file: AppendFile, row: Row) -> None:
        self._add_rows(file, {column: [cell] for column, cell in row.items()})

    def _add_rows(self, file: AppendFile, columns: Mapping[str, Sequence[object]]) -> None:
        """Adds rows, given by column, all of them or none. The header gains what it lacks."""
        header = list(dict.fromkeys([*(self._header or self._leading_columns), *columns]))
        if self._header and header != self._header:
            self._rewrite(file, header, self._read_rows())
        empty = [None] * max(map(len, columns.values()))
        rows = zip(*(columns.get(name, empty) for name in header), strict=True)
        file.append(_encode(rows if self._header else [header, *rows]))
        self._header = header
        self._num_rows += len(empty)

    def _rewrite(self, file: AppendFile, header: list[str], rows: Iterable[Row]) -> None:
        numbers = itertools.count()
        lines = (_encode_rows(header, [row]) for row, _ in zip(rows, numbers, strict=False))
        file.replace(itertools.chain([_encode([header])], lines))
        self._header, self._num_rows = header, next(numbers)

    def _remove_warm_up(self, is_of_it: Callable[[int, dict[str, str]], bool]) -> None:
        """Sets aside the rows that a test of their index and their cells picks."""

        def rows_where(is_picked: bool) -> Iterator[Row]:
            return (r for i, r in enumerate(self._read_rows()) if is_of_it(i, r) == is_picked)

        with self._writing() as file:
            if lines := _encode_rows(self._header, rows_where(True)):
                self._set_warm_up_aside(lines)
                self._rewrite(file, self._header, rows_where(False))

    def _read_rows(self) -> Iterator[dict[str, str]]:
        with self.path.open(encoding="utf-8-sig", newline="") as content:
            yield from (row for row in csv.DictReader(content, restval="") if any(row.values()))

    def _check_lines(self, lines: Iterator[str]) -> None:
        reader = csv.reader(lines, strict=True)
        num_rows = 0
        try:
            header = next(reader, None)
            if header is not None:
                self._check_header(header)
                for row in filter(any, reader):
                    self._check_row(row, header, reader.line_num)
                    num_rows += 1
        except csv.Error as error:
            raise ValueError(f"line {reader.line_num} is not valid CSV ({error})") from error
        self._header, self._num_rows = header or [], num_rows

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


def _encode_rows(header: Sequence[str], rows: Iterable[Row]) -> bytes:
    """The lines of `rows`. A cell that is missing or None is empty."""
    return _encode(map(row.get, header) for row in rows)


def _encode(rows: Iterable[Iterable[object]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue().encode()
