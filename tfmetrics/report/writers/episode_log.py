"""Every finished episode as a row of a CSV file."""

import os
import time
import weakref
from collections.abc import Hashable, Iterable, Mapping
from pathlib import Path
from typing import Any, Protocol, cast

import numpy as np
import numpy.typing as npt

from tfmetrics.config import configurable
from tfmetrics.report.arguments import as_floats, as_index, as_integers, check_name
from tfmetrics.report.logfile.log_file import LogFile, Position
from tfmetrics.report.logfile.text import CsvFormat, RowsByColumn
from tfmetrics_logs.files.append_file import local_path
from tfmetrics_logs.files.log_format import EPISODE_COLUMNS, FORMAT_VERSION, GAP_COLUMN, escape_cell


class EpisodeSource(Protocol):
    """Passes the episodes of a `Driver`, `RecordMetrics` or `Recorder` to the log."""

    def flush(self) -> int:
        """Writes its buffered episodes, and returns the step that it has reached."""

    def count(self) -> int:
        """The count of its `EnvironmentSteps`; 0 without one."""

    def last_restore(self) -> Hashable:
        """An identifier of that counter's latest restore; None before any."""

    def has_lost_count(self) -> bool:
        """Whether its metrics have been restored, and no longer give this process's steps."""

    def go_on_from(self, step: int, or_later: bool) -> None:
        """Numbers its next rows from `step`, or from its counter if `or_later` and it is ahead."""


