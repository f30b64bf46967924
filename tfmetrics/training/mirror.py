"""A local folder that a thread keeps copied to a store, so that training never waits for it.

`push` notes what differs from the store as a batch: a folder of hard links, with their sizes. So a
batch stays intact while logs grow and checkpoints are pruned, and it outlasts a kill.
"""

import hashlib
import json
import os
import shutil
import tempfile
import threading
import time
import uuid
import weakref
from pathlib import Path
from typing import NamedTuple

from absl import logging

from tfmetrics.callbacks.checkpoints import files
from tfmetrics.report.workers import Workers
from tfmetrics.training.store import Store
from tfmetrics_logs.files.append_file import Lock
from tfmetrics_logs.files.log_format import EARLIER

CLOSING_SECONDS = 600.0
_LONGEST_WAIT_SECONDS = 30.0
# A log is sent in full each time, so sending logs alone may take only this share of the time.
_SHARE_FOR_LOGS = 0.05
_MANIFEST = ".batch.json"


class _Stamp(NamedTuple):
    size: int
    inode: int
    nanoseconds: int


class _Batch(NamedTuple):
    folder: Path
    stamps: dict[str, _Stamp]
    deleted: list[str]

    def discard(self) -> None:
        (self.folder / _MANIFEST).unlink()  # First, so that what a kill leaves is no batch.
        shutil.rmtree(self.folder)


