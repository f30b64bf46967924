"""Which settings tell runs apart, and so which runs are seeds of one method on one task.

Runs are seeds unless one of these differs, in this order:

1. The name that the user gave their path, their task, or a setting in `group_by`.
2. A label of a table, or a setting other than a seed or an id.
3. A column of numbers that is constant within each run.
4. Their paths, less the seed and the task.
"""

import collections
import itertools
import math
import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from tfmetrics_logs.read import names, storage
from tfmetrics_logs.read.folder import SETTINGS_FILES
from tfmetrics_logs.read.names import canonical, ending_in, find_key, is_among
from tfmetrics_logs.read.run import LoggedRun
from tfmetrics_logs.read.sweep import short_names
from tfmetrics_logs.read.table import ReadOptions

PATH = "path"  # The setting of runs that only their paths tell apart.
_SEED_KEY = re.compile(r"(?i)seed(?!.?(step|frame|episode))")  # `seed_steps` is a warm-up.


class RunGroup(NamedTuple):
    """Where a run belongs. The runs of one group are seeds."""

    name: str  # The one that the user gave its path, or "".
    method: dict[str, object]
    task: dict[str, str]  # The setting that names its task, if the runs have several.

    @property
    def title(self) -> str:
        """The method's name, such as "ppo lr=0.001"."""
        return title(self.name, self.method) or "all runs"


def group_runs(
    named: Mapping[str, Sequence[LoggedRun]], options: ReadOptions, keys: Sequence[str] = ()
) -> Iterator[tuple[LoggedRun, RunGroup]]:
    """Yields each run with its group. `group_by` and all else that differs make its method.

    `keys` are results, and so no settings.
    """
    grouped = grouping_keys(named, options.group_by)
    if options.task_by:
        grouping_keys(named, [options.task_by])
    for name, runs in named.items():
        tasks = _tasks(runs, options)
        methods = _methods(runs, tasks, grouped[name], options, keys)
        for run, method, task in zip(runs, methods, tasks, strict=True):
            yield run, RunGroup(name, method, task)


def grouping_keys(
    named: Mapping[str, Sequence[LoggedRun]], by: Sequence[str]
) -> dict[str, list[str]]:
    """Returns those of `by` that apply to each name: a baseline beside a sweep may lack them."""
    applied = {n: [k for k in by if any(find(k, run) for run in own)] for n, own in named.items()}
    unsplit = (run for name in named if len(applied[name]) < len(by) for run in named[name])
    for run in unsplit:
        if faults := [why for file, why in run.source.skipped.items() if file in SETTINGS_FILES]:
            raise ValueError(f"Cannot group {run.name}. {faults[0]} Correct the file.")
    for key in by:
        if not any(key in keys for keys in applied.values()):
            required(key, next(run for own in named.values() for run in own))
    return applied


def first_difference(
    runs: Sequence[LoggedRun], options: ReadOptions, keys: Sequence[str]
) -> str | None:
    """Returns a label or a setting, other than `keys`, that keeps runs from being seeds."""
    if len(runs) < 2:
        return None
    found = itertools.chain(_differing_settings(runs, options), _differing_numbers(runs, options))
    ignored = [*keys, options.step_key or ""]
    return next((k for k in found if not (_is_seed(k, options) or is_among(k, ignored))), None)


def is_label(key: str, runs: Sequence[LoggedRun]) -> bool:
    """Whether a key is a column that names runs or methods, which `repeats` cannot overrule."""
    names_methods = is_among(key, names.METHOD_COLUMNS) and key in runs[0].columns
    return names_methods or any(key in run.labels for run in runs)


def _differing_settings(runs: Sequence[LoggedRun], options: ReadOptions) -> Iterator[str]:
    values = collections.defaultdict(list)
    for run in runs:
        for key, value in run.settings.items():
            values[key].append(canonical(as_text(value)) if key in run.columns else value)
    seeds = [set(map(as_text, seen)) for key, seen in values.items() if _SEED_KEY.search(key)]
    have_one_seed = bool(seeds) and all(len(seen) == 1 for seen in seeds) and seeds != [{"None"}]
    # A run that ended early may not have got as far as to log a setting.
    finished = [r for r in runs if r.properties and r.state == "finished"]
    for key, seen in values.items():
        count = len(set(map(as_text, seen)))
        # A baseline may lack the switch that its rivals set. What a resume changed is no such case.
        is_lacking = " after step " not in key and any(key not in run.settings for run in finished)
        if count == 1 and not is_lacking:
            continue
        # An id counts only if runs share it, or if nothing else could have made them differ.
        is_setting = count < len(seen) or have_one_seed or not names.is_run_id(key, seen)
        if is_label(key, runs) or (is_setting and options.repeats != "seeds"):
            yield key


def _differing_numbers(runs: Sequence[LoggedRun], options: ReadOptions) -> Iterator[str]:
    """Yields the columns that no run changes, and in which each value fills several rows."""
    if options.repeats in ("seeds", "pool"):
        return
    for key in runs[0].constant_numbers:
        if all(key in run.constant_numbers for run in runs):
            rows = collections.Counter[float]()
            for value, row_count in (run.constant_numbers[key] for run in runs):
                rows[value] += row_count
            if len(rows) > 1 and min(rows.values()) > 1:
                yield key


def _is_seed(key: str, options: ReadOptions) -> bool:
    return bool(_SEED_KEY.search(key)) or is_among(key, [*names.SEED_COLUMNS, *options.split_by])


