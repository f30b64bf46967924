"""A local folder that threads keep copied to a store, so that training never waits for it."""

import contextlib
import hashlib
import os
import shutil
import tempfile
import threading
import time
import weakref
from pathlib import Path

from absl import logging

from tfmetrics.report.workers import Workers
from tfmetrics.training.checkpoints import files
from tfmetrics.training.remote.store import Store
from tfmetrics.training.remote.uploader import FolderState, TakenOverError, Uploader
from tfmetrics_logs.files.append_file import Lock

CLOSING_SECONDS = 600.0
_LONGEST_WAIT_SECONDS = 30.0
_SHARE_BETWEEN_SAVES = 0.05  # Of a thread's time.


class WorkingCopy:
    """Fetches the run at `url` into a new local folder. All workers make one together.

    The store stays as it is until the first `push`. Use it in a `with` block.

    Attributes:
        folder: the local copy. It lasts as long as this object, or until all of it has been sent.
        was_empty: whether the store had no file of an earlier start.
    """

    def __init__(self, url: str, workers: Workers) -> None:
        self._store = Store(url)
        cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "tfmetrics"
        digest = hashlib.sha256(self._store.identity.encode()).hexdigest()[:16]
        self._home = (cache / f"{digest}-{workers.index}").resolve()
        self._lock = Lock(self._home / ".lock", f"another run is using {self._store.url}.")
        try:
            self._begin(workers)
        except BaseException:
            self._lock.release()
            raise
        self._has_pushed = False
        # The user's files have a thread of their own, so that none holds back a checkpoint.
        failing: set[_UploadThread] = set()
        self._threads = [_UploadThread(self._uploader, each, failing) for each in (True, False)]

    def check_is_writable(self) -> None:
        self._store.check_is_writable()

    def push(self, is_last: bool = False) -> None:
        """Has the folder sent as it is now, which must be between two saves."""
        for thread in self._threads:
            if isinstance(thread.fault, TakenOverError):
                raise thread.fault
        if not self._has_pushed:
            self._uploader.write_journal()
            self._has_pushed = True
        state = FolderState(self.folder)
        state.hold(saves := self._uploader.unsent_saves(state))
        for thread in self._threads:
            thread.offer(state, is_urgent=bool(saves), is_last=is_last)

    def write_text(self, name: str, text: str) -> None:
        """Replaces a file in the store at once, unless the store is not yet or no longer ours."""
        self._uploader.write_text(name, text)

    def __enter__(self) -> "WorkingCopy":
        return self

    def __exit__(self, *exception: object) -> None:
        """Waits until the store has everything, unless an error has come before any progress."""
        try:
            unsent = self._uploader.unsent_saves(FolderState(self.folder))
            if self._has_pushed or exception[0] is None or any(".index" in n for n in unsent):
                self._flush()
            self._uploader.journal.unlink(missing_ok=True)
        finally:
            for thread in self._threads:
                thread.stop()
            self._lock.release()

    def _begin(self, workers: Workers) -> None:
        for journal in self._home.glob("run-*.json"):
            self._finish_earlier_start(journal.with_suffix(""), workers.index)
        for leftover in self._home.glob("run-*"):
            _remove(leftover)
        workers.gather(None)  # The chief may have had a checkpoint to send.
        self.folder = Path(tempfile.mkdtemp(prefix="run-", dir=self._home))
        self._uploader = Uploader(self._store, self.folder, workers.index)
        weakref.finalize(self, _remove_if_sent, self.folder, self._uploader.journal, os.getpid())
        self._uploader.download(workers.is_alone)
        self.was_empty = not (self._uploader.earlier_owner or any(self.folder.iterdir()))
        if self._uploader.earlier_owner:  # A local folder would show that a run had begun.
            (self.folder / "checkpoints").mkdir(exist_ok=True)
            (self.folder / "checkpoints" / ".lock").touch()
        for checkpoints in (self.folder / "checkpoints", self.folder / "checkpoints" / "best"):
            files.mark_unlisted(checkpoints)  # A kill may have interrupted an upload or a deletion.
        workers.gather(None)

    def _finish_earlier_start(self, folder: Path, worker: int) -> None:
        """Sends what an earlier process left unsent, unless the run has continued elsewhere."""
        uploader, state = Uploader(self._store, folder, worker), FolderState(folder)
        uploader.read_journal()
        if state.versions:
            with contextlib.suppress(TakenOverError):
                uploader.send(state, run_files=True, is_last=True)
                try:
                    uploader.send(state, run_files=False, is_last=True)
                except OSError as error:
                    kept = folder.rename(folder.with_name(f"unsent-{folder.name}"))
                    logging.warning("%s. The files of the last start are kept in %s.", error, kept)
        uploader.journal.unlink()

    def _flush(self) -> None:
        self.push(is_last=True)
        down_since = None
        while busy := [thread for thread in self._threads if not thread.wait(0.1)]:
            fault = next((thread.fault for thread in busy if thread.fault), None)
            down_since = (down_since or time.monotonic()) if fault else None
            if down_since and time.monotonic() - down_since > CLOSING_SECONDS:
                raise OSError(
                    f"{fault}. The unsent files are kept in {self.folder}, and are uploaded when "
                    "the run next starts on this machine."
                )
        for thread in self._threads:
            if thread.fault:
                raise thread.fault