class Mirror:
    """Fetches the run at `url` into a new local folder. All workers make one together.

    Attributes:
        folder: the local copy. It lasts as long as this object.
    """

    def __init__(self, url: str, workers: Workers) -> None:
        self._store = Store(url)
        self._owner_file, self._owner = f".owner-{workers.index}", uuid.uuid4().hex
        cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "tfmetrics"
        digest = hashlib.sha256(self._store.identity.encode()).hexdigest()[:16]
        self._home = (cache / f"{digest}-{workers.index}").resolve()
        self._lock = Lock(self._home / ".lock", f"another run is using {self._store.url}.")
        self._sent: dict[str, _Stamp] = {}
        self._waiting: _Batch | None = None
        self._is_sending = self._is_urgent = self._is_closing = False
        self._fault: OSError | None = None
        self._changed = threading.Condition()
        try:
            self._begin(workers)
        except BaseException:
            self._lock.release()
            raise
        threading.Thread(target=self._work, daemon=True).start()

    def push(self) -> None:
        """Has the folder sent as it is now, which must be between two saves."""
        with self._changed:
            if isinstance(self._fault, _TakenOverError):
                raise self._fault
            stamps = _stamps_in(self.folder)
            changed = {name: s for name, s in stamps.items() if self._sent.get(name) != s}
            deleted = [name for name in self._sent if name not in stamps]
            if not (changed or deleted) or (
                self._waiting and self._waiting[1:] == (changed, deleted)
            ):
                return
            batch = _Batch(self._home / f"batch-{time.time_ns()}", changed, deleted)
            batch.folder.mkdir()
            for name in changed:
                (batch.folder / name).parent.mkdir(parents=True, exist_ok=True)
                os.link(self.folder / name, batch.folder / name)
            manifest = {"owner": self._owner, "stamps": changed, "deleted": deleted}
            (batch.folder / ".new").write_text(json.dumps(manifest))
            (batch.folder / ".new").rename(batch.folder / _MANIFEST)
            self._offer(batch)

    def close(self) -> None:
        """Waits until the store has everything, or raises an OSError if it stays down."""
        try:
            self._flush()
            self._flush()  # What was pruned while it was on its way is known only now.
        finally:
            with self._changed:
                self._is_closing, self._waiting = True, None
                self._changed.notify_all()
            self._lock.release()

    def _begin(self, workers: Workers) -> None:
        self._finish_earlier_start()
        self._store.write_text(self._owner_file, self._owner)
        # Only now that they have another owner, since a part of a batch must never be sent.
        for leftover in (*self._home.glob("batch-*"), *self._home.glob("run-*")):
            shutil.rmtree(leftover, ignore_errors=True)  # An old run's finalizer may do the same.
        workers.gather(None)  # The chief may have had a checkpoint to send.
        self.folder = Path(tempfile.mkdtemp(prefix="run-", dir=self._home))
        weakref.finalize(self, _remove, self.folder, os.getpid())
        for name in self._store.names():
            if not Path(name).name.startswith("."):
                self._store.download(name, self.folder / name)
        for checkpoints in (self.folder / "checkpoints", self.folder / "checkpoints" / "best"):
            files.mark_unlisted(checkpoints)  # A kill may have interrupted an upload or a deletion.
        self._sent = _stamps_in(self.folder)
        workers.gather(None)

    def _finish_earlier_start(self) -> None:
        """Sends what an earlier process left unsent, unless the run has continued elsewhere."""
        for manifest in sorted(self._home.glob(f"batch-*/{_MANIFEST}"))[-1:]:
            saved = json.loads(manifest.read_text())
            if saved["owner"] == self._store.read_text(self._owner_file):
                stamps = {name: _Stamp(*stamp) for name, stamp in saved["stamps"].items()}
                self._send(_Batch(manifest.parent, stamps, saved["deleted"]), saved["owner"])

    def _offer(self, batch: _Batch) -> None:
        """A later batch holds all that an earlier one has yet to send."""
        if self._waiting is not None:
            self._waiting.discard()
        self._waiting = batch
        self._changed.notify_all()

    def _flush(self) -> None:
        self.push()
        with self._changed:
            self._is_urgent = True
            self._changed.notify_all()
            down_since = None
            while self._waiting or self._is_sending:
                down_since = (down_since or time.monotonic()) if self._fault else None
                if down_since and time.monotonic() - down_since > CLOSING_SECONDS:
                    raise OSError(
                        f"{self._fault}. The unsent files are kept in {self._home}, and are "
                        "uploaded when the run next starts on this machine."
                    )
                self._changed.wait(0.1)
            if self._fault:
                raise self._fault

    def _work(self) -> None:
        rest = backoff = 0.0
        while batch := self._next(rest, backoff):
            start, fault = time.monotonic(), None
            try:
                self._send(batch, self._owner)
            except OSError as error:
                fault = error
            if fault and not backoff:
                logging.warning("%s. Training continues, and the upload will be retried.", fault)
            rest = (time.monotonic() - start) / _SHARE_FOR_LOGS
            backoff = min(2 * backoff or 0.5, _LONGEST_WAIT_SECONDS) if fault else 0.0
            with self._changed:
                self._fault, self._is_sending = fault, False
                if isinstance(fault, _TakenOverError):
                    self._is_closing, self._waiting = True, None
                elif fault and self._waiting is None:
                    self._waiting = batch
                else:
                    batch.discard()
                self._changed.notify_all()

    def _next(self, rest: float, backoff: float) -> _Batch | None:
        def has_save() -> bool:
            names = self._waiting.stamps if self._waiting else ()
            return self._is_urgent or any(name.endswith(".index") for name in names)

        with self._changed:
            self._changed.wait_for(lambda: self._is_closing, backoff)
            self._changed.wait_for(lambda: self._is_closing or backoff or has_save(), rest)
            self._changed.wait_for(lambda: self._is_closing or self._waiting)
            if self._is_closing:
                return None
            batch, self._waiting, self._is_sending = self._waiting, None, True
            return batch

    def _send(self, batch: _Batch, owner: str) -> None:
        for name in sorted(batch.stamps, key=_turn_of):
            if self._sent.get(name) != (stamp := batch.stamps[name]):
                self._check_is_owned_by(owner)
                self._store.upload(batch.folder / name, stamp.size, name)
                with self._changed:
                    self._sent[name] = stamp
        for name in batch.deleted:
            self._check_is_owned_by(owner)
            self._store.delete(name)
            with self._changed:
                self._sent.pop(name, None)

    def _check_is_owned_by(self, owner: str) -> None:
        """Before each file, since another run may begin while a large one is sent."""
        if self._store.read_text(self._owner_file) not in (owner, None):
            raise _TakenOverError(
                f"Another run has taken over {self._store.url}. Give each run its own URL."
            )


class _TakenOverError(OSError):
    """Two runs must not prune each other's checkpoints, so the one that began first stops."""


def _turn_of(name: str) -> tuple[bool, bool, bool]:
    """Rows reach `earlier/` before they leave a log, and a save is listed last of all."""
    *folders, file = name.split("/")
    return file == "checkpoint", file.endswith(".index"), EARLIER not in folders


def _stamps_in(folder: Path) -> dict[str, _Stamp]:
    """Each file's stamp, by name. Hidden files, such as locks, belong to this machine."""
    paths = (path for path in folder.rglob("[!.]*") if path.is_file())
    statuses = {path.relative_to(folder).as_posix(): path.stat() for path in paths}
    return {name: _Stamp(s.st_size, s.st_ino, s.st_mtime_ns) for name, s in statuses.items()}


def _remove(folder: Path, process: int) -> None:
    if os.getpid() == process:
        shutil.rmtree(folder, ignore_errors=True)
