"""Is one method really better than another?"""

import dataclasses
import itertools
import numbers
import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tfmetrics_logs import comparison_figure, figure, seeds
from tfmetrics_logs.estimates import AGGREGATES, Bootstrap
from tfmetrics_logs.series import PathLike

# Below these, percentile intervals are much too narrow.
_MIN_SEEDS, _MIN_RUNS = 5, 10
_MAX_CURVE_RESAMPLES = 2_000

Bounds = tuple[float, float] | Mapping[str, tuple[float, float]]


def compare(
    methods: Mapping[str, PathLike | Sequence[PathLike] | np.ndarray],
    *,
    key: str | None = None,
    last: float = 0.1,
    bounds: Bounds | None = None,
    target: float = 1.0,
    resamples: int = 10_000,
    confidence: float = 0.95,
    seed: int = 0,
    out: PathLike | None = None,
) -> dict[str, Any]:
    """Compares methods over seeds and tasks, with stratified bootstrap intervals.

    Args:
        methods: for each name, one or more globs in which every match is a run and `{task}` is a
            wildcard that names its task. Or, for each name, an array of scores, `[seeds]` or
            `[seeds, tasks]`, whose tasks are named "0", "1" and so on.
        key: the series to compare, higher being better. By default, the episode return.
        last: a run's score is its mean over this last share of the steps all runs reached.
        bounds: the `(low, high)` that become 0 and 1, for all tasks or by task.
        target: the score, after `bounds`, from which the optimality gap is measured.
        resamples: the number of bootstrap resamples.
        confidence: the level of the intervals.
        seed: seeds the resampling.
        out: a .png, .svg or .pdf file for the figure.

    Returns:
        Plain dicts, lists and numbers, laid out as docs/analysis.md shows.
    """
    _check_options(last, target, resamples, confidence, seed)
    if not methods:
        raise ValueError("methods must name at least one method.")
    if out is not None:
        figure.check_format(Path(out))
    bootstrap = Bootstrap(resamples, confidence, seed)
    arrays = {name: runs for name, runs in methods.items() if isinstance(runs, np.ndarray)}
    globs = {name: runs for name, runs in methods.items() if not isinstance(runs, np.ndarray)}
    if arrays and globs:
        raise ValueError("methods must give either paths or arrays of scores, not both.")
    result, scores = _score_logs(globs, key, last, bootstrap) if globs else _score_arrays(arrays)
    if bounds is not None:
        low, high = _bounds_by_task(bounds, result["tasks"])
        scores = {name: (matrix - low) / (high - low) for name, matrix in scores.items()}
    elif globs and len(result["tasks"]) > 1:
        warnings.warn("Without bounds, the tasks with the largest scores dominate.", stacklevel=2)
    if target == 1 and bounds is None and all((m > target).all() for m in scores.values()):
        warnings.warn("The optimality gap is 0: set a target or bounds for it.", stacklevel=2)

    result |= {"confidence": confidence, "target": target, "normalized": bounds is not None}
    result["methods"] = {name: _describe(name, m, target, bootstrap) for name, m in scores.items()}
    result["improvement"] = [
        {"a": a, "b": b, **_interval(bootstrap.improvement(scores[a], scores[b]))}
        for a, b in itertools.combinations(scores, 2)
    ]
    if out is not None:
        comparison_figure.draw(result, Path(out))
    return result


def _check_options(
    last: float, target: float, resamples: int, confidence: float, seed: int
) -> None:
    rules = [
        ("last", last, 0 <= last <= 1, "from 0 to 1"),
        ("target", target, np.isfinite(target), "finite"),
        ("confidence", confidence, 0 < confidence < 1, "between 0 and 1"),
        ("resamples", resamples, _is_whole(resamples, 100), "a whole number, at least 100"),
        ("seed", seed, _is_whole(seed, 0), "a whole number, at least 0"),
    ]
    for name, value, valid, expected in rules:
        if not valid:
            raise ValueError(f"{name} must be {expected}, got {value!r}.")


def _is_whole(value: Any, minimum: int) -> bool:
    return isinstance(value, numbers.Integral) and int(value) >= minimum


