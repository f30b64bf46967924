"""Redraws the plot of a log while it grows."""

from collections.abc import Sequence
from pathlib import Path

from tfmetrics_logs.files import printable
from tfmetrics_logs.plot import curves, figure
from tfmetrics_logs.read.loading import Follower
from tfmetrics_logs.read.repeats import latest
from tfmetrics_logs.read.run import default_keys
from tfmetrics_logs.read.series import PathLike, listed, unknown_key


class LivePlot:
    """Follows a log, reading each byte once, and draws it as `plot` would.

    The arguments are those of `plot`. A key without its category means that key in every
    category, so that "loss" is still drawn once an evaluation has made it "train/loss".
    """

    def __init__(
        self,
        path: PathLike,
        out: PathLike,
        *,
        keys: str | Sequence[str] | None = None,
        x: str | None = None,
        group: int | None = None,
    ) -> None:
        figure.check_format(out)
        curves.check_options(x, group)
        self._out, self._keys, self._x, self._group = Path(out), listed(keys), x, group
        self._follower, self._is_drawn = Follower(path), True

    def redraw(self) -> bool:
        """Reads the new lines and replaces the figure. Returns False if nothing new is to draw."""
        if not self._follower.read() and self._is_drawn:
            return False
        self._is_drawn = False  # So that a failed drawing is tried again.
        if lines := [line for line in self._lines() if not self._x or self._x in line.series.axes]:
            curves.draw(lines, self._out, self._x, self._group, figure.Texts())
        self._is_drawn = True
        return bool(lines)

    def close(self) -> None:
        """Frees the history, and warns of what it could not draw. It does not redraw."""
        name, notes, lines = self._follower.name, self._follower.notes, self._lines()
        if (run := self._follower.run) is not None:
            notes += [str(unknown_key(k, run, name)) for k in self._keys if not run.keys_meant(k)]
        if self._x and lines and not any(self._x in line.series.axes for line in lines):
            notes.append(f"{name} gives no {self._x}, so nothing was drawn.")
        self._follower = Follower(name)
        for note in notes:
            printable.warn(note)

    def _lines(self) -> list[curves.Line]:
        """Returns the keys that have been logged so far."""
        if not (run := self._follower.run):
            return []
        keys = run.keys_meant(*self._keys) if self._keys else default_keys([run])
        return [curves.Line(run.name, key, latest(run[key])) for key in keys]
