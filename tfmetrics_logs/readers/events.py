"""Reads the scalars of TensorBoard event files."""

import array
import collections
import struct
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tfmetrics_logs.readers.text import check_file

MAX_RECORD_BYTES = 1 << 28
_LENGTH = struct.Struct("<Q")
_FRAME_BYTES = 16  # Around each record: its length and two checksums.
_FLOAT32 = struct.Struct("<f")
_DT_FLOAT, _DT_STRING = 1, 7


def is_event_file(path: Path) -> bool:
    """Whether the file opens with the record in which every event writer names its format."""
    check_file(path)
    with path.open("rb") as file:
        head = file.read(64)
    return head[4:8] == bytes(4) and (b"brain.Event:" in head or "tfevents" in path.name)


def read_scalars(paths: Sequence[Path]) -> dict[str, np.ndarray]:
    """Returns, for each tag, float64 `[N, 3]` rows of step, Unix time and value, as written."""
    # Files are named by the second and by a process id, so their names may not sort by age.
    files = sorted(map(_read_file, paths), key=lambda file: file[0])
    chunks = collections.defaultdict(list)
    for _, rows_by_tag in files:
        for tag, rows in rows_by_tag.items():
            chunks[tag].append(np.frombuffer(rows).reshape(-1, 3))
    return {tag: np.concatenate(rows) for tag, rows in chunks.items()}


def _read_file(path: Path) -> tuple[float, dict[str, array.array]]:
    rows: dict[str, array.array] = collections.defaultdict(lambda: array.array("d"))
    is_scalar: dict[str, bool] = {}  # Some writers name a tag's plugin on its first value only.
    start = 0.0
    for event in _events(path):
        for value in event.summary.value:
            start = start or event.wall_time  # The opening record's time is cut to the second.
            tag, kind = value.tag, value.WhichOneof("value")
            if kind == "simple_value":
                rows[tag].extend((event.step, event.wall_time, value.simple_value))
            elif kind == "tensor":
                if tag not in rows and (plugin := value.metadata.plugin_data.plugin_name):
                    is_scalar[tag] = plugin == "scalars"
                if is_scalar.get(tag, True) and (number := _number(value.tensor)) is not None:
                    rows[tag].extend((event.step, event.wall_time, number))
    return start, rows


def _number(tensor: Any) -> float | None:
    if tensor.dtype == _DT_FLOAT and len(content := tensor.tensor_content) == _FLOAT32.size:
        return _FLOAT32.unpack(content)[0]  # The usual case, without the cost of an array.
    if tensor.dtype == _DT_STRING or any(dim.size != 1 for dim in tensor.tensor_shape.dim):
        return None
    from tensorboard.util import tensor_util

    return float(tensor_util.make_ndarray(tensor).item())


def _events(path: Path) -> Iterator[Any]:
    from google.protobuf.message import DecodeError
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.compat.tensorflow_stub import errors, pywrap_tensorflow

    count, _ = _measure_records(path)
    records = pywrap_tensorflow.PyRecordReader_New(str(path))
    try:
        for _ in range(count):
            records.GetNext()
            yield Event.FromString(records.record())
    except (errors.DataLossError, DecodeError) as error:
        raise ValueError(f"{path} is damaged: {getattr(error, 'message', error)}") from None


def _measure_records(path: Path) -> tuple[int, int]:
    """Returns the number of whole records and the length of the longest.

    TensorFlow verifies checksums, but raises the same error for a cut record as for a damaged one.
    """
    check_file(path)
    count = longest = offset = 0
    size = path.stat().st_size
    with path.open("rb") as file:
        while offset + _FRAME_BYTES <= size:
            file.seek(offset)
            (length,) = _LENGTH.unpack(file.read(_LENGTH.size))
            if length > MAX_RECORD_BYTES:
                raise ValueError(
                    f"{path}, record {count + 1}: damaged, or past the limit of "
                    f"{MAX_RECORD_BYTES:,} bytes."
                )
            if offset + _FRAME_BYTES + length > size:
                break
            offset += _FRAME_BYTES + length
            count += 1
            longest = max(longest, length)
    if offset < size:
        message = f"{path}, record {count + 1}: cut short; skipped the last {size - offset} bytes."
        warnings.warn(message, stacklevel=2)
    return count, longest
