"""The files in a run's folder at one moment, and which of them a resume needs."""

import contextlib
import functools
import os
import re
import stat
import weakref
from pathlib import Path
from typing import BinaryIO, NamedTuple

from absl import logging

from tfmetrics_logs.files.append_file import hidden_beside
from tfmetrics_logs.files.log_format import EARLIER

LIST_OF_SAVES = "checkpoints/checkpoint"

_OF_A_SAVE = re.compile(r"checkpoints/(best/)?(checkpoint|ckpt-\d+\.[\w.-]+)")
_OF_THE_RUN = re.compile(
    rf"config\.json|tensorboard/.*tfevents[\d.]+|media/.*\.(png|mp4)"
    rf"|(.*/)?{EARLIER}/[^/]*"
)
# Half-written files, and the hidden ones with which this machine guards the checkpoints.
_PASSED_OVER = re.compile(r"(.*/)?\.[^/]*\.tmp|checkpoints/(best/)?(\.[^/]*|ckpt-\d+.*_temp.*)")
_MOST_HELD = 64


class Stamp(NamedTuple):
    """What changes when a file does."""

    size: int
    inode: int
    nanoseconds: int

    @staticmethod
    def of(status: os.stat_result) -> "Stamp":
        if not status.st_size:  # Taking a lock touches its empty file.
            return Stamp(0, 0, 0)
        return Stamp(status.st_size, status.st_ino, status.st_mtime_ns)


class FolderState:
    """Notes a folder as it is now, which must be between two saves.

    Attributes:
        stamps: by name, for each regular file and each link to one.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._held: dict[str, int] = {}
        self.stamps: dict[str, Stamp] = {}
        for parent, _, files in os.walk(folder):
            for path in (Path(parent, file) for file in files):
                name = path.relative_to(folder).as_posix()
                with contextlib.suppress(OSError):  # It has gone, or is a link to nothing.
                    status = path.stat()
                    if stat.S_ISREG(status.st_mode) and not _PASSED_OVER.fullmatch(name):
                        self.stamps[name] = Stamp.of(status)

    def is_the_runs(self, name: str) -> bool:
        """Whether it is not the user's, but of a checkpoint or a log. A log has a lock."""
        lock = hidden_beside(Path(name), "lock").as_posix()
        return is_of_a_save(name) or lock in self.stamps or bool(_OF_THE_RUN.fullmatch(name))

    def hold(self, names: list[str]) -> None:
        """Opens the newest of these files, so that they can be read after they are pruned."""
        for name in sorted(names, key=lambda name: self.stamps[name].nanoseconds)[-_MOST_HELD:]:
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


def is_of_a_save(name: str) -> bool:
    return _OF_A_SAVE.fullmatch(name) is not None


@functools.cache
def _warn_once(message: str) -> None:
    logging.warning("%s", message)
