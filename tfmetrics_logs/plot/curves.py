"""Draws series as the mean, spread and range of groups of rows."""

import collections
import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from tfmetrics_logs.files import printable
from tfmetrics_logs.files.arguments import check_choice, positive_int
from tfmetrics_logs.plot import figure
from tfmetrics_logs.read.series import AXES, TIED, LoggedSeries, split_repeats

_DEFAULT_GROUPS, _SMOOTHED_GROUPS = 50, 1_000
_MAX_DOTS = 60
_LARGEST_PLAIN_VALUE = 1e100
_BAND: figure.Style = {"alpha": 0.2, "linewidth": 0}
_RANGE: figure.Style = {"linestyle": ":", "linewidth": 0.9}
_NOT_FINITE: figure.Style = {"linestyle": "none", "marker": "x"}
_RESUME: figure.Style = {"linestyle": "none", "marker": "^", "markersize": 5}


class Line(NamedTuple):
    """One run's series. Lines of one name share a colour, and those of one key and task a panel."""

    name: str
    key: str
    series: LoggedSeries
    task: str = ""
    resumes: Sequence[float] = ()  # The steps at which the run was resumed.


def check_options(x: str | None, group: int | None, smooth: float = 0) -> None:
    """Refuses bad options of `draw` before any log is read."""
    check_choice("x", x, [None, *AXES])
    if group is not None:
        positive_int("group", group)
    if not 0 <= smooth < 1:
        raise ValueError(f"smooth must be at least 0 and under 1, got {smooth!r}.")


def draw(
    lines: Sequence[Line],
    out: Path | None,
    x: str | None,
    group: int | None,
    texts: figure.Texts,
    smooth: float = 0,
) -> figure.Page:
    """Draws a panel for each key and task, and writes the figure to `out` if that is given."""
    panels: dict[tuple[str, str], list[Line]] = collections.defaultdict(list)
    for line in lines:
        panels[line.key, line.task].append(line)
    counts = collections.Counter((line.name, line.key, line.task) for line in lines)
    seeds = {name: count for (name, _, _), count in sorted(counts.items(), key=lambda c: c[1])}
    names = list(dict.fromkeys(line.name for line in lines))
    count = _SMOOTHED_GROUPS if smooth else _DEFAULT_GROUPS
    sizes = [
        group or math.ceil(max(len(line.series.values) for line in own) / count)
        for own in panels.values()
    ]
    has_seeds = max(seeds.values()) > 1  # Then the spread within each would hide that between them.
    entries = [f"{n} ({figure.seeds(seeds[n])})" if has_seeds else n for n in names]
    has_spread = not (has_seeds or smooth)
    legend = figure.run_handles(entries) if len(names) > 1 or has_seeds else []
    legend += _marks("0.3" if legend else None, max(sizes) > 1 and has_spread, lines, smooth)
    with figure.page(out, legend, texts.title) as page:
        figure.add_panels(page, len(panels))
        for panel, ((key, task), own), size in zip(page.axes, panels.items(), sizes, strict=True):
            axis = x or next((a for a in AXES if all(a in line.series.axes for line in own)), None)
            unit = _unit([line.series for line in own])
            for line in own:
                places, values = points(line.series, axis, f"{key!r} in {line.name}")
                style = figure.line_style(names.index(line.name))
                groups = group_rows(places, values / unit, size)
                if smooth:
                    _draw_raw(panel, groups, style["color"])
                    groups = group_rows(*_smoothed(places, values / unit, smooth), size)
                _draw_groups(panel, groups, size > 1 and has_spread, style)
                _mark(panel, _resumes_on(line, axis), 0.02, style["color"], _RESUME)
            in_units = "" if unit == 1 else f"\n(in units of {unit:g})"
            panel.xaxis.set_major_formatter(figure.short_number)
            panel.set_xlabel(figure.wrap(texts.xlabel or figure.X_LABELS[axis], 60))
            panel.set_ylabel(figure.wrap(texts.ylabel or key) + in_units)
            panel.set_title(figure.wrap(task, 30), loc="left", size=9)
            if size > 1:
                panel.set_title(f"groups of {size:,} rows", loc="right", size=8, color="0.4")
    return page


def as_lines(series: LoggedSeries, repeats: str | None) -> list[LoggedSeries]:
    """Splits a series as `repeats` says. By default, a new line begins where steps start over."""
    return split_repeats(series, repeats or ("pool" if series.doubt == TIED else "seeds"))


