"""The six usual metrics beside a running sum of one's own."""

import functools

import tfmetrics as tfm
from benchmarks.harness import as_tensors, six, workload
from benchmarks.references import MeanInVariables, RunningSums
from benchmarks.runs import Run, agreeing, as_rollout, eager, in_loop, print_costs


def from_numpy(how, batch_size: int) -> tuple[Run, Run]:
    rows = tfm.Trajectory(**workload(batch_size))
    ours = tfm.MetricSet(six(tfm, batch_size))
    return agreeing(how(ours, rows), how(RunningSums(batch_size), rows))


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
    "a `tf.function` loop | one mean in three variables": functools.partial(in_a_graph, False),
    "a `jit_compile=True` loop | one mean in three variables": functools.partial(in_a_graph, True),
}

if __name__ == "__main__":
    print_costs("Beside hand-written code", ROWS)
