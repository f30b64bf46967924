"""Makes a store hold what a local folder did at some moment.

A file that has only grown is sent as pieces, and whole again when it has doubled and at the end.
So the bytes sent are in proportion to the run.
"""

import contextlib
import dataclasses
import functools
import json
import os
import re
import stat
import tempfile
import threading
import uuid
import weakref
from pathlib import Path
from typing import IO, BinaryIO, NamedTuple

from absl import logging

from tfmetrics.training.remote.store import Store
from tfmetrics_logs.files.append_file import hidden_beside
from tfmetrics_logs.files.log_format import EARLIER
from tfmetrics_logs.files.pieces import FilePosition, is_piece, pieces_among
from tfmetrics_logs.files.replace import replacing

LIST_OF_SAVES = "checkpoints/checkpoint"

_CHECKPOINT_FILE = re.compile(r"checkpoints/(best/)?(checkpoint|ckpt-\d+\.[\w.-]+)")
_RUN_FILE = re.compile(
    rf"config\.json|tensorboard/.*tfevents[\d.]+|media/.*\.(png|mp4)"
    rf"|(.*/)?{EARLIER}/[^/]*"
)
# Half-written files, and the hidden ones with which this machine guards the checkpoints.
_SKIPPED = re.compile(r"(.*/)?\.[^/]*\.tmp|checkpoints/(best/)?(\.[^/]*|ckpt-\d+.*_temp.*)")
_MOST_HELD = 64
_OWNER = ".owner-"
_BLOCK_BYTES = 2**23
_PIECES_TO_MERGE = 100  # So many become one, so that a resume has few to download.


class FileVersion(NamedTuple):
    """What changes when a file does."""

    size: int
    inode: int
    nanoseconds: int

    @staticmethod
    def of(status: os.stat_result) -> "FileVersion":
        if not status.st_size:  # Taking a lock touches its empty file.
            return FileVersion(0, 0, 0)
        return FileVersion(status.st_size, status.st_ino, status.st_mtime_ns)


_UNKNOWN = FileVersion(-1, 0, 0)


class FolderState:
    """Notes a folder as it is now, which must be between two saves.

    Attributes:
        versions: by name, for each regular file and each link to one.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._held: dict[str, int] = {}
        self.versions: dict[str, FileVersion] = {}
        for parent, _, files in os.walk(folder):
            for path in (Path(parent, file) for file in files):
                name = path.relative_to(folder).as_posix()
                with contextlib.suppress(OSError):  # It has gone, or is a link to nothing.
                    status = path.stat()
                    if stat.S_ISREG(status.st_mode) and not _SKIPPED.fullmatch(name):
                        self.versions[name] = FileVersion.of(status)

    def is_run_file(self, name: str) -> bool:
        """Whether it is not the user's, but of a checkpoint or a log. A log has a lock."""
        lock = hidden_beside(Path(name), "lock").as_posix()
        return is_checkpoint_file(name) or lock in self.versions or bool(_RUN_FILE.fullmatch(name))

    def hold(self, names: list[str]) -> None:
        """Opens the newest of these files, so that they can be read after they are pruned."""
        for name in sorted(names, key=lambda name: self.versions[name].nanoseconds)[-_MOST_HELD:]:
            with contextlib.suppress(OSError):
                self._held[name] = os.open(self._folder / name, os.O_RDONLY)
                weakref.finalize(self, os.close, self._held[name])

    def open(self, name: str) -> BinaryIO | None:
        """None if it has gone since, or can never be uploaded."""
        if name in self._held:
            return open(self._held[name], "rb", closefd=False)
        try:
            name.encode()
            return (self._folder / name).open("rb")
        except (PermissionError, UnicodeError) as error:
            _warn_once(f"{name!a} in the run's folder is not uploaded: {type(error).__name__}.")
        except FileNotFoundError:
            pass
        return None


def is_checkpoint_file(name: str) -> bool:
    return _CHECKPOINT_FILE.fullmatch(name) is not None


@functools.cache
def _warn_once(message: str) -> None:
    logging.warning("%s", message)


class TakenOverError(OSError):
    """Two runs must not prune each other's checkpoints, so the one that began first stops."""


