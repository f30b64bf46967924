"""Draws the result of `compare`: an overview, or one figure for a paper's column."""

import math
import re
from collections.abc import Mapping, Sequence, Sized
from pathlib import Path
from typing import Literal

import numpy as np
import scipy
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from tfmetrics_logs.compare.estimates import AGGREGATES, Aggregate, Band, Interval
from tfmetrics_logs.compare.results import Result
from tfmetrics_logs.compare.verdicts import aggregates, better_sign, confidence_text, pairs
from tfmetrics_logs.plot import figure
from tfmetrics_logs.plot.figure import Style, Texts

_GREY = "0.3"
_TASKS_IN_A_ROW, _MAX_ROWS_IN_A_COLUMN = 4, 8
_PROFILE_TAIL = 0.05
_LABEL_WIDTH, _PAPER_LABEL_WIDTH = 28, 12  # In characters.
_WORD = re.compile(r"[\W_]*(?:[A-Z]+(?![a-z])|[^\W_][^\W_A-Z]*)|[\W_]+")
_DOTTED: Style = {"color": _GREY, "linestyle": ":"}
_UNSURE: Style = {"marker": "o", "markerfacecolor": "white"}  # A single seed.


def draw(result: Result, out: Path, name: str | None, texts: Texts, plain_legend: bool) -> None:
    """Writes one of the figures `FOR_PAPER`, or without a name the overview."""
    names = figure.run_handles(list(result["methods"]))
    legend = names if plain_legend else _legend(result, marks_scoring=name in (None, "curves"))
    with figure.page(out, legend, texts.title, for_paper=name is not None) as page:
        (FOR_PAPER[name] if name else _overview)(page, result, texts)


def _overview(page: figure.Page, result: Result, texts: Texts) -> None:
    curves, titles, has_pairs = result["curves"], _titles(result), bool(result["improvement"])
    labels = [_method_labels(result, _LABEL_WIDTH), _pair_labels(result, _LABEL_WIDTH)]
    height, left = np.max([_room_for(own) for own in labels], axis=0)
    panels = figure.add_panels(page, len(curves) + len(titles) + has_pairs, height, left)
    for task, panel in zip(curves, panels, strict=False):
        _draw_task(panel, result, task)
        centre = _centre(result, ", ".join(result["keys"][task]))
        _label_axes(panel, texts, figure.X_LABELS[result["x"]], centre)
        panel.set_title(figure.wrap(task, 60), size=9)
    for name, panel in zip(titles, panels[len(curves) :], strict=False):
        _draw_aggregate(panel, result, name, thickness=12, width=_LABEL_WIDTH)
        panel.set_xlabel(figure.wrap(f"{titles[name]}: {_score(result)}", 60))
    if has_pairs:
        _draw_improvement(panels[-1], result, thickness=12, width=_LABEL_WIDTH)


def _curves(page: Figure, result: Result, texts: Texts) -> None:
    _require(curves := result["curves"], "curves", "logs with steps, not final scores")
    wide = len(curves) > _TASKS_IN_A_ROW * _MAX_ROWS_IN_A_COLUMN
    columns = 2 * _TASKS_IN_A_ROW if wide else min(_TASKS_IN_A_ROW, math.ceil(len(curves) ** 0.5))
    rows, width = math.ceil(len(curves) / columns), figure.PAGE if wide else figure.COLUMN
    page.set_size_inches(width, height := 0.4 + rows * (0.35 + 0.5 * width / columns))
    size = 6 if columns >= _TASKS_IN_A_ROW else 7
    room = int(95 * width / columns / size)  # In characters. A longer word shrinks.
    titles = _distinct_parts(list(curves)) if max(map(len, curves)) > room else list(curves)
    for index, (task, title) in enumerate(zip(curves, titles, strict=True)):
        _draw_task(panel := page.add_subplot(rows, columns, index + 1), result, task)
        longest = max(map(len, (title := figure.wrap(title, room)).split("\n")))
        panel.set_title(title, size=size * room / max(room, longest), pad=2)
        panel.tick_params(labelsize=size - 0.5)
        panel.locator_params(nbins=4 if columns > 1 else 6, steps=[1, 2, 5, 10])
        if columns > 2:  # Only the start and one round number have room.
            end = panel.dataLim.x1
            panel.set_xticks([0, float(f"{end:.2g}") if 0 < end < np.inf else 1])
        panel.yaxis.set_major_formatter(figure.short_number)
    page.supxlabel(figure.wrap(texts.xlabel or figure.X_LABELS[result["x"]], 50))
    page.supylabel(figure.wrap(texts.ylabel or _centre(result, result["key"]), int(14 * height)))


