"""Files that may still be growing, each byte read once."""

import codecs
import contextlib
import gzip
import io
import json
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

MAX_FILE_BYTES = 4 << 30
MAX_LINE_CHARACTERS = 1 << 20
MAX_RECORD_BYTES = 1 << 28  # An event, or a line of JSON or of our CSV: properties can be large.
_FIRST_BYTES, BLOCK_BYTES = 1 << 16, 1 << 22  # The first block is slow, as its types are unknown.
_FINGERPRINT_BYTES = 256
_GZIP_START, _BEST_GZIP_RATIO = b"\x1f\x8b", 1032


class NotALogError(ValueError):
    """The file is of no format that we read, as opposed to a log with a fault in it."""


def not_a_log(name: str, reason: object) -> NotALogError:
    """Returns the error for such a file."""
    return NotALogError(
        f"{name} is in no format that tfmetrics reads: {reason}. It reads tables with a header, "
        "rows or curves in JSON, TensorBoard's events, MLflow's folders and NumPy's arrays."
    )


def check_size(name: str, size: int) -> None:
    """Refuses a file of `size` bytes if that is past the limit."""
    if size > MAX_FILE_BYTES:
        raise ValueError(f"{name} is past the limit of {MAX_FILE_BYTES:,} bytes, once unpacked.")


def text_decoder(start: bytes) -> io.IncrementalNewlineDecoder:
    # Digits are the same in every legacy code page, so a stray byte only mars a name.
    decoder = codecs.getincrementaldecoder(json.detect_encoding(start))("backslashreplace")
    return io.IncrementalNewlineDecoder(decoder, translate=True)


class GrowingFile:
    """Reads the bytes that were added to a file since the last read. It unpacks gzip.

    Args:
        name: What messages call the file.
    """

    def __init__(self, path: Path, name: str) -> None:
        self.path, self.name, self._seen = path, name, path.stat()
        if not path.is_file():  # It might never end.
            raise ValueError(f"{name} is not a regular file.")
        check_size(name, self._seen.st_size)
        with path.open("rb") as file:
            self._is_packed = file.read(2) == _GZIP_START
        self._offset, self._fingerprint = 0, b""

    @contextlib.contextmanager
    def open(self) -> Iterator[Any]:
        """Yields the unpacked bytes as a file."""
        try:
            with gzip.open(self.path) if self._is_packed else self.path.open("rb") as file:
                yield file
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise ValueError(f"{self.name} is a damaged gzip file: {error}.") from None

    def has_changed(self) -> bool:
        """Whether the file has been written to since this object was made."""
        now = self.path.stat()
        return (now.st_size, now.st_mtime_ns) != (self._seen.st_size, self._seen.st_mtime_ns)

    def was_replaced(self) -> bool:
        """Whether the path no longer leads to a continuation of what has been read."""
        if self._is_packed or not self._offset:
            return self.has_changed()
        # The bytes are compared too, because file systems reuse inode numbers.
        with self.open() as file:
            file.seek(self._offset - len(self._fingerprint))
            same_bytes = file.read(len(self._fingerprint)) == self._fingerprint
        return not same_bytes or self.path.stat().st_ino != self._seen.st_ino

    def new_bytes(self) -> Iterator[bytes]:
        if self._is_packed and self._offset:
            return
        with self.open() as file:
            if self._is_packed and self._seen.st_size * _BEST_GZIP_RATIO > MAX_FILE_BYTES:
                while file.read(BLOCK_BYTES):  # Unpacking alone is much quicker than parsing.
                    check_size(self.name, file.tell())
            file.seek(self._offset)
            while block := file.read(BLOCK_BYTES if self._offset else _FIRST_BYTES):
                self._offset += len(block)
                self._fingerprint = block[-_FINGERPRINT_BYTES:]
                yield block
