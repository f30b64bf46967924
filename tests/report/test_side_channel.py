import struct
import types

import numpy as np
import pytest

from tfmetrics import Aggregation, StatsSideChannel

PAYLOAD = bytes.fromhex("03000000 612f62 0000c03f 02000000")


def test_messages_are_kept_until_taken():
    channel = StatsSideChannel()
    channel.on_message_received(PAYLOAD)
    channel.on_message_received(types.SimpleNamespace(get_raw_bytes=lambda: bytearray(PAYLOAD)))
    assert channel.get_and_reset_stats() == {"a/b": [(1.5, Aggregation.SUM)] * 2}
    assert channel.get_and_reset_stats() == {}


def test_it_has_what_the_side_channel_manager_reads():
    channel = StatsSideChannel()
    assert str(channel.channel_id) == "a1d8f7b7-cec8-50f9-b78b-d3e165a78520"
    assert channel.message_queue == []


@pytest.mark.parametrize(
    "payload",
    [
        *(PAYLOAD[:size] for size in range(len(PAYLOAD))),
        PAYLOAD + b"\0",
        b"\xff\xff\xff\xff" + PAYLOAD[4:],
        b"\xff\xff\xff\x7f" + PAYLOAD[4:],
        PAYLOAD.replace(b"a/b", b"a\xe9b"),
        PAYLOAD[:-4] + b"\x04\0\0\0",
        15,
    ],
)
def test_a_malformed_message_is_an_error_that_costs_no_earlier_stat(payload):
    channel = StatsSideChannel()
    channel.on_message_received(PAYLOAD)
    with pytest.raises(ValueError, match="msg"):
        channel.on_message_received(payload)
    assert channel.get_and_reset_stats() == {"a/b": [(1.5, Aggregation.SUM)]}


def test_a_fuzzed_message_is_refused_or_encodes_back_to_itself():
    random, channel, accepted = np.random.default_rng(0), StatsSideChannel(), 0
    for _ in range(3000):
        payload = bytearray(PAYLOAD)
        start = random.integers(len(payload))
        payload[start : start + random.integers(3)] = random.bytes(random.integers(3))
        try:
            channel.on_message_received(payload)
        except ValueError:
            continue
        [(key, [(value, aggregation)])] = channel.get_and_reset_stats().items()
        accepted += 1
        if not np.isnan(value):
            encoded = struct.pack(f"<i{len(key)}sfi", len(key), key.encode(), value, aggregation)
            assert encoded == payload
    assert 100 < accepted < 2900
