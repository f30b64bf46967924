"""Many runs at once: as a summary, or as one frame."""

import collections
from collections.abc import Sequence

import numpy as np
import pandas as pd

from tfmetrics_logs.files.arguments import PathLike, listed
from tfmetrics_logs.read import loading, summary, sweep
from tfmetrics_logs.read.listing import hashable
from tfmetrics_logs.read.loading import load_runs
from tfmetrics_logs.read.names import find_key, unknown_key
from tfmetrics_logs.read.run import in_brackets
from tfmetrics_logs.read.series import split_repeats
from tfmetrics_logs.read.settings import group_runs
from tfmetrics_logs.read.sweep import find_paths
from tfmetrics_logs.read.table import ReadOptions

_FRAME_COLUMNS = ("run", "key", "step", "value")


def summarize(
    path: sweep.NamedPaths,
    *,
    step_key: str | None = None,
    group_by: str | Sequence[str] | None = None,
    split_by: str | Sequence[str] | None = None,
    task_by: str | None = None,
    repeats: str | None = None,
) -> dict[str, dict[str, float]]:
    """Returns a few statistics of each series in a log.

    Args:
        path: Logs, runs' folders, folders of runs, globs or URLs, or a dict of those by name.
        step_key: As for `load`.
        group_by: As for `compare`.
        split_by: As for `compare`.
        task_by: As for `compare`.
        repeats: As for `compare`. By default, every value counts.

    Returns:
        `{key: {count, mean, std, min, max, last, nan, inf}}`. `last` is the last value, even if
        that is NaN, and `nan` and `inf` count the values that are NaN and infinite. The others
        cover the finite values, and `std` is that of the population. Seeds are pooled, but tasks
        and settings are kept apart, as in "return[game=Pong]".
    """
    options = ReadOptions.of(step_key, split_by, group_by, task_by, repeats)
    parts: dict[str, list[np.ndarray]] = collections.defaultdict(list)
    for run, group in group_runs(loading.load_all(path, options), options):
        labels = ({"name": group.name} if group.name else {}) | group.method | group.task
        for key, series in run.items():
            parts[key + in_brackets(labels)] += (s.values for s in split_repeats(series, repeats))
    return {key: summary.statistics(np.concatenate(own)) for key, own in parts.items()}


def to_frame(
    runs: PathLike | Sequence[PathLike],
    *,
    keys: str | Sequence[str] | None = None,
    step_key: str | None = None,
    split_by: str | Sequence[str] | None = None,
) -> pd.DataFrame:
    """Returns many runs as one pandas DataFrame, with a row for each value.

    Args:
        runs: One or more globs, in which every match is a run or a folder of runs. `{name}` is a
            wildcard that becomes a column, as in "runs/{method}/{task}/seed*".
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
    if taken := fields.keys() & set(_FRAME_COLUMNS):
        raise ValueError(f"{{{taken.pop()}}} is the name of a column of every frame. Use another.")
    curves, settings, known = [], {}, dict[str, None]()
    for path, texts in paths.items():
        for run in load_runs(path, ReadOptions(step_key, listed(split_by))):
            for key in wanted or [key for key in run if not run[key].is_axis] or run:
                if series := run.get(find_key(key, run) or key):
                    cells = (run.name, key, series.axes.get("steps", np.nan), series.values)
                    curves.append(pd.DataFrame(dict(zip(_FRAME_COLUMNS, cells, strict=True))))
            known |= dict.fromkeys(run)
            settings[run.name] = dict.fromkeys(fields) | texts
            for key, value in run.properties.items():
                column = f"properties/{key}" if key in (*_FRAME_COLUMNS, *fields) else key
                settings[run.name][column] = hashable(value)
    if unknown := [key for key in wanted if not any(rows["key"][0] == key for rows in curves)]:
        raise unknown_key(unknown[0], known, "any run")
    per_run = pd.DataFrame(list(settings.values()), index=list(settings))
    return pd.concat(curves, ignore_index=True).join(per_run, on="run")
