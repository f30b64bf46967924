"""Reads the scalars of TensorBoard event files.

TensorBoard decodes the events. Its record reader is not used: without TensorFlow it computes
checksums in Python, which triples the time, and it cannot tell a damaged tail from the middle.
"""

import array
import collections
import re
import struct
from pathlib import Path

import google_crc32c
from google.protobuf.message import DecodeError
from tensorboard.compat.proto import types_pb2
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.util.tensor_util import make_ndarray

from tfmetrics_logs.files.labels import PROPERTY_TAG
from tfmetrics_logs.read.parsers.growing import MAX_RECORD_BYTES, LogParser
from tfmetrics_logs.read.table import LogTable

# A record is a length and its checksum, then the event and its checksum.
_HEADER, _CHECKSUM_BYTES, _FLOAT32 = struct.Struct("<Q4s"), 4, struct.Struct("<f")
_LENGTH = re.compile(rb"(?s)(?=(?!\0{4}).{4}\0{4})")  # What may be the start of a record.
_COMPLEX = (types_pb2.DT_COMPLEX64, types_pb2.DT_COMPLEX128)


class EventParser(LogParser):
    """An event file. Its table holds only properties and warnings.

    Attributes:
        scalars: For each tag, rows of step, Unix time, value and record number, as written.
        starts: The record number and the step of each `SessionLog.START`.
    """

    def __init__(self, path: Path, table: LogTable) -> None:
        super().__init__(path, table)
        self.scalars: dict[str, array.array] = collections.defaultdict(lambda: array.array("d"))
        self.starts: list[tuple[int, int]] = []
        self.record_count = 0
        self._last_step: int | None = None
        self._rest = bytearray()
        self._plugins: dict[str, str] = {}  # Some writers name it on a tag's first value only.

    def update(self, final: bool) -> bool:
        count_before = self.record_count
        for block in self.new_bytes():
            self._rest += block
            while (record := self._record_at(0)) is not None:
                del self._rest[: _HEADER.size + len(record) + _CHECKSUM_BYTES]
                try:
                    self._add(Event.FromString(record))
                except DecodeError as error:
                    raise ValueError(f"{self._place()}: damaged ({error}).") from None
                self.record_count += 1
        if final and self._rest:
            if any(self._record_at(m.start()) for m in _LENGTH.finditer(self._rest, 1)):
                raise ValueError(f"{self._place()}: damaged, though other records follow.")
            note = f"{self._place()}: unfinished; skipped {len(self._rest):,} bytes."
            self.table.notes[note] = None
        return self.record_count > count_before

    def _record_at(self, offset: int) -> bytes | None:
        """Returns the event that starts there, if it is complete and its checksums are right."""
        if len(self._rest) < (start := offset + _HEADER.size):
            return None
        length, checksum = _HEADER.unpack_from(self._rest, offset)
        if checksum != _checksum(length.to_bytes(8, "little")):
            return None
        if length > MAX_RECORD_BYTES:
            raise ValueError(f"{self._place()}: past the limit of {MAX_RECORD_BYTES:,} bytes.")
        record = bytes(self._rest[start : (end := start + length)])
        return record if self._rest[end : end + _CHECKSUM_BYTES] == _checksum(record) else None

    def _add(self, event: Event) -> None:
        if not self.began and not event.file_version:  # That record's time is cut to the second.
            self.began = event.wall_time
        if event.HasField("session_log") and event.session_log.status == SessionLog.START:
            self.starts.append((self.record_count, event.step))
        for value in event.summary.value:
            if (number := self._number(value)) is not None:
                row = (event.step, event.wall_time, number, self.record_count)
                self.scalars[value.tag].extend(row)
                self._last_step = event.step

    def _number(self, value: Summary.Value) -> float | None:
        tag, kind = value.tag, value.WhichOneof("value")
        if kind != "tensor":
            return value.simple_value if kind == "simple_value" else None
        tensor = value.tensor
        if tag not in self.scalars and (plugin := value.metadata.plugin_data.plugin_name):
            self._plugins[tag] = plugin
        if tensor.dtype == types_pb2.DT_STRING:
            if tag.startswith(PROPERTY_TAG) and tensor.string_val:
                self.table.properties[""].add_summary(value, self._last_step)
            return None
        if self._plugins.get(tag, "scalars") != "scalars" or tensor.dtype in _COMPLEX:
            return None
        if tensor.dtype == types_pb2.DT_FLOAT and len(tensor.tensor_content) == _FLOAT32.size:
            return _FLOAT32.unpack(tensor.tensor_content)[0]  # The usual case, without an array.
        is_scalar = all(dimension.size == 1 for dimension in tensor.tensor_shape.dim)
        return float(make_ndarray(tensor).item()) if is_scalar else None

    def _place(self) -> str:
        return f"{self.table.name}, record {self.record_count + 1}"


def _checksum(data: bytes) -> bytes:
    crc = google_crc32c.value(data)
    return (((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF).to_bytes(_CHECKSUM_BYTES, "little")
