"""Progress for a person who is watching: a figure that is redrawn, and a bar."""

import contextlib
import logging
import os
import sys
import time
from collections.abc import Sequence
from typing import TextIO, cast

import absl.logging
import tqdm

from tfmetrics.config import configurable, instance_of
from tfmetrics.report.reporter import StatsReporter
from tfmetrics.report.workers import Workers
from tfmetrics.runtime.distribute import is_chief
from tfmetrics.training.callbacks.base import Callback, Stage
from tfmetrics.training.callbacks.state import RunState, Schedule
from tfmetrics_logs.files.append_file import local_path

_RETURN = "AverageReturn"
_SECONDS_BETWEEN_READS = 0.5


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
        from tfmetrics_logs.plot.api import LivePlot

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
                absl.logging.warning(
                    "ProgressCallback cannot redraw, and will keep trying. %s", error
                )
            self._has_warned = True


class ProgressBar(Callback):
    """Shows the speed, the time left and the latest return, on a terminal or in a notebook."""

    def __init__(self, reporter: StatsReporter, workers: Workers) -> None:
        self._reporter, self._workers = reporter, workers
        self._bar: tqdm.tqdm | None = None
        self._undo = contextlib.ExitStack()
        self._next_read = 0.0

    def on_iteration_begin(self, state: RunState) -> None:
        is_watched = "ipykernel" in sys.modules or sys.stderr.isatty()
        if self._bar is not None or not (is_watched and self._workers.is_chief):
            return
        from tqdm import auto  # Only now, since it warns in a notebook that has no widgets.

        self._bar = self._undo.enter_context(
            auto.tqdm(
                total=state.num_steps,
                initial=state.step,
                unit="step",
                unit_scale=True,
                dynamic_ncols=True,
                smoothing=0.05,  # Low, so that the time left allows for evaluations.
            )
        )
        self._write_above_the_bar()

    def on_iteration_end(self, state: RunState) -> None:
        if self._bar is None:
            return
        latest = state.scores.get(_RETURN)
        # With several workers, all of them would have to read together.
        if latest is None and self._workers.is_alone and time.monotonic() >= self._next_read:
            self._next_read = time.monotonic() + _SECONDS_BETWEEN_READS
            latest = self._reporter.latest_value(_RETURN)
        if latest is not None:
            self._bar.set_postfix({"return": f"{latest:.4g}"}, refresh=False)
        self._bar.update(min(state.step, state.num_steps or state.step) - self._bar.n)

    def __exit__(self, *exception: object) -> None:
        self._undo.close()
        self._bar = None

    def _write_above_the_bar(self) -> None:
        """Has whatever is printed or logged clear the bar first, and draw it again after."""
        handlers = [*logging.root.handlers, absl.logging.get_absl_handler().python_handler]
        for stream, redirect in [
            (sys.stdout, contextlib.redirect_stdout),
            (sys.stderr, contextlib.redirect_stderr),
        ]:
            clearing = cast(TextIO, _AboveTheBar(stream, self._bar))
            self._undo.enter_context(redirect(clearing))
            for handler in handlers:
                if isinstance(handler, logging.StreamHandler) and handler.stream is stream:
                    self._undo.callback(handler.setStream, handler.setStream(clearing))


class _AboveTheBar:
    """Replaces `stream`. tqdm's own wrapper does not clear a bar on the other stream."""

    def __init__(self, stream: TextIO, bar: tqdm.tqdm) -> None:
        self._stream, self._bar = stream, bar
        self._is_mid_line = False

    def write(self, text: str) -> int:
        if text and not self._is_mid_line:
            self._bar.clear()
        count = self._stream.write(text)
        self._is_mid_line = not text.endswith("\n") if text else self._is_mid_line
        if text and not self._is_mid_line:
            self._stream.flush()
            self._bar.refresh()
        return count

    def __getattr__(self, name: str) -> object:
        return getattr(self._stream, name)
