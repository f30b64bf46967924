"""Finds the runs of each task, and puts runs of unequal length on common steps."""

import collections
import glob
import os
import re
import warnings
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tfmetrics_logs.loading import load
from tfmetrics_logs.series import PathLike, Series, find_key, unknown_key

ONLY_TASK = ""
_TASK = "{task}"
_RETURN_KEYS = (
    "return",
    "r",
    "AverageReturn",
    "Metrics/AverageReturn",
    "rollout/ep_rew_mean",
    "reward",
)
_GRID_POINTS = 50
_SHORT_RUN = 0.8


class Run(NamedTuple):
    path: str
    steps: np.ndarray  # float64 [N], ascending
    values: np.ndarray  # float64 [N], finite


def find_runs(patterns: Sequence[PathLike]) -> dict[str, list[str]]:
    """Returns the paths that match, by the task that `{task}` stands for in them."""
    found: dict[str, tuple[str, str]] = {}
    for pattern in (os.path.normpath(os.path.expanduser(p)) for p in patterns):
        wildcards = pattern.replace(_TASK, "*")
        paths = (
            [pattern] if os.path.exists(pattern) else sorted(glob.glob(wildcards, recursive=True))
        )
        if not paths:
            raise ValueError(f"Nothing matches {pattern!r}.")
        for path in paths:
            found.setdefault(os.path.realpath(path), (_task_of(path, pattern), path))
    tasks = collections.defaultdict(list)
    for task, path in found.values():
        tasks[task].append(path)
    monitor_folders = [os.path.dirname(path) for path in found if path.endswith("monitor.csv")]
    if len(set(monitor_folders)) < len(monitor_folders):
        warnings.warn(
            "Monitor files in one folder each count as a seed. If they are the environments of "
            "one run, match the folder instead.",
            stacklevel=2,
        )
    return dict(sorted(tasks.items()))


def _task_of(path: str, pattern: str) -> str:
    if _TASK not in pattern:
        return ONLY_TASK
    # Only the part of the path that holds the task needs matching again.
    parts = pattern.split(os.sep)
    index = next(i for i, part in enumerate(parts) if _TASK in part)
    if "**" in parts[:index]:
        index -= len(parts)
    before, _, after = parts[index].partition(_TASK)
    expressions = (f"{_regex(before)}(.+{lazy}){_regex(after)}" for lazy in ("", "?"))
    matches = [re.fullmatch(expression, path.split(os.sep)[index]) for expression in expressions]
    tasks = {match[1] if match else None for match in matches}
    if len(tasks) > 1 or (task := tasks.pop()) is None:
        raise ValueError(f"Cannot tell which part of {path!r} is the {_TASK} of {pattern!r}.")
    return task


def _regex(wildcards: str) -> str:
    tokens = re.findall(r"\[!?.[^\]]*\]|.", wildcards.replace(_TASK, "*"))
    return "".join(
        ".*" if t == "*" else "." if t == "?" or len(t) > 1 else re.escape(t) for t in tokens
    )


def load_runs(paths: Sequence[str], key: str | None) -> tuple[str, dict[str, Run]]:
    """Returns the key and each path's run of it. The default is a return that all runs have."""
    choices: tuple[str, ...] = _RETURN_KEYS if key is None else (key,)
    loaded = {}
    for path in dict.fromkeys(paths):
        log = load(path)
        loaded[path] = {c: log[name] for c in choices if (name := find_key(c, log)) is not None}
        choices = tuple(loaded[path])
        if not choices and key is not None:
            raise unknown_key(key, log, path)
        if not choices:
            keys = ", ".join(map(repr, log))
            raise ValueError(f"Name the key to compare. Those of {path} are: {keys}.")
    key = choices[0]
    return key, {path: _to_run(path, key, log[key]) for path, log in loaded.items()}


def _to_run(path: str, key: str, series: Series) -> Run:
    steps = series.axes.get("steps")
    if steps is None or not np.isfinite(steps).all():
        raise ValueError(f"{path} does not give a step for every value of {key!r}.")
    # Leaving out a run's divergence would flatter its method.
    if not (finite := np.isfinite(series.values)).all():
        raise ValueError(f"{path}: {key!r} is NaN or infinite at step {steps[~finite][0]:.0f}.")
    order = np.argsort(steps, kind="stable")
    return Run(path, steps[order], series.values[order])


def common_end(runs: Sequence[Run]) -> float:
    """Returns the last step that every run reached, so that all are judged on one budget."""
    shortest = min(runs, key=lambda run: run.steps[-1])
    end, longest = float(shortest.steps[-1]), max(run.steps[-1] for run in runs)
    if late := [run.path for run in runs if run.steps[0] > end]:
        raise ValueError(f"{shortest.path} ends at step {end:.0f}, before {late[0]} begins.")
    if end < _SHORT_RUN * longest:
        warnings.warn(
            f"Scores are taken at step {end:.0f}, where {shortest.path} ends. "
            f"Other runs go on to step {longest:.0f}.",
            stacklevel=2,
        )
    return end


def final_score(run: Run, end: float, last: float) -> float:
    """Returns the mean over the `last` share of the steps up to `end`, or else the value there."""
    window = run.values[(run.steps >= end * (1 - last)) & (run.steps <= end)]
    return float(window.mean() if len(window) else np.interp(end, run.steps, run.values))


def curves(methods: Mapping[str, Sequence[Run]]) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Returns each method's float64 steps `[points]` and values `[seeds, points]`.

    All share one grid. A method gets the points within the range of every one of its seeds:
    nothing is extrapolated, and a curve never jumps because a seed has dropped out.
    """
    spans = {
        name: (max(run.steps[0] for run in runs), min(run.steps[-1] for run in runs))
        for name, runs in methods.items()
    }
    ends = np.array(list(spans.values()))
    even, spacing = np.linspace(ends.min(), ends.max(), _GRID_POINTS, retstep=True)
    grid = np.union1d(even, ends)
    found = {}
    for name, (first, last) in spans.items():
        steps = grid[(grid >= first) & (grid <= last)]
        found[name] = steps, np.array([_on_grid(run, steps, spacing) for run in methods[name]])
    return found


def _on_grid(run: Run, steps: np.ndarray, spacing: float) -> np.ndarray:
    # Averaging the rows around each point first lets every episode count, not just the nearest.
    position = np.round((run.steps - steps[0]) / spacing) if spacing else run.steps
    _, cell, count = np.unique(position, return_inverse=True, return_counts=True)
    x, y = np.bincount(cell, run.steps) / count, np.bincount(cell, run.values) / count
    return np.interp(steps, x, y)
