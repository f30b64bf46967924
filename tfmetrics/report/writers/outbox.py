"""Calls to a tracker that may fail or hang, made on a thread of their own until they succeed."""

import collections
import re
import threading
import time
from collections.abc import Callable, Iterable

from absl import logging

from tfmetrics_logs.files.secrets import masked_text

PATIENCE_SECONDS = 5.0
CLOSING_SECONDS = 60.0
MOST_WAITING = 10_000

# Steps, times and addresses differ between two cases of one fault. An HTTP status does not.
_PARTICULARS = re.compile(r"\b(?![45]\d\d\b)[a-z]*\d[\w.]*")

Call = Callable[[], object]


class Outbox:
    """Waits for each call while the tracker keeps up, and otherwise lets the calls queue.

    The thread is a daemon, unlike an executor's, so that a dead server cannot block the exit.
    """

    def __init__(self, tracker: str) -> None:
        self._tracker = tracker
        self._new: collections.deque[Call] = collections.deque()
        self._failed: collections.deque[Call] = collections.deque(maxlen=MOST_WAITING)
        self._changed = threading.Condition()
        self._faults: set[object] = set()
        self._num_dropped = 0
        self._next_retry = 0.0

    def send(self, call: Call) -> None:
        """Makes the call, after any that have failed. It must be harmless to repeat."""
        with self._changed:
            if len(self._new) >= MOST_WAITING:
                self._count_dropped()
            elif self._enqueue(lambda: self._deliver(call)):
                self._changed.wait_for(lambda: not self._new, PATIENCE_SECONDS)

    def flush(self) -> None:
        """Tries once more all that has failed, and logs an error if the tracker still lacks any."""
        with self._changed:
            if self._failed or self._new:
                self._enqueue(self._retry_all)
            self._changed.wait_for(lambda: not self._new, CLOSING_SECONDS)
            unsent = sum(job != self._retry_all for job in self._new) + len(self._failed)
            if lacking := unsent + self._num_dropped:
                message = "%d reports or properties could not be sent to %s."
                logging.error(message, lacking, self._tracker)

    def attempt_all(self, calls: Iterable[Call]) -> None:
        """For use inside a sent call: makes each of these, and then raises if any has failed."""
        if errors := [error for call in calls if (error := self._error_of(call))]:
            raise errors[0]

    def _error_of(self, call: Call) -> Exception | None:
        """Makes the call, and warns of each different fault once."""
        try:
            call()
        except Exception as error:
            code, text = getattr(error, "error_code", None), masked_text(str(error))
            if (fault := (type(error), code, _PARTICULARS.sub("", text))) not in self._faults:
                self._faults.add(fault)
                message = "%s failed to take a report or a property, which will be sent again: %s"
                logging.warning(message, self._tracker, text or repr(error))
            return error
        return None

    def _enqueue(self, job: Call) -> bool:
        """Returns whether the tracker had kept up."""
        self._new.append(job)
        if is_first := len(self._new) == 1:
            threading.Thread(target=self._work, daemon=True).start()
        return is_first

    def _work(self) -> None:
        while True:
            self._new[0]()
            with self._changed:
                self._new.popleft()
                if not self._new:
                    self._changed.notify_all()
                    return

    def _deliver(self, call: Call) -> None:
        while self._failed and (start := time.monotonic()) >= self._next_retry:
            if self._error_of(self._failed[0]):
                # One that is slow to fail, as at a dead artifact store, must not hold up the rest.
                seconds = time.monotonic() - start
                self._next_retry = start + 10 * seconds * (seconds > 1)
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
