"""Draws the result of `compare`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.patches import Patch

from tfmetrics_logs import figure

TITLES = {"iqm": "IQM", "mean": "Mean", "median": "Median", "optimality_gap": "Optimality gap"}


def draw(result: Mapping[str, Any], out: Path) -> None:
    """Writes a panel for each task's curves, for each aggregate and for the improvement."""
    methods, curves, pairs = result["methods"], result["curves"], result["improvement"]
    names = [
        f"{name} (n={method['seeds']}{'' if method['enough_seeds'] else ', too few seeds'})"
        for name, method in methods.items()
    ]
    interval = Patch(color="0.3", alpha=0.3, linewidth=0, label=f"{level(result)} interval")
    legend = [*figure.run_handles(names), interval]
    colors = [figure.line_style(index)["color"] for index in range(len(methods))]
    score = "normalised score" if result["normalized"] else result["key"] or "score"
    with figure.panels(out, len(curves) + len(TITLES) + bool(pairs), legend) as panels:
        for task in curves:
            _draw_curves(panels.pop(0), result, task)
        for aggregate, title in TITLES.items():
            rows = [(_tick(name), method[aggregate]) for name, method in methods.items()]
            against = f" to {result['target']:g}" if aggregate == "optimality_gap" else ""
            _draw_intervals(panels.pop(0), rows, colors, f"{title}{against}: {score}")
        if pairs:
            rows = [(f"{_tick(pair['a'])}\n> {_tick(pair['b'])}", pair) for pair in pairs]
            _draw_intervals(panels[0], rows, ["0.3"] * len(pairs), "Probability of improvement")
            panels[0].axvline(0.5, color="0.3", linestyle=":")
            panels[0].set_xlim(-0.02, 1.02)


def level(result: Mapping[str, Any]) -> str:
    """Returns the confidence level as a percentage."""
    return f"{100 * result['confidence']:g}%"


def _tick(name: str) -> str:
    return figure.label(name, width=12)


def _draw_curves(panel: Axes, result: Mapping[str, Any], task: str) -> None:
    for index, curve in enumerate(result["curves"][task].values()):
        style, steps = figure.line_style(index), curve["steps"]
        panel.fill_between(
            steps, curve["low"], curve["high"], color=style["color"], alpha=0.2, lw=0
        )
        panel.plot(steps, curve["estimate"], marker="." if len(steps) == 1 else "", **style)
    panel.axvline(result["scored_at"][task], color="0.3", linestyle=":")
    panel.set(xlabel="Steps (dotted: where scored)", ylabel=figure.label(f"IQM: {result['key']}"))
    panel.set_title(figure.label(task, 60), size=9)


def _draw_intervals(
    panel: Axes, rows: Sequence[tuple[str, Mapping[str, float]]], colors: Sequence[str], title: str
) -> None:
    for y, ((_, interval), color) in enumerate(zip(rows, colors, strict=True)):
        ends = [interval["low"], interval["high"]]
        panel.plot(ends, [y, y], color=color, alpha=0.35, linewidth=12, solid_capstyle="butt")
        panel.plot(interval["estimate"], y, color=color, marker="|", markersize=16, mew=2)
    panel.set_yticks(range(len(rows)), [name for name, _ in rows])
    panel.set(xlabel=figure.label(title, 60), ylim=(len(rows) - 0.5, -0.5))
    panel.grid(axis="y", visible=False)
