"""Loads a file, or the logs in a run's folder: at once, split into runs, or as it grows."""

from collections.abc import Sequence
from pathlib import Path

from tfmetrics_logs.files import printable
from tfmetrics_logs.files.append_file import local_path
from tfmetrics_logs.read import folder
from tfmetrics_logs.read.parsers.documents import Document
from tfmetrics_logs.read.parsers.events import EventLog
from tfmetrics_logs.read.parsers.files import NotALogError
from tfmetrics_logs.read.parsers.table import Table
from tfmetrics_logs.read.parsers.text_log import TextLog
from tfmetrics_logs.read.run import Run, assemble, has_step_key
from tfmetrics_logs.read.series import PathLike, unknown_key
from tfmetrics_logs.read.splitting import split_table, warn_if_mixed

_Log = TextLog | Document | EventLog


class NoStepKeyError(ValueError):
    """The log lacks the column that was to give its steps."""


def load(path: PathLike, step_key: str | None = None) -> Run:
    """Reads every numeric series of a log file, or of the logs in a run's folder.

    Args:
        step_key: the column or key that gives the steps. By default, one with a well-known name.

    Returns:
        A dict, which also has the run's `properties`. For each key it holds a series with `values`,
        float64 `[N]`, and `axes`, a dict of a float64 `[N]` for those of "steps", "episodes" and
        "time" that the log gives. If there are several categories, a key is `<category>/<key>`.

    Raises:
        ValueError: the log is faulty, ambiguous, past a limit or without numbers.
    """
    if run := Follower(path, step_key).read(final=True):
        return run
    raise ValueError(f"Found no numeric series in {path}.")


def load_split(
    path: PathLike,
    split_by: Sequence[str],
    step_key: str | None = None,
    also_by: Sequence[str] = (),
) -> dict[str, Run]:
    """Reads a table that holds several runs, told apart by those columns of `split_by` that it has.

    If it has any, those of `also_by` tell its runs apart too.

    Returns:
        Each run under a name like "runs.csv[seed=1]". Every column that has one value within it is
        among its properties. A folder, or a log without any of the columns, is one run, which is
        named `str(path)`.
    """
    file, runs = Path(path), {}
    if (
        split_by
        and not file.is_dir()
        and not issubclass(reader := folder.reader_of(file), EventLog)
    ):
        log = reader(file, keeps_text=True)
        log.update(final=True)
        columns = [*also_by, *split_by] if log.table.find_all(split_by) else []
        for name, part in split_table(log.table, list(dict.fromkeys(columns))):
            if run := assemble(file, [part], step_key=step_key):
                warn_if_mixed(part, run)
                runs[f"{path}[{name}]"] = _checked(run, [part], step_key, file)
    return runs or {str(path): load(path, step_key)}


class Follower:
    """Reads a log file or a run's folder again and again, taking in only the new bytes.

    It follows resumes, new files, and files that are replaced. The arguments are those of `load`.
    """

    def __init__(self, path: PathLike, step_key: str | None = None) -> None:
        local_path(path, "path")
        self._path, self._step_key = Path(path), step_key
        self._logs: dict[Path, _Log] = {}

    def last_written(self) -> float | None:
        """Returns the Unix time at which any of the logs read so far was last written to."""
        return max((path.stat().st_mtime for path in self._logs), default=None)

    def read(self, final: bool = False) -> Run | None:
        """Returns the whole run so far, which may be empty, or None if nothing is new.

        Unless `final`, it waits for a path that does not exist, and for an unfinished last line.
        """
        if not final and not self._path.exists():
            return None
        # If reading fails half way, the next call starts afresh instead of missing rows.
        known, self._logs = self._logs, {}
        logs: dict[Path, _Log] = {}

        def update(path: Path) -> bool:
            reader, log = folder.reader_of(path), known.get(path)
            if not isinstance(log, reader) or log.file.was_replaced():
                log = reader(path)
            is_new, logs[path] = log.update(final), log
            return is_new

        is_folder = self._path.is_dir()
        is_extra = dict(folder.table_files(self._path)) if is_folder else {}
        news = [] if is_folder else [update(self._path)]
        for path in is_extra:
            try:
                news.append(update(path))
            except ValueError as error:
                if not (is_extra[path] or isinstance(error, NotALogError)):
                    raise
                printable.warn(f"Skipped {error}", stacklevel=2)
        tables = [log.table for log in logs.values() if not isinstance(log, EventLog)]
        if is_folder and not any(map(_has_reports, tables)):  # Events would only repeat them.
            news += map(update, folder.event_files(self._path))
        self._logs = logs
        if not (final or any(news) or known.keys() - logs):
            return None
        events = [log for log in logs.values() if isinstance(log, EventLog)]
        extras = {path for path in is_extra if is_extra[path]}
        run = assemble(self._path, tables, events, self._step_key, extras)
        return _checked(run, tables, self._step_key, self._path) if final else run


def _has_reports(table: Table) -> bool:
    return table.kind in ("reports", "progress") and any(
        len(column.values) for column in table.columns.values()
    )


def _checked(run: Run, tables: Sequence[Table], step_key: str | None, path: Path) -> Run:
    if run and step_key is not None and not has_step_key(run, tables, step_key):
        raise NoStepKeyError(*unknown_key(step_key, run, f"{path} to give the steps").args)
    return run
