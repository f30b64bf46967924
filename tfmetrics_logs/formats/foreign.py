"""Other tools' tables, and our sample log."""

import numpy as np
import pandas as pd

from tfmetrics_logs import log_format, resume
from tfmetrics_logs.formats.axes import axis_keys
from tfmetrics_logs.formats.rows import all_lines, on_lines, take_markers
from tfmetrics_logs.readers.table import Table
from tfmetrics_logs.series import Categorized, Series, elapsed_seconds


def foreign_series(table: Table, step_key: str | None) -> Categorized:
    """Returns every numeric column. Some also give an axis."""
    columns = table.numeric_columns()
    markers = take_markers(table, columns, "caseid") if table.kind == "samples" else []
    if not columns:
        return {}
    lines, keys = all_lines(columns), axis_keys(table, columns, step_key)
    if markers:
        lines = lines[resume.not_abandoned(lines, table.column("caseid").at(lines), markers)]
    attempts = None
    if "steps" in keys:
        lines, attempts = _attempts(table, lines, columns[keys["steps"]].at(lines))
    axes = {axis: columns[key].at(lines) for axis, key in keys.items()}
    if "time" in axes:
        axes["time"] = elapsed_seconds(axes["time"], among=axes["time"])
    found = {}
    for key, series in on_lines(columns, lines, axes).items():
        keep: resume.Index = resume.ALL_ROWS
        if attempts is not None:
            own = attempts[lines.get_indexer(columns[key].lines)]
            keep = resume.latest_per_step(series.axes["steps"], own)
        name = log_format.unescape_cell(key) if table.is_verbatim else key
        own_axes = {axis: x[keep] for axis, x in series.axes.items()}
        found["", name] = Series(series.values[keep], own_axes, is_axis=key in keys.values())
    return found


def _attempts(
    table: Table, lines: pd.Index, steps: np.ndarray
) -> tuple[pd.Index, np.ndarray | None]:
    """Returns the lines that count and, if some replay others, the attempt that wrote each."""
    if not (known := np.isfinite(steps)).all():
        steps = pd.Series(steps).where(known).ffill().bfill().to_numpy()
    if not len(falls := resume.falls(steps)):
        return lines, None
    fresh = falls[resume.starts_over(steps[0], steps[falls - 1], steps[falls])]
    if len(fresh) and table.kind == "progress":  # Such a file is of one run at a time.
        message = "the steps start over. Only this last run is kept; cut the file for the others."
        table.warn(lines[fresh[-1]], message)
        return lines[fresh[-1] :], None
    if len(fresh):
        message = "the steps start over. Every row counts; split_by can tell several runs apart."
        table.warn(lines[fresh[0]], message)
        return lines, None
    message = "the steps go back. Of a replayed step, the later value counts."
    table.warn(lines[falls[0]], f"{message} If this is no resume, see step_key and split_by.")
    return lines, np.searchsorted(falls, np.arange(len(lines)), side="right")
