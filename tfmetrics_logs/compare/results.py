"""Describes scores and curves with intervals, as the plain data that `compare` returns."""

import itertools
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tfmetrics_logs.compare import scoring
from tfmetrics_logs.compare.estimates import Bootstrap, Scores
from tfmetrics_logs.compare.grouping import check_tasks
from tfmetrics_logs.compare.verdicts import Result
from tfmetrics_logs.files import printable

# Below these, percentile intervals are much too narrow.
_MIN_SEEDS, _MIN_RUNS = 5, 10
_MAX_THRESHOLDS = 1_000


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
    check_tasks({name: set(by_task) for name, by_task in runs.items()})
    return runs


def look_normalized(raw: Mapping[str, Scores], are_arrays: bool) -> bool:
    """Whether a gap to 1 means something, as for success rates. Arrays may pass 1, as on Atari."""
    scores = np.concatenate([task for by_task in raw.values() for task in by_task])
    return bool(np.any(abs(scores) <= 1) if are_arrays else np.all((scores >= 0) & (scores <= 1)))


def of_scores(
    result: Result, raw: Mapping[str, Scores], has_gap: bool, all_pairs: bool, boot: Bootstrap
) -> Result:
    """Returns `methods`, `ranking`, `improvement` and `profiles`, for the settings in `result`."""
    scores = {name: _normalized(by_task, result) for name, by_task in raw.items()}
    thresholds = _thresholds(scores, boot.sign)
    methods, profiles = {}, {}
    for name, by_task in scores.items():
        seeds = itertools.zip_longest(*(task.tolist() for task in by_task), fillvalue=np.nan)
        spreads = dict(zip(result["tasks"], map(_spread, raw[name]), strict=True))
        methods[name] = {**_count(by_task), "scores": [*map(list, seeds)], "by_task": spreads}
        methods[name] |= boot.aggregates(by_task, result["target"])
        if not has_gap:
            methods[name]["optimality_gap"] = dict.fromkeys(("estimate", "low", "high"), np.nan)
        profiles[name] = {"thresholds": thresholds.tolist(), **boot.profile(by_task, thresholds)}
    _warn_of_few_seeds(methods)
    ranking = sorted(methods, key=lambda name: -boot.sign * methods[name]["iqm"]["estimate"])
    improvement = [
        {"a": a, "b": b, **boot.improvement(scores[a], scores[b])}
        for a, b in itertools.combinations(scores, 2)
        if all_pairs or ranking[0] in (a, b)
    ]
    return {
        "methods": methods,
        "ranking": ranking,
        "improvement": improvement,
        "profiles": profiles,
    }


def of_curves(result: Result, runs: scoring.Runs, boot: Bootstrap) -> Result:
    """Returns `curves` and `efficiency`, of the methods that have more than final scores."""
    if not (budgets := scoring.budgets(runs, result["at"])):
        return {"curves": {}, "efficiency": {}}

    def curves(tasks: Sequence[str], normalizes: bool) -> dict[str, Any]:
        found = {}
        for name, (x, values) in scoring.curves(runs, budgets, tasks, result["at"]).items():
            values = _normalized(values, result) if normalizes else values
            found[name] = {result["x"]: x.tolist(), **boot.curve(values, result["statistic"])}
        return found

    each_task = {task: curves([task], normalizes=False) for task in result["tasks"]}
    return {"curves": each_task, "efficiency": curves(result["tasks"], normalizes=True)}


def _normalized(scores: Scores, result: Result) -> Scores:
    """Maps each task's scores, of any shape, so that its low bound becomes 0 and its high 1."""
    bounds = result["bounds"].values()
    return [(task - low) / (high - low) for task, (low, high) in zip(scores, bounds, strict=True)]


def _count(scores: Scores) -> dict[str, Any]:
    counts = list(map(len, scores))
    seeds = statistics.median_high(counts) if min(counts) > 1 else 1
    return {"seeds": seeds, "enough_seeds": seeds >= _MIN_SEEDS and sum(counts) >= _MIN_RUNS}


def _warn_of_few_seeds(methods: Result) -> None:
    if not (
        few := {name: own["seeds"] for name, own in methods.items() if not own["enough_seeds"]}
    ):
        return
    who = "Every method" if 1 < len(few) == len(methods) else ", ".join(map(str, few))
    verb = "have" if 1 < len(few) < len(methods) else "has"
    counts = " to ".join(map(str, sorted({min(few.values()), max(few.values())})))
    printable.warn(
        f"{who} {verb} too few seeds to say ({counts}). "
        f"Use at least {_MIN_SEEDS} seeds a task and {_MIN_RUNS} runs in all.",
        stacklevel=4,
    )


def _spread(scores: np.ndarray) -> dict[str, float]:
    std = scores.std(ddof=1) if len(scores) > 1 else np.nan
    return {"seeds": len(scores), "mean": float(scores.mean()), "std": float(std)}


def _thresholds(scores: Mapping[str, Scores], sign: int) -> np.ndarray:
    """Returns the scores, where a profile steps, and the nearest number that every run beats."""
    pooled = np.concatenate([task for by_task in scores.values() for task in by_task])
    steps = np.quantile(pooled, np.linspace(0, 1, _MAX_THRESHOLDS), method="nearest")
    return np.union1d(steps, sign * np.nextafter((sign * pooled).min(), -np.inf))
