"""Makes sure that methods are compared on the same tasks, with about the same weight on each."""

import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from tfmetrics_logs.compare import atari
from tfmetrics_logs.files import printable
from tfmetrics_logs.read.names import TASK_COLUMNS
from tfmetrics_logs.read.run import Run
from tfmetrics_logs.read.series import canonical, find_key

# By the name of a glob, each run with the task that the user has given it, if any.
Found = dict[str, list[tuple[str | None, Run]]]
Cells = Mapping[str, Mapping[str, Sequence[Run]]]  # By method and task.

# The IQM pools all runs, so a task weighs as much as it has seeds.
_MAX_UNEVEN_SHARE = 0.15


def assign(
    found: Found, bounds: Any, exclude: Sequence[str], left_out: dict[str, str]
) -> dict[int, str]:
    """Returns the task of each run that is not excluded, by its id, as that task is first spelt."""

    def own_task(run: Run) -> str:
        return next(
            (str(run.columns[c]) for n in TASK_COLUMNS if (c := find_key(n, run.columns))), ""
        )

    given = {name: [(task or own_task(run), run) for task, run in found[name]] for name in found}
    spellings: dict[str, str] = {}
    games: dict[str, str] = {}
    tasks = {}
    for own in given.values():
        versions = {canonical(task): atari.game(task) for task, _ in own}
        for task, run in own:
            game = versions[canonical(task)] if bounds == "atari" else None
            # One method's Pong-v4 and Pong-v5 are two tasks.
            if game and [*versions.values()].count(game) == 1:
                task = games.setdefault(game, task)
            task = spellings.setdefault(canonical(task), task)
            words = [
                w
                for w in exclude
                if canonical(w) == canonical(task) or (game and atari.game(w) == game)
            ]
            if words:
                left_out[task] = words[0]
            else:
                tasks[id(run)] = task
    is_named = isinstance(bounds, str | Mapping) or any(
        task for own in found.values() for task, _ in own
    )
    kept = set(tasks.values())
    # A column that names the only task changes nothing, and need not be in every log.
    is_only = len(spellings) == 1 or ("" in kept and len(kept) == 2)
    return dict.fromkeys(tasks, "") if is_only and not is_named else tasks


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
    fault = f"{name} has {usual} seeds a task, but " + ", ".join(
        f"{count} on {task!r}" for task, count in odd.items()
    )
    if sum(abs(count - usual) for count in odd.values()) > _MAX_UNEVEN_SHARE * sum(counts.values()):
        raise ValueError(
            f"{fault}. It needs about the same number of seeds on every task: "
            f"at most {_MAX_UNEVEN_SHARE:.0%} of its runs may be missing or extra."
        )
    printable.warn(f"{fault}. Every run that there is counts.", stacklevel=4)
