"""`compare`: checks its arguments, and runs the stages in turn."""

import numbers
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tfmetrics_logs.compare import figures, results, scoring, tables, verdicts
from tfmetrics_logs.compare.bounds import Bounds, bounds_by_task
from tfmetrics_logs.compare.estimates import CENTRES, SIGNS, Bootstrap
from tfmetrics_logs.compare.selection import RunSelector
from tfmetrics_logs.files import printable
from tfmetrics_logs.files.arguments import PathLike, check_choice, listed
from tfmetrics_logs.files.urls import without_credentials
from tfmetrics_logs.plot.figure import Texts, check_format
from tfmetrics_logs.read.run import LoggedRun
from tfmetrics_logs.read.series import AXES
from tfmetrics_logs.read.sweep import Paths
from tfmetrics_logs.read.table import ReadOptions


def compare(
    methods: Mapping[str, Paths | np.ndarray] | Paths,
    *,
    key: str | Sequence[str] | None = None,
    last: float = 0.1,
    bounds: Bounds | None = None,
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
    all_pairs: bool = False,
    plain_legend: bool = False,
) -> dict[str, Any]:
    """Ranks methods over seeds and tasks, with stratified bootstrap intervals.

    Args:
        methods: For each name, one or more globs, in which every match is a run or a folder of
            runs, and `{task}` is a wildcard that names its task. Globs without names are sorted
            into methods by `group_by`, or else by the settings in which the runs differ. Or, for
            each name, an array of `[seeds]` or `[seeds, tasks]` scores, whose tasks are "0", "1"...
        key: The series to compare, or its names in different methods or tasks. By default, the
            return.
        last: A run's score is its mean over this last share of the budget. With no value in that
            range, the score is interpolated at its end.
        bounds: The `(low, high)` scores that become 0 and 1, or `{task: (low, high)}`, or "atari"
            for each game's random and human score. `(1, 0)` turns a cost into a score.
        target: The score, after `bounds`, from which the optimality gap is measured. By default 1,
            if higher is better and the scores are normalised: `bounds` is given, or all scores lie
            from 0 to 1, or an array has a score from -1 to 1. Otherwise no gap is given.
        resamples: The number of bootstrap resamples. A band uses at most 2,000.
        confidence: The level of the intervals.
        seed: The seed of the resampling.
        out: A .png, .svg or .pdf file for the figure.
        group_by: Properties or columns. Each combination of their values is a method. The last part
            of a nested name is enough. A named glob whose runs all lack the property is not split.
        split_by: Further columns of a table that name seeds.
        task_by: A property or column that names the task, where the path does not.
        mode: "max" if higher is better, or "min". Scores keep their sign.
        x: "steps", "episodes" or "time": the axis of the curves and of the budget. Time includes
            any pause before a resume.
        step_key: The column that gives the steps, in the methods whose logs have it.
        figure: "curves", "aggregates", "improvement", "profile" or "efficiency" draws that alone,
            to fit a paper's column. By default, `out` gets an overview.
        table: "markdown" or "latex" adds that text to the result, as "table".
        at: Where runs are scored: a number, "end" for each run's own end, or "shortest" for the
            earliest end on each task. By default, the methods' budget.
        scale: For a method's name, a factor for its steps, such as 0.25 if it counts Atari frames.
        exclude: Tasks to leave out, and runs, by the end of their path. `*` is a wildcard in runs.
        repeats: What repeated steps within a log mean: several "seeds", one run whose values all
            count ("pool"), restarts, of which the "last" counts, or a run that went on and counted
            from 0 again ("append").
        statistic: "iqm" or "mean": how a curve sums up its runs.
        title: The figure's title.
        xlabel: The label of the x axes.
        ylabel: The label of the y axes.
        all_pairs: Whether to test every pair of methods, and not just each against the best.
        plain_legend: Whether the figure's legend has only the methods' names, without the notes on
            seeds and intervals.

    Returns:
        A dict of plain lists and numbers. An interval is `{estimate, low, high}`, with NaN ends if
        a task has one seed. If the runs name no task, their task is "".

        - `methods`: `{name: {seeds, enough_seeds, scores, by_task}}`, and in each the intervals
          `iqm`, `mean`, `median` and `optimality_gap`. With under three tasks the median equals the
          mean, and no table or figure shows it. `seeds` is the usual number on a task. `scores` is
          `[seeds][tasks]`, after `bounds`, with NaN for a missing seed. `by_task` is
          `{task: {seeds, mean, std}}` of the raw scores.
        - `ranking`: the methods' names, the best IQM first.
        - `improvement`: an interval for each pair that is tested, with the names as `a` and `b`, in
          the order of `methods`.
        - `profiles` and `efficiency`: `{name: intervals}`, and `curves`: `{task: {name:
          intervals}}`. Here each field is a list, beside `thresholds` or the axis, such as `steps`.
        - `short_runs`: `[{method, task, run, end}]`, the runs that ended early. `cut_short` has
          the first of them for each task.
        - By task: `keys`, `bounds` and `scored_at`.
        - `tasks`, `left_out`, `normalized`, and `key`, `x`, `mode`, `confidence`, `target`, `at`
          and `statistic` as they were used.
    """
    options = ReadOptions.of(step_key, split_by, group_by, task_by, repeats)
    scale, exclude = scale or {}, [without_credentials(name) for name in listed(exclude)]
    for name, value, valid, expected in [
        ("target", target, target is None or np.isfinite(target), "finite"),
        ("confidence", confidence, 0 < confidence < 1, "between 0 and 1"),
        ("resamples", resamples, _is_integer(resamples, 100), "an integer, at least 100"),
        ("seed", seed, _is_integer(seed, 0), "an integer, at least 0"),
        ("scale", scale, all(map(scoring.is_positive, scale.values())), "positive for each method"),
        ("x", x, x == "steps" or not scale, "steps, since scale is given"),
        ("out", out, out or not figure, "the file for the figure"),
    ]:
        if not valid:
            raise ValueError(f"{name} must be {expected}, got {value!r}.")
    scoring.check_options(last, at)
    check_choice("mode", mode, SIGNS)
    check_choice("x", x, AXES)
    check_choice("table", table, [None, *tables.FORMATS])
    check_choice("figure", figure, [None, *figures.FOR_PAPER])
    check_choice("statistic", statistic, CENTRES)
    if isinstance(bounds, str):
        check_choice("bounds", bounds, ["atari"])
    if out is not None:
        check_format(out)
    named = {"": methods} if not isinstance(methods, Mapping) else methods
    if not named or isinstance(methods, np.ndarray):
        raise ValueError("Give methods as paths, as {name: paths} or as {name: scores}.")

    selection = RunSelector(options, listed(key), x, scale, exclude)
    if are_arrays := any(isinstance(given, np.ndarray) for given in named.values()):
        if group_by or split_by or task_by or scale or exclude:
            raise ValueError("group_by, split_by, task_by, scale and exclude do not take arrays.")
        keys, runs = dict[str, list[str]](), results.of_arrays(named)
    else:
        found = selection.read({name: _paths(name, given) for name, given in named.items()})
        keys, runs = selection.curves(found, bounds)
    tasks, budgets = list(next(iter(runs.values()))), scoring.budgets(runs, at)
    ends = {task: scoring.scored_at(task, budgets, at, x) for task in tasks if budgets}
    short = scoring.short_runs(runs, budgets, ends, at)
    limits = {} if at == "end" or (at is None and last == 1) else ends
    raw = {name: scoring.scores(by_task, limits, last, x) for name, by_task in runs.items()}
    if bounds is None and not are_arrays and len(tasks) > 1:
        printable.warn("Without bounds, the tasks with the largest scores dominate the aggregates.")
    is_normalized = bounds is not None or results.look_normalized(raw, are_arrays)
    has_gap = target is not None or (is_normalized and mode == "max")
    setup = results.Setup(
        key=", ".join(dict.fromkeys(key for own in keys.values() for key in own)) or None,
        keys=keys,
        tasks=tasks,
        x=x,
        mode=mode,
        confidence=confidence,
        target=1.0 if target is None else float(target),
        statistic=statistic,
        normalized=bounds is not None,
        bounds=bounds_by_task(bounds, tasks, mode),
        at=at,
        scored_at=ends,
        short_runs=short,
        cut_short={run["task"]: run["run"] for run in reversed(short)},
        left_out=list(selection.left_out),
    )
    bootstrap = Bootstrap(resamples, confidence, seed, SIGNS[mode])
    result = results.describe(setup, raw, runs, has_gap, all_pairs, bootstrap)
    if out is not None:
        figures.draw(result, Path(out), figure, Texts(title, xlabel, ylabel), plain_legend)
    as_text = {"table": tables.FORMATS[table](result)} if table else {}
    return verdicts.Comparison(result, **as_text)


def _is_integer(value: object, minimum: int) -> bool:
    return isinstance(value, numbers.Integral) and int(value) >= minimum


def _paths(name: str, given: Paths | np.ndarray) -> Sequence[PathLike | LoggedRun]:
    patterns = [] if isinstance(given, np.ndarray) else listed(given)
    if not patterns or not all(isinstance(p, str | os.PathLike | LoggedRun) for p in patterns):
        raise ValueError(f"methods[{name!r}] must be one or more paths, or a NumPy array.")
    return patterns
