"""Sorts runs into tasks and methods, by their labels and properties, and refuses unfair sets."""

import collections
import statistics
from collections.abc import Mapping, Sequence

from tfmetrics_logs.compare.bounds import Bounds, atari_game
from tfmetrics_logs.files import printable
from tfmetrics_logs.read import settings
from tfmetrics_logs.read.loading import Named
from tfmetrics_logs.read.names import canonical, is_among
from tfmetrics_logs.read.run import LoggedRun
from tfmetrics_logs.read.table import ReadOptions

# By the name of a glob, each run after its task, which may be "".
Found = dict[str, list[tuple[str, LoggedRun]]]
Cells = Mapping[str, Mapping[str, Sequence[LoggedRun]]]  # By method and task.

# The IQM pools all runs, so a task weighs as much as it has seeds.
_MAX_UNEVEN_SHARE = 0.15
_IF_A_LABEL = "Give it as --split_by if it names seeds, or --repeats pool to ignore it."


def with_tasks(
    named: Named,
    options: ReadOptions,
    bounds: Bounds | None,
    exclude: list[str],
    left_out: dict[str, str],
) -> Found:
    """Gives each run its task, as that task is first spelt, and leaves out the excluded tasks."""
    spellings: dict[str, str] = {}
    kept = Found({name: [] for name in named})
    for name, runs in named.items():
        tasks = [_task(run, options, name == "" and not options.group_by) for run in runs]
        games = {canonical(task): bounds == "atari" and atari_game(task) for task in tasks}
        for task, run in zip(tasks, runs, strict=True):
            # One method's Pong-v4 and Pong-v5 are two tasks.
            if (game := games[canonical(task)]) and [*games.values()].count(game) == 1:
                task = spellings.setdefault(canonical(game), task)
            task = spellings.setdefault(canonical(task), task)
            if word := next((w for w in exclude if is_among(w, [task, game or task])), None):
                left_out[task] = word
            else:
                kept[name].append((task, run))
    # A column that names the only task changes nothing, and need not be in every log.
    left = {task for own in kept.values() for task, _ in own}
    is_only = len(spellings) == 1 or ("" in left and len(left) == 2)
    is_given = options.task_by or any("task" in r.fields for runs in named.values() for r in runs)
    if is_only and not is_given and not isinstance(bounds, str | Mapping):
        return {name: [("", run) for _, run in own] for name, own in kept.items()}
    return kept


def _task(run: LoggedRun, options: ReadOptions, is_automatic: bool) -> str:
    """Unless it is asked for, a property names the task only if properties make the methods too."""
    if run and options.task_by and "task" not in run.fields:
        settings.required(options.task_by, run)
    key = settings.task_key(run, options, run.settings if is_automatic else run.columns)
    return settings.as_text(run.settings[key]) if key else ""


def as_methods(
    found: Found, options: ReadOptions, keys: Sequence[str]
) -> dict[tuple[str, str], dict[str, list[LoggedRun]]]:
    """Returns the runs of each task, by the name of their glob and the name of their method.

    Runs that neither a name nor `group_by` sorts are sorted by the settings in which they differ.
    """
    named = {name: [run for _, run in own] for name, own in found.items()}
    groups: dict[tuple[str, str], dict[str, list[LoggedRun]]] = collections.defaultdict(dict)
    for name, by in settings.grouping_keys(named, options.group_by).items():
        tasks = {id(run): task for task, run in found[name]}
        if name != "" or options.group_by:
            by = by if name != "" else list(options.group_by)
            methods = [(run, {k: settings.required(k, run) for k in by}) for run in named[name]]
            methods.sort(key=lambda pair: list(map(settings.sort_key, pair[1].values())))
            titles = [(run, settings.title(name, method)) for run, method in methods]
        else:
            grouped = settings.group_runs({"": named[name]}, options, keys)
            titles = [(run, group.title) for run, group in grouped]
        for run, title in titles:
            groups[name, title].setdefault(tasks[id(run)], []).append(run)
    return groups


def align(cells: Cells, left_out: dict[str, str]) -> Cells:
    """Returns the same tasks, in order, for each method. A published table may hold more."""
    is_table = {m: all(run.labels for own in cells[m].values() for run in own) for m in cells}
    wanted = {task for method in cells if not is_table[method] for task in cells[method]}
    found = {method: set(by_task) for method, by_task in cells.items()}
    for method in cells:
        if is_table[method] and wanted and wanted < found[method]:
            left_out |= dict.fromkeys(sorted(found[method] - wanted), "")
            found[method] = wanted
    check_tasks(found)
    return {method: {t: cells[method][t] for t in sorted(own)} for method, own in found.items()}


def check_tasks(tasks: Mapping[str, set[str]]) -> None:
    """Refuses methods that have different tasks."""
    (first, expected), *others = tasks.items()
    for name, found in others:
        if found != expected:
            raise ValueError(
                f"The tasks differ: only {first} has {sorted(expected - found)}, and only {name} "
                f"has {sorted(found - expected)}. --exclude leaves a task out."
            )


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


def refuse_mixed(method: str, runs: Sequence[LoggedRun], options: ReadOptions, key: str) -> None:
    """Refuses to pool runs as seeds if they differ in a label or a setting. `key` is compared."""
    if (name := settings.first_difference(runs, options, [key])) is not None:
        is_label = settings.is_label(name, runs)
        raise ValueError(
            f"The runs of {method} differ in {name!r}. Give --group_by {name} if it names "
            f"methods, or --task_by {name} if it names tasks. "
            + (_IF_A_LABEL if is_label else "If it does not matter, give --repeats seeds.")
        )