@dataclasses.dataclass
class _StoredFile:
    """How the store holds a file: `whole_size` bytes in one, and then a piece from each start."""

    end: FilePosition
    whole_size: int = 0
    starts: list[FilePosition] = dataclasses.field(default_factory=list)
    num_added: int = 0

    def next_starts(self) -> list[FilePosition]:
        """Those with one more piece. Each 100th replaces the 99 before it, and so on upwards."""
        starts, count = [*self.starts, self.end], self.num_added + 1
        while count % _PIECES_TO_MERGE == 0:
            starts, count = starts[: 1 - _PIECES_TO_MERGE], count // _PIECES_TO_MERGE
        return starts


class Uploader:
    """One worker's uploads. One thread may send the run's files while another sends the user's.

    It changes nothing in the store before it has something to send. Then it takes the store over.

    Attributes:
        journal: a file beside the folder, from which a later process can send what this did not.
        earlier_owner: the run that had the store at the download, if any had.
    """

    def __init__(self, store: Store, folder: Path, worker: int) -> None:
        self._store, self._folder, self._worker = store, folder, worker
        self.journal = folder.with_suffix(".json")
        self._owner_file, self._owner = f"{_OWNER}{worker}", uuid.uuid4().hex
        self.earlier_owner: str | None = None
        self._sent: dict[str, FileVersion] = {}
        self._copies: dict[str, _StoredFile] = {}
        self._pieces: dict[str, set[str]] = {}  # All that the store may have, by their file.
        self._downloaded: dict[str, object] | None = None
        self._has_taken_over = False
        self._mutex, self._journal_mutex = threading.Lock(), threading.Lock()

    def download(self, is_alone: bool) -> None:
        """Fills the folder from the store."""
        self.earlier_owner = self._store.read_text(self._owner_file)
        self._downloaded = self._store.listing()
        pieces = pieces_among(self._downloaded)
        for name in self._downloaded:
            if not (is_piece(name) or name.startswith(_OWNER)):
                with contextlib.suppress(FileNotFoundError):  # A live run has pruned it.
                    self._store.download(name, path := self._folder / name)
                    if not is_checkpoint_file(name):
                        end = self._store.join_pieces(name, path, pieces.get(name, ()))
                        self._copies[name] = _StoredFile(end)
        self._sent = FolderState(self._folder).versions
        if is_alone:  # So that they are sent whole. Another worker's would be out of date.
            self._sent |= dict.fromkeys(pieces.keys() & self._sent.keys(), _UNKNOWN)

    def read_journal(self) -> None:
        """Becomes the uploader that wrote it."""
        self._owner, self.earlier_owner, sent = json.loads(self.journal.read_text())
        self._sent = {name: FileVersion(*version) for name, version in sent.items()}

    def write_journal(self) -> None:
        """On a full disk it keeps the last one, with which a later process only sends more."""
        with (
            self._journal_mutex,
            contextlib.suppress(OSError),
            replacing(self.journal, locked=True) as file,
        ):
            file.write(json.dumps([self._owner, self.earlier_owner, self._sent.copy()]).encode())

    def unsent_saves(self, state: FolderState) -> list[str]:
        return [
            n for n, s in state.versions.items() if is_checkpoint_file(n) and self._sent.get(n) != s
        ]

    def send(self, state: FolderState, run_files: bool, is_last: bool) -> None:
        """Sends the run's files, or else the user's. With `is_last`, it leaves no pieces."""
        if any(self._changes(state, run_files, is_last)):
            self._take_over()
            changed, gone = self._changes(state, run_files, is_last)
            uploads = [functools.partial(self._upload, state, name, is_last) for name in changed]
            deletions = [functools.partial(self._delete, name) for name in gone]
            try:
                if run_files:
                    self._run([*uploads, *deletions], stop_at_error=True)
                else:  # A folder may have taken the name of a file.
                    self._run([*deletions, *uploads], stop_at_error=False)
            finally:
                self.write_journal()

    def write_text(self, name: str, text: str) -> None:
        """Replaces a file in the store, if this run has it."""
        if self._has_taken_over and self._store.read_text(self._owner_file) == self._owner:
            self._store.write_text(name, text)

    def _changes(
        self, state: FolderState, run_files: bool, is_last: bool
    ) -> tuple[list[str], list[str]]:
        """The files to upload, and to delete."""
        sent = self._sent.copy()
        in_pieces = {name for name, copy in self._copies.copy().items() if copy.starts and is_last}
        changed = [
            n for n, version in state.versions.items() if sent.get(n) != version or n in in_pieces
        ]
        gone = [n for n in sent if n not in state.versions and not os.path.isfile(self._folder / n)]
        if LIST_OF_SAVES not in state.versions:  # Someone may have emptied the cache.
            gone = [name for name in gone if not is_checkpoint_file(name)]
        return (
            sorted((n for n in changed if state.is_run_file(n) == run_files), key=_upload_order),
            [name for name in gone if state.is_run_file(name) == run_files],
        )

    def _run(self, steps: list[functools.partial[None]], stop_at_error: bool) -> None:
        faults = []
        for step in steps:
            self._check_owner()  # Each time, since another run may begin during a large file.
            try:
                step()
            except OSError as error:
                if stop_at_error:
                    raise
                faults.append(str(error))
        if faults:
            raise OSError(faults[0])

    def _check_owner(self, *others: str | None) -> None:
        if self._store.read_text(self._owner_file) not in (self._owner, None, *others):
            raise TakenOverError(
                f"Another run has taken over {self._store.url}. Give each run its own URL."
            )

    def _take_over(self) -> None:
        with self._mutex:
            if self._has_taken_over:
                return
            self._check_owner(self.earlier_owner)
            self._store.write_text(self._owner_file, self._owner)
            then, now = self._downloaded, self._store.listing()
            self._pieces = pieces_among(now)
            if not self._worker:
                self._store.clear_unfinished()
            if not self._worker and then is not None:
                # The earlier owner may have saved since the download, in another history.
                changed = (name for name in {**then, **now} if then.get(name) != now.get(name))
                self._sent |= dict.fromkeys(filter(is_checkpoint_file, changed), _UNKNOWN)
            self._has_taken_over = True

    def _upload(self, state: FolderState, name: str, is_last: bool) -> None:
        if (source := state.open(name)) is None:
            return
        version, copy = state.versions[name], self._copies.get(name)
        with source, tempfile.NamedTemporaryFile(dir=self._folder.parent, prefix="run-") as part:
            now = FileVersion.of(os.fstat(source.fileno()))
            size = (
                version.size if now.inode == version.inode else now.size
            )  # A log's last whole row.
            if copy and _read(source, FilePosition(), min(copy.end.size, size)) != copy.end:
                copy = None
            has_grown = copy is not None
            starts = copy.next_starts() if copy and size < 2 * copy.whole_size else []
            starts = [] if is_last or is_checkpoint_file(name) else starts
            end = _read(source, starts[-1] if starts else FilePosition(), size, part)
            is_rewritten = not has_grown and FileVersion.of(os.fstat(source.fileno())) != version
            if is_rewritten and name in self._sent and not state.is_run_file(name):
                return  # It may be half written.
            pieces = self._pieces.setdefault(name, set())
            if not (copy and starts):
                self._copies.pop(name, None)  # An upload that raises may still have happened.
                self._store.upload(Path(part.name), name)
                self._copies[name] = _StoredFile(end, end.size)
            elif end != copy.end:
                pieces.add(piece := starts[-1].piece_of(name))
                self._store.upload(Path(part.name), piece)
                copy.end, copy.starts, copy.num_added = end, starts, copy.num_added + 1
        self._delete_pieces(name, {start.piece_of(name) for start in self._copies[name].starts})
        self._sent[name] = version

    def _delete(self, name: str) -> None:
        self._copies.pop(name, None)
        self._delete_pieces(name, set())
        self._store.delete(name)
        self._sent.pop(name, None)

    def _delete_pieces(self, name: str, kept: set[str]) -> None:
        for piece in self._pieces.get(name, kept) - kept:
            self._store.delete(piece)
            self._pieces[name].remove(piece)


def _read(
    source: BinaryIO, start: FilePosition, size: int, into: IO[bytes] | None = None
) -> FilePosition:
    """Goes on from `start` to the offset `size`."""
    source.seek(start.size)
    while block := source.read(min(_BLOCK_BYTES, size - start.size)):
        start = start.after(block)
        if into:
            into.write(block)
            into.flush()
    return start


def _upload_order(name: str) -> tuple[bool, ...]:
    """Rows reach `earlier/` before they leave a log, and a save follows the logs, its list last."""
    *folders, file = name.split("/")
    return (
        file == "checkpoint",
        file.endswith(".index"),
        is_checkpoint_file(name),
        EARLIER not in folders,
    )