def _aggregates(page: Figure, result: Result, texts: Texts) -> None:
    titles = _titles(result)
    rows, columns = (2, 2) if len(titles) == 4 else (1, len(titles))
    for name, panel in zip(titles, page.subplots(rows, columns, sharey=True).flat, strict=True):
        _draw_aggregate(panel, result, name, thickness=7, width=_PAPER_LABEL_WIDTH)
        panel.set_title(titles[name])
        panel.locator_params(axis="x", nbins=5 - columns)
        panel.xaxis.set_major_formatter(figure.short_number)
    page.set_size_inches(figure.COLUMN, 0.15 + rows * (0.3 + _rows_height(page.axes[0])))
    page.supxlabel(figure.wrap(texts.xlabel or _score(result), 50))
    if texts.ylabel:
        page.supylabel(figure.wrap(texts.ylabel))


def _improvement(page: Figure, result: Result, texts: Texts) -> None:
    _require(result["improvement"], "improvement", "two methods or more")
    _draw_improvement(panel := page.subplots(), result, thickness=7, width=26)
    page.set_size_inches(figure.COLUMN, 0.55 + _rows_height(panel))
    panel.set(xlabel=texts.xlabel or panel.get_xlabel(), ylabel=texts.ylabel)


def _profile(page: Figure, result: Result, texts: Texts) -> None:
    profiles, panel = result["profiles"], page.subplots()
    _draw_bands(panel, result, profiles, "thresholds", "post" if result["mode"] == "max" else "pre")
    # One game's huge scores would squeeze all the rest against the edge.
    thresholds = np.array(next(iter(profiles.values()))["thresholds"])
    is_high = np.max([p["estimate"] for p in profiles.values()], axis=0) >= _PROFILE_TAIL
    shown = thresholds[scipy.ndimage.binary_dilation(is_high)]  # With the last step down.
    if np.ptp(thresholds) > 2 * np.ptp(shown) > 0:
        panel.set_xlim(shown.min(), shown.max())
    panel.set_ylim(-0.02, 1.02)
    share = f"Share of runs with a score {better_sign(result)} τ"
    _label_axes(panel, texts, f"τ: {_score(result)}", share)


def _efficiency(page: Figure, result: Result, texts: Texts) -> None:
    _require(curves := result["efficiency"], "efficiency", "logs whose ranges overlap")
    _draw_bands(panel := page.subplots(), result, curves, result["x"])
    panel.locator_params(nbins=6)
    panel.xaxis.set_major_formatter(figure.short_number)
    _label_axes(panel, texts, figure.X_LABELS[result["x"]], _centre(result, _score(result)))


FOR_PAPER = {
    "curves": _curves,
    "aggregates": _aggregates,
    "improvement": _improvement,
    "profile": _profile,
    "efficiency": _efficiency,
}


def _draw_task(panel: Axes, result: Result, task: str) -> None:
    _draw_bands(panel, result, result["curves"][task], result["x"])
    panel.xaxis.set_major_formatter(figure.short_number)
    if _goes_on(result, task):
        panel.axvline(result["scored_at"][task], **_DOTTED)


def _goes_on(result: Result, task: str) -> bool:
    """Whether a curve goes visibly past the point at which its task is scored."""
    ends = (curve[result["x"]][-1] for curve in result["curves"][task].values())
    return any(end > 1.01 * result["scored_at"][task] for end in ends)


