"""What the benchmarks share: the workload, timing in turns, and tables."""

import pathlib
import resource
import statistics
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

NUM_STEPS = 128
BUFFER_SIZE = 100
BATCH_SIZES = (1, 64, 4096)
BATCH_HEADERS = [f"B = {size:,}" for size in BATCH_SIZES]


def workload(batch_size: int, end_rate: float = 0.02, num_steps: int = NUM_STEPS) -> dict[str, Any]:
    """The fields of a `[T, B]` rollout, whose episodes go on when it is shown again."""
    rng = np.random.default_rng(0)
    types = np.ones((num_steps + 1, batch_size), np.int32)
    for step in range(num_steps):
        # No end so late that the last row would not lead to MID, where the first row starts.
        ends = (rng.random(batch_size) < end_rate) & (step < num_steps - 2)
        types[step + 1] = np.where(types[step] == 2, 0, np.where(ends, 2, 1))
    live = types[:-1] != 2
    return {
        "step_type": types[:-1],
        "observation": (),
        "action": rng.integers(0, 4, live.shape, np.int32),
        "policy_info": (),
        "next_step_type": types[1:],
        "reward": rng.random(live.shape, np.float32) * live,
        "discount": np.ones(live.shape, np.float32),
    }


def six(library: Any, batch_size: int | None, buffer_size: int = BUFFER_SIZE) -> list[Any]:
    """The usual metrics, from tfmetrics or from TF-Agents' `tf_metrics`."""
    windowed = [
        library.AverageReturnMetric,
        library.MaxReturnMetric,
        library.MinReturnMetric,
        library.AverageEpisodeLengthMetric,
    ]
    counters = [library.EnvironmentSteps(), library.NumberOfEpisodes()]
    return counters + [kind(batch_size=batch_size, buffer_size=buffer_size) for kind in windowed]


def at(rollout: Any, step: Any) -> Any:
    return tf.nest.map_structure(lambda field: field[step], rollout)


def as_tensors(rollout: Any) -> Any:
    return tf.nest.map_structure(tf.constant, rollout)


def looped(observers: Sequence[Callable[[Any], Any]], jit_compile: bool = False) -> Any:
    """A `tf.function` that shows the observers each step of a rollout."""

    @tf.function(jit_compile=jit_compile)
    def run(rollout: Any) -> None:
        for step in tf.range(rollout.step_type.shape[0]):
            row = at(rollout, step)
            for observer in observers:
                observer(row)

    return run


def seconds_of(run: Callable[[], Any]) -> float:
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def in_turns(*runs: Callable[[], Any], seconds: float = 1.5) -> list[float]:
    """The median seconds of each run, over `seconds` and at least three turns after a warm-up.

    Each runs once in its turn, as between other work, and so drift hits all alike.
    """
    for run in runs:
        run()
    turns, end = [], time.perf_counter() + seconds
    while len(turns) < 3 or time.perf_counter() < end:
        turns.append([seconds_of(run) for run in runs])
    return [statistics.median(times) for times in zip(*turns, strict=True)]


def cost_cell(ours: float, reference: float, steps: int = NUM_STEPS) -> str:
    """Our time over the reference's, and both for one step."""
    both = " / ".join(f"{seconds / steps * 1e6:,.1f}" for seconds in (ours, reference))
    return f"**{ours / reference:.2f}** ({both} µs)"


def resident_megabytes() -> float:
    pages = int(pathlib.Path("/proc/self/statm").read_text().split()[1])
    return pages * resource.getpagesize() / 1e6


def is_wanted(name: str) -> bool:
    """Whether the command line picks this row or table."""
    return any(part in name for part in sys.argv[1:] or [""])


def print_table(title: str, header: Sequence[Any], rows: Iterable[Sequence[Any]]) -> None:
    """Prints Markdown, each row as soon as it is measured, and nothing if there are none."""
    for index, row in enumerate(rows):
        if index == 0:
            print(f"\n{title}\n")
            print("|", " | ".join(map(str, header)), "|")
            print("|" + "---|" * len(header))
        print("|", " | ".join(map(str, row)), "|", flush=True)
