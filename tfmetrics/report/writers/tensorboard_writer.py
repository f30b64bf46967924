"""Reports and properties as TensorBoard events."""

import io
import os
import tempfile
import textwrap
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from absl import logging
from tensorboard.backend.event_processing.event_file_loader import RawEventFileLoader
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.histogram.metadata import create_summary_metadata
from tensorboard.plugins.hparams.metadata import parse_session_start_info_plugin_data
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.plugins.scalar.summary_v2 import scalar_pb
from tensorboard.plugins.text.summary_v2 import text_pb
from tensorboard.summary.writer.record_writer import RecordWriter
from tensorboard.util.tensor_util import make_tensor_proto

from tfmetrics.config import configurable
from tfmetrics.report.line_log import FRESH_START
from tfmetrics.report.record import Report
from tfmetrics.report.summary import Aggregation, StatsSummary
from tfmetrics_logs.append_file import AppendFile, local_path
from tfmetrics_logs.replace import naming_errors, replacing
from tfmetrics_logs.strict_json import strict_json, to_json_value

# TensorBoard keeps the first hyperparameters that it meets, so they have a file of their own that
# is read first and is replaced as they grow.
_HPARAMS_FILE = "events.out.tfevents.0.hparams"
_LONGEST_HPARAM = 200


@configurable
class TensorBoardWriter:
    """Writes scalars, histograms and properties to the run `<dir>/<category>`.

    Events bypass `tf.summary`, so that no recording condition or default writer of the caller can
    drop them, and so that a full disk leaves no half of a record behind.
    """

    def __init__(self, dir: str | os.PathLike[str]) -> None:
        self.path = local_path(dir, "dir")
        self._mutex = threading.Lock()
        self._files: dict[str, AppendFile] = {}
        self._hparams: dict[str, dict[str, dict[str, Any]]] = {}  # By category and property.
        self._inherited: dict[str, dict[str, Any]] = {}  # An earlier attempt's, by category.

    def open(self) -> None:
        """Creates the folder and checks that it takes files, ahead of the first write."""
        with naming_errors(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self.path, prefix=".").close()

    def write(self, report: Report) -> None:
        event = Event(wall_time=report.time, step=report.step, summary=Summary())
        for key, summary in report.stats.items():
            for part in _summaries(report.tags.get(key, key), summary):
                event.summary.MergeFrom(part)
        self._append(report.category, event)

    def write_property(self, category: str, key: str, value: Any) -> None:
        self._write_hparams(category, key, value)
        if not isinstance(value, str):
            value = strict_json(value, indent=2, ensure_ascii=False)
        # TensorBoard renders text as Markdown, where only an indented block is shown as it is.
        block = textwrap.indent(_encodable(value), "    ")
        # A tag keeps the kind of its first value, so the bare key would hide a stat of that name.
        summary = text_pb(f"Properties/{key}", block)
        self._append(category, Event(wall_time=time.time(), summary=summary))

    def resume(self, category: str, step: int) -> None:
        """Writes the `SessionLog.START` that abandons the category's reports after `step`."""
        files = list(self._run(category).glob("*tfevents*"))
        if not step and any(e.step and _is_report(e) for path in files for e in _events(path)):
            logging.warning(FRESH_START, self._run(category))
        if step or files:
            start = SessionLog(status=SessionLog.START)
            event = Event(wall_time=time.time(), step=step + 1, session_log=start)
            # TensorBoard takes a run's first START for its beginning, and purges from the second.
            self._append(category, event, event)

    def retract(self, category: str, since: float) -> None:
        """Deletes the category's reports and markers in the open file, from the time `since` on."""
        with self._mutex:
            file = self._held_file(category)
            events = _events(file.path)
            if kept := [e for e in events if e.wall_time < since or not _is_history(e)]:
                file.replace([_records(kept, starts_file=False)])

    def close(self) -> None:
        """Releases the runs. A later write starts a new events file."""
        with self._mutex:
            while self._files:
                self._files.popitem()[1].close()

    def _write_hparams(self, category: str, key: str, value: Any) -> None:
        with self._mutex:
            path = self._held_file(category).path.with_name(_HPARAMS_FILE)
            if category not in self._inherited:
                self._inherited[category] = dict(_read_hparams(path))
            properties = self._hparams.setdefault(category, {})
            properties[key] = dict(_hparams(key, to_json_value(value)))
            renewed = tuple(f"{name}/" for name in properties)
            inherited = self._inherited[category].items()
            hparams = {name: v for name, v in inherited if not f"{name}/".startswith(renewed)}
            hparams |= {name: v for each in properties.values() for name, v in each.items()}
            if hparams:
                event = Event(wall_time=time.time(), summary=hparams_pb(hparams))
                with replacing(path, locked=True) as file:
                    file.write(_records([event], starts_file=True))

    def _append(self, category: str, *events: Event) -> None:
        with self._mutex:
            file = self._held_file(category)
            is_empty = not file.path.exists() or not file.path.stat().st_size
            file.append(_records(events, starts_file=is_empty))

    def _run(self, category: str) -> Path:
        run = self.path / category
        if ".." in run.parts or not run.is_relative_to(self.path):
            raise ValueError(f"category must name a folder inside {self.path}, got {category!r}.")
        return run

    def _held_file(self, category: str) -> AppendFile:
        if category not in self._files or not self._files[category].is_held:
            run = self._run(category)
            # TensorBoard reads a run's files in order of name, and any file with "tfevents" in it.
            seconds, nanoseconds = divmod(time.time_ns(), 10**9)
            name = f"events.out.tfevents.{seconds}.{nanoseconds:09}"
            self._files[category] = AppendFile(run / name, lock_path=run / ".events.lock")
        return self._files[category]


