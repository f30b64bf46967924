"""What the benchmarks share: the workload, timing in turns, and tables."""

import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

NUM_STEPS = 128
BUFFER_SIZE = 100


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


def looped(observers: Sequence[Callable[[Any], Any]], jit_compile: bool = False) -> Any:
    """A `tf.function` that shows the observers each step of a rollout."""

    @tf.function(jit_compile=jit_compile)
    def run(rollout: Any) -> None:
        for step in tf.range(rollout.step_type.shape[0]):
            row = at(rollout, step)
            for observer in observers:
                observer(row)

    return run


def in_turns(*runs: Callable[[], Any], repeats: int = 9, turn_seconds: float = 0.1) -> list[float]:
    """The median seconds of each run. They take turns, so that drift hits all alike.

    A short run repeats until its turn is over, or it would time the caches that the others emptied.
    """
    times: list[list[float]] = [[] for _ in runs]
    for repeat in range(-2, repeats):  # The first two warm up.
        for run, record in zip(runs, times, strict=True):
            end_of_turn = time.perf_counter() + turn_seconds
            while True:
                start = time.perf_counter()
                run()
                end = time.perf_counter()
                if repeat >= 0:
                    record.append(end - start)
                if end >= end_of_turn:
                    break
    return [statistics.median(record) for record in times]


def print_table(title: str, header: Sequence[Any], rows: Iterable[Sequence[Any]]) -> None:
    """Prints Markdown, each row as soon as it is measured."""
    print(f"\n{title}\n")
    print("|", " | ".join(map(str, header)), "|")
    print("|" + "---|" * len(header))
    for row in rows:
        print("|", " | ".join(map(str, row)), "|", flush=True)