def _score_arrays(arrays: Mapping[str, np.ndarray]) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    scores = {}
    for name, array in arrays.items():
        if array.ndim not in (1, 2) or not array.size or not np.isfinite(array).all():
            raise ValueError(f"methods[{name!r}] must be finite [seeds] or [seeds, tasks] scores.")
        scores[name] = array.astype(np.float64).reshape(len(array), -1)
    tasks = _common_tasks({name: list(map(str, range(m.shape[1]))) for name, m in scores.items()})
    return {"key": None, "tasks": tasks, "scored_at": {}, "curves": {}}, scores


def _score_logs(
    globs: Mapping[str, Any], key: str | None, last: float, bootstrap: Bootstrap
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    paths = {name: seeds.find_runs(_patterns(name, given)) for name, given in globs.items()}
    tasks = _common_tasks({name: list(by_task) for name, by_task in paths.items()})
    for name, by_task in paths.items():
        counts = {task: len(found) for task, found in by_task.items()}
        if len(set(counts.values())) > 1:
            raise ValueError(f"{name} needs the same number of seeds on every task, got {counts}.")
    every_path = [path for by_task in paths.values() for task in tasks for path in by_task[task]]
    key, runs = seeds.load_runs(every_path, key)

    bands = dataclasses.replace(bootstrap, resamples=min(bootstrap.resamples, _MAX_CURVE_RESAMPLES))
    result: dict[str, Any] = {"key": key, "tasks": tasks, "scored_at": {}, "curves": {}}
    scores: dict[str, list[list[float]]] = {name: [] for name in paths}
    for task in tasks:
        methods = {name: [runs[path] for path in by_task[task]] for name, by_task in paths.items()}
        end = result["scored_at"][task] = seeds.common_end(list(itertools.chain(*methods.values())))
        result["curves"][task] = {
            name: {"steps": steps.tolist(), **_interval(bands.curve(values).T)}
            for name, (steps, values) in seeds.curves(methods).items()
        }
        for name, method_runs in methods.items():
            scores[name].append([seeds.final_score(run, end, last) for run in method_runs])
    return result, {name: np.transpose(by_task) for name, by_task in scores.items()}


def _patterns(name: str, given: Any) -> list[PathLike]:
    patterns = [given] if isinstance(given, str | os.PathLike) else list(given)
    if not patterns or not all(isinstance(pattern, str | os.PathLike) for pattern in patterns):
        raise ValueError(f"methods[{name!r}] must be one or more paths, or a NumPy array.")
    return patterns


def _common_tasks(tasks: Mapping[str, list[str]]) -> list[str]:
    (first, expected), *others = tasks.items()
    for name, found in others:
        if found != expected:
            raise ValueError(f"The tasks differ: {first} has {expected}, and {name} has {found}.")
    return expected


def _bounds_by_task(bounds: Bounds, tasks: Sequence[str]) -> np.ndarray:
    """Returns float64 `[2, tasks]`."""
    by_task = bounds if isinstance(bounds, Mapping) else dict.fromkeys(tasks, bounds)
    for task in tasks:
        pair = by_task.get(task, ())
        if len(pair) != 2 or not np.isfinite(pair).all() or pair[0] == pair[1]:
            raise ValueError(f"bounds needs two different numbers for task {task!r}, got {pair}.")
    return np.array([by_task[task] for task in tasks], np.float64).T


def _describe(name: str, scores: np.ndarray, target: float, bootstrap: Bootstrap) -> dict[str, Any]:
    enough = len(scores) >= _MIN_SEEDS and scores.size >= _MIN_RUNS
    if not enough:
        warnings.warn(
            f"{name} has too few seeds to say ({len(scores)}), and its intervals are too narrow. "
            f"Use at least {_MIN_SEEDS} seeds a task and {_MIN_RUNS} runs in all.",
            stacklevel=3,
        )
    intervals = map(_interval, bootstrap.aggregates(scores, target))
    return {
        "seeds": len(scores),
        "enough_seeds": enough,
        "scores": scores.tolist(),
        **dict(zip(AGGREGATES, intervals, strict=True)),
    }


def _interval(triple: np.ndarray) -> dict[str, Any]:
    return dict(zip(("estimate", "low", "high"), triple.tolist(), strict=True))
