"""What each addition to a set of the six usual metrics does to a step of a `Recorder`."""

import csv
import io
import itertools
import pathlib
import tempfile
import time
from typing import Any

import numpy as np

import tfmetrics as tfm
from benchmarks.harness import BUFFER_SIZE, NUM_STEPS, at, six, workload
from benchmarks.references import RunningSums
from benchmarks.runs import Run, agreeing, as_rollout, from_flags, print_costs

NUM_GROUPS = 200
LONG_WINDOW = 100_000
SCRATCH = tempfile.TemporaryDirectory()


def rows_of(batch_size: int, **settings: Any) -> tfm.Trajectory:
    return tfm.Trajectory(**workload(batch_size, **settings))


def recorded(
    rows: tfm.Trajectory, extra: Any = (), *info: Any, log: Any = None, **sizes: int
) -> Run:
    metrics = tfm.MetricSet([*six(tfm, rows.reward.shape[1], **sizes), *extra])
    return from_flags(
        tfm.Recorder(metrics, "next_step", episode_log=log).step, metrics, rows, *info
    )


def as_infos(key: str, values: np.ndarray) -> list[dict[str, np.ndarray]]:
    """With the mask that Gymnasium's vector environments give."""
    return [{key: step, f"_{key}": np.ones(step.shape, bool)} for step in values]


def with_an_info_key(batch_size: int) -> tuple[Run, Run]:
    rows, metric = rows_of(batch_size), tfm.InfoMetric("cost", buffer_size=BUFFER_SIZE)
    ours = recorded(rows, [metric], as_infos("cost", rows.reward))
    return agreeing(ours, recorded(rows), same={"cost": "AverageReturn"})


def with_groups(count: int, batch_size: int) -> tuple[Run, Run]:
    rows, names = rows_of(batch_size), [f"task{index}" for index in range(count)]
    tasks = np.tile(np.arange(batch_size) % count, (NUM_STEPS, 1))
    grouped = tfm.GroupedMetric(tfm.AverageReturnMetric(buffer_size=BUFFER_SIZE), names, name="by")
    ours, reference = recorded(rows, [grouped], as_infos("task", tasks)), recorded(rows)
    of_first = at(rows, np.s_[:, ::count])
    expected = as_rollout(RunningSums(of_first.reward.shape[1]), of_first)()["AverageReturn"]
    np.testing.assert_allclose(ours()["by"]["task0"], expected, rtol=1e-5)
    reference()
    return agreeing(ours, reference)


def with_fixed_groups(batch_size: int) -> tuple[Run, Run]:
    rows, by = rows_of(batch_size), np.arange(batch_size) % 10
    grouped = tfm.GroupedMetric(tfm.AverageReturnMetric(buffer_size=BUFFER_SIZE), range(10), by)
    return agreeing(recorded(rows, [grouped]), recorded(rows))


def logged(rows: tfm.Trajectory) -> tuple[Run, pathlib.Path]:
    path = pathlib.Path(tempfile.mkdtemp(dir=SCRATCH.name), "episodes.csv")
    metrics = tfm.MetricSet(six(tfm, rows.reward.shape[1]))
    recorder = tfm.Recorder(metrics, "next_step", episode_log=tfm.EpisodeLog(path))
    steps = from_flags(recorder.step, metrics, rows)
    # Before a reset, the log gets the episodes that it has yet to get.
    return lambda: (steps(), metrics.reset())[0], path


def unlogged(rows: tfm.Trajectory) -> Run:
    metrics = tfm.MetricSet(six(tfm, rows.reward.shape[1]))
    steps = from_flags(tfm.Recorder(metrics, "next_step").step, metrics, rows)
    return lambda: (steps(), metrics.reset())[0]


def with_an_episode_log(batch_size: int) -> tuple[Run, Run]:
    """The reference formats as many rows as the log gets, and appends them to a file."""
    rows = rows_of(batch_size)
    ours, path = logged(rows)
    ends = np.argwhere(rows.next_step_type == tfm.StepType.LAST).tolist()
    returns = np.random.default_rng(0).random(len(ends)).tolist()
    episodes = [
        (2, 10**6 + t, env, total, 50) for (t, env), total in zip(ends, returns, strict=True)
    ]
    steps = unlogged(rows)

    def reference() -> dict[str, Any]:
        text, now = io.StringIO(), str(time.time())
        csv.writer(text).writerows((*episode, now) for episode in episodes)
        with path.with_name("by_hand.csv").open("a") as file:
            file.write(text.getvalue())
        return steps()

    return agreeing(ours, reference)


def with_an_idle_log(batch_size: int) -> tuple[Run, Run]:
    rows = rows_of(batch_size, end_rate=0)
    return agreeing(logged(rows)[0], unlogged(rows))


def with_a_reporter(batch_size: int) -> tuple[Run, Run]:
    """Its report takes the place of the read."""
    metrics, rows = tfm.MetricSet(six(tfm, batch_size)), rows_of(batch_size)
    writer = tfm.JsonlWriter(pathlib.Path(SCRATCH.name, f"stats{batch_size}.jsonl"))
    reporter, reports = tfm.StatsReporter("train", [writer], metrics), itertools.count()
    steps = from_flags(tfm.Recorder(metrics, "next_step").step, [], rows)

    def run() -> dict[str, Any]:
        steps()
        return {key: stat.value for key, stat in reporter.write_stats(next(reports)).stats.items()}

    return agreeing(run, recorded(rows))


def with_a_long_window(batch_size: int) -> tuple[Run, Run]:
    rows, by_hand = rows_of(batch_size), RunningSums(batch_size, LONG_WINDOW)
    ours = recorded(rows, buffer_size=LONG_WINDOW)
    agreeing(ours, from_flags(by_hand.record, by_hand, rows))
    return ours, recorded(rows)


ROWS = {
    "an `InfoMetric` | the set without it": with_an_info_key,
    "a `GroupedMetric` of 10 groups, by environment | the set without it": with_fixed_groups,
    "a `GroupedMetric` of 10 groups, by an info key | the set without it": lambda size: with_groups(
        10, size
    ),
    f"a `GroupedMetric` of {NUM_GROUPS} groups, by an info key | the set without it": lambda size: (
        with_groups(NUM_GROUPS, size)
    ),
    "an episode log | no log, and `csv` writing its rows": with_an_episode_log,
    "an episode log, while no episode ends | no log": with_an_idle_log,
    "a reporter, with a JSONL file | the set, read": with_a_reporter,
    f"a long window, of {LONG_WINDOW:,} | a window of {BUFFER_SIZE}": with_a_long_window,
}

if __name__ == "__main__":
    print_costs("`Recorder.step` with one addition", ROWS)
