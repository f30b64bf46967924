"""Turns a sweep into methods, by the runs' properties, and keeps different settings apart."""

import collections
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

from tfmetrics_logs.compare.tasks import Found
from tfmetrics_logs.read import names
from tfmetrics_logs.read.folder import SETTINGS_FILES
from tfmetrics_logs.read.run import Run
from tfmetrics_logs.read.series import canonical, find_key, is_among

_IF_A_LABEL = "Give it as --split_by if it names seeds, or --repeats pool to ignore it."


def find(name: str, run: Run) -> str | None:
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
    if (key := find(name, run)) is None:
        known = ", ".join(map(repr, run.properties)) or "none"
        raise ValueError(f"No property {name!r} in {run.name}. Its properties are: {known}.")
    return run.properties[key]


def text(value: Any) -> str:
    """Returns a value as part of a name. 1 and 1.0 are the same setting."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def group(found: Found, by: Sequence[str]) -> dict[tuple[str, str], dict[str, list[Run]]]:
    """Returns the runs of each task, by the name of their glob and the name of their method.

    A name none of whose runs has a property, such as a baseline beside a sweep, is not split by it.
    """
    applied = {
        name: [key for key in by if not name or any(find(key, run) for _, run in own)]
        for name, own in found.items()
    }
    unsplit = (run for name in found if len(applied[name]) < len(by) for _, run in found[name])
    for run in unsplit:
        if faults := [run.unread[file] for file in SETTINGS_FILES if file in run.unread]:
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


def refuse_mixed(
    method: str,
    by_task: Mapping[str, Sequence[Run]],
    split_by: Sequence[str],
    is_sweep: bool,
    repeats: str | None,
) -> None:
    """Refuses to pool runs as seeds if they differ in a label or, in a sweep, in a setting."""
    for runs in by_task.values():
        values = collections.defaultdict(list)
        for run in runs:
            for key, value in (run.properties if is_sweep else run.columns).items():
                values[key].append(canonical(text(value)) if key in run.columns else text(value))
        seeds = [set(seen) for key, seen in values.items() if "seed" in key.lower()]
        has_one_seed = bool(seeds) and all(len(seen) == 1 for seen in seeds) and seeds != [{"None"}]
        for key, seen in values.items():
            if "seed" in key.lower() or is_among(key, [*names.SEED_COLUMNS, *split_by]):
                continue
            is_label = any(key in run.labels for run in runs) or (
                key in runs[0].columns and is_among(key, names.METHOD_COLUMNS)
            )
            # What differs in every run, such as a folder or a date, is no setting, unless the seed
            # is the same in all of them.
            is_setting = repeats != "seeds" and len(set(seen)) < len(seen) + has_one_seed
            if len(set(seen)) > 1 and (is_label or is_setting):
                raise ValueError(
                    f"The runs of {method} differ in {key!r}. Give --group_by {key} if it names "
                    f"methods, or --task_by {key} if it names tasks. "
                    + (_IF_A_LABEL if is_label else "If it does not matter, give --repeats seeds.")
                )


def refuse_steady(method: str, by_task: Mapping[str, Sequence[Run]], keys: Sequence[str]) -> None:
    """Refuses runs that differ in a numeric column which none of them ever changes."""
    known = [*keys, *names.RETURN_KEYS, *names.VAGUE_KEYS, *names.SEED_COLUMNS]
    known += [name for own in names.AXIS_COLUMNS.values() for name in own]
    for runs in by_task.values():
        for key in runs[0].steady:
            if (
                is_among(key, known)
                or "seed" in key.lower()
                or not all(key in r.steady for r in runs)
            ):
                continue
            values, rows = zip(*(run.steady[key] for run in runs), strict=True)
            if 1 < len(set(values)) <= sum(rows) / 2:
                raise ValueError(
                    f"The runs of {method} differ in {key!r}. Give --group_by {key} if it names "
                    f"methods, or --task_by {key} if it names tasks. If it does not matter, give --repeats seeds."
                )


def _word(key: str, value: Any) -> str:
    """Returns "lr=0.001" for a number, but just "ppo" for a name."""
    return value if isinstance(value, str) and value[:1].isalpha() else f"{key}={text(value)}"


def _order(value: Any) -> tuple[bool, Any]:
    return (False, value) if isinstance(value, numbers.Real) else (True, str(value))
