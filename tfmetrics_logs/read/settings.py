"""Which settings tell runs apart, and so which runs are seeds of one method on one task."""

import collections
import numbers
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from tfmetrics_logs.read import names
from tfmetrics_logs.read.folder import SETTINGS_FILES
from tfmetrics_logs.read.patterns import short_names
from tfmetrics_logs.read.run import Run
from tfmetrics_logs.read.series import canonical, find_key, is_among
from tfmetrics_logs.read.table import Reading

PATH = "path"  # The setting of runs that only their paths tell apart.
_SEED_KEY = re.compile(r"(?i)seed(?!.?(step|frame|episode))")  # `seed_steps` is a warm-up.


class Place(NamedTuple):
    """Where a run belongs. Runs with equal places are seeds."""

    name: str  # The one that the user gave its path, or "".
    method: dict[str, Any]
    task: dict[str, str]  # The setting that names its task, if the runs have several.

    @property
    def title(self) -> str:
        """The method's name, such as "ppo lr=0.001"."""
        return title(self.name, self.method) or "all runs"


def places(
    named: Mapping[str, Sequence[Run]], reading: Reading, keys: Sequence[str] = ()
) -> Iterator[tuple[Run, Place]]:
    """Yields each run's place. Its method is told by `group_by`, and by all else that differs.

    `keys` are results, and so no settings.
    """
    grouped = grouping_keys(named, reading.group_by)
    if reading.task_by:
        grouping_keys(named, [reading.task_by])
    for name, runs in named.items():
        tasks = _tasks(runs, reading)
        methods = _methods(runs, tasks, grouped[name], reading, keys)
        for run, method, task in zip(runs, methods, tasks, strict=True):
            yield run, Place(name, method, task)


def grouping_keys(named: Mapping[str, Sequence[Run]], by: Sequence[str]) -> dict[str, list[str]]:
    """Returns those of `by` that apply to each name: a baseline beside a sweep may lack them."""
    applied = {n: [k for k in by if any(find(k, run) for run in own)] for n, own in named.items()}
    unsplit = (run for name in named if len(applied[name]) < len(by) for run in named[name])
    for run in unsplit:
        if faults := [why for file, why in run.source.unread.items() if file in SETTINGS_FILES]:
            raise ValueError(f"Cannot group {run.name}. {faults[0]} Correct the file.")
    for key in by:
        if not any(key in keys for keys in applied.values()):
            required(key, next(run for own in named.values() for run in own))
    return applied


def differences(
    runs: Sequence[Run], reading: Reading, keys: Sequence[str]
) -> Iterator[tuple[str, bool]]:
    """Yields what keeps runs from being seeds of one method, and whether it is a table's label."""
    if len(runs) < 2:
        return
    values = collections.defaultdict(list)
    for run in runs:
        for key, value in run.settings.items():
            values[key].append(canonical(text(value)) if key in run.columns else value)
    seeds = [set(map(text, seen)) for key, seen in values.items() if _SEED_KEY.search(key)]
    has_one_seed = bool(seeds) and all(len(seen) == 1 for seen in seeds) and seeds != [{"None"}]
    harmless = [*keys, reading.step_key or ""]
    # A run that ended early may not have got as far as to log a setting.
    whole = [r for r in runs if r.properties and r.source.status.get("state") in (None, "finished")]
    for key, seen in values.items():
        count = len(set(map(text, seen)))
        # A baseline may lack the switch that its rivals set. What a resume changed is no such case.
        is_lacking = " after step " not in key and any(key not in run.settings for run in whole)
        if (count == 1 and not is_lacking) or _is_seed(key, reading) or is_among(key, harmless):
            continue
        names_methods = is_among(key, names.METHOD_COLUMNS) and key in runs[0].columns
        is_label = names_methods or any(key in run.labels for run in runs)
        # An id counts only if runs share it, or if nothing else could have made them differ.
        is_setting = count < len(seen) or has_one_seed or not names.is_run_id(key, seen)
        if is_label or (is_setting and reading.repeats != "seeds"):
            yield key, is_label
    # A column of numbers is a setting if no run changes it, and each value fills several rows.
    for key in runs[0].steady if reading.repeats not in ("seeds", "pool") else ():
        if all(key in run.steady for run in runs) and not is_among(key, harmless):
            rows: collections.Counter[float] = collections.Counter()
            for value, row_count in (run.steady[key] for run in runs):
                rows[value] += row_count
            if len(rows) > 1 and min(rows.values()) > 1 and not _is_seed(key, reading):
                yield key, False


def _is_seed(key: str, reading: Reading) -> bool:
    return bool(_SEED_KEY.search(key)) or is_among(key, [*names.SEED_COLUMNS, *reading.split_by])


def find(name: str, run: Run) -> str | None:
    """Returns the setting that `name` means: all of its key, or the last part of it."""
    if (key := find_key(name, run.settings)) is not None:
        return key
    keys = [key for key in run.settings if key.endswith((f"/{name}", f".{name}"))]
    # A run may have a setting twice, in its config.json and among what it logged.
    if any(run.settings[key] != run.settings[keys[0]] for key in keys[1:]):
        raise ValueError(f"In {run.name}, {name!r} could be {' or '.join(map(repr, keys))}.")
    return keys[0] if keys else None


