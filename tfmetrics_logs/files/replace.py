"""Replaces a file in one step, so that a reader or a kill sees the old content or the new."""

import contextlib
import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO


@contextlib.contextmanager
def naming_errors(path: Path) -> Iterator[None]:
    """Puts `path` into an OSError, since that of a full disk names no file."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, f"Cannot write to {path}: {error.strerror or error}") from error


@contextlib.contextmanager
def replacing(path: Path, *, locked: bool = False) -> Iterator[BinaryIO]:
    """Yields a file that becomes `path` when the block ends. An error leaves `path` as it was.

    Args:
        path: its folders are created.
        locked: whether the caller keeps other writers out. The temporary file then has a fixed
            name, so that the next call clears away what a kill left.
    """
    temporary = path.with_name(f".{path.name if locked else uuid.uuid4().hex}.tmp")
    with naming_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with temporary.open("wb") as file:
                yield file
                file.flush()
                # Or a power cut could leave the new name on content that never got to disk.
                os.fsync(file.fileno())
            if path.exists():
                shutil.copymode(path, temporary)
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)
