"""A log holds one history, whatever its format.

1. Steps never decrease. `append` moves the rows that a new row would contradict to `earlier/`.
2. `position` identifies the last row, and `rewind` makes the log end there again.
3. If that row has been moved, `rewind` restores it, with all the rows that led to it.

A row is written to its new file before it leaves its old one, so a kill can only duplicate it. A
log is parsed from its end and cut in place, so going back costs what it rewinds.

From its end, a log has three kinds of row: this process's own; inherited ones, which an earlier
process left and a new run replaces; and those that a restored checkpoint covers.
"""

import contextlib
import itertools
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypedDict

from absl import logging

from tfmetrics.report.logfile.archive import Archive, Branch, LogHistory
from tfmetrics.report.logfile.rows import Format, Row, row_id
from tfmetrics.report.logfile.upgrade import upgrade
from tfmetrics.report.retry import RetryQueue
from tfmetrics_logs.files.append_file import Lock, hidden_beside, sync
from tfmetrics_logs.files.replace import naming_errors

_ALL = sys.maxsize // 2
_BUSY = (
    "another process or writer is using it. Choose another path, or give the same writer object to "
    "every reporter of this process."
)

# Whether a row must leave the log, given its step and whether it is inherited.
_MustLeave = Callable[[int, bool], bool]


class Position(TypedDict, total=False):
    """Where a log ended at a checkpoint.

    Attributes:
        row: the ID of its last row. Checkpoints of format 2 have none.
        steps: the last step of each category.
        step: for episodes, the step that the run had reached.
        has_gap: for episodes, whether some are missing and no row says so yet.
    """

    row: str | None
    steps: dict[str, int]
    step: int | None
    has_gap: bool


