"""A CSV log of single events, which goes back with a checkpoint."""

import itertools
import math
import os
from collections.abc import Iterable, Mapping, Sequence

from absl import logging

from tfmetrics.report import lineage
from tfmetrics.report.csv_log import CsvLog, Row
from tfmetrics.report.lineage import Position
from tfmetrics_logs.log_format import RESUME_COLUMN


class RewindableLog(CsvLog):
    """A subclass calls `lineage.note_feeding` before it writes, and keeps `_step` up to date."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        columns: Sequence[str],
        step_column: str,
        can_widen: bool,
    ) -> None:
        super().__init__(path, columns, can_widen)
        self._step_column = step_column
        self._step = 0
        lineage.register(self)

    def flush(self) -> None:
        """Writes the rows that wait elsewhere."""

    def position(self) -> Position:
        """Where the log stands. Reads the file if that has not been done."""
        if not self._header and self.path.exists():
            self.open()
        return Position(self._step, self._num_rows)

    def go_on_from(self, step: int) -> None:
        """Makes the coming rows follow `step`."""
        self._step = step

    def mark(self, step: int) -> None:
        """Abandons the rows after `step`."""
        if self.position().rows:
            with self._writing() as file:
                self._add_row(file, self._marker(step))

    def rewind(self, saved: Position, step: int) -> None:
        """Makes the history what it was at `saved`, with any rows that followed up to `step`."""

        def is_stray(index: int, row: Mapping[str, str]) -> bool:
            """A warm-up before the restore logs steps so low that no marker could abandon them."""
            first_allowed = saved.step + 1 if row[self._step_column] else saved.step
            return index >= saved.rows and self._step_of(row) < first_allowed

        if (rows := self.position().rows) > saved.rows:
            self._remove_warm_up(is_stray)
        elif rows < saved.rows:
            message = "%s has %d rows, but had %d at the checkpoint, so its history has a gap."
            logging.warning(message, self.path, rows, saved.rows)
        self.mark(step)
        self.go_on_from(step)

    def start_afresh(self, start: Position, is_retry: bool) -> None:
        """Abandons what an earlier run logged after `start`, and keeps this run's warm-up."""
        if not start.rows:
            return
        with self._writing() as file:
            if self._last_step_of(itertools.islice(self._read_rows(), start.rows)) <= start.step:
                return
            rows = self._read_rows()
            earlier = itertools.islice(rows, start.rows)
            header = list(dict.fromkeys([*self._header, RESUME_COLUMN]))
            self._rewrite(file, header, itertools.chain(earlier, [self._marker(start.step)], rows))
        self._warn_of_fresh_start()

    def join_late(self, run_step: int, before_warm_up: Position | None) -> None:
        """Goes on in a run that has resumed at `run_step`, from a checkpoint without this log."""

    def _marker(self, step: int) -> Row:
        return {RESUME_COLUMN: step}

    def _last_step_of(self, rows: Iterable[Mapping[str, str]]) -> float:
        last = -math.inf
        for row in rows:
            choose = max if row[self._step_column] else min
            last = choose(last, self._step_of(row))
        return last

    def _step_of(self, row: Mapping[str, str]) -> float:
        return float(row[self._step_column] or row[RESUME_COLUMN])
