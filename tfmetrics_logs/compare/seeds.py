"""Scores runs of unequal length on one budget, and puts them on one grid."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tfmetrics_logs.read.series import Series

_GRID_POINTS = 50
_PLACES = {"steps": "step {:,.0f}", "episodes": "episode {:,.0f}", "time": "{:,.1f} s"}
# A run that lacks less than the first share of its budget is whole; with the second, it never is.
_SLACK = (0.01, 0.1)


class Run(NamedTuple):
    name: str
    x: np.ndarray  # float64 [N], ascending: steps, episodes or seconds
    values: np.ndarray  # float64 [N], finite


def place(axis: str, x: float) -> str:
    """Returns a point on an axis in words, such as "step 1,000"."""
    return _PLACES[axis].format(x)


def to_run(name: str, key: str, series: Series, axis: str) -> Run:
    """Returns the series in the order of `axis`, from its first number on."""
    x = series.axes.get(axis)
    if x is None or not np.isfinite(x).all():
        remedy = " Name the column with step_key." if axis == "steps" else ""
        unit = {"steps": "a step", "episodes": "an episode", "time": "a time"}[axis]
        raise ValueError(f"{name} does not give {unit} for every value of {key!r}.{remedy}")
    order = np.argsort(x, kind="stable")
    # Tools log NaN until an episode has ended. Leaving out a later one would hide a divergence.
    order = order[np.isnan(series.values[order]).argmin() :]
    x, values = x[order], series.values[order]
    if not (finite := np.isfinite(values)).all():
        raise ValueError(f"{name}: {key!r} is NaN or infinite at {place(axis, x[~finite][0])}.")
    return Run(name, x, values)


def first_to_end(runs: Sequence[Run], axis: str) -> Run:
    """Returns the run at whose end all are scored, so that they are judged on one budget."""
    shortest = min(runs, key=lambda run: run.x[-1])
    if late := [run.name for run in runs if run.x[0] > shortest.x[-1]]:
        end = place(axis, shortest.x[-1])
        raise ValueError(f"{shortest.name} ends at {end}, before {late[0]} begins.")
    return shortest


def ended_early(run: Run, budget: float) -> bool:
    """Whether `run` stops so far before `budget` that it should have logged again."""
    gaps = np.diff(np.unique(run.x)) if run.x[0] < run.x[-1] else np.zeros(1)
    usual, longest = np.quantile(gaps, [0.25, 1])
    # Reports come nearly evenly, but the next episode may be much longer than any before.
    due = 0.9 * usual if longest < 1.5 * usual else 2 * longest
    return bool(budget - run.x[-1] >= np.clip(due, *np.multiply(_SLACK, budget)) > 0)


def final_score(run: Run, end: float, last: float) -> float:
    """Returns the mean over the `last` share of the axis up to `end`, or else the value there."""
    window = run.values[(run.x >= end * (1 - last)) & (run.x <= end)]
    return float(window.mean() if len(window) else np.interp(end, run.x, run.values))


def curves(methods: Mapping[str, Sequence[Run]]) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Returns each method's float64 x `[points]` and values `[runs, points]`.

    All share one grid, which is where the runs logged if those places are few. A method gets the
    points within the range of every one of its runs: nothing is extrapolated, and a curve never
    jumps because a seed has dropped out. A method whose runs share no range is left out.
    """
    spans = {
        name: (max(run.x[0] for run in runs), min(run.x[-1] for run in runs))
        for name, runs in methods.items()
    }
    grid, spacing = _grid([run for runs in methods.values() for run in runs], [*spans.values()])
    found = {}
    for name, (first, last) in spans.items():
        if len(x := grid[(grid >= first) & (grid <= last)]):
            found[name] = x, np.array([_on_grid(run, x, spacing) for run in methods[name]])
    return found


def _grid(runs: Sequence[Run], spans: Sequence[tuple[float, float]]) -> tuple[np.ndarray, float]:
    logged = np.unique(np.concatenate([run.x for run in runs]))
    if len(logged) <= _GRID_POINTS:
        return logged, 0
    even, spacing = np.linspace(np.min(spans), np.max(spans), _GRID_POINTS, retstep=True)
    return np.union1d(even, spans), float(spacing)


def _on_grid(run: Run, grid: np.ndarray, spacing: float) -> np.ndarray:
    # Averaging the rows around each point first lets every episode count, not just the nearest.
    position = np.round((run.x - grid[0]) / spacing) if spacing else run.x
    _, cell, count = np.unique(position, return_inverse=True, return_counts=True)
    x, y = np.bincount(cell, run.x) / count, np.bincount(cell, run.values) / count
    return np.interp(grid, x, y)