class LogFile:
    """A log as one process sees it. It is locked at its first use, and at a use after `close`.

    A subclass that keeps other files in line with it overrides `locate` and the `after_` methods.

    Args:
        name: what its lock and its files in `earlier/` are named after; by default, `path`.
        can_wait: whether rows that the disk refuses are written later. If not, `append` raises.

    Attributes:
        path: what checkpoints and messages know it by.
        file: where its rows are, as `locate` has given it.
        own_categories: those that this process has written or rewound. They may repeat a step.
        continues_a_run: whether the log has rows of an earlier process.
    """

    def __init__(
        self, path: Path, format: Format, name: Path | None = None, can_wait: bool = False
    ) -> None:
        self.path = self.file = path
        self.format, self.archive = format, Archive(name or path, format)
        self.mutex = threading.RLock()
        self.own_categories: set[str] = set()
        self.continues_a_run = self._has_opened = False
        self._name, self._can_wait = name or path, can_wait
        self._lock: Lock | None = None
        self._last_stat: tuple[int, ...] | None = None  # Of the file, as the last use left it.
        self._unwritten = RetryQueue(self._append)
        self._end: tuple[str, int | None] | None = None  # The last row's category and step.
        self._steps: dict[str, int | None] = {}  # The last of each category that was asked for.
        self._num_own = self._num_inherited = 0
        self._last_inherited_id: str | None = None
        self._new_properties: list[object] = []  # This process's, since the last `position`.
        self._last_cut: Branch | None = None

    def locate(self) -> Path:
        """Finds the file, once it is locked."""
        return self.path

    def after_opening(self) -> None:
        """Called when the file has been found as another has left it."""

    def after_moving(self) -> None:
        """Called when rows have left the file or come back."""

    def open(self) -> None:
        """Locks the file and checks that it can be continued, before any write."""
        with self._locked():
            pass

    def close(self) -> None:
        """Releases the file, and raises if the disk still refuses some rows."""
        with self.mutex:
            try:
                self._unwritten.flush()
            finally:
                if self._lock:
                    self._lock.release()

    def append(self, rows: Sequence[Row]) -> None:
        """Adds all or none of some rows, which are of one category and in order of step."""
        with self.mutex:
            if self._can_wait and self._has_opened:  # Or else the path may be at fault.
                self._unwritten.send(rows)
            else:
                self._append(rows)

    @property
    def is_empty(self) -> bool:
        return self._end is None

    def last_step(self) -> int | None:
        """That of the last row, in a log that has no categories."""
        with self.mutex:
            if unwritten := [rows[-1].step for rows in self._unwritten.items if rows]:
                return unwritten[-1]
            with self._locked():
                return self._last_step_of("")

    def position(self) -> Position:
        """Syncs the log to the disk, and returns where it ends."""
        with self.mutex:
            self._unwritten.send()
            with self._locked():
                sync(self.file)
                self._new_properties.clear()
                if self._end and self._end[1] is not None:
                    self._steps[self._end[0]] = self._end[1]
                steps = {name: step for name, step in self._steps.items() if step is not None}
                return {"row": row_id(next(self._backwards(), None), self.format), "steps": steps}

    def rewind(self, position: Position, step: int | None = None) -> set[str]:
        """Makes the log end at `position`, but for the properties that this process has added.

        Reports at `step` that directly follow that position stay too. Returns their categories.
        """
        steps, last_id = position["steps"], position.get("row")
        with self._flushed():
            if "row" in position and (
                history := self.archive.history_of(last_id, self.file, steps)
            ):
                late = self._restore(history, step)
                self._steps = {**steps, **dict.fromkeys(late, step)}
                return late
            if last_id and self._end:
                message = (
                    "%s lacks the row at which the checkpoint was saved, perhaps because it was "
                    "edited. It is rewound to the checkpoint's step instead."
                )
                logging.warning(message, self.path)
            categories = {row.category for row in self._backwards() if row.step is not None}
        for category in sorted(categories):
            self.resume(category, steps.get(category, 0))
        return set()

    def resume(self, category: str, step: int) -> None:
        """Rewinds a category by step alone. Step 0 begins a new run, which keeps its own rows."""
        if step:
            self.cut_after(category, step)
        else:
            self.start_afresh(category)

    def cut_after(self, category: str, step: int) -> None:
        """Moves the category's rows after `step`, whichever process wrote them."""
        with self._flushed():
            steps = (row.step for row in self._backwards() if row.step is not None)
            if step and self._last_cut and next(steps, None) == 0 and not any(steps):
                self._undo_start()  # An evaluation at step 0 preceded the restore.
            self._cut(category, step, lambda row_step, _: row_step > step)
            self.own_categories.add(category)

    def start_afresh(self, category: str | None = None) -> None:
        """Moves the inherited rows of a category, or else of all."""
        with self._flushed():
            if self._num_inherited:
                self._cut(category, 0, lambda _, is_inherited: is_inherited)
            older = itertools.islice(self._backwards(), self._num_own, None)
            self.continues_a_run &= next(older, None) is not None

    def undo_start(self) -> None:
        """If this process has replaced the rows that it inherited, restores them."""
        with self._flushed():
            self._undo_start()

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        """Reads the file anew at the first use, after an error, and after a user's own edit."""
        with self.mutex, naming_errors(self._name):
            if not (self._lock and self._lock.is_held):
                self._lock = Lock(hidden_beside(self._name, "lock"), _BUSY)
                self.file = self.locate()
            known, self._last_stat = self._last_stat, None
            try:
                if known != self._stat():
                    self._reload()
            except BaseException:
                self._lock.release()
                raise
            self._has_opened = True
            yield
            self._last_stat = self._stat()

    def _flushed(self) -> contextlib.AbstractContextManager[None]:
        with self.mutex:
            self._unwritten.flush()
        return self._locked()

    def _stat(self) -> tuple[int, ...]:
        try:
            status = self.file.stat()
        except FileNotFoundError:
            return ()
        return status.st_ino, status.st_size, status.st_mtime_ns

    def _reload(self) -> None:
        self.file.parent.mkdir(parents=True, exist_ok=True)
        self.file.open("ab").close()
        self.format.repair(self.file)
        if upgrade(self.file, self.format, self.archive):
            self.after_moving()
        known, last = self._end, self._note_end()
        if self._end != known:
            self._num_own, self._num_inherited = 0, _ALL
            self._last_inherited_id = row_id(last, self.format)
            self.own_categories, self.continues_a_run = set(), last is not None
        self.after_opening()

    def _append(self, rows: Sequence[Row]) -> None:
        with self._locked():
            if rows and (step := rows[0].step) is not None:
                self._make_way_for(rows[0].category, step)
            self.format.append(self.file, rows)
            if rows:
                row = rows[-1]
                self._num_own, self._end = self._num_own + len(rows), (row.category, row.step)
                if row.step is None:
                    self._new_properties.append(row.content)
                else:
                    self._steps[row.category] = row.step
                    self.own_categories.add(row.category)

    def _make_way_for(self, category: str, step: int) -> None:
        """Moves the rows of a later step, and an earlier process's rows of the same step."""

        def must_leave(row_step: int, is_inherited: bool) -> bool:
            return row_step > step or (row_step == step and is_inherited)

        last = self._last_step_of(category)
        if last is not None and must_leave(last, category not in self.own_categories):
            self._cut(category, step, must_leave)

    def _cut(self, category: str | None, step: int, must_leave: _MustLeave) -> None:
        """Moves the category's rows that must leave, and all inherited rows that follow them."""
        last_kept, length, staying = self._plan_cut(category, step, must_leave)
        if not length:
            return
        newest = next(row for index, row in enumerate(self._backwards()) if index not in staying)
        earlier_cut = self._last_cut
        self._last_cut = self._replace_tail(LogHistory(last_kept), [*staying.values()][::-1])
        assert self._last_cut
        # When several categories are rewound in turn, their rows end up in one file.
        if earlier_cut and earlier_cut.parent_id == row_id(newest, self.format):
            self.archive.join(self._last_cut, earlier_cut)
        own = self._num_own
        self._num_own = max(own - length, 0) + sum(index < own for index in staying)
        self._num_inherited = max(self._num_inherited - max(length - own, 0), 0)
        message = "The run restarts from an earlier step, so %d rows of %s have moved to %s."
        logging.warning(message, length - len(staying), self.path, self._last_cut.path)

    def _plan_cut(
        self, category: str | None, step: int, must_leave: _MustLeave
    ) -> tuple[Row | None, int, dict[int, Row]]:
        """Finds the tail of the log that begins at the first row that must leave.

        Returns the row before it, its length, and its rows that stay, by their index from the end.
        """
        inherited = range(self._num_own, self._num_own + self._num_inherited)
        last_kept, length, may_stay = None, 0, dict[int, Row]()
        index, follows_only_properties = 0, False
        for index, row in enumerate(self._backwards()):
            row_step = row.step if category in (None, row.category) else None
            if row_step is not None and must_leave(row_step, index in inherited):
                last_kept, length, follows_only_properties = None, index + 1, True
                continue
            last_kept = last_kept or row
            follows_only_properties &= row.step is None
            if index not in inherited:
                may_stay[index] = row
            if row_step is not None and (row_step < step or index >= self._num_own):
                break  # Steps never decrease, so no row above must leave.
        if follows_only_properties and index in inherited:  # Those go with the old run.
            last_kept, length = None, index + 1
        return last_kept, length, {index: row for index, row in may_stay.items() if index < length}

    def _undo_start(self) -> None:
        history = self._last_cut and self.archive.history_of(self._last_inherited_id, self.file, {})
        if history:
            self._restore(history, None)
            self._num_inherited = _ALL

    def _restore(self, history: LogHistory, step: int | None) -> set[str]:
        """`rewind`, once the position has been found."""
        history, late = self._with_reports_at(step, history)
        own = itertools.islice(self._backwards(), self._num_own if self._new_properties else 0)
        start = history.last_kept.end if history.last_kept else 0
        staying = [row for row in own if row.start >= start and row.content in self._new_properties]
        if branch := self._replace_tail(history, staying[::-1]):
            logging.info("Moved the later rows of %s to %s.", self.path, branch.path)
        self._num_own, self._num_inherited, self._last_cut = len(staying), len(late), None
        self.own_categories, self.continues_a_run = set(), True
        return {row.category for row in late}

    def _with_reports_at(
        self, step: int | None, history: LogHistory
    ) -> tuple[LogHistory, list[Row]]:
        """Extends a history by the rows at `step` that directly follow it, and gives those too."""
        last_kept, branches = history
        path, last = (branches[-1][0].path, branches[-1][1]) if branches else (self.file, last_kept)
        after = self.format.forwards(path, last.end if last else 0) if step else ()
        if not (late := list(itertools.takewhile(lambda row: row.step == step, after))):
            return history, []
        if not branches:
            return LogHistory(late[-1]), late
        return LogHistory(last_kept, [*branches[:-1], (branches[-1][0], late[-1])]), late

    def _replace_tail(self, history: LogHistory, staying: list[Row]) -> Branch | None:
        branch = self.archive.replace_tail(self.file, history, staying)
        if branch or history.branches:
            self._note_end()
            self.after_moving()
        return branch

    def _backwards(self) -> Iterator[Row]:
        return self.format.backwards(self.file)

    def _last_step_of(self, category: str) -> int | None:
        if category not in self._steps:
            steps = (row.step for row in self._backwards() if row.category == category)
            self._steps[category] = next((step for step in steps if step is not None), None)
        return self._steps[category]

    def _note_end(self) -> Row | None:
        last = next(self._backwards(), None)
        self._end, self._steps = last and (last.category, last.step), {}
        return last
