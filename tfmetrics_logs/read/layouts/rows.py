"""What the formats share in lining up sparse columns with their axes."""

import dataclasses
import functools

import numpy as np
import pandas as pd

from tfmetrics_logs.files.log_format import RESUME_COLUMN
from tfmetrics_logs.read.names import find_key
from tfmetrics_logs.read.series import STARTS_OVER, Categorized, LoggedSeries
from tfmetrics_logs.read.table import EMPTY, Columns, LogTable, values_at

_EPISODE_COUNTERS = ("NumberOfEpisodes", "Metrics/NumberOfEpisodes")


def all_lines(columns: Columns) -> pd.Index:
    """Returns the lines on which any of the columns has a number."""
    lines, *others = [column.index for column in columns.values()] or [EMPTY.index]
    return functools.reduce(pd.Index.union, (own for own in others if not own.equals(lines)), lines)


def take_markers(table: LogTable, columns: Columns) -> pd.Series:
    """Returns the step of each marker of format 2, by line, and removes those from `columns`."""
    column = columns.pop(name := table.find(RESUME_COLUMN) or RESUME_COLUMN, EMPTY)
    if column.empty:
        return column
    steps = table.column("caseid" if table.kind == "samples" else "step")
    is_marker = np.isnan(values_at(steps, column.index))
    if not is_marker.all():  # Format 1 let a key have this name.
        columns[name] = column[~is_marker]
    return column[is_marker]


def on_lines(columns: Columns, lines: pd.Index, rows: LoggedSeries) -> dict[str, LoggedSeries]:
    """Returns each column as a series. `rows` has an entry for each line, to say where it lies."""
    found = {}
    for key, column in columns.items():
        if column.index.equals(lines) and len(lines):
            found[key] = dataclasses.replace(rows, values=values_at(column, lines))
        elif len(own := np.flatnonzero((places := lines.get_indexer(column.index)) >= 0)):
            own = own[np.argsort(places[own], kind="stable")]
            found[key] = dataclasses.replace(rows.take(places[own]), values=column.values[own])
    return found


def with_episodes(run: dict[str, LoggedSeries]) -> dict[str, LoggedSeries]:
    """Gives every series an episode axis, if the run has logged its count of episodes."""
    counter = next((run[key] for key in _EPISODE_COUNTERS if key in run), None)
    return run if counter is None else with_axis(run, "episodes", counter)


def with_axis(
    run: dict[str, LoggedSeries], axis: str, counter: LoggedSeries
) -> dict[str, LoggedSeries]:
    """Places every value at the count that was last logged at or before its step."""

    def places(series: LoggedSeries) -> np.ndarray:
        runs = series.attempts if series.doubt == STARTS_OVER else None
        return (0 if runs is None else runs) + 1j * series.axes["steps"]  # Sorts by run, then step.

    found = {}
    for key, series in run.items():
        counts = counter.values
        if not np.array_equal(series.axes["steps"], counter.axes["steps"]):
            latest = np.searchsorted(places(counter), places(series), side="right")
            counts = np.append(np.nan, counts)[latest]
        found[key] = dataclasses.replace(series, axes={**series.axes, axis: counts})
    return found


def with_step_key(found: Categorized, step_key: str | None) -> Categorized:
    """Replaces a log's own steps with the values of `step_key`, in the categories that have it."""
    if not step_key:
        return found
    found = dict(found)
    for category in dict.fromkeys(category for category, _ in found):
        own = {key: series for (c, key), series in found.items() if c == category}
        if (key := find_key(step_key, own)) and "steps" in own[key].axes:
            found |= {(category, k): s for k, s in with_axis(own, "steps", own[key]).items()}
    return found
