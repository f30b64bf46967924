"""Metrics beside a running sum of one's own, in eager code."""

import functools

import tensorflow as tf

import tfmetrics as tfm
from benchmarks.harness import BUFFER_SIZE, at, in_turns, is_wanted, six, workload
from benchmarks.references import RunningSums
from benchmarks.runs import (
    Run,
    agreeing,
    as_rollout,
    eager,
    from_flags,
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


def magnitude(rows: tfm.Trajectory) -> tf.Tensor:
    return tf.abs(rows.reward)


class SumsWithAFunction(RunningSums):
    def __call__(self, row: tfm.Trajectory) -> None:
        super().__call__(row.replace(reward=magnitude(row).numpy()))


def with_a_function(batch_size: int) -> tuple[Run, Run]:
    rows = tfm.Trajectory(**workload(batch_size))
    extra = tfm.EpisodeMetric("Magnitude", magnitude, buffer_size=BUFFER_SIZE)
    ours = eager(tfm.MetricSet([*six(tfm, batch_size), extra]), rows)
    return agreeing(
        ours, eager(SumsWithAFunction(batch_size), rows), {"Magnitude": "AverageReturn"}
    )


def recorded(batch_size: int) -> tuple[Run, Run]:
    rows, by_hand = tfm.Trajectory(**workload(batch_size)), RunningSums(batch_size)
    metrics = tfm.MetricSet(six(tfm, batch_size))
    ours = from_flags(tfm.Recorder(metrics, "next_step").step, metrics, rows)
    return agreeing(ours, from_flags(by_hand.record, by_hand, rows))


def microseconds_of_an_op() -> float:
    variable, one = tf.Variable(0.0), tf.constant(1.0)

    def add() -> None:
        for _ in range(100):
            tf.raw_ops.AssignAddVariableOp(resource=variable.handle, value=one)

    return in_turns(add)[0] * 1e4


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
    "eager steps with a user's `tf.abs` | a NumPy loop that calls it": with_a_function,
}

if __name__ == "__main__":
    print_costs("Beside hand-written code, eagerly", ROWS)
    if any(map(is_wanted, ROWS)):
        print(f"\nOne eager TensorFlow op takes {microseconds_of_an_op():.1f} µs here.")
