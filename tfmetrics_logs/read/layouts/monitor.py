"""Stable-Baselines3's monitor files: a file for each environment, a row for each episode."""

import collections
import dataclasses
import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from tfmetrics_logs.read.layouts.rows import all_lines, on_lines
from tfmetrics_logs.read.series import Categorized, Series
from tfmetrics_logs.read.table import Table, at


def monitor_series(tables: Sequence[Table]) -> Categorized:
    """Merges the monitor files of each `env_id`, which is the category if there are several."""
    games = collections.defaultdict(list)
    for table in tables:
        games[env_id(table)].append(table)
    if len(games.keys() - {""}) < 2:
        games = collections.defaultdict(list, {"": list(tables)})
    return {(game, key): s for game, own in games.items() for key, s in _merged(own).items()}


def env_id(table: Table) -> str:
    """Returns the environment that a monitor file names, or ""."""
    match = re.search(r'env_id\W*:\s*"+([^"]+)', table.title)
    return match[1] if match and match[1] != "None" else ""


def _merged(tables: Sequence[Table]) -> dict[str, Series]:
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
            parts[key].append(
                pd.Series(times if key == "t" else column.values, column.index + offset)
            )
        offset += lines[-1]
    if not parts:
        return {}
    merged = {key: pd.concat(own) if own[1:] else own[0] for key, own in parts.items()}
    order = np.argsort(merged["t"].values, kind="stable")
    episodes: pd.Index = merged["t"].index[order]
    axes = {"episodes": np.arange(1.0, len(order) + 1), "time": merged["t"].values[order]}
    if "l" in merged:
        axes = {"steps": np.cumsum(at(merged["l"], episodes)), **axes}
    found = on_lines(merged, episodes, Series(order, axes))
    return found | {"t": dataclasses.replace(found["t"], is_axis=True)}


def _start_time(table: Table) -> float:
    if match := re.search(r"t_start\W+(\d+(?:\.\d+)?)", table.title):
        return float(match[1])
    raise table.error(1, "no t_start, which merging monitor files needs. Load this file alone.")
