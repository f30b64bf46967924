"""Turns runs, or arrays, into each method's scores and curves."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tfmetrics_logs.compare import seeds
from tfmetrics_logs.compare.estimates import Scores
from tfmetrics_logs.compare.tasks import Runs, common
from tfmetrics_logs.files import printable

_MAX_NAMED = 5


def of_arrays(arrays: Mapping[str, Any]) -> tuple[list[str], dict[str, Scores]]:
    """Returns the tasks and the scores of `[seeds]` or `[seeds, tasks]` arrays."""
    scores: dict[str, Scores] = {}
    for name, array in arrays.items():
        if not isinstance(array, np.ndarray):
            raise ValueError("methods must give either paths or arrays of scores, not both.")
        finite = np.isfinite(np.ma.filled(array.astype(np.float64), np.nan))
        if array.ndim not in (1, 2) or not array.size or not finite.all():
            raise ValueError(f"methods[{name!r}] must be finite [seeds] or [seeds, tasks] scores.")
        scores[name] = list(np.asarray(array, np.float64).reshape(len(array), -1).T)
    tasks = {name: list(map(str, range(len(by_task)))) for name, by_task in scores.items()}
    return common(tasks), scores


def budgets(runs: Runs, tasks: Sequence[str], axis: str) -> tuple[dict[str, float], dict[str, str]]:
    """Returns where each task is scored, and for a task that is cut short, the run that does it."""
    ends, cut_short, faults = {}, {}, {}
    for task in tasks:
        of_task = [run for by_task in runs.values() for run in by_task[task]]
        shortest, longest = seeds.first_to_end(of_task, axis), max(run.x[-1] for run in of_task)
        ends[task] = float(shortest.x[-1])
        if seeds.ended_early(shortest, longest):
            cut_short[task] = shortest.name
            faults[ends[task] / longest, task] = (
                f"Every method's score{f' on {task}' if task else ''} is taken at "
                f"{seeds.place(axis, ends[task])}, where {shortest.name} ends; "
                f"other runs go on to {seeds.place(axis, longest)}."
            )
    if faults:
        worst = " ".join(faults[share] for share in sorted(faults)[:_MAX_NAMED])
        more = f" In all, {len(faults)} tasks are cut short." if len(faults) > _MAX_NAMED else ""
        printable.warn(f"{worst}{more} If a run died, resume it or leave it out.", stacklevel=3)
    return ends, cut_short


def of_runs(runs: Runs, ends: Mapping[str, float], last: float) -> dict[str, Scores]:
    """Returns each run's mean over the `last` share of its task's budget."""
    return {
        name: [
            np.array([seeds.final_score(run, ends[task], last) for run in of_task])
            for task, of_task in by_task.items()
        ]
        for name, by_task in runs.items()
    }


def curves(runs: Runs, tasks: Sequence[str]) -> dict[str, tuple[np.ndarray, list[np.ndarray]]]:
    """Returns each method's x `[points]`, and its values `[seeds, points]` on each of `tasks`."""
    pooled = {name: [run for task in tasks for run in runs[name][task]] for name in runs}
    return {
        name: (x, np.split(values, np.cumsum([len(runs[name][task]) for task in tasks])[:-1]))
        for name, (x, values) in seeds.curves(pooled).items()
    }
