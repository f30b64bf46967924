"""All runs as one tidy DataFrame."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from tfmetrics_logs.read.loading import load_runs
from tfmetrics_logs.read.patterns import find_paths
from tfmetrics_logs.read.series import PathLike, Series, find_key, listed, unknown_key
from tfmetrics_logs.read.splitting import Split

_COLUMNS = ("run", "key", "step", "value")


def to_frame(
    runs: PathLike | Sequence[PathLike],
    *,
    keys: str | Sequence[str] | None = None,
    step_key: str | None = None,
    split_by: str | Sequence[str] | None = None,
) -> pd.DataFrame:
    """Returns many runs as one pandas DataFrame, with a row for each value.

    Args:
        runs: One or more globs, in which every match is a run. `{name}` is a wildcard that becomes
            a column, as in "runs/{method}/{task}/seed*".
        keys: The series to take. By default, all except the columns that give an axis.
        step_key: As for `load`.
        split_by: Further columns that tell apart the runs of a table.

    Returns:
        The columns `run`, `key`, `step` (NaN if the log has no steps) and `value`; then each
        `{name}`, as text; then each property and label, as `properties/<name>` if its name is
        taken. Lists become tuples.
    """
    paths, wanted = find_paths(listed(runs)), listed(keys)
    fields = dict.fromkeys(name for texts in paths.values() for name in texts)
    if not paths:
        raise ValueError("runs must name at least one log.")
    if taken := fields.keys() & set(_COLUMNS):
        raise ValueError(f"{{{taken.pop()}}} is the name of a column of every frame. Use another.")
    curves: list[pd.DataFrame] = []
    settings = {}
    known: dict[str, None] = {}
    for path, texts in paths.items():
        for run in load_runs(path, step_key, Split(listed(split_by))):
            curves += [_rows(run.name, key, series) for key, series in _chosen(run, wanted).items()]
            known |= dict.fromkeys(run)
            settings[run.name] = (
                dict.fromkeys(fields)
                | texts
                | {
                    f"properties/{key}" if key in (*_COLUMNS, *fields) else key: _hashable(value)
                    for key, value in run.properties.items()
                }
            )
    if unknown := [key for key in wanted if not any(rows["key"][0] == key for rows in curves)]:
        raise unknown_key(unknown[0], known, "any run")
    per_run = pd.DataFrame(list(settings.values()), index=list(settings))
    return pd.concat(curves, ignore_index=True).join(per_run, on="run")


def _chosen(run: Mapping[str, Series], keys: Sequence[str]) -> Mapping[str, Series]:
    if keys:
        return {key: run[spelling] for key in keys if (spelling := find_key(key, run))}
    return {key: series for key, series in run.items() if not series.is_axis} or run


def _rows(run: str, key: str, series: Series) -> pd.DataFrame:
    cells = (run, key, series.axes.get("steps", np.nan), series.values)
    return pd.DataFrame(dict(zip(_COLUMNS, cells, strict=True)))


def _hashable(value: Any) -> Any:
    """So that a frame can be grouped by it."""
    if isinstance(value, dict):
        value = [list(item) for item in value.items()]
    return tuple(map(_hashable, value)) if isinstance(value, list) else value
