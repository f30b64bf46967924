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

    In a folder, it reads the .jsonl, .ndjson, .csv and .tsv files, any .json with one report on
    each line, progress.txt, evaluations.npz, result.json, metrics.json and info.json. It also reads
    event files, down to one subfolder deep (tfmetrics' own at any depth), unless the folder has
    reports from tfmetrics or Stable-Baselines3, which the events would repeat. A series that is in
    two files counts once. Different series with one name become `<file>/<key>` or `events/<key>`.

    Args:
        path: A path, or any URL that fsspec knows.
        step_key: The column or key that gives the steps. By default, one with a well-known name. In
            a folder, the logs that lack it keep their own steps.

    Returns:
        A dict from each key to its series. If the log has several categories, such as train and
        eval, a key is `<category>/<key>`. A series has `values`, `[N]` float64, and `axes`, a dict
        with a `[N]` float64 array for each of "steps", "episodes" and "time" (in seconds) that the
        log gives. Its `doubt` is "", or says why the values may belong to several runs. A table of
        several runs gives all its rows; `to_frame` tells them apart. The dict's `properties` are
        the run's settings, with nested keys as `a/b`.

    Raises:
        ValueError: The log is faulty, ambiguous, past a limit or without numbers.
        OSError: The log cannot be read.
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
    """Returns a few statistics of each series in a log.

    Args:
        path: A log file, a run's folder or a URL.

    Returns:
        `{key: {count, mean, std, min, max, last}}`. `last` is the last value, even if that is NaN.
        The others cover the finite values, and `std` is that of the population. The seeds of a
        table are pooled, but its tasks and methods are kept apart, as in "return[game=Pong]".
    """
    parts = collections.defaultdict(list)
    for run in load_runs(path, None, Split()):
        labels = in_brackets({k: v for k, v in run.labels.items() if not is_among(k, SEED_COLUMNS)})
        for key, series in run.items():
            parts[key + labels].append(series.values)
    found = {key: summary.statistics(np.concatenate(own)) for key, own in parts.items()}
    for key, own in parts.items():
        if count := sum(map(len, own)) - found[key]["count"]:
            printable.warn(f"{count} values of {key!r} are NaN or infinite, and are not counted.")
    return found


class Follower:
    """Reads a log file or a run's folder again and again, taking in only the new bytes.

    It follows resumes, new files, and files that are replaced.

    Attributes:
        name: The path, without any credentials.
        notes: The warnings, as of the last `read`.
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
        runs = self._runs(logs, is_extra, unread) if is_new or known.keys() - logs else []
        self._logs, self.notes = logs, skipped
        for log in logs.values():
            self.notes += log.notes if isinstance(log, EventLog) else log.table.notes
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

    def _runs(
        self, logs: dict[Path, _Log], is_extra: dict[Path, bool], unread: dict[str, str]
    ) -> list[Run]:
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
        settings = functools.partial(
            read_properties, self._path.absolute(), logged, not events, unread
        )
        blocks = [*long_table.of_tables(tables, self._step_key, self._split)]
        blocks += long_table.of_events(events, self._step_key)
        unread |= {key: why for table, _, _ in tables for key, why in table.unread.items()}
        # A mirror's files may be gone by the time that a run is asked for its properties.
        declared = [n for t, _, _ in tables for n in (*t.metrics, *t.columns) if n not in t.texts]
        runs = runs_of(
            self.name, blocks, settings().copy if self._mirror else settings, unread, declared
        )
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
