"""A history exported from W&B, in which each category of `WandbWriter` has a column of steps."""

import numpy as np

from tfmetrics_logs.read import repeats
from tfmetrics_logs.read.layouts.foreign import foreign_series
from tfmetrics_logs.read.layouts.rows import all_lines, on_lines, with_episodes
from tfmetrics_logs.read.names import AXIS_COLUMNS
from tfmetrics_logs.read.series import Categorized, Series, elapsed_seconds
from tfmetrics_logs.read.table import Column, Table


def exported_series(table: Table, step_key: str | None) -> Categorized:
    """Returns our keys at their own steps, and all others as those of any foreign table."""
    is_export = table.find("_step") or not table.find_all(AXIS_COLUMNS["steps"])
    if step_key is not None or not is_export:
        return foreign_series(table, step_key)
    columns = table.numeric_columns()
    found: Categorized = {}
    # Longest first, so that the category "a/b" takes its keys before "a" does.
    for axis in sorted((k for k in columns if k.endswith("_step")), key=len, reverse=True):
        category = axis.removesuffix("_step")
        if category and axis in columns:
            found |= _take_category(table, columns, category)
    if not found:
        return foreign_series(table, step_key)
    if all(key.startswith("_") or not key for key in columns):  # W&B's own, and pandas' index.
        return found
    return foreign_series(table.part(columns, all_lines(columns)), None) | found


def _take_category(table: Table, columns: dict[str, Column], category: str) -> Categorized:
    """Removes a category's columns from `columns`. A column with other rows too is the user's."""
    steps = columns[f"{category}_step"]
    keys = [key for key in columns if key.startswith(f"{category}/")]
    own = {key: columns.pop(key) for key in keys if columns[key].lines.isin(steps.lines).all()}
    if not own:
        return {}
    del columns[f"{category}_step"]
    resumes = columns.pop(f"{category}_resumed_from", Column())
    markers = list(map(repeats.Marker, resumes.lines, resumes.values))
    kept = repeats.not_abandoned(steps.lines, steps.values, markers)
    lines = steps.lines[kept][np.argsort(steps.values[kept], kind="stable")]
    axes = {"steps": steps.at(lines)}
    if clock := table.find("_runtime") or table.find("_timestamp"):
        times = table.column(clock)
        axes["time"] = elapsed_seconds(times.at(lines), among=times.values)
    own = {key.removeprefix(f"{category}/"): column for key, column in own.items()}
    series = on_lines(own, lines, Series(axes["steps"], axes))
    return {("", f"{category}/{key}"): each for key, each in with_episodes(series).items()}
