"""What `tfmetrics watch` shows of a run."""

import dataclasses
import datetime
from collections.abc import Mapping, Sequence

import numpy as np
from rich.console import Console, ConsoleOptions, RenderResult
from rich.table import Column, Table
from rich.text import Text

from tfmetrics_logs.files.printable import printable
from tfmetrics_logs.read.series import Series

_BARS, _NOT_FINITE = "▁▂▃▄▅▆▇█", "!"
_VALUE_WIDTH = 12
_SPEED_SAMPLES = 10


@dataclasses.dataclass(frozen=True)
class Section:
    """A heading, notes, and as many keys as fit into `lines`, or all if that is None."""

    heading: Text
    notes: Sequence[str]
    shown: Mapping[str, Series]
    lines: int | None

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        above = [self.heading, *(_line(note, "yellow") for note in self.notes)]
        yield from above
        taken = sum(len(text.wrap(console, options.max_width)) for text in above)
        room = len(self.shown) if self.lines is None else self.lines - taken
        keys = list(self.shown)[: room if len(self.shown) <= room else max(room - 1, 1)]
        table = Table.grid(
            Column(no_wrap=True, max_width=options.max_width // 2),
            Column(no_wrap=True, justify="right", min_width=_VALUE_WIDTH),
            Column(no_wrap=True, ratio=1),
            padding=(0, 1),
            expand=True,
        )
        for key in keys:
            values = self.shown[key].values
            table.add_row(_line(key), Text(f"{values[-1]:.6g}"), _Curve(values))
        yield table
        if len(keys) < min(len(self.shown), room):
            yield _line(f"{len(self.shown) - len(keys)} more: choose with --keys", "dim")


@dataclasses.dataclass(frozen=True)
class _Curve:
    """A series in one line, as wide as its column. Each bar is the mean of its rows."""

    values: np.ndarray

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        parts = np.array_split(self.values, min(len(self.values), options.max_width))
        with np.errstate(all="ignore"):
            # Means of equal values differ in their last digits, which is no curve.
            means = np.array([np.clip(part.mean(), part.min(), part.max()) for part in parts])
            finite = np.isfinite(means)
            above_low = means - means.min(initial=np.inf, where=finite)
            heights = np.nan_to_num(above_low / above_low.max(initial=0, where=finite), nan=0.4)
        bars = np.array(list(_BARS))[np.rint(heights.clip(0, 1) * (len(_BARS) - 1)).astype(int)]
        yield Text("".join(np.where(finite, bars, _NOT_FINITE)), "cyan")


def heading(name: str, run: Mapping[str, Series], age: float | None) -> Text:
    """Returns a line with the run's step, its speed, and the seconds since its last report."""
    facts = []
    if stepped := [series for series in run.values() if "steps" in series.axes]:
        # Keys that a resumed run has yet to log again still end where the killed one did.
        newest = max(stepped, key=lambda s: (_end(s, "time"), _end(s, "steps"), len(s.values)))
        facts.append(f"step {_end(newest, 'steps'):,.0f}")
        if (speed := _speed(newest)) is not None:
            facts.append(f"{speed:,.{0 if speed >= 100 else 2}f} steps/s")
    if run and age is not None:
        facts.append(f"last report {datetime.timedelta(seconds=max(0, round(age)))} ago")
    return Text.assemble((printable(name), "bold"), *(f"  {fact}" for fact in facts))


def _end(series: Series, axis: str) -> float:
    return np.fmax.reduce(series.axes.get(axis, []), initial=0)


def _line(text: str, style: str = "") -> Text:
    return Text(f"  {printable(text)}", style)  # Unlike a str, a Text is never read as markup.


def _speed(series: Series) -> float | None:
    """Returns the median over recent stretches, which a pause before a resume does not lower."""
    if "time" not in series.axes:
        return None
    count = len(series.values)
    first = max(0, count - 1 - max(_SPEED_SAMPLES, count // 10))
    rows = np.linspace(first, count - 1, _SPEED_SAMPLES + 1).astype(int)
    steps, seconds = (np.diff(series.axes[axis][rows]) for axis in ("steps", "time"))
    timed = (seconds > 0) & (steps >= 0)
    return float(np.median(steps[timed] / seconds[timed])) if timed.any() else None
