"""Other tools' tables, and our sample log."""

import dataclasses

import numpy as np

from tfmetrics_logs.files import log_format
from tfmetrics_logs.read import repeats
from tfmetrics_logs.read.layouts.axes import axis_keys
from tfmetrics_logs.read.layouts.rows import all_lines, on_lines, take_markers
from tfmetrics_logs.read.series import Categorized, Series, elapsed_seconds
from tfmetrics_logs.read.table import Table

_RESTART = 0.6  # A count that falls below this share of itself has begun again.
_MANY_TIES = 1 / 3


def foreign_series(table: Table, step_key: str | None) -> Categorized:
    """Returns every numeric column. Some also give an axis."""
    columns = table.numeric_columns()
    markers = take_markers(table, columns, "caseid") if table.kind == "samples" else []
    if not (columns := {key: column for key, column in columns.items() if len(column.values)}):
        return {}
    lines, keys = all_lines(columns), axis_keys(table, columns, step_key)
    if markers:
        lines = lines[repeats.not_abandoned(lines, table.column("caseid").at(lines), markers)]
    steps = repeats.filled(columns[keys["steps"]].at(lines)) if "steps" in keys else np.empty(0)
    if len(falls := repeats.falls(steps)) and not len(repeats.falls(-steps)):  # Newest first.
        lines, steps, falls = lines[::-1], steps[::-1], falls[:0]
    axes = {axis: columns[key].at(lines) for axis, key in keys.items()}
    if len(steps) and not repeats.starts_over(steps[0], steps[falls - 1], steps[falls]).any():
        axes |= {a: _carried_on(x, axes["steps"]) for a, x in axes.items() if a != "steps"}
    if "time" in axes:
        axes["time"] = elapsed_seconds(axes["time"], among=axes["time"])
    rows = Series(np.empty(len(lines)), axes, attempts=repeats.numbered(len(lines), falls))
    return {
        ("", log_format.unescape_cell(key) if table.is_verbatim else key): dataclasses.replace(
            _settled(series, table), is_axis=key in keys.values()
        )
        for key, series in on_lines(columns, lines, rows).items()
    }


def _settled(series: Series, table: Table) -> Series:
    axes = {axis: x for axis, x in series.axes.items() if not np.isnan(x).all()}
    if "steps" not in axes or table.has_several_runs:
        return Series(series.values, axes)
    series = repeats.history(dataclasses.replace(series, axes=axes), are_resumes=None)
    steps = series.axes["steps"]
    ties = steps[1:] == steps[:-1]
    # A few episodes may end together. Runs share most steps, or at least their first ones.
    if table.kind == "plain" and not series.doubt and ties.any():
        second = np.argmin(ties) + 1
        if ties.mean() >= _MANY_TIES or (ties[0] and ties[second : second + 1].any()):
            return dataclasses.replace(series, doubt=repeats.TIED)
    return series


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
