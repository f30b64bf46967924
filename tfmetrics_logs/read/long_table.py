"""The long table that every file becomes: labels, key, step and value.

It is kept in blocks of rows that share their labels and key, so that the keys of a wide file can
share one array of steps.
"""

import collections
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from tfmetrics_logs.read import splitting
from tfmetrics_logs.read.layouts import monitor, ours, scalars, wandb
from tfmetrics_logs.read.layouts.rows import against
from tfmetrics_logs.read.parsers.events import EventLog
from tfmetrics_logs.read.series import Series
from tfmetrics_logs.read.table import Table

# By a table's kind. Each gives series on the log's own steps.
_LAYOUTS = {
    "reports": ours.report_series,
    "episodes": ours.episode_series,
    "monitor": lambda table: monitor.monitor_series([table]),
}
MAIN, EXTRA, EVENTS = range(3)


class Block(NamedTuple):
    """The values of one key of one run."""

    source: str  # The file's name, or the kind of several merged files.
    rank: int  # Of different series with one key, that of the lowest rank keeps the plain name.
    category: str
    key: str
    series: Series
    labels: tuple[tuple[str, Any], ...] = ()  # The columns that tell its run apart, and its values.
    constants: Mapping[str, Any] = {}  # The other labels that it has.
    steady: Mapping[str, tuple[float, int]] = {}


def of_tables(
    tables: Sequence[tuple[Table, str, int]], step_key: str | None, split: splitting.Split | None
) -> Iterator[Block]:
    """Yields the blocks of each `(table, source, rank)`. Without `split`, a key is one block."""
    monitors = [table for table, _, _ in tables if table.kind == "monitor"]
    workers = _worker_logs(tables)
    merged = [table for group in (monitors, workers) if len(group) > 1 for table in group]
    for table, source, rank in (entry for entry in tables if entry[0] not in merged):
        for metric, labels, constants, steady, part in splitting.parts(table, step_key, split):
            if layout := _LAYOUTS.get(table.kind):
                found = against(layout(part), step_key)
            else:
                found = wandb.exported_series(part, step_key)
            if metric is not None:
                keys = [k for (_, k), s in found.items() if not (s.is_axis or table.is_label(k))]
                plain = keys[0] if len(keys) == 1 else table.find("value")
                found = {
                    ("", metric if k == plain else f"{metric}/{k}"): found["", k] for k in keys
                }
            yield from (
                Block(source, rank, *k, s, labels, constants, steady) for k, s in found.items()
            )
    for source, group, merge in [
        ("monitor", monitors, monitor.monitor_series),
        ("episodes", workers, ours.worker_series),
    ]:
        if len(group) > 1:
            found = against(merge(group), step_key)
            yield from (Block(source, MAIN, *name, series) for name, series in found.items())


def _worker_logs(tables: Sequence[tuple[Table, str, int]]) -> list[Table]:
    """Returns episodes.csv, episodes-1.csv and so on, which `Run` writes on several workers."""
    logs = {name: log for log, name, _ in tables if log.kind == "episodes" or not log.columns}
    names = (f"episodes-{index}.csv" if index else "episodes.csv" for index in itertools.count())
    return [logs[name] for name in itertools.takewhile(logs.__contains__, names)]


def of_events(logs: Sequence[tuple[EventLog, str]], step_key: str | None) -> Iterator[Block]:
    """Yields the blocks of each `(event file, category)`, which come oldest first."""
    by_category = collections.defaultdict(list)
    for log, category in logs:
        by_category[category].append(log)
    for category in sorted(by_category):
        found = against(scalars.event_series(by_category[category], category), step_key)
        yield from (Block("events", EVENTS, *name, series) for name, series in found.items())