def group_rows(x: np.ndarray, values: np.ndarray, size: int) -> pd.DataFrame:
    """Reduces float64 `[N]` points, in the order of x, to `ceil(N / size)` rows.

    The columns are x (its mean); mean, std (of the population), min and max of the finite values;
    and all_finite.
    """
    order = np.argsort(x, kind="stable")
    finite = np.isfinite(values)
    rows = pd.DataFrame({"x": x, "y": np.where(finite, values, np.nan), "finite": finite})
    groups = rows.take(order).groupby(np.arange(len(x)) // size)
    found = groups["y"].agg(["mean", "min", "max"]).assign(std=groups["y"].std(ddof=0))
    return found.assign(x=groups["x"].mean(), all_finite=groups["finite"].all())


def _unit(overlaid: Sequence[LoggedSeries]) -> float:
    """Returns 1, or a power of ten for values whose squares or whose range would overflow."""
    largest = max(np.abs(s.values).max(initial=0, where=np.isfinite(s.values)) for s in overlaid)
    return 10.0 ** math.floor(math.log10(largest)) if largest > _LARGEST_PLAIN_VALUE else 1


def points(series: LoggedSeries, axis: str | None, what: str) -> tuple[np.ndarray, np.ndarray]:
    """Returns float64 `[N]` x and y, without the rows that lack an x. `what` is for the warning."""
    x = series.axes[axis] if axis else np.arange(1.0, len(series.values) + 1)
    placed = np.isfinite(x)
    if not placed.all():
        printable.warn(f"{what}: rows that lack {axis} are not drawn.")
    return x[placed], series.values[placed]


def _smoothed(x: np.ndarray, values: np.ndarray, weight: float) -> tuple[np.ndarray, np.ndarray]:
    """TensorBoard's debiased moving average, which passes over the values that are not finite."""
    order = np.argsort(x, kind="stable")
    raw = pd.Series(values[order])
    average = raw.where(finite := np.isfinite(raw)).ewm(alpha=1 - weight, ignore_na=True).mean()
    return x[order], average.where(finite, raw).to_numpy()


def _resumes_on(line: Line, axis: str | None) -> Sequence[float]:
    axes = line.series.axes
    if not line.resumes or axis is None or "steps" not in axes:
        return ()
    if axis == "steps":
        return line.resumes
    return np.interp(line.resumes, axes["steps"], axes[axis]).tolist()


def _mark(panel: Axes, x: Sequence[float], height: float, color: str, style: figure.Style) -> None:
    """Draws marks at a share of the panel's height."""
    if len(x):
        y = np.full(len(x), height)
        panel.plot(x, y, color=color, transform=panel.get_xaxis_transform(), **style)


def _draw_raw(panel: Axes, groups: pd.DataFrame, color: str) -> None:
    """Draws a faint line through each group's extremes, so that smoothing hides no spike."""
    extremes = groups[["min", "max"]].to_numpy().ravel()
    panel.plot(groups["x"].repeat(2), extremes, color=color, alpha=0.2, linewidth=0.8)


def _draw_groups(panel: Axes, groups: pd.DataFrame, has_spread: bool, style: figure.Style) -> None:
    color, x, mean = style["color"], groups["x"], groups["mean"]
    if has_spread:
        panel.fill_between(x, mean - groups["std"], mean + groups["std"], color=color, **_BAND)
        # One group makes neither a line nor a band.
        if len(groups) == 1:
            panel.errorbar(x, mean, groups["std"], color=color, alpha=0.3, elinewidth=8)
        marker = "_" if len(groups) == 1 else ""
        panel.plot(x, groups[["min", "max"]], color=color, marker=marker, **_RANGE)
    panel.plot(x, mean, marker="." if len(groups) <= _MAX_DOTS else "", markersize=4, **style)
    _mark(panel, x[~groups["all_finite"]], 0.98, color, _NOT_FINITE)


def _marks(color: str | None, grouped: bool, lines: Sequence[Line], smooth: float) -> list[Artist]:
    handles: list[Artist] = []
    color = color or figure.line_style(0)["color"]
    if grouped:
        handles += [
            Line2D([], [], color=color, label="mean of a group"),
            Patch(color=color, label="\u00b11\u03c3 in it", **_BAND),
            Line2D([], [], color=color, label="its min, max", **_RANGE),
        ]
    if smooth:
        handles.append(
            Line2D([], [], color=color, alpha=0.2, label=f"before smoothing by {smooth:g}")
        )
    if any(line.resumes for line in lines):
        handles.append(Line2D([], [], color=color, label="resumed", **_RESUME))
    if not all(np.isfinite(line.series.values).all() for line in lines):
        handles.append(Line2D([], [], color=color, label="NaN or inf", **_NOT_FINITE))
    return handles
