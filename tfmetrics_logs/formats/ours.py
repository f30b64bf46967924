"""Our report logs and our episode log."""

import numpy as np

from tfmetrics_logs import log_format, resume
from tfmetrics_logs.formats.rows import all_lines, on_lines, required, with_episodes
from tfmetrics_logs.readers.table import Column, Table
from tfmetrics_logs.series import Categorized, Series, elapsed_seconds

MAX_RESUMES = 10_000


def report_series(table: Table) -> Categorized:
    """Returns the stats of our CSV or JSONL log, each category apart."""
    leading = {table.find(name) for name in log_format.REPORT_COLUMNS}
    columns = {key: c for key, c in table.numeric_columns().items() if key not in leading}
    if not columns:
        return {}
    if uncategorized := table.category_lines.get("", [] if table.category_lines else [1]):
        raise table.error(uncategorized[0], "a report needs a category.")
    found: Categorized = {}
    for category, category_lines in table.category_lines.items():
        category_rows = np.array(category_lines)
        in_category, previous_lines = {}, np.empty(0)
        for key, column in columns.items():
            lines, values = column.arrays()
            if len(table.category_lines) > 1:
                own = np.isin(lines, category_rows)
                lines, values = lines[own], values[own]
            if not len(lines):
                continue
            # Stats mostly come together, and then share their axes.
            if not np.array_equal(lines, previous_lines):
                axes = _step_and_time(table, lines)
                keep = resume.latest_reports(axes["steps"], axes["time"])
                axes, previous_lines = {axis: x[keep] for axis, x in axes.items()}, lines
            in_category[log_format.unescape_cell(key)] = Series(values[keep], axes)
        found |= {(category, key): s for key, s in with_episodes(in_category).items()}
    return found


def episode_series(table: Table) -> Categorized:
    """Returns the series of our episode log."""
    fixed_names = {table.find(name): name for name in log_format.EPISODE_COLUMNS}
    columns = {fixed_names.get(key, key): c for key, c in table.numeric_columns().items()}
    for name in ("format_version", "step", "time", "environment"):
        columns.pop(name, None)
    if not columns:
        return {}
    lines = all_lines(columns)
    axes = _step_and_time(table, lines)
    starts = resume.resume_rows(axes["steps"], required(table, "environment", lines))
    if len(starts) > MAX_RESUMES:
        raise table.error(lines[starts[0]], f"steps repeat or go back over {MAX_RESUMES:,} times.")
    if disordered := [row for row in starts if axes["time"][row] < axes["time"][row - 1]]:
        message = "step and time both go back. This counts as a resume, so do not sort the rows."
        table.warn(lines[disordered[0]], message)
    keep = resume.latest_per_range(axes["steps"], starts)
    axes = {axis: x[keep] for axis, x in axes.items()}
    axes["episodes"] = np.arange(1.0, len(axes["steps"]) + 1)
    return {("", key): series for key, series in on_lines(columns, lines[keep], axes)}


def _step_and_time(table: Table, lines: np.ndarray) -> dict[str, np.ndarray]:
    time = table.columns.get(table.find("time") or "", Column())
    elapsed = elapsed_seconds(time.at(lines), among=time.arrays()[1])
    return {"steps": required(table, "step", lines), "time": elapsed}
