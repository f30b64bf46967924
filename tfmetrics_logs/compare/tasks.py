"""Makes sure that methods are compared on the same tasks, with about the same weight on each."""

import statistics
from collections.abc import Collection, Mapping, Sequence

from tfmetrics_logs.compare import atari
from tfmetrics_logs.compare.seeds import Run
from tfmetrics_logs.files import printable

# For each method, the runs of each task.
Runs = Mapping[str, Mapping[str, Sequence[Run]]]

# The IQM pools all runs, so a task weighs as much as it has seeds.
_MAX_UNEVEN_SHARE = 0.15


def align(runs: Runs, published: Collection[str], are_games: bool) -> tuple[list[str], Runs]:
    """Returns the tasks, and the runs with those tasks in that order.

    Args:
        runs: as they were found.
        published: the methods that come from a table, which may hold further tasks.
        are_games: whether two spellings of an Atari game are one task.
    """
    if are_games:
        spellings = {atari.game(task) or task: task for task in next(iter(runs.values()))}
        runs = {name: _respelt(by_task, spellings) for name, by_task in runs.items()}
    wanted = {task for name in runs if name not in published for task in runs[name]}
    found = {name: sorted(by_task) for name, by_task in runs.items()}
    for name in runs:
        if name in published and wanted and wanted < set(found[name]):
            further = [task for task in found[name] if task not in wanted]
            printable.warn(
                f"Left out tasks of {name} that your runs lack: {further}.", stacklevel=4
            )
            found[name] = sorted(wanted)
    tasks = common(found)
    for name, by_task in runs.items():
        _check_seeds(name, {task: len(by_task[task]) for task in tasks})
    return tasks, {name: {task: by_task[task] for task in tasks} for name, by_task in runs.items()}


def common(tasks: Mapping[str, list[str]]) -> list[str]:
    """Returns the tasks, which each method must have in full."""
    (first, expected), *others = tasks.items()
    for name, found in others:
        if found != expected:
            raise ValueError(
                f"The tasks differ: only {first} has {sorted({*expected} - {*found})}, "
                f"and only {name} has {sorted({*found} - {*expected})}."
            )
    return expected


def _respelt(
    by_task: Mapping[str, Sequence[Run]], spellings: Mapping[str, str]
) -> Mapping[str, Sequence[Run]]:
    respelt = {
        spellings.get(atari.game(task) or task, task): runs for task, runs in by_task.items()
    }
    # One method's Pong-v4 and Pong-v5 are two tasks.
    return respelt if len(respelt) == len(by_task) else by_task


def _check_seeds(name: str, counts: Mapping[str, int]) -> None:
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
    printable.warn(
        f"{fault}. The runs that there are count; add any that are missing.", stacklevel=5
    )
