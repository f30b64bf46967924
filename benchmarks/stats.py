"""`add_stat` beside sums and counts that are kept by hand, eagerly and in a graph."""

from collections.abc import Callable, Iterator

import tensorflow as tf

import tfmetrics as tfm
from benchmarks.harness import cost_cell, in_turns, is_wanted, print_table, seconds_of

NUM_FLOATS, NUM_STATS = 10_000, 200
KEYS = [f"stat{index}" for index in range(NUM_STATS)]


class Mean:
    def __init__(self) -> None:
        self.total, self.count = 0.0, 0

    def add_stat(self, key: str, value: float) -> None:
        self.total += value
        self.count += 1


class MeansInVariables:
    def __init__(self) -> None:
        self._sums = {key: (tf.Variable(0.0), tf.Variable(0.0)) for key in KEYS}

    def add_stat(self, key: str, value: tf.Tensor) -> None:
        total, count = self._sums[key]
        total.assign_add(value)
        count.assign_add(1.0)

    def write_stats(self, step: int) -> dict[str, float]:
        means = {key: total.numpy() / count.numpy() for key, (total, count) in self._sums.items()}
        for variable in tf.nest.flatten(self._sums):
            variable.assign(0.0)
        return means


def adding_floats(target: tfm.StatsReporter | Mean) -> Callable[[], None]:
    def add() -> None:
        for _ in range(NUM_FLOATS):
            target.add_stat("loss", 0.5)

    return add


def adding_in_graph(
    target: tfm.StatsReporter | MeansInVariables, jit_compile: bool
) -> Callable[[], None]:
    values = tf.range(float(NUM_STATS))

    @tf.function(jit_compile=jit_compile)
    def add(values: tf.Tensor) -> None:
        for key, value in zip(KEYS, tf.unstack(values), strict=True):
            target.add_stat(key, value)

    return lambda: add(values)


def in_milliseconds(ours: float, reference: float) -> str:
    return f"**{ours / reference:.2f}** ({ours * 1e3:,.2f} / {reference * 1e3:,.2f} ms)"


def graph_rows(name: str, jit_compile: bool) -> Iterator[list[str]]:
    reporter, by_hand = tfm.StatsReporter("train", []), MeansInVariables()
    ours, reference = adding_in_graph(reporter, jit_compile), adding_in_graph(by_hand, jit_compile)
    yield [f"{name}: the first call", in_milliseconds(seconds_of(ours), seconds_of(reference))]
    stats = reporter.write_stats(0).stats
    assert {key: summary.value for key, summary in stats.items()} == by_hand.write_stats(0)
    yield [f"{name}: a call", in_milliseconds(*in_turns(ours, reference))]
    both = in_turns(
        lambda: (ours(), reporter.write_stats(0)), lambda: (reference(), by_hand.write_stats(0))
    )
    yield [f"{name}: a call and a report", in_milliseconds(*both)]


def rows() -> Iterator[list[str]]:
    if is_wanted(name := "`add_stat` of a float"):
        both = in_turns(adding_floats(tfm.StatsReporter("train", [])), adding_floats(Mean()))
        yield [name, cost_cell(*both, steps=NUM_FLOATS)]
    for where, jit_compile in (("in a graph", False), ("under XLA", True)):
        if is_wanted(name := f"{NUM_STATS} stats {where}"):
            yield from graph_rows(name, jit_compile)


if __name__ == "__main__":
    print_table("Our time over that of a sum and a count for each key", ["Use", "Cost"], rows())
