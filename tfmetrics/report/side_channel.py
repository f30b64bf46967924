"""Receives the stats that a Unity environment records with its `StatsRecorder`."""

import struct
import threading
import uuid

from tfmetrics.config import configurable
from tfmetrics.report.summary import Aggregation

_KEY_LENGTH = struct.Struct("<i")
_VALUE_AND_AGGREGATION = struct.Struct("<fi")
_BYTES_BESIDE_KEY = _KEY_LENGTH.size + _VALUE_AND_AGGREGATION.size


@configurable
class StatsSideChannel:
    """A side channel for `mlagents_envs` that receives what Unity's `StatsRecorder` sends.

    Attributes:
        channel_id: The UUID of Unity's stats channel.
    """

    channel_id = uuid.UUID("a1d8f7b7-cec8-50f9-b78b-d3e165a78520")

    def __init__(self) -> None:
        # `mlagents_envs` drains this on every step. Nothing is ever sent to Unity.
        self.message_queue: list[bytearray] = []
        self._stats: dict[str, list[tuple[float, Aggregation]]] = {}
        self._lock = threading.Lock()

    def on_message_received(self, msg: object) -> None:
        """Keeps the stat in one message. `mlagents_envs` calls this.

        Args:
            msg: An `IncomingMessage` or bytes. A malformed message raises `ValueError`.
        """
        # The message's own read methods give 0 past its end, so its bytes are parsed here.
        payload = msg.get_raw_bytes() if hasattr(msg, "get_raw_bytes") else msg
        if not isinstance(payload, bytes | bytearray | memoryview):
            raise ValueError(f"msg must be an IncomingMessage or bytes, got {msg!r}.")
        key, value, aggregation = _parse(bytes(payload))
        with self._lock:
            self._stats.setdefault(key, []).append((value, aggregation))

    def get_and_reset_stats(self) -> dict[str, list[tuple[float, Aggregation]]]:
        """Takes the stats received since the last call.

        Returns:
            `{key: [(value, aggregation), ...]}`, for `StatsReporter.record_environment_stats`.
        """
        with self._lock:
            stats, self._stats = self._stats, {}
        return stats


def _parse(payload: bytes) -> tuple[str, float, Aggregation]:
    room_for_key = len(payload) - _BYTES_BESIDE_KEY
    if room_for_key < 1:
        raise ValueError(
            f"msg has {len(payload)} bytes, but a stat takes at least {_BYTES_BESIDE_KEY + 1}."
        )
    (key_length,) = _KEY_LENGTH.unpack_from(payload)
    if key_length != room_for_key:
        raise ValueError(f"msg declares a key of {key_length} bytes, but holds {room_for_key}.")
    key_end = _KEY_LENGTH.size + key_length
    key = payload[_KEY_LENGTH.size : key_end]
    if not key.isascii():
        raise ValueError(f"msg has a key that is not ASCII: {key!r}.")
    value, aggregation = _VALUE_AND_AGGREGATION.unpack_from(payload, key_end)
    if not 0 <= aggregation <= Aggregation.HISTOGRAM:  # Unity has no others.
        raise ValueError(f"msg has the unknown aggregation {aggregation} for the key {key!r}.")
    return key.decode("ascii"), value, Aggregation(aggregation)
