"""Other tools' tables, and our sample log."""

import dataclasses

import numpy as np
import pandas as pd

from tfmetrics_logs.files import log_format
from tfmetrics_logs.read.layouts.rows import all_lines, on_lines, take_markers, with_episodes
from tfmetrics_logs.read.names import AXIS_COLUMNS
from tfmetrics_logs.read.series import (
    MANY_TIES,
    TIED,
    Categorized,
    LoggedSeries,
    attempt_ids,
    drop_replayed,
    elapsed_seconds,
    forward_fill,
    not_abandoned,
    starts_over,
    step_decreases,
)
from tfmetrics_logs.read.table import EMPTY, Columns, LogTable, values_at

_RESTART = 0.6  # A count that falls below this share of itself has begun again.


def foreign_series(table: LogTable) -> Categorized:
    """Returns every numeric column. In an export of W&B, our keys are at their own steps."""
    columns, ours = table.numeric_columns(), Categorized()
    is_export = table.find("_step") or not table.find_all(AXIS_COLUMNS["steps"])
    if is_export and table.options.step_key is None:
        # Longest first, so that the category "a/b" takes its keys before "a" does.
        for axis in sorted((k for k in columns if k.endswith("_step")), key=len, reverse=True):
            if axis != "_step" and axis in columns:
                ours |= _take_category(table, columns, axis.removesuffix("_step"))
    if ours and all(key.startswith("_") or not key for key in columns):  # W&B's own columns.
        return ours
    return _on_shared_axes(table, columns) | ours


def _take_category(table: LogTable, columns: Columns, category: str) -> Categorized:
    """Takes a category of `WandbWriter` from `columns`. A column with other rows is the user's."""
    steps = columns[f"{category}_step"]
    keys = [key for key in columns if key.startswith(f"{category}/")]
    own = {key: columns.pop(key) for key in keys if columns[key].index.isin(steps.index).all()}
    if not own:
        return {}
    del columns[f"{category}_step"]
    markers = columns.pop(f"{category}_resumed_from", EMPTY)
    kept = not_abandoned(steps.index, steps.values, markers)
    lines = steps.index[kept][np.argsort(steps.values[kept], kind="stable")]
    axes = {"steps": values_at(steps, lines)}
    if clock := table.find("_runtime") or table.find("_timestamp"):
        times = table.column(clock)
        axes["time"] = elapsed_seconds(values_at(times, lines), among=times.values)
    own = {key.removeprefix(f"{category}/"): column for key, column in own.items()}
    series = on_lines(own, lines, LoggedSeries(axes["steps"], axes))
    return {("", f"{category}/{key}"): each for key, each in with_episodes(series).items()}


def _on_shared_axes(table: LogTable, columns: Columns) -> Categorized:
    markers = take_markers(table, columns) if table.kind == "samples" else EMPTY
    if not columns:
        return {}
    lines, keys = all_lines(columns), _axis_keys(table, columns)
    if len(markers):
        lines = lines[not_abandoned(lines, values_at(table.column("caseid"), lines), markers)]
    steps = values_at(columns[keys["steps"]], lines) if "steps" in keys else np.empty(0)
    steps = forward_fill(steps)
    if len(falls := step_decreases(steps)) and not len(step_decreases(-steps)):  # Newest first.
        lines, steps, falls = lines[::-1], steps[::-1], falls[:0]
    axes = {axis: values_at(columns[key], lines) for axis, key in keys.items()}
    if len(steps) and not starts_over(steps[0], steps[falls - 1], steps[falls]).any():
        axes |= {a: _carried_on(x, axes["steps"]) for a, x in axes.items() if a != "steps"}
    if "time" in axes:
        axes["time"] = elapsed_seconds(axes["time"], among=axes["time"])
    rows = LoggedSeries(np.empty(len(lines)), axes, attempts=attempt_ids(len(lines), falls))
    return {
        ("", log_format.unescape_cell(key) if table.is_verbatim else key): dataclasses.replace(
            _settled(series, table), is_axis=key in keys.values()
        )
        for key, series in on_lines(columns, lines, rows).items()
    }


