"""Stable-Baselines3's progress files, and any other table."""

import numpy as np
import pandas as pd

from tfmetrics_logs import resume
from tfmetrics_logs.formats.rows import all_lines, on_lines, take
from tfmetrics_logs.readers.table import Table
from tfmetrics_logs.series import Categorized, elapsed_seconds

# The canonical names under which other people's tables give each axis, in order of preference.
_AXIS_COLUMNS = {
    "steps": (
        "caseid",  # First, since the inputs beside it may have any name.
        *("time/total_timesteps", "total_timesteps", "global_step", "timesteps", "timestep"),
        *("step", "steps"),
    ),
    "episodes": ("time/episodes", "episode", "episodes"),
    "time": ("time/time_elapsed", "wall_time", "time"),
}


def foreign_series(table: Table) -> Categorized:
    """Returns every numeric column. Those with a well-known name also give an axis."""
    columns = table.numeric_columns()
    if not columns:
        return {}
    names = {axis: table.find(*choices) for axis, choices in _AXIS_COLUMNS.items()}
    axis_keys = {axis: key for axis, key in names.items() if key in columns}
    lines = all_lines(columns)
    axes = {axis: columns[key].at(lines) for axis, key in axis_keys.items() if key}
    if _steps_are_lengths(axes):
        del axes["steps"], axis_keys["steps"]
    if "time" in axes:
        axes["time"] = elapsed_seconds(axes["time"], among=axes["time"])
    attempts = _attempts(table, axes["steps"], lines) if "steps" in axes else None
    found = {}
    for key, series in on_lines(columns, lines, axes):
        keep: resume.Index = resume.ALL_ROWS
        if attempts is not None:
            own = attempts[np.searchsorted(lines, columns[key].arrays()[0])]
            keep = resume.latest_per_step(series.axes["steps"], own)
        found["", key] = take(series.values, series.axes, keep, key in axis_keys.values())
    return found


def _steps_are_lengths(axes: dict[str, np.ndarray]) -> bool:
    """Whether steps go back while each row is a later episode, which no resume would do."""
    if "steps" not in axes or "episodes" not in axes:
        return False
    return bool(np.any(np.diff(axes["steps"]) < 0) and np.all(np.diff(axes["episodes"]) > 0))


def _attempts(table: Table, steps: np.ndarray, lines: np.ndarray) -> np.ndarray | None:
    """Numbers the rows by the attempt that wrote them. None says that no row replays another."""
    if table.kind == "progress":
        return lines
    steps = pd.Series(steps).ffill().bfill().to_numpy()
    goes_back = np.diff(steps, prepend=-np.inf) < 0
    if not goes_back.any():
        return None
    # A table of several seeds or episodes starts over; a run resumes from further on.
    if (starts_over := goes_back & (steps <= steps[0])).any():
        table.warn(lines[starts_over][0], "the steps start over. Every row counts.")
        return None
    table.warn(
        lines[goes_back][0], "the steps go back. Of a replayed step, the later value counts."
    )
    return np.cumsum(goes_back)
