"""`compare`: checks its arguments, and runs the stages in turn."""

import numbers
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tfmetrics_logs.compare import bounds as task_bounds
from tfmetrics_logs.compare import figures, results, scoring, tables, verdicts
from tfmetrics_logs.compare.estimates import CENTRES, SIGNS, Bootstrap
from tfmetrics_logs.compare.selection import Paths, Selection
from tfmetrics_logs.files import printable
from tfmetrics_logs.files.arguments import check_choice
from tfmetrics_logs.plot.figure import Texts, check_format
from tfmetrics_logs.read.repeats import CHOICES
from tfmetrics_logs.read.series import AXES, PathLike, listed


def compare(
    methods: Mapping[str, Paths | np.ndarray] | Paths,
    *,
    key: str | Sequence[str] | None = None,
    last: float = 0.1,
    bounds: task_bounds.Bounds | None = None,
    target: float | None = None,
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
    at: float | str | None = None,
    scale: Mapping[str, float] | None = None,
    exclude: str | Sequence[str] | None = None,
    repeats: str | None = None,
    statistic: str = "iqm",
    title: str | None = None,
    xlabel: str | None = None,
    ylabel: str | None = None,
) -> dict[str, Any]:
    """Compares methods over seeds and tasks, with stratified bootstrap intervals.

    Args:
        methods: for each name, one or more globs in which every match is a run and `{task}` is a
            wildcard that names its task. With `group_by`, the globs need no names. Or, for each
            name, an array of scores, `[seeds]` or `[seeds, tasks]`, whose tasks are "0", "1"...
        key: the series to compare, or its names in different methods or tasks. By default, the
            return.
        last: a run's score is its mean over this last share of its budget.
        bounds: the `(low, high)` that become 0 and 1, for all tasks or by task. "atari" stands for
            each game's random and human score.
        target: the score, after `bounds`, from which the optimality gap is measured.
        resamples: the number of bootstrap resamples.
        confidence: the level of the intervals.
        seed: seeds the resampling.
        out: a .png, .svg or .pdf file for the figure.
        group_by: properties of the runs. Each combination of their values is a method.
        split_by: columns that tell apart the seeds of a table, besides one named `seed`.
        task_by: a property or column that names the task, where the path does not.
        mode: "max" if higher is better, or "min". Scores keep their sign.
        x: "steps", "episodes" or "time": the curves' axis, and the budget that runs are scored on.
        step_key: the column that gives the steps, in the logs that have it.
        figure: "curves", "aggregates", "improvement", "profile" or "efficiency" draws that alone,
            to fit a paper's column. By default, `out` gets an overview.
        table: "markdown" or "latex" adds that text to the result, as "table".
        at: where runs are scored: a number, "end" for each run's own, or "shortest" for the first
            end on each task. By default, at the methods' budget, which must be about the same.
        scale: by method, a factor for its steps, such as 0.25 for one that counts frames.
        exclude: runs and tasks to leave out, by name.
        repeats: what steps that repeat within a run mean: several "seeds", one run whose values
            all count ("pool"), or a restart of which the "last" counts.
        statistic: "iqm" or "mean": what curves show of their runs.
        title, xlabel, ylabel: text for the figure and its axes.

    Returns:
        Plain dicts, lists and numbers, laid out as docs/comparing.md shows.
    """
    scale, group_by, split_by = scale or {}, listed(group_by), listed(split_by)
    for name, value, valid, expected in [
        ("last", last, 0 <= last <= 1, "from 0 to 1"),
        ("target", target, target is None or np.isfinite(target), "finite"),
        ("confidence", confidence, 0 < confidence < 1, "between 0 and 1"),
        ("resamples", resamples, _is_whole(resamples, 100), "a whole number, at least 100"),
        ("seed", seed, _is_whole(seed, 0), "a whole number, at least 0"),
        ("at", at, at in (None, "end", "shortest") or _is_positive(at), "a step, end or shortest"),
        ("scale", scale, all(map(_is_positive, scale.values())), "a positive number by method"),
        ("x", x, x == "steps" or not scale, "steps, since scale is given"),
        ("out", out, out or not figure, "the file for the figure"),
    ]:
        if not valid:
            raise ValueError(f"{name} must be {expected}, got {value!r}.")
    check_choice("mode", mode, SIGNS)
    check_choice("x", x, AXES)
    check_choice("table", table, [None, *tables.FORMATS])
    check_choice("figure", figure, [None, *figures.FOR_PAPER])
    check_choice("repeats", repeats, [None, *CHOICES])
    check_choice("statistic", statistic, CENTRES)
    if isinstance(bounds, str):
        check_choice("bounds", bounds, ["atari"])
    if out is not None:
        check_format(out)
    named = {"": methods} if not isinstance(methods, Mapping) else methods
    if not named or (named is not methods and not group_by):
        raise ValueError("methods must name at least one method, or come with group_by.")

    selection = Selection(
        listed(key), x, step_key, group_by, split_by, task_by, repeats, scale, listed(exclude)
    )
    if are_arrays := any(isinstance(given, np.ndarray) for given in named.values()):
        if group_by or split_by or task_by or scale or exclude:
            raise ValueError(
                "group_by, split_by, task_by, scale and exclude need logs, not arrays."
            )
        keys, runs = dict[str, list[str]](), results.of_arrays(named)
    else:
        keys, runs = selection.load({n: _paths(n, given) for n, given in named.items()}, bounds)
    tasks, budgets = list(next(iter(runs.values()))), scoring.budgets(runs, at)
    ends = {task: scoring.scored_at(task, budgets, at, x) for task in tasks if budgets}
    short = scoring.short_runs(runs, budgets, ends, at)
    limits = {} if at == "end" or (at is None and last == 1) else ends
    raw = {
        name: [
            np.array([scoring.score(r, limits.get(t, np.inf), last, x) for r in own[t]])
            for t in tasks
        ]
        for name, own in runs.items()
    }
    pairs = task_bounds.by_task(bounds, tasks, mode)
    if bounds is None and not are_arrays and len(tasks) > 1:
        printable.warn("Without bounds, the tasks with the largest scores dominate.")
    bootstrap = Bootstrap(resamples, confidence, seed, SIGNS[mode])
    is_normalized = bounds is not None or results.look_normalized(raw, are_arrays)
    if target is None and is_normalized and mode == "max":
        target = 1
    result = verdicts.Comparison(
        key=", ".join(dict.fromkeys(key for own in keys.values() for key in own)) or None,
        keys=keys,
        tasks=tasks,
        x=x,
        mode=mode,
        confidence=confidence,
        target=1.0 if target is None else float(target),
        statistic=statistic,
        normalized=bounds is not None,
        bounds=dict(zip(tasks, map(list, pairs), strict=True)),
        at=at,
        scored_at=ends,
        short_runs=short,
        cut_short={run["task"]: run["run"] for run in reversed(short)},
        left_out=list(selection.left_out),
        **results.of_scores(raw, tasks, pairs, target, bootstrap),
        **results.of_curves(runs, budgets, pairs, x, at, statistic, bootstrap),
    )
    if table is not None:
        result["table"] = tables.FORMATS[table](result)
    if out is not None:
        figures.draw(result, Path(out), figure, Texts(title, xlabel, ylabel))
    return result


def _is_positive(value: Any) -> bool:
    return isinstance(value, numbers.Real) and 0 < float(value) < np.inf


def _is_whole(value: Any, minimum: int) -> bool:
    return isinstance(value, numbers.Integral) and int(value) >= minimum


def _paths(name: str, given: Any) -> list[PathLike]:
    patterns = listed(given)
    if not patterns or not all(isinstance(pattern, str | os.PathLike) for pattern in patterns):
        raise ValueError(f"methods[{name!r}] must be one or more paths, or a NumPy array.")
    return patterns
