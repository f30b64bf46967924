"""Calls to a server that may hang, made in order on a thread of their own."""

import collections
import threading
from collections.abc import Callable

from tfmetrics.report.writers.tracker import Failures

PATIENCE_SECONDS = 5.0
CLOSING_SECONDS = 60.0
MOST_WAITING = 10_000


class Background:
    """Waits for each call while the server keeps up, and otherwise lets the calls queue.

    The thread is a daemon, unlike an executor's, so that a dead server cannot block the exit.
    """

    def __init__(self, failures: Failures) -> None:
        self._failures = failures
        self._calls: collections.deque[Callable[[], object]] = collections.deque()
        self._changed = threading.Condition()

    def submit(self, call: Callable[[], object]) -> None:
        with self._changed:
            if len(self._calls) >= MOST_WAITING:
                raise BufferError(f"{len(self._calls):,} are waiting for it, so more are dropped.")
            self._calls.append(call)
            if len(self._calls) == 1:
                threading.Thread(target=self._work, daemon=True).start()
                self._changed.wait_for(lambda: not self._calls, PATIENCE_SECONDS)

    def finish(self) -> None:
        with self._changed:
            if not self._changed.wait_for(lambda: not self._calls, CLOSING_SECONDS):
                raise TimeoutError(f"{len(self._calls):,} were still waiting for it at the close.")

    def _work(self) -> None:
        while True:
            with self._failures.as_warnings():
                self._calls[0]()
            with self._changed:
                self._calls.popleft()
                if not self._calls:
                    self._changed.notify_all()
                    return