class _UploadThread:
    """A thread that sends the run's files, or else the user's, as of the newest offer.

    The threads share the set `failing`, so that an outage gives one warning.

    Attributes:
        fault: the error of its last attempt, if that failed.
    """

    def __init__(self, uploader: Uploader, run_files: bool, failing: "set[_UploadThread]") -> None:
        self.fault: OSError | None = None
        self._uploader, self._run_files, self._failing = uploader, run_files, failing
        self._waiting: FolderState | None = None
        self._is_sending = self._is_urgent = self._is_last = self._is_stopped = False
        self._changed = threading.Condition()
        threading.Thread(target=self._work, daemon=True).start()

    def offer(self, state: FolderState, is_urgent: bool, is_last: bool) -> None:
        with self._changed:
            self._waiting, self._is_last = state, is_last
            self._is_urgent = is_urgent or is_last
            self._changed.notify_all()

    def wait(self, seconds: float) -> bool:
        """Returns whether it has nothing left to try."""
        with self._changed:
            return self._changed.wait_for(lambda: not (self._waiting or self._is_sending), seconds)

    def stop(self) -> None:
        with self._changed:
            self._is_stopped, self._waiting = True, None
            self._changed.notify_all()

    def _work(self) -> None:
        rest = backoff = 0.0
        while offer := self._next(rest, backoff):
            (state, is_last), start, fault = offer, time.monotonic(), None
            try:
                self._uploader.send(state, self._run_files, is_last)
            except OSError as error:
                fault = type(error)(str(error))  # A traceback would hold the files open.
            is_retried = fault and not isinstance(fault, TakenOverError)
            was_failing = bool(self._failing)
            (self._failing.add if is_retried else self._failing.discard)(self)
            if is_retried and not was_failing:
                logging.warning("%s. Training continues, and the upload will be retried.", fault)
            rest = (time.monotonic() - start) / _SHARE_BETWEEN_SAVES
            backoff = min(2 * backoff or 0.5, _LONGEST_WAIT_SECONDS) if is_retried else 0.0
            with self._changed:
                self.fault, self._is_sending = fault, False
                self._waiting = self._waiting or (state if is_retried else None)
                self._changed.notify_all()
            del offer, state  # It may hold open the files of a pruned checkpoint.

    def _next(self, rest: float, backoff: float) -> tuple[FolderState, bool] | None:
        with self._changed:
            self._changed.wait_for(lambda: self._is_stopped, backoff)
            self._changed.wait_for(lambda: self._is_stopped or backoff or self._is_urgent, rest)
            self._changed.wait_for(lambda: self._is_stopped or self._waiting)
            if self._is_stopped or self._waiting is None:
                return None
            state, self._waiting = self._waiting, None
            self._is_sending, self._is_urgent = True, False
            return state, self._is_last


def _remove(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)  # An old run's finalizer may do the same.
    with contextlib.suppress(OSError):
        path.unlink()


def _remove_if_sent(folder: Path, journal: Path, process: int) -> None:
    if os.getpid() == process and not journal.exists():
        _remove(folder)
