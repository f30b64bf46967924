"""`compare`: checks its arguments, and runs the stages in turn."""

import numbers
import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tfmetrics_logs.compare import bounds as task_bounds
from tfmetrics_logs.compare import figures, results, scoring, tables
from tfmetrics_logs.compare.estimates import SIGNS, Bootstrap
from tfmetrics_logs.compare.selection import Paths, Selection
from tfmetrics_logs.compare.tasks import Runs
from tfmetrics_logs.files import printable
from tfmetrics_logs.read.series import AXES, PathLike


def compare(
    methods: Mapping[str, Paths | np.ndarray] | Paths,
    *,
    key: str | Sequence[str] | None = None,
    last: float = 0.1,
    bounds: task_bounds.Bounds | None = None,
    target: float = 1.0,
    resamples: int = 10_000,
    confidence: float = 0.95,
    seed: int = 0,
    out: PathLike | None = None,
    group_by: str | Sequence[str] | None = None,
    split_by: str | Sequence[str] | None = None,
    task_by: str | None = None,
    mode: str = "max",
    x: str = "steps",
    step_key: str | None = None,
    figure: str | None = None,
    table: str | None = None,
) -> dict[str, Any]:
    """Compares methods over seeds and tasks, with stratified bootstrap intervals.

    Args:
        methods: for each name, one or more globs in which every match is a run and `{task}` is a
            wildcard that names its task. With `group_by`, the globs need no names. Or, for each
            name, an array of scores, `[seeds]` or `[seeds, tasks]`, whose tasks are "0", "1"...
        key: the series to compare, or its names in different methods' logs. By default, the return.
        last: a run's score is its mean over this last share of the `x` that all runs reached.
        bounds: the `(low, high)` that become 0 and 1, for all tasks or by task. "atari" stands for
            each game's random and human score.
        target: the score, after `bounds`, from which the optimality gap is measured.
        resamples: the number of bootstrap resamples.
        confidence: the level of the intervals.
        seed: seeds the resampling.
        out: a .png, .svg or .pdf file for the figure.
        group_by: properties of the runs. Each combination of their values is a method.
        split_by: columns that tell apart the runs of a table that holds several.
        task_by: a property or column that names the task, where the path does not.
        mode: "max" if higher is better, or "min". Scores keep their sign.
        x: "steps", "episodes" or "time": the curves' axis, and the budget that runs are scored on.
        step_key: the column that gives the steps, in the logs that have it.
        figure: "curves", "aggregates", "improvement", "profile" or "efficiency" draws that alone,
            to fit a paper's column. By default, `out` gets an overview.
        table: "markdown" or "latex" adds that text to the result, as "table".

    Returns:
        Plain dicts, lists and numbers, laid out as docs/comparing.md shows.
    """
    _check_numbers(last, target, resamples, confidence, seed)
    _check_choice("mode", mode, SIGNS)
    _check_choice("x", x, AXES)
    _check_choice("table", table, [None, *tables.FORMATS])
    _check_choice("figure", figure, [None, *figures.FOR_PAPER])
    if isinstance(bounds, str):
        _check_choice("bounds", bounds, ["atari"])
    figures.check_out(out, figure)
    named = {"": methods} if not isinstance(methods, Mapping) else methods
    if not named or (named is not methods and not group_by):
        raise ValueError("methods must name at least one method, or come with group_by.")

    runs: Runs = {}
    result: dict[str, Any] = {"key": None, "x": x, "scored_at": {}, "cut_short": {}}
    if any(isinstance(given, np.ndarray) for given in named.values()):
        if group_by or split_by or task_by:
            raise ValueError("group_by, split_by and task_by need logs, not arrays of scores.")
        tasks, raw = scoring.of_arrays(named)
    else:
        selection = Selection(
            _listed(key), x, step_key, _listed(group_by), _listed(split_by), task_by
        )
        paths = {name: _paths(name, given) for name, given in named.items()}
        result["key"], tasks, runs = selection.load(paths, are_games=bounds == "atari")
        result["scored_at"], result["cut_short"] = scoring.budgets(runs, tasks, x)
        raw = scoring.of_runs(runs, result["scored_at"], last)

    pairs = task_bounds.by_task(bounds, tasks, mode)
    if bounds is None and runs and len(tasks) > 1:
        printable.warn("Without bounds, the tasks with the largest scores dominate.", stacklevel=2)
    bootstrap = Bootstrap(resamples, confidence, seed, SIGNS[mode])
    result |= {"tasks": tasks, "confidence": confidence, "target": target, "mode": mode}
    result |= {
        "normalized": bounds is not None,
        "bounds": dict(zip(tasks, map(list, pairs), strict=True)),
    }
    result |= results.of_scores(raw, tasks, pairs, target, bootstrap)
    result |= results.of_curves(runs, tasks, pairs, x, bootstrap)
    no_gap = not any(m["optimality_gap"]["estimate"] for m in result["methods"].values())
    if no_gap and target == 1 and (bounds is None or mode == "min"):
        printable.warn("The optimality gap is 0: set a target or bounds for it.", stacklevel=2)

    if table is not None:
        result["table"] = tables.FORMATS[table](result)
    if out is not None:
        figures.draw(result, Path(out), figure)
    return result


def _check_numbers(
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


def _check_choice(name: str, value: str | None, choices: Collection[str | None]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be {' or '.join(filter(None, choices))}, got {value!r}.")


def _listed(names: str | Sequence[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())


def _paths(name: str, given: Any) -> list[PathLike]:
    patterns = [given] if isinstance(given, str | os.PathLike) else list(given)
    if not patterns or not all(isinstance(pattern, str | os.PathLike) for pattern in patterns):
        raise ValueError(f"methods[{name!r}] must be one or more paths, or a NumPy array.")
    return patterns
