"""What each addition to a set of the six usual metrics does to an eager step."""

import itertools
import pathlib
import tempfile
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
import tensorflow as tf

import tfmetrics as tfm
from benchmarks.harness import (
    BUFFER_SIZE,
    NUM_STEPS,
    at,
    is_wanted,
    print_table,
    seconds_of,
    six,
    workload,
)
from benchmarks.references import LAST, RunningSums
from benchmarks.runs import Run, agreeing, as_rollout, eager, print_costs, read

NUM_GROUPS = 200
LONG_WINDOW = 100_000
SCRATCH = tempfile.TemporaryDirectory()


def rows_of(batch_size: int) -> tfm.Trajectory:
    return tfm.Trajectory(**workload(batch_size))


def plain(batch_size: int) -> Run:
    return eager(tfm.MetricSet(six(tfm, batch_size)), rows_of(batch_size))


def plus(metric: Any, rows: tfm.Trajectory) -> Run:
    return eager(tfm.MetricSet([*six(tfm, rows.reward.shape[1]), metric]), rows)


def sum_of(per_step: Callable[[Any], Any]) -> Any:
    return tfm.EpisodeSumMetric(per_step, name="extra", buffer_size=BUFFER_SIZE)


def scaled_return() -> Any:
    scale = tf.Variable(1.0)
    return sum_of(lambda rows: rows.reward * scale)


def with_a_second_return(metric: Any, batch_size: int) -> tuple[Run, Run]:
    rows = rows_of(batch_size)
    ours = plus(metric, rows.replace(policy_info={"extra": rows.reward}))
    return agreeing(ours, plain(batch_size), same={"extra": "AverageReturn"})


def in_the_set_and_apart(batch_size: int) -> tuple[Run, Run]:
    rows = rows_of(batch_size)
    the_set, the_metric = plain(batch_size), eager([scaled_return()], rows)
    return agreeing(plus(scaled_return(), rows), lambda: the_set() | the_metric())


def with_groups(batch_size: int) -> tuple[Run, Run]:
    rows = rows_of(batch_size)
    tasks = np.tile(np.arange(batch_size) % NUM_GROUPS, (NUM_STEPS, 1))
    names = [f"task{index}" for index in range(NUM_GROUPS)]
    returns = tfm.AverageReturnMetric(buffer_size=BUFFER_SIZE)
    grouped = tfm.GroupedMetric(returns, groups=names, by="task", name="grouped")
    ours, reference = plus(grouped, rows.replace(policy_info={"task": tasks})), plain(batch_size)
    of_first = at(rows, np.s_[:, ::NUM_GROUPS])
    expected = as_rollout(RunningSums(of_first.reward.shape[1]), of_first)()["AverageReturn"]
    np.testing.assert_allclose(ours()["grouped"]["task0"], expected, rtol=1e-5)
    reference()
    return agreeing(ours, reference)


class Tape(gym.vector.VectorEnv):
    """Plays the workload over and over, at nearly no cost."""

    def __init__(self, batch_size: int) -> None:
        self.num_envs = batch_size
        self.metadata = {"autoreset_mode": gym.vector.AutoresetMode.NEXT_STEP}
        self.single_observation_space = self.single_action_space = gym.spaces.Discrete(1)
        self.observation_space = self.action_space = gym.spaces.MultiDiscrete([1] * batch_size)
        self.zeros = np.zeros(batch_size, np.int64)
        rows, never = rows_of(batch_size), np.zeros(batch_size, bool)
        self.outputs = itertools.cycle(
            (self.zeros, reward, done, never, {})
            for reward, done in zip(rows.reward, rows.next_step_type == LAST, strict=True)
        )

    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        return self.zeros, {}

    def step(self, actions: Any) -> Any:
        return next(self.outputs)


def recorded(batch_size: int, episode_log: Any) -> Run:
    tape, metrics = Tape(batch_size), tfm.MetricSet(six(tfm, batch_size))
    env = tfm.RecordMetrics(tape, metrics, episode_log=episode_log)
    env.reset()

    def run() -> dict[str, Any]:
        for _ in range(NUM_STEPS):
            env.step(tape.zeros)
        env.close()  # The log gets the episodes that it has yet to get; a tape plays on.
        return read(metrics)

    return run