def _events(path: Path) -> Iterator[Event]:
    if path.is_file():
        yield from map(Event.FromString, RawEventFileLoader(str(path)).Load())


def _read_hparams(path: Path) -> Iterator[tuple[str, Any]]:
    for value in (value for event in _events(path) for value in event.summary.value):
        session = parse_session_start_info_plugin_data(value.metadata.plugin_data.content)
        for name, cell in session.hparams.items():
            yield name, getattr(cell, cell.WhichOneof("kind"))


def _is_report(event: Event) -> bool:
    plugins = {value.metadata.plugin_data.plugin_name for value in event.summary.value}
    return event.HasField("summary") and "text" not in plugins


def _is_history(event: Event) -> bool:
    return _is_report(event) or event.HasField("session_log")


def _hparams(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """The leaves of a JSON value that fit into a cell of the HParams table."""
    if isinstance(value, dict):
        for key, part in value.items():
            yield from _hparams(f"{name}/{_encodable(key)}", part)
    elif isinstance(value, float) or (isinstance(value, int) and abs(value) <= 2**53):
        yield name, value
    else:
        text = value if isinstance(value, str) else strict_json(value, ensure_ascii=False)
        if len(text) <= _LONGEST_HPARAM and "\n" not in text:
            yield name, _encodable(text)


def _encodable(text: str) -> str:
    """Spells out the surrogates that stand for the bytes of a path or argument outside UTF-8."""
    return text.encode(errors="backslashreplace").decode()


def _records(events: Sequence[Event], starts_file: bool) -> bytes:
    version = Event(wall_time=events[0].wall_time, file_version="brain.Event:2")
    records = io.BytesIO()
    for event in [version, *events] if starts_file else events:
        RecordWriter(records).write(event.SerializeToString())
    return records.getvalue()


def _summaries(tag: str, summary: StatsSummary) -> Iterator[Summary]:
    if summary.aggregation is not Aggregation.HISTOGRAM:
        yield _scalar(tag, summary.value)
        return
    buckets = summary.buckets
    if len(buckets):
        metadata = create_summary_metadata(display_name=None, description=None)
        tensor = make_tensor_proto(buckets)
        yield Summary(value=[Summary.Value(tag=tag, metadata=metadata, tensor=tensor)])
    if non_finite := summary.num - buckets[:, 2].sum():
        yield _scalar(f"{tag}/non_finite", non_finite)


def _scalar(tag: str, value: float) -> Summary:
    # TensorBoard's scalars are float32, where the largest values show as infinity.
    with np.errstate(over="ignore"):
        return scalar_pb(tag, value)
