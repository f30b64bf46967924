"""Follows live logs, and keeps a view of them on the terminal."""

import math
import time
from collections.abc import Sequence

from rich.console import Console, Group
from rich.live import Live

from tfmetrics_logs.cli import dashboard
from tfmetrics_logs.read.loading import Follower
from tfmetrics_logs.read.patterns import short_names
from tfmetrics_logs.read.repeats import latest
from tfmetrics_logs.read.run import Run
from tfmetrics_logs.read.series import PathLike

_MAX_WARNINGS = 2


class _Watched:
    """One run as last read, and whatever is amiss with it."""

    def __init__(
        self, name: str, path: PathLike, step_key: str | None, keys: Sequence[str]
    ) -> None:
        self._name, self._path, self._keys = name, path, keys
        self._follower = Follower(path, step_key)
        self._run: Run | None = None
        self._written: float | None = None
        self.fault: Exception | None = None

    def look(self, is_last: bool) -> None:
        """Takes in what is new. A fault in one log leaves the others running, and may heal."""
        try:
            for run in self._follower.read():
                run |= {key: latest(series) for key, series in run.items()}
                self._run = run
            if is_last and not self._run:
                Follower(self._path).read(final=True)  # Says why there is nothing to show.
            self._written, self.fault = self._follower.last_written(), None
        except (ValueError, OSError) as error:
            self.fault = error

    def view(self, lines: int | None) -> dashboard.Section:
        """Returns what is shown of the run, in `lines` if that is given."""
        notes = [str(self.fault)] if self.fault else self._follower.notes[-_MAX_WARNINGS:]
        if not (run := self._run):
            notes, shown = notes or ["no report so far"], {}
        elif self._keys:
            shown = {found: run[found] for key in self._keys for found in run.keys_meant(key)}
            notes += [f"no key {key!r} so far" for key in self._keys if not run.keys_meant(key)]
        else:
            shown = {key: series for key, series in run.items() if not series.is_axis}
        age = None if self._written is None else time.time() - self._written
        return dashboard.Section(dashboard.heading(self._name, run or {}, age), notes, shown, lines)


def watch(
    paths: Sequence[str], keys: Sequence[str], step_key: str | None, interval: float, once: bool
) -> None:
    """Redraws the runs every `interval` seconds until interrupted, or prints them `once`."""
    if not 0 < interval < math.inf:
        raise ValueError(f"interval must be a positive number of seconds, got {interval}.")
    runs = [_Watched(name, path, step_key, keys) for name, path in short_names(paths).items()]
    console = Console()

    def view(lines: int | None, is_last: bool) -> Group:
        for run in runs:
            run.look(is_last)
        return Group(*(run.view(lines) for run in runs))

    if once or not console.is_interactive:
        console.print(view(None, is_last=True))
        if fault := next((run.fault for run in runs if run.fault), None):
            raise fault
        return
    with Live(console=console, auto_refresh=False) as live:
        while True:
            live.update(view((console.height - 1) // len(runs), is_last=False), refresh=True)
            time.sleep(interval)
