"""Other tools' tables, and our sample log."""

import numpy as np
import pandas as pd

from tfmetrics_logs.files import log_format
from tfmetrics_logs.read import resume
from tfmetrics_logs.read.layouts.axes import axis_keys
from tfmetrics_logs.read.layouts.rows import all_lines, on_lines, take_markers
from tfmetrics_logs.read.parsers.table import Table
from tfmetrics_logs.read.series import Categorized, Series, elapsed_seconds

_RESTART = 0.6  # A count that falls below this share of itself has begun again.


def foreign_series(table: Table, step_key: str | None) -> Categorized:
    """Returns every numeric column. Some also give an axis."""
    columns = table.numeric_columns()
    markers = take_markers(table, columns, "caseid") if table.kind == "samples" else []
    if not columns:
        return {}
    lines, keys = all_lines(columns), axis_keys(table, columns, step_key)
    if markers:
        lines = lines[resume.not_abandoned(lines, table.column("caseid").at(lines), markers)]
    attempts, is_one_run = None, False
    if "steps" in keys:
        lines, attempts, is_one_run = _attempts(table, lines, columns[keys["steps"]].at(lines))
    axes = {axis: columns[key].at(lines) for axis, key in keys.items()}
    if is_one_run:
        axes |= {a: _carried_on(x, axes["steps"]) for a, x in axes.items() if a != "steps"}
    if "time" in axes:
        axes["time"] = elapsed_seconds(axes["time"], among=axes["time"])
    found = {}
    for key, series in on_lines(columns, lines, axes).items():
        keep: resume.Index = resume.ALL_ROWS
        if attempts is not None:
            own = attempts[lines.get_indexer(columns[key].lines)]
            keep = resume.latest_per_step(series.axes["steps"], own)
        name = log_format.unescape_cell(key) if table.is_verbatim else key
        own_axes = {axis: x[keep] for axis, x in series.axes.items()}
        found["", name] = Series(series.values[keep], own_axes, is_axis=key in keys.values())
    return found


def _attempts(
    table: Table, lines: pd.Index, steps: np.ndarray
) -> tuple[pd.Index, np.ndarray | None, bool]:
    """Returns the lines that count, each one's attempt if there are several, and if of one run."""
    if not (known := np.isfinite(steps)).all():
        steps = pd.Series(steps).where(known).ffill().bfill().to_numpy()
    if not len(falls := resume.falls(steps)):
        return lines, None, True
    fresh = falls[resume.starts_over(steps[0], steps[falls - 1], steps[falls])]
    if len(fresh) and table.kind == "progress":  # Such a file is of one run at a time.
        message = "the steps start over. Only this last run is kept; cut the file for the others."
        table.warn(lines[fresh[-1]], message)
        return _attempts(table, lines[fresh[-1] :], steps[fresh[-1] :])
    if len(fresh):
        message = "the steps start over. Every row counts; split_by can tell several runs apart."
        table.warn(lines[fresh[0]], message)
        return lines, None, False
    message = "the steps go back. Of a replayed step, the later value counts."
    table.warn(lines[falls[0]], f"{message} If this is no resume, see step_key and split_by.")
    return lines, np.searchsorted(falls, np.arange(len(lines)), side="right"), True


def _carried_on(counts: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Returns seconds or episodes that go on counting where a continued run began again at 0."""
    if np.all(counts[1:] >= counts[:-1]):
        return counts
    rows = np.flatnonzero(np.isfinite(counts) & np.isfinite(steps))
    before, after = rows[:-1], rows[1:]
    # A count that is restored with a checkpoint falls only about as far as the steps do.
    at_most = _RESTART * counts[before] * np.minimum(steps[after], steps[before])
    restarts = (counts[after] < counts[before]) & (counts[after] * steps[before] < at_most)
    lost = np.zeros_like(counts)
    lost[after[restarts]] = counts[before[restarts]]
    return counts + np.cumsum(lost)
