"""Series that are merged from several files: Stable-Baselines3's monitors, and event files."""

import collections
import dataclasses
import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from tfmetrics_logs.read.layouts.rows import all_lines, on_lines, with_episodes
from tfmetrics_logs.read.parsers.events import EventParser
from tfmetrics_logs.read.series import (
    Categorized,
    LoggedSeries,
    attempt_ids,
    drop_replayed,
    elapsed_seconds,
    not_abandoned,
    starts_over,
    step_decreases,
)
from tfmetrics_logs.read.table import LogTable, values_at

_RECORD = np.array([0, 0, 0, 1])


def monitor_series(tables: Sequence[LogTable]) -> Categorized:
    """Merges the monitor files of each `env_id`, which is the category if there are several."""
    games = collections.defaultdict(list)
    for table in tables:
        games[env_id(table)].append(table)
    if len(games.keys() - {""}) < 2:
        games = collections.defaultdict(list, {"": list(tables)})
    return {(game, key): s for game, own in games.items() for key, s in _merged(own).items()}


def env_id(table: LogTable) -> str:
    """Returns the environment that a monitor file names, or ""."""
    match = re.search(r'env_id\W*:\s*"+([^"]+)', table.title)
    return match[1] if match and match[1] != "None" else ""


def _merged(tables: Sequence[LogTable]) -> dict[str, LoggedSeries]:
    """Orders the episodes by time. Steps are the running sum of their lengths."""
    starts = np.array([_start_time(table) for table in tables] if len(tables) > 1 else [0.0])
    parts = collections.defaultdict(list)
    offset = 0  # The files' lines are numbered on from one another.
    for table, start in zip(tables, starts - starts.min(), strict=True):
        fixed_names = {table.find(name): name for name in "rlt"}
        columns = {fixed_names.get(key, key): c for key, c in table.numeric_columns().items()}
        if not columns:
            continue
        lines = all_lines(columns)
        elapsed = table.required("t", lines)
        # A monitor that appends to its file restarts its clock.
        restarts = np.where(np.diff(elapsed) < 0, elapsed[:-1], 0)
        times = start + elapsed + np.cumsum(np.append(0, restarts))
        for key, column in columns.items():
            values = times if key == "t" else column.values
            parts[key].append(pd.Series(values, column.index + offset))
        offset += lines[-1]
    if not parts:
        return {}
    merged = {key: pd.concat(own) if own[1:] else own[0] for key, own in parts.items()}
    order = np.argsort(merged["t"].values, kind="stable")
    episodes: pd.Index = merged["t"].index[order]
    axes = {"episodes": np.arange(1.0, len(order) + 1), "time": merged["t"].values[order]}
    if "l" in merged:
        axes = {"steps": np.cumsum(values_at(merged["l"], episodes)), **axes}
    found = on_lines(merged, episodes, LoggedSeries(order, axes))
    return found | {"t": dataclasses.replace(found["t"], is_axis=True)}


def _start_time(table: LogTable) -> float:
    if match := re.search(r"t_start\W+(\d+(?:\.\d+)?)", table.title):
        return float(match[1])
    raise table.error(1, "no t_start, which merging monitor files needs. Load this file alone.")


def event_series(logs: Sequence[EventParser], category: str) -> Categorized:
    """Returns the series of one folder's event files, which are oldest first."""
    parts: dict[str, list[np.ndarray]] = collections.defaultdict(list)
    resumes: dict[int, int] = {}
    offsets = np.cumsum([0, *(log.record_count for log in logs)])  # Records are numbered on.
    for log, offset in zip(logs, offsets, strict=False):
        resumes |= {offset + record: step - 1 for record, step in log.starts}
        for tag, rows in log.scalars.items():
            parts[tag].append(np.reshape(rows, (-1, 4)) + offset * _RECORD)
    firsts = np.array([pieces[0][0, 1] for pieces in parts.values()])
    markers, boundaries = pd.Series(resumes, dtype=float), [*offsets, *resumes]
    found = {}
    for tag, pieces in parts.items():
        table = np.concatenate(pieces)
        kept = not_abandoned(table[:, 3], table[:, 0], markers)
        steps, times, values, records = table[kept].T
        if not len(steps):
            continue
        starts = [row for row in np.searchsorted(records, boundaries) if 0 < row < len(steps)]
        # Files that were written at the same time are those of several programs.
        are_resumes = all(times[row - 1] <= times[row] for row in starts)
        attempts = attempt_ids(len(steps), [*starts, *_restarts(steps)])
        axes = {"steps": steps, "time": elapsed_seconds(times, among=firsts)}
        found[tag] = drop_replayed(LoggedSeries(values, axes, attempts=attempts), are_resumes)
    return {(category, tag): series for tag, series in with_episodes(found).items()}


def _restarts(steps: np.ndarray) -> np.ndarray:
    """Returns where steps fall from late in a run to its start, further than workers differ."""
    falls = step_decreases(steps)
    falls = falls[2 * steps[falls - 1] > steps[0] + steps.max()]
    return falls[starts_over(steps[0], steps[falls - 1], steps[falls])]
