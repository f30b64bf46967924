"""Plots logs: picks the runs, the keys and the files to write."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from tfmetrics_logs.files import printable
from tfmetrics_logs.files.arguments import check_choice
from tfmetrics_logs.plot import curves, figure
from tfmetrics_logs.read import names
from tfmetrics_logs.read.loading import load_runs
from tfmetrics_logs.read.patterns import short_names
from tfmetrics_logs.read.repeats import CHOICES, TIED, settle
from tfmetrics_logs.read.run import Run, default_keys, in_brackets
from tfmetrics_logs.read.series import PathLike, find_key, is_among, listed, unknown_key
from tfmetrics_logs.read.table import Reading

_MAX_KEY_IN_FILE_NAME = 80


def plot(
    paths: PathLike | Sequence[PathLike],
    out: PathLike | None = None,
    *,
    keys: str | Sequence[str] | None = None,
    x: str | None = None,
    group: int | None = None,
    separate: bool = False,
    step_key: str | None = None,
    split_by: str | Sequence[str] | None = None,
    group_by: str | Sequence[str] | None = None,
    task_by: str | None = None,
    repeats: str | None = None,
    title: str | None = None,
    xlabel: str | None = None,
    ylabel: str | None = None,
) -> Any:
    """Plots logs, with a panel for each series.

    Each group of rows is drawn at its mean x, as a mean, a band of one standard deviation, a
    minimum and a maximum. A cross at the top marks a group with a NaN or an infinity. A table of
    several runs gets a panel for each task, a colour for each method and a line for each seed.

    Args:
        paths: One or more log files, runs' folders or URLs, which are overlaid.
        out: A .png, .svg or .pdf file, which is replaced atomically.
        keys: The series to draw. By default, all except the columns that give an axis or a label.
        x: "steps", "episodes" or "time". By default, the first that the series has, or the row.
        group: The number of rows in a group; the last may have fewer. By default, enough for 50.
        separate: Whether to write a file for each key: "plot.png" gives "plot-train_loss.png".
        step_key: As for `load`.
        split_by: Further columns of a table that name seeds.
        group_by: Further columns of a table that name methods.
        task_by: The column of a table that names the task.
        repeats: As for `compare`. By default, a new line begins where the steps start over.
        title: The figure's title.
        xlabel: The label of the x axes.
        ylabel: The label of the y axes.

    Returns:
        The list of files written or, without `out`, the Matplotlib figure.
    """
    if out is not None:
        figure.check_format(out)
    elif separate:
        raise ValueError("separate needs out, beside which the files are written.")
    curves.check_options(x, group)
    check_choice("repeats", repeats, [None, *CHOICES])
    if not listed(paths):
        raise ValueError("paths must name at least one log.")
    if keys is not None and not listed(keys):
        raise ValueError("keys must name at least one series.")
    reading = Reading(step_key, listed(split_by), listed(group_by), task_by, repeats)
    logs = {n: load_runs(path, reading) for n, path in short_names(listed(paths)).items()}
    runs = [run for own in logs.values() for run in own]
    for column in (*reading.split_by, *reading.group_by, *listed(task_by)):
        if not any(is_among(column, run.columns) for run in runs):
            raise ValueError(f"No table given has a column of labels named {column!r}.")
    lines: list[curves.Line] = []
    for key in default_keys(runs) if keys is None else dict.fromkeys(listed(keys)):
        lacking = [name for name, own in logs.items() if not any(find_key(key, r) for r in own)]
        if len(lacking) == len(logs):
            raise unknown_key(key, dict.fromkeys(k for run in runs for k in run), ", ".join(logs))
        if lacking and keys is not None:
            printable.warn(f"No key {key!r} in {', '.join(lacking)}.")
        for name, own in logs.items():
            lines += _lines(name if len(logs) > 1 else "", own, key, reading)
    if lacking := list(dict.fromkeys(n.key for n in lines if x and x not in n.series.axes)):
        fault = f"The log gives no {x} for {', '.join(map(repr, lacking))}"
        if not (lines := [line for line in lines if line.key not in lacking]) or keys is not None:
            raise ValueError(f"{fault}. Choose another x.")
        printable.warn(f"{fault}, which are not drawn.")
    texts = figure.Texts(title, xlabel, ylabel)
    if out is None:
        return curves.draw(lines, None, x, group, texts)
    drawn = list(dict.fromkeys(line.key for line in lines))
    files = _file_each(Path(out), drawn) if separate else [Path(out)]
    for file, key in zip(files, drawn, strict=False):
        curves.draw([n for n in lines if n.key == key or not separate], file, x, group, texts)
    return files


def _lines(log: str, runs: Sequence[Run], key: str, reading: Reading) -> Iterator[curves.Line]:
    seeds, tasks = (
        [*names.SEED_COLUMNS, *reading.split_by],
        listed(reading.task_by) or names.TASK_COLUMNS,
    )
    seeds = [n for n in seeds if not is_among(n, [*names.METHOD_COLUMNS, *reading.group_by])]
    for run in runs:
        if (spelling := find_key(key, run)) is None:
            continue
        column = next((name for name in run.labels if is_among(name, tasks)), "")
        others = {n: value for n, value in run.labels.items() if not is_among(n, [column, *seeds])}
        method = in_brackets(others)
        name, series = log + method if log else method[1:-1] or "all runs", run[spelling]
        for each in settle(
            series, reading.repeats or ("pool" if series.doubt == TIED else "seeds")
        ):
            yield curves.Line(name, key, each, str(run.labels.get(column, "")))


def _file_each(out: Path, keys: Sequence[str]) -> list[Path]:
    """Returns a file beside `out` for each key, distinct even where letter case is ignored."""
    files: dict[str, Path] = {}
    for key in keys:
        name = safe = re.sub(r"[^A-Za-z0-9_-]+", "_", key)[:_MAX_KEY_IN_FILE_NAME]
        number = 1
        while name.lower() in files:
            number += 1
            name = f"{safe}-{number}"
        files[name.lower()] = out.with_name(f"{out.stem}-{name}{out.suffix}")
    return list(files.values())
