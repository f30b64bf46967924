"""Tells CSV from JSONL, and keeps a file's table up to date."""

import itertools
from collections.abc import Iterator
from pathlib import Path

from tfmetrics_logs.readers.csv_header import find_header
from tfmetrics_logs.readers.csv_reader import CsvReader
from tfmetrics_logs.readers.jsonl_reader import JsonlReader
from tfmetrics_logs.readers.table import Table
from tfmetrics_logs.readers.text import NotALogError, TextFile

_HEAD_LINES = 100


class TextLog:
    """A CSV or JSONL file, and the table of what has been read from it."""

    def __init__(self, path: Path) -> None:
        self.file = TextFile(path)
        self.table = Table(path)
        self._head: list[str] = []  # Lines kept until they show the format.
        self._reader: CsvReader | JsonlReader | None = None

    def update(self, final: bool) -> None:
        """Reads what is new. Only a `final` update looks at a last line that has no line end."""
        lines = self.file.new_lines(final)
        if self._reader is None:
            self._choose_reader(lines, final)
        if self._reader is not None:
            self._reader.read(itertools.chain(self._head, lines))
            self._head = []
            if final and self.file.unfinished.strip():
                self._reader.read_unfinished(self.file.unfinished)

    def _choose_reader(self, lines: Iterator[str], final: bool) -> None:
        self._head += itertools.islice(lines, _HEAD_LINES)
        is_whole_file = len(self._head) < _HEAD_LINES
        head = [*self._head, self.file.unfinished] if final and is_whole_file else self._head
        filled = [line.lstrip() for line in head if line.strip()]
        if filled and filled[0].startswith("{"):
            self._reader = JsonlReader(self.table)
        elif header := find_header(head):
            self.table.title = "\n".join(head[: header.first_line - 1])
            self._reader = CsvReader(self.table, header)
            del self._head[: header.last_line]
        elif not is_whole_file or (final and sum(line[0] != "#" for line in filled) > 1):
            raise NotALogError(
                f"{self.table.path}, lines 1 to {len(self._head)}: found neither a JSON object "
                "a line nor a header of names above columns of numbers."
            )


def read_table(path: Path) -> Table:
    """Reads a whole file. One that has no rows yet gives a table without numbers."""
    log = TextLog(path)
    log.update(final=True)
    return log.table
