"""Sorts runs into tasks and methods, by their labels and properties, and refuses unfair sets."""

import collections
import numbers
import statistics
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tfmetrics_logs.compare.bounds import atari_game
from tfmetrics_logs.files import printable
from tfmetrics_logs.read import names
from tfmetrics_logs.read.folder import SETTINGS_FILES
from tfmetrics_logs.read.run import Run
from tfmetrics_logs.read.series import canonical, find_key, is_among
from tfmetrics_logs.read.table import Reading

# By the name of a glob, each run with the task that it is known to have, or "".
Found = dict[str, list[tuple[str, Run]]]
Cells = Mapping[str, Mapping[str, Sequence[Run]]]  # By method and task.

# The IQM pools all runs, so a task weighs as much as it has seeds.
_MAX_UNEVEN_SHARE = 0.15
_IF_A_LABEL = "Give it as --split_by if it names seeds, or --repeats pool to ignore it."


def with_tasks(found: Found, bounds: Any, exclude: list[str], left_out: dict[str, str]) -> Found:
    """Gives each run its task, as that task is first spelt, and leaves out the excluded tasks."""
    spellings: dict[str, str] = {}
    kept = Found({name: [] for name in found})
    for name, own in found.items():
        tasks = [task or _task_in_columns(run) for task, run in own]
        games = {canonical(task): bounds == "atari" and atari_game(task) for task in tasks}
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
    named = {task for own in kept.values() for task, _ in own}
    is_only = len(spellings) == 1 or ("" in named and len(named) == 2)
    is_given = any(task for own in found.values() for task, _ in own)
    if is_only and not is_given and not isinstance(bounds, str | Mapping):
        return {name: [("", run) for _, run in own] for name, own in kept.items()}
    return kept


def _task_in_columns(run: Run) -> str:
    columns = filter(None, (find_key(name, run.columns) for name in names.TASK_COLUMNS))
    return str(run.columns.get(next(columns, ""), ""))


def as_methods(found: Found, by: Sequence[str]) -> dict[tuple[str, str], dict[str, list[Run]]]:
    """Returns the runs of each task, by the name of their glob and the name of their method.

    A name none of whose runs has a property, such as a baseline beside a sweep, is not split by it.
    """
    applied = {
        name: [key for key in by if not name or any(_find(key, run) for _, run in own)]
        for name, own in found.items()
    }
    unsplit = (run for name in found if len(applied[name]) < len(by) for _, run in found[name])
    for run in unsplit:
        if faults := [why for file, why in run.source.unread.items() if file in SETTINGS_FILES]:
            raise ValueError(f"Cannot group {run.name}. {faults[0]} Correct the file.")
    for key in by:
        if not any(key in keys for keys in applied.values()):
            required(key, next(iter(found.values()))[0][1])
    groups: dict[tuple[str, str], dict[str, list[Run]]] = collections.defaultdict(dict)
    for name, keys in applied.items():
        settings = [([required(key, run) for key in keys], task, run) for task, run in found[name]]
        for values, task, run in sorted(settings, key=lambda row: [*map(_order, row[0])]):
            method = f"{name} {' '.join(map(_word, keys, values))}".strip() if keys else name
            groups[name, method].setdefault(task, []).append(run)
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


def refuse_mixed(method: str, runs: Sequence[Run], reading: Reading, key: str) -> None:
    """Refuses to pool runs as seeds if they differ in a label or a setting. `key` is compared."""
    harmless = [key, reading.step_key or "", *names.SEED_COLUMNS, *reading.split_by]
    for name, is_label in _differences(runs, reading):
        if "seed" not in name.lower() and not is_among(name, harmless):
            raise ValueError(
                f"The runs of {method} differ in {name!r}. Give --group_by {name} if it names "
                f"methods, or --task_by {name} if it names tasks. "
                + (_IF_A_LABEL if is_label else "If it does not matter, give --repeats seeds.")
            )


def _differences(runs: Sequence[Run], reading: Reading) -> Iterator[tuple[str, bool]]:
    """Yields each column, and in a sweep each property, that differs, and whether it is a label."""
    values = collections.defaultdict(list)
    for run in runs:
        for key, value in (run.properties if reading.group_by else run.columns).items():
            values[key].append(canonical(text(value)) if key in run.columns else text(value))
    seeds = [set(seen) for key, seen in values.items() if "seed" in key.lower()]
    has_one_seed = bool(seeds) and all(len(seen) == 1 for seen in seeds) and seeds != [{"None"}]
    for key, seen in values.items():
        names_methods = key in runs[0].columns and is_among(key, names.METHOD_COLUMNS)
        is_label = names_methods or any(key in run.labels for run in runs)
        # What differs in every run, such as a folder or a date, is no setting, unless the seed is
        # the same in all of them.
        is_setting = reading.repeats != "seeds" and len(set(seen)) < len(seen) + has_one_seed
        if len(set(seen)) > 1 and (is_label or is_setting):
            yield key, is_label
    # A number is a setting if no run changes it, and it is not just one result for each run.
    for key in runs[0].steady if reading.repeats not in ("seeds", "pool") else ():
        if all(key in run.steady for run in runs):
            constants, row_counts = zip(*(run.steady[key] for run in runs), strict=True)
            if 1 < len(set(constants)) <= sum(row_counts) / 2:
                yield key, False


def _find(name: str, run: Run) -> str | None:
    """Returns the property that `name` means: all of its key, or the last part of it."""
    if (key := find_key(name, run.properties)) is not None:
        return key
    keys = [key for key in run.properties if key.endswith((f"/{name}", f".{name}"))]
    # A run may have a setting twice, in its config.json and among what it logged.
    if any(run.properties[key] != run.properties[keys[0]] for key in keys[1:]):
        raise ValueError(f"In {run.name}, {name!r} could be {' or '.join(map(repr, keys))}.")
    return keys[0] if keys else None


def required(name: str, run: Run) -> Any:
    """Returns the value of a property. The error lists those that there are."""
    if (key := _find(name, run)) is None:
        known = ", ".join(map(repr, run.properties)) or "none"
        raise ValueError(f"No property {name!r} in {run.name}. Its properties are: {known}.")
    return run.properties[key]


def text(value: Any) -> str:
    """Returns a value as part of a name. 1 and 1.0 are the same setting."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _word(key: str, value: Any) -> str:
    """Returns "lr=0.001" for a number, but just "ppo" for a name."""
    return value if isinstance(value, str) and value[:1].isalpha() else f"{key}={text(value)}"


def _order(value: Any) -> tuple[bool, Any]:
    return (False, value) if isinstance(value, numbers.Real) else (True, str(value))