def _draw_bands(
    panel: Axes,
    result: Result,
    curves: Mapping[str, Band],
    x: str,
    step: Literal["pre", "post"] | None = None,
) -> None:
    for index, name in enumerate(result["methods"]):
        if curve := curves.get(name):
            style = figure.line_style(index)
            ends = curve["low"], curve["high"]
            panel.fill_between(curve[x], *ends, step=step, color=style["color"], alpha=0.2, lw=0)
            style |= {"drawstyle": f"steps-{step}" if step else "default", "markersize": 2.5}
            if math.isnan(curve["low"][0]):
                style |= _UNSURE | {"lw": 0.5, "mew": 0.5, "markevery": len(curve[x]) // 8 + 1}
            elif not curve[x][1:]:
                style["marker"] = "o"
            panel.plot(curve[x], curve["estimate"], **style)


def _draw_aggregate(
    panel: Axes, result: Result, name: Aggregate, thickness: float, width: int
) -> None:
    colors = {method: figure.line_style(i)["color"] for i, method in enumerate(result["methods"])}
    labelled = zip(_method_labels(result, width), result["ranking"], strict=True)
    rows = [(label, result["methods"][method][name], colors[method]) for label, method in labelled]
    _draw_intervals(panel, rows, thickness)


def _draw_improvement(panel: Axes, result: Result, thickness: float, width: int) -> None:
    labelled = zip(_pair_labels(result, width), pairs(result), strict=True)
    _draw_intervals(panel, [(label, pair, _GREY) for label, pair in labelled], thickness)
    panel.axvline(0.5, **_DOTTED)
    best = " of the best" if _are_against_the_best(result) else ""
    panel.set(
        xlabel=f"Probability of improvement{best}\n(dotted: an even chance)", xlim=(-0.02, 1.02)
    )


def _method_labels(result: Result, width: int) -> list[str]:
    return [figure.wrap(method, width) for method in result["ranking"]]


def _pair_labels(result: Result, width: int) -> list[str]:
    labels = []
    for pair in pairs(result):
        a, b = (
            figure.wrap(pair["a"], width),
            figure.wrap(f"{better_sign(result)} {pair['b']}", width),
        )
        both = f"{a} {b}" if len(a + b) < width else f"{a}\n{b}"
        labels.append(b if _are_against_the_best(result) else both)
    return labels


def _are_against_the_best(result: Result) -> bool:
    """Whether several pairs begin with one name, which then need not be on every row."""
    return 1 < len(result["improvement"]) < len(result["methods"])


def _room_for(labels: Sequence[str]) -> tuple[float, float]:
    """Returns the height in which rows with those labels stay apart, and their width, in inches."""
    lines = [label.split("\n") for label in labels] or [[""]]
    longest = max(len(line) for own in lines for line in own)
    return len(lines) * (0.09 + 0.16 * max(map(len, lines))), 0.2 + 0.085 * longest


def _draw_intervals(
    panel: Axes, rows: Sequence[tuple[str, Interval, str]], thickness: float
) -> None:
    for y, (_, interval, color) in enumerate(rows):
        ends = [interval["low"], interval["high"]]
        panel.plot(ends, [y, y], color=color, alpha=0.35, lw=thickness, solid_capstyle="butt")
        mark = {"marker": "|", "ms": thickness * 4 / 3, "mew": thickness / 6}
        style: Style = _UNSURE | {"ms": thickness * 0.6} if math.isnan(ends[0]) else mark
        panel.plot(interval["estimate"], y, color=color, **style)
    panel.set_yticks(range(len(rows)), [name for name, _, _ in rows])
    panel.set_ylim(len(rows) - 0.5, -0.5)
    panel.grid(axis="y", visible=False)


def _require(part: Sized, name: str, what: str) -> None:
    if not part:
        raise ValueError(f"The figure {name} needs {what}.")


def _legend(result: Result, marks_scoring: bool) -> list[Artist]:
    """Says how many seeds each method has, and what the shading and the marks are."""
    names, methods = [], result["methods"]
    for name, method in methods.items():
        short = sum(run["method"] == name for run in result["short_runs"])
        facts = [
            figure.seeds(method["seeds"]) + (" a task" if len(result["tasks"]) > 1 else ""),
            "" if method["enough_seeds"] else "too few",
            f"{short} ended early" if short else "",
        ]
        names.append(f"{name} ({', '.join(filter(None, facts))})")
    legend = figure.run_handles(names)
    counts = [task["seeds"] for method in methods.values() for task in method["by_task"].values()]
    if max(counts) > 1:
        label = f"{confidence_text(result)} bootstrap interval"
        legend += [Patch(color=_GREY, alpha=0.3, lw=0, label=label)]
    if min(counts) == 1:
        legend += [Line2D([], [], lw=0, ms=4, c=_GREY, label="1 seed: error unknown", **_UNSURE)]
    if marks_scoring and any(_goes_on(result, task) for task in result["curves"]):
        legend += [Line2D([], [], label="where runs are scored", **_DOTTED)]
    return legend


def _label_axes(panel: Axes, texts: Texts, x: str, y: str) -> None:
    panel.set_xlabel(figure.wrap(texts.xlabel or x, 50))
    panel.set_ylabel(figure.wrap(texts.ylabel or y, 32))


def _centre(result: Result, what: str | None) -> str:
    return f"{AGGREGATES['iqm' if result['statistic'] == 'iqm' else 'mean']} of {what}"


def _score(result: Result) -> str:
    return "normalised score" if result["normalized"] else result["key"] or "score"


def _titles(result: Result) -> dict[Aggregate, str]:
    to_target = {"optimality_gap": f" to {result['target']:g}"}
    return {name: title + to_target.get(name, "") for name, title in aggregates(result).items()}


def _rows_height(panel: Axes) -> float:
    lines = [tick.get_text().count("\n") for tick in panel.get_yticklabels()]
    return len(lines) * (0.17 + 0.11 * max(lines))


def _distinct_parts(tasks: Sequence[str]) -> list[str]:
    """Drops the words that all tasks begin or end with, such as "NoFrameskip-v4"."""
    words = [_WORD.findall(task) for task in tasks]
    for end in (0, -1):
        while words[1:] and min(map(len, words)) > 1 and len({task[end] for task in words}) == 1:
            for task in words:
                del task[end]
    return ["".join(task).strip("-_ /") for task in words]
