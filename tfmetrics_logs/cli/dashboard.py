"""`tfmetrics watch`: follows live logs, and keeps a view of them on the terminal."""

import argparse
import dataclasses
import math
import time
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd
from rich.console import Console, ConsoleOptions, Group, RenderResult
from rich.live import Live
from rich.table import Table
from rich.text import Text

from tfmetrics_logs.files.arguments import PathLike
from tfmetrics_logs.files.log_format import Status
from tfmetrics_logs.files.printable import printable
from tfmetrics_logs.read import listing_text, sweep
from tfmetrics_logs.read.listing import Lister, sort_runs, step_and_speed
from tfmetrics_logs.read.loading import LogReader
from tfmetrics_logs.read.run import status_of
from tfmetrics_logs.read.series import LoggedSeries, latest_attempt
from tfmetrics_logs.read.table import ReadOptions

_BARS, _NOT_FINITE = "▁▂▃▄▅▆▇█", "!"
_VALUE_WIDTH = 12
_MAX_WARNINGS = 2
_MOST_IN_DETAIL = 2
_STYLES = {
    "running": "cyan",
    **dict.fromkeys(["stopped", "preempted"], "yellow"),
    **dict.fromkeys(["failed", "lost", "unreadable"], "red"),
}


def watch(paths: sweep.NamedPaths, flags: argparse.Namespace) -> None:
    """Redraws the runs every `--interval` seconds until interrupted, or prints them `--once`."""
    if not 0 < flags.interval < math.inf:
        raise ValueError(f"interval must be a positive number of seconds, got {flags.interval}.")
    screen, console = _Screen(paths, flags), Console()
    if flags.once or not console.is_interactive:
        console.print(screen.view(console, None), soft_wrap=screen.is_table)
        if fault := next((run.fault for run in screen.details.values() if run.fault), None):
            raise fault
        return
    with Live(console=console, auto_refresh=False) as live:
        while True:
            live.update(screen.view(console, console.height - 1), refresh=True)
            time.sleep(flags.interval)


class _Screen:
    """Shows the keys of one or two runs, or from the time that there are more, their table."""

    def __init__(self, paths: sweep.NamedPaths, flags: argparse.Namespace) -> None:
        self._given = [(name, path) for name, own in sweep.by_name(paths).items() for path in own]
        grouping = flags.split_by, flags.group_by, flags.task_by
        self._options = ReadOptions.of(flags.step_key, *grouping, flags.repeats)
        self._keys, self._sort, self._reverse = flags.keys or (), flags.sort or (), flags.reverse
        self._lister = Lister(self._options, flags.key, flags.mode, self._keys, is_live=True)
        self.is_table = any([self._given[_MOST_IN_DETAIL:], flags.key, flags.sort, *grouping])
        self.details: dict[PathLike, _RunView] = {}

    def view(self, console: Console, lines: int | None) -> Group:
        """Reads what is new, and returns as much as fits into `lines`, or all if that is None."""
        found = [(name, _matches(path, lines is None)) for name, path in self._given]
        self.is_table |= any(len(matches) > 1 for _, matches in found)
        if not self.is_table:
            names = sweep.short_names([path for _, matches in found for path in matches])
            share, parts = lines and lines // len(names), list[Text | Table]()
            for name, path in names.items():
                if path not in self.details:
                    self.details[path] = _RunView(name, path, self._options, self._keys)
                parts += self.details[path].view(console, share)
            if not any(each.has_several_runs for each in self.details.values()):
                return Group(*parts)
        self.is_table, self.details = True, {}
        rows = [r for name, own in found for m in own.items() for r in self._lister.rows(name, *m)]
        if not rows:
            return Group(Text("no run so far"))
        runs = self._lister.frame(rows)
        try:
            runs = sort_runs(runs, self._options, self._sort, self._reverse)
        except ValueError as error:
            if lines is None:
                raise
            # The column may come with a later run.
            return Group(_line(str(error), "yellow"), *_sweep_view(runs, self._keys, lines - 1))
        return Group(*_sweep_view(runs, self._keys, lines))


