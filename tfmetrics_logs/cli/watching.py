"""Follows live logs, and keeps a view of them on the terminal."""

import math
import time
import warnings
from collections.abc import Sequence

from rich.console import Console, Group
from rich.live import Live

from tfmetrics_logs.cli import dashboard
from tfmetrics_logs.plot.api import name_runs
from tfmetrics_logs.read.loading import Follower
from tfmetrics_logs.read.run import Run

_MAX_WARNINGS = 2


class _Watched:
    """One run as last read, and whatever is amiss with it."""

    def __init__(self, name: str, follower: Follower, keys: Sequence[str]) -> None:
        self._name, self._follower, self._keys = name, follower, keys
        self._run: Run | None = None
        self._written: float | None = None
        self._warnings: dict[str, None] = {}
        self.fault: Exception | None = None

    def look(self, final: bool) -> None:
        """Takes in what is new. A fault in one log leaves the others running, and may heal."""
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UserWarning)
            try:
                if (run := self._follower.read(final)) is not None:
                    self._run = run
                self._written, self.fault = self._follower.last_written(), None
            except (ValueError, OSError) as error:
                self.fault = error
        self._warnings |= dict.fromkeys(str(warning.message) for warning in caught)

    def view(self, lines: int | None) -> dashboard.Section:
        """Returns what is shown of the run, in `lines` if that is given."""
        notes = [*self._warnings][-_MAX_WARNINGS:] + ([str(self.fault)] if self.fault else [])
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
    runs = [_Watched(n, Follower(path, step_key), keys) for n, path in name_runs(paths).items()]
    console = Console()

    def view(lines: int | None, final: bool) -> Group:
        for run in runs:
            run.look(final)
        return Group(*(run.view(lines) for run in runs))

    if once or not console.is_interactive:
        console.print(view(None, final=True))
        if fault := next((run.fault for run in runs if run.fault), None):
            raise fault
        return
    with Live(console=console, auto_refresh=False) as live:
        while True:
            live.update(view((console.height - 1) // len(runs), final=False), refresh=True)
            time.sleep(interval)
