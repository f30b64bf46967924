"""A file that one process writes, and that others may have changed in the meantime."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

from tfmetrics_logs.files.append_file import Lock, hidden_beside
from tfmetrics_logs.files.replace import naming_errors

_BUSY = (
    "another process or writer is using it. Choose another path, or give the same writer object to "
    "every reporter of this process."
)


class LockedFile:
    """Is locked at its first use, and again at a use after `release`.

    Args:
        name: what the lock is named after.
        locate: gives the file's path, once it is locked.

    Attributes:
        mutex: keeps threads apart.
        has_opened: whether any use has begun well.
    """

    def __init__(self, name: Path, locate: Callable[[], Path]) -> None:
        self.path, self.mutex, self.has_opened = name, threading.RLock(), False
        self._name, self._locate = name, locate
        self._lock: Lock | None = None
        self._stamp: tuple[int, ...] | None = None  # Of the file as the last use left it.

    @contextlib.contextmanager
    def using(self, take_over: Callable[[], None]) -> Iterator[None]:
        """Calls `take_over` first at the start, after an error, and after a user's own edit."""
        with self.mutex, naming_errors(self._name):
            if not (self._lock and self._lock.is_held):
                self._lock = Lock(hidden_beside(self._name, "lock"), _BUSY)
                self.path = self._locate()
            stamp, self._stamp = self._stamp, None
            try:
                if stamp is None or stamp != self._stamp_now():
                    self.path.parent.mkdir(parents=True, exist_ok=True)
                    self.path.open("ab").close()
                    take_over()
            except BaseException:
                self.release()
                raise
            self.has_opened = True
            yield
            self._stamp = self._stamp_now()

    def release(self) -> None:
        if self._lock:
            self._lock.release()

    def _stamp_now(self) -> tuple[int, ...]:
        try:
            status = self.path.stat()
        except FileNotFoundError:
            return ()
        return status.st_ino, status.st_size, status.st_mtime_ns
