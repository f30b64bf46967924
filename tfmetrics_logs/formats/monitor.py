"""Stable-Baselines3's monitor files: a file for each environment, a row for each episode."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from tfmetrics_logs.formats.rows import all_lines, required, take
from tfmetrics_logs.readers.table import Table
from tfmetrics_logs.series import Categorized


def monitor_series(tables: Sequence[Table]) -> Categorized:
    """Merges the episodes of SB3's monitor files by time. Steps are the running sum of lengths."""
    starts = np.array([_start_time(table) for table in tables] if len(tables) > 1 else [0.0])
    frames, masks = [], []
    for table, start in zip(tables, starts - starts.min(), strict=True):
        fixed_names = {table.find(name): name for name in "rlt"}
        columns = {fixed_names.get(key, key): c for key, c in table.numeric_columns().items()}
        if not columns:
            continue
        lines = all_lines(columns)
        frame = pd.DataFrame({key: column.at(lines) for key, column in columns.items()})
        elapsed = required(table, "t", lines)
        # A monitor that appends to its file restarts its clock.
        restarts = np.where(np.diff(elapsed) < 0, elapsed[:-1], 0)
        frames.append(frame.assign(t=start + elapsed + np.cumsum([0, *restarts])))
        masks.append(pd.DataFrame({k: np.isin(lines, c.arrays()[0]) for k, c in columns.items()}))
    if not frames:
        return {}
    merged = pd.concat(frames, ignore_index=True).sort_values("t", kind="stable")
    present = pd.concat(masks, ignore_index=True).iloc[merged.index].eq(True)
    axes = {"episodes": np.arange(1.0, len(merged) + 1), "time": merged["t"].to_numpy()}
    if "l" in merged:
        axes = {"steps": np.cumsum(merged["l"].to_numpy()), **axes}
    return {
        ("", key): take(merged[key].to_numpy(), axes, present[key].to_numpy(), is_axis=key == "t")
        for key in merged
    }


def _start_time(table: Table) -> float:
    if match := re.search(r"t_start\W+(\d+(?:\.\d+)?)", table.title):
        return float(match[1])
    raise table.error(1, "no t_start, which is needed to merge monitor files by time.")
