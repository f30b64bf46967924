"""Describes scores and curves with intervals, as the plain data that `compare` returns."""

import itertools
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tfmetrics_logs.compare import scoring
from tfmetrics_logs.compare.bounds import normalize
from tfmetrics_logs.compare.estimates import AGGREGATES, Bootstrap, Scores
from tfmetrics_logs.compare.tasks import common
from tfmetrics_logs.files import printable

# Below these, percentile intervals are much too narrow.
_MIN_SEEDS, _MIN_RUNS = 5, 10
_MAX_THRESHOLDS = 1_000

Pairs = Sequence[tuple[float, float]]


def of_arrays(arrays: Mapping[str, Any]) -> scoring.Runs:
    """Returns `[seeds]` or `[seeds, tasks]` scores as runs, on the tasks "0", "1" and so on."""
    runs = {}
    for name, array in arrays.items():
        if not isinstance(array, np.ndarray):
            raise ValueError("methods must give either paths or arrays of scores, not both.")
        scores = np.ma.filled(array.astype(np.float64), np.nan)
        if array.ndim not in (1, 2) or not array.size or not np.isfinite(scores).all():
            raise ValueError(f"methods[{name!r}] must be finite [seeds] or [seeds, tasks] scores.")
        runs[name] = {
            str(task): [scoring.Curve("", np.empty(0), score) for score in own[:, None]]
            for task, own in enumerate(np.asarray(scores).reshape(len(array), -1).T)
        }
    common({name: list(by_task) for name, by_task in runs.items()})
    return runs


def look_normalized(raw: Mapping[str, Scores], are_arrays: bool) -> bool:
    """Whether a gap to 1 means something, as for success rates. Arrays may pass 1, as on Atari."""
    scores = np.concatenate([task for by_task in raw.values() for task in by_task])
    return bool(np.any(abs(scores) <= 1) if are_arrays else np.all((scores >= 0) & (scores <= 1)))


def of_scores(
    raw: Mapping[str, Scores],
    tasks: Sequence[str],
    pairs: Pairs,
    target: float | None,
    boot: Bootstrap,
) -> dict[str, Any]:
    """Returns the result's `methods`, `improvement` and `profiles`."""
    scores = {name: normalize(by_task, pairs) for name, by_task in raw.items()}
    thresholds = _thresholds(scores, boot.sign)
    methods, profiles = {}, {}
    for name, by_task in scores.items():
        methods[name] = {
            **_count(name, by_task),
            "scores": [
                *map(list, itertools.zip_longest(*(t.tolist() for t in by_task), fillvalue=np.nan))
            ],
            "by_task": dict(zip(tasks, map(_spread, raw[name]), strict=True)),
        }
        aggregates = boot.aggregates(by_task, target or 0)
        if target is None:
            aggregates[-1] = np.nan
        methods[name] |= zip(AGGREGATES, map(_interval, aggregates), strict=True)
        profile = _interval(boot.profile(by_task, thresholds).T)
        profiles[name] = {"thresholds": thresholds.tolist(), **profile}
    improvement = [
        {"a": a, "b": b, **_interval(boot.improvement(scores[a], scores[b]))}
        for a, b in itertools.combinations(scores, 2)
    ]
    return {"methods": methods, "improvement": improvement, "profiles": profiles}


def of_curves(
    runs: scoring.Runs,
    budgets: scoring.Budgets,
    pairs: Pairs,
    axis: str,
    at: Any,
    centre: str,
    boot: Bootstrap,
) -> dict[str, Any]:
    """Returns the result's `curves` and `efficiency`, of the methods that have a budget."""
    if not (tasks := list(next(iter(budgets.values()), ()))):
        return {"curves": {}, "efficiency": {}}

    def curves(tasks: Sequence[str], pairs: Pairs) -> dict[str, Any]:
        return {
            name: {axis: x.tolist(), **_interval(boot.curve(normalize(values, pairs), centre).T)}
            for name, (x, values) in scoring.curves(runs, budgets, tasks, at).items()
        }

    each_task = {task: curves([task], [(0, 1)]) for task in tasks}
    return {"curves": each_task, "efficiency": curves(tasks, pairs)}


def _count(name: str, scores: Scores) -> dict[str, Any]:
    counts = list(map(len, scores))
    seeds = statistics.median_high(counts) if min(counts) > 1 else 1
    enough = seeds >= _MIN_SEEDS and sum(counts) >= _MIN_RUNS
    if not enough:
        printable.warn(
            f"{name} has too few seeds to say ({seeds}). "
            f"Use at least {_MIN_SEEDS} seeds a task and {_MIN_RUNS} runs in all.",
            stacklevel=4,
        )
    return {"seeds": seeds, "enough_seeds": enough}


def _spread(scores: np.ndarray) -> dict[str, float]:
    std = scores.std(ddof=1) if len(scores) > 1 else np.nan
    return {"seeds": len(scores), "mean": float(scores.mean()), "std": float(std)}


def _thresholds(scores: Mapping[str, Scores], sign: int) -> np.ndarray:
    """Returns the scores, where a profile steps, and the nearest number that every run beats."""
    pooled = np.concatenate([task for by_task in scores.values() for task in by_task])
    steps = np.quantile(pooled, np.linspace(0, 1, _MAX_THRESHOLDS), method="nearest")
    return np.union1d(steps, sign * np.nextafter((sign * pooled).min(), -np.inf))


def _interval(triple: np.ndarray) -> dict[str, Any]:
    return dict(zip(("estimate", "low", "high"), triple.tolist(), strict=True))
