"""`tfmetrics watch`: follows live logs, and keeps a view of them on the terminal."""

import dataclasses
import datetime
import math
import time
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from rich.console import Console, ConsoleOptions, Group, RenderResult
from rich.live import Live
from rich.table import Table
from rich.text import Text

from tfmetrics_logs.files.printable import printable
from tfmetrics_logs.read.loading import Follower
from tfmetrics_logs.read.patterns import short_names
from tfmetrics_logs.read.repeats import latest
from tfmetrics_logs.read.series import PathLike, Series
from tfmetrics_logs.read.table import Reading

_BARS, _NOT_FINITE = "▁▂▃▄▅▆▇█", "!"
_VALUE_WIDTH = 12
_SPEED_SAMPLES = 10
_MAX_WARNINGS = 2


def watch(
    paths: Sequence[str], keys: Sequence[str], step_key: str | None, interval: float, once: bool
) -> None:
    """Redraws the runs every `interval` seconds until interrupted, or prints them `once`."""
    if not 0 < interval < math.inf:
        raise ValueError(f"interval must be a positive number of seconds, got {interval}.")
    runs = [_Watched(name, path, step_key, keys) for name, path in short_names(paths).items()]
    console = Console()

    def view(lines: int | None) -> Group:
        return Group(*(part for run in runs for part in run.view(console, lines)))

    if once or not console.is_interactive:
        console.print(view(None))
        if fault := next((run.fault for run in runs if run.fault), None):
            raise fault
        return
    with Live(console=console, auto_refresh=False) as live:
        while True:
            live.update(view((console.height - 1) // len(runs)), refresh=True)
            time.sleep(interval)


class _Watched:
    """One run as last read, and whatever is amiss with it."""

    def __init__(self, name: str, path: PathLike, step_key: str | None, keys: Sequence[str]):
        self._name, self._path, self._keys = name, path, keys
        self._follower = Follower(path, Reading(step_key, splits=False))
        self._series: dict[str, Series] = {}
        self._written: float | None = None
        self.fault: Exception | None = None

    def view(self, console: Console, lines: int | None) -> Iterator[Text | Table]:
        """Reads what is new, and yields as much as fits into `lines`, or all if that is None."""
        try:
            for new in self._follower.read():
                self._series = {key: latest(series) for key, series in new.items()}
            if lines is None and not self._series:
                Follower(self._path).read(final=True)  # Says why there is nothing to show.
            self._written, self.fault = self._follower.last_written(), None
        except (ValueError, OSError) as error:  # It leaves the other runs going, and may heal.
            self.fault = error
        notes = [str(self.fault)] if self.fault else self._follower.notes[-_MAX_WARNINGS:]
        keys = [key for key, series in self._series.items() if not series.is_axis]
        if not (run := self._follower.run):
            notes = notes or ["no report so far"]
        elif self._keys:
            keys = run.keys_meant(*self._keys)
            notes += [f"no key {key!r} so far" for key in self._keys if not run.keys_meant(key)]
        above = [_heading(self._name, self._series, self._written)]
        above += [_line(note, "yellow") for note in notes]
        yield from above
        taken = sum(len(text.wrap(console, console.width)) for text in above)
        room = len(keys) if lines is None else lines - taken
        shown = keys if len(keys) <= room else keys[: max(room - 1, 1)]
        yield _table({key: self._series[key].values for key in shown}, console.width)
        if len(shown) < min(len(keys), room):
            yield _line(f"{len(keys) - len(shown)} more: choose with --keys", "dim")


def _table(rows: Mapping[str, np.ndarray], width: int) -> Table:
    table = Table.grid(padding=(0, 1), expand=True)
    table.add_column(no_wrap=True, max_width=width // 2)
    table.add_column(no_wrap=True, justify="right", min_width=_VALUE_WIDTH)
    table.add_column(no_wrap=True, ratio=1)
    for key, values in rows.items():
        table.add_row(_line(key), Text(f"{values[-1]:.6g}"), _Curve(values))
    return table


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


def _heading(name: str, run: Mapping[str, Series], written: float | None) -> Text:
    """Returns a line with the run's step, its speed, and the seconds since its last report."""
    facts = []
    if stepped := [series for series in run.values() if "steps" in series.axes]:
        # Keys that a resumed run has yet to log again still end where the killed one did.
        newest = max(stepped, key=lambda s: (_end(s, "time"), _end(s, "steps"), len(s.values)))
        facts.append(f"step {_end(newest, 'steps'):,.0f}")
        if (speed := _speed(newest)) is not None:
            facts.append(f"{speed:,.{0 if speed >= 100 else 2}f} steps/s")
    if run and written is not None:
        age = datetime.timedelta(seconds=max(0, round(time.time() - written)))
        facts.append(f"last report {age} ago")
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
