"""A log's file: locking it, checking it, and knowing where it ends."""

import abc
import contextlib
import os
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

from absl import logging

from tfmetrics_logs.files.append_file import AppendFile
from tfmetrics_logs.files.replace import naming_errors

_File = TypeVar("_File", bound="LogFile")


class LogFile(abc.ABC):
    """Opens at its first use, and again at a use after `close`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._mutex = threading.RLock()
        self._file: AppendFile | None = None
        self._state_after_write: tuple[int, int, int] | None = None

    def open(self) -> None:
        """Internal: locks the file and checks that it can be continued, before any write."""
        with self._writing():
            pass

    def close(self) -> None:
        """Releases the file. A later write opens it again."""
        with self._mutex:
            if self._file:
                self._file.close()
            self._file = self._state_after_write = None

    def __enter__(self: _File) -> _File:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @abc.abstractmethod
    def _take_over(self, file: AppendFile) -> None:
        """Reads a file that this object has not written, or raises a ValueError."""

    def _lock(self) -> AppendFile:
        return AppendFile(self.path)

    @contextlib.contextmanager
    def _writing(self) -> Iterator[AppendFile]:
        """Yields the file, checked and ending in a complete row, to one thread at a time."""
        with self._mutex:
            if not (self._file and self._file.is_held):
                self._file = self._lock()
            file = self._file
            # Besides at the start, this differs if the user has deleted or re-saved the file.
            if _state_of(file.path) != self._state_after_write:
                try:
                    file.append(b"")  # Creates it again if it was deleted.
                    self._take_over(file)
                except BaseException:
                    self.close()
                    raise
            self._state_after_write = None
            yield file
            self._state_after_write = _state_of(file.path)


def cut_tail(path: Path, whole_size: int, kept_in: Path) -> None:
    """Moves away the unfinished row that a kill has left after the first `whole_size` bytes."""
    with naming_errors(path), path.open("rb") as file, kept_in.open("ab") as tails:
        file.seek(whole_size)
        tails.write(file.read() + b"\n")
    with naming_errors(path):
        os.truncate(path, whole_size)
    logging.warning("Moved the unfinished last row of %s to %s.", path, kept_in)


def _state_of(path: Path) -> tuple[int, int, int]:
    with naming_errors(path):
        try:
            status = path.stat()
        except FileNotFoundError:
            return 0, 0, 0
    return status.st_ino, status.st_size, status.st_mtime_ns
