"""A run's settings: what was logged as properties, and its config.json or the like."""

import collections
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tfmetrics_logs.files import printable
from tfmetrics_logs.files.labels import leaves
from tfmetrics_logs.read import folder
from tfmetrics_logs.read.parsers.events import EventLog
from tfmetrics_logs.read.parsers.files import MAX_RECORD_BYTES, first_bytes

Logged = Mapping[tuple[str, str], Any]  # By category and key.


def read_properties(path: Path, logged: Logged, search_events: bool) -> dict[str, Any]:
    """Returns a flat dict, in which `logged` overrides the files in the folder of `path`.

    `search_events` is for a folder whose reports are CSV, which holds no properties.
    """
    found: dict[str, Any] = {}
    for name in folder.SETTINGS_FILES:
        found |= _flat(_settings((path if path.is_dir() else path.parent) / name))
    for event_file in folder.event_files(path) if search_events else ():
        log = EventLog(event_file)
        log.update(final=False)
        category = folder.category_of(event_file, path)
        logged = {**logged, **{(category, key): value for key, value in log.properties.items()}}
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


def _settings(path: Path) -> dict[str, Any]:
    try:
        settings = json.loads(first_bytes(path, MAX_RECORD_BYTES)) if path.is_file() else {}
        if not isinstance(settings, dict):
            raise ValueError("it is not an object")
    except (ValueError, RecursionError) as error:
        printable.warn(f"{path} gives no properties, for want of valid JSON: {error}", stacklevel=2)
        return {}
    return settings


def _flat(tree: dict[str, Any]) -> dict[str, Any]:
    return {"/".join(path): value for path, value in leaves(tree)}