def required(name: str, run: Run) -> Any:
    """Returns the value of a setting. The error lists those that there are."""
    if (key := find(name, run)) is None:
        known = ", ".join(map(repr, run.settings)) or "none"
        raise ValueError(f"No property {name!r} in {run.name}. Its properties are: {known}.")
    return run.settings[key]


def text(value: Any) -> str:
    """Returns a value as part of a name. 1 and 1.0 are the same setting."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def title(name: str, method: Mapping[str, Any]) -> str:
    """Returns a name and settings in words: "lr=0.001" for a number, but just "ppo" for a name."""
    words = [
        v if k == PATH or (isinstance(v, str) and v[:1].isalpha()) else f"{k}={text(v)}"
        for k, v in method.items()
    ]
    return f"{name} {' '.join(words)}".strip() if words else name


def order(method: Mapping[str, Any]) -> list[tuple[bool, Any]]:
    """A key that sorts methods by their values, numbers first."""
    return [(False, v) if isinstance(v, numbers.Real) else (True, str(v)) for v in method.values()]


def _tasks(runs: Sequence[Run], reading: Reading) -> list[dict[str, str]]:
    usual = [name for name in names.TASK_COLUMNS if not is_among(name, reading.group_by)]
    tasks = []
    for run in runs:
        known = (find_key(name, run.settings) for name in usual)
        key = find(reading.task_by, run) if reading.task_by else next(filter(None, known), None)
        key = "task" if "task" in run.fields else key
        tasks.append({key: text(run.settings[key])} if key else {})
    is_given = reading.task_by or any("task" in run.fields for run in runs)
    are_several = len({canonical(name) for task in tasks for name in task.values()}) > 1
    return tasks if is_given or are_several else [{} for _ in runs]


def _methods(
    runs: Sequence[Run],
    tasks: Sequence[dict[str, str]],
    by: Sequence[str],
    reading: Reading,
    keys: Sequence[str],
) -> list[dict[str, Any]]:
    """Splits the runs by one setting after another, until `compare` would take them for seeds."""
    methods = [{key: required(key, run) for key in by} for run in runs]
    used = [*keys, *(key for task in tasks for key in task)]
    while True:
        groups = collections.defaultdict(list)
        for run, method, task in zip(runs, methods, tasks, strict=True):
            groups[tuple(map(text, [*task.values(), "", *method.values()]))].append(run)
        found = (differences(own, reading, used) for own in groups.values())
        if (key := next((key for own in found for key, _ in own), None)) is None:
            break
        used.append(key)
        having = {i: run for i, run in enumerate(runs) if key in run.settings or key in run.steady}
        values = [
            r.settings[key] if key in r.settings else r.steady[key][0] for r in having.values()
        ]
        for index, value in zip(having, _rounded(values), strict=True):
            methods[index][key] = value
        methods = [method or {key: None} for method in methods]
    if by or reading.repeats == "seeds":
        return methods
    short = {path: name for name, path in short_names([r.source.name for r in runs]).items()}
    stems = {
        id(r): _stem(short[r.source.name], r, task) for r, task in zip(runs, tasks, strict=True)
    }
    if all(_are_seeds(own, [stems[id(run)] for run in own], reading) for own in groups.values()):
        return methods
    return [{PATH: stems[id(run)]} | method for run, method in zip(runs, methods, strict=True)]


def _rounded(values: list[Any]) -> list[Any]:
    """Shortens the numbers that a search has drawn, unless two would then look the same."""
    short = [float(f"{v:.4g}") if isinstance(v, float) and v % 1 else v for v in values]
    is_long = any(len(text(value)) > 12 for value in values)
    stay_apart = len(set(map(text, short))) == len(set(map(text, values)))
    return short if is_long and stay_apart else values


def _are_seeds(runs: Sequence[Run], stems: Sequence[str], reading: Reading) -> bool:
    """Whether the paths of runs with the same settings fail to tell them apart.

    Beside a seed for each run, a number in a path or a name that only one has is likely an id.
    """
    seeds = {str([v for k, v in run.settings.items() if _is_seed(k, reading)]) for run in runs}
    if len(seeds) < len(runs):
        return len(set(stems)) == 1
    words = collections.Counter(re.sub(r"\d", "", stem) for stem in stems)
    return len(words) == 1 or min(words.values()) == 1


def _stem(path: str, run: Run, task: Mapping[str, str]) -> str:
    """Returns a path without its seed and its task: "ppo" for "ppo/Pong/seed0.csv"."""
    stem, has_seed = names.NAMED_SEED.subn(
        "", re.sub(r"(\.[a-z]+)+$", "", path.replace(os.sep, "/"))
    )
    if not has_seed:  # Runs with properties would differ in them if the last number were a setting.
        stem = re.sub(r"\d+$" if run.properties else r"(?<![^/])\d+$", "", stem)
    for name in task.values():
        stem = stem.replace(name, "")
    return re.sub(r"[-_/]*/[-_/]*", "/", stem).strip("-_/") or "."
