"""Files that may still be growing, each byte read once."""

import codecs
import contextlib
import gzip
import io
import json
import zlib
from collections.abc import Iterator
from pathlib import Path

from tfmetrics_logs.read.table import LogTable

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


@contextlib.contextmanager
def opened(path: Path, name: str) -> Iterator[io.BufferedIOBase]:
    """Yields a file's bytes as a stream. It unpacks gzip. `name` is for messages."""
    check_size(name, path.stat().st_size)
    if not path.is_file():  # It might never end.
        raise ValueError(f"{name} is not a regular file.")
    try:
        with path.open("rb") as file:
            yield gzip.GzipFile(fileobj=file) if file.peek().startswith(_GZIP_START) else file
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise ValueError(f"{name} is a damaged gzip file: {error}.") from None


class LogParser:
    """A file, and the table of what has been read from it. Each format is a subclass."""

    def __init__(self, path: Path, table: LogTable) -> None:
        self.path, self.table, self._seen = path, table, path.stat()
        self.began = 0.0  # The Unix time of the first event, in an event file.
        self.can_grow = True  # If not, it is read afresh when it changes.
        self._offset, self._fingerprint = 0, b""

    def update(self, final: bool) -> bool:
        """Reads what is new, and says if there was any. Unless `final`, more may yet be written."""
        raise NotImplementedError

    def was_replaced(self) -> bool:
        """Whether the path no longer leads to a continuation of what has been read."""
        now = self.path.stat()
        if not self.can_grow:
            return (now.st_size, now.st_mtime_ns) != (self._seen.st_size, self._seen.st_mtime_ns)
        # The bytes are compared too, because file systems reuse inode numbers.
        with self.path.open("rb") as file:
            file.seek(self._offset - len(self._fingerprint))
            same_bytes = file.read(len(self._fingerprint)) == self._fingerprint
        return not same_bytes or now.st_ino != self._seen.st_ino

    def new_bytes(self) -> Iterator[bytes]:
        """Yields what was added to the file since the last call."""
        if self._offset and not self.can_grow:
            return
        with opened(self.path, self.table.name) as file:
            if isinstance(file, gzip.GzipFile):
                self.can_grow = False
                if self._seen.st_size * _BEST_GZIP_RATIO > MAX_FILE_BYTES:
                    # Unpacking alone is much quicker than parsing.
                    check_size(self.table.name, file.seek(MAX_FILE_BYTES + 1))
            file.seek(self._offset)
            while block := file.read(BLOCK_BYTES if self._offset else _FIRST_BYTES):
                self._offset += len(block)
                self._fingerprint = block[-_FINGERPRINT_BYTES:]
                yield block
