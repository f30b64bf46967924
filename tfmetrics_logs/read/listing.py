"""A row for each run of a sweep. A run of tfmetrics is listed from its status, without its logs."""

import json
from collections.abc import Mapping, Sequence
from typing import cast

import numpy as np
import pandas as pd

from tfmetrics_logs.files import printable
from tfmetrics_logs.files.arguments import check_choice, listed
from tfmetrics_logs.files.log_format import Status
from tfmetrics_logs.files.secrets import masked
from tfmetrics_logs.files.urls import without_credentials
from tfmetrics_logs.read import names, storage, sweep
from tfmetrics_logs.read.loading import LogReader
from tfmetrics_logs.read.names import ending_in, find_key, unknown_key
from tfmetrics_logs.read.run import LoggedRun, flatten, status_of
from tfmetrics_logs.read.series import LoggedSeries, latest_attempt
from tfmetrics_logs.read.settings import sort_key
from tfmetrics_logs.read.table import ReadOptions

Row = dict[str, object]
# The columns of every list. The keys that were asked for follow, and then the settings.
COLUMNS = (
    *("run", "state", "step", "num_steps", "progress", "steps_per_second"),
    *("key", "latest", "best", "resumes", "updated", "reason"),
)
TITLES = {"steps_per_second": "steps/s"}  # In a table for people.
_SPEED_SAMPLES = 10


def list_runs(
    paths: sweep.NamedPaths,
    *,
    key: str | None = None,
    mode: str = "max",
    keys: str | Sequence[str] | None = None,
    sort: str | Sequence[str] | None = None,
    reverse: bool = False,
    step_key: str | None = None,
    group_by: str | Sequence[str] | None = None,
    split_by: str | Sequence[str] | None = None,
    task_by: str | None = None,
    repeats: str | None = None,
) -> pd.DataFrame:
    """Lists runs: how far each has got, how well it does, and how it is set.

    Args:
        paths: Logs, runs' folders, folders of runs, globs or URLs, or a dict of those by name.
        key: The series whose latest and best value are listed. By default, the mean return.
        mode: "max" if a higher value of `key` is better, or "min".
        keys: Further series, each of which adds a column with its latest value.
        sort: The columns to sort by, from low to high. By default, `task_by` and `group_by`.
        reverse: Whether to sort from high to low. Rows without a value come last either way.
        step_key: As for `load`.
        group_by: As for `compare`.
        split_by: As for `compare`.
        task_by: As for `compare`.
        repeats: As for `compare`. By default, the last restart counts.

    Returns:
        A DataFrame with a row for each run. Its columns are `run`, `state`, `step`, `num_steps`,
        `progress` (from 0 to 1), `steps_per_second`, `key`, `latest`, `best`, `resumes` (a count),
        `updated` (in Unix seconds) and `reason`; then `keys`; then each setting, as
        `properties/<name>` if its name is taken. `state` is that of `Run.state`, or "lost" if the
        run died without a word, "unknown" for another tool's log, or "unreadable". A value that is
        not known is NaN.
    """
    options = ReadOptions.of(step_key, split_by, group_by, task_by, repeats)
    lister = Lister(options, key, mode, listed(keys))
    frame = lister.frame([row for match in sweep.each_path(paths) for row in lister.rows(*match)])
    lister.check_keys(frame)
    return sort_runs(frame, options, listed(sort), reverse)


