"""Saving and resuming large state: the memory for an array, and the time for a replay buffer."""

import collections
import contextlib
import io
import multiprocessing
import pathlib
import pickle
import re
import tempfile
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import tfmetrics as tfm
from benchmarks.harness import is_wanted, print_table, resident_megabytes, seconds_of

NUM_TRANSITIONS = 50_000


def one_iteration(folder: str, save: dict[str, Any], work: Callable[[], Any]) -> None:
    """Works and saves, or if the folder has a checkpoint, only resumes."""
    saver = tfm.CheckpointCallback(folder, save, tfm.Schedule(steps=1))
    with (
        contextlib.redirect_stderr(io.StringIO()),
        tfm.CallbackManager([saver], num_steps=1) as loop,
    ):
        while loop.begin_iteration():
            work()
            loop.end_iteration(1, 0)


def warm_up() -> None:
    with tempfile.TemporaryDirectory() as folder:
        one_iteration(folder, {"a": np.zeros(999)}, lambda: None)


def more_megabytes(folder: str) -> float:
    """How far resident memory rises. It needs a new process, since freed memory may stay."""
    warm_up()
    array = np.ones(10**9 // 8)
    before = resident_megabytes()
    one_iteration(folder, {"a": array}, lambda: array.fill(2))
    peak = re.findall(r"VmHWM:\s*(\d+)", pathlib.Path("/proc/self/status").read_text())[0]
    assert array.min() == 2
    return int(peak) * 1024 / 1e6 - before


def memory_rows() -> Iterator[list[str]]:
    with tempfile.TemporaryDirectory() as folder:
        for name in ("Save", "Resume"):
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                more = pool.apply(more_megabytes, [folder])
            yield [name, f"{more:,.0f} MB", f"{more / 1000:.2f}"]


def time_rows() -> Iterator[list[str]]:
    rng = np.random.default_rng(0)
    transitions = [
        (rng.random(4, np.float32), n % 2, rng.random(), rng.random(4, np.float32), n % 20 == 0)
        for n in range(NUM_TRANSITIONS)
    ]
    full, empty = (collections.deque(maxlen=NUM_TRANSITIONS) for _ in range(2))
    with tempfile.TemporaryDirectory() as folder:
        path = pathlib.Path(folder, "pickled")
        saving = seconds_of(
            lambda: one_iteration(folder, {"replay": full}, lambda: full.extend(transitions))
        )
        dumping = seconds_of(lambda: path.write_bytes(pickle.dumps(full)))
        resuming = seconds_of(lambda: one_iteration(folder, {"replay": empty}, lambda: None))
        loading = seconds_of(lambda: pickle.loads(path.read_bytes()))
    np.testing.assert_equal(list(empty), transitions)
    for name, ours, theirs in [("Save", saving, dumping), ("Resume", resuming, loading)]:
        yield [name, f"{theirs:.2f} s", f"{ours:.2f} s", f"{ours / theirs:.1f}"]


if __name__ == "__main__" and is_wanted("checkpoints"):
    warm_up()
    print_table(
        "Checkpoints of an array of 1 GB", ["", "More memory", "Over its size"], memory_rows()
    )
    print_table(
        f"Checkpoints of a deque of {NUM_TRANSITIONS:,} transitions, with the run around it",
        ["", "`pickle`", "Ours", "Ratio"],
        time_rows(),
    )
