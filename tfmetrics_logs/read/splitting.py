"""Decides which columns of a table are labels, and cuts it into a part for each run and key."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from tfmetrics_logs.read import names, numerals
from tfmetrics_logs.read.layouts.rows import all_lines, take_markers
from tfmetrics_logs.read.names import is_among
from tfmetrics_logs.read.series import MANY_TIES, starts_over
from tfmetrics_logs.read.table import Columns, LogTable, values_at

_FEW_ROWS = 20
_SUMS = ("total", "sum", "mean", "average", "avg", "median", "iqm", "std", "stdev")


class Part(NamedTuple):
    """The rows of a table that belong to one run and, if a column names the keys, to one key."""

    table: LogTable
    metric: str | None = None  # That key.
    labels: tuple[tuple[str, object], ...] = ()  # Its value in each column that tells runs apart.
    constants: Mapping[str, object] = {}  # Its one value in each other column of text.


def parts(table: LogTable) -> Iterator[Part]:
    """Yields the rows of each key of each run."""
    key_column, splits = _key_column(table), table.options.splits
    named = table.find_all(table.named_labels)
    texts = [name for name in table.texts if table.kind == "plain" or name in named]
    step_names = table.find_all([table.options.step_key, *names.AXIS_COLUMNS["steps"]])
    steps = table.column(step_names[0]) if step_names else None
    numbers_may_split = splits and table.kind == "plain" and table.options.repeats is None
    if not (texts and (splits or key_column)):  # Then only steps that repeat can be a reason.
        may_split = texts or numbers_may_split
        if not may_split or steps is None or _are_one_run(np.diff(steps.values)):
            yield Part(table)
            return
    columns = table.numeric_columns()
    markers = take_markers(table, dict(columns)).index  # Every part gets these.
    lines = all_lines({k: c for k, c in columns.items() if k not in texts}).difference(markers)
    cells = pd.DataFrame({name: table.labels(name, lines) for name in texts}, index=lines)
    x = pd.Series(values_at(steps, lines), lines) if steps is not None else None
    by = _label_columns(table, cells.drop(columns=key_column or []), x)
    if numbers_may_split and x is not None:
        known = [cells[name] for name in (*by, key_column) if name]
        for name, labels in _numeric_labels(columns, known, x).items():
            cells[name] = labels
            by.append(name)
    for name in by:
        _refuse_sums(table, name, cells[name])
    if not splits:
        table.has_several_runs, by = bool(by), []
    table.metrics = list(cells[key_column].cat.categories) if key_column else []
    yield from _cut(table, columns, cells, by, key_column, markers)


def _cut(
    table: LogTable,
    columns: Columns,
    cells: pd.DataFrame,
    by: list[str],
    key_column: str | None,
    markers: pd.Index,
) -> Iterator[Part]:
    """Yields a part for each combination of labels and key in `cells`, in the file's order."""
    groups = [*by, *filter(None, [key_column])]
    for name in groups:
        _refuse_gaps(table, name, cells[name])
    numbers = {key: column for key, column in columns.items() if key not in by}
    cells = cells if table.options.splits else cells[groups]
    grouped = (own for _, own in cells.groupby(groups, observed=True)) if groups else [cells]
    for own in sorted(grouped, key=lambda own: own.index.min()):
        constants = dict(_constants(table, own, columns))
        metric = str(constants.pop(key_column)) if key_column else None
        labels = tuple((name, constants.pop(name)) for name in by)
        part = table.part(numbers, own.index.union(markers)) if groups else table
        yield Part(part, metric, labels, constants)


def constant_numbers(table: LogTable) -> dict[str, tuple[float, int]]:
    """Returns each numeric column that may be a setting, with its one value and its row count."""
    columns = table.numeric_columns() if table.options.splits and table.kind == "plain" else {}
    return {
        name: (column.values[0], np.isfinite(values_at(column, all_lines(columns))).sum())
        for name, column in columns.items()
        if column.values.min() == column.values.max() and names.may_be_setting(name)
    }


def _refuse_sums(table: LogTable, name: str, column: pd.Series) -> None:
    """Refuses a row that sums up others. A method may be called "mean", but no seed or task is."""
    for label in column.cat.categories:
        if is_among(label, _SUMS):
            own = column.index[column == label]
            if len(own) == 1 or is_among(name, (*names.SEED_COLUMNS, *names.TASK_COLUMNS)):
                raise table.error(own[0], f"{label!r} seems to sum up other rows. Delete the row.")


def _refuse_gaps(table: LogTable, name: str, column: pd.Series) -> None:
    """Refuses a row that belongs to no run or key."""
    is_empty = column.isna()
    if is_among(name, names.SEED_COLUMNS):  # A method may be called "none", but not a seed.
        is_empty |= column.isin(filter(numerals.is_no_value, column.cat.categories))
    if is_empty.any():
        fault = f"the row needs a value for {name!r}, to say which run or key it belongs to."
        raise table.error(is_empty.idxmax(), fault)


