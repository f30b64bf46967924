"""Reports and properties in a run of Weights & Biases."""

import signal
import threading
from typing import Any

from tfmetrics.config import configurable
from tfmetrics.report import last_calls
from tfmetrics.report.record import Report
from tfmetrics.report.summary import Aggregation
from tfmetrics.report.writers.tracker import Failures, Names, import_client
from tfmetrics_logs.strict_json import to_json_value

_TEARDOWN = threading.Lock()


@configurable
class WandbWriter:
    """Logs each stat as `<category>/<key>` against `<category>_step`, and properties as config.

    W&B's own step only goes forward, so it would drop a second reporter's rows and those that a
    resumed run repeats. It is left to your own calls of `wandb.log`. A failure is only a warning.

    Args:
        run: what `wandb.init` returned; by default the run that is active at each write.
    """

    def __init__(self, run: Any = None) -> None:
        if run is not None and not hasattr(run, "define_metric"):
            raise ValueError(f"run must be what wandb.init returned, got {run!r}.")
        self._wandb = import_client("wandb")
        self._given_run = run
        self._names = Names(lambda name: name.isprintable() and "*" not in name)
        self._failures = Failures("W&B")
        self._defined: set[tuple[str, str]] = set()
        self._lock = threading.Lock()
        last_calls.register(self._end_service)

    def write(self, report: Report) -> None:
        with self._lock, self._failures.as_warnings():
            row = {}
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
            self._log(report.category, report.step, row)

    def write_property(self, category: str, key: str, value: Any) -> None:
        with self._lock, self._failures.as_warnings():
            config = {self._names.of(category, key): to_json_value(value)}
            self._run().config.update(config, allow_val_change=True)

    def resume(self, category: str, step: int) -> None:
        """Marks where a run resumed, since the rows that it abandoned cannot be deleted."""
        if step:
            with self._lock, self._failures.as_warnings():
                self._log(category, step, {self._names.of(f"{category}_resumed_from"): step})

    def close(self) -> None:
        """The run belongs to the caller, who finishes it."""

    def _end_service(self) -> None:
        """W&B's service drops the rows that it has buffered if its process just dies."""
        with _TEARDOWN, self._failures.as_warnings():
            self._wandb.teardown(128 + signal.SIGTERM)

    def _run(self) -> Any:
        run = self._wandb.run if self._given_run is None else self._given_run
        if run is None:
            raise LookupError("no run is active. Call wandb.init first, or give WandbWriter a run.")
        return run

    def _log(self, category: str, step: int, row: dict[str, Any]) -> None:
        run, axis = self._run(), self._names.of(f"{category}_step")
        for name in row:
            if (run.dir, name) not in self._defined:
                run.define_metric(name, step_metric=axis)
                self._defined.add((run.dir, name))
        run.log({axis: step, **row})
