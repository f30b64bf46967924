"""The lines of a text file that may still be growing, each byte read once."""

import codecs
import io
import json
from collections.abc import Iterator
from pathlib import Path

MAX_FILE_BYTES = 4 << 30
MAX_LINE_CHARACTERS = 1 << 20
_BLOCK_BYTES = 1 << 18
_FINGERPRINT_BYTES = 256


class NotALogError(ValueError):
    """The file is of no format that we read, as opposed to a log with a fault in it."""


def check_file(path: Path) -> None:
    """Refuses, before any of it is read, a file that is too large or might never end."""
    size = path.stat().st_size
    if not path.is_file():
        raise ValueError(f"{path} is not a regular file.")
    if size > MAX_FILE_BYTES:
        raise ValueError(f"{path} has {size:,} bytes, past the limit of {MAX_FILE_BYTES:,}.")


class TextFile:
    """Hands out the lines that have been finished since it was last asked."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.line_count = 0
        self.unfinished = ""  # What follows the last line end.
        self._decoder: io.IncrementalNewlineDecoder | None = None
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

    def new_lines(self, final: bool) -> Iterator[str]:
        """Yields lines without their ends. `final` says that the file will not be asked again."""
        check_file(self.path)
        with self.path.open("rb") as file:
            file.seek(self._offset)
            while block := file.read(_BLOCK_BYTES):
                self._offset += len(block)
                self._fingerprint = (self._fingerprint + block)[-_FINGERPRINT_BYTES:]
                yield from self._split(block, final=False)
        if final and self._offset:
            yield from self._split(b"", final=True)

    def _split(self, block: bytes, final: bool) -> list[str]:
        if self._decoder is None:
            # Digits are the same in every legacy code page, so a stray byte only mars a name.
            decoder = codecs.getincrementaldecoder(json.detect_encoding(block))("backslashreplace")
            self._decoder = io.IncrementalNewlineDecoder(decoder, translate=True)
        lines = (self.unfinished + self._decoder.decode(block, final)).split("\n")
        if self.line_count == 0 and "\0" in lines[0] and len(lines) > 1:
            raise NotALogError(f"{self.path} is neither text nor a TensorBoard event file.")
        # A block is shorter than the limit, so only the line carried into it can be too long.
        if len(lines[0]) > MAX_LINE_CHARACTERS:
            raise ValueError(
                f"{self.path}, line {self.line_count + 1}: longer than the limit of "
                f"{MAX_LINE_CHARACTERS:,} characters."
            )
        self.unfinished = lines.pop()
        self.line_count += len(lines)
        return lines