def _are_one_run(moves: np.ndarray) -> bool:
    """Whether steps that move by so much never fall, and mostly rise."""
    return not (moves < 0).any() and (moves == 0).sum() <= MANY_TIES * len(moves)


def _numeric_labels(columns: Columns, known: list[pd.Series], x: pd.Series) -> dict[str, pd.Series]:
    """Returns the columns of numbers without which a run's steps would repeat, as text.

    Each value of such a column is there from the start, which that of a schedule is not.
    """

    def tell_runs_apart(labels: list[pd.Series]) -> bool:
        moves = x.groupby(labels, observed=True).diff() if labels else x.diff()
        return _are_one_run(moves.dropna().to_numpy())

    candidates = {n: c for n, c in columns.items() if names.may_be_setting(n)}
    candidates = {n: c for n, c in candidates.items() if n not in {label.name for label in known}}
    if not candidates or tell_runs_apart(known):
        return {}
    found, first, last = {}, x.min(), x.max()
    # A setting changes more seldom than a result that has few values.
    for name in sorted(candidates, key=lambda name: np.count_nonzero(np.diff(candidates[name]))):
        values = pd.Series(values_at(candidates[name], x.index), x.index)
        # A setting with a few empty cells is still one, and those rows are then refused.
        if values.isna().mean() >= 1 / 2 or not 1 < values.nunique() <= len(values) / 2:
            continue
        if starts_over(first, last, x.groupby(values).min()).all():
            found[name] = values.astype("category").cat.rename_categories(_as_label)
            if tell_runs_apart([*known, *found.values()]):
                return found
    return {}


def _as_label(value: float) -> str:
    return str(int(value) if value.is_integer() else value)


def _key_column(table: LogTable) -> str | None:
    """Returns the column that names each row's key, if there is one."""
    for name in table.find_all(names.KEY_COLUMNS) if table.kind == "plain" else ():
        varies = is_among(name, ["metric"]) and len(table.labels(name, pd.Index([])).categories) > 1
        if table.text_counts[name] and (table.find("value") or varies):
            if is_among(name, table.named_labels):
                raise ValueError(f"{name!r} names the keys of {table.name}. Pick one with --key.")
            return name
    return None


def _label_columns(table: LogTable, cells: pd.DataFrame, x: pd.Series | None) -> list[str]:
    """Returns the columns whose values are different runs, in the order of the file."""
    by = [name for name in table.find_all(table.options.split_by) if name in cells]
    doubtful: list[str] = []
    for name, column in cells.items():
        if name in by or (count := len(column.cat.categories)) < 2:
            continue
        if is_among(name, names.SEED_COLUMNS):
            # A seed on every row is either that of a final score, or that of one run's episode.
            if x is None or count < len(column) or _are_final_steps(x):
                by.append(name)
        elif table.is_label(name):
            (by if x is None or table.text_counts[name] else doubtful).append(name)
        elif table.options.repeats != "pool" and count <= max(_FEW_ROWS, len(column) / 2):
            doubtful.append(name)
    position = cells.index.to_series() if x is None else x
    for name in doubtful:
        if _run_side_by_side(cells, name, by, position):
            by.append(name)
    return [name for name in cells if name in by]


def _are_final_steps(x: pd.Series) -> bool:
    """Whether steps lie together, as those at which runs end do, and do not spread over a run."""
    return bool(x.max() <= max(2 * x.min(), 1.1 * x.median()))


def _run_side_by_side(cells: pd.DataFrame, name: str, by: list[str], x: pd.Series) -> bool:
    """Whether a column's values mostly overlap in `x`. Those of a date or a schedule take turns."""
    spans = x.groupby([cells[n] for n in (*by, name)], observed=True).agg(["min", "max"])
    spans = spans.sort_values("min", kind="stable")
    runs = [spans.index.get_level_values(n) for n in by] or np.zeros(len(spans))
    furthest = spans["max"].groupby(runs, observed=True).cummax()
    reached = furthest.groupby(runs, observed=True).shift()
    return bool(2 * (spans["min"] <= reached).sum() >= reached.notna().sum() > 0)


def _constants(
    table: LogTable, cells: pd.DataFrame, numeric: Columns
) -> Iterator[tuple[str, object]]:
    """Yields each label that has just one value in those cells, and the value."""
    for name, column in cells.items():
        if column.nunique() == 1:
            value = text = column[line := column.first_valid_index()]
            if name in numeric and not table.flag_counts[name]:
                value = float(values_at(numeric[name], pd.Index([line]))[0])
                with contextlib.suppress(ValueError):
                    value = int(text)  # A seed may have more digits than a float.
            yield name, value
