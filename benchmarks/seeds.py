"""What many seeds cost, and what a `Run` adds to training that is all in one graph."""

import contextlib
import io
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

import tfmetrics as tfm
from benchmarks.harness import (
    NUM_STEPS,
    cost_cell,
    in_turns,
    is_wanted,
    print_table,
    resident_megabytes,
    seconds_of,
)
from examples.many_seeds import Agents

NUM_ENVS, SEEDS, SECONDS = 4096, 128, 22


@contextlib.contextmanager
def quiet_run(**options: Any) -> Iterator[tfm.Run]:
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.redirect_stderr(io.StringIO()),
        tfm.Run(folder, **options) as run,
    ):
        yield run


def stepping(run: tfm.Run, is_xla: bool, num_envs: int = NUM_ENVS) -> Callable[[], None]:
    """Steps that are nothing but recording, and the end of their iteration."""
    recorder, iterations = tfm.Recorder(run.metrics, "same_step"), iter(run)
    random = np.random.default_rng(0).random((2, NUM_STEPS, num_envs), np.float32)
    rewards, done = tf.constant(random[0]), tf.constant(random[1] < 0.02)

    @tf.function(jit_compile=is_xla)
    def steps(rewards: tf.Tensor, done: tf.Tensor) -> None:
        for step in tf.range(NUM_STEPS):
            recorder.step(rewards[step], done[step])

    def iteration() -> None:
        next(iterations)
        steps(rewards, done)

    return iteration


def ratio(ours: dict[str, Any], reference: dict[str, Any], is_xla: bool, num_envs: int) -> str:
    with quiet_run(**ours) as first, quiet_run(**reference) as second:
        runs = (stepping(run, is_xla, num_envs) for run in (first, second))
        mine, theirs = in_turns(*runs, seconds=4)
    return cost_cell(mine, theirs)


def step_rows() -> Iterator[list[str]]:
    listing, silent = {"episodes": True}, {"episodes": False}
    for name, *settings in [
        (f"{SEEDS} seeds over one seed, under XLA", {"seeds": SEEDS}, {}, True),
        ("listing episodes over not, in a graph", listing, silent, False),
        ("listing episodes over not, under XLA", listing, silent, True),
    ]:
        if is_wanted(name):
            yield [name, *(ratio(*settings, size) for size in (SEEDS, NUM_ENVS))]  # type: ignore[call-arg]


def report_row(seeds: int) -> list[str]:
    with quiet_run(seeds=seeds) as run:
        iteration, turns, memory = stepping(run, True), [], []
        for _ in range(40):
            iteration()
            run.log(loss=np.linspace(0, 1, seeds))
            turns.append(seconds_of(lambda: run.reporter.write_stats(run.step)))
            memory.append(resident_megabytes())
        size = (run.folder / "metrics.jsonl").stat().st_size / len(turns)
    growth = memory[-1] - memory[len(memory) // 2]
    return [
        f"{seeds:,}",
        f"{np.median(turns) * 1e3:.1f} ms",
        f"{size / 1e3:.1f} kB",
        f"{growth:.1f} MB",
    ]


def example_row(seeds: int = 32) -> list[str]:
    plain, recorded = Agents(seeds, 0.01), Agents(seeds, 0.01)
    alone = tf.function(lambda: plain.learn(plain.collect(lambda *_: None)), jit_compile=True)
    with quiet_run(seeds=seeds, save={"agents": recorded}) as run:
        step, iterations = tfm.Recorder(run.metrics, "same_step").step, iter(run)
        train = tf.function(
            lambda: run.log(loss=recorded.learn(recorded.collect(step))), jit_compile=True
        )

        def in_a_run() -> None:
            next(iterations)
            train()

        in_turns(alone, in_a_run, seconds=0)
        turns, end = [], time.perf_counter() + SECONDS
        while time.perf_counter() < end:
            turns.append([seconds_of(alone), seconds_of(in_a_run)])
    reference, ours = np.mean(turns, axis=0) * 1e3  # Means, since reports are rare.
    return [str(seeds), f"{reference:.1f} ms", f"{ours:.1f} ms", f"{ours / reference:.2f}"]


if __name__ == "__main__":
    header = ["", f"B = {SEEDS}", f"B = {NUM_ENVS:,}"]
    print_table("A step of a `Run` that does nothing but record", header, step_rows())
    if is_wanted("A report of many seeds"):
        header = ["Seeds", "Time", "Size in JSONL", "Memory gained in 20 reports"]
        print_table("A report of many seeds", header, map(report_row, (8, 128, 1024)))
    if is_wanted(title := "An iteration of examples/many_seeds.py"):
        print_table(title, ["Seeds", "With no records", "In a `Run`", "Ratio"], [example_row()])
