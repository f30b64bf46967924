"""What the logs with one record a line share: opening, continuing and closing."""

import abc
import contextlib
import os
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

from absl import logging

from tfmetrics_logs.append_file import AppendFile, hidden_beside, local_path
from tfmetrics_logs.log_format import FORMAT_VERSION
from tfmetrics_logs.replace import naming_errors

_Log = TypeVar("_Log", bound="LineLog")
FRESH_START = (
    "The run starts afresh, so readers will leave out the rows that %s has of an earlier one. To "
    "keep both, give each run its own path."
)


def check_version(version: object, line_number: int) -> None:
    """Raises a ValueError unless a line with this format version can be followed by ours."""
    if str(version) not in map(str, range(1, FORMAT_VERSION + 1)):
        raise ValueError(
            f"line {line_number} has format version {version!r}, and this release writes "
            f"version {FORMAT_VERSION}"
        )


class LineLog(abc.ABC):
    """A UTF-8 log that opens at its first write, and again at a write after `close`."""

    def __init__(self, path: str | os.PathLike[str], first_bytes: bytes) -> None:
        self.path = local_path(path, "path")
        self._first_bytes = first_bytes
        self._mutex = threading.RLock()
        self._file: AppendFile | None = None
        self._state_after_write: tuple[int, int, int] | None = None
        self._marker_times: list[float] = []

    def open(self) -> None:
        """Locks the file and checks that it can be continued, ahead of the first write."""
        with self._writing():
            pass

    def close(self) -> None:
        """Releases the file."""
        self._release()

    def __enter__(self: _Log) -> _Log:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @abc.abstractmethod
    def _check_lines(self, lines: Iterator[str]) -> None:
        """Reads the whole lines so far, and raises a ValueError if they are not this log's."""

    def _is_whole(self, unterminated_line: bytes) -> bool:
        """Whether the line provably lacks nothing but its line break."""
        return False

    @contextlib.contextmanager
    def _writing(self) -> Iterator[AppendFile]:
        """Yields the file, checked and ending in a line break, to one thread at a time."""
        with self._mutex:
            if not (self._file and self._file.is_held):
                self._file = AppendFile(self.path)
            # Besides at the start, this differs if the user has deleted or re-saved the file.
            if self._state() != self._state_after_write:
                try:
                    self._continue(self._file)
                except BaseException:
                    self._release()
                    raise
            self._state_after_write = None
            yield self._file
            self._state_after_write = self._state()

    def _release(self) -> None:
        with self._mutex:
            if self._file:
                self._file.close()
            self._file = self._state_after_write = None

    def _state(self) -> tuple[int, int, int]:
        with naming_errors(self.path):
            try:
                status = self.path.stat()
            except FileNotFoundError:
                return 0, 0, 0
        return status.st_ino, status.st_size, status.st_mtime_ns

    def _continue(self, file: AppendFile) -> None:
        file.append(b"")  # Creates it again if it was deleted.
        try:
            whole_size, tail = self._check_content()
        except ValueError as error:
            raise ValueError(
                f"path {self.path} cannot be continued: {error}. It is unchanged: repair it, "
                "move it away or choose another path."
            ) from error
        if tail and self._is_whole(tail):
            file.append(b"\n")
        elif tail:
            # A number cut short still parses, so the line must not stay in the log.
            kept_in = self._set_aside(tail + b"\n")
            with naming_errors(self.path):
                os.truncate(self.path, whole_size)
            logging.warning("Moved the unfinished last line of %s to %s.", self.path, kept_in)

    def _time_of_new_marker(self) -> float:
        self._marker_times.append(time.time())
        return self._marker_times[-1]

    def _own_times(self, since: float) -> list[float]:
        """Where a retraction can begin. Later rows may be older, by another machine's clock."""
        return [since, *(when for when in self._marker_times if when >= since)]

    def _set_aside(self, lines: bytes) -> Path:
        """Keeps lines that are about to leave the log, and returns where."""
        kept_in = hidden_beside(self.path, "cut")
        with naming_errors(self.path), kept_in.open("ab") as cut_lines:
            cut_lines.write(lines)
        return kept_in

    def _set_warm_up_aside(self, lines: bytes) -> None:
        logging.info(
            "Moved a warm-up, which the restore has undone, to %s.", self._set_aside(lines)
        )

    def _warn_of_fresh_start(self) -> None:
        logging.warning(FRESH_START, self.path)

    def _check_content(self) -> tuple[int, bytes]:
        """Returns the size of the lines to keep as they are, and the bytes that follow them."""
        whole_size, tail = 0, b""

        def whole_lines() -> Iterator[str]:
            nonlocal whole_size, tail
            previous = b""
            with naming_errors(self.path), self.path.open("rb") as content:
                for number, line in enumerate(content, 1):
                    if line.endswith(b"\n"):
                        whole_size += len(line)
                    else:
                        tail = line
                    if not tail or self._is_whole(tail):
                        yield _decode(line, number)
                    elif previous.endswith(b"\r\n"):
                        # We never write CRLF, and some spreadsheets end a whole row like this.
                        raise ValueError(
                            f"line {number} may be cut short; end it with a line break if it is "
                            "whole, and delete it otherwise"
                        )
                    previous = line

        self._check_lines(whole_lines())
        could_be_ours = self._first_bytes.startswith(tail[: len(self._first_bytes)])
        if not whole_size and (not could_be_ours or b"\r" in tail):
            raise ValueError(f"it has no line feed, and starts with {tail[:40]!r}")
        return whole_size, tail


def _decode(line: bytes, number: int) -> str:
    try:
        return line.decode("utf-8-sig" if number == 1 else "utf-8")
    except UnicodeDecodeError:
        raise ValueError(f"line {number} is not UTF-8") from None
