"""Cuts a file into lines, tells CSV from JSONL, and keeps its table up to date."""

import io
from pathlib import Path

from tfmetrics_logs.read.parsers import growing
from tfmetrics_logs.read.parsers.csv_parser import CsvParser, find_header
from tfmetrics_logs.read.parsers.json_parser import JsonParser
from tfmetrics_logs.read.table import LogTable

_HEAD_LINES = 100
_LONG_STARTS = ("{", "format_version,")


class TextParser(growing.LogParser):
    """A CSV or JSONL file."""

    def __init__(self, path: Path, table: LogTable) -> None:
        super().__init__(path, table)
        self._decoder: io.IncrementalNewlineDecoder | None = None
        self._parser: CsvParser | JsonParser | None = None
        self._line = 1  # The number of the first line that no parser has had.
        self._rest = ""  # The text from there on.

    def update(self, final: bool) -> bool:
        line_before = self._line
        for block in self.new_bytes():
            self._decoder = self._decoder or growing.text_decoder(block)
            self._take(self._decoder.decode(block), final=False)
        if final and self._decoder:
            self._take(self._decoder.decode(b"", final=True), final=True)
            if self._parser:
                self._parser.finish(self._rest, self._line)
        return self._line > line_before

    def _take(self, new_text: str, final: bool) -> None:
        text = self._rest + new_text
        if text.endswith("\0"):  # A power cut leaves any number of zeros.
            text = text.rstrip("\0") + "\0"
        may_be_long = self.table.is_json or self.table.is_verbatim or text.startswith(_LONG_STARTS)
        start, limit = 0, growing.MAX_RECORD_BYTES if may_be_long else growing.MAX_LINE_CHARACTERS
        while len(text) - start > limit:
            if (end := text.rfind("\n", start, start + limit + 1)) < 0:
                line = self._line + text.count("\n", 0, start)
                raise self.table.error(line, f"longer than the limit of {limit:,} characters.")
            start = end + 1
        text = text if self._parser else self._choose_parser(text, final)
        if self._parser and (end := text.rfind("\n") + 1):
            self.table.notes.clear()
            self._line += self._parser.read(text[:end], self._line)
            text = text[end:]
        self._rest = text

    def _choose_parser(self, text: str, final: bool) -> str:
        """Returns the text below the header, or all of it while the format does not show."""
        *head, rest = text.split("\n", _HEAD_LINES)
        complete = len(head)
        if "\0" in [*head, rest][0][:-1]:
            raise growing.not_a_log(self.table.name, "it is not text")
        head += [rest] if final and complete < _HEAD_LINES else []
        filled = [line.lstrip() for line in head if line.strip()]
        if filled and filled[0].startswith("{"):
            self._parser = JsonParser(self.table)
        elif (header := find_header(head)) and header.last_line <= complete:
            self.table.title = "\n".join(head[: header.first_line - 1])
            self._parser, self._line = CsvParser(self.table, header), header.last_line + 1
            return text.split("\n", header.last_line)[-1]
        elif complete == _HEAD_LINES or (final and sum(line[0] != "#" for line in filled) > 1):
            reason = f"lines 1 to {complete} have no header of names above columns of numbers"
            raise growing.not_a_log(self.table.name, reason)
        return text
