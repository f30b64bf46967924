"""Draws series as the mean, spread and range of groups of rows."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from tfmetrics_logs.files import printable
from tfmetrics_logs.files.arguments import positive_int
from tfmetrics_logs.plot import figure
from tfmetrics_logs.read.series import AXES, Series

_DEFAULT_GROUPS = 50
_MAX_DOTS = 60
_LARGEST_PLAIN_VALUE = 1e100
_BAND: dict[str, Any] = {"alpha": 0.2, "linewidth": 0}
_RANGE: dict[str, Any] = {"linestyle": ":", "linewidth": 0.9}
_NOT_FINITE: dict[str, Any] = {"linestyle": "none", "marker": "x"}

Runs = Mapping[str, Mapping[str, Series]]


def check_options(out: Path, x: str | None, group: int | None) -> None:
    """Refuses bad options of `draw` before any log is read."""
    figure.check_format(out)
    if x is not None and x not in AXES:
        raise ValueError(f"x must be one of {', '.join(AXES)}, got {x!r}.")
    if group is not None:
        positive_int("group", group)


def default_keys(runs: Runs) -> list[str]:
    """Returns all keys but the columns that give an axis, unless there are no others."""
    is_axis = {key: series.is_axis for run in runs.values() for key, series in run.items()}
    return [key for key in is_axis if not is_axis[key]] or list(is_axis)


def group_rows(x: np.ndarray, values: np.ndarray, size: int) -> pd.DataFrame:
    """Reduces float64 `[N]` points, in the order of x, to `ceil(N / size)` rows.

    The columns are x (its mean); mean, std (of the population), min and max of the finite values;
    and all_finite.
    """
    order = np.argsort(x, kind="stable")
    finite = np.isfinite(values)
    rows = pd.DataFrame({"x": x, "y": np.where(finite, values, np.nan), "finite": finite})
    groups = rows.take(order).groupby(np.arange(len(x)) // size)
    return (
        groups["y"]
        .agg(["mean", "min", "max"])
        .assign(
            std=groups["y"].std(ddof=0), x=groups["x"].mean(), all_finite=groups["finite"].all()
        )
    )


def draw(runs: Runs, keys: Sequence[str], out: Path, x: str | None, group: int | None) -> None:
    """Writes a panel for each key to `out`, with the runs that have the key overlaid."""
    shown = [[run[key] for run in runs.values() if key in run] for key in keys]
    sizes = [
        group or math.ceil(max(len(series.values) for series in overlaid) / _DEFAULT_GROUPS)
        for overlaid in shown
    ]
    all_finite = all(np.isfinite(series.values).all() for overlaid in shown for series in overlaid)
    legend = _legend(list(runs), max(sizes) > 1, all_finite)
    with figure.panels(out, len(keys), legend) as panels:
        for panel, key, overlaid, size in zip(panels, keys, shown, sizes, strict=True):
            axis = x or next((a for a in AXES if all(a in s.axes for s in overlaid)), None)
            unit = _unit(overlaid)
            for index, (name, run) in enumerate(runs.items()):
                if key in run:
                    places, values = _points(run[key], axis, f"{key!r} in {name}")
                    _draw_groups(panel, group_rows(places, values / unit, size), size, index)
            in_units = "" if unit == 1 else f"\n(in units of {unit:g})"
            panel.set(xlabel=figure.X_LABELS[axis], ylabel=figure.label(key) + in_units)
            if size > 1:
                panel.set_title(f"groups of {size:,} rows", loc="right", size=8, color="0.4")


def _unit(overlaid: Sequence[Series]) -> float:
    """Returns 1, or a power of ten for values whose squares or whose range would overflow."""
    largest = max(np.abs(s.values).max(initial=0, where=np.isfinite(s.values)) for s in overlaid)
    return 10.0 ** math.floor(math.log10(largest)) if largest > _LARGEST_PLAIN_VALUE else 1


def _points(series: Series, axis: str | None, what: str) -> tuple[np.ndarray, np.ndarray]:
    x = series.axes[axis] if axis else np.arange(1.0, len(series.values) + 1)
    placed = np.isfinite(x)
    if not placed.all():
        printable.warn(f"{what}: rows that lack {axis} are not drawn.", stacklevel=2)
    return x[placed], series.values[placed]


def _draw_groups(panel: Axes, groups: pd.DataFrame, size: int, run_index: int) -> None:
    style = figure.line_style(run_index)
    color, x, mean = style["color"], groups["x"], groups["mean"]
    if size > 1:
        panel.fill_between(x, mean - groups["std"], mean + groups["std"], color=color, **_BAND)
        # One group makes neither a line nor a band.
        if len(groups) == 1:
            panel.errorbar(x, mean, groups["std"], color=color, alpha=0.3, elinewidth=8)
        marker = "_" if len(groups) == 1 else ""
        panel.plot(x, groups[["min", "max"]], color=color, marker=marker, **_RANGE)
    panel.plot(x, mean, marker="." if len(groups) <= _MAX_DOTS else "", markersize=4, **style)
    if len(faulty := x[~groups["all_finite"]]):
        top_edge = panel.get_xaxis_transform()
        panel.plot(
            faulty, np.full(len(faulty), 0.98), color=color, transform=top_edge, **_NOT_FINITE
        )


def _legend(names: Sequence[str], grouped: bool, all_finite: bool) -> list[Artist]:
    handles = figure.run_handles(names) if len(names) > 1 else []
    color = "0.3" if handles else figure.line_style(0)["color"]
    if grouped:
        handles += [
            Line2D([], [], color=color, label="mean"),
            Patch(color=color, label="\u00b11\u03c3", **_BAND),
            Line2D([], [], color=color, label="min, max", **_RANGE),
        ]
    if not all_finite:
        handles.append(Line2D([], [], color=color, label="NaN or inf", **_NOT_FINITE))
    return handles
