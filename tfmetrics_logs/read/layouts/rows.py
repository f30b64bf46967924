"""What the formats share in lining up sparse columns with their axes."""

import dataclasses
import functools
from collections.abc import Mapping

import numpy as np
import pandas as pd

from tfmetrics_logs.files import log_format
from tfmetrics_logs.read.parsers.table import Column, Table
from tfmetrics_logs.read.resume import Marker
from tfmetrics_logs.read.series import Series

_EPISODE_COUNTERS = ("NumberOfEpisodes", "Metrics/NumberOfEpisodes")


def required(table: Table, name: str, lines: pd.Index) -> np.ndarray:
    """Returns float64 `[N]`: a column that must have a number on each of the lines."""
    values = table.column(name).at(lines)
    if not (valid := np.isfinite(values)).all():
        raise table.error(lines[~valid][0], f"the row needs a number for {name!r}.")
    return values


def all_lines(columns: Mapping[str, Column]) -> pd.Index:
    """Returns the lines on which any of the columns has a number."""
    return functools.reduce(pd.Index.union, (column.lines for column in columns.values()))


def take_markers(table: Table, columns: dict[str, Column], step: str) -> list[Marker]:
    """Returns the resumes that one of our logs records, and takes them out of its `columns`."""
    if (name := table.find(log_format.RESUME_COLUMN)) not in columns:
        return []
    column = columns.pop(name)
    is_marker = np.isnan(table.column(step).at(column.lines))
    if not is_marker.all():  # Format 1 let a key have this name.
        columns[name] = column.only(column.lines[~is_marker])
    return list(map(Marker, column.lines[is_marker], column.values[is_marker]))


def on_lines(
    columns: Mapping[str, Column], lines: pd.Index, axes: dict[str, np.ndarray]
) -> dict[str, Series]:
    """Returns each column as a series over those of the lines on which it has a number."""
    found = {}
    for key, column in columns.items():
        if column.lines.equals(lines):
            found[key] = Series(column.values, axes)
        elif len(own := np.flatnonzero((rows := lines.get_indexer(column.lines)) >= 0)):
            own = own[np.argsort(rows[own], kind="stable")]
            found[key] = Series(column.values[own], {a: x[rows[own]] for a, x in axes.items()})
    return found


def with_episodes(run: dict[str, Series]) -> dict[str, Series]:
    """Gives every series an episode axis, if the run has logged its count of episodes."""
    counter = next((run[key] for key in _EPISODE_COUNTERS if key in run), None)
    return run if counter is None else with_axis(run, "episodes", counter)


def with_axis(run: dict[str, Series], axis: str, counter: Series) -> dict[str, Series]:
    """Places every value at the count that was last logged at or before its step."""
    found, counted_at = {}, counter.axes["steps"]
    for key, series in run.items():
        counts = counter.values
        if not np.array_equal(series.axes["steps"], counted_at):
            latest = np.searchsorted(counted_at, series.axes["steps"], side="right")
            counts = np.append(np.nan, counts)[latest]
        found[key] = dataclasses.replace(series, axes={**series.axes, axis: counts})
    return found
