"""One TensorBoard run, as a single file of events."""

import io
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

from tensorboard.backend.event_processing.event_file_loader import RawEventFileLoader
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.summary.writer.record_writer import RecordWriter

from tfmetrics.report.logfile.rows import Row
from tfmetrics_logs.files.append_file import append, set_aside
from tfmetrics_logs.files.log_format import OUR_EVENT_FILES
from tfmetrics_logs.files.replace import replacing

_BEFORE, _AFTER = 12, 4  # The bytes around each event: its length, and two checksums.


def framed(event: Any) -> bytes:
    """An event's bytes in a file."""
    data = io.BytesIO()
    RecordWriter(data).write(event.SerializeToString())
    return data.getvalue()


def file_header() -> bytes:
    return framed(Event(wall_time=time.time(), file_version="brain.Event:2"))


def event_of(data: bytes) -> Any:
    """Undoes `framed`."""
    return Event.FromString(data[_BEFORE:-_AFTER])


def event_row(data: bytes, start: int = 0) -> Row:
    """The row of a framed event. It has no category."""
    event = event_of(data)
    is_marker = event.HasField("session_log")
    is_text = any(v.metadata.plugin_data.plugin_name == "text" for v in event.summary.value[:1])
    step = None if is_text else event.step - is_marker
    return Row("", step, data, start, start + len(data), is_marker)


def new_event_file(folder: Path) -> Path:
    # TensorBoard reads a run's files in order of name.
    seconds, nanoseconds = divmod(time.time_ns(), 10**9)
    return folder / f"events.out.tfevents.{seconds}.{nanoseconds:09}"


class EventFormat:
    """A row's content is its framed event, whose checksums are slow to compute again."""

    def repair(self, path: Path) -> None:
        """Also joins our other files to it. Formats 1 and 2 have a file for each restart."""
        paths = sorted(path.parent.glob(OUR_EVENT_FILES))
        for each in paths:
            whole = sum(_BEFORE + len(e) + _AFTER for e in RawEventFileLoader(str(each)).Load())
            if whole < (size := each.stat().st_size):
                set_aside(each, [(whole, size)], path.with_name(".events.cut"))
        if len(paths) > 1:
            with replacing(path, locked=True) as file:
                file.writelines([file_header(), *self._joined(paths)])
            for each in set(paths) - {path}:
                each.unlink()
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

    def may_have_markers(self, path: Path) -> bool:
        return True

    def keys(self, row: Row) -> set[str]:
        return {value.tag for value in event_of(row.content).summary.value}

    def _rows(self, path: Path, start: int, direction: int) -> Iterator[Row]:
        with path.open("rb") as file:
            for at, size in list(_frames(file, start))[::direction]:
                if file.seek(at):  # The first is the header.
                    yield event_row(file.read(size), at)

    def _joined(self, paths: list[Path]) -> Iterator[bytes]:
        """The events of all files. One that repeats earlier steps without a marker is given one."""
        steps: dict[str, int] = {}
        for path in paths:
            is_marked = False
            for row in self.forwards(path):
                if row.step is not None and not row.is_marker:
                    tags = self.keys(row)
                    if not is_marked and any(steps.get(tag, -1) >= row.step for tag in tags):
                        yield framed(Event(step=row.step, session_log=SessionLog()))
                    steps |= dict.fromkeys(tags, row.step)
                is_marked |= row.step is not None
                yield row.content


def _frames(file: BinaryIO, at: int) -> Iterator[tuple[int, int]]:
    """The offset and the size of each. Only its start gives a frame's size."""
    while file.seek(at) == at and (length := file.read(8)):
        yield at, (size := _BEFORE + int.from_bytes(length, "little") + _AFTER)
        at += size
