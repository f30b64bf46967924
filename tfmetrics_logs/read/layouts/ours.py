"""Our report logs and our episode log."""

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from tfmetrics_logs.files.log_format import (
    EPISODE_COLUMNS,
    GAP_COLUMN,
    REPORT_COLUMNS,
    SEED,
    unescape_cell,
)
from tfmetrics_logs.read.layouts.rows import all_lines, on_lines, take_markers, with_episodes
from tfmetrics_logs.read.series import (
    Categorized,
    LoggedSeries,
    attempt_ids,
    drop_replayed,
    elapsed_seconds,
    not_abandoned,
    step_decreases,
)
from tfmetrics_logs.read.table import LogTable, values_at

_GAP = "some episodes are missing, so the file is skipped. The run's reports cover them all."


def seed_tables(table: LogTable) -> Iterator[tuple[int, LogTable]]:
    """Yields what each seed would have logged alone, given a log of a `Run` of many seeds."""
    columns = table.numeric_columns()
    if table.kind == "episodes":
        seeds = columns.pop(SEED)
        for seed, lines in seeds.groupby(seeds).groups.items():
            yield int(seed), table.part(columns, lines)
        return
    count, lines = (
        max(len(row) for rows in table.seeds.values() for row in rows.values()),
        all_lines(columns),
    )
    matrices = {}
    for key, column in columns.items():
        if rows := table.seeds.get(key):
            matrix = matrices[key] = np.ma.array(np.tile(column.to_numpy(), (count, 1)))
            for place, row in zip(column.index.get_indexer(list(rows)), rows.values(), strict=True):
                matrix[:, place] = np.ma.masked
                matrix[: len(row), place] = row
    for seed in range(count):
        own = {
            key: pd.Series(m[seed].compressed(), columns[key].index[~np.ma.getmaskarray(m[seed])])
            for key, m in matrices.items()
        }
        yield seed, table.part(columns | own, lines)


def has_gap(table: LogTable) -> bool:
    """Whether it is an episode log that says that it lacks episodes."""
    return table.kind == "episodes" and bool(len(table.column(GAP_COLUMN)))


def report_series(table: LogTable) -> Categorized:
    """Returns the stats of our CSV or JSONL log, each category apart."""
    leading = table.find_all(REPORT_COLUMNS)
    columns = {key: c for key, c in table.numeric_columns().items() if key not in leading}
    markers = take_markers(table, columns)
    marked = table.labels("category", markers.index)
    categories = table.labels("category", lines := all_lines(columns))
    if categories.isna().any():
        raise table.error(lines[categories.isna()][0], "a report needs a category.")
    found: Categorized = {}
    for category in (names := categories.unique()):
        own = lines[categories == category] if len(names) > 1 else lines
        own, rows = _rows(table, own, markers[marked.isna() | (marked == category)], None)
        stats = {key: _without_replayed(s) for key, s in on_lines(columns, own, rows).items()}
        found |= {(category, unescape_cell(key)): s for key, s in with_episodes(stats).items()}
    return found


def episode_series(table: LogTable) -> Categorized:
    """Returns the series of our episode log, or none if it lacks episodes."""
    if has_gap(table):
        table.note(table.column(GAP_COLUMN).index[0], _GAP)
        return {}
    fixed_names = {table.find(name): name for name in EPISODE_COLUMNS}
    columns = {fixed_names.get(key, key): c for key, c in table.numeric_columns().items()}
    markers = take_markers(table, columns)
    columns = {key: c for key, c in columns.items() if key not in ("step", "time", "environment")}
    lines, rows = _rows(table, all_lines(columns), markers, "environment")
    if (history := _without_replayed(rows)) is not rows:
        lines = lines[history.values]
    history.axes["episodes"] = np.arange(1.0, len(lines) + 1)
    return {("", unescape_cell(key)): s for key, s in on_lines(columns, lines, history).items()}


def worker_series(tables: Sequence[LogTable]) -> Categorized:
    """Merges the episode logs of a run's workers, at the sum of their steps.

    Workers move in step, so each keeps the share of the steps that it has at its last episode. One
    without an episode counts as the mean of the others.
    """
    logs = [log for table in tables if table.kind == "episodes" and (log := episode_series(table))]
    ends = [max(1, *(series.axes["steps"][-1] for series in log.values())) for log in logs]
    found = {}
    for name in dict.fromkeys(name for log in logs for name in log):
        total = np.mean(ends) * len(tables)
        parts = [(log[name], end) for log, end in zip(logs, ends, strict=True) if name in log]
        axes = {
            "steps": np.concatenate([np.rint(s.axes["steps"] * total / end) for s, end in parts]),
            "time": np.concatenate([series.axes["time"] for series, _ in parts]),
        }
        merged = LoggedSeries(np.concatenate([series.values for series, _ in parts]), axes)
        found[name] = merged.take(np.argsort(axes["steps"], kind="stable"))
        found[name].axes["episodes"] = np.arange(1.0, len(merged.values) + 1)
    return found


def _rows(
    table: LogTable, lines: pd.Index, markers: pd.Series, identity: str | None
) -> tuple[pd.Index, LoggedSeries]:
    """Returns the lines that no marker abandons, and their numbers from 0 as a series.

    `identity` is the column that tells the rows of one step apart, if there may be several.
    """
    if len(markers):
        lines = lines[not_abandoned(lines, table.required("step", lines), markers)]
    steps, clock = table.required("step", lines), table.column("time")
    axes = {"steps": steps, "time": elapsed_seconds(values_at(clock, lines), among=clock.values)}
    # Where time does not go on, rows were sorted or written at once, and replace nothing.
    falls = step_decreases(steps)
    starts = falls[axes["time"][falls] > axes["time"][falls - 1]].tolist()
    for row in lines.searchsorted(markers.index):
        if 0 < row < len(lines) and (identity is None or steps[row] != steps[row - 1]):
            starts.append(row)
    if old := lines.searchsorted(table.format_2_from):
        axes["twin"] = np.full(len(lines), np.nan)
        axes["twin"][:old] = table.required(identity, lines[:old]) if identity else 0
    attempts = attempt_ids(len(lines), starts)
    return lines, LoggedSeries(np.arange(len(lines)), axes, attempts=attempts)


def _without_replayed(series: LoggedSeries) -> LoggedSeries:
    """In format 1, which has no markers, a row also replaces its twin at the same step."""
    series = drop_replayed(series, are_resumes=True)
    if "twin" not in series.axes:
        return series
    axes = dict(series.axes)
    rows = pd.DataFrame({"twin": axes.pop("twin"), "step": axes["steps"], "run": series.attempts})
    is_replaced = rows.duplicated(keep="last") & rows["twin"].notna()
    return dataclasses.replace(series, axes=axes).take(~is_replaced.to_numpy())
