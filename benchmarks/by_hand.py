"""The six usual metrics beside a running sum of one's own."""

import functools

import tensorflow as tf

import tfmetrics as tfm
from benchmarks.harness import BUFFER_SIZE, as_tensors, at, six, workload
from benchmarks.references import MeanInVariables, RunningSums
from benchmarks.runs import (
    Run,
    agreeing,
    as_rollout,
    eager,
    from_flags,
    in_loop,
    print_costs,
    seen_by_a_graph,
)


def from_numpy(how, batch_size: int, hold=tfm.MetricSet) -> tuple[Run, Run]:
    rows = tfm.Trajectory(**workload(batch_size))
    return agreeing(how(hold(six(tfm, batch_size)), rows), how(RunningSums(batch_size), rows))


def after_a_graph(metrics: list) -> tfm.MetricSet:
    return seen_by_a_graph(tfm.MetricSet(metrics))


def after_a_traced_update(batch_size: int, metrics: list) -> tfm.MetricSet:
    together = tfm.MetricSet(metrics)
    step = at(tfm.Trajectory(**workload(batch_size)), 0)
    tf.function(together).get_concrete_function(step)
    return together


def with_a_function(metrics: list) -> tfm.MetricSet:
    extra = tfm.EpisodeSumMetric(lambda rows: tf.abs(rows.reward), buffer_size=BUFFER_SIZE)
    return tfm.MetricSet([*metrics, extra])


def recorded(batch_size: int) -> tuple[Run, Run]:
    rows, by_hand = tfm.Trajectory(**workload(batch_size)), RunningSums(batch_size)
    metrics = tfm.MetricSet(six(tfm, batch_size))
    ours = from_flags(tfm.Recorder(metrics, "next_step").step, metrics, rows)
    return agreeing(ours, from_flags(by_hand.record, by_hand, rows))


def in_a_graph(jit_compile: bool, batch_size: int) -> tuple[Run, Run]:
    rows = tfm.Trajectory(**workload(batch_size))
    ours = in_loop(tfm.MetricSet(six(tfm, batch_size)), as_tensors(rows), jit_compile)
    reference = in_loop(MeanInVariables(batch_size), as_tensors(rows), jit_compile)
    # The reference has no window, so each is checked against a metric of its own kind.
    agreeing(ours, as_rollout(RunningSums(batch_size), rows))
    agreeing(eager([tfm.AverageReturnMetric(buffer_size=None)], rows), reference)
    return ours, reference


ROWS = {
    "`update_rollout` from NumPy | a NumPy loop": functools.partial(from_numpy, as_rollout),
    "eager steps of a set | a NumPy loop": functools.partial(from_numpy, eager),
    "`Recorder.step` | a NumPy loop": recorded,
    "eager steps after a graph that reads | a NumPy loop": functools.partial(
        from_numpy, eager, hold=after_a_graph
    ),
    "eager steps after a graph that updates | a NumPy loop": lambda size: from_numpy(
        eager, size, functools.partial(after_a_traced_update, size)
    ),
    "eager steps with a user's `tf.abs` | a NumPy loop": functools.partial(
        from_numpy, eager, hold=with_a_function
    ),
    "a `tf.function` loop | one mean in three variables": functools.partial(in_a_graph, False),
    "a `jit_compile=True` loop | one mean in three variables": functools.partial(in_a_graph, True),
}

if __name__ == "__main__":
    print_costs("Beside hand-written code", ROWS)
