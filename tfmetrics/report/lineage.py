"""Takes a run's logs back to where they stood at its checkpoint.

Nobody hands the logs to the `CheckpointCallback`, so they are found here: a log is a run's if the
checkpoint names it, or if it is fed during the run or as a warm-up before it.
"""

import os
import weakref
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from tfmetrics_logs.append_file import sync_appended


class Position(NamedTuple):
    """Where a log stands: the step that it has reached, and the number of rows in its file."""

    step: int
    rows: int


class Log(Protocol):
    """What a run needs of a log. `RewindableLog` has the meanings."""

    path: Path

    def flush(self) -> None: ...
    def position(self) -> Position: ...
    def go_on_from(self, step: int) -> None: ...
    def mark(self, step: int) -> None: ...
    def rewind(self, saved: Position, step: int) -> None: ...
    def start_afresh(self, start: Position, is_retry: bool) -> None: ...
    def join_late(self, run_step: int, before_warm_up: Position | None) -> None: ...


class Reporter(Protocol):
    """What a run needs of a reporter. `ReportHistory` has the meanings."""

    category: str
    paths: list[Path]

    def catch_up(self, step: int) -> None: ...
    def note_save(self) -> None: ...
    def note_restore(self, step: int) -> None: ...


REPORTERS: weakref.WeakSet[Reporter] = weakref.WeakSet()
_LOGS: weakref.WeakValueDictionary[Path, Log] = weakref.WeakValueDictionary()
_WARMED_UP: weakref.WeakKeyDictionary[Log, Position] = weakref.WeakKeyDictionary()
_RUNS: weakref.WeakSet["Lineage"] = weakref.WeakSet()


def register(log: Log) -> None:
    """Lets a checkpoint find `log` by its path."""
    _LOGS[log.path] = log


def note_feeding(log: Log, step: int | None = None) -> bool:
    """To be called before `log` is fed. Returns whether a run has taken charge of it.

    `step` is that of the rows, if the user has chosen it.
    """
    if run := only_run():
        run.adopt(log, step)
    elif not _RUNS and log not in _WARMED_UP:
        _WARMED_UP[log] = log.position()
    return run is not None


def take_warm_up(log: Log) -> Position | None:
    """Where `log` stood before it was first fed outside a run, if it was. Tells that once."""
    return _WARMED_UP.pop(log, None)


def only_run() -> "Lineage | None":
    """Of several runs at once, nothing tells whose a log is."""
    runs = list(_RUNS)
    return runs[0] if len(runs) == 1 else None


class Lineage:
    """The logs of one run, from its restore until `close`.

    Args:
        folder: that of the checkpoints. Logs are named relative to it, so that a run can be moved.
        get_step: gives the run's step.
        saved: what `save` gave for the restored checkpoint, empty if that has none, or None if
            nothing was restored.
        is_retry: whether an earlier attempt began in `folder`.
    """

    def __init__(
        self,
        folder: Path,
        get_step: Callable[[], int],
        saved: Mapping[str, Any] | None,
        is_retry: bool,
    ) -> None:
        self._folder, self._get_step, self._is_retry = folder, get_step, is_retry
        self._first_step, self.is_restored = get_step(), saved is not None
        self._lists_logs = bool(saved)
        self._files = {k: Position(*v) for k, v in (saved or {}).get("files", {}).items()}
        self._reports: dict[str, int] = dict((saved or {}).get("reports", {}))
        self._report_files = {tuple(pair) for pair in (saved or {}).get("report_files", [])}
        # What counts in the loop's steps can get rows at a checkpoint's step after the save.
        self._in_loop_steps = {tuple(pair) for pair in (saved or {}).get("in_loop_steps", [])}
        self._new_steps: dict[tuple[str, str], int] = {}
        for category, step in self._reports.items():
            self._reports[category] = self._standing(("reports", category), step)
        for reporter in self._known_reporters():
            reporter.note_restore(self._reports[reporter.category])
        self._has_caught_up = self._has_saved = False
        self._logs: dict[Path, Log] = {}
        for log in list(_LOGS.values()):
            if log in _WARMED_UP or self._name(log.path) in self._files:
                log.flush()
                self.adopt(log)
        _RUNS.add(self)

    def adopt(self, log: Log, step: int | None = None) -> None:
        """Brings a log into line with the run, unless it is already. `step` is of its next rows."""
        if step is not None:
            self._new_steps["files", self._name(log.path)] = step
        earlier = self._logs.get(log.path)
        if earlier is log:
            return
        start = take_warm_up(log)
        if earlier is not None:  # The program has made a new object for the same file.
            log.go_on_from(earlier.position().step)
        elif saved := self._files.get(name := self._name(log.path)):
            log.rewind(saved, self._standing(("files", name), saved.step))
        elif not self.is_restored:
            log.start_afresh(start or log.position(), self._is_retry)
        elif step == self._get_step():
            log.mark(self._first_step)
        else:
            # A checkpoint that lists the run's logs shows that the warm-up is another run's.
            log.join_late(self._first_step, None if self._lists_logs else start)
        self._logs[log.path] = log

    def note_report(self, reporter: Reporter, step: int) -> int | None:
        """The category's last step in this lineage, or None if its steps tell nothing."""
        category, follows_the_loop = reporter.category, step == self._get_step()
        last = self._reports.get(category, self._first_step if follows_the_loop else None)
        self._reports[category] = max(step, self._reports.get(category, 0))
        self._report_files |= self._files_of(reporter)
        self._new_steps["reports", category] = step
        return last

    def compare_steps(self) -> None:
        """To be called as an iteration begins and ends: tells what counts in the loop's steps."""
        while self._new_steps:
            source, step = self._new_steps.popitem()
            self._in_loop_steps.discard(source)
            if step == self._get_step():
                self._in_loop_steps.add(source)

    def has_rows_after_its_save(self) -> bool:
        """Whether the program has logged, in steps of its own, since this run's last save."""
        return self._has_saved and not set(self._new_steps.values()) <= {self._get_step()}

    def catch_up(self) -> None:
        """Takes back the checkpoint's reporters that have not reported yet, and may never."""
        if not self._has_caught_up:
            self._has_caught_up = True
            for reporter in self._known_reporters():
                reporter.catch_up(self._reports[reporter.category])

    def save(self) -> dict[str, Any]:
        """Where each log stands, as JSON values. A power cut cannot take it back from there."""
        for log in list(self._logs.values()):
            log.flush()
            self._files[self._name(log.path)] = log.position()
        for reporter in list(REPORTERS):
            reporter.note_save()
        self._has_saved = True
        sync_appended()
        return {
            "files": dict(self._files),
            "reports": dict(self._reports),
            "report_files": sorted(self._report_files),
            "in_loop_steps": sorted(self._in_loop_steps),
        }

    def close(self) -> None:
        _RUNS.discard(self)

    def _standing(self, source: tuple[str, str], saved_step: int) -> int:
        return max(saved_step, self._first_step) if source in self._in_loop_steps else saved_step

    def _known_reporters(self) -> list[Reporter]:
        return [each for each in list(REPORTERS) if self._files_of(each) & self._report_files]

    def _files_of(self, reporter: Reporter) -> set[tuple[str, str]]:
        return {(reporter.category, self._name(path)) for path in reporter.paths}

    def _name(self, path: Path) -> str:
        return os.path.relpath(path, self._folder)
