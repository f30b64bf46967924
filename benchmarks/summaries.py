"""`tf_summaries` of the six usual metrics beside TF-Agents', after each step of a graph."""

import itertools
import pathlib
import tempfile
from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tf_agents.metrics import tf_metrics
from tf_agents.trajectories import Trajectory

import tfmetrics as tfm
from benchmarks.harness import (
    NUM_STEPS,
    as_tensors,
    at,
    cost_cell,
    in_turns,
    is_wanted,
    print_table,
    six,
    workload,
)
from benchmarks.runs import agreeing

BATCH_SIZE = 64


def written(folder: pathlib.Path) -> dict[str, float]:
    """The scalars in the event files, by tag and step."""
    return {
        f"{value.tag} at {event.step}": float(tf.make_ndarray(value.tensor))
        for file in folder.iterdir()
        for record in tf.data.TFRecordDataset(str(file))
        for event in [tf.compat.v1.Event.FromString(record.numpy())]
        for value in event.summary.value
    }


def update_and_summarize(library: Any, step: int, folder: pathlib.Path) -> list[Callable[[], Any]]:
    """Only a `step` that is a multiple of 1,000 is recorded."""
    metrics = six(library, BATCH_SIZE)
    rollout = as_tensors(Trajectory(**workload(BATCH_SIZE)))
    rows = itertools.cycle([at(rollout, index) for index in range(NUM_STEPS)])
    writer = tf.summary.create_file_writer(str(folder))
    train_step = tf.Variable(step, dtype=tf.int64)

    @tf.function
    def observe(row: Any) -> None:
        for metric in metrics:
            metric(row)

    def summarize() -> None:
        with writer.as_default(), tf.summary.record_if(lambda: train_step % 1000 == 0):
            for metric in metrics:
                metric.tf_summaries(train_step=train_step, step_metrics=metrics[:2])

    for _ in range(NUM_STEPS):
        observe(next(rows))
    summarize()
    writer.flush()
    return [lambda: observe(next(rows)), summarize]


def measure(step: int) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        ours, theirs = pathlib.Path(scratch, "ours"), pathlib.Path(scratch, "theirs")
        runs = update_and_summarize(tfm, step, ours) + update_and_summarize(
            tf_metrics, step, theirs
        )
        assert written(ours).keys() == written(theirs).keys()
        if step % 1000 == 0:
            agreeing(lambda: written(ours), lambda: written(theirs))
        return cost_cell(*in_turns(*runs, seconds=4)[1::2], steps=1)


if __name__ == "__main__":
    STEPS = {"`tf_summaries`, not recording": 1, "`tf_summaries`, recording": 1000}
    print_table(
        "Our time over TF-Agents', and both for one call on each of the six metrics",
        ["Use", f"B = {BATCH_SIZE}"],
        ([name, measure(STEPS[name])] for name in filter(is_wanted, STEPS)),
    )
