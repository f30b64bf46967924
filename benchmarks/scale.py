"""How the cost of the six metrics grows with the batch, the window and the steps seen."""

import functools
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

import tfmetrics as tfm
from benchmarks.harness import (
    NUM_STEPS,
    as_tensors,
    at,
    in_turns,
    is_wanted,
    looped,
    print_table,
    resident_megabytes,
    seconds_of,
    six,
    workload,
)
from benchmarks.runs import seen_by_a_graph


def tensors(batch_size: int, num_steps: int = NUM_STEPS) -> tfm.Trajectory:
    fields = workload(batch_size, num_steps=num_steps)
    return as_tensors(tfm.Trajectory(**fields))


def print_first_calls() -> None:
    """Their seconds, in a process that has yet to load any loop."""
    rollout, together = tensors(64, 300), tfm.MetricSet(six(tfm, 64))
    blocks = [at(rollout, slice(length)) for length in range(1, 101)]
    recorder, flags = tfm.Recorder(tfm.MetricSet(six(tfm, 64)), "same_step"), np.zeros(64, bool)
    calls = {
        "the first step and results": lambda: (together(at(rollout, 0)), together.results()),
        "then the first `Recorder.step`": lambda: recorder.step(np.ones(64, "f4"), flags, flags),
        "then 100 rollouts, each of another length": lambda: [
            *map(together.update_rollout, blocks)
        ],
    }
    print(json.dumps({name: seconds_of(call) for name, call in calls.items()}))


def first_calls() -> list[list[str]]:
    command = [sys.executable, "-c", "from benchmarks import scale; scale.print_first_calls()"]
    with tempfile.TemporaryDirectory() as cache:
        variables = os.environ | {"NUMBA_CACHE_DIR": cache}
        cold, cached = (json.loads(subprocess.check_output(command, env=variables)) for _ in "12")
    return [[name, *(f"{each[name] * 1e3:,.1f} ms" for each in (cold, cached))] for name in cold]


def step_costs(batch_size: int) -> list[str]:
    rollout = tensors(batch_size)
    arrays = [
        field.numpy() for field in (rollout.step_type, rollout.next_step_type, rollout.reward)
    ]
    runs = []
    for buffer_size in (100, 100_000):
        loop = looped([tfm.MetricSet(six(tfm, batch_size, buffer_size))])
        update_rollout = tfm.MetricSet(six(tfm, batch_size, buffer_size)).update_rollout
        runs += [functools.partial(loop, rollout), functools.partial(update_rollout, rollout)]
    copies = [np.copy(array) for array in arrays]
    *times, copy = in_turns(*runs, lambda: [*map(np.copyto, copies, arrays)])
    cells = [f"{seconds / NUM_STEPS * 1e6:,.1f} µs" for seconds in times[::2] + times[1::2]]
    return [f"{batch_size:,}", *cells, f"{times[1] / copy:,.0f}"]


def memory(hold: Callable[[Any], Any], num_steps: int) -> list[str]:
    """After a tenth of the steps and after all, with a read of new values at each."""
    metrics = hold(tfm.MetricSet(six(tfm, 8)))
    step, sizes = at(tfm.Trajectory(**workload(8, end_rate=1)), 0), []
    for index in range(1, num_steps + 1):
        step.reward[:] = index
        metrics(step)
        metrics.results()
        if index in (num_steps // 10, num_steps):
            sizes.append(f"{resident_megabytes():.1f} MB")
    return [f"{num_steps:,}", *sizes]


def repeated_evaluation() -> list[str]:
    env, repeats = gym.make_vec("CartPole-v1", 4), 30
    scores = []

    def evaluate() -> None:
        scores.append(float(tfm.evaluate(env, None, 20, seed=0)["AverageReturn"]))

    first, _ = seconds_of(evaluate), evaluate()
    before = resident_megabytes()
    later = np.median([seconds_of(evaluate) for _ in range(repeats)])
    growth = (resident_megabytes() - before) / repeats
    assert len(set(scores)) == 1, scores
    return [f"{first * 1e3:,.0f} ms", f"{later * 1e3:,.1f} ms", f"{growth:.3f} MB"]


def main() -> None:
    if is_wanted("first calls"):
        print_table("First calls, at 64 environments", ["Call", "Cold", "Cached"], first_calls())
    if is_wanted("memory"):
        print_table(
            "Resident memory of the process",
            ["State", "Steps and reads", "After a tenth", "After all"],
            [
                ["on the host", *memory(lambda metrics: metrics, 10**6)],
                ["in variables", *memory(seen_by_a_graph, 10**5)],
            ],
        )
    if is_wanted("`evaluate`"):
        print_table(
            "`evaluate` again and again, for 20 episodes of 4 CartPoles",
            ["First call", "Later calls", "Growth with each"],
            [repeated_evaluation()],
        )
    if is_wanted("buffer_size"):
        print_table(
            "The time for a step, by buffer_size",
            [
                "B",
                "Loop, 100",
                "Loop, 100,000",
                "Rollout, 100",
                "Rollout, 100,000",
                "Rollout / copy",
            ],
            map(step_costs, (64, 1024, 4096, 16_384, 65_536)),
        )


if __name__ == "__main__":
    main()
