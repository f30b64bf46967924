"""One TensorBoard run, as a single file of events."""

import io
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

from tensorboard.backend.event_processing.event_file_loader import RawEventFileLoader
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter

from tfmetrics.report.logfile.rows import Row
from tfmetrics_logs.files.append_file import append, set_aside

_BEFORE, _AFTER = 12, 4  # The bytes around each event: its length, and two checksums.


def framed(event: Event) -> bytes:
    """An event's bytes in a file."""
    data = io.BytesIO()
    RecordWriter(data).write(event.SerializeToString())
    return data.getvalue()


def file_header() -> bytes:
    return framed(Event(wall_time=time.time(), file_version="brain.Event:2"))


def event_of(data: bytes) -> Event:
    """Undoes `framed`."""
    return Event.FromString(data[_BEFORE:-_AFTER])


def event_row(data: bytes, start: int = 0) -> Row:
    """The row of a framed event. It has no category."""
    event = event_of(data)
    is_text = any(v.metadata.plugin_data.plugin_name == "text" for v in event.summary.value[:1])
    return Row("", None if is_text else event.step, data, start, start + len(data))


def new_event_file(folder: Path) -> Path:
    # TensorBoard reads a run's files in order of name.
    seconds, nanoseconds = divmod(time.time_ns(), 10**9)
    return folder / f"events.out.tfevents.{seconds}.{nanoseconds:09}"


class EventFormat:
    """TFRecords. The content of a row is its framed event, since checksums are slow to compute."""

    def repair(self, path: Path) -> None:
        whole = sum(_BEFORE + len(e) + _AFTER for e in RawEventFileLoader(str(path)).Load())
        if whole < (size := path.stat().st_size):
            set_aside(path, [(whole, size)], path.with_name(".events.cut"))
        self.append(path, [])

    def forwards(self, path: Path, start: int = 0) -> Iterator[Row]:
        return self._rows(path, start, 1)

    def backwards(self, path: Path) -> Iterator[Row]:
        return self._rows(path, 0, -1)

    def append(self, path: Path, rows: Sequence[Row]) -> None:
        header = b"" if path.stat().st_size else file_header()
        append(path, header + b"".join(row.content for row in rows))

    def identity(self, row: Row) -> object:
        return row.content

    def _rows(self, path: Path, start: int, direction: int) -> Iterator[Row]:
        with path.open("rb") as file:
            for at, size in list(_frames(file, start))[::direction]:
                if file.seek(at):  # The first is the header.
                    yield event_row(file.read(size), at)


def _frames(file: BinaryIO, at: int) -> Iterator[tuple[int, int]]:
    """The offset and the size of each. Only its start gives a frame's size."""
    while file.seek(at) == at and (length := file.read(8)):
        yield at, (size := _BEFORE + int.from_bytes(length, "little") + _AFTER)
        at += size
