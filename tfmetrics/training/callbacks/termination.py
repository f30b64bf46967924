"""Holds SIGTERM and Ctrl-C back until a run has saved.

`PreemptionCheckpointHandler` would own the checkpoint and its restore, does nothing on Google
Cloud's CPU machines, and exits with a status of its own.
"""

import contextlib
import math
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from types import FrameType

from absl import logging

# `timeout` and some schedulers signal several processes in turn, and some of them twice.
_SPREAD_SECONDS = 0.05
_NAMES = {signal.SIGTERM: "SIGTERM", signal.SIGINT: "Ctrl-C"}


class _Termination:
    """The process has one handler for each signal, so its runs share this.

    Attributes:
        received: the signal that takes effect after the process's last run, or 0. Of two, it is
            the higher, SIGTERM.
    """

    def __init__(self) -> None:
        self.received = 0
        self._repeats_until: dict[int, float] = {}
        self._num_runs = 0
        self._undo = contextlib.ExitStack()

    @contextlib.contextmanager
    def deferred(self) -> Iterator[None]:
        """At the end of the block, a signal that was received meanwhile takes effect."""
        if threading.current_thread() is not threading.main_thread():  # It alone sets handlers.
            yield
            return
        if not self._num_runs:
            self._install()
        self._num_runs += 1
        try:
            yield
        except Exception:
            if self.received and self._num_runs == 1:  # SystemExit would hide it.
                logging.exception("The run failed after it was told to stop.")
            raise
        finally:
            self._num_runs -= 1
            if not self._num_runs:
                self._deliver()

    def is_received_soon(self) -> bool:
        """Whether a signal has come, or now follows the one that has ended a child process."""
        if not self.received:
            time.sleep(_SPREAD_SECONDS)
        return bool(self.received)

    def forget(self) -> None:
        """Puts the earlier handlers back. A forked child must end when it is told to."""
        self._undo.close()
        self.received, self._repeats_until = 0, {}

    def _install(self) -> None:
        for number in _NAMES:
            if signal.getsignal(number) not in (signal.SIG_IGN, None):
                self._undo.callback(self._uninstall, number, signal.signal(number, self._note))

    def _uninstall(self, number: int, previous: "signal._HANDLER") -> None:
        if signal.getsignal(number) == self._note:  # Or else the program has set its own since.
            signal.signal(number, previous)

    def _note(self, number: int, frame: FrameType | None) -> None:
        if number not in self._repeats_until:
            self.received, self._repeats_until[number] = max(self.received, number), math.inf
            name = _NAMES[signal.Signals(number)]
            message = f"\n{name}: saving after this iteration. A second {name} stops at once.\n"
            with contextlib.suppress(OSError):  # The signal may have interrupted `sys.stderr`.
                os.write(2, message.encode())
            # A repeat must be handled now. After a long TensorFlow op it would seem a new request.
            time.sleep(_SPREAD_SECONDS)
            self._repeats_until[number] = time.monotonic() + _SPREAD_SECONDS
        elif time.monotonic() > self._repeats_until[number]:
            self.received, self._repeats_until = 0, {}
            if number == signal.SIGINT:
                raise KeyboardInterrupt
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)

    def _deliver(self) -> None:
        number = self.received
        self.forget()
        if number and signal.getsignal(number) is signal.SIG_DFL:
            sys.exit(128 + number)  # Unlike the signal, this runs `finally` clauses.
        if number:
            signal.raise_signal(number)


TERMINATION = _Termination()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=TERMINATION.forget)
