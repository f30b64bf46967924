"""Turns a sweep into methods, by the runs' properties."""

import collections
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

from tfmetrics_logs.files import printable
from tfmetrics_logs.read.series import find_key

Properties = Mapping[str, Any]


def find(name: str, known: Properties, run: str) -> str | None:
    """Returns the property that `name` means: all of its key, or the last part of only one."""
    if (key := find_key(name, known)) is not None:
        return key
    keys = [key for key in known if key.endswith((f"/{name}", f".{name}"))]
    if len(keys) > 1:
        raise ValueError(f"In {run}, {name!r} could be {' or '.join(map(repr, keys))}.")
    return keys[0] if keys else None


def required(name: str, known: Properties, run: str) -> Any:
    """Returns the value of a property. The error lists those that there are."""
    if (key := find(name, known, run)) is None:
        listed = ", ".join(map(repr, known)) or "none"
        raise ValueError(
            f"No property {name!r} in {run}. Its properties are: {listed}. "
            "A table's columns become properties with split_by."
        )
    return known[key]


def text(value: Any) -> str:
    """Returns a value as part of a name. 1 and 1.0 are the same setting."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def group(
    runs: Mapping[str, Sequence[tuple[str, Properties]]], by: Sequence[str]
) -> dict[str, dict[str, list[int]]]:
    """Sorts each name's `(run, properties)` into methods, and returns their indices.

    A name none of whose runs has a property, such as a baseline beside a sweep, is not split by it.
    """
    applied = {
        name: [
            key for key in by if not name or any(find(key, known, run) for run, known in of_name)
        ]
        for name, of_name in runs.items()
    }
    for key in by:
        if not any(key in keys for keys in applied.values()):
            run, known = next(iter(runs.values()))[0]
            required(key, known, run)
    groups: dict[str, dict[str, list[int]]] = {}
    for name, keys in applied.items():
        settings = [[required(key, known, run) for key in keys] for run, known in runs[name]]
        groups[name] = collections.defaultdict(list)
        for index in sorted(range(len(settings)), key=lambda i: [*map(_order, settings[i])]):
            words = map(_word, keys, settings[index])
            groups[name][f"{name} {' '.join(words)}".strip() if keys else name].append(index)
    return groups


def warn_if_mixed(method: str, runs: Sequence[tuple[str, Properties]]) -> None:
    """Warns where the `(task, properties)` of a method look like several settings, not seeds."""
    values = collections.defaultdict(list)
    for task, known in runs:
        for key, value in known.items():
            values[key, task].append(text(value))
    seeds = [(task, seen) for (key, task), seen in values.items() if "seed" in key.lower()]
    reseeded = {task for task, seen in seeds if len(set(seen)) > 1}
    one_seed = {task for task, seen in seeds if seen[0] != "None"} - reseeded
    # What is different in every run, such as a folder or a date, is no setting, unless the seed is
    # the same in all of them.
    mixed = {
        key: None
        for (key, task), seen in values.items()
        if 1 < len(set(seen)) < len(seen) + (task in one_seed)
    }
    if settings := [key for key in mixed if "seed" not in key.lower()]:
        printable.warn(
            f"The runs of {method} count as seeds, but differ in {', '.join(map(repr, settings))}. "
            "If that is a setting, add it to group_by; if it is the task, give it as task_by.",
            stacklevel=5,
        )


def _word(key: str, value: Any) -> str:
    """Returns "lr=0.001" for a number, but just "ppo" for a name."""
    return value if isinstance(value, str) and value[:1].isalpha() else f"{key}={text(value)}"


def _order(value: Any) -> tuple[bool, Any]:
    return (False, value) if isinstance(value, numbers.Real) else (True, str(value))
