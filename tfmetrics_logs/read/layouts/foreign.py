"""Other tools' tables, and our sample log."""

import dataclasses

import numpy as np
import pandas as pd

from tfmetrics_logs.files import log_format
from tfmetrics_logs.read import repeats
from tfmetrics_logs.read.layouts.rows import all_lines, on_lines, take_markers, with_episodes
from tfmetrics_logs.read.names import AXIS_COLUMNS
from tfmetrics_logs.read.series import Categorized, Series, elapsed_seconds
from tfmetrics_logs.read.table import Column, Table

_RESTART = 0.6  # A count that falls below this share of itself has begun again.
_MANY_TIES, _MOST_FALLS, _LEAST_TREND = 1 / 3, 0.1, 0.9


def foreign_series(table: Table) -> Categorized:
    """Returns every numeric column. In an export of W&B, our keys are at their own steps."""
    columns, ours = table.numeric_columns(), Categorized()
    is_export = table.find("_step") or not table.find_all(AXIS_COLUMNS["steps"])
    if is_export and table.reading.step_key is None:
        # Longest first, so that the category "a/b" takes its keys before "a" does.
        for axis in sorted((k for k in columns if k.endswith("_step")), key=len, reverse=True):
            if axis != "_step" and axis in columns:
                ours |= _take_category(table, columns, axis.removesuffix("_step"))
    if ours and all(key.startswith("_") or not key for key in columns):  # W&B's own columns.
        return ours
    return _on_shared_axes(table, columns) | ours


def _take_category(table: Table, columns: dict[str, Column], category: str) -> Categorized:
    """Takes a category of `WandbWriter` from `columns`. A column with other rows is the user's."""
    steps = columns[f"{category}_step"]
    keys = [key for key in columns if key.startswith(f"{category}/")]
    own = {key: columns.pop(key) for key in keys if columns[key].lines.isin(steps.lines).all()}
    if not own:
        return {}
    del columns[f"{category}_step"]
    resumes = columns.pop(f"{category}_resumed_from", Column())
    markers = pd.Series(resumes.values, resumes.lines)
    kept = repeats.not_abandoned(steps.lines, steps.values, markers)
    lines = steps.lines[kept][np.argsort(steps.values[kept], kind="stable")]
    axes = {"steps": steps.at(lines)}
    if clock := table.find("_runtime") or table.find("_timestamp"):
        times = table.column(clock)
        axes["time"] = elapsed_seconds(times.at(lines), among=times.values)
    own = {key.removeprefix(f"{category}/"): column for key, column in own.items()}
    series = on_lines(own, lines, Series(axes["steps"], axes))
    return {("", f"{category}/{key}"): each for key, each in with_episodes(series).items()}


def _on_shared_axes(table: Table, columns: dict[str, Column]) -> Categorized:
    markers = take_markers(table, columns) if table.kind == "samples" else pd.Series()
    if not (columns := {key: column for key, column in columns.items() if len(column.values)}):
        return {}
    lines, keys = all_lines(columns), _axis_keys(table, columns)
    if len(markers):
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


def _axis_keys(table: Table, columns: dict[str, Column]) -> dict[str, str]:
    """Returns, for each axis, the first column that is named like it and behaves like it."""
    named = {
        axis: [key for key in table.find_all(names) if key in columns]
        for axis, names in AXIS_COLUMNS.items()
    }
    if charted := {name.rpartition("__")[0] for name in table.columns if name.endswith("__MIN")}:
        # In a chart of W&B, every column but x has its least and its greatest beside it.
        x = next((key for key in columns if not {key, key.rpartition("__")[0]} & charted), None)
        if x and not any(x in keys for keys in named.values()):
            named["time" if "time" in x.lower() else "steps"].insert(0, x)
    rising = {axis: [k for k in keys if _counts(columns[k].values)] for axis, keys in named.items()}
    # A tool may log a counter that it never advances.
    rising["steps"].sort(key=lambda key: columns[key].values.min() == columns[key].values.max())
    if chosen := [key for key in table.find_all([table.reading.step_key]) if key in columns]:
        rising["steps"] = chosen
    elif table.kind == "samples":
        rising["steps"] = named["steps"]
    elif rising["episodes"]:
        episodes = columns[rising["episodes"][0]]
        rising["steps"] = [k for k in rising["steps"] if not _are_lengths(columns[k], episodes)]
    elif named["steps"] and not rising["steps"]:
        key = named["steps"][0]
        message = f"{key!r} does not rise like a count of steps. To use it, give it as --step_key."
        table.note(columns[key].lines[0], message)
    if rising["steps"]:
        steps = columns[rising["steps"][0]]
        rising["episodes"] = [k for k in rising["episodes"] if _keeps_up(columns[k], steps)]
    return {axis: keys[0] for axis, keys in rising.items() if keys}


def _counts(values: np.ndarray) -> bool:
    """Whether values behave like a counter, allowing for resumes, several runs and sorting."""
    falls = np.count_nonzero(values[1:] < values[:-1])
    rises = np.count_nonzero(values[1:] > values[:-1])
    if not falls or (falls < rises and falls <= max(1, _MOST_FALLS * rises)):
        return True
    values = values[np.isfinite(values)]
    if falls < rises and np.all(values[repeats.falls(values)] == values.min()):
        return True  # Runs of any length, each from the same first step.
    grid, counts = np.unique(values, return_counts=True)
    is_grid = len(set(np.diff(grid))) == len(set(counts)) == 1
    return is_grid or abs(pd.Series(values).corr(pd.Series(range(len(values))))) > _LEAST_TREND


def _are_lengths(steps: Column, episodes: Column) -> bool:
    """Whether each row is a later episode while the steps fall or stay the same."""
    moves = np.diff(steps.values)
    is_stuck = moves.size > 0 and (np.any(moves < 0) or not moves.any())
    return bool(is_stuck and np.all(np.diff(episodes.at(steps.lines)) > 0))


def _keeps_up(episodes: Column, steps: Column) -> bool:
    """Whether episodes are a running total, and not those of one iteration."""
    moves, onward = np.diff(episodes.values), np.diff(steps.at(episodes.lines)) > 0
    # A resumed run may count its episodes from 0 again.
    is_restart = episodes.values[1:] < episodes.values[:-1] * _MOST_FALLS
    return not onward.any() or bool(moves.any() and not np.any((moves < 0) & onward & ~is_restart))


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
