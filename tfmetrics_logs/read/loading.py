"""Loads a file, or the logs in a run's folder: at once, split into runs, or as it grows."""

import collections
import functools
from pathlib import Path

import numpy as np

from tfmetrics_logs.files import printable
from tfmetrics_logs.files.append_file import local_path
from tfmetrics_logs.files.urls import is_url, without_credentials
from tfmetrics_logs.read import folder, long_table, remote, summary
from tfmetrics_logs.read.names import SEED_COLUMNS
from tfmetrics_logs.read.parsers.documents import Document
from tfmetrics_logs.read.parsers.events import EventLog
from tfmetrics_logs.read.parsers.growing import GrowingFile, NotALogError
from tfmetrics_logs.read.parsers.text_log import TextLog
from tfmetrics_logs.read.properties import logged_properties, read_properties
from tfmetrics_logs.read.run import Run, in_brackets, runs_of
from tfmetrics_logs.read.series import PathLike, is_among, unknown_key
from tfmetrics_logs.read.splitting import Split
from tfmetrics_logs.read.table import Table

_Log = TextLog | Document | EventLog


class NoStepKeyError(ValueError):
    """The log lacks the column that was to give its steps."""


def load(path: PathLike, step_key: str | None = None) -> Run:
    """Reads every numeric series of a log file, or of the logs in a run's folder.

    Of a table that holds several runs it gives all rows. `to_frame` tells them apart.

    Args:
        path: a path, or a URL that fsspec knows.
        step_key: the column or key that gives the steps. By default, one with a well-known name.

    Returns:
        A dict, which also has the run's `properties`. For each key it holds a series with `values`,
        float64 `[N]`, and `axes`, a dict of a float64 `[N]` for those of "steps", "episodes" and
        "time" that the log gives. If there are several categories, a key is `<category>/<key>`.

    Raises:
        ValueError: the log is faulty, ambiguous, past a limit or without numbers.
    """
    return load_runs(path, step_key, None)[0]


def load_runs(path: PathLike, step_key: str | None, split: Split | None) -> list[Run]:
    """Reads a log as a run for each combination of its labels, or without `split` as one."""
    follower = Follower(path, step_key, split)
    runs = follower.read(final=True)
    for note in follower.notes:
        printable.warn(note, stacklevel=3)
    if not any(runs):
        raise ValueError(f"Found no numeric series in {follower.name}.")
    return runs


def summarize(path: PathLike) -> dict[str, dict[str, float]]:
    """Returns `{key: {count, mean, std, min, max, last}}` for a log file or a run's folder.

    `last` is the last value, whatever it is. The others are over the finite values; without any,
    they are NaN and count is 0. `std` is that of the population. The seeds of a table are taken
    together, but its tasks and methods are apart, under keys like "return[game=Pong]".
    """
    parts = collections.defaultdict(list)
    for run in load_runs(path, None, Split()):
        labels = in_brackets({k: v for k, v in run.labels.items() if not is_among(k, SEED_COLUMNS)})
        for key, series in run.items():
            parts[key + labels].append(series.values)
    found = {key: summary.statistics(np.concatenate(own)) for key, own in parts.items()}
    for key, own in parts.items():
        if count := sum(map(len, own)) - found[key]["count"]:
            printable.warn(f"{count} values of {key!r} are NaN or infinite.")
    return found


