"""Describes scores and curves with intervals, as the plain data that `compare` returns."""

import itertools
import statistics
from collections.abc import Mapping, Sequence
from typing import TypedDict

import numpy as np

from tfmetrics_logs.compare import scoring
from tfmetrics_logs.compare.estimates import Band, Bootstrap, Interval, Scores
from tfmetrics_logs.compare.grouping import check_tasks
from tfmetrics_logs.files import printable

# Below these, percentile intervals are much too narrow.
_MIN_SEEDS, _MIN_RUNS = 5, 10
_MAX_THRESHOLDS = 1_000


class Setup(TypedDict):
    """What was compared, and how. The docstring of `compare` has these fields and the others."""

    key: str | None
    keys: dict[str, list[str]]
    tasks: list[str]
    x: str
    mode: str
    confidence: float
    target: float
    statistic: str
    normalized: bool
    bounds: dict[str, list[float]]
    at: scoring.At
    scored_at: dict[str, float]
    short_runs: list[scoring.ShortRun]
    cut_short: dict[str, str]
    left_out: list[str]


class Method(TypedDict):
    seeds: int
    enough_seeds: bool
    scores: list[list[float]]
    by_task: dict[str, dict[str, float]]
    iqm: Interval
    mean: Interval
    median: Interval
    optimality_gap: Interval


class Pair(Interval):
    a: str
    b: str


class Result(Setup):
    methods: dict[str, Method]
    ranking: list[str]
    improvement: list[Pair]
    profiles: dict[str, Band]
    curves: dict[str, dict[str, Band]]
    efficiency: dict[str, Band]


def of_arrays(arrays: Mapping[str, object]) -> scoring.Runs:
    """Returns `[seeds]` or `[seeds, tasks]` scores as runs, on the tasks "0", "1" and so on."""
    runs = {}
    for name, array in arrays.items():
        if not isinstance(array, np.ndarray):
            raise ValueError("methods must give either paths or arrays of scores, not both.")
        scores = np.ma.filled(array.astype(np.float64), np.nan)
        if array.ndim not in (1, 2) or not array.size or not np.isfinite(scores).all():
            raise ValueError(f"methods[{name!r}] must be finite [seeds] or [seeds, tasks] scores.")
        runs[name] = {
            str(task): [scoring.RunCurve("", np.empty(0), score) for score in own[:, None]]
            for task, own in enumerate(np.asarray(scores).reshape(len(array), -1).T)
        }
    check_tasks({name: set(by_task) for name, by_task in runs.items()})
    return runs


def look_normalized(raw: Mapping[str, Scores], are_arrays: bool) -> bool:
    """Whether a gap to 1 means something, as for success rates. Arrays may pass 1, as on Atari."""
    scores = np.concatenate([task for by_task in raw.values() for task in by_task])
    return bool(np.any(abs(scores) <= 1) if are_arrays else np.all((scores >= 0) & (scores <= 1)))


def describe(
    setup: Setup,
    raw: Mapping[str, Scores],
    runs: scoring.Runs,
    has_gap: bool,
    all_pairs: bool,
    boot: Bootstrap,
) -> Result:
    """Returns the intervals of each method's `raw` scores, and the bands of its `runs`."""
    scores = {name: _normalized(by_task, setup) for name, by_task in raw.items()}
    methods = {name: _method(setup, raw[name], scores[name], has_gap, boot) for name in raw}
    _warn_of_few_seeds(methods, len(setup["tasks"]))
    ranking = sorted(methods, key=lambda name: -boot.sign * methods[name]["iqm"]["estimate"])
    thresholds, budgets = _thresholds(scores, boot.sign), scoring.budgets(runs, setup["at"])

    def bands(tasks: Sequence[str], normalizes: bool) -> dict[str, Band]:
        found = {}
        for name, (x, values) in scoring.curves(runs, budgets, tasks, setup["at"]).items():
            shown = _normalized(values, setup) if normalizes else values
            found[name] = {setup["x"]: x.tolist(), **boot.curve(shown, setup["statistic"])}
        return found

    return {
        **setup,
        "methods": methods,
        "ranking": ranking,
        "improvement": [
            {"a": a, "b": b, **boot.improvement(scores[a], scores[b])}
            for a, b in itertools.combinations(scores, 2)
            if all_pairs or ranking[0] in (a, b)
        ],
        "profiles": {
            name: {"thresholds": thresholds.tolist(), **boot.profile(by_task, thresholds)}
            for name, by_task in scores.items()
        },
        # Final scores have no budget, and no curve.
        "curves": {task: bands([task], normalizes=False) for task in setup["tasks"] if budgets},
        "efficiency": bands(setup["tasks"], normalizes=True) if budgets else {},
    }


def _method(setup: Setup, raw: Scores, scores: Scores, has_gap: bool, boot: Bootstrap) -> Method:
    counts = list(map(len, scores))
    seeds = statistics.median_high(counts) if min(counts) > 1 else 1
    rows = itertools.zip_longest(*(task.tolist() for task in scores), fillvalue=np.nan)
    iqm, mean, median, gap = boot.aggregates(scores, setup["target"])
    return {
        "seeds": seeds,
        "enough_seeds": seeds >= _MIN_SEEDS and sum(counts) >= _MIN_RUNS,
        "scores": [list(row) for row in rows],
        "by_task": dict(zip(setup["tasks"], map(_spread, raw), strict=True)),
        "iqm": iqm,
        "mean": mean,
        "median": median,
        "optimality_gap": gap if has_gap else Interval(estimate=np.nan, low=np.nan, high=np.nan),
    }


def _normalized(scores: Scores, setup: Setup) -> Scores:
    """Maps each task's scores, of any shape, so that its low bound becomes 0 and its high 1."""
    bounds = setup["bounds"].values()
    return [(task - low) / (high - low) for task, (low, high) in zip(scores, bounds, strict=True)]


def _warn_of_few_seeds(methods: Mapping[str, Method], num_tasks: int) -> None:
    few = {name: own["seeds"] for name, own in methods.items() if not own["enough_seeds"]}
    if not few:
        return
    who = "Every method" if 1 < len(few) == len(methods) else ", ".join(map(str, few))
    verb = "have" if 1 < len(few) < len(methods) else "has"
    counts = " to ".join(map(str, sorted({min(few.values()), max(few.values())})))
    needed = f"{_MIN_SEEDS} on each task" if num_tasks > 1 else f"{_MIN_RUNS} on a single task"
    printable.warn(
        f"{who} {verb} too few seeds to say ({counts}). A method needs {needed}.",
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
