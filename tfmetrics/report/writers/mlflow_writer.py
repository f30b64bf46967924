"""Reports and properties in a run of MLflow."""

from __future__ import annotations

import functools
import json
import posixpath
import re
import shutil
import tempfile
import time
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from absl import logging

from tfmetrics.config import configurable
from tfmetrics.report.media import Media
from tfmetrics.report.retry import BackgroundRetryQueue
from tfmetrics.report.writers.base import SPREAD, Report
from tfmetrics.report.writers.tracker import SafeNames, import_client
from tfmetrics_logs.files.labels import leaves
from tfmetrics_logs.files.secrets import masked

if TYPE_CHECKING:
    from mlflow import MlflowClient

_LONGEST_PARAMETER = 6000

_Key = tuple[str | None, str]  # A run, and the name of a parameter.


@configurable
class MlflowWriter:
    """Sends reports and properties to MLflow's current tracking URI. Needs the `mlflow` extra.

    Each stat is the metric `<category>/<key>`, and a histogram gives its mean. MLflow's SQL stores
    clip infinity. Images and videos are the artifacts `media/<category>/<key>/<step>.png` and
    `.mp4`.

    Each leaf of a property is a parameter `<category>/<key>/...`, or beyond 6,000 characters the
    artifact `properties/<name>.txt`. MLflow cannot change a parameter, so a new value goes into a
    tag of the same name. One refused parameter or artifact does not affect the others.

    MLflow accepts names of up to 250 letters, digits, spaces and `_-./`, and no paths such as
    `a//b`. In any other key, punctuation becomes `_` and a digest is appended: `a[0]` becomes
    `train/a_0_-b73e3a7f7c6c`.

    Failures and slow servers are handled as in `WandbWriter`.

    Args:
        run_id: The ID of an MLflow run. By default, the run that is active at each write, or else
            the last one that was.
    """

    def __init__(self, run_id: str | None = None) -> None:
        if not isinstance(run_id, str | None):
            raise ValueError(f"run_id must be text, such as run.info.run_id, got {run_id!r}.")
        self._mlflow = import_client("mlflow")
        self._follows_active_run = run_id is None
        self._run_id = run_id
        self._metric_names, self._parameter_names = SafeNames(_is_accepted), SafeNames(_is_accepted)
        self._media_names = SafeNames(_is_accepted)
        # MLflow's own queue has no bound, and drops what fails.
        self._queue = BackgroundRetryQueue("MLflow")
        self._texts: dict[_Key, str] = {}  # So that a repeated call brings back no older text.

    def open(self) -> None:
        """Notes the active run, which MLflow shows only to the thread that began it."""
        if self._follows_active_run and (run := self._mlflow.active_run()):
            self._run_id = run.info.run_id

    def write(self, report: Report) -> None:
        values: dict[tuple[str, ...], float]
        values = {(report.category, key): stat.value for key, stat in report.stats.items()}
        values |= {(report.category, f"{key}/{SPREAD}"): s for key, s in report.spreads().items()}
        self._log(values, report.step, report.time)
        for key, media in report.media.items():
            folder = f"media/{self._media_names.of(report.category, key)}"
            self._send(functools.partial(_log_media, media, folder, report.step))

    def write_property(self, category: str, key: str, value: object) -> None:
        self.open()
        run, parameters = self._run_id, []
        for parts, leaf in leaves({category: {key: masked(key, value)}}, keep_empty=True):
            name = self._parameter_names.of(*parts)
            self._texts[run, name] = _as_text(leaf).encode(errors="backslashreplace").decode()
            parameters.append((run, name))
        long = [each for each in parameters if len(self._texts[each]) > _LONGEST_PARAMETER]
        if short := [each for each in parameters if each not in long]:
            self._send(functools.partial(self._log_parameters, short))
        for each in long:
            self._send(functools.partial(self._log_artifact, each))

    def resume(self, category: str, step: int) -> None:
        """Logs the step as `<category>_resumed_from`, since MLflow cannot delete later values.

        Args:
            category: The category that has been rewound.
            step: The step that it goes on from. With 0, nothing is logged.
        """
        if step:
            self._log({(f"{category}_resumed_from",): step}, step, time.time())

    def close(self) -> None:
        """Waits up to a minute for unsent reports, and logs an error if any remain.

        It does not end the MLflow run.
        """
        self._queue.flush()

    def _log(self, values: Mapping[tuple[str, ...], float], step: int, seconds: float) -> None:
        metrics = [
            self._mlflow.entities.Metric(self._metric_names.of(*k), v, int(seconds * 1000), step)
            for k, v in values.items()
        ]
        self._send(lambda client, run_id: client.log_batch(run_id, metrics, synchronous=True))

    def _send(self, call: Callable[[MlflowClient, str], object]) -> None:
        self.open()
        run_id, uri = self._run_id, self._mlflow.get_tracking_uri()

        def to_its_run() -> None:
            if not (known := run_id or self._run_id):  # Calls before any run go to the first run.
                raise LookupError(
                    "no run is active. Call mlflow.start_run first, or give MlflowWriter a run_id."
                )
            call(self._mlflow.MlflowClient(uri if run_id else None), known)

        self._queue.send(to_its_run)

    def _log_artifact(self, key: _Key, client: MlflowClient, run_id: str) -> None:
        client.log_text(run_id, self._texts[key], f"properties/{key[1]}.txt")

    def _log_parameters(self, keys: list[_Key], client: MlflowClient, run_id: str) -> None:
        logged, texts = client.get_run(run_id).data, {key[1]: self._texts[key] for key in keys}
        new = [
            self._mlflow.entities.Param(n, t) for n, t in texts.items() if n not in logged.params
        ]
        log, calls = functools.partial(client.log_batch, run_id, synchronous=True), []
        try:
            log(params=new)
        except Exception:  # One that is refused takes the whole batch with it.
            calls = [functools.partial(log, params=[parameter]) for parameter in new]
        for name, text in texts.items():
            if text != logged.tags.get(name, logged.params.get(name, text)):
                if name not in logged.tags:
                    message = "MLflow cannot change the parameter %s, so its new value is in a tag."
                    logging.warning(message, name)
                calls.append(
                    functools.partial(client.set_tag, run_id, name, text, synchronous=True)
                )
        self._queue.attempt_all(calls)


def _log_media(media: Media, folder: str, step: int, client: MlflowClient, run_id: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:  # An artifact takes the name of its file.
        named = shutil.copyfile(media.path, f"{scratch}/{step}{media.path.suffix}")
        client.log_artifact(run_id, named, folder)


def _is_accepted(name: str) -> bool:
    is_plain_path = posixpath.normpath(name) == name and not name.startswith(("/", ".."))
    return is_plain_path and re.fullmatch(r"[\w/. -]{1,250}", name) is not None


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
