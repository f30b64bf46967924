"""tfmetrics beside TF-Agents, in one process. Arguments pick the rows whose names hold them."""

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.metrics import py_metrics, tf_metrics
from tf_agents.trajectories import Trajectory

import tfmetrics as tfm
from benchmarks.harness import (
    BUFFER_SIZE,
    NUM_STEPS,
    at,
    in_turns,
    looped,
    print_table,
    six,
    workload,
)

BATCH_SIZES = (1, 64, 4096)

# A run shows the whole workload to some metrics, then reads all their results.
Run = Callable[[], list[np.ndarray]]


def read(metrics: Any) -> list[np.ndarray]:
    if isinstance(metrics, tfm.MetricSet):
        return [result.numpy() for result in metrics.results().values()]
    return [np.asarray(metric.result()) for metric in metrics]


def observers_of(metrics: Any) -> Sequence[Any]:
    return [metrics] if isinstance(metrics, tfm.MetricSet) else metrics


def eager(metrics: Any, rollout: Any, read_every_step: bool = False) -> Run:
    steps = [at(rollout, step) for step in range(len(rollout.step_type))]

    def run() -> list[np.ndarray]:
        for step in steps:
            for observer in observers_of(metrics):
                observer(step)
            if read_every_step:
                read(metrics)
        return read(metrics)

    return run


def in_loop(metrics: Any, rollout: Any, jit_compile: bool = False) -> Run:
    loop = looped(observers_of(metrics), jit_compile)
    return lambda: (loop(rollout), read(metrics))[1]


def as_rollout(metrics: tfm.MetricSet, rollout: Any) -> Run:
    return lambda: (metrics.update_rollout(rollout), read(metrics))[1]


def seen_by_a_graph(metrics: Any) -> Any:
    """The metrics, after which they no longer stage steps."""
    for metric in metrics:
        tf.function(metric.result).get_concrete_function()
    return metrics


def our_set(batch_size: int) -> tfm.MetricSet:
    return tfm.MetricSet(six(tfm, batch_size))


def four(library: Any, batch_size: int) -> list[Any]:
    """Those of the six that TF-Agents also has in NumPy."""
    return [
        library.EnvironmentSteps(),
        library.NumberOfEpisodes(),
        library.AverageReturnMetric(batch_size=batch_size, buffer_size=BUFFER_SIZE),
        library.AverageEpisodeLengthMetric(batch_size=batch_size, buffer_size=BUFFER_SIZE),
    ]


def comparisons(batch_size: int) -> dict[str, Callable[[], tuple[Run, Run]]]:
    """How to make our run and theirs, by the row's name."""
    arrays = Trajectory(**workload(batch_size))
    rollout = tf.nest.map_structure(tf.constant, arrays)
    all_ending = tf.nest.map_structure(tf.constant, Trajectory(**workload(batch_size, 1, 8)))
    ours, theirs = functools.partial(our_set, batch_size), lambda: six(tf_metrics, batch_size)
    return {
        "six separate metrics, eager | the same": lambda: (
            eager(six(tfm, batch_size), rollout),
            eager(theirs(), rollout),
        ),
        "`MetricSet`, eager | six, eager": lambda: (
            eager(ours(), rollout),
            eager(theirs(), rollout),
        ),
        "`MetricSet` in a `tf.function` loop | six in that loop": lambda: (
            in_loop(ours(), rollout),
            in_loop(theirs(), rollout),
        ),
        "`update_rollout` | six in that loop": lambda: (
            as_rollout(ours(), rollout),
            in_loop(theirs(), rollout),
        ),
        "`MetricSet` in a `jit_compile=True` loop | six in the plain loop": lambda: (
            in_loop(ours(), rollout, jit_compile=True),
            in_loop(theirs(), rollout),
        ),
        "six separate metrics in a `tf.function` loop | the same": lambda: (
            in_loop(six(tfm, batch_size), rollout),
            in_loop(theirs(), rollout),
        ),
        "six separate metrics, eager, not staged | six, eager": lambda: (
            eager(seen_by_a_graph(six(tfm, batch_size)), rollout),
            eager(theirs(), rollout),
        ),
        "`MetricSet`, eager, not staged | six, eager": lambda: (
            eager(seen_by_a_graph(ours()), rollout),
            eager(theirs(), rollout),
        ),
        "`MetricSet`, eager, read at every step | the same": lambda: (
            eager(ours(), rollout, read_every_step=True),
            eager(theirs(), rollout, read_every_step=True),
        ),
        "all ending at once (8 steps), in a loop | six in that loop": lambda: (
            in_loop(ours(), all_ending),
            in_loop(theirs(), all_ending),
        ),
        "action histogram, eager | the same": lambda: (
            eager([tfm.ChosenActionHistogram()], rollout),
            eager([tf_metrics.ChosenActionHistogram()], rollout),
        ),
        "four in a `MetricSet`, NumPy rows | their four NumPy metrics": lambda: (
            eager(tfm.MetricSet(four(tfm, batch_size)), arrays),
            eager(four(py_metrics, batch_size), arrays),
        ),
    }


def measure(name: str, batch_size: int) -> str:
    ours, theirs = comparisons(batch_size)[name]()
    for _ in range(2):  # The second time, episodes go on from the first.
        for our_result, their_result in zip(ours(), theirs(), strict=True):
            np.testing.assert_allclose(our_result, their_result, rtol=1e-5, err_msg=name)
    slow = "histogram" in name or ("eager" in name and batch_size > 64)
    our_time, their_time = in_turns(
        ours, theirs, repeats=3 if slow else 5 if "eager" in name else 11
    )
    steps = 8 if "8 steps" in name else NUM_STEPS
    return f"**{their_time / our_time:,.1f}** ({our_time / steps * 1e6:,.1f} µs)"


def main() -> None:
    wanted = sys.argv[1:] or [""]
    names = [name for name in comparisons(1) if any(part in name for part in wanted)]
    print_table(
        f"Speed-up over TF-Agents, and our time for a step, on TensorFlow {tf.__version__}",
        ["Use", "Against", *(f"B = {size:,}" for size in BATCH_SIZES)],
        ([name, *(measure(name, size) for size in BATCH_SIZES)] for name in names),
    )


if __name__ == "__main__":
    main()
