"""Redraws the plot of a log while it grows."""

from collections.abc import Sequence
from pathlib import Path

from tfmetrics_logs.files import printable
from tfmetrics_logs.plot import curves, figure
from tfmetrics_logs.read.loading import Follower
from tfmetrics_logs.read.repeats import latest
from tfmetrics_logs.read.run import Run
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
        self._path, self._out = Path(path), Path(out)
        figure.check_format(out)
        curves.check_options(x, group)
        self._keys = None if keys is None else listed(keys)
        self._x, self._group = x, group
        self._follower = Follower(path)
        self._undrawn: Run | None = None
        self._unmet: Exception | None = None

    def redraw(self) -> bool:
        """Reads the new lines and replaces the figure. Returns False if nothing new is to draw."""
        # A run that could not be drawn is tried again.
        if (run := next(iter(self._follower.read()), self._undrawn)) is None:
            return False
        self._undrawn, keys = run, self._choose_keys(run)
        if keys:
            lines = [curves.Line(run.name, k, latest(run[k])) for k in keys]
            curves.draw(lines, self._out, self._x, self._group, figure.Texts())
        self._undrawn = None
        return bool(keys)

    def close(self) -> None:
        """Frees the history, and warns of what it could not draw. It does not redraw."""
        notes, self._unmet = [*self._follower.notes, *filter(None, [self._unmet])], None
        self._follower, self._undrawn = Follower(self._path), None
        for note in notes:
            printable.warn(str(note))

    def _choose_keys(self, run: Run) -> list[str]:
        """Returns the keys that can be drawn so far. The rest may yet be logged."""
        self._unmet = None
        keys = curves.default_keys([run]) if self._keys is None else []
        for key in self._keys or ():
            if not (found := run.keys_meant(key)):
                self._unmet = unknown_key(key, run, self._path)
            keys += found
        drawable = [key for key in dict.fromkeys(keys) if not self._x or self._x in run[key].axes]
        if keys and not drawable:
            self._unmet = ValueError(f"{self._path} gives no {self._x}, so nothing was drawn.")
        return drawable
