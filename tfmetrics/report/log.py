"""A log holds one history, whatever its format.

1. Steps never decrease. The rows that a new row would contradict move to `earlier/`.
2. `position` identifies the last row, and `go_back` rewinds the log to end there.
3. If that row has been moved, `go_back` restores it, with all the rows that led to it.

A row is written to its new file before it leaves its old one, so a kill can only duplicate it.
"""

import abc
import itertools
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from absl import logging

from tfmetrics.report.earlier import Branch, Earlier, Trail
from tfmetrics.report.log_file import LogFile
from tfmetrics.report.rows import Format, Row, RowFile, Rows, apply_markers, name_of, picked
from tfmetrics_logs.files.append_file import AppendFile

Position = Mapping[str, Any]


class Log(LogFile):
    """A log as one process sees it. `name` names its files in `earlier/`, by default `path`."""

    def __init__(self, path: Path, format: Format, name: Path | None = None) -> None:
        super().__init__(path)
        self._format, self._earlier = format, Earlier(name or path, format)
        self._count = 0
        self._last: Row | None = None
        self._steps: dict[str, int] = {}  # The highest of each category.
        self._inherited = range(0)  # Rows of earlier processes that no checkpoint covers.
        self._found_end: str | None = None  # The last row when this process opened the file.
        self._continued: set[str] = set()  # The categories that may repeat their last step.
        self._new_properties: set[str] = set()  # Added by this process since the last save.
        self._last_cut: Branch | None = None
        self._continues_a_run = False

    def position(self) -> Position:
        """Internal: syncs the log to the disk, and returns where it ends, as JSON values."""
        with self._writing() as file:
            file.sync()
            self._new_properties.clear()
            return {"row": self._end(), "steps": dict(self._steps)}

    def go_back(self, position: Position, step: int | None = None) -> set[str]:
        """Internal: rewinds the log to `position`, keeping the properties that this process added.

        Reports at `step` that directly follow that position stay too. Returns their categories.
        """
        with self._writing() as file:
            if "row" in position and (trail := self._trail_to(file, position["row"])):
                return self._follow(file, trail, step)
            if "row" in position and self._count:
                message = (
                    "%s lacks the row at which the checkpoint was saved, perhaps because it was "
                    "edited. It is rewound to the checkpoint's step instead."
                )
                logging.warning(message, self.path)
        for category in list(self._steps):
            self.resume(category, position["steps"].get(category, 0))
        return set()

    def resume(self, category: str, step: int) -> None:
        """Internal: moves the category's rows after `step` to `earlier/`.

        For step 0, it moves the rows of earlier processes.
        """
        if step and set(self._steps.values()) == {
            0
        }:  # An evaluation at step 0 preceded the restore.
            self.undo_start()
        if step:
            return self.cut_after(category, step)
        with self._writing() as file:
            self._cut(file, category, lambda index, _: index in self._inherited)
            self._continues_a_run &= bool(self._inherited.stop)

    def start_afresh(self) -> None:
        """Internal: moves the rows of all earlier processes to `earlier/`."""
        self.open()
        for category in list(self._steps):
            self.resume(category, 0)

    def cut_after(self, category: str, step: int) -> None:
        """Internal: moves the category's rows after `step` to `earlier/`."""
        with self._writing() as file:
            if self._steps.get(category, step) > step:
                self._cut(file, category, lambda _, at: at > step)
            self._continued.add(category)

    def undo_start(self) -> None:
        """Internal: if this process has replaced the history that it found, restores that."""
        with self._writing() as file:
            if self._last_cut and (trail := self._trail_to(file, self._found_end)):
                self._follow(file, trail, None)
                self._inherited = range(self._inherited.stop)

    @abc.abstractmethod
    def _repair(self, file: AppendFile) -> None:
        """Makes the file end in a complete row, or raises a ValueError if it is not a log."""

    def _make_way(self, file: AppendFile, category: str, step: int) -> None:
        """Moves the rows that new rows from `step` on replace. A process may repeat its step."""
        last = self._steps.get(category, step - 1)
        if step < last or (step == last and category not in self._continued):
            self._cut(file, category, lambda i, at: at >= step + (i not in self._inherited))

    def _note_added(self, last: Row, count: int = 1) -> None:
        self._count, self._last = self._count + count, last
        if last.step is None:
            self._new_properties.add(name_of(last, self._format))
        else:
            self._steps[last.category] = last.step
            self._continued.add(last.category)

    def _take_over(self, file: AppendFile) -> None:
        count = self._count
        self._repair(file)
        if self._survey(file):
            self._drop_markers(file, self._rows_of(file).rows)
        if self._count != count:
            self._inherited, self._found_end = range(self._count), self._end()
            self._continued, self._continues_a_run = set(), True

    def _survey(self, file: AppendFile) -> bool:
        """Reads the file through. Returns whether it has markers."""
        self._count, self._last, self._steps, has_markers = 0, None, {}, False
        for row in self._format.read(file.path):
            self._count, self._last, has_markers = self._count + 1, row, has_markers | row.is_marker
            if row.step is not None:
                self._steps[row.category] = max(row.step, self._steps.get(row.category, row.step))
        return has_markers

    def _drop_markers(self, file: AppendFile, rows: Rows) -> None:
        """Makes the file hold those of `rows` that no marker among them cancels."""
        abandoned, markers = apply_markers(rows(), self._format)
        if abandoned:
            self._earlier.add(None, picked(rows, abandoned.__contains__))
        self._replace(file, picked(rows, lambda i: i not in abandoned and i not in markers))

    def _cut(self, file: AppendFile, category: str, is_past: Callable[[int, int], bool]) -> None:
        """Moves the category's rows for which `is_past`, and earlier processes' rows below."""
        log, moved, first_report = self._rows_of(file), set[int](), None
        for index, row in enumerate(log.rows()):
            if first_report is None and row.step is not None:
                first_report = index
            if row.step is not None and row.category == category:
                moved.update([index] if is_past(index, row.step) else ())
            elif moved and index in self._inherited:
                moved.add(index)
        if not moved:
            return
        if (first := min(moved)) == first_report:  # The properties above go with the old run.
            moved.update(index for index in self._inherited if index < first)
        # When several categories are rewound in turn, their rows end up in one file.
        joined = self._last_cut
        if not (joined and joined.follows == log.name_at(max(moved) + 1)):
            joined = None
        leaving = picked(log.rows, moved.__contains__)
        self._last_cut = self._earlier.add(
            log.name_at(min(moved)),
            lambda: itertools.chain(leaving(), joined.file.rows() if joined else ()),
        )
        self._replace(file, picked(log.rows, lambda index: index not in moved))
        if joined:
            joined.file.path.unlink()
        ends = self._inherited.start, self._inherited.stop
        self._inherited = range(*(end - sum(index < end for index in moved) for end in ends))
        message = "The run restarts from an earlier step, so %d rows of %s have moved to %s."
        logging.warning(message, len(moved), self.path, self._last_cut.file.path)

    def _trail_to(self, file: AppendFile, name: str | None) -> Trail | None:
        if name == self._end():
            return Trail(self._count, [])
        return self._earlier.trail_to(name, self._rows_of(file))

    def _follow(self, file: AppendFile, trail: Trail, step: int | None) -> set[str]:
        log, (kept, parts) = self._rows_of(file), trail
        settled = kept + sum(count for _, count in parts)
        after = parts[-1][0].file.rows(parts[-1][1]) if parts else log.rows(kept)
        late = list(itertools.takewhile(lambda row: row.step == step, after if step else ()))
        if parts:
            parts[-1] = parts[-1][0], parts[-1][1] + len(late)
        else:
            kept += len(late)
        own = {
            index: row
            for index, row in enumerate(log.rows(kept), kept)
            if row.step is None and name_of(row, self._format) in self._new_properties
        }

        def history() -> Iterator[Row]:
            yield from log.rows(0, kept)
            for branch, count in parts:
                yield from branch.file.rows(0, count)
            yield from own.values()

        if moving := self._count - kept - len(own):
            leaving = picked(log.rows, lambda index: index >= kept and index not in own)
            added = self._earlier.add(log.name_at(kept), leaving)
            logging.info("Moved %d rows of %s to %s.", moving, self.path, added.file.path)
        if moving or parts:
            self._replace(file, history)
        for part in parts:
            self._earlier.shorten(*part)
        self._inherited, self._last_cut = range(settled, settled + len(late)), None
        self._continued, self._continues_a_run = set(), True
        return {row.category for row in late}

    def _replace(self, file: AppendFile, rows: Rows) -> None:
        file.replace(self._format.encode(rows))
        self._survey(file)

    def _rows_of(self, file: AppendFile) -> RowFile:
        return RowFile(file.path, self._format)

    def _end(self) -> str | None:
        return self._last and name_of(self._last, self._format)
