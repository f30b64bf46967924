"""Tells CSV from JSONL, and keeps a file's table up to date."""

from pathlib import Path

from tfmetrics_logs.read.parsers.csv_header import find_header, is_as_we_write
from tfmetrics_logs.read.parsers.csv_reader import CsvReader
from tfmetrics_logs.read.parsers.files import Lines, NotALogError, TextFile
from tfmetrics_logs.read.parsers.json_reader import JsonReader
from tfmetrics_logs.read.parsers.table import Table

_HEAD_LINES = 100


class TextLog:
    """A CSV or JSONL file, and the table of what has been read from it."""

    def __init__(self, path: Path, keeps_text: bool = False) -> None:
        self.file = TextFile(path)
        self.table = Table(path, keeps_text)
        self._head = ""  # Lines kept until they show the format.
        self._reader: CsvReader | JsonReader | None = None

    def update(self, final: bool) -> bool:
        """Reads what is new, and says if there was any. `final` takes in an unfinished line."""
        lines_before = self.file.line_count
        for lines in self.file.new_lines(final):
            if self._reader:
                self._reader.read(lines)
            else:
                self._head += lines.text
                self._choose_reader(final=False)
        if final and not self._reader:
            self._choose_reader(final=True)
        if final and self._reader:
            self._reader.finish(self.file.unfinished, self.file.line_count + 1)
        return self.file.line_count > lines_before

    def _choose_reader(self, final: bool) -> None:
        head = self._head.split("\n", _HEAD_LINES)[:-1]
        is_whole_file, first_row = len(head) < _HEAD_LINES, 1
        if final:
            head.append(self.file.unfinished)
        filled = [line.lstrip() for line in head if line.strip()]
        if filled and filled[0].startswith("{"):
            self._reader = JsonReader(self.table)
        elif (header := find_header(head)) and header.last_line <= self.file.line_count:
            self.table.title = "\n".join(head[: header.first_line - 1])
            self.table.is_verbatim = is_as_we_write(header.text)
            self._reader, first_row = CsvReader(self.table, header), header.last_line + 1
        elif not is_whole_file or (final and sum(line[0] != "#" for line in filled) > 1):
            raise NotALogError(
                f"{self.table.path}, lines 1 to {min(self.file.line_count, _HEAD_LINES)}: found "
                "neither a JSON object a line nor a header of names above columns of numbers."
            )
        if self._reader and (body := self._head.split("\n", first_row - 1)[-1]):
            self._reader.read(Lines(body, range(first_row, self.file.line_count + 1)))
