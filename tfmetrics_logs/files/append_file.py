"""Files that one writer appends to: locking them, adding to them and reading parts of them."""

import contextlib
import errno
import functools
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import filelock
from absl import logging

from tfmetrics_logs.files.replace import replacing
from tfmetrics_logs.files.urls import without_credentials

# What Lustre, NFS and FUSE mounts answer when they have no locks. 524 is Linux's ENOTSUPP.
_NO_LOCKS = {errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP, errno.EOPNOTSUPP, errno.EINVAL, 524}
# `Path` turns "gs://b" into "gs:/b". A drive of Windows has one letter.
_URL = re.compile(r"://|^[A-Za-z][A-Za-z0-9+.-]+:([/\\]|$)")
_BLOCK_BYTES = 2**20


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


def append(path: Path, data: bytes) -> None:
    """Adds all of `data`, unbuffered, or raises and leaves the file as it was."""
    with path.open("ab", buffering=0) as file:
        start = file.tell()
        try:
            while data:
                data = data[file.write(data) :]
        except BaseException:
            file.truncate(start)
            raise


def sync(path: Path) -> None:
    """Puts the file on the disk, where its file system can."""
    with contextlib.suppress(OSError), path.open("r+b") as file:
        os.fsync(file.fileno())


def blocks_of(path: Path, spans: Iterable[tuple[int, int]]) -> Iterator[bytes]:
    """The bytes between each pair of offsets."""
    with path.open("rb") as file:
        for start, end in spans:
            file.seek(start)
            while block := file.read(min(_BLOCK_BYTES, end - file.tell())):
                yield block


def around(spans: Sequence[tuple[int, int]], start: int, end: int) -> list[tuple[int, int]]:
    """What ordered spans leave of the offsets from `start` to `end`."""
    edges = [start, *(max(edge, start) for span in spans for edge in span), end]
    return list(zip(edges[::2], edges[1::2], strict=True))


def set_aside(path: Path, spans: Sequence[tuple[int, int]], kept_in: Path) -> None:
    """Moves the damaged rows between those offsets to the end of another file."""
    append(kept_in, b"".join(blocks_of(path, spans)) + b"\n")
    with replacing(path, locked=True) as file:
        file.writelines(blocks_of(path, around(spans, 0, path.stat().st_size)))
    logging.warning("Moved the unfinished or damaged rows of %s to %s.", path, kept_in)