@configurable
class EpisodeLog:
    """A CSV file with a row for every finished episode.

    Pass it as `episode_log=` to `Driver`, `RecordMetrics`, `Recorder`, `evaluate` or
    `EvaluationCallback`. A row has the episode's step, time, environment, return and length, and
    its group if the metrics include a `GroupedMetric`. Steps continue after `metrics.reset()`.

    Give evaluations a log of their own. Each worker needs its own path too, and must list its log
    in the `logs` of `CheckpointCallback`, which alone knows that worker's share of the steps.

    Args:
        path: A local file, which is continued if it exists. Missing folders are created.
        info: Keys of the environment's info. Each gets a column, with its last value in the
            episode.

    Attributes:
        path: The absolute path of the file.
        info: The info keys, as a tuple.
    """

    def __init__(self, path: str | os.PathLike[str], *, info: Iterable[str] = ()) -> None:
        is_one = isinstance(info, str) or not isinstance(info, Iterable)
        self.info = tuple(dict.fromkeys(cast(Iterable[str], [info] if is_one else info)))
        for key in self.info:
            _column_of(key, "info", taken=(*EPISODE_COLUMNS, "group", GAP_COLUMN))
        self.path = local_path(path, "path")
        self.__episodes__ = EpisodeFile(self.path)

    def write_episodes(
        self,
        steps: npt.ArrayLike,
        environments: npt.ArrayLike,
        returns: npt.ArrayLike,
        lengths: npt.ArrayLike,
        *,
        columns: Mapping[str, npt.ArrayLike] | None = None,
    ) -> None:
        """Writes `N` episodes that you have counted yourself. If any is invalid, none is written.

        Args:
            steps: `[N]` integers, the step at which each episode ended.
            environments: `[N]` integers, the index of each episode's environment.
            returns: `[N]` numbers.
            lengths: `[N]` integers.
            columns: Further columns by name, each of `[N]` strings or numbers. A value that is None
                or masked leaves its cell empty.
        """
        arrays = {
            "step": as_integers(steps, "steps"),
            "environment": as_integers(environments, "environments"),
            "return": as_floats(returns, "returns"),
            "length": as_integers(lengths, "lengths"),
        }
        for name, values in (columns or {}).items():
            arrays[_column_of(name, "columns", taken=EPISODE_COLUMNS)] = _cells_of(values)
        shapes = {name: array.shape for name, array in arrays.items()}
        if len(set(shapes.values())) > 1 or arrays["step"].ndim != 1:
            raise ValueError(f"Expected 1-D arrays of equal length, got the shapes {shapes}.")
        order = np.argsort(arrays["step"], kind="stable")
        self.__episodes__.append({name: array[order].tolist() for name, array in arrays.items()})

    def resume(self, step: npt.ArrayLike) -> None:
        """Rewinds the log to `step`, after you have restored a checkpoint of your own.

        Args:
            step: The restored step, or 0 for a fresh run. Later episodes move to the folder
                `earlier/`.
        """
        self.__episodes__.resume(as_index(step, "step"))

    def open(self) -> None:
        """Locks the file and checks that it can be continued, so that a bad path fails early."""
        self.__episodes__.open()

    def close(self) -> None:
        """Writes any buffered episodes, and releases the file. A `with` block calls this."""
        self.__episodes__.close()

    def __enter__(self) -> "EpisodeLog":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class EpisodeFile:
    """What an `EpisodeLog` has as `__episodes__`: its rows, and the step that they go on from."""

    def __init__(self, path: Path) -> None:
        self.path, self._file = path, LogFile(path, CsvFormat(EPISODE_COLUMNS), can_wait=True)
        weakref.finalize(self, self._file.close)
        self._feed: EpisodeSource | None = None
        self._step: int | None = None  # The step that the run has reached, once known.
        self._run_step = 0  # See `join_at`.
        self._seen_restores: set[Hashable] = {None}
        self._was_rewound = self._has_unmarked_gap = False
        self._was_just_rewound = False  # And no feed has been given the step yet.

    def append(self, columns: dict[str, list[Any]]) -> None:
        """Adds episodes that are in order of step."""
        self._write(columns)
        self._step = max([self._step or 0, *columns["step"][-1:]])
        if self._has_unmarked_gap:
            self.mark_gap()

    def mark_gap(self) -> None:
        """Adds a row which says that episodes are missing, once the log has any."""
        step = self._file.last_step()
        self._has_unmarked_gap = step is None
        if step is not None:
            self._write({"step": [step], GAP_COLUMN: [1]})

    def take_feed(self, feed: EpisodeSource) -> None:
        """Tells a feed the step of its next rows: before its first, and after each flush.

        Steps continue from the end of the log, even if the feed's counter has been reset. They are
        rewound only if the counter has been restored.
        """
        self._flush()
        if not self._was_just_rewound:  # Or else the step is known.
            if feed.last_restore() not in self._seen_restores:
                self.resume(self._count_of(feed))
            elif self._step is None:  # These are this process's first rows.
                self._cut_after(feed.count() or self._run_step or self._count_of(feed))
        feed.go_on_from(self._step or 0, or_later=not self._was_just_rewound)
        self._seen_restores.add(feed.last_restore())
        self._feed, self._was_just_rewound = feed, False

    def resume(self, step: int) -> None:
        self._flush()
        # A process that resumes beyond the steps it has taken has restored, so they were a warm-up.
        if not self._was_rewound and (self._step or 0) < step:
            self._file.undo_start()
        self._cut_after(step)
        self._was_rewound = self._was_just_rewound = True

    def last_step(self) -> int:
        """The step that the run has reached or, until that is known, the last row's."""
        self._flush()
        return max(self._step or 0, self._file.last_step() or 0)

    def position(self) -> Position:
        """Syncs the log to the disk, and returns where it ends, as JSON values."""
        self._flush()
        return {**self._file.position(), "step": self._step, "has_gap": self._has_unmarked_gap}

    def rewind(self, position: Position) -> None:
        """Rewinds the log to `position`, from which its steps continue."""
        self._flush()
        self._file.rewind(position)
        self._step, self._has_unmarked_gap = position["step"], position.get("has_gap", False)
        self._was_rewound = self._was_just_rewound = self._step is not None

    def start_afresh(self) -> None:
        """Moves the rows of all earlier processes to `earlier/`."""
        self._file.start_afresh()

    def join_at(self, run_step: int) -> None:
        """Sets the step to continue from, if neither a checkpoint nor a counter knows it."""
        self._run_step = run_step

    def open(self) -> None:
        self._file.open()

    def close(self) -> None:
        try:
            self._flush()
        finally:
            self._file.close()

    def _flush(self) -> None:
        if self._feed:
            self._step = max(self._feed.flush(), self._step or 0)
            self._feed = None

    def _count_of(self, feed: EpisodeSource) -> int:
        if feed.has_lost_count() and self._file.last_step():
            raise ValueError(
                f"The metrics have been restored, but the step from which to continue {self.path} "
                "is unknown. Give the log to CheckpointCallback, as logs=[log], or call its "
                "resume(step) after the restore."
            )
        return feed.count()

    def _cut_after(self, step: int) -> None:
        if not step:
            self._file.start_afresh("")
        self._file.cut_after("", step)
        self._step = step

    def _write(self, columns: dict[str, list[Any]]) -> None:
        """Adds rows that are in order of step."""
        steps = columns["step"]
        if steps and self._file.own_categories and steps[0] < (last := self._file.last_step() or 0):
            raise ValueError(
                f"steps has {steps[0]}, but {self.path} has reached {last}, and steps cannot "
                "decrease in a log. If you have restored a checkpoint, call resume(step) first."
            )
        for name, shared in [("format_version", FORMAT_VERSION), ("time", time.time())]:
            columns[name] = [str(shared)] * len(steps)
        self._file.append(RowsByColumn(columns))


def _column_of(name: str, argument: str, taken: Iterable[str]) -> str:
    check_name(name, f"Each of {argument}")
    if escape_cell(name) in taken:
        raise ValueError(
            f"{argument} has {name!r}, which is a column of every episode log. Use another name."
        )
    return escape_cell(name)


def _cells_of(values: npt.ArrayLike) -> np.ndarray:
    """Texts, numbers and None, in an array of objects."""
    cells = np.array(values, object)
    cells[np.ma.getmask(values)] = None
    return np.vectorize(_cell_of, [object])(cells)


def _cell_of(value: object) -> float | str | None:
    value = value.item() if isinstance(value, np.generic) else value
    if value is None or isinstance(value, int | float):
        return int(value) if isinstance(value, bool) else value
    return escape_cell(value.decode(errors="replace") if isinstance(value, bytes) else str(value))