class Follower:
    """Reads a log file or a run's folder again and again, taking in only the new bytes.

    It follows resumes, new files, and files that are replaced.

    Attributes:
        name: the path, without any credentials.
        notes: what there is to warn of, as of the last `read`.
    """

    def __init__(self, path: PathLike, step_key: str | None = None, split: Split | None = None):
        self.name, self._step_key, self._split = without_credentials(path), step_key, split
        self._mirror = remote.Mirror(str(path)) if is_url(path) else None
        if not self._mirror:
            local_path(path, "path")
        self._path = self._mirror.path if self._mirror else Path(path).expanduser()
        self._logs: dict[Path, _Log] = {}
        self.notes: list[str] = []

    def last_written(self) -> float | None:
        """Returns the Unix time at which any of the local logs read so far was last written to."""
        return max((p.stat().st_mtime for p in self._logs if not self._mirror), default=None)

    def read(self, final: bool = False) -> list[Run]:
        """Returns the runs so far, which may have no series yet, or [] if nothing is new.

        Unless `final`, it waits for a path that does not exist, and for an unfinished last line.
        """
        if self._mirror:
            self._mirror.update(must_exist=final)
        if not final and not self._path.exists():
            return []
        # If reading fails half way, the next call starts afresh instead of missing rows.
        known, self._logs, logs, skipped = self._logs, {}, dict[Path, _Log](), []
        is_folder, is_new, unread = self._path.is_dir(), final, dict[str, str]()
        is_extra = dict(folder.table_files(self._path)) if is_folder else {self._path: False}
        for path, extra in is_extra.items():
            log = None
            try:
                log = self._opened(path, known.get(path))
                is_new |= log.update(final)
                if extra and not isinstance(log, EventLog):
                    log.table.numeric_columns()
                logs[path] = log
            except ValueError as error:
                is_stray = isinstance(error, NotALogError) and not folder.must_be_a_log(path)
                if not (extra or (is_folder and is_stray)):
                    raise
                skipped.append(f"Skipped a file: {error}")
                if isinstance(log, TextLog):
                    unread |= dict.fromkeys(log.table.columns, str(error))
        if is_folder and not any(map(_has_reports, logs.values())):  # Events would repeat them.
            for path in folder.event_files(self._path):
                logs[path] = self._opened(path, known.get(path))
                is_new |= logs[path].update(final)
        runs = self._runs(logs, is_extra) if is_new or known.keys() - logs else []
        self._logs, self.notes = logs, skipped
        for log in logs.values():
            self.notes += log.notes if isinstance(log, EventLog) else log.table.notes
            unread |= {} if isinstance(log, EventLog) else log.table.unread
        for run in runs:
            run.unread = unread
        return runs

    def _opened(self, path: Path, known: _Log | None) -> _Log:
        within = "" if path == self._path else "/" + path.relative_to(self._path).as_posix()
        file = GrowingFile(path, self.name.rstrip("/") + within)
        if (
            type(known) is (parser := folder.parser_of(file))
            and known
            and not (known.file.has_changed() if parser is Document else known.file.was_replaced())
        ):
            return known
        if issubclass(parser, EventLog):
            return EventLog(file)
        return parser(
            file, Table(file.name, [*self._split.by, *self._split.also_by] if self._split else ())
        )

    def _runs(self, logs: dict[Path, _Log], is_extra: dict[Path, bool]) -> list[Run]:
        tables, events = [], []
        for path, log in logs.items():
            if isinstance(log, EventLog):
                events.append((log, folder.category_of(path, self._path)))
            else:
                rank = long_table.EXTRA if is_extra[path] else long_table.MAIN
                tables.append((log.table, path.name, rank))
        # Files are named by the second and by a process id, so their names may not sort by age.
        events.sort(key=lambda pair: pair[0].began)
        logged = logged_properties([table for table, _, _ in tables], events)
        settings = functools.partial(read_properties, self._path.absolute(), logged, not events)
        blocks = [*long_table.of_tables(tables, self._step_key, self._split)]
        blocks += long_table.of_events(events, self._step_key)
        # A mirror's files may be gone by the time that a run is asked for its properties.
        runs = runs_of(self.name, blocks, settings().copy if self._mirror else settings)
        if (key := self._step_key) is not None and blocks:
            in_table = any(len(table.column(key).values) for table, _, _ in tables)
            if not in_table and not runs[0].keys_meant(key):
                raise NoStepKeyError(
                    *unknown_key(key, runs[0], f"{self.name} to give the steps").args
                )
        return runs


def _has_reports(log: _Log) -> bool:
    if isinstance(log, EventLog) or log.table.kind not in ("reports", "progress"):
        return False
    return any(len(column.values) for column in log.table.columns.values())
