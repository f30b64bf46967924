"""Cuts a table that holds several runs into a table for each."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from tfmetrics_logs.read.layouts.rows import all_lines, take_markers
from tfmetrics_logs.read.parsers.table import Column, Table
from tfmetrics_logs.read.series import Series


def split_table(table: Table, split_by: Sequence[str]) -> Iterator[tuple[str, Table]]:
    """Yields a name like "seed=1" and a table for each combination of those columns' values.

    A column that has one value within such a table is among its properties.
    """
    if not (names := table.find_all(split_by)) or not (columns := table.numeric_columns()):
        return
    markers = take_markers(table, dict(columns), "caseid" if table.kind == "samples" else "step")
    shared_lines = pd.Index([marker.position for marker in markers], dtype=int)
    lines = all_lines(columns).difference(shared_lines)
    cells = pd.DataFrame({name: table.labels(name) for name in table.columns}, index=lines)
    for name in names:
        if len(lacking := lines[cells[name].isna() | (cells[name] == "")]):
            raise table.error(lacking[0], f"the row needs a value for {name!r}, which splits runs.")
    series = {name: column for name, column in columns.items() if name not in names}
    for labels, own in cells.groupby(names, sort=False, observed=True):
        part = table.part(series, own.index.union(shared_lines))
        constants = own.loc[:, own.nunique(dropna=False) == 1].iloc[0].dropna()
        part.properties = table.properties | {
            ("", name): _value(text, columns.get(name), own.index[:1])
            for name, text in constants.items()
        }
        yield ", ".join(f"{n}={label}" for n, label in zip(names, labels, strict=True)), part


def warn_if_mixed(part: Table, run: Mapping[str, Series]) -> None:
    """Warns if a part still has several values at its steps, as when it holds two agents."""
    steps = [s.axes["steps"] for s in run.values() if "steps" in s.axes and not s.is_axis]
    if part.kind == "plain" and steps and all(len(x) >= 2 * len(np.unique(x)) for x in steps):
        part.warn(
            all_lines(part.columns)[0],
            "this run has several values at each step, which all count as its own. If a column "
            "tells agents or tasks apart, give it as group_by, task_by or split_by.",
        )


def _value(text: str, column: Column | None, line: pd.Index) -> Any:
    if column is None or not len(number := column.only(line).values):
        return text
    with contextlib.suppress(ValueError):
        return int(text)  # A seed may have more digits than a float.
    return bool(number[0]) if column.flag_count else float(number[0])
