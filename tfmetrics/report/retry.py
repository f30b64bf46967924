"""Writes that have failed, kept in order until they succeed.

A disk fails at once, and its rows must be there before a checkpoint, so the caller itself tries
again. A tracker may hang, and no run depends on it, so a thread does.
"""

import collections
import re
import threading
import time
from collections.abc import Callable, Iterable
from typing import Generic, TypeVar

from absl import logging

from tfmetrics_logs.files.secrets import masked_text

PATIENCE_SECONDS = 600.0  # For a disk.
CALL_SECONDS, CLOSING_SECONDS, MOST_WAITING = 5.0, 60.0, 10_000  # For a tracker.

# Steps, times and addresses differ between two cases of one fault. An HTTP status does not.
_VARYING_NUMBERS = re.compile(r"\b(?![45]\d\d\b)[a-z]*\d[\w.]*")

_Item = TypeVar("_Item")
_Call = Callable[[], object]


class RetryQueue(Generic[_Item]):
    """Gives items to `write`, and after an OSError gives them again.

    Attributes:
        items: those that it has yet to take, oldest first.
    """

    def __init__(self, write: Callable[[_Item], object]) -> None:
        self.items = collections.deque[_Item]()
        self._write = write
        self._failing_since: float | None = None

    def send(self, *items: _Item) -> None:
        """Raises an OSError only if it has lasted, or if the file is another writer's."""
        self.items.extend(items)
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
        while self.items:
            item = self.items.popleft()
            try:
                self._write(item)
            except OSError:
                self.items.appendleft(item)
                raise
        self._failing_since = None


class BackgroundRetryQueue:
    """Makes calls to a tracker on a thread of its own, and repeats those that fail.

    `send` waits for its call while the tracker keeps up, and otherwise lets the calls queue. The
    thread is a daemon, unlike an executor's, so that a dead server cannot block the exit.
    """

    def __init__(self, tracker: str) -> None:
        self._tracker = tracker
        self._pending: collections.deque[_Call] = collections.deque()
        self._failed: collections.deque[_Call] = collections.deque(maxlen=MOST_WAITING)
        self._changed = threading.Condition()
        self._faults: set[object] = set()
        self._num_dropped = 0
        self._next_retry = 0.0

    def send(self, call: _Call) -> None:
        """Makes the call, after any that have failed. It must be harmless to repeat."""
        with self._changed:
            if len(self._pending) >= MOST_WAITING:
                self._count_dropped()
            elif self._enqueue(lambda: self._deliver(call)):
                self._changed.wait_for(lambda: not self._pending, CALL_SECONDS)

    def flush(self) -> None:
        """Tries once more all that has failed, and logs an error if the tracker still lacks any."""
        with self._changed:
            if self._failed or self._pending:
                self._enqueue(self._retry_all)
            self._changed.wait_for(lambda: not self._pending, CLOSING_SECONDS)
            unsent = sum(job != self._retry_all for job in self._pending) + len(self._failed)
            if lacking := unsent + self._num_dropped:
                message = "%d reports or properties could not be sent to %s."
                logging.error(message, lacking, self._tracker)

    def attempt_all(self, calls: Iterable[_Call]) -> None:
        """For use inside a sent call: makes each of these, and then raises if any has failed."""
        if errors := [error for call in calls if (error := self._error_of(call))]:
            raise errors[0]

    def _error_of(self, call: _Call) -> Exception | None:
        """Makes the call, and warns of each different fault once."""
        try:
            call()
        except Exception as error:
            code, text = getattr(error, "error_code", None), masked_text(str(error))
            if (fault := (type(error), code, _VARYING_NUMBERS.sub("", text))) not in self._faults:
                self._faults.add(fault)
                message = "%s failed to take a report or a property, which will be sent again: %s"
                logging.warning(message, self._tracker, text or repr(error))
            return error
        return None

    def _enqueue(self, job: _Call) -> bool:
        """Returns whether the tracker had kept up."""
        self._pending.append(job)
        if is_first := len(self._pending) == 1:
            threading.Thread(target=self._work, daemon=True).start()
        return is_first

    def _work(self) -> None:
        while True:
            self._pending[0]()
            with self._changed:
                self._pending.popleft()
                if not self._pending:
                    self._changed.notify_all()
                    return

    def _deliver(self, call: _Call) -> None:
        while self._failed and (start := time.monotonic()) >= self._next_retry:
            if self._error_of(self._failed[0]):
                # One that is slow to fail, as at a dead artifact store, must not hold up the rest.
                seconds = time.monotonic() - start
                self._next_retry = start + 10 * seconds if seconds > 1 else start
                break
            self._failed.popleft()
        if not self._error_of(call):
            self._failed.rotate(-1)  # The tracker works, so the fault lies with the first.
            return
        if len(self._failed) == self._failed.maxlen:
            self._count_dropped()
        self._failed.append(call)

    def _retry_all(self) -> None:
        for _ in range(len(self._failed)):
            if not self._error_of(self._failed[0]):
                self._failed.popleft()
            else:
                self._failed.rotate(-1)

    def _count_dropped(self) -> None:
        self._num_dropped += 1
        if self._num_dropped == 1:
            message = "%d reports are waiting for %s, so from now on some are dropped."
            logging.error(message, MOST_WAITING, self._tracker)
