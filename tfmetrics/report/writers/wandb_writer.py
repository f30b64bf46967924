"""Reports and properties in a run of Weights & Biases."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from tfmetrics.config import configurable
from tfmetrics.report.media import Media
from tfmetrics.report.retry import BackgroundRetryQueue
from tfmetrics.report.summary import Aggregation
from tfmetrics.report.writers.base import SPREAD, Report
from tfmetrics.report.writers.tracker import LONGEST_STEM, SafeNames, import_client
from tfmetrics_logs.files.secrets import masked

if TYPE_CHECKING:
    import wandb

# By a run's folder and a column of steps, W&B's step at our last row. It outlives any one writer.
_LAST_ROWS: dict[tuple[str, str], int] = {}


@configurable
class WandbWriter:
    """Sends reports and properties to Weights & Biases. Needs the `wandb` extra.

    Each stat is `<category>/<key>`, plotted against `<category>_step`. `<key>/non_finite` counts a
    histogram's NaN and infinite values. A property is the config entry `<category>/<key>`, and a
    new value replaces the old one.

    W&B's own step is left to your calls of `wandb.log(step=...)`. A report joins W&B's open row,
    and advances that step only if the row already has a report of the same category.

    A key with `*` or a control character is renamed: punctuation becomes `_`, and a digest is
    appended, so that keys stay distinct and keep their names after a resume. So is the key of an
    image or a video that is longer than 200 bytes.

    If W&B fails, training continues: each different fault gives one warning, and the report is sent
    again. A call that takes over 5 seconds continues in the background, where up to 10,000 reports
    can wait. At `close` they get up to a minute. After `kill -9`, W&B may lack the last reports.

    Args:
        run: What `wandb.init` returned. By default, the run that is active at each write, or else
            the last one that was.
    """

    def __init__(self, run: wandb.Run | None = None) -> None:
        if run is not None and not hasattr(run, "define_metric"):
            raise ValueError(f"run must be what wandb.init returned, got {run!r}.")
        self._wandb = import_client("wandb")
        self._follows_active_run, self._run = run is None, run
        self._names = SafeNames(_is_accepted)
        # W&B names the file of an image or a video after its key.
        self._file_names = SafeNames(lambda n: _is_accepted(n) and len(n.encode()) <= LONGEST_STEM)
        self._queue = BackgroundRetryQueue("W&B")
        self._defined: set[tuple[str, str]] = set()
        # By run and name, so that a repeated call brings back no older value.
        self._configs: dict[tuple[wandb.Run | None, str], dict[str, object]] = {}

    def write(self, report: Report) -> None:
        row: dict[str, object] = {}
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
        for key, spread in report.spreads().items():
            row[self._names.of(report.category, key, SPREAD)] = spread
        for key, media in report.media.items():
            row[self._file_names.of(report.category, key)] = media
        self._send(functools.partial(self._log, report.category, report.step, row))

    def write_property(self, category: str, key: str, value: object) -> None:
        name = self._names.of(category, key)
        config = self._configs.setdefault((self._present_run(), name), {})
        config[name] = masked(key, value)
        self._send(lambda run: run.config.update(dict(config), allow_val_change=True))

    def resume(self, category: str, step: int) -> None:
        """Logs the step as `<category>_resumed_from`, since W&B cannot delete later rows.

        Args:
            category: The category that has been rewound.
            step: The step that it goes on from. With 0, nothing is logged.
        """
        if step:
            row = {self._names.of(f"{category}_resumed_from"): step}
            self._send(functools.partial(self._log, category, step, row))

    def close(self) -> None:
        """Waits up to a minute for unsent reports, and logs an error if any remain.

        It does not finish the W&B run.
        """
        self._queue.flush()

    def _present_run(self) -> wandb.Run | None:
        if self._follows_active_run and self._wandb.run is not None:
            self._run = self._wandb.run
        return self._run

    def _send(self, call: Callable[[wandb.Run], object]) -> None:
        run = self._present_run()

        def to_its_run() -> None:
            if (known := run or self._present_run()) is None:  # Early calls go to the first run.
                raise LookupError(
                    "no run is active. Call wandb.init first, or give WandbWriter a run."
                )
            call(known)

        self._queue.send(to_its_run)

    def _as_theirs(self, media: Media) -> wandb.Image | wandb.Video:
        path = str(media.path)
        return self._wandb.Video(path, format="mp4") if media.is_video else self._wandb.Image(path)

    def _log(self, category: str, step: int, row: Mapping[str, object], run: wandb.Run) -> None:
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


def _is_accepted(name: str) -> bool:
    return name.isprintable() and "*" not in name