class Lister:
    """Makes rows. If `is_live`, it keeps the logs open, and reads only what is new in them."""

    def __init__(
        self,
        options: ReadOptions,
        key: str | None,
        mode: str,
        keys: Sequence[str] = (),
        is_live: bool = False,
    ) -> None:
        check_choice("mode", mode, ("max", "min"))
        self._options, self._key, self._mode, self._keys = options, key, mode, keys
        self._is_live = is_live
        self._readers: dict[str, LogReader] = {}
        self._known_keys: dict[str, None] = {}

    def rows(self, name: str, path: str, fields: dict[str, str]) -> list[Row]:
        """Returns a row for each run at a path. A faulty log gives a row that says so."""
        try:
            status = status_of(path)
            if results := self._stated_results(status):
                config = json.loads(storage.read_file(storage.join(path, "config.json")) or "{}")
                settings = flatten(masked("", config) if isinstance(config, dict) else {}) | fields
                return [self._row(name, without_credentials(path), status, results, settings)]
            return [self.row_of(name, run, status) for run in self._read(path, fields, status)]
        except (ValueError, OSError) as error:
            return [self.row_of_fault(name, path, fields, error)]

    def row_of_fault(self, name: str, path: str, fields: dict[str, str], error: Exception) -> Row:
        """Returns the row of a path that could not be read."""
        row = self._row(name, without_credentials(path), {}, {}, fields)
        return row | {"state": "unreadable", "reason": str(error)}

    def row_of(self, name: str, run: LoggedRun, status: Status) -> Row:
        """Returns the row of a run that has been read."""
        self._known_keys |= dict.fromkeys(run)
        run_series = {k: latest_attempt(s, self._options.repeats) for k, s in run.items()}
        step, speed = step_and_speed(run_series)
        results: Row = {"step": step, "steps_per_second": speed}
        usual = names.return_keys(run, means_first=True).values()
        wanted = run.keys_meant(self._key) if self._key else usual
        if key := next(iter(wanted), None):
            values, better = run_series[key].values, np.fmax if self._mode == "max" else np.fmin
            results |= {"key": key, "latest": values[-1], "best": better.reduce(values)}
        for asked in self._keys:
            if meant := run.keys_meant(asked):
                results[asked] = run_series[meant[0]].values[-1]
        # A `Run` logs its config as well.
        settings = {k: v for k, v in run.settings.items() if not _is_copy(k, run.settings)}
        return self._row(name, run.name, status, results, settings)

    def frame(self, rows: Sequence[Row]) -> pd.DataFrame:
        """Returns the rows as `list_runs` does, in the order given."""
        if taken := [key for key in self._keys if key in COLUMNS]:
            raise ValueError(f"{taken[0]!r} is a column of the list. For that series, give --key.")
        found = dict.fromkeys(column for row in rows for column in row)
        columns = dict.fromkeys([*COLUMNS, *(key for key in self._keys if key in found), *found])
        frame = pd.DataFrame(list(map(_encodable, rows)), columns=list(columns))
        numbers = ["step", "num_steps", "steps_per_second", "latest", "best", "resumes", "updated"]
        frame = frame.astype(dict.fromkeys(numbers, float))
        return frame.assign(progress=(frame["step"] / frame["num_steps"]).clip(upper=1))

    def check_keys(self, frame: pd.DataFrame) -> None:
        """Refuses a key that was asked for, if runs have logged others but none has logged that."""
        absent = [key for key in self._keys if key not in frame]
        absent += listed(self._key) if frame["key"].isna().all() else []
        if absent and self._known_keys:
            raise unknown_key(absent[0], self._known_keys, "any run")

    def _stated_results(self, status: Status) -> Row | None:
        """Returns what the status says of the results, unless the logs must be read for them."""
        is_usual = self._mode == "max" and not self._keys and not self._options.step_key
        if not is_usual or status.get("state") == "lost":  # Its logs may be ahead of its status.
            return None
        returns = status.get("returns") or {}
        if not (key := find_key(self._key or "AverageReturn", returns)):
            return None
        return {"key": key, **{name: float(value) for name, value in returns[key].items()}}

    def _read(self, path: str, fields: dict[str, str], status: Status) -> list[LoggedRun]:
        # A `Run` of many seeds has one row, as it has when its status is enough.
        options = self._options._replace(splits_seeds=not status)
        reader = self._readers.get(path) or LogReader(path, options, fields)
        reader.read(final=not self._is_live)
        if self._is_live:
            self._readers[path] = reader
        else:
            for note in reader.notes:
                printable.warn(note)
        return reader.runs

    def _row(
        self, name: str, run: str, status: Status, results: Row, settings: Mapping[str, object]
    ) -> Row:
        row = {"run": run, "state": "unknown", **results}
        if status:
            row |= {
                column: status[column] for column in ("state", "num_steps", "updated", "reason")
            }
            row["resumes"] = len(status["resumes"])
        if status and not self._options.step_key:
            # The status of a live or a lost run may be seconds behind its logs.
            row["step"] = np.fmax(status["step"], cast(float, row.get("step", 0)))
            if status["seconds"]:
                row["steps_per_second"] = status["step"] / status["seconds"]
        taken = (*COLUMNS, *self._keys, *(["name"] if name else []))
        row |= {"name": name} if name else {}
        return row | {
            f"properties/{k}" if k in taken else k: hashable(v) for k, v in settings.items()
        }


