"""A file that one writer appends to. Each append is complete, or leaves no trace."""

import contextlib
import errno
import functools
import os
import re
from collections.abc import Iterable
from pathlib import Path

import filelock
from absl import logging

from tfmetrics_logs.files.replace import naming_errors, replacing
from tfmetrics_logs.files.urls import without_credentials

# What Lustre, NFS and FUSE mounts answer when they have no locks. 524 is Linux's ENOTSUPP.
_NO_LOCKS = {errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP, errno.EOPNOTSUPP, errno.EINVAL, 524}
# `Path` turns "gs://b" into "gs:/b". A drive of Windows has one letter.
_URL = re.compile(r"://|^[A-Za-z][A-Za-z0-9+.-]+:([/\\]|$)")


def local_path(path: str | os.PathLike[str], argument: str) -> Path:
    """Returns `path` as an absolute one, which a later change of directory cannot move."""
    text = os.fspath(path) if isinstance(path, str | os.PathLike) else None
    if not text or _URL.search(text):
        # `Path` has made one slash of a URL's two.
        got = without_credentials(re.sub(":/+", "://", text, count=1)) if text else path
        raise ValueError(f"{argument} must be a path on a mounted file system, got {got!r}.")
    return Path(text).expanduser().resolve()


def hidden_beside(path: Path, suffix: str) -> Path:
    """Returns the name of a helper file for `path`, which readers of logs pass over."""
    return path.with_name(f".{path.name}.{suffix}")


class Lock:
    """Creates the lock file and its folders. The lock lasts until released or its process dies."""

    def __init__(self, path: Path, if_busy: str) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self._holder: int | None = os.getpid()
        # The fallback is a marker file, which would outlast a killed run and block its resume.
        self._lock = filelock.FileLock(path, timeout=0, thread_local=False, fallback_to_soft=False)
        try:
            self._lock.acquire()
        except filelock.Timeout:
            raise BlockingIOError(errno.EAGAIN, if_busy) from None
        except OSError as error:
            if error.errno not in _NO_LOCKS:
                raise
            path.touch()
            _warn_of_no_locks(path.parent)

    @property
    def is_held(self) -> bool:
        """False after `release`, and in a forked child, which must take the lock for itself."""
        return self._holder == os.getpid()

    def release(self) -> None:
        self._holder = None
        self._lock.release()


@functools.cache
def _warn_of_no_locks(folder: Path) -> None:
    logging.warning(
        "The file system of %s has no locks, so a second run there cannot be refused. The second "
        "run would take over, and this run would stop at its next checkpoint.",
        folder,
    )


class AppendFile:
    """Creates the file and its folders, and keeps other writers out until closed or killed.

    Nothing is buffered: what a method has written survives the death of the process.
    """

    def __init__(self, path: Path, lock_path: Path | None = None) -> None:
        self.path = path
        with naming_errors(path):
            self._lock = Lock(
                lock_path or hidden_beside(path, "lock"),
                if_busy="another process or writer is using it. Choose another path, or give the "
                "same writer object to every reporter of this process.",
            )
        try:
            self.append(b"")
        except BaseException:
            self.close()
            raise

    @property
    def is_held(self) -> bool:
        """False after `close`, and in a forked child, which must open the file for itself."""
        return self._lock.is_held

    def append(self, data: bytes) -> None:
        """Adds all of `data`, or raises and leaves the file as it was."""
        with naming_errors(self.path), self.path.open("ab", buffering=0) as file:
            start = file.tell()
            try:
                while data:
                    data = data[file.write(data) :]
            except BaseException:
                file.truncate(start)
                raise

    def sync(self) -> None:
        """Puts the file on the disk, where its file system can."""
        with contextlib.suppress(OSError), self.path.open("r+b") as file:
            os.fsync(file.fileno())

    def replace(self, chunks: Iterable[bytes]) -> None:
        """Replaces the content in one step, or raises and leaves the file as it was."""
        with replacing(self.path, locked=True) as file:
            file.writelines(chunks)

    def close(self) -> None:
        self._lock.release()
