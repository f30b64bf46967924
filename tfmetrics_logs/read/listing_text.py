"""A list of runs in words, for `ls`, `watch` and the page of `report`."""

import datetime
import os
import time
from collections.abc import Callable, Sequence

import pandas as pd

from tfmetrics_logs.files.printable import printable
from tfmetrics_logs.read.listing import COLUMNS, TITLES
from tfmetrics_logs.read.settings import as_text

_MAX_SETTING = 40  # In characters.


def heading(runs: pd.DataFrame) -> str:
    """Returns a line such as "30 runs in runs/sweep: 28 finished, 2 failed"."""
    where = f" in {folder}" if (folder := _shared_folder(runs)) else ""
    states = ", ".join(f"{n} {state}" for state, n in runs["state"].value_counts().items())
    key = (
        f"; latest and best of {keys[0]}" if len(keys := runs["key"].dropna().unique()) == 1 else ""
    )
    return f"{len(runs)} run{'s' * (len(runs) != 1)}{where}: {states}{key}"


def cells(runs: pd.DataFrame, keys: Sequence[str] = ()) -> pd.DataFrame:
    """Returns the columns that say something, as text: of the settings, those that differ."""
    formats: dict[str, Callable[..., str]] = {
        "state": str,
        "step": "{:,.0f}".format,
        "progress": lambda share: f"{int(round(100 * share, 9))}%",
        "steps_per_second": format_speed,
        **({"key": str} if runs["key"].nunique() > 1 else {}),
        **dict.fromkeys(["latest", "best", *(key for key in keys if key in runs)], format_number),
        **({"resumes": "{:.0f}".format} if runs["resumes"].any() else {}),
    }
    for name in runs.columns[len(COLUMNS) :]:
        if name not in formats and runs[name].nunique(dropna=False) > 1:
            formats[name] = _setting
    shown = {
        name: runs[name].astype(object).map(show, na_action="ignore").fillna("")
        for name, show in formats.items()
        if runs[name].notna().any()
    }
    if "latest" in shown:  # With a key, a NaN is what the run has logged.
        shown["latest"] = shown["latest"].mask(runs["key"].notna() & runs["latest"].isna(), "nan")
    return pd.DataFrame({"run": run_names(runs), **shown})


def run_names(runs: pd.DataFrame) -> pd.Series:
    """Returns each run's name without the folder that the heading gives."""
    return runs["run"].str.removeprefix(_shared_folder(runs))


def remarks(runs: pd.DataFrame) -> list[str]:
    """Returns a line that says why, for each run that has ended early or cannot be read."""
    rows = zip(run_names(runs), runs["state"], runs["reason"], strict=True)
    return [
        f"{name} {state}: {one_line(reason)}"
        for name, state, reason in rows
        if isinstance(reason, str) and state != "finished"
    ]


def one_line(reason: str) -> str:
    """Returns a message's first and last line. TensorFlow puts the cause below a traceback."""
    first, *others = [line.strip() for line in reason.strip().split("\n")]
    return f"{first} ... {others[-1]}" if others else first


def lines(runs: pd.DataFrame, keys: Sequence[str] = ()) -> list[str]:
    """Returns the header and a line for each run, in aligned columns."""
    columns = []
    for name, column in cells(runs, keys).items():
        texts = [printable(cell) for cell in (TITLES.get(name, name), *column)]
        align = str.ljust if name in ("run", "state", "key") else str.rjust
        width = max(map(len, texts))
        columns.append([align(cell, width) for cell in texts])
    return ["  ".join(row).rstrip() for row in zip(*columns, strict=True)]


def format_number(value: float, digits: int = 4) -> str:
    """Returns that many significant digits, or all that stand before the point."""
    return f"{value:.0f}" if 10 ** (digits - 1) <= abs(value) < 1e9 else f"{value:.{digits}g}"


def format_speed(steps_per_second: float) -> str:
    return f"{steps_per_second:,.{0 if steps_per_second >= 100 else 2}f}"


def format_age(unix_time: float) -> str:
    """Returns the time since then, as in "0:00:04"."""
    return str(datetime.timedelta(seconds=max(0, round(time.time() - unix_time))))


def _setting(value: object) -> str:
    shown = f"{value:.6g}" if isinstance(value, float) and value % 1 else as_text(value)
    return shown if len(shown) <= _MAX_SETTING else f"{shown[: _MAX_SETTING - 3]}..."


def _shared_folder(runs: pd.DataFrame) -> str:
    shared = os.path.commonprefix([name.rstrip("/") for name in runs["run"]])  # noqa: RUF071
    return shared[: max(shared.rfind("/"), shared.rfind(os.sep)) + 1]
