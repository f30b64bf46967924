"""A figure of the run, redrawn as it goes."""

import os
from collections.abc import Sequence

from absl import logging

from tfmetrics.config import configurable
from tfmetrics.runtime.distribute import is_chief
from tfmetrics.training.callbacks.base import Callback, Stage, instance_of
from tfmetrics.training.callbacks.schedule import Schedule
from tfmetrics.training.callbacks.state import RunState
from tfmetrics_logs.files.append_file import local_path


@configurable
class ProgressCallback(Callback):
    """Redraws a plot of a log on a schedule and at the end. Needs the `analysis` extra.

    If it cannot draw, it warns and the run continues.

    Args:
        path: A JSONL or CSV log. Only its new lines are read each time.
        out: A .png, .svg or .pdf file, which is replaced atomically.
        every: The `Schedule` on which to redraw.
        keys: The series to draw, as for `analysis.plot`.
        x: "steps", "episodes" or "time", as for `analysis.plot`.
        group: How many rows make one point, as for `analysis.plot`.
    """

    hook_stage = Stage.DRAW

    def __init__(
        self,
        path: str | os.PathLike[str],
        out: str | os.PathLike[str],
        every: Schedule,
        *,
        keys: str | Sequence[str] | None = None,
        x: str | None = None,
        group: int | None = None,
    ) -> None:
        import tfmetrics_logs.analysis  # noqa: F401  # Names the extra, if that is missing.
        from tfmetrics_logs.plot.live import LivePlot

        self._every = instance_of(Schedule, "every", every)
        self._plot = LivePlot(
            local_path(path, "path"), local_path(out, "out"), keys=keys, x=x, group=group
        )
        self._is_chief = is_chief()
        self._has_warned = False

    def on_iteration_end(self, state: RunState) -> None:
        if self._is_chief and self._every.is_due(state):
            self._redraw()

    def on_run_end(self, state: RunState) -> None:
        if self._is_chief:
            self._redraw()

    def __exit__(self, *exception: object) -> None:
        self._plot.close()

    def _redraw(self) -> None:
        try:
            self._plot.redraw()
        except (OSError, ValueError) as error:  # A picture is not worth the run.
            if not self._has_warned:
                logging.warning("ProgressCallback cannot redraw, and will keep trying. %s", error)
            self._has_warned = True
