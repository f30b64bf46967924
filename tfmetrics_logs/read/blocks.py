"""Turns a run's tables into blocks: the values of one key of one run, with that run's labels."""

import itertools
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from tfmetrics_logs.files.log_format import SEED, unescape_cell
from tfmetrics_logs.read import folder, splitting
from tfmetrics_logs.read.layouts import foreign, merged, ours
from tfmetrics_logs.read.layouts.rows import with_step_key
from tfmetrics_logs.read.parsers.events import EventParser
from tfmetrics_logs.read.parsers.growing import LogParser
from tfmetrics_logs.read.series import Categorized, LoggedSeries
from tfmetrics_logs.read.table import LogTable

# By a table's kind. Each gives series on the log's own steps.
_LAYOUTS = {
    "reports": ours.report_series,
    "episodes": ours.episode_series,
    "monitor": lambda table: merged.monitor_series([table]),
}
_MAIN, _OPTIONAL, _EVENTS = range(3)


class Block(NamedTuple):
    """The values of one key of one run."""

    source: str  # The file's name, or the kind of several merged files.
    rank: int  # Of different series with one key, that of the lowest rank keeps the plain name.
    category: str
    key: str
    series: LoggedSeries
    part: splitting.Part | None = None  # It has the labels. Merged files have none.


def read_blocks(
    root: Path, logs: Sequence[LogParser], optional: Collection[Path]
) -> Iterator[Block]:
    """Yields the blocks of the logs at `root`, whose event files are oldest first."""
    seeded = _logs_of_seeds(logs)
    shared, seeds = list(_blocks(root, [log for log in logs if log not in seeded], optional)), {}
    for log in seeded:
        for seed, table in ours.seed_tables(log.table):
            part = seeds[seed] = splitting.Part(table, labels=((SEED, seed),))
            for name, series in _series_of(part).items():
                yield Block(log.path.name, _MAIN, *name, series, part)
    # A second log of the same reports has only the means.
    own = {unescape_cell(key) for log in seeded for key in log.table.seeds}
    shared = [block for block in shared if block.key not in own]
    for part in seeds.values():
        yield from (block._replace(rank=_OPTIONAL, part=part) for block in shared)
    if not seeds:
        yield from shared


def _logs_of_seeds(logs: Sequence[LogParser]) -> list[LogParser]:
    """Returns the reports of many seeds, and the episodes that go with them."""
    if not all(log.table.options.splits and log.table.options.splits_seeds for log in logs):
        return []
    reports = [log for log in logs if log.table.seeds]
    episodes = [
        log
        for log in logs
        if log.table.kind == "episodes" and not ours.has_gap(log.table)
        if len(log.table.column(SEED)) and (reports or len(logs) == 1)
    ]
    return reports + episodes


def _blocks(root: Path, logs: Sequence[LogParser], optional: Collection[Path]) -> Iterator[Block]:
    def blocks_of(source: str, rank: int, found: Categorized) -> Iterator[Block]:
        for name, series in with_step_key(found, logs[0].table.options.step_key).items():
            yield Block(source, rank, *name, series)

    tables = {log.path: log.table for log in logs if not isinstance(log, EventParser)}
    monitors = [table for table in tables.values() if table.kind == "monitor"]
    workers = _worker_logs(tables)
    for path, table in tables.items():
        if not any(table in group and group[1:] for group in (monitors, workers)):
            rank = _OPTIONAL if path in optional else _MAIN
            for part in splitting.parts(table):
                for name, series in _series_of(part).items():
                    yield Block(path.name, rank, *name, series, part)
    if monitors[1:]:
        yield from blocks_of("monitor", _MAIN, merged.monitor_series(monitors))
    if workers[1:] and not any(map(ours.has_gap, workers)):
        yield from blocks_of("episodes", _MAIN, ours.worker_series(workers))
    events = {e: folder.category_of(e.path, root) for e in logs if isinstance(e, EventParser)}
    for category in sorted(set(events.values())):
        own = [log for log in events if events[log] == category]
        yield from blocks_of("events", _EVENTS, merged.event_series(own, category))


def _series_of(part: splitting.Part) -> Categorized:
    table, metric = part.table, part.metric
    if layout := _LAYOUTS.get(table.kind):
        return with_step_key(layout(table), table.options.step_key)
    found = foreign.foreign_series(table)
    if metric is None:
        return found
    keys = [k for (_, k), series in found.items() if not (series.is_axis or table.is_label(k))]
    plain = keys[0] if len(keys) == 1 else table.find("value")
    return {("", metric if key == plain else f"{metric}/{key}"): found["", key] for key in keys}


def _worker_logs(tables: dict[Path, LogTable]) -> list[LogTable]:
    """Returns episodes.csv, episodes-1.csv and so on, which `Run` writes on several workers."""
    logs = {p.name: log for p, log in tables.items() if log.kind == "episodes" or not log.numbers}
    names = (f"episodes-{index}.csv" if index else "episodes.csv" for index in itertools.count())
    return [logs[name] for name in itertools.takewhile(logs.__contains__, names)]
