"""Reports and properties in a run of MLflow."""

import json
import posixpath
import re
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from absl import logging

from tfmetrics.config import configurable
from tfmetrics.report import last_calls
from tfmetrics.report.record import Report
from tfmetrics.report.writers.background import Background
from tfmetrics.report.writers.tracker import Failures, Names, import_client
from tfmetrics_logs.strict_json import to_json_value

_LONGEST_PARAMETER = 6000


@configurable
class MlflowWriter:
    """Logs each stat as the metric `<category>/<key>`, and properties as parameters.

    It uses the tracking URI that is set at each write. A failure is only a warning, and a server
    that hangs is left to catch up in the background.

    Args:
        run_id: by default that of the run that is active at each write, or else was at the last.
    """

    def __init__(self, run_id: str | None = None) -> None:
        if not isinstance(run_id, str | None):
            raise ValueError(f"run_id must be text, such as run.info.run_id, got {run_id!r}.")
        self._mlflow = import_client("mlflow")
        self._follows_active_run = run_id is None
        self._run_id = run_id
        self._metric_names, self._parameter_names = Names(_is_accepted), Names(_is_accepted)
        self._failures = Failures("MLflow")
        self._background = Background(self._failures)
        last_calls.register(self.close)

    def open(self) -> None:
        """Notes the active run, which MLflow shows only to the thread that started it."""
        if self._follows_active_run and (run := self._mlflow.active_run()):
            self._run_id = run.info.run_id

    def write(self, report: Report) -> None:
        values = {(report.category, key): stat.value for key, stat in report.stats.items()}
        self._log(values, report.step, report.time)

    def write_property(self, category: str, key: str, value: Any) -> None:
        leaves = _leaves((category, key), to_json_value(value))
        texts = {self._parameter_names.of(*parts): text for parts, text in leaves}
        self._send(lambda client, run_id: self._log_parameters(client, run_id, texts))

    def resume(self, category: str, step: int) -> None:
        """Marks where a run resumed, since the values that it abandoned cannot be deleted."""
        if step:
            self._log({(f"{category}_resumed_from",): step}, step, time.time())

    def close(self) -> None:
        """Waits for what is not sent yet. The run belongs to the caller, who ends it."""
        with self._failures.as_warnings():
            self._background.finish()

    def _log(self, values: Mapping[Any, float], step: int, seconds: float) -> None:
        metrics = [
            self._mlflow.entities.Metric(self._metric_names.of(*k), v, int(seconds * 1000), step)
            for k, v in values.items()
        ]
        self._send(lambda client, run_id: client.log_batch(run_id, metrics, synchronous=True))

    def _send(self, call: Callable[[Any, str], object]) -> None:
        with self._failures.as_warnings():
            self.open()
            run_id, uri = self._run_id, self._mlflow.get_tracking_uri()
            if run_id is None:
                raise LookupError(
                    "no run is active. Call mlflow.start_run first, or give MlflowWriter a run_id."
                )
            self._background.submit(lambda: call(self._mlflow.MlflowClient(uri), run_id))

    def _log_parameters(self, client: Any, run_id: str, texts: Mapping[str, str]) -> None:
        logged, new = client.get_run(run_id).data, []
        for name, text in texts.items():
            if len(text) > _LONGEST_PARAMETER:
                client.log_text(run_id, text, f"properties/{name}.txt")
            elif name not in logged.params:
                new.append(self._mlflow.entities.Param(name, text))
            elif text != logged.tags.get(name, logged.params[name]):
                if name not in logged.tags:
                    logging.warning("MLflow cannot change %s, so a tag has its new value.", name)
                client.set_tag(run_id, name, text, synchronous=True)
        client.log_batch(run_id, params=new, synchronous=True)


def _is_accepted(name: str) -> bool:
    is_plain_path = posixpath.normpath(name) == name and not name.startswith(("/", ".."))
    return is_plain_path and re.fullmatch(r"[\w/. -]{1,250}", name) is not None


def _leaves(parts: tuple[str, ...], value: Any) -> Iterator[tuple[tuple[str, ...], str]]:
    if isinstance(value, dict) and value:
        for key, item in value.items():
            yield from _leaves((*parts, key), item)
    else:
        yield parts, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
