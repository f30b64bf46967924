"""A run's folder of checkpoints: the last ones, and copies of the best.

Each checkpoint holds its own value of `best_key`, so there is no ranking that a kill could put out
of step with the files. A save syncs before it removes, and `tidy` finishes an interrupted save.

Without file locks, a live run looks the same as a killed run. So the folder belongs to the run that
began last, and any other run stops before it changes a file.
"""

import contextlib
import errno
import math
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import tensorflow as tf
from absl import logging

from tfmetrics.training.checkpoints import files
from tfmetrics_logs.files.append_file import Lock
from tfmetrics_logs.files.replace import naming_errors


class Rank(NamedTuple):
    """Higher is better, and a score of NaN is never best."""

    signed_score: float
    tie_break: int


class Retention(NamedTuple):
    """What decides how long a checkpoint is kept.

    Attributes:
        is_kept: whether it is kept for good.
        is_finite: whether its weights are. The newest of those is always kept.
    """

    rank: Rank
    is_kept: bool
    is_finite: bool


class CheckpointFolder:
    """Keeps other processes out of `path` until it is closed. Only the chief has one.

    Args:
        retention_of: reads them from an intact checkpoint.

    Attributes:
        best: the rank of each copy in `path/best`, best first. Of equals, the older wins.
        was_used: whether a run had begun here before, even one that saved nothing.
    """

    def __init__(
        self, path: Path, keep_last: int, keep_best: int, retention_of: Callable[[Path], Retention]
    ) -> None:
        self._path, self._best_path = path, path / "best"
        self._keep_last, self._keep_best, self._retention_of = keep_last, keep_best, retention_of
        self._damage: dict[Path, str | None] = {}
        self._last: dict[Path, Retention] = {}
        self._last_number = 0
        self.best: dict[Path, Rank] = {}
        with naming_errors(path):
            self.was_used = (path / ".lock").exists()
            self._lock = Lock(
                path / ".lock", if_busy="another run is using it. Choose another folder."
            )
        self._owner = uuid.uuid4().hex

    def close(self) -> None:
        self._lock.release()

    def take_over(self) -> list[Path]:
        """Takes the folder over, and returns the intact checkpoints, oldest first."""
        with naming_errors(self._path):
            (self._path / ".owner").write_text(self._owner)
        found = files.prefixes_of_run(self._path)
        self._damage = {prefix: files.damage_of(prefix) for prefix in found}
        self._last_number = max(map(files.number_of, found), default=0)
        if intact := self._intact():
            return intact
        faults = [f"{p}: {self._damage[p]}" for p in found if not files.is_unfinished(p)]
        if faults or (self._path / "checkpoint").exists():
            raise ValueError(
                f"The folder {self._path} has had checkpoints, but none is intact "
                f"({'; '.join(faults) or 'their files are gone'}). Move it away to start afresh."
            )
        return []

    def tidy(self) -> None:
        """After `take_over`, finishes any interrupted save, and moves damaged ones away."""
        retention = {prefix: self._retention_of(prefix) for prefix in self._intact()}
        self.best = {p: each.rank for p, each in retention.items() if p.parent == self._best_path}
        self._last = {prefix: each for prefix, each in retention.items() if prefix not in self.best}
        with naming_errors(self._path):
            self._check_owner()
        with self._writing():
            for prefix in self._damage:
                self._clear_up(prefix)
            files.write_state_file(self._path, list(self._last))
            for prefix in self._last:
                self._copy_if_best(prefix, retention[prefix].rank)
            self._drop_displaced()

    def would_be_best(self, rank: Rank) -> bool:
        """Whether a new checkpoint of this rank would be among the best."""
        rivals = sum(other >= rank for other in self.best.values())
        return not math.isnan(rank.signed_score) and rivals < self._keep_best

    def save(self, write: Callable[[Path], None], is_only_best: bool = False) -> None:
        """Has `write` add a checkpoint, or raises and leaves the earlier ones intact."""
        with self._writing():
            self._check_owner()
            prefix = files.claim(self._best_path if is_only_best else self._path, self._last_number)
            self._last_number = files.number_of(prefix)
            files.create(prefix, write)
            self._check_owner()
            retention = self._retention_of(prefix)
            if is_only_best:
                self.best[prefix] = retention.rank
            else:
                self._last[prefix] = retention
                self._drop_old()
                self._copy_if_best(prefix, retention.rank)
            self._drop_displaced()

    def _drop_old(self) -> None:
        finite = [prefix for prefix, retention in self._last.items() if retention.is_finite]
        needed = {*list(self._last)[-self._keep_last :], *finite[-1:]}
        kept = [prefix for prefix, each in self._last.items() if each.is_kept or prefix in needed]
        files.write_state_file(self._path, kept)
        for prefix in list(self._last)[:-1]:
            if prefix in kept:
                files.remove_newest_only_part(prefix)
            else:
                files.remove(prefix)
                del self._last[prefix]

    def _check_owner(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            if (self._path / ".owner").read_text() != self._owner:
                raise BlockingIOError(errno.EAGAIN, "another run has taken it over.")

    def _intact(self) -> list[Path]:
        return [prefix for prefix, damage in self._damage.items() if damage is None]

    def _clear_up(self, prefix: Path) -> None:
        if self._damage[prefix] is None:
            if files.is_unfinished(prefix):
                files.finish(prefix)
        elif files.is_unfinished(prefix):
            files.remove(prefix)
        else:
            aside = self._path / "damaged"
            files.set_aside(prefix, aside)
            message = "The checkpoint %s is damaged (%s). Moved it into %s; the newest is now %s."
            logging.warning(message, prefix, self._damage[prefix], aside, self._intact()[-1])

    def _copy_if_best(self, prefix: Path, rank: Rank) -> None:
        if self._best_path / prefix.name not in self.best and self.would_be_best(rank):
            self.best[files.copy(prefix, self._best_path)] = rank

    def _drop_displaced(self) -> None:
        if not (self._keep_best and self._best_path.exists()):
            return  # A run with no `best_key` leaves the best of an earlier run alone.
        ranked = sorted(self.best, key=lambda p: (self.best[p], -files.number_of(p)), reverse=True)
        self.best = {prefix: self.best[prefix] for prefix in ranked[: self._keep_best]}
        files.write_state_file(self._best_path, list(reversed(self.best)))
        for prefix in ranked[self._keep_best :]:
            files.remove(prefix)

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        """Turns a failure into an OSError that names the folder, and frees the space it took."""
        try:
            with naming_errors(self._path), _as_os_errors():
                yield
        except OSError:
            with contextlib.suppress(OSError):
                for folder in (self._path, self._best_path):
                    prefix = folder / f"ckpt-{self._last_number}"
                    if files.is_unfinished(prefix) and files.damage_of(prefix):
                        files.remove(prefix)
            raise


_LOST_WORKER_ERRORS = (
    tf.errors.AbortedError,
    tf.errors.CancelledError,
    tf.errors.DeadlineExceededError,
    tf.errors.UnavailableError,
)
_ERROR_NUMBERS = {
    tf.errors.ResourceExhaustedError: errno.ENOSPC,
    tf.errors.PermissionDeniedError: errno.EACCES,
}


@contextlib.contextmanager
def _as_os_errors() -> Iterator[None]:
    try:
        yield
    except _LOST_WORKER_ERRORS:
        raise
    except tf.errors.OpError as error:
        raise OSError(_ERROR_NUMBERS.get(type(error), errno.EIO), error.message) from error
