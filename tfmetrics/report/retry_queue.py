"""Writes that the disk has refused, kept in order until it takes them."""

import collections
import time
from collections.abc import Callable
from typing import Generic, TypeVar

from absl import logging

PATIENCE_SECONDS = 600.0

_Item = TypeVar("_Item")


class RetryQueue(Generic[_Item]):
    """Gives items to `write`, and after an OSError gives them again.

    Attributes:
        waiting: the items that it has yet to take, oldest first.
    """

    def __init__(self, write: Callable[[_Item], object]) -> None:
        self.waiting = collections.deque[_Item]()
        self._write = write
        self._failing_since: float | None = None

    def send(self, *items: _Item) -> None:
        """Raises an OSError only if it has lasted, or if the file is another writer's."""
        self.waiting.extend(items)
        try:
            self.flush()
        except BlockingIOError:
            raise
        except OSError as error:
            if self._failing_since is None:
                self._failing_since = time.monotonic()
                logging.warning("%s. The run goes on, and this is written later.", error)
            if time.monotonic() - self._failing_since >= PATIENCE_SECONDS:
                raise

    def flush(self) -> None:
        """Writes all that wait, or raises."""
        while self.waiting:
            item = self.waiting.popleft()
            try:
                self._write(item)
            except OSError:
                self.waiting.appendleft(item)
                raise
        self._failing_since = None
