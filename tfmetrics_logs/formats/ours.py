"""Our report logs and our episode log."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from tfmetrics_logs import log_format, resume
from tfmetrics_logs.formats.rows import all_lines, on_lines, required, take_markers, with_episodes
from tfmetrics_logs.readers.table import Column, Table
from tfmetrics_logs.series import Categorized, Series, elapsed_seconds

MAX_RESUMES = 10_000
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
    old = lines.searchsorted(table.format_2_from)
    guessed = resume.latest_reports(steps[:old], times[:old])
    rows = _standing(table, lines, axes, markers, guessed)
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
    old, steps = lines.searchsorted(table.format_2_from), axes["steps"]
    starts = resume.resume_rows(steps[:old], required(table, "environment", lines[:old]))
    if len(starts) > MAX_RESUMES:
        raise table.error(lines[starts[0]], f"steps repeat or go back over {MAX_RESUMES:,} times.")
    if disordered := [row for row in starts if axes["time"][row] < axes["time"][row - 1]]:
        message = "step and time both go back. This counts as a resume, so do not sort the rows."
        table.warn(lines[disordered[0]], message)
    if markers or starts or len(resume.falls(steps)):
        rows = _standing(table, lines, axes, markers, resume.latest_per_range(steps[:old], starts))
        rows = rows[np.argsort(steps[rows], kind="stable")]
        lines, axes = lines[rows], {axis: x[rows] for axis, x in axes.items()}
    axes["episodes"] = np.arange(1.0, len(lines) + 1)
    found = on_lines(columns, lines, axes)
    return {("", log_format.unescape_cell(key)): series for key, series in found.items()}


def _standing(
    table: Table, lines: pd.Index, axes: _Axes, markers: list[resume.Marker], guessed: resume.Index
) -> np.ndarray:
    """Returns the rows that no marker abandons: of format 1 those `guessed`, then all others."""
    steps, times, old = axes["steps"], axes["time"], lines.searchsorted(table.format_2_from)
    falls = resume.falls(steps[:old])
    is_fresh = resume.starts_over(steps[0], steps[falls - 1], steps[falls])
    if len(fresh := falls[is_fresh & (times[falls] > times[falls - 1])]):
        table.warn(
            lines[fresh[0]],
            "the steps start over. Of the earlier rows, only those at steps that the later do not "
            "cover are kept. Give each run a log of its own.",
        )
    rows = np.concatenate([np.arange(old)[guessed], np.arange(old, len(lines))])
    rows = rows[resume.not_abandoned(lines[rows], steps[rows], markers)]
    if len(falls := resume.falls(steps[rows])):
        table.warn(
            lines[rows[falls[0]]],
            "the steps go back, and no resume is marked. Every row counts, in order of step. "
            "Give each run a log of its own.",
        )
    return rows


def _step_and_time(table: Table, lines: pd.Index) -> _Axes:
    time = table.column("time")
    elapsed = elapsed_seconds(time.at(lines), among=time.values)
    return {"steps": required(table, "step", lines), "time": elapsed}
