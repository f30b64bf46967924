"""A CSV file that is only ever added to, in rows or in columns."""

import csv
import io
import itertools
import os
from collections.abc import Iterable, Iterator, Sequence

from tfmetrics.report.line_log import LineLog, check_version
from tfmetrics_logs.append_file import AppendFile


class CsvLog(LineLog):
    """Resumes a file whose header is `columns`, or starts with them if `can_widen`."""

    def __init__(
        self, path: str | os.PathLike[str], columns: Sequence[str], can_widen: bool = False
    ) -> None:
        super().__init__(path, first_bytes=_encode([columns]).rstrip(b"\n"))
        self._leading_columns = list(columns)
        self._can_widen = can_widen
        self._header: list[str] = []

    def _append_rows(self, rows: Iterable[Sequence[object]]) -> None:
        """Adds rows that have a cell for each of the leading columns; all of them or none."""
        with self._writing() as file:
            self._extend(file, self._header or self._leading_columns, rows)

    def _extend(
        self, file: AppendFile, header: list[str], rows: Iterable[Sequence[object]]
    ) -> None:
        """Adds rows under `header`, which is the present one plus any new columns."""
        if not self._header:
            file.append(_encode([header, *rows]))
        elif len(header) == len(self._header):
            file.append(_encode(rows))
        else:
            new_rows = itertools.chain([header], self._padded_rows(len(header)), rows)
            file.replace(_encode([row]) for row in new_rows)
        self._header = header

    def _padded_rows(self, width: int) -> Iterator[list[str]]:
        with self._path.open(encoding="utf-8-sig", newline="") as content:
            for row in itertools.islice(csv.reader(content), 1, None):
                if any(row):
                    yield row + [""] * (width - len(row))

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
        if (header[: len(expected)] if self._can_widen else header) != expected:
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


def _encode(rows: Iterable[Sequence[object]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue().encode()
