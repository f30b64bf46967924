"""Scores runs of unequal length on one budget, and puts them on one grid."""

import numbers
import statistics
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypedDict

import numpy as np

from tfmetrics_logs.read.series import LoggedSeries

_GRID_POINTS = 50
_PLACES = {"steps": "step {:,.0f}", "episodes": "episode {:,.0f}", "time": "{:,.1f} s"}
# A run within 1% of its budget is complete. A run that lacks 10% or more ended early.
_COMPLETE_WITHIN, _EARLY_BY = 0.01, 0.1


class RunCurve(NamedTuple):
    """One run. A final score has one value and no x."""

    name: str
    x: np.ndarray  # float64 [N], ascending: steps, episodes or seconds
    values: np.ndarray  # float64 [N], finite
    end: float = 0  # Where the run ended, which may be past its last value.
    budget: float = 0  # Where it was meant to end, if it says so.


ByTask = Mapping[str, Sequence[RunCurve]]
Runs = Mapping[str, ByTask]  # By method.
Budgets = Mapping[str, Mapping[str, float]]  # By method and task. Final scores have none.
At = float | str | None  # A step, "end" or "shortest". None is the budget.


class ShortRun(TypedDict):
    method: str
    task: str
    run: str
    end: float


def check_options(last: float, at: At) -> None:
    """Refuses bad options of scoring before any log is read."""
    if not 0 <= last <= 1:
        raise ValueError(f"last must be from 0 to 1, got {last!r}.")
    if not (at in (None, "end", "shortest") or is_positive(at)):
        raise ValueError(f"at must be a step, end or shortest, got {at!r}.")


def is_positive(value: object) -> bool:
    return isinstance(value, numbers.Real) and 0 < float(value) < np.inf


def format_x(axis: str, x: float) -> str:
    """Returns a point on an axis in words, such as "step 1,000"."""
    return _PLACES[axis].format(x)


def to_curve(
    name: str,
    key: str,
    series: LoggedSeries,
    axis: str,
    scale: float,
    reached: float,
    budget: float,
) -> RunCurve:
    """Returns the series in the order of `axis`, from its first number on.

    `reached` and `budget` are 0 if the run does not tell them.
    """
    x = series.axes.get(axis) if series.axes else np.zeros(len(series.values))
    if x is None or not np.isfinite(x).all():
        remedy = "Name their column with --step_key, or give" if axis == "steps" else "Give"
        fault = f"{name} does not give the {axis} of every value of {key!r}."
        raise ValueError(f"{fault} {remedy} another --x.")
    order = np.argsort(x, kind="stable")
    # Tools log NaN until an episode has ended. Leaving out a later NaN would hide a divergence.
    order = order[np.isnan(series.values[order]).argmin() if series.axes else 0 :]
    # The last iteration goes past the budget, and what it logs counts as there.
    x, values = np.minimum(x[order], budget or np.inf) * scale, series.values[order]
    if not (finite := np.isfinite(values)).all():
        where = f" at {format_x(axis, x[~finite][0])}" if series.axes else ""
        raise ValueError(f"{name}: {key!r} is NaN or infinite{where}. --exclude leaves a run out.")
    if not series.axes:
        return RunCurve(name, x[:0], values.mean(keepdims=True))
    end = max(x[-1], min(reached, budget or np.inf) * scale) if reached else x[-1]
    return RunCurve(name, x, values, float(end), budget * scale)


def budgets(runs: Runs, at: At) -> Budgets:
    """Returns the step that most of each method's runs reach, by task."""
    found = {}
    ends = {m: {t: [r.end for r in runs[m][t] if len(r.x)] for t in runs[m]} for m in runs}
    for method, by_task in ends.items():
        if all(by_task.values()):
            meant = (r.budget or r.end for own in runs[method].values() for r in own if len(r.x))
            usual = statistics.median_high(meant)
            # Where most of a task's seeds died, any other run shows that it was meant to go on:
            # so a task's median end is raised to the usual one, as far as some run has got.
            reach = {task: max(end for m in ends for end in ends[m][task]) for task in by_task}
            found[method] = {
                task: min(own)
                if at == "shortest"
                else max(statistics.median_high(own), min(usual, reach[task]))
                for task, own in by_task.items()
            }
    return found


