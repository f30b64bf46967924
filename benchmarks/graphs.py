"""Metrics in a graph's loop, with a reporter attached, beside one mean that is written by hand."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

import tfmetrics as tfm
from benchmarks.harness import BUFFER_SIZE, as_tensors, six, workload
from benchmarks.references import MeanInVariables, RunningSums
from benchmarks.runs import Run, agreeing, as_rollout, eager, in_loop, print_costs, read

Make = Callable[[int], list[Any]]

REPORTERS = []


def of_a_run(batch_size: int) -> list[Any]:
    kinds = tfm.AverageReturnMetric, tfm.AverageEpisodeLengthMetric
    return [
        tfm.EnvironmentSteps(),
        tfm.NumberOfEpisodes(),
        *(k(buffer_size="report") for k in kinds),
    ]


def with_groups(make: Make, buffer_size: Any, batch_size: int) -> list[Any]:
    inner = tfm.AverageReturnMetric(buffer_size=buffer_size)
    return [*make(batch_size), tfm.GroupedMetric(inner, range(10), np.arange(batch_size) % 10)]


def reported(make: Make, batch_size: int) -> tfm.MetricSet:
    metrics = tfm.MetricSet(make(batch_size))
    REPORTERS.append(tfm.StatsReporter("train", [], metrics))
    return metrics


def loop_of(make: Make, jit_compile: bool, batch_size: int) -> Run:
    rows = as_tensors(tfm.Trajectory(**workload(batch_size)))
    return in_loop(reported(make, batch_size), rows, jit_compile)


def beside_a_mean(make: Make, jit_compile: bool, batch_size: int) -> tuple[Run, Run]:
    rows, ours = tfm.Trajectory(**workload(batch_size)), loop_of(make, jit_compile, batch_size)
    reference = in_loop(MeanInVariables(batch_size), as_tensors(rows), jit_compile)
    # The reference has no window, so each is checked against a metric of its own kind.
    agreeing(eager([tfm.AverageReturnMetric(buffer_size=None)], rows), reference)
    if make is usual:
        agreeing(ours, as_rollout(RunningSums(batch_size), rows))
    else:
        agreeing(ours, in_loop(MeanInVariables(batch_size), as_tensors(rows), jit_compile))
    return ours, reference


def rollout_and_loop(jit_compile: bool, batch_size: int) -> tuple[Run, Run]:
    metrics, rows = reported(usual, batch_size), as_tensors(tfm.Trajectory(**workload(batch_size)))
    update = tf.function(lambda rows: [metrics.update_rollout(rows)][:0], jit_compile=jit_compile)
    return agreeing(
        lambda: (update(rows), read(metrics))[1], loop_of(usual, jit_compile, batch_size)
    )


def grouped_window(jit_compile: bool, batch_size: int) -> tuple[Run, Run]:
    grouped = functools.partial(with_groups, usual, BUFFER_SIZE)
    return agreeing(*(loop_of(make, jit_compile, batch_size) for make in (grouped, usual)))


usual = functools.partial(six, tfm)
USES = {
    "six metrics": functools.partial(beside_a_mean, usual),
    "`Run`'s four": functools.partial(beside_a_mean, of_a_run),
    "those and a return for ten groups": functools.partial(
        beside_a_mean, functools.partial(with_groups, of_a_run, "report")
    ),
}
ROWS = {
    f"{use}, {'under XLA' if jit_compile else 'in a graph loop'} | {reference}": functools.partial(
        row, jit_compile
    )
    for use, reference, row in [
        *((use, "one mean", row) for use, row in USES.items()),
        ("a rollout", "the loop of its steps", rollout_and_loop),
        ("six and a window for ten groups", "the six", grouped_window),
    ]
    for jit_compile in (False, True)
}

if __name__ == "__main__":
    print_costs("Beside hand-written code, in graphs", ROWS)
