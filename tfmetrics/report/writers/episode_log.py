"""Every finished episode as a row of a CSV file."""

import os
import time
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from absl import logging

from tfmetrics.config import configurable
from tfmetrics.report import lineage
from tfmetrics.report.arguments import as_floats, as_index, as_integers, check_name
from tfmetrics.report.csv_log import Row
from tfmetrics.report.rewindable_log import RewindableLog
from tfmetrics_logs.log_format import EPISODE_COLUMNS, FORMAT_VERSION, RESUME_COLUMN, escape_cell


@configurable
class EpisodeLog:
    """Appends a row per episode to `path`.

    Attributes:
        info: the keys of the environment's info whose last value in each episode is logged too.
    """

    def __init__(self, path: str | os.PathLike[str], *, info: Iterable[str] = ()) -> None:
        is_one = isinstance(info, str) or not isinstance(info, Iterable)
        self.info: tuple[Any, ...] = tuple(dict.fromkeys([info] if is_one else info))
        for key in self.info:
            _column_of(key, "info", taken=(*EPISODE_COLUMNS, "group"))
        self._file = _EpisodeFile(path)
        weakref.finalize(self, self._file.close)  # A run may hold on to the file for longer.

    def write_episodes(
        self,
        steps: Any,
        environments: Any,
        returns: Any,
        lengths: Any,
        *,
        columns: Mapping[str, Any] | None = None,
    ) -> None:
        """Writes `N` episodes, all of them or none.

        Args:
            steps: Integer `[N]`, the step at which each episode ended.
            environments: Integer `[N]`, the index of each episode's environment.
            returns: Real `[N]`.
            lengths: Integer `[N]`.
            columns: Further columns by name, each `[N]` texts or numbers. A value that is None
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
        self._file.write(arrays)

    def follow(
        self,
        get_step: Callable[[], int],
        set_step: Callable[[int], None],
        flush: Callable[[], None],
    ) -> None:
        """How a `Driver`, `RecordMetrics` or `Recorder` announces that it is about to feed the log.

        The functions read and move its count of steps, and write the episodes that it holds back.
        """
        self._file.follow(_Feed(get_step, set_step, flush))

    def resume(self, step: Any) -> None:
        """Says that the run has gone back to `step`. A `CheckpointCallback` makes this needless."""
        self._file.resume(as_index(step, "step"))

    def open(self) -> None:
        """Locks the file and checks that it can be continued, ahead of the first write."""
        self._file.open()

    def close(self) -> None:
        """Releases the file."""
        self._file.close()

    def __enter__(self) -> "EpisodeLog":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class _Feed(NamedTuple):
    get_step: Callable[[], int]
    set_step: Callable[[int], None]
    flush: Callable[[], None]


class _EpisodeFile(RewindableLog):
    """Stands at the step of its feed, which goes on between episodes."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        super().__init__(path, EPISODE_COLUMNS, "step", can_widen=True)
        self._feed: _Feed | None = None
        self._has_resumed = False

    def write(self, columns: Mapping[str, np.ndarray]) -> None:
        last_step = int(columns["step"].max(initial=0))
        lineage.note_feeding(self, None if self._feed or not columns["step"].size else last_step)
        cells = {name: column.tolist() for name, column in columns.items()}
        for name, shared in [("format_version", FORMAT_VERSION), ("time", time.time())]:
            cells[name] = [str(shared)] * len(cells["step"])
        with self._writing() as file:
            self._add_rows(file, cells)
        self._step = max(self._step, last_step)

    def follow(self, feed: _Feed) -> None:
        self.flush()
        reached, self._feed = self.position().step, feed
        if self._has_resumed:
            feed.set_step(reached)
        self._step = start = feed.get_step()
        # With no run to say so, a counter that is not at 0 has been restored by hand.
        if not lineage.note_feeding(self) and start not in (0, reached):
            self.mark(start)

    def resume(self, step: int) -> None:
        self.flush()
        start = lineage.take_warm_up(self)
        # Only a restore takes a process that began at 0 beyond the steps that it has logged.
        if start and not start.step and not self._has_resumed and self._step < step:
            self._undo_warm_up(start)
        self.mark(step)
        self.go_on_from(step)

    def flush(self) -> None:
        if self._feed:
            self._feed.flush()

    def close(self) -> None:
        try:
            self.flush()
        finally:
            super().close()

    def position(self) -> lineage.Position:
        step, rows = super().position()
        return lineage.Position(max(step, self._feed.get_step()) if self._feed else step, rows)

    def go_on_from(self, step: int) -> None:
        self._step, self._has_resumed = step, True
        if self._feed:
            self._feed.set_step(step)

    def join_late(self, run_step: int, before_warm_up: lineage.Position | None) -> None:
        step, rows = self.position()
        if not (rows and self._feed):
            return
        if before_warm_up:
            self._undo_warm_up(before_warm_up)
        if step < run_step:
            message = "The checkpoint does not say where %s stood. It goes on from step %d."
            logging.warning(message, self.path, run_step)
        self.mark(max(step, run_step))
        self.go_on_from(max(step, run_step))

    def _undo_warm_up(self, start: lineage.Position) -> None:
        if start.rows:
            self._remove_warm_up(lambda index, row: index >= start.rows and bool(row["step"]))

    def _marker(self, step: int) -> Row:
        return {"format_version": FORMAT_VERSION, "time": time.time(), RESUME_COLUMN: step}


def _column_of(name: str, argument: str, taken: Iterable[str]) -> str:
    check_name(name, f"Each of {argument}")
    if escape_cell(name) in taken:
        raise ValueError(f"{argument} has {name!r}, which is a column of every episode log.")
    return escape_cell(name)


def _cells_of(values: Any) -> np.ndarray:
    """Texts, numbers and None, in an array of objects."""
    cells = np.array(values, object)
    cells[np.ma.getmask(values)] = None
    return np.vectorize(_cell_of, [object])(cells)


def _cell_of(value: Any) -> float | str | None:
    value = value.item() if isinstance(value, np.generic) else value
    if value is None or isinstance(value, int | float):
        return int(value) if isinstance(value, bool) else value
    return escape_cell(value.decode(errors="replace") if isinstance(value, bytes) else str(value))