def _axis_keys(table: LogTable, columns: Columns) -> dict[str, str]:
    """Returns, for each axis, the first column that is named like it and counts up."""
    named = {
        axis: [key for key in table.find_all(names) if key in columns]
        for axis, names in AXIS_COLUMNS.items()
    }
    if charted := {name.rpartition("__")[0] for name in table.numbers if name.endswith("__MIN")}:
        # In a chart of W&B, every column but x has its least and its greatest beside it.
        x = next((key for key in columns if not {key, key.rpartition("__")[0]} & charted), None)
        if x and not any(x in keys for keys in named.values()):
            named["time" if "time" in x.lower() else "steps"].insert(0, x)
    usable = {axis: [k for k in keys if _counts(columns[k].values)] for axis, keys in named.items()}
    # A tool may log a counter that it never advances.
    usable["steps"].sort(key=lambda key: np.ptp(columns[key].values) == 0)
    if chosen := [key for key in table.find_all([table.options.step_key]) if key in columns]:
        usable["steps"] = chosen
    elif table.kind == "samples":
        usable["steps"] = named["steps"]
    elif (
        named["steps"] and usable["episodes"] and _rises_on_each_row(columns[usable["episodes"][0]])
    ):
        # Where each row is a later episode, steps that fall or stand still are its length.
        usable["steps"] = [key for key in usable["steps"] if _grows(columns[key])]
    elif named["steps"] and not usable["steps"]:
        key = named["steps"][0]
        message = f"{key!r} does not rise like a count of steps. To use it, give it as --step_key."
        table.note(columns[key].index[0], message)
    if usable["steps"]:
        steps = columns[usable["steps"][0]]
        usable["episodes"] = [k for k in usable["episodes"] if _keeps_up(columns[k], steps)]
    return {axis: keys[0] for axis, keys in usable.items() if keys}


def _counts(values: np.ndarray) -> bool:
    """Whether values go one way, but for a turn in five and where a run begins again."""
    before, after = values[:-1], values[1:]
    if not (falls := after < before).any():
        return True
    goes_on = (after != values[0]) & (after != np.nanmin(values))
    fewer, more = sorted(np.count_nonzero(way & goes_on) for way in (falls, after > before))
    return bool(fewer <= max(1, more / 4))


def _rises_on_each_row(column: pd.Series) -> bool:
    return len(column) > 1 and bool(np.all(np.diff(column.values) > 0))


def _grows(column: pd.Series) -> bool:
    moves = np.diff(column.values)
    return bool(moves.any() and not np.any(moves < 0))


def _keeps_up(episodes: pd.Series, steps: pd.Series) -> bool:
    """Whether episodes are a running total, and not those of one iteration."""
    moves, onward = np.diff(episodes.values), np.diff(values_at(steps, episodes.index)) > 0
    is_restart = episodes.values[1:] < episodes.values[:-1] / 10  # As after a resume.
    return not onward.any() or bool(moves.any() and not np.any((moves < 0) & onward & ~is_restart))


def _settled(series: LoggedSeries, table: LogTable) -> LoggedSeries:
    axes = {axis: x for axis, x in series.axes.items() if not np.isnan(x).all()}
    if "steps" not in axes or table.has_several_runs:
        return LoggedSeries(series.values, axes)
    series = drop_replayed(dataclasses.replace(series, axes=axes), are_resumes=None)
    steps = series.axes["steps"]
    ties = steps[1:] == steps[:-1]
    # A few episodes may end together. Runs share most steps, or at least their first ones.
    if table.kind == "plain" and not series.doubt and ties.any():
        second = np.argmin(ties) + 1
        if ties.mean() >= MANY_TIES or (ties[0] and ties[second : second + 1].any()):
            return dataclasses.replace(series, doubt=TIED)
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
