"""Which columns of other people's tables give the axes."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from tfmetrics_logs.read import repeats
from tfmetrics_logs.read.names import AXIS_COLUMNS
from tfmetrics_logs.read.table import Column, Table

_MOST_FALLS = 0.1
_LEAST_TREND = 0.9


def axis_keys(table: Table, columns: Mapping[str, Column], step_key: str | None) -> dict[str, str]:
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
    if chosen := [key for key in table.find_all([step_key or ""]) if key in columns]:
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
