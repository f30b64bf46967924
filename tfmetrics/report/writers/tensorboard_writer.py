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
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.histogram.metadata import create_summary_metadata
from tensorboard.plugins.scalar.summary_v2 import scalar_pb
from tensorboard.plugins.text.summary_v2 import text_pb
from tensorboard.summary.writer.record_writer import RecordWriter
from tensorboard.util.tensor_util import make_tensor_proto

from tfmetrics.config import configurable
from tfmetrics.report.record import Report
from tfmetrics.report.summary import Aggregation, StatsSummary
from tfmetrics_logs.append_file import AppendFile, local_path
from tfmetrics_logs.replace import naming_errors
from tfmetrics_logs.strict_json import strict_json


@configurable
class TensorBoardWriter:
    """Writes scalars, histograms and properties to the run `<dir>/<category>`.

    Events bypass `tf.summary`, so that no recording condition or default writer of the caller can
    drop them, and so that a full disk leaves no half of a record behind.
    """

    def __init__(self, dir: str | os.PathLike[str]) -> None:
        self._dir = local_path(dir, "dir")
        self._mutex = threading.Lock()
        self._files: dict[str, AppendFile] = {}

    def open(self) -> None:
        """Creates the folder and checks that it takes files, ahead of the first write."""
        with naming_errors(self._dir):
            self._dir.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self._dir, prefix=".").close()

    def write(self, report: Report) -> None:
        event = Event(wall_time=report.time, step=report.step, summary=Summary())
        for key, summary in report.stats.items():
            for part in _summaries(report.tags.get(key, key), summary):
                event.summary.MergeFrom(part)
        self._append(report.category, event)

    def write_property(self, category: str, key: str, value: Any) -> None:
        if not isinstance(value, str):
            value = strict_json(value, indent=2, ensure_ascii=False)
        # TensorBoard renders text as Markdown, where only an indented block is shown as it is.
        block = textwrap.indent(value, "    ")
        # A tag keeps the kind of its first value, so the bare key would hide a stat of that name.
        summary = text_pb(f"Properties/{key}", block)
        self._append(category, Event(wall_time=time.time(), summary=summary))

    def resume(self, category: str, step: int) -> None:
        """Writes the `SessionLog.START` that abandons the category's reports after `step`."""
        if step or any(self._run(category).glob("*tfevents*")):
            start = SessionLog(status=SessionLog.START)
            event = Event(wall_time=time.time(), step=step + 1, session_log=start)
            # TensorBoard takes a run's first START for its beginning, and purges from the second.
            self._append(category, event, event)

    def close(self) -> None:
        """Releases the runs. A later write starts a new events file."""
        with self._mutex:
            while self._files:
                self._files.popitem()[1].close()

    def _append(self, category: str, *events: Event) -> None:
        with self._mutex:
            if category not in self._files or not self._files[category].is_held:
                self._files[category] = self._new_file(category)
            file = self._files[category]
            is_empty = not file.path.exists() or not file.path.stat().st_size
            file.append(_records(events, starts_file=is_empty))

    def _run(self, category: str) -> Path:
        run = self._dir / category
        if ".." in run.parts or not run.is_relative_to(self._dir):
            raise ValueError(f"category must name a folder inside {self._dir}, got {category!r}.")
        return run

    def _new_file(self, category: str) -> AppendFile:
        run = self._run(category)
        # TensorBoard reads a run's files in order of name, and any file with "tfevents" in it.
        seconds, nanoseconds = divmod(time.time_ns(), 10**9)
        name = f"events.out.tfevents.{seconds}.{nanoseconds:09}"
        return AppendFile(run / name, lock_path=run / ".events.lock")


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