def with_an_episode_log(batch_size: int) -> tuple[Run, Run]:
    path = pathlib.Path(SCRATCH.name, f"episodes{batch_size}.csv")
    ours, reference = agreeing(
        recorded(batch_size, tfm.EpisodeLog(path)), recorded(batch_size, None)
    )
    assert ours()["NumberOfEpisodes"] == len(path.read_text().splitlines()) - 1
    return ours, reference


def with_a_reporter(batch_size: int) -> tuple[Run, Run]:
    """Its report takes the place of the read."""
    metrics, rows = tfm.MetricSet(six(tfm, batch_size)), rows_of(batch_size)
    writer = tfm.JsonlWriter(pathlib.Path(SCRATCH.name, f"stats{batch_size}.jsonl"))
    reporter, reports = tfm.StatsReporter("train", [writer], metrics), itertools.count()
    steps = [at(rows, step) for step in range(NUM_STEPS)]

    def run() -> dict[str, Any]:
        for step in steps:
            metrics(step)
        return {key: stat.value for key, stat in reporter.write_stats(next(reports)).stats.items()}

    return agreeing(run, plain(batch_size))


def with_a_long_window(batch_size: int) -> tuple[Run, Run]:
    rows = rows_of(batch_size)
    ours = eager(tfm.MetricSet(six(tfm, batch_size, LONG_WINDOW)), rows)
    agreeing(ours, eager(RunningSums(batch_size, LONG_WINDOW), rows))
    return ours, plain(batch_size)


ROWS = {
    "a pure function of the user's | the set without it": lambda size: with_a_second_return(
        sum_of(lambda rows: tf.abs(rows.reward)), size
    ),
    "a function that reads a variable | the set without it": lambda size: with_a_second_return(
        scaled_return(), size
    ),
    "a function that reads a variable | the set, and that metric apart": in_the_set_and_apart,
    "an `InfoMetric` | the set without it": lambda size: with_a_second_return(
        tfm.InfoMetric("extra", buffer_size=BUFFER_SIZE), size
    ),
    f"a `GroupedMetric` of {NUM_GROUPS} groups | the set without it": with_groups,
    "an episode log | `RecordMetrics` without it": with_an_episode_log,
    "a reporter, with a JSONL file | the set, read": with_a_reporter,
    f"a long window, of {LONG_WINDOW:,} | a window of {BUFFER_SIZE}": with_a_long_window,
}


def stretches(is_read: bool) -> list[str]:
    """Times the first 64 stretches of 128 steps that new metrics see, where compiles would land."""
    batch_size = 4096
    metrics, rows = six(tfm, batch_size), rows_of(batch_size)
    steps, by_hand = [at(rows, step) for step in range(NUM_STEPS)], RunningSums(batch_size)

    def stretch() -> None:
        for step in steps:
            for metric in metrics:
                metric(step)
        if is_read:
            read(metrics)

    first, *later = (seconds_of(stretch) / NUM_STEPS * 1e6 for _ in range(64))
    for _ in range(64):
        by_hand.update_rollout(rows)
    agreeing(lambda: read(metrics), by_hand.results)
    median, slowest = np.median(later), max(later)
    return [*(f"{time:,.0f} µs" for time in (first, median, slowest)), f"{slowest / median:.1f}"]


def main() -> None:
    uses = {"slowest stretch, never read": False, "slowest stretch, read after each": True}
    print_table(  # First, before anything is compiled.
        f"A step of six separate metrics at B = 4,096, in stretches of {NUM_STEPS} eager steps",
        ["Use", "First stretch", "Median", "Slowest after the first", "Slowest / median"],
        ([name, *stretches(uses[name])] for name in filter(is_wanted, uses)),
    )
    print_costs("Eager steps of a set with one addition", ROWS)


if __name__ == "__main__":
    main()