def sort_runs(
    frame: pd.DataFrame, options: ReadOptions, sort: Sequence[str], reverse: bool
) -> pd.DataFrame:
    """Sorts a list of runs by columns, each named in full or by its last part."""
    asked = [*sort, *listed(options.task_by), *options.group_by]
    columns = list(dict.fromkeys(_column_of(name, frame) for name in asked))

    def ranks(column: pd.Series) -> pd.Series:
        if column.dtype.kind in "biuf":
            return column
        values = sorted(column.dropna().unique(), key=sort_key)
        return column.map({value: rank for rank, value in enumerate(values)}.get).astype(float)

    if not columns:
        return frame[:: -1 if reverse else 1].reset_index(drop=True)
    return frame.sort_values(
        columns, ascending=not reverse, key=ranks, kind="stable", ignore_index=True
    )


def _column_of(name: str, frame: pd.DataFrame) -> str:
    """Returns the column that `name` means. The error lists those that there are."""
    ends = ending_in(name, frame.columns) + [c for c, title in TITLES.items() if title == name]
    if column := find_key(name, frame.columns) or (ends[0] if len(ends) == 1 else None):
        return column
    raise ValueError(f"No column {name!r}. The columns are: {', '.join(map(repr, frame))}.")


def step_and_speed(run: Mapping[str, LoggedSeries]) -> tuple[float, float]:
    """Returns a run's last step and its recent steps a second, each NaN if it is unknown."""
    if not (stepped := [series for series in run.values() if "steps" in series.axes]):
        return np.nan, np.nan
    # Keys that a resumed run has yet to log again still end where the killed one did.
    newest = max(stepped, key=lambda s: (_end(s, "time"), _end(s, "steps"), len(s.values)))
    return _end(newest, "steps"), _speed(newest) if "time" in newest.axes else np.nan


def _end(series: LoggedSeries, axis: str) -> float:
    return np.fmax.reduce(series.axes.get(axis, []), initial=0)


def _speed(series: LoggedSeries) -> float:
    """Returns the median over recent stretches, which a pause before a resume does not lower."""
    count = len(series.values)
    first = max(0, count - 1 - max(_SPEED_SAMPLES, count // 10))
    rows = np.linspace(first, count - 1, _SPEED_SAMPLES + 1).astype(int)
    steps, seconds = (np.diff(series.axes[axis][rows]) for axis in ("steps", "time"))
    timed = (seconds > 0) & (steps >= 0)
    return float(np.median(steps[timed] / seconds[timed])) if timed.any() else np.nan


def _encodable(row: Row) -> Row:
    """Spells out the bytes of a name that is no UTF-8, which pandas cannot hold."""
    return {
        column: v.encode(errors="backslashreplace").decode() if isinstance(v, str) else v
        for column, v in row.items()
    }


def _is_copy(key: str, settings: Mapping[str, object]) -> bool:
    return key.startswith("config/") and key.removeprefix("config/") in settings


def hashable(value: object) -> object:
    """Returns a setting with tuples for its lists and dicts, so that a frame can group by it."""
    if isinstance(value, dict):
        value = [list(item) for item in value.items()]
    return tuple(map(hashable, value)) if isinstance(value, list) else value
