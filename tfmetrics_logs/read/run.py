"""A run: the series and the properties that its logs give together."""

import collections
import functools
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from tfmetrics_logs.files import printable
from tfmetrics_logs.read import folder
from tfmetrics_logs.read.layouts import monitor, ours, rows, scalars, wandb
from tfmetrics_logs.read.naming import Source, categories_of, name_series
from tfmetrics_logs.read.parsers.events import EventLog
from tfmetrics_logs.read.parsers.table import Table
from tfmetrics_logs.read.properties import read_properties
from tfmetrics_logs.read.series import Categorized, Series, find_key


class Run(dict[str, Series]):
    """A run's series by key. If it has several `categories`, a key is `<category>/<key>`."""

    def __init__(self, sources: Sequence[Source], settings: "functools.partial[Any]") -> None:
        super().__init__(name_series(sources))
        self.categories = categories_of(sources)
        self._read_properties = settings

    @functools.cached_property
    def properties(self) -> dict[str, Any]:
        """Its settings, flat: `{"lr": 0.001, "model/layers": [64, 64]}`. Read on first use."""
        return self._read_properties()

    def keys_meant(self, key: str) -> list[str]:
        """Returns the keys that `key` stands for in a live run, which may yet gain categories."""
        spellings = [key, *(f"{category}/{key}" for category in self.categories)]
        if len(self.categories) == 1:  # Keys have no category until there are two.
            spellings.append(key.removeprefix(f"{self.categories[0]}/"))
        return [name for spelling in spellings if (name := find_key(spelling, self))]


def assemble(
    path: Path,
    tables: Sequence[Table],
    events: Sequence[EventLog] = (),
    step_key: str | None = None,
    extras: Collection[Path] = (),
) -> Run:
    """Returns the run at `path`. The `extras` among its tables only add keys that others lack."""
    logged = {key: value for table in tables for key, value in table.properties.items()}
    if len(games := set(filter(None, map(monitor.env_id, tables)))) == 1:
        logged["", "env_id"] = games.pop()
    by_category = collections.defaultdict(list)
    for log in sorted(events, key=lambda log: log.began):
        by_category[category := folder.category_of(log.file.path, path)].append(log)
        logged |= {(category, key): value for key, value in log.properties.items()}
    sources = _sources(tables, dict(sorted(by_category.items())), step_key, extras)
    search_events = path.is_dir() and not events and not logged
    settings = functools.partial(read_properties, path.absolute(), logged, search_events)
    return Run(sorted(sources, key=lambda source: source.is_extra), settings)


def has_step_key(run: Run, tables: Sequence[Table], step_key: str) -> bool:
    """Whether a column or a key of that name is there to give the steps."""
    spellings = [step_key, *(f"{category}/{step_key}" for category in run.categories)]
    in_table = any(len(table.column(step_key).values) for table in tables)
    return in_table or any(find_key(spelling, run) for spelling in spellings)


def _sources(
    tables: Sequence[Table],
    events: Mapping[str, Sequence[EventLog]],
    step_key: str | None,
    extras: Collection[Path],
) -> Iterator[Source]:
    for table in tables:
        if table.kind in ("reports", "episodes"):
            read = ours.report_series if table.kind == "reports" else ours.episode_series
            yield Source(table.path.name, _against(read(table), step_key))
        elif table.kind != "monitor":
            is_extra = table.path in extras
            try:
                yield Source(table.path.name, wandb.series_by_category(table, step_key), is_extra)
            except ValueError as error:
                if not is_extra:  # An extra is taken for a log only by its name or its first line.
                    raise
                printable.warn(f"Skipped {error}", stacklevel=2)
    if monitors := [table for table in tables if table.kind == "monitor"]:
        yield Source("monitor", _against(monitor.monitor_series(monitors), step_key))
    for category, logs in events.items():
        yield Source("events", _against(scalars.event_series(logs, category), step_key))


def _against(found: Categorized, step_key: str | None) -> Categorized:
    """Replaces a log's own steps with the values of `step_key`, in the categories that have it."""
    found = dict(found)
    for category in dict.fromkeys(category for category, _ in found) if step_key else ():
        own = {key: series for (c, key), series in found.items() if c == category}
        if (key := find_key(step_key or "", own)) and "steps" in own[key].axes:
            found |= {(category, k): s for k, s in rows.with_axis(own, "steps", own[key]).items()}
    return found
