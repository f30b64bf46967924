"""A run's settings: what was logged as properties, and its config.json or the like."""

import collections
import contextlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tfmetrics_logs.files import printable
from tfmetrics_logs.files.labels import leaves
from tfmetrics_logs.read import folder
from tfmetrics_logs.read.layouts.monitor import env_id
from tfmetrics_logs.read.parsers.events import EventLog
from tfmetrics_logs.read.parsers.growing import GrowingFile
from tfmetrics_logs.read.table import Table

Logged = dict[tuple[str, str], Any]  # By category and key.


def logged_properties(tables: Sequence[Table], events: Sequence[tuple[EventLog, str]]) -> Logged:
    """Returns those of some tables, and of each `(event file, category)`."""
    logged = {key: value for table in tables for key, value in table.properties.items()}
    if len(games := set(filter(None, map(env_id, tables)))) == 1:
        logged["", "env_id"] = games.pop()
    return logged | {(c, key): value for log, c in events for key, value in log.properties.items()}


def read_properties(
    path: Path, logged: Logged, events_are_unread: bool, unread: dict[str, str]
) -> dict[str, Any]:
    """Returns a flat dict, in which `logged` overrides the files in the folder of `path`.

    A faulty file is skipped with a warning, which is also added to `unread` under its name.
    """
    found: dict[str, Any] = {}
    for name in folder.SETTINGS_FILES:
        found |= _flat(_settings((path if path.is_dir() else path.parent) / name, unread))
    for file in folder.mlflow_files(path, "params"):
        name = file.relative_to(path / "params").as_posix()
        found[name] = file.read_text("utf-8", "replace")
        with contextlib.suppress(ValueError, RecursionError):
            found[name] = json.loads(found[name])
    if path.is_dir() and events_are_unread and not logged:  # Our CSV holds no properties.
        events = [EventLog(GrowingFile(file, file.name)) for file in folder.event_files(path)]
        for log in events:
            log.update(final=False)
        logged = logged_properties([], [(e, folder.category_of(e.file.path, path)) for e in events])
    versions: dict[str, dict[str, Any]] = collections.defaultdict(dict)
    for (category, key), value in logged.items():
        versions[key][category] = value
    for key, by_category in versions.items():
        first, *others = by_category.values()
        if all(other == first for other in others):
            found |= _flat({key: first})
        else:
            found |= _flat({f"{c}/{key}" if c else key: v for c, v in by_category.items()})
    return found


def _settings(path: Path, unread: dict[str, str]) -> dict[str, Any]:
    try:
        content = b"".join(GrowingFile(path, path.name).new_bytes()) if path.is_file() else "{}"
        if not isinstance(settings := json.loads(content), dict):
            raise ValueError(f"found a {type(settings).__name__}")
    except (ValueError, RecursionError) as error:
        place = f"{path.parent.name}/{path.name}"
        unread[path.name] = f"{place} gives no properties: it is no valid JSON object ({error})."
        printable.warn(unread[path.name])
        return {}
    return settings


def _flat(tree: dict[str, Any]) -> dict[str, Any]:
    return {"/".join(path): value for path, value in leaves(tree)}
