"""Reports and properties in a run of Weights & Biases."""

import functools
import signal
import threading
from collections.abc import Callable
from typing import Any

from tfmetrics.config import configurable
from tfmetrics.report import last_calls
from tfmetrics.report.media import Media
from tfmetrics.report.record import Report
from tfmetrics.report.secrets import masked
from tfmetrics.report.summary import Aggregation
from tfmetrics.report.writers.outbox import Outbox
from tfmetrics.report.writers.tracker import Names, import_client

_TEARDOWN = threading.Lock()
# By a run's folder and a column of steps, W&B's step at our last row. It outlives any one writer.
_LAST_ROWS: dict[tuple[str, str], int] = {}


@configurable
class WandbWriter:
    """Logs each stat as `<category>/<key>` against `<category>_step`, and properties as config.

    W&B's own step only goes forward, and is left to your own calls of `wandb.log`. A report joins
    W&B's open row, and moves its step on only if that row has a report of the category already.
    What W&B fails to take is sent again.

    Args:
        run: what `wandb.init` returned; by default the run that is active at each write, or else
            was at the last.
    """

    def __init__(self, run: Any = None) -> None:
        if run is not None and not hasattr(run, "define_metric"):
            raise ValueError(f"run must be what wandb.init returned, got {run!r}.")
        self._wandb = import_client("wandb")
        self._follows_active_run, self._run = run is None, run
        self._names = Names(lambda name: name.isprintable() and "*" not in name)
        self._outbox = Outbox("W&B")
        self._defined: set[tuple[str, str]] = set()
        # By run and name, so that a repeated call brings back no older value.
        self._configs: dict[tuple[Any, str], dict[str, Any]] = {}
        last_calls.register(self._end_service)

    def write(self, report: Report) -> None:
        row: dict[str, Any] = {}
        for key, summary in report.stats.items():
            name, buckets = self._names.of(report.category, key), summary.buckets
            if summary.aggregation is not Aggregation.HISTOGRAM:
                row[name] = summary.value
                continue
            if len(buckets):
                edges = [*buckets[:, 0].tolist(), buckets[-1, 1].item()]
                row[name] = self._wandb.Histogram(np_histogram=(buckets[:, 2], edges))
            if non_finite := summary.num - buckets[:, 2].sum():
                row[self._names.of(report.category, key, "non_finite")] = non_finite
        for key, media in report.media.items():
            row[self._names.of(report.category, key)] = media
        self._send(functools.partial(self._log, report.category, report.step, row))

    def write_property(self, category: str, key: str, value: Any) -> None:
        name = self._names.of(category, key)
        config = self._configs.setdefault((self._present_run(), name), {})
        config[name] = masked(key, value)
        self._send(lambda run: run.config.update(dict(config), allow_val_change=True))

    def resume(self, category: str, step: int) -> None:
        """Marks where a run resumed, since the rows that it abandoned cannot be deleted."""
        if step:
            row = {self._names.of(f"{category}_resumed_from"): step}
            self._send(functools.partial(self._log, category, step, row))

    def close(self) -> None:
        """Waits for what is not sent yet. The run belongs to the caller, who finishes it."""
        self._outbox.flush()

    def _end_service(self) -> None:
        """W&B's service drops the rows that it has buffered if its process just dies."""
        self.close()
        with _TEARDOWN:
            self._wandb.teardown(128 + signal.SIGTERM)

    def _present_run(self) -> Any:
        if self._follows_active_run and self._wandb.run is not None:
            self._run = self._wandb.run
        return self._run

    def _send(self, call: Callable[[Any], object]) -> None:
        run = self._present_run()

        def to_its_run() -> None:
            if (known := run or self._present_run()) is None:  # Before any run, it is the first's.
                raise LookupError(
                    "no run is active. Call wandb.init first, or give WandbWriter a run."
                )
            call(known)

        self._outbox.send(to_its_run)

    def _as_theirs(self, media: Media) -> Any:
        path = str(media.path)
        return self._wandb.Video(path, format="mp4") if media.is_video else self._wandb.Image(path)

    def _log(self, category: str, step: int, row: dict[str, Any], run: Any) -> None:
        axis = self._names.of(f"{category}_step")
        row = {name: self._as_theirs(v) if isinstance(v, Media) else v for name, v in row.items()}
        for name in row:
            if (run.dir, name) not in self._defined:
                run.define_metric(name, step_metric=axis)
                self._defined.add((run.dir, name))
        if run.settings.mode == "shared":  # It has no step.
            run.log({axis: step, **row})
            return
        if _LAST_ROWS.get((run.dir, axis)) == (open_row := run.step):
            run.log({}, commit=True)
            open_row += 1
        run.log({axis: step, **row}, commit=False)
        _LAST_ROWS[run.dir, axis] = open_row
