"""A log holds one history, whatever its format.

1. Steps never decrease. `append` moves the rows that a new row would contradict to `earlier/`.
2. `position` identifies the last row, and `rewind` makes the log end there again.
3. If that row has been moved, `rewind` restores it, with all the rows that led to it.

A row is written to its new file before it leaves its old one, so a kill can only duplicate it. A
log is parsed from its end and cut in place, so going back costs what it rewinds.
"""

import itertools
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from absl import logging

from tfmetrics.report.logfile.archive import Archive, Branch, Trail
from tfmetrics.report.logfile.locked_file import LockedFile
from tfmetrics.report.logfile.rows import Format, Row, name_of
from tfmetrics.report.logfile.upgrade import drop_markers
from tfmetrics.report.retry_queue import RetryQueue
from tfmetrics_logs.files.append_file import sync

Position = Mapping[str, Any]

_ALL = sys.maxsize // 2


class LogFile:
    """A log as one process sees it. It opens at its first use, and again at a use after `close`.

    Args:
        name: what its lock and its files in `earlier/` are named after; by default, `path`.
        can_wait: whether rows that the disk refuses are written later. If not, `append` raises.

    Attributes:
        continued: the categories that this process has written or rewound. They may repeat a step.
        continues_a_run: whether the log has rows of an earlier process.
    """

    def __init__(
        self, path: Path, format: Format, name: Path | None = None, can_wait: bool = False
    ) -> None:
        self.path, self._format, self._can_wait = path, format, can_wait
        self.continued: set[str] = set()
        self.continues_a_run = False
        self._file = LockedFile(name or path, self._locate)
        self._archive = Archive(name or path, format)
        self._unwritten = RetryQueue(self._append)
        self._end: tuple[str, int | None] | None = None  # The last row's category and step.
        # The last rows are this process's. The rows before them that no checkpoint covers are
        # inherited: a new run replaces them.
        self._num_own = self._num_inherited = 0
        self._found: str | None = None  # The last row when this process opened the file.
        self._steps: dict[str, int | None] = {}  # The last of each category that was asked for.
        self._new_properties: list[object] = []  # This process's, since the last `position`.
        self._last_cut: Branch | None = None

    def open(self) -> None:
        """Locks the file and checks that it can be continued, before any write."""
        with self._using():
            pass

    def close(self) -> None:
        """Releases the file, and raises if the disk still refuses some rows."""
        with self._file.mutex:
            try:
                self._unwritten.flush()
            finally:
                self._file.release()

    def append(self, rows: Sequence[Row]) -> None:
        """Adds all or none of some rows, which are of one category and in order of step."""
        with self._file.mutex:
            if self._can_wait and self._file.has_opened:  # Or else the path may be at fault.
                self._unwritten.send(rows)
            else:
                self._append(rows)

    def last_step(self, category: str = "") -> int | None:
        """The step of the category's last row, if it has one."""
        with self._file.mutex:
            if waiting := [rows[-1].step for rows in self._unwritten.waiting if rows]:
                return waiting[-1]
            with self._using():
                return self._last_step(category)

    def position(self) -> Position:
        """Syncs the log to the disk, and returns where it ends, as JSON values."""
        with self._file.mutex:
            self._unwritten.send()
            with self._using():
                sync(self._file.path)
                self._new_properties.clear()
                if self._end and self._end[1] is not None:
                    self._steps[self._end[0]] = self._end[1]
                steps = {name: step for name, step in self._steps.items() if step is not None}
                return {"row": name_of(next(self._backwards(), None), self._format), "steps": steps}

    def rewind(self, position: Position, step: int | None = None) -> set[str]:
        """Makes the log end at `position`, but for the properties that this process has added.

        Reports at `step` that directly follow that position stay too. Returns their categories.
        """
        steps = position["steps"]
        with self._rewinding():
            name = position.get("row")
            if "row" in position and (
                trail := self._archive.trail_to(name, self._file.path, steps)
            ):
                late = self._follow(trail, step)
                self._steps = {**steps, **dict.fromkeys(late, step)}
                return late
            if name and self._end:
                message = (
                    "%s lacks the row at which the checkpoint was saved, perhaps because it was "
                    "edited. It is rewound to the checkpoint's step instead."
                )
                logging.warning(message, self.path)
            categories = {row.category for row in self._backwards() if row.step is not None}
        for category in sorted(categories):
            self.resume(category, steps.get(category, 0))
        return set()

    def resume(self, category: str | None, step: int, own_too: bool = False) -> None:
        """Rewinds by step alone: moves the rows after `step` of a category, or of all for None.

        Step 0 begins a new run. It moves the inherited rows, and with `own_too` also this process's
        after step 0.
        """
        with self._rewinding():
            steps = (row.step for row in self._backwards() if row.step is not None)
            if step and self._last_cut and next(steps, None) == 0 and not any(steps):
                self._undo_start()  # An evaluation at step 0 preceded the restore.
            if not step and self._num_inherited:
                self._cut(category, 0, lambda _, is_inherited: is_inherited)
            if step or own_too:
                self._cut(category, step, lambda at, _: at > step)
                self.continued.add(category or "")
            if not step:
                older = itertools.islice(self._backwards(), self._num_own, None)
                self.continues_a_run &= next(older, None) is not None

    def start_afresh(self) -> None:
        """Moves the inherited rows of all categories."""
        self.resume(None, 0)

    def undo_start(self) -> None:
        """If this process has replaced the history that it found, restores that."""
        with self._rewinding():
            self._undo_start()

    def _locate(self) -> Path:
        """The file, once it is locked."""
        return self.path

    def _after_opening(self) -> None:
        """Called when the file has been found as another has left it."""

    def _after_moving(self) -> None:
        """Called when rows have left the file or come back."""

    def _using(self) -> AbstractContextManager[None]:
        return self._file.using(self._take_over)

    def _rewinding(self) -> AbstractContextManager[None]:
        with self._file.mutex:
            self._unwritten.flush()
        return self._using()

    def _take_over(self) -> None:
        self._format.repair(self._file.path)
        if drop_markers(self._file.path, self._format, self._archive):
            self._after_moving()
        known, last = self._end, self._note_end()
        if self._end != known:
            self._num_own, self._num_inherited, self._found = 0, _ALL, name_of(last, self._format)
            self.continued, self.continues_a_run = set(), last is not None
        self._after_opening()

    def _append(self, rows: Sequence[Row]) -> None:
        with self._using():
            if rows and (step := rows[0].step) is not None:
                category = rows[0].category
                last = self._last_step(category)
                if last is not None and last >= step + (category in self.continued):
                    self._cut(category, step, lambda at, is_inherited: at + is_inherited > step)
            self._format.append(self._file.path, rows)
            if rows:
                row = rows[-1]
                self._num_own, self._end = self._num_own + len(rows), (row.category, row.step)
                if row.step is None:
                    self._new_properties.append(row.content)
                else:
                    self._steps[row.category] = row.step
                    self.continued.add(row.category)

    def _cut(self, category: str | None, step: int, is_past: Callable[[int, bool], bool]) -> None:
        """Moves the category's rows from `step` on that are past, and inherited rows below them.

        `is_past` gets a row's step, and whether the row is inherited.
        """
        own, inherited = self._num_own, range(self._num_own, self._num_own + self._num_inherited)
        others: dict[int, Row] = {}  # The rows that may stay, by how many follow each.
        kept, count, depth, is_first_report = None, 0, 0, False
        for depth, row in enumerate(self._backwards()):
            at = row.step if category in (None, row.category) else None
            if at is not None and is_past(at, depth in inherited):
                kept, count, is_first_report = None, depth + 1, True
                continue
            kept, is_first_report = kept or row, is_first_report and row.step is None
            if depth not in inherited:
                others[depth] = row
            if at is not None and (at < step or depth >= own):
                break
        if not count:
            return
        if is_first_report and depth in inherited:  # The properties above go with the old run.
            kept, count = None, depth + 1
        staying = {depth: row for depth, row in reversed(others.items()) if depth < count}
        newest = next(row for depth, row in enumerate(self._backwards()) if depth not in staying)
        earlier, self._last_cut = self._last_cut, self._move(kept, [*staying.values()], [])
        assert self._last_cut
        # When several categories are rewound in turn, their rows end up in one file.
        if earlier and earlier.follows == name_of(newest, self._format):
            self._archive.join(self._last_cut, earlier)
        self._num_own = max(own - count, 0) + sum(depth < own for depth in staying)
        self._num_inherited = len(inherited[max(count - own, 0) :])
        message = "The run restarts from an earlier step, so %d rows of %s have moved to %s."
        logging.warning(message, count - len(staying), self.path, self._last_cut.path)

    def _undo_start(self) -> None:
        if self._last_cut and (trail := self._archive.trail_to(self._found, self._file.path, {})):
            self._follow(trail, None)
            self._num_inherited = _ALL

    def _follow(self, trail: Trail, step: int | None) -> set[str]:
        kept, parts = trail
        path, last = (parts[-1][0].path, parts[-1][1]) if parts else (self._file.path, kept)
        after = self._format.forwards(path, last.end if last else 0) if step else ()
        late = list(itertools.takewhile(lambda row: row.step == step, after))
        if late and parts:
            parts[-1] = parts[-1][0], late[-1]
        elif late:
            kept = late[-1]
        own = itertools.islice(self._backwards(), self._num_own if self._new_properties else 0)
        start = kept.end if kept else 0
        staying = [row for row in own if row.start >= start and row.content in self._new_properties]
        if branch := self._move(kept, staying[::-1], parts):
            logging.info("Moved the later rows of %s to %s.", self.path, branch.path)
        self._num_own, self._num_inherited, self._last_cut = len(staying), len(late), None
        self.continued, self.continues_a_run = set(), True
        return {row.category for row in late}

    def _move(
        self, kept: Row | None, staying: list[Row], parts: list[tuple[Branch, Row]]
    ) -> Branch | None:
        branch = self._archive.exchange(self._file.path, kept, staying, parts)
        if branch or parts:
            self._note_end()
            self._after_moving()
        return branch

    def _backwards(self) -> Iterator[Row]:
        return self._format.backwards(self._file.path)

    def _last_step(self, category: str) -> int | None:
        if category not in self._steps:
            steps = (row.step for row in self._backwards() if row.category == category)
            self._steps[category] = next((step for step in steps if step is not None), None)
        return self._steps[category]

    def _note_end(self) -> Row | None:
        last = next(self._backwards(), None)
        self._end, self._steps = last and (last.category, last.step), {}
        return last
