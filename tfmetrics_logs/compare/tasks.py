"""Makes sure that methods are compared on the same tasks, with about the same weight on each."""

import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from tfmetrics_logs.compare import atari
from tfmetrics_logs.files import printable
from tfmetrics_logs.read.names import TASK_COLUMNS
from tfmetrics_logs.read.run import Run
from tfmetrics_logs.read.series import canonical, find_key, is_among

# By the name of a glob, each run with the task that it is known to have, or "".
Found = dict[str, list[tuple[str, Run]]]
Cells = Mapping[str, Mapping[str, Sequence[Run]]]  # By method and task.

# The IQM pools all runs, so a task weighs as much as it has seeds.
_MAX_UNEVEN_SHARE = 0.15


def assign(found: Found, bounds: Any, exclude: Sequence[str], left_out: dict[str, str]) -> Found:
    """Gives each run its task, as that task is first spelt, and leaves out the excluded tasks."""
    spellings: dict[str, str] = {}
    kept = Found({name: [] for name in found})
    for name, own in found.items():
        tasks = [task or _task_in_columns(run) for task, run in own]
        games = {canonical(task): bounds == "atari" and atari.game(task) for task in tasks}
        for task, (_, run) in zip(tasks, own, strict=True):
            # One method's Pong-v4 and Pong-v5 are two tasks.
            if (game := games[canonical(task)]) and [*games.values()].count(game) == 1:
                task = spellings.setdefault(canonical(game), task)
            task = spellings.setdefault(canonical(task), task)
            if word := next((w for w in exclude if is_among(w, [task, game or task])), None):
                left_out[task] = word
            else:
                kept[name].append((task, run))
    # A column that names the only task changes nothing, and need not be in every log.
    names = {task for own in kept.values() for task, _ in own}
    is_only = len(spellings) == 1 or ("" in names and len(names) == 2)
    is_given = any(task for own in found.values() for task, _ in own)
    if is_only and not is_given and not isinstance(bounds, str | Mapping):
        return {name: [("", run) for _, run in own] for name, own in kept.items()}
    return kept


def _task_in_columns(run: Run) -> str:
    columns = filter(None, (find_key(name, run.columns) for name in TASK_COLUMNS))
    return str(run.columns.get(next(columns, ""), ""))


def align(cells: Cells, left_out: dict[str, str]) -> Cells:
    """Returns the same tasks, in order, for each method. A published table may hold more."""
    is_table = {m: all(run.labels for own in cells[m].values() for run in own) for m in cells}
    wanted = {task for method in cells if not is_table[method] for task in cells[method]}
    found = {method: sorted(by_task) for method, by_task in cells.items()}
    for method in cells:
        if is_table[method] and wanted and wanted < set(found[method]):
            left_out |= {task: "" for task in found[method] if task not in wanted}
            found[method] = sorted(wanted)
    tasks = common(found)
    return {method: {task: by_task[task] for task in tasks} for method, by_task in cells.items()}


def common(tasks: Mapping[str, list[str]]) -> list[str]:
    """Returns the tasks, which each method must have in full."""
    (first, expected), *others = tasks.items()
    for name, found in others:
        if found != expected:
            raise ValueError(
                f"The tasks differ: only {first} has {sorted({*expected} - {*found})}, and only "
                f"{name} has {sorted({*found} - {*expected})}. --exclude leaves a task out."
            )
    return expected


def check_seeds(name: str, counts: Mapping[str, int]) -> None:
    """Refuses a method that has far more seeds on some tasks than on others."""
    usual = statistics.median_high(counts.values())
    if not (odd := {task: count for task, count in counts.items() if count != usual}):
        return
    fault = f"{name} has {usual} seed{'s' * (usual != 1)} a task, but " + ", ".join(
        f"{count} on {task!r}" for task, count in odd.items()
    )
    if sum(abs(count - usual) for count in odd.values()) > _MAX_UNEVEN_SHARE * sum(counts.values()):
        raise ValueError(
            f"{fault}. It needs about the same number of seeds on every task: "
            f"at most {_MAX_UNEVEN_SHARE:.0%} of its runs may be missing or extra."
        )
    printable.warn(f"{fault}. Every run counts equally in the IQM.", stacklevel=4)
