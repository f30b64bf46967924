"""Reads the scalars of TensorBoard event files.

TensorBoard decodes the events. Its record reader is not used: without TensorFlow it computes
checksums in Python, which triples the time, and it cannot tell a damaged tail from the middle.
"""

import array
import collections
import re
import struct
from collections.abc import Iterator
from typing import Any

import google_crc32c
from google.protobuf.message import DecodeError
from tensorboard.compat.proto import types_pb2
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.util.tensor_util import make_ndarray

from tfmetrics_logs.files.labels import PROPERTY_TAG, Labels
from tfmetrics_logs.read.parsers.growing import MAX_RECORD_BYTES, GrowingFile

# A record is a length and its checksum, then the event and its checksum.
_HEADER, _CHECKSUM, _FLOAT32 = struct.Struct("<QI"), struct.Struct("<I"), struct.Struct("<f")
_LENGTH = re.compile(rb"(?s)(?=(?!\0{4}).{4}\0{4})")  # What may be the start of a record.
_COMPLEX = (types_pb2.DT_COMPLEX64, types_pb2.DT_COMPLEX128)


class EventLog:
    """An event file, and what has been read from it.

    Attributes:
        scalars: For each tag, rows of step, Unix time, value and record number, as written.
        starts: The record number and the step of each `SessionLog.START`.
        began: The Unix time of the first event.
    """

    def __init__(self, file: GrowingFile) -> None:
        self.file = file
        self.notes: list[str] = []
        self.scalars: dict[str, array.array] = collections.defaultdict(lambda: array.array("d"))
        self.starts: list[tuple[int, int]] = []
        self._labels = Labels()
        self._last_step: int | None = None
        self.properties = self._labels.values
        self.began = 0.0
        self.record_count = 0
        self._rest = bytearray()
        self._plugins: dict[str, str] = {}  # Some writers name it on a tag's first value only.

    def update(self, final: bool) -> bool:
        """Reads what is new, and says if there was any. `final` notes a torn tail."""
        count_before = self.record_count
        for block in self.file.new_bytes():
            self._rest += block
            for record in self._records():
                try:
                    self._add(Event.FromString(record))
                except DecodeError as error:
                    raise ValueError(f"{self._place()}: damaged ({error}).") from None
                self.record_count += 1
        if final and self._rest:
            if any(self._length_at(m.start()) for m in _LENGTH.finditer(self._rest, 1)):
                raise ValueError(f"{self._place()}: damaged, though other records follow.")
            self.notes = [f"{self._place()}: unfinished; skipped {len(self._rest):,} bytes."]
        return self.record_count > count_before

    def _records(self) -> Iterator[bytes]:
        while (length := self._length_at(0)) is not None:
            end = _HEADER.size + length
            if len(self._rest) < end + _CHECKSUM.size:
                return
            record = bytes(self._rest[_HEADER.size : end])
            if _CHECKSUM.unpack_from(self._rest, end)[0] != _checksum(record):
                return
            del self._rest[: end + _CHECKSUM.size]
            yield record

    def _length_at(self, offset: int) -> int | None:
        """Returns the length of the record that starts there, if one does."""
        if len(self._rest) < offset + _HEADER.size:
            return None
        length, checksum = _HEADER.unpack_from(self._rest, offset)
        if checksum != _checksum(length.to_bytes(8, "little")):
            return None
        if length > MAX_RECORD_BYTES:
            raise ValueError(f"{self._place()}: past the limit of {MAX_RECORD_BYTES:,} bytes.")
        return length

    def _add(self, event: Any) -> None:
        if not self.began and not event.file_version:  # That record's time is cut to the second.
            self.began = event.wall_time
        if event.HasField("session_log") and event.session_log.status == SessionLog.START:
            self.starts.append((self.record_count, event.step))
        for value in event.summary.value:
            if (number := self._number(value)) is not None:
                row = (event.step, event.wall_time, number, self.record_count)
                self.scalars[value.tag].extend(row)
                self._last_step = event.step

    def _number(self, value: Any) -> float | None:
        tag, kind = value.tag, value.WhichOneof("value")
        if kind != "tensor":
            return value.simple_value if kind == "simple_value" else None
        tensor = value.tensor
        if tag not in self.scalars and (plugin := value.metadata.plugin_data.plugin_name):
            self._plugins[tag] = plugin
        if tensor.dtype == types_pb2.DT_STRING:
            if tag.startswith(PROPERTY_TAG) and tensor.string_val:
                self._labels.add_summary(value, self._last_step)
            return None
        if self._plugins.get(tag, "scalars") != "scalars" or tensor.dtype in _COMPLEX:
            return None
        if tensor.dtype == types_pb2.DT_FLOAT and len(tensor.tensor_content) == _FLOAT32.size:
            return _FLOAT32.unpack(tensor.tensor_content)[0]  # The usual case, without an array.
        is_scalar = all(dimension.size == 1 for dimension in tensor.tensor_shape.dim)
        return float(make_ndarray(tensor).item()) if is_scalar else None

    def _place(self) -> str:
        return f"{self.file.name}, record {self.record_count + 1}"


def _checksum(data: bytes) -> int:
    crc = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF
