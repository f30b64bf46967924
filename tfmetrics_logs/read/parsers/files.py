"""Files that may still be growing, each byte read once."""

import codecs
import io
import json
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

MAX_FILE_BYTES = 4 << 30
MAX_LINE_CHARACTERS = 1 << 20
MAX_RECORD_BYTES = 1 << 28  # An event, or a line of JSON or of our CSV: properties can be large.
_BLOCK_BYTES = MAX_LINE_CHARACTERS  # So only a line that is carried into a block can be too long.
ARROW_BLOCK_BYTES = _BLOCK_BYTES // 4  # What each of its threads takes.
_FINGERPRINT_BYTES = 256


class NotALogError(ValueError):
    """The file is of no format that we read, as opposed to a log with a fault in it."""


def first_bytes(path: Path, count: int) -> bytes:
    """Returns the start of a file, and refuses one that is too large or might never end."""
    size = path.stat().st_size
    if not path.is_file():
        raise ValueError(f"{path} is not a regular file.")
    if size > MAX_FILE_BYTES:
        raise ValueError(f"{path} has {size:,} bytes, past the limit of {MAX_FILE_BYTES:,}.")
    with path.open("rb") as file:
        return file.read(count)


def text_decoder(start: bytes) -> io.IncrementalNewlineDecoder:
    # Digits are the same in every legacy code page, so a stray byte only mars a name.
    decoder = codecs.getincrementaldecoder(json.detect_encoding(start))("backslashreplace")
    return io.IncrementalNewlineDecoder(decoder, translate=True)


class GrowingFile:
    """Hands out the bytes that have been added since it was last asked."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._inode = path.stat().st_ino
        self._offset = 0
        self._fingerprint = b""

    def was_replaced(self) -> bool:
        """Whether the path no longer leads to a continuation of what has been read."""
        # The bytes are compared too, because file systems reuse inode numbers.
        with self.path.open("rb") as file:
            file.seek(self._offset - len(self._fingerprint))
            same_bytes = file.read(len(self._fingerprint)) == self._fingerprint
        return not same_bytes or self.path.stat().st_ino != self._inode

    def new_bytes(self) -> Iterator[bytes]:
        with self.path.open("rb") as file:
            file.seek(self._offset)
            while block := file.read(_BLOCK_BYTES):
                self._offset += len(block)
                self._fingerprint = block[-_FINGERPRINT_BYTES:]
                yield block


class Lines(NamedTuple):
    """Whole lines, each with its end, and their numbers in the file."""

    text: str
    numbers: range


class TextFile(GrowingFile):
    """Hands out the lines that have been finished since it was last asked."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.line_count = 0
        self.unfinished = ""  # What follows the last line end.
        self._decoder: io.IncrementalNewlineDecoder | None = None
        self._longest_line = MAX_LINE_CHARACTERS

    def new_lines(self, final: bool) -> Iterator[Lines]:
        """`final` says that the file will not be asked again."""
        for block in self.new_bytes():
            self._decoder = self._decoder or text_decoder(block)
            yield from self._split(self._decoder.decode(block))
        if final and self._decoder:
            yield from self._split(self._decoder.decode(b"", final=True))

    def _split(self, new_text: str) -> Iterator[Lines]:
        text = self.unfinished + new_text
        if text.endswith("\0"):  # A power cut leaves any number of zeros.
            text = text.rstrip("\0") + "\0"
        end, first = text.rfind("\n") + 1, self.line_count + 1
        first_line = text[: text.index("\n")] if end else text
        if self.line_count == 0:
            if end and "\0" in first_line:
                raise NotALogError(f"{self.path} is neither text nor a TensorBoard event file.")
            if first_line.startswith(("{", "format_version,")):
                self._longest_line = MAX_RECORD_BYTES
        if len(first_line) > self._longest_line:
            raise ValueError(
                f"{self.path}, line {self.line_count + 1}: longer than the limit of "
                f"{self._longest_line:,} characters."
            )
        self.unfinished = text[end:]
        self.line_count += text.count("\n")
        if end:
            yield Lines(text[:end], range(first, self.line_count + 1))
