"""What a run's files hold besides series: settings, and columns that gave no series."""

import collections
import contextlib
import functools
import json
from collections.abc import Sequence
from pathlib import Path

from tfmetrics_logs.files import printable
from tfmetrics_logs.files.labels import leaves
from tfmetrics_logs.read import folder
from tfmetrics_logs.read.layouts.monitor import env_id
from tfmetrics_logs.read.parsers.events import EventLog
from tfmetrics_logs.read.parsers.growing import Log
from tfmetrics_logs.read.status import status_of
from tfmetrics_logs.read.table import Reading, Table


class Source:
    """What the runs of one file or folder share.

    Attributes:
        unread: For each column or file of settings that was skipped with a warning, the reason.
        declared: The keys that its tables name, even if they have no values.
        status: The content of its status.json, or {}.
    """

    def __init__(self, name: str, path: Path, logs: Sequence[Log], unread: dict[str, str]) -> None:
        self.name, self._path, tables = name, path.absolute(), [log.table for log in logs]
        self.unread = unread | {key: why for table in tables for key, why in table.unread.items()}
        self.declared = [n for t in tables for n in (*t.metrics, *t.numbers) if n not in t.texts]
        self.status = status_of(str(path))
        self._logged = _logged(logs, path)
        self._has_events = any(isinstance(log, EventLog) for log in logs)

    @functools.cached_property
    def settings(self) -> dict[str, object]:
        """A flat dict, in which logged properties override config.json and the like."""
        path, logged, found = self._path, self._logged, dict[str, object]()
        for name in folder.SETTINGS_FILES:
            if (file := (path if path.is_dir() else path.parent) / name).is_file():
                found |= flat(self._read_settings(file))
        for file in folder.mlflow_files(path, "params"):
            name = file.relative_to(path / "params").as_posix()
            found[name] = text = file.read_text("utf-8", "replace")
            with contextlib.suppress(ValueError, RecursionError):
                found[name] = json.loads(text)
        if path.is_dir() and not self._has_events and not logged:  # Our CSV holds no properties.
            events = [EventLog(p, Table(p.name, Reading())) for p in folder.event_files(path)]
            logged = _logged([log for log in events if log.update(final=False)], path)
        for key, by_category in logged.items():
            first, *others = by_category.values()
            if all(other == first for other in others):
                found |= flat({key: first})
            else:
                found |= flat({f"{c}/{key}" if c else key: v for c, v in by_category.items()})
        return found

    def _read_settings(self, path: Path) -> dict[str, object]:
        try:
            content = b"".join(Log(path, Table(path.name, Reading())).new_bytes())
            if isinstance(settings := json.loads(content), dict):
                return settings
            raise ValueError(f"found a {type(settings).__name__}")
        except (ValueError, RecursionError) as error:
            fault = f"gives no properties: it is no valid JSON object ({error})."
            self.unread[path.name] = f"{path.parent.name}/{path.name} {fault}"
            printable.warn(self.unread[path.name])
            return {}


def _logged(logs: Sequence[Log], root: Path) -> dict[str, dict[str, object]]:
    """Returns the properties in the logs at `root`, by key and category."""
    logged: dict[str, dict[str, object]] = collections.defaultdict(dict)
    for log in logs:
        for category, labels in log.table.properties.items():
            for key, value in labels.values.items():
                logged[key][category or folder.category_of(log.path, root)] = value
    if len(games := {env_id(log.table) for log in logs} - {""}) == 1:
        logged["env_id"][""] = games.pop()
    return logged


def flat(tree: object) -> dict[str, object]:
    """Returns nested settings under keys such as "model/layers"."""
    return {"/".join(path): value for path, value in leaves(tree, keep_empty=True)}