def _matches(path: PathLike, must_exist: bool) -> dict[str, dict[str, str]]:
    """Returns the runs at a path. Until there is one, the path stands for a run to come."""
    try:
        return sweep.find_paths([path])
    except OSError:  # Reading the path says why, unless it is only not there yet.
        if must_exist:
            raise
        return {str(path): {}}


def _sweep_view(runs: pd.DataFrame, keys: Sequence[str], lines: int | None) -> Iterator[Text]:
    """Yields the table of `ls`. If it does not fit into `lines`, finished runs go first."""
    header, *rows = listing_text.lines(runs, keys)
    states, room = runs["state"].tolist(), len(rows) if lines is None else max(lines - 2, 2)
    by_need = sorted(range(len(rows)), key=lambda row: states[row] == "finished")
    shown = sorted(by_need if len(rows) <= room else by_need[: room - 1])
    below = listing_text.remarks(runs)
    if hidden := len(rows) - len(shown):
        below.insert(0, f"{hidden} more: `tfmetrics ls` lists all")
    parts = [(listing_text.heading(runs), "bold"), (header, "dim")]
    parts += [(rows[row], _STYLES.get(states[row], "")) for row in shown]
    for text, style in [*parts, *((line, "dim") for line in below)][:lines]:
        yield Text(printable(text), style, no_wrap=True, overflow="ellipsis" if lines else "ignore")


class _RunView:
    """One run as last read, and whatever is amiss with it."""

    def __init__(self, name: str, path: PathLike, options: ReadOptions, keys: Sequence[str]):
        self._name, self._path, self._keys = name, path, keys
        self._reader = LogReader(path, options._replace(splits_seeds=False))
        self._repeats = options.repeats
        self._status = Status()
        self._series: dict[str, LoggedSeries] = {}
        self._written: float | None = None
        self.fault: Exception | None = None

    @property
    def has_several_runs(self) -> bool:
        return len(self._reader.runs) > 1

    def view(self, console: Console, lines: int | None) -> Iterator[Text | Table]:
        """Reads what is new, and yields as much as fits into `lines`, or all if that is None."""
        try:
            for new in self._reader.read():
                self._series = {key: latest_attempt(s, self._repeats) for key, s in new.items()}
            if lines is None and not self._series:
                LogReader(self._path).read(final=True)  # Says why there is nothing to show.
            self._status = status_of(str(self._path))
            self._written, self.fault = self._reader.last_written(), None
        except (ValueError, OSError) as error:  # It leaves the other runs going, and may heal.
            self.fault = error
        notes = [str(self.fault)] if self.fault else self._reader.notes[-_MAX_WARNINGS:]
        if self._status.get("state", "finished") not in ("running", "finished"):
            notes = [*notes, listing_text.one_line(str(self._status["reason"]))]
        keys = [key for key, series in self._series.items() if not series.is_axis]
        if not (run := self._reader.run):
            notes = notes or ["no report so far"]
        elif self._keys:
            keys = run.keys_meant(*self._keys)
            notes += [f"no key {key!r} so far" for key in self._keys if not run.keys_meant(key)]
        above = [_heading(self._name, self._series, self._written, self._status)]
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
        table.add_row(_line(key), Text(f"{values[-1]:.6g}"), _Sparkline(values))
    return table


@dataclasses.dataclass(frozen=True)
class _Sparkline:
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


def _heading(
    name: str, run: Mapping[str, LoggedSeries], written: float | None, status: Status
) -> Text:
    """Returns a line with the run's state, step and speed, and the time since its last report."""
    step, speed = step_and_speed(run)
    facts = [status["state"]] if status else []
    if not math.isnan(step):
        budget = f" of {status['num_steps']:,}" if status.get("num_steps") else ""
        facts.append(f"step {step:,.0f}{budget}")
    if not math.isnan(speed):
        facts.append(f"{listing_text.format_speed(speed)} steps/s")
    if run and written is not None:
        facts.append(f"last report {listing_text.format_age(written)} ago")
    return Text.assemble((printable(name), "bold"), *(f"  {fact}" for fact in facts))


def _line(text: str, style: str = "") -> Text:
    return Text(f"  {printable(text)}", style)  # Unlike a str, a Text is never read as markup.
