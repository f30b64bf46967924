"""tfmetrics beside TF-Agents, in one process."""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tf_agents.metrics import py_metrics, tf_metrics
from tf_agents.trajectories import Trajectory

import tfmetrics as tfm
from benchmarks.harness import (
    BATCH_HEADERS,
    BATCH_SIZES,
    BUFFER_SIZE,
    NUM_STEPS,
    as_tensors,
    cost_cell,
    in_turns,
    is_wanted,
    print_table,
    six,
    workload,
)
from benchmarks.runs import Run, agreeing, as_rollout, eager, in_loop, seen_by_a_graph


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
    rollout = as_tensors(arrays)
    all_ending = as_tensors(Trajectory(**workload(batch_size, 1, 8)))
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
        "six separate metrics, eager, after a graph | six, eager": lambda: (
            eager(seen_by_a_graph(six(tfm, batch_size)), rollout),
            eager(theirs(), rollout),
        ),
        "`MetricSet`, eager, after a graph | six, eager": lambda: (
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


def speed_up(name: str, batch_size: int) -> str:
    runs = comparisons(batch_size)[name]()
    # Of a step that overfills a window we keep a sample, and they keep the last values.
    is_sampled = batch_size > BUFFER_SIZE and ("at once" in name or "histogram" in name)
    ours, theirs = in_turns(*(runs if is_sampled else agreeing(*runs)))
    steps = 8 if "8 steps" in name else NUM_STEPS
    return f"**{theirs / ours:,.1f}** ({ours / steps * 1e6:,.1f} µs)"


def read_at_every_step(hold: Callable[[list[Any]], Any]) -> str:
    """As TF-Agents' `Actor` uses its metrics."""
    rows = Trajectory(**workload(1))
    ours = eager(hold(four(tfm, 1)), rows, read_every_step=True)
    theirs = eager(four(py_metrics, 1), rows, read_every_step=True)
    return cost_cell(*in_turns(*agreeing(ours, theirs)))


def main() -> None:
    print_table(
        f"Speed-up over TF-Agents, and our time for a step, on TensorFlow {tf.__version__}",
        ["Use", "Against", *BATCH_HEADERS],
        (
            [name, *(speed_up(name, size) for size in BATCH_SIZES)]
            for name in filter(is_wanted, comparisons(1))
        ),
    )
    holders = {
        "four metrics, updated and read at every step": list,
        "four in a `MetricSet`, updated and read at every step": tfm.MetricSet,
    }
    print_table(
        "Our time over that of TF-Agents' NumPy metrics, and both for a step",
        ["Use", "B = 1"],
        ([name, read_at_every_step(holders[name])] for name in filter(is_wanted, holders)),
    )


if __name__ == "__main__":
    main()
