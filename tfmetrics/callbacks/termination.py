"""Holds SIGTERM back until a run has saved.

`PreemptionCheckpointHandler` would own the checkpoint and its restore, does nothing on Google
Cloud's CPU machines, and exits with a status of its own.
"""

import contextlib
import ctypes
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator

from absl import logging

from tfmetrics.report import last_calls

# `timeout` and some schedulers signal the process and then its group, which is one request.
_ECHO_SECONDS = 0.05


class _Sigterm:
    """The process has one handler, so its runs share this.

    Attributes:
        has_come: whether SIGTERM was received, so that the process ends after its last run.
    """

    def __init__(self) -> None:
        self.has_come = False
        self._num_runs = 0
        self._undo = contextlib.ExitStack()

    @contextlib.contextmanager
    def held_back(self) -> Iterator[None]:
        """At the end of the block, a SIGTERM that was received meanwhile takes effect."""
        if threading.current_thread() is not threading.main_thread():  # It alone sets handlers.
            yield
            return
        if not self._num_runs and signal.getsignal(signal.SIGTERM) not in (signal.SIG_IGN, None):
            self._install()
        self._num_runs += 1
        try:
            yield
        except Exception:
            if self.has_come:
                logging.exception(
                    "The run failed after SIGTERM. It will resume from its last checkpoint."
                )
            raise
        finally:
            self._num_runs -= 1
            if not self._num_runs:
                self._undo.close()
                self._deliver()

    def forget(self) -> None:
        """A forked child, such as the worker of a pool, must end when it is told to."""
        self._undo.close()
        self.has_come = False

    def _install(self) -> None:
        previous = signal.signal(signal.SIGTERM, self._note)
        # A handler waits while the main thread is inside TensorFlow. This thread does not.
        receiver, sender = socket.socketpair()
        sender.setblocking(False)
        listener = signal.set_wakeup_fd(sender.fileno())
        watcher = threading.Thread(target=self._watch, args=(receiver, listener), daemon=True)
        watcher.start()

        @self._undo.callback
        def uninstall() -> None:
            if (other := signal.set_wakeup_fd(listener)) != sender.fileno():
                signal.set_wakeup_fd(other)
            with receiver, sender:
                if watcher.is_alive():
                    sender.shutdown(socket.SHUT_WR)
                    watcher.join()
            if self._is_handler():
                signal.signal(signal.SIGTERM, previous)

    def _is_handler(self) -> bool:
        """False if the program has since set its own."""
        return signal.getsignal(signal.SIGTERM) == self._note

    def _note(self, *signal_and_frame: object) -> None:
        self.has_come = True

    def _watch(self, receiver: socket.socket, listener: int) -> None:
        """Lets a second SIGTERM end the process. `listener` is asyncio's, or -1."""
        while number := receiver.recv(1):
            with contextlib.suppress(OSError):
                os.write(listener, number)
            if number[0] == signal.SIGTERM and self._is_handler():
                time.sleep(_ECHO_SECONDS)
                # This is `signal.signal(SIGTERM, SIG_DFL)`, which refuses a thread.
                ctypes.pythonapi.PyOS_setsig(int(signal.SIGTERM), None)
                logging.warning(
                    "SIGTERM: stopping after this iteration. A second SIGTERM stops at once."
                )

    def _deliver(self) -> None:
        has_come, self.has_come = self.has_come, False
        if not has_come:
            return
        is_fatal = signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
        if is_fatal:
            last_calls.make()
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(OSError, ValueError):
                stream.flush()
        signal.raise_signal(signal.SIGTERM)
        if is_fatal:  # A container's first process is spared the signals that it does not handle.
            sys.exit(128 + signal.SIGTERM)


SIGTERM = _Sigterm()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=SIGTERM.forget)
