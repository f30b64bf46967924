"""What the formats share in lining up sparse columns with their axes."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping

import numpy as np

from tfmetrics_logs import resume
from tfmetrics_logs.readers.table import Column, Table
from tfmetrics_logs.series import Series

_EPISODE_COUNTERS = ("NumberOfEpisodes", "Metrics/NumberOfEpisodes")


def required(table: Table, name: str, lines: np.ndarray) -> np.ndarray:
    """Returns float64 `[N]`: a column that must have a number on each of the lines."""
    values = table.columns.get(table.find(name) or "", Column()).at(lines)
    if not (valid := np.isfinite(values)).all():
        raise table.error(lines[~valid][0], f"the row needs a number for {name!r}.")
    return values


def all_lines(columns: Mapping[str, Column]) -> np.ndarray:
    """Returns the lines on which any of the columns has a number."""
    every = [column.arrays()[0] for column in columns.values()]
    return functools.reduce(lambda a, b: a if np.array_equal(a, b) else np.union1d(a, b), every)


def on_lines(
    columns: Mapping[str, Column], lines: np.ndarray, axes: dict[str, np.ndarray]
) -> Iterator[tuple[str, Series]]:
    """Yields each column as a series over those of the lines on which it has a number."""
    for key, column in columns.items():
        if (present := np.isin(lines, column.arrays()[0])).any():
            yield key, take(column.at(lines), axes, present)


def take(
    values: np.ndarray, axes: dict[str, np.ndarray], index: resume.Index, is_axis: bool = False
) -> Series:
    """Returns the series of some rows. One of all rows shares its arrays."""
    if isinstance(index, np.ndarray) and index.dtype == bool and index.all():
        index = resume.ALL_ROWS
    return Series(values[index], {axis: x[index] for axis, x in axes.items()}, is_axis)


def with_episodes(run: dict[str, Series]) -> dict[str, Series]:
    """Gives every series the episode count last logged at or before each of its steps."""
    counter = next((run[key] for key in _EPISODE_COUNTERS if key in run), None)
    if counter is None:
        return run
    counts, counted_at = np.append(np.nan, counter.values), counter.axes["steps"]
    found = {}
    for key, series in run.items():
        episodes = counter.values
        if series.axes["steps"] is not counted_at:
            episodes = counts[np.searchsorted(counted_at, series.axes["steps"], side="right")]
        found[key] = dataclasses.replace(series, axes={**series.axes, "episodes": episodes})
    return found