def scored_at(task: str, budgets: Budgets, at: At, axis: str) -> float:
    """Returns where the runs of a task are scored, or with "end" the furthest budget."""
    own = {method: float(by_task[task]) for method, by_task in budgets.items()}
    least, most = min(own, key=own.__getitem__), max(own, key=own.__getitem__)
    if at is None and own[most] - own[least] > _EARLY_BY * abs(own[most]):
        raise ValueError(
            f"The budgets differ{task and f' on {task}'}: {format_x(axis, own[least])} for "
            f"{least}, and {format_x(axis, own[most])} for {most}. Give --at a step, 'end' for "
            "each run's own, or 'shortest'. If one counts frames and the other steps, give --scale."
        )
    return own[most if at == "end" else least] if at is None or isinstance(at, str) else float(at)


def short_runs(runs: Runs, budgets: Budgets, ends: Mapping[str, float], at: At) -> list[ShortRun]:
    """Returns the runs that fall short, those of a task in the order in which they end."""
    found: list[ShortRun] = []
    for task, end in ends.items():
        own = sorted(((m, r) for m in budgets for r in runs[m][task]), key=lambda p: p[1].end)
        for method, run in own[:1] if at == "shortest" else own:
            goal = {"end": budgets[method][task], "shortest": own[-1][1].end}.get(str(at), end)
            if _ended_early(run, goal):
                found.append({"method": method, "task": task, "run": run.name, "end": run.end})
    return found


def _ended_early(run: RunCurve, budget: float) -> bool:
    """Whether `run` stops so far before `budget` that it should have logged again."""
    if run.budget:
        return run.end < budget
    gaps = np.diff(np.unique(run.x)) if run.x[0] < run.x[-1] else np.zeros(1)
    usual, longest = np.quantile(gaps, [0.25, 1])
    # Reports come nearly evenly, but the next episode may be much longer than any before.
    due = 0.9 * usual if longest < 1.5 * usual else 2 * longest
    return bool(budget - run.end >= np.clip(due, _COMPLETE_WITHIN * budget, _EARLY_BY * budget) > 0)


def scores(runs: ByTask, ends: Mapping[str, float], last: float, axis: str) -> list[np.ndarray]:
    """Returns a method's `[seeds]` scores on each task, at its end if `ends` has one."""
    return [np.array([_score(r, ends.get(t, np.inf), last, axis) for r in runs[t]]) for t in runs]


def _score(run: RunCurve, end: float, last: float, axis: str) -> float:
    """Returns the mean over the `last` share of the axis, up to `end` or the run's own end."""
    if not len(run.x):
        return float(run.values[0])
    # A run with one score, taken a moment after the others', has the same budget.
    if run.x[0] - end > _EARLY_BY * abs(end):
        fault = f"{run.name} begins after {format_x(axis, end)}, where it would be scored."
        raise ValueError(f"{fault} Give a later --at, or --exclude the run.")
    end = min(end, run.end)
    if run.x[-1] < end * (1 - last):  # No episode has ended in that range.
        end = run.x[-1]
    window = run.values[(run.x >= end * (1 - last)) & (run.x <= end)]
    return float(window.mean() if len(window) else np.interp(end, run.x, run.values))


def curves(
    runs: Runs, budgets: Budgets, tasks: Sequence[str], at: At
) -> dict[str, tuple[np.ndarray, list[np.ndarray]]]:
    """Returns each method's float64 x `[points]`, and its `[seeds, points]` on each of `tasks`.

    All share one grid, which is where the runs logged if those places are few. A curve goes from
    where all its runs have begun to its budget. A run that ends before that keeps its last value.
    """
    pooled = {name: [run for task in tasks for run in runs[name][task]] for name in budgets}
    last = min if at == "shortest" else statistics.median_high
    spans = {
        name: (max(run.x[0] for run in own), last([budgets[name][task] for task in tasks]))
        for name, own in pooled.items()
    }
    grid, spacing = np.unique(np.concatenate([r.x for own in pooled.values() for r in own])), 0.0
    if len(grid) > _GRID_POINTS:
        even = np.linspace(np.min([*spans.values()]), np.max([*spans.values()]), _GRID_POINTS)
        grid, spacing = np.union1d(even, [*spans.values()]), even[1] - even[0]
    return {
        name: (x, [np.array([_on_grid(run, x, spacing) for run in runs[name][t]]) for t in tasks])
        for name, (first, end) in spans.items()
        if len(x := grid[(grid >= first) & (grid <= end)])
    }


def _on_grid(run: RunCurve, grid: np.ndarray, spacing: float) -> np.ndarray:
    # Averaging the rows around each point first lets every episode count, not just the nearest.
    position = np.round((run.x - grid[0]) / spacing) if spacing else run.x
    _, cell, count = np.unique(position, return_inverse=True, return_counts=True)
    x, y = np.bincount(cell, run.x) / count, np.bincount(cell, run.values) / count
    return np.interp(grid, x, y)
