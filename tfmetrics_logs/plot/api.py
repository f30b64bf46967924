"""Plots logs, once or while they grow: picks the runs, the keys and the files to write."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from matplotlib.figure import Figure

from tfmetrics_logs.files import printable
from tfmetrics_logs.files.arguments import PathLike, listed
from tfmetrics_logs.plot import curves, figure
from tfmetrics_logs.read import loading, settings, sweep
from tfmetrics_logs.read.loading import LogReader
from tfmetrics_logs.read.names import find_key, unknown_key
from tfmetrics_logs.read.run import LoggedRun, default_keys, in_brackets
from tfmetrics_logs.read.series import latest_attempt
from tfmetrics_logs.read.sweep import short_names
from tfmetrics_logs.read.table import ReadOptions

_MAX_KEY_IN_FILE_NAME = 80


def plot(
    paths: sweep.NamedPaths,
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
    smooth: float = 0,
) -> list[Path] | Figure:
    """Plots logs, with a panel for each series.

    Each group of rows is drawn at its mean x, as a mean, a band of one standard deviation, a
    minimum and a maximum. A cross at the top marks a group with a NaN or an infinity, and a
    triangle at the bottom a resume. A sweep or a table of several runs gets a panel for each task,
    a colour for each method and a line for each seed.

    Args:
        paths: Logs, runs' folders, folders of runs, globs or URLs, or a dict of those by name. They
            are overlaid.
        out: A .png, .svg or .pdf file, which is replaced atomically.
        keys: The series to draw. By default, all except the columns that give an axis or a label.
        x: "steps", "episodes" or "time". By default, the first that the series has, or the row.
        group: The number of rows in a group; the last may have fewer. By default, enough for 50.
        separate: Whether to write a file for each key: "plot.png" gives "plot-train_loss.png".
        step_key: As for `load`.
        split_by: As for `compare`.
        group_by: As for `compare`.
        task_by: As for `compare`.
        repeats: As for `compare`. By default, a new line begins where the steps start over.
        title: The figure's title.
        xlabel: The label of the x axes.
        ylabel: The label of the y axes.
        smooth: From 0 to under 1: the weight of TensorBoard's smoothing, which is then drawn over
            the faint raw values. By default there are then up to 1,000 groups.

    Returns:
        The list of files written or, without `out`, the Matplotlib figure.
    """
    if out is not None:
        figure.check_format(out)
    elif separate:
        raise ValueError("separate needs out, beside which the files are written.")
    curves.check_options(x, group, smooth)
    if keys is not None and not listed(keys):
        raise ValueError("keys must name at least one series.")
    options = ReadOptions.of(step_key, split_by, group_by, task_by, repeats)
    given = sweep.by_name(paths)
    if not isinstance(paths, Mapping) and not group_by and len(given[""]) > 1:
        given = {name: [path] for name, path in short_names(given[""]).items()}
    logs = loading.load_all(given, options)
    grouped_runs = list(settings.group_runs(logs, options, listed(keys)))
    runs = [run for run, _ in grouped_runs]
    lines: list[curves.Line] = []
    for key in default_keys(runs) if keys is None else dict.fromkeys(listed(keys)):
        lacking = [name for name, own in logs.items() if not any(find_key(key, r) for r in own)]
        if len(lacking) == len(logs):
            where = ", ".join(short_names([path for own in given.values() for path in own]))
            raise unknown_key(key, dict.fromkeys(k for run in runs for k in run), where)
        if lacking and keys is not None:
            printable.warn(f"No key {key!r} in {', '.join(lacking)}.")
        for run, run_group in grouped_runs:
            lines += _lines(run, run_group, key, repeats)
    if lacking := list(dict.fromkeys(n.key for n in lines if x and x not in n.series.axes)):
        fault = f"The log gives no {x} for {', '.join(map(repr, lacking))}"
        if not (lines := [line for line in lines if line.key not in lacking]) or keys is not None:
            raise ValueError(f"{fault}. Choose another x.")
        printable.warn(f"{fault}, which are not drawn.")
    texts = figure.Texts(title, xlabel, ylabel)
    if out is None:
        return curves.draw(lines, None, x, group, texts, smooth)
    drawn = list(dict.fromkeys(line.key for line in lines))
    files = _file_each(Path(out), drawn) if separate else [Path(out)]
    for file, key in zip(files, drawn, strict=False):
        own = [line for line in lines if line.key == key or not separate]
        curves.draw(own, file, x, group, texts, smooth)
    return files


def _lines(
    run: LoggedRun, run_group: settings.RunGroup, key: str, repeats: str | None
) -> Iterator[curves.Line]:
    if (spelling := find_key(key, run)) is None:
        return
    series, method = run[spelling], in_brackets(run_group.method)
    name = f"{run_group.name}{method}" if run_group.name else method[1:-1] or "all runs"
    task = next(iter(run_group.task.values()), "")
    for each in curves.as_lines(series, repeats):
        yield curves.Line(name, key, each, task, run.resumes)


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


class LivePlot:
    """Follows a log, reading each byte once, and draws it as `plot` would.

    The arguments are those of `plot`. A key without its category means that key in every
    category, so that "loss" is still drawn once an evaluation has made it "train/loss".
    """

    def __init__(
        self,
        path: PathLike,
        out: PathLike,
        *,
        keys: str | Sequence[str] | None = None,
        x: str | None = None,
        group: int | None = None,
    ) -> None:
        figure.check_format(out)
        curves.check_options(x, group)
        self._out, self._keys, self._x, self._group = Path(out), listed(keys), x, group
        self._reader, self._is_drawn = LogReader(path), True

    def redraw(self) -> bool:
        """Reads the new lines and replaces the figure. Returns False if nothing new is to draw."""
        if not self._reader.read() and self._is_drawn:
            return False
        self._is_drawn = False  # So that a failed drawing is tried again.
        if lines := [line for line in self._lines() if not self._x or self._x in line.series.axes]:
            curves.draw(lines, self._out, self._x, self._group, figure.Texts())
        self._is_drawn = True
        return bool(lines)

    def close(self) -> None:
        """Frees the history, and warns of what it could not draw. It does not redraw."""
        name, notes, lines = self._reader.name, self._reader.notes, self._lines()
        if (run := self._reader.run) is not None:
            notes += [str(unknown_key(k, run, name)) for k in self._keys if not run.keys_meant(k)]
        if self._x and lines and not any(self._x in line.series.axes for line in lines):
            notes.append(f"{name} gives no {self._x}, so nothing was drawn.")
        self._reader = LogReader(name)
        for note in notes:
            printable.warn(note)

    def _lines(self) -> list[curves.Line]:
        """Returns the keys that have been logged so far."""
        if not (run := self._reader.run):
            return []
        keys = run.keys_meant(*self._keys) if self._keys else default_keys([run])
        return [curves.Line(run.name, key, latest_attempt(run[key])) for key in keys]
