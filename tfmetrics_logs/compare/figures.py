"""Draws the result of `compare`: an overview, or one figure for a paper's column."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.patches import Patch
from matplotlib.ticker import EngFormatter, MaxNLocator

from tfmetrics_logs.compare.estimates import AGGREGATES
from tfmetrics_logs.compare.verdicts import Result, beats, level
from tfmetrics_logs.plot import figure
from tfmetrics_logs.read.series import PathLike

_GREY = "0.3"
_TASKS_IN_A_ROW, _MAX_ROWS_IN_A_COLUMN = 4, 8
_PAIR_WIDTH = 26
_PROFILE_TAIL = 0.05
_WORD = re.compile(r"[\W_]*(?:[A-Z]+(?![a-z])|[^\W_][^\W_A-Z]*)|[\W_]+")


def check_out(out: PathLike | None, name: str | None) -> None:
    """Refuses a figure that could not be written, before any log is read."""
    if out is not None:
        figure.check_format(Path(out))
    elif name is not None:
        raise ValueError("figure needs out, the file to write it to.")


def draw(result: Result, out: Path, name: str | None) -> None:
    """Writes one of the figures `FOR_PAPER`, or without a name the overview."""
    (FOR_PAPER[name] if name else _overview)(result, out)


def _overview(result: Result, out: Path) -> None:
    curves, has_pairs = result["curves"], bool(result["improvement"])
    names = [
        f"{name} (n={method['seeds']}{'' if method['enough_seeds'] else ', too few seeds'})"
        for name, method in result["methods"].items()
    ]
    interval = Patch(color=_GREY, alpha=0.3, linewidth=0, label=f"{level(result)} interval")
    legend = [*figure.run_handles(names), interval]
    with figure.panels(out, len(curves) + len(AGGREGATES) + has_pairs, legend) as panels:
        for task, panel in zip(curves, panels, strict=False):
            _draw_bands(panel, result, curves[task], result["x"])
            panel.axvline(result["scored_at"][task], color=_GREY, linestyle=":")
            panel.set_xlabel(f"{figure.X_LABELS[result['x']]} (dotted: where scored)")
            panel.set_ylabel(figure.label(f"IQM: {result['key']}"))
            panel.set_title(figure.label(task, 60), size=9)
        for name, panel in zip(AGGREGATES, panels[len(curves) :], strict=False):
            _draw_aggregate(panel, result, name, thickness=12)
            panel.set_xlabel(figure.label(f"{_title(result, name)}: {_score(result)}", 60))
        if has_pairs:
            _draw_improvement(panels[-1], result, thickness=12, width=14)


def _curves(result: Result, out: Path) -> None:
    curves = _needed(result["curves"], "curves", "logs, not arrays of scores")
    wide = len(curves) > _TASKS_IN_A_ROW * _MAX_ROWS_IN_A_COLUMN
    columns = 2 * _TASKS_IN_A_ROW if wide else min(_TASKS_IN_A_ROW, math.ceil(len(curves) ** 0.5))
    rows, width = math.ceil(len(curves) / columns), figure.PAGE if wide else figure.COLUMN
    height = 0.4 + rows * (0.35 + 0.5 * width / columns)
    is_small = columns >= _TASKS_IN_A_ROW
    title_size = 6 if is_small else 7
    with figure.for_paper(out, (width, height), _legend(result)) as page:
        titles = _distinct_parts(list(curves)) if is_small else list(curves)
        for index, (task, title) in enumerate(zip(curves, titles, strict=True)):
            panel = page.add_subplot(rows, columns, index + 1)
            _draw_bands(panel, result, curves[task], result["x"])
            if task in result["cut_short"]:
                panel.axvline(result["scored_at"][task], color=_GREY, linestyle=":")
            characters = int(105 * width / columns / title_size)
            if len(title) > characters:  # "MontezumaRevenge" can then wrap between its words.
                title = re.sub("(?<=[a-z])(?=[A-Z])", " ", title)
            panel.set_title(figure.label(title, characters), size=title_size, pad=2)
            panel.tick_params(labelsize=title_size - 0.5)
            bins_of = {panel.xaxis: max(2, 6 // columns), panel.yaxis: 4 if is_small else 6}
            for axis, bins in bins_of.items():
                axis.set_major_locator(MaxNLocator(bins, steps=[1, 2, 5, 10]))
                _shorten_numbers(axis)
        page.supxlabel(figure.X_LABELS[result["x"]])
        page.supylabel(figure.label(f"IQM of {result['key']}", int(14 * height)))


def _aggregates(result: Result, out: Path) -> None:
    height = 0.75 + 2 * _rows_height(list(map(_tick, result["methods"])))
    with figure.for_paper(out, (figure.COLUMN, height)) as page:
        for name, panel in zip(AGGREGATES, page.subplots(2, 2, sharey=True).flat, strict=True):
            _draw_aggregate(panel, result, name, thickness=7)
            panel.set_title(_title(result, name))
            panel.locator_params(axis="x", nbins=3)
        page.supxlabel(figure.label(_score(result), 50))


def _improvement(result: Result, out: Path) -> None:
    pairs = _needed(result["improvement"], "improvement", "two methods or more")
    height = 0.45 + _rows_height([_pair_tick(result, pair, _PAIR_WIDTH) for pair in pairs])
    with figure.for_paper(out, (figure.COLUMN, height)) as page:
        _draw_improvement(page.subplots(), result, thickness=7, width=_PAIR_WIDTH)


def _profile(result: Result, out: Path) -> None:
    profiles, is_max = result["profiles"], result["mode"] == "max"
    with figure.for_paper(out, (figure.COLUMN, 2.1), _legend(result)) as page:
        panel = page.subplots()
        _draw_bands(panel, result, profiles, "thresholds", step="post" if is_max else "pre")
        # One game's huge scores would squeeze all the rest against the edge.
        shown = [
            threshold
            for profile in profiles.values()
            for threshold, share in zip(profile["thresholds"], profile["estimate"], strict=True)
            if share >= _PROFILE_TAIL
        ]
        if np.ptp(next(iter(profiles.values()))["thresholds"]) > 2 * np.ptp(shown) > 0:
            panel.set_xlim(min(shown), max(shown))
        panel.set_xlabel(figure.label(f"τ: {_score(result)}", 50))
        panel.set(ylabel=f"Share of runs with a score {beats(result)} τ", ylim=(-0.02, 1.02))


def _efficiency(result: Result, out: Path) -> None:
    curves = _needed(result["efficiency"], "efficiency", "logs whose ranges overlap")
    with figure.for_paper(out, (figure.COLUMN, 2.1), _legend(result)) as page:
        panel = page.subplots()
        _draw_bands(panel, result, curves, result["x"])
        _shorten_numbers(panel.xaxis)
        panel.set_xlabel(figure.X_LABELS[result["x"]])
        panel.set_ylabel(figure.label(f"IQM of {_score(result)}", 30))


FOR_PAPER: dict[str, Callable[[Result, Path], None]] = {
    "curves": _curves,
    "aggregates": _aggregates,
    "improvement": _improvement,
    "profile": _profile,
    "efficiency": _efficiency,
}


def _draw_bands(panel: Axes, result: Result, curves: Result, x: str, step: Any = None) -> None:
    for index, name in enumerate(result["methods"]):
        if curve := curves.get(name):
            style = figure.line_style(index)
            ends = curve["low"], curve["high"]
            panel.fill_between(curve[x], *ends, step=step, color=style["color"], alpha=0.2, lw=0)
            style["drawstyle"] = f"steps-{step}" if step else "default"
            panel.plot(curve[x], curve["estimate"], marker="" if curve[x][1:] else ".", **style)


def _draw_aggregate(panel: Axes, result: Result, name: str, thickness: float) -> None:
    rows = [
        (_tick(method), found[name], figure.line_style(index)["color"])
        for index, (method, found) in enumerate(result["methods"].items())
    ]
    _draw_intervals(panel, rows, thickness)


def _draw_improvement(panel: Axes, result: Result, thickness: float, width: int) -> None:
    rows = [(_pair_tick(result, pair, width), pair, _GREY) for pair in result["improvement"]]
    _draw_intervals(panel, rows, thickness)
    panel.axvline(0.5, color=_GREY, linestyle=":")
    panel.set(xlabel="Probability of improvement", xlim=(-0.02, 1.02))


def _draw_intervals(
    panel: Axes, rows: Sequence[tuple[str, Mapping[str, float], str]], thickness: float
) -> None:
    for y, (_, interval, color) in enumerate(rows):
        ends = [interval["low"], interval["high"]]
        panel.plot(ends, [y, y], color=color, alpha=0.35, lw=thickness, solid_capstyle="butt")
        panel.plot(
            interval["estimate"], y, "|", color=color, ms=thickness * 4 / 3, mew=thickness / 6
        )
    panel.set_yticks(range(len(rows)), [name for name, _, _ in rows])
    panel.set_ylim(len(rows) - 0.5, -0.5)
    panel.grid(axis="y", visible=False)


def _needed(part: Any, name: str, what: str) -> Any:
    if not part:
        raise ValueError(f"The figure {name} needs {what}.")
    return part


def _legend(result: Result) -> list[Artist]:
    return figure.run_handles(list(result["methods"]))


def _score(result: Result) -> str:
    return "normalised score" if result["normalized"] else result["key"] or "score"


def _title(result: Result, aggregate: str) -> str:
    against = f" to {result['target']:g}" if aggregate == "optimality_gap" else ""
    return AGGREGATES[aggregate] + against


def _tick(name: str) -> str:
    return figure.label(name, width=12)


def _pair_tick(result: Result, pair: Result, width: int) -> str:
    a, b = figure.label(pair["a"], width), figure.label(f"{beats(result)} {pair['b']}", width)
    return f"{a} {b}" if len(a + b) < width else f"{a}\n{b}"


def _rows_height(ticks: Sequence[str]) -> float:
    return len(ticks) * (0.17 + 0.11 * max(tick.count("\n") for tick in ticks))


def _shorten_numbers(axis: Any) -> None:
    """Writes 20k for 20000, and leaves 0.2 as it is."""
    short = EngFormatter(sep="")
    axis.set_major_formatter(
        lambda x, _: short(x) if abs(x) >= 1 else short.fix_minus(f"{round(x, 12):g}")
    )


def _distinct_parts(tasks: Sequence[str]) -> list[str]:
    """Drops the words that all tasks begin or end with, such as "NoFrameskip-v4"."""
    words = [_WORD.findall(task) for task in tasks]
    for end in (0, -1):
        while min(map(len, words)) > 1 and len({task[end] for task in words}) == 1:
            for task in words:
                del task[end]
    return ["".join(task).strip("-_ /") for task in words]
