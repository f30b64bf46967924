"""One TensorBoard run, as a single file of events."""

import io
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from tensorboard.backend.event_processing.event_file_loader import RawEventFileLoader
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter

from tfmetrics.report.log import Log
from tfmetrics.report.log_file import cut_tail
from tfmetrics.report.rows import Row, Rows
from tfmetrics_logs.files.append_file import AppendFile
from tfmetrics_logs.files.log_format import OUR_EVENT_FILES
from tfmetrics_logs.files.replace import naming_errors

_FRAME_BYTES = 16  # Around each event: its length, and two checksums.


class Record(NamedTuple):
    """An event, and its bytes in a file, whose checksums are slow to compute again."""

    event: Any
    data: bytes

    @classmethod
    def of(cls, event: Any) -> "Record":
        data = io.BytesIO()
        RecordWriter(data).write(event.SerializeToString())
        return cls(event, data.getvalue())


def file_header() -> bytes:
    return Record.of(Event(wall_time=time.time(), file_version="brain.Event:2")).data


class EventLog(Log):
    """Our events in the folder `path`. Those that other programs write there are left alone.

    Its rows have no category. TensorBoard reads any file with "tfevents" in its name, so those in
    `earlier/` have another.
    """

    def __init__(self, path: Path) -> None:
        super().__init__(path, _EventFormat(), name=path / "events.pb")

    def add(self, event: Any) -> None:
        row = _row_of(Record.of(event))
        with self._writing() as file:
            if row.step is not None:
                self._make_way(file, "", row.step)
            file.append(row.content.data)
            self._note_added(row)

    def _lock(self) -> AppendFile:
        path = max(self.path.glob(OUR_EVENT_FILES), default=self._new_path())
        return AppendFile(path, lock_path=self.path / ".events.lock")

    def _repair(self, file: AppendFile) -> None:
        paths = sorted(self.path.glob(OUR_EVENT_FILES))
        for path in paths:
            if (whole_size := sum(len(each.data) for each in _records(path))) < path.stat().st_size:
                cut_tail(path, whole_size, self.path / ".events.cut")
        if len(paths) > 1:  # Formats 1 and 2 have a file for each restart.
            self._drop_markers(file, lambda: self._joined(paths))
            for path in paths:
                path.unlink(missing_ok=True)
        elif not file.path.stat().st_size:
            file.append(file_header())

    def _replace(self, file: AppendFile, rows: Rows) -> None:
        """A TensorBoard that is running reads a file again only if it has a new name."""
        super()._replace(file, rows)
        with naming_errors(self.path):
            file.path = file.path.rename(self._new_path())

    def _joined(self, paths: list[Path]) -> Iterator[Row]:
        """The rows of all files. One that repeats earlier steps without a marker is given one."""
        steps: dict[str, int] = {}
        for path in paths:
            is_marked = False
            for row in self._format.read(path):
                if row.step is not None and not row.is_marker:
                    tags = self._format.keys(row) or ()
                    if not is_marked and any(steps.get(tag, -1) >= row.step for tag in tags):
                        yield Row("", row.step - 1, None, is_marker=True)
                    steps |= dict.fromkeys(tags, row.step)
                is_marked |= row.step is not None
                yield row

    def _new_path(self) -> Path:
        # TensorBoard reads a run's files in order of name.
        seconds, nanoseconds = divmod(time.time_ns(), 10**9)
        return self.path / f"events.out.tfevents.{seconds}.{nanoseconds:09}"


class _EventFormat:
    """A row's content is its `Record`."""

    def read(self, path: Path) -> Iterator[Row]:
        return (_row_of(record) for record in _records(path) if not record.event.file_version)

    def encode(self, rows: Rows) -> Iterator[bytes]:
        yield file_header()
        yield from (row.content.data for row in rows())

    def identity(self, row: Row) -> object:
        return row.content.data

    def keys(self, row: Row) -> set[str]:
        return {value.tag for value in row.content.event.summary.value}


def _records(path: Path) -> Iterator[Record]:
    """The records before the first that is truncated or damaged."""
    with path.open("rb") as file:
        for event in RawEventFileLoader(str(path)).Load():
            yield Record(Event.FromString(event), file.read(len(event) + _FRAME_BYTES))


def _row_of(record: Record) -> Row:
    event = record.event
    if event.HasField("session_log"):
        return Row("", event.step - 1, record, is_marker=True)
    is_text = any(v.metadata.plugin_data.plugin_name == "text" for v in event.summary.value[:1])
    return Row("", None if is_text else event.step, record)
