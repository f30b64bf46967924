"""Plots logs: picks the runs, the keys and the files to write."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from tfmetrics_logs.files import printable
from tfmetrics_logs.plot import plotter
from tfmetrics_logs.read.loading import load
from tfmetrics_logs.read.series import PathLike, Series, find_key, unknown_key

_MAX_KEY_IN_FILE_NAME = 80


def plot(
    paths: PathLike | Sequence[PathLike],
    out: PathLike,
    *,
    keys: str | Sequence[str] | None = None,
    x: str | None = None,
    group: int | None = None,
    separate: bool = False,
    step_key: str | None = None,
) -> list[Path]:
    """Draws the mean, a band of one standard deviation, and the min and max of groups of rows.

    Args:
        paths: a log file or a run's folder, or several, which are overlaid.
        out: a .png, .svg or .pdf file, which is replaced atomically.
        keys: the series to draw. By default, all but the columns that give an axis.
        x: "steps", "episodes" or "time". By default, the first that the series has, or the row.
        group: rows in a group; a last, short group counts too. By default, enough for 50 groups.
        separate: writes `<out's stem>-<key>.<out's suffix>` for each key, instead of one grid.
        step_key: as for `load`.

    Returns:
        The files written.
    """
    out = Path(out)
    plotter.check_options(out, x, group)
    paths = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    if not paths:
        raise ValueError("paths must name at least one log.")
    runs: plotter.Runs = {name: load(path, step_key) for name, path in name_runs(paths).items()}
    if keys is None:
        keys = _keys_with_axis(runs, plotter.default_keys(runs), x, required=False)
    else:
        keys = [keys] if isinstance(keys, str) else list(dict.fromkeys(keys))
        runs = _select(runs, keys)
        keys = _keys_with_axis(runs, keys, x, required=True)
    files = {out: keys}
    if separate:
        files = {path: [key] for path, key in zip(_file_each(out, keys), keys, strict=True)}
    for path, keys_in_file in files.items():
        plotter.draw(runs, keys_in_file, path, x, group)
    return list(files)


def name_runs(paths: Sequence[PathLike]) -> dict[str, PathLike]:
    """Names each run by its path, without the leading folders that all have in common."""
    absolute = [Path(os.path.abspath(path)) for path in paths]
    shared = os.path.commonpath([path.parent for path in absolute])
    return {str(a.relative_to(shared)): path for a, path in zip(absolute, paths, strict=True)}


def _select(runs: plotter.Runs, keys: Sequence[str]) -> dict[str, dict[str, Series]]:
    if not keys:
        raise ValueError("keys must name at least one series.")
    selected: dict[str, dict[str, Series]] = {name: {} for name in runs}
    for key in keys:
        for name, run in runs.items():
            if (spelling := find_key(key, run)) is not None:
                selected[name][key] = run[spelling]
        lacking = [name for name in runs if key not in selected[name]]
        if len(lacking) == len(runs):
            known = dict.fromkeys(known_key for run in runs.values() for known_key in run)
            raise unknown_key(key, known, ", ".join(runs))
        if lacking:
            printable.warn(f"No key {key!r} in {', '.join(lacking)}.", stacklevel=3)
    return selected


def _keys_with_axis(
    runs: plotter.Runs, keys: list[str], x: str | None, required: bool
) -> list[str]:
    lacking = [
        key
        for key in keys
        if x and any(key in run and x not in run[key].axes for run in runs.values())
    ]
    if lacking:
        fault = f"The log gives no {x} for {', '.join(map(repr, lacking))}"
        if required or lacking == keys:
            raise ValueError(f"{fault}. Choose another x.")
        printable.warn(f"{fault}, which are not drawn.", stacklevel=3)
    return [key for key in keys if key not in lacking]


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