def find(name: str, run: LoggedRun) -> str | None:
    """Returns the setting that `name` means: all of its key, or the last part of it."""
    if (key := find_key(name, run.settings)) is not None:
        return key
    keys = ending_in(name, run.settings)
    # A run may have a setting twice, in its config.json and among what it logged.
    if any(run.settings[key] != run.settings[keys[0]] for key in keys[1:]):
        raise ValueError(f"In {run.name}, {name!r} could be {' or '.join(map(repr, keys))}.")
    return keys[0] if keys else None


def required(name: str, run: LoggedRun) -> object:
    """Returns the value of a setting. The error lists those that there are."""
    if (key := find(name, run)) is None:
        known = ", ".join(map(repr, run.settings)) or "none"
        raise ValueError(f"No property {name!r} in {run.name}. Its properties are: {known}.")
    return run.settings[key]


def as_text(value: object) -> str:
    """Returns a value as part of a name. 1 and 1.0 are the same setting."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def title(name: str, method: Mapping[str, object]) -> str:
    """Returns a name and settings in words: "lr=0.001" for a number, but just "ppo" for a name."""
    words = [
        str(v) if k == PATH or (isinstance(v, str) and v[:1].isalpha()) else f"{k}={as_text(v)}"
        for k, v in method.items()
    ]
    return f"{name} {' '.join(words)}".strip() if words else name


def sort_key(value: object) -> tuple[float, list[str | float]]:
    """Sorts numbers by their size, and after them text, with "seed2" before "seed10"."""
    return (
        (value, [])
        if isinstance(value, int | float)
        else (math.inf, storage.natural_key(str(value)))
    )


def task_key(run: LoggedRun, options: ReadOptions, among: Collection[str]) -> str | None:
    """Returns the setting that names a run's task: `{task}`, `task_by`, or a usual one `among`."""
    if "task" in run.fields:
        return "task"
    if options.task_by:
        return find(options.task_by, run)
    usual = (name for name in names.TASK_COLUMNS if not is_among(name, options.group_by))
    return next(filter(None, (find_key(name, among) for name in usual)), None)


def _tasks(runs: Sequence[LoggedRun], options: ReadOptions) -> list[dict[str, str]]:
    keys = [task_key(run, options, run.settings) for run in runs]
    tasks = [{k: as_text(run.settings[k])} if k else {} for k, run in zip(keys, runs, strict=True)]
    is_given = options.task_by or any("task" in run.fields for run in runs)
    are_several = len({canonical(name) for task in tasks for name in task.values()}) > 1
    return tasks if is_given or are_several else [{} for _ in runs]


def _methods(
    runs: Sequence[LoggedRun],
    tasks: Sequence[dict[str, str]],
    by: Sequence[str],
    options: ReadOptions,
    keys: Sequence[str],
) -> list[dict[str, object]]:
    """Splits the runs by one setting after another, until `compare` would take them for seeds."""
    methods = [{key: required(key, run) for key in by} for run in runs]
    used = [*keys, *(key for task in tasks for key in task)]
    while True:
        groups = collections.defaultdict(list)
        for run, method, task in zip(runs, methods, tasks, strict=True):
            groups[tuple(map(as_text, [*task.values(), "", *method.values()]))].append(run)
        found = (first_difference(own, options, used) for own in groups.values())
        if (key := next((key for key in found if key is not None), None)) is None:
            break
        used.append(key)
        having = {
            i: run
            for i, run in enumerate(runs)
            if key in run.settings or key in run.constant_numbers
        }
        values = [
            r.settings[key] if key in r.settings else r.constant_numbers[key][0]
            for r in having.values()
        ]
        for index, value in zip(having, _rounded(values), strict=True):
            methods[index][key] = value
        methods = [method or {key: None} for method in methods]
    if by or options.repeats == "seeds":
        return methods
    short = {path: name for name, path in short_names([r.source.name for r in runs]).items()}
    stems = {
        id(r): _stem(short[r.source.name], r, task) for r, task in zip(runs, tasks, strict=True)
    }
    if all(_are_seeds(own, [stems[id(run)] for run in own], options) for own in groups.values()):
        return methods
    return [{PATH: stems[id(run)]} | method for run, method in zip(runs, methods, strict=True)]


def _rounded(values: list[object]) -> Sequence[object]:
    """Shortens the numbers that a search has drawn, unless two would then look the same."""
    short = [float(f"{v:.4g}") if isinstance(v, float) and v % 1 else v for v in values]
    is_long = any(len(as_text(value)) > 12 for value in values)
    stay_apart = len(set(map(as_text, short))) == len(set(map(as_text, values)))
    return short if is_long and stay_apart else values


def _are_seeds(runs: Sequence[LoggedRun], stems: Sequence[str], options: ReadOptions) -> bool:
    """Whether the paths of runs with the same settings differ only in a seed or an id.

    Beside a seed for each run, a number in a path or a name that only one has is likely an id.
    """
    seeds = {str([v for k, v in run.settings.items() if _is_seed(k, options)]) for run in runs}
    if len(seeds) < len(runs):
        return len(set(stems)) == 1
    words = collections.Counter(re.sub(r"\d", "", stem) for stem in stems)
    return len(words) == 1 or min(words.values()) == 1


def _stem(path: str, run: LoggedRun, task: Mapping[str, str]) -> str:
    """Returns a path without its seed and its task: "ppo" for "ppo/Pong/seed0.csv"."""
    stem = re.sub(r"(\.[a-z]+)+$", "", path.replace(os.sep, "/"))
    stem, has_seed = names.NAMED_SEED.subn("", stem)
    if not has_seed:  # Runs with properties would differ in them if the last number were a setting.
        stem = re.sub(r"\d+$" if run.properties else r"(?<![^/])\d+$", "", stem)
    for name in task.values():
        stem = stem.replace(name, "")
    return re.sub(r"[-_/]*/[-_/]*", "/", stem).strip("-_/") or "."
