"""Our report logs and our episode log."""

from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd

from tfmetrics_logs.files import log_format
from tfmetrics_logs.read import resume
from tfmetrics_logs.read.layouts.rows import (
    all_lines,
    on_lines,
    required,
    take_markers,
    with_episodes,
)
from tfmetrics_logs.read.parsers.table import Column, Table
from tfmetrics_logs.read.series import Categorized, Series, elapsed_seconds

MAX_RESUMES = 10_000
_GUESSED = "The later rows replace the earlier ones in their range of steps."
_Axes = dict[str, np.ndarray]


def report_series(table: Table) -> Categorized:
    """Returns the stats of our CSV or JSONL log, each category apart."""
    leading = table.find_all(log_format.REPORT_COLUMNS)
    columns = {key: c for key, c in table.numeric_columns().items() if key not in leading}
    markers = take_markers(table, columns, "step")
    if not columns:
        return {}
    labels = table.labels("category")
    labels = labels[labels != ""] if (labels == "").any() else labels
    if len(uncategorized := all_lines(columns).difference(labels.index)):
        raise table.error(uncategorized[0], "a report needs a category.")
    found: Categorized = {}
    for category in (categories := labels.unique()):
        lines = labels.index[labels == category] if len(categories) > 1 else None
        own_columns = columns if lines is None else {k: c.only(lines) for k, c in columns.items()}
        own_markers = [m for m in markers if labels.get(m.position, category) == category]
        stats = with_episodes(dict(_stats(table, own_columns, own_markers)))
        found |= {(category, key): series for key, series in stats.items()}
    return found


def _stats(
    table: Table, columns: dict[str, Column], markers: list[resume.Marker]
) -> Iterator[tuple[str, Series]]:
    lines = pd.RangeIndex(0)
    for key, column in columns.items():
        if not len(column.values):
            continue
        if not column.lines.equals(lines):  # Stats mostly come together, and share their axes.
            lines = column.lines
            axes = _step_and_time(table, lines)
            keep = _standing_reports(table, lines, axes, markers)
            axes = {axis: x[keep] for axis, x in axes.items()}
        if len(axes["steps"]):
            yield log_format.unescape_cell(key), Series(column.values[keep], axes)


def _standing_reports(
    table: Table, lines: pd.Index, axes: _Axes, markers: list[resume.Marker]
) -> resume.Index:
    steps, times = axes["steps"], axes["time"]
    if not markers and np.all(steps[1:] > steps[:-1]):
        return resume.ALL_ROWS
    rows = _standing(
        table, lines, axes, markers, lambda r: resume.latest_reports(steps[r], times[r])
    )
    return rows[resume.latest_per_step(steps[rows], resume.attempts(lines[rows], markers))]


def episode_series(table: Table) -> Categorized:
    """Returns the series of our episode log."""
    fixed_names = {table.find(name): name for name in log_format.EPISODE_COLUMNS}
    columns = {fixed_names.get(key, key): c for key, c in table.numeric_columns().items()}
    markers = take_markers(table, columns, "step")
    for name in ("step", "time", "environment"):
        columns.pop(name, None)
    if not columns:
        return {}
    lines = all_lines(columns)
    axes = _step_and_time(table, lines)
    steps, times = axes["steps"], axes["time"]

    def guess(rows: np.ndarray) -> resume.Index:
        starts = resume.resume_rows(steps[rows], required(table, "environment", lines[rows]))
        if len(starts) > MAX_RESUMES:
            message = f"steps repeat or go back over {MAX_RESUMES:,} times."
            raise table.error(lines[rows[starts[0]]], message)
        if disordered := [row for row in rows[starts] if times[row] < times[row - 1]]:
            message = (
                "step and time both go back. This counts as a resume, so do not sort the rows."
            )
            table.warn(lines[disordered[0]], message)
        return resume.latest_per_range(steps[rows], starts)

    if markers or lines[0] < table.format_2_from or len(resume.falls(steps)):
        rows = _standing(table, lines, axes, markers, guess)
        rows = rows[np.argsort(steps[rows], kind="stable")]
        lines, axes = lines[rows], {axis: x[rows] for axis, x in axes.items()}
    axes["episodes"] = np.arange(1.0, len(lines) + 1)
    found = on_lines(columns, lines, axes)
    return {("", log_format.unescape_cell(key)): series for key, series in found.items()}


def _standing(
    table: Table,
    lines: pd.Index,
    axes: _Axes,
    markers: list[resume.Marker],
    guess: Callable[[np.ndarray], resume.Index],
) -> np.ndarray:
    """Returns the rows that stand. `guess` picks among rows that no marker accounts for."""
    steps, times = axes["steps"], axes["time"]
    old, new = np.split(np.arange(len(lines)), [lines.searchsorted(table.format_2_from)])
    falls = resume.falls(steps[old])
    is_fresh = resume.starts_over(steps[0], steps[falls - 1], steps[falls])
    if len(fresh := falls[is_fresh & (times[falls] > times[falls - 1])]):
        table.warn(lines[fresh[0]], f"the steps start over. {_GUESSED} Give each run its own log.")
    rows = np.concatenate([old[guess(old)], new])
    rows = rows[resume.not_abandoned(lines[rows], steps[rows], markers)]
    if not len(falls := resume.falls(steps[rows])):
        return rows
    line, fault = lines[rows[falls[0]]], "the steps go back, and no resume is marked."
    if np.all(times[rows[falls]] > times[rows[falls - 1]]):
        table.warn(line, f"{fault} {_GUESSED} Call `resume(step)` after a restore of your own.")
        kept = rows[:0]  # An attempt replaces nothing that comes after the marker which ends it.
        for part in np.split(rows, lines[rows].searchsorted([m.position for m in markers])):
            kept = np.concatenate([kept, part])
            kept = kept[guess(kept)]
        return kept
    table.warn(line, f"{fault} Time does not go on, so every row counts. Do not sort the rows.")
    return rows


def _step_and_time(table: Table, lines: pd.Index) -> _Axes:
    time = table.column("time")
    elapsed = elapsed_seconds(time.at(lines), among=time.values)
    return {"steps": required(table, "step", lines), "time": elapsed}
