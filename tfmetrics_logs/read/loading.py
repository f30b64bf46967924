"""Loads a file or a run's folder as runs: once, or again as it grows."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tfmetrics_logs.files import printable
from tfmetrics_logs.files.append_file import local_path
from tfmetrics_logs.files.arguments import PathLike
from tfmetrics_logs.files.urls import is_url, without_credentials
from tfmetrics_logs.read import folder, storage
from tfmetrics_logs.read.blocks import read_blocks
from tfmetrics_logs.read.names import is_among, unknown_key
from tfmetrics_logs.read.parsers.documents import mlflow_key
from tfmetrics_logs.read.parsers.growing import LogParser, NotALogError
from tfmetrics_logs.read.run import LoggedRun, RunFiles, runs_of
from tfmetrics_logs.read.sweep import NamedPaths, by_name, each_path
from tfmetrics_logs.read.table import AS_ONE_RUN, LogTable, ReadOptions

Named = dict[str, list[LoggedRun]]  # By the name that the user gave their paths, or "".


class NoStepKeyError(ValueError):
    """The log lacks the column that was to give its steps."""


def load(path: PathLike, step_key: str | None = None) -> LoggedRun:
    """Reads every numeric series of a log file, or of the logs in a run's folder.

    In a folder, it reads the .jsonl, .ndjson, .csv and .tsv files, any .json with one report on
    each line, progress.txt, evaluations.npz, result.json, metrics.json and info.json. It also reads
    event files, down to one subfolder deep (tfmetrics' own at any depth), unless the folder has
    reports from tfmetrics or Stable-Baselines3, which the events would repeat. A series that is in
    two files counts once. Different series with one name become `<file>/<key>` or `events/<key>`.

    A log that is faulty, ambiguous, past a limit or without numbers raises a `ValueError`, and one
    that cannot be read an `OSError`.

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
    """
    return load_runs(path, ReadOptions(step_key, splits=False))[0]


def load_runs(
    path: PathLike, options: ReadOptions, fields: dict[str, str] | None = None
) -> list[LoggedRun]:
    """Reads a log as a run for each combination of its labels. One of ours may still be empty."""
    reader = LogReader(path, options, fields)
    runs = reader.read(final=True)
    for note in reader.notes:
        printable.warn(note, stacklevel=3)
    if not any(runs) and not (options.splits and runs[0].source.status):
        raise ValueError(f"Found no numeric series in {reader.name}.")
    return runs


@dataclass
class _Scan:
    """What one pass over a run's files has found."""

    logs: dict[Path, LogParser] = field(default_factory=dict)
    optional: set[Path] = field(default_factory=set)  # Those that only add keys.
    has_grown: bool = False
    notes: list[str] = field(default_factory=list)  # One for each file that was skipped.
    skipped: dict[str, str] = field(default_factory=dict)  # Why, for each of their columns.


class LogReader:
    """Reads a log file or a run's folder again and again, taking in only the new bytes.

    It follows resumes, new files, and files that are replaced.

    Attributes:
        name: The path, without any credentials.
        runs: The runs, as of the last `read`.
        notes: The warnings, as of the last `read`.
    """

    def __init__(
        self,
        path: PathLike,
        options: ReadOptions = AS_ONE_RUN,
        fields: dict[str, str] | None = None,
    ) -> None:
        self.name, self._options, self._fields = without_credentials(path), options, fields or {}
        self._copy = storage.LocalCopy(str(path)) if is_url(path) else None
        if not self._copy:
            local_path(path, "path")
        self._path = self._copy.path if self._copy else Path(path).expanduser()
        self._logs: dict[Path, LogParser] = {}
        self.runs: list[LoggedRun] = []
        self.notes: list[str] = []

    @property
    def run(self) -> LoggedRun | None:
        """The first of the `runs`, if there is one yet."""
        return self.runs[0] if self.runs else None

    def last_written(self) -> float | None:
        """Returns the Unix time at which any of the local logs read so far was last written to."""
        return max((p.stat().st_mtime for p in self._logs if not self._copy), default=None)

    def read(self, final: bool = False) -> list[LoggedRun]:
        """Returns the runs so far, which may have no series yet, or [] if nothing is new.

        Unless `final`, it waits for a path that does not exist, and for an unfinished last line.
        """
        if self._copy:
            self._copy.update(must_exist=final)
        if not final and not self._path.exists():
            return []
        # If reading fails half way, the next call starts afresh instead of missing rows.
        known, self._logs = self._logs, {}
        scan = self._scan(known, final)
        # Event files are named by the second and a process id, so their names may not sort by age.
        by_age = sorted(scan.logs.values(), key=lambda log: log.began)
        has_changed = final or scan.has_grown or known.keys() - scan.logs.keys()
        runs = self._runs(by_age, scan) if has_changed else []
        self._logs, self.runs = scan.logs, runs or self.runs
        self.notes = scan.notes + [note for log in by_age for note in log.table.notes]
        return runs

    def _scan(self, known: dict[Path, LogParser], final: bool) -> _Scan:
        scan, is_folder = _Scan(), self._path.is_dir()
        files = folder.table_files(self._path) if is_folder else [(self._path, False)]
        for path, is_optional in files:
            log = None
            try:
                log = self._opened(path, known.get(path))
                scan.has_grown |= log.update(final)
                if is_optional:
                    log.table.numeric_columns()  # It raises for text among numbers.
                    scan.optional.add(path)
                scan.logs[path] = log
            except ValueError as error:
                is_needed = not is_folder or folder.is_monitor(path) or mlflow_key(path)
                if not is_optional and (is_needed or not isinstance(error, NotALogError)):
                    raise
                scan.notes.append(f"Skipped a file: {error}")
                scan.skipped |= dict.fromkeys(log.table.numbers if log else (), str(error))
        if is_folder and not any(map(_has_reports, scan.logs.values())):  # Events repeat those.
            for path in folder.event_files(self._path):
                scan.logs[path] = self._opened(path, known.get(path))
                scan.has_grown |= scan.logs[path].update(final)
        return scan

    def _opened(self, path: Path, known: LogParser | None) -> LogParser:
        within = "" if path == self._path else "/" + path.relative_to(self._path).as_posix()
        parser = folder.parser_of(path, name := self.name.rstrip("/") + within)
        if isinstance(known, parser) and not known.was_replaced():
            return known
        return parser(path, LogTable(name, self._options))

    def _runs(self, logs: list[LogParser], scan: _Scan) -> list[LoggedRun]:
        blocks = list(read_blocks(self._path, logs, scan.optional))
        source = RunFiles(self.name, self._path, logs, scan.skipped)
        runs = runs_of(source, blocks, self._fields)
        if self._copy:  # Its files may be gone by the time that a run is asked for them.
            _ = source.settings
        if (key := self._options.step_key) is not None and blocks:
            in_table = any(len(log.table.column(key)) for log in logs)
            if not in_table and not runs[0].keys_meant(key):
                error = unknown_key(key, runs[0], f"{self.name} to give the steps")
                raise NoStepKeyError(*error.args)
        return runs


def _has_reports(log: LogParser) -> bool:
    return log.table.kind in ("reports", "progress") and any(log.table.numbers.values())


def load_all(paths: NamedPaths, options: ReadOptions) -> Named:
    """Returns every run that has logged a number."""
    found: Named = {name: [] for name in by_name(paths)}
    for name, path, fields in each_path(paths):
        found[name] += filter(None, load_runs(path, options, fields))
    if not any(found.values()):
        raise ValueError("No run has logged a number yet.")
    check_split_by([run for own in found.values() for run in own], options)
    return found


def check_split_by(runs: Sequence[LoggedRun], options: ReadOptions) -> None:
    """Refuses a `split_by` that splits nothing."""
    columns = {column for run in runs for column in run.columns}
    if unused := [name for name in options.split_by if not is_among(name, columns)]:
        raise ValueError(f"split_by names {unused[0]!r}, but no file given has that column.")
