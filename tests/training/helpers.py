"""Runs whose every number is known."""

import numpy as np
import pandas as pd

import tfmetrics as tfm
from tests.envs import Corridor
from tests.report.helpers import read_jsonl


class Crash(BaseException):
    """Ends a run as a kill would."""


def play(env, action=1):
    """One episode."""
    env.reset()
    for _ in range(5):
        env.step(action)


def train(folder, num_steps=20, crash_at=None, **options):
    """Each iteration is an episode, and adds 1 to the weight. Returns the run and the weight."""
    saved = {"weight": np.zeros(())}
    options = {"report_every": 5, "save_every": 10, **options}
    with tfm.Run(folder, num_steps, save=saved, **options) as run:
        env = run.record(Corridor())
        for step in run:
            if step == crash_at:
                raise Crash
            saved["weight"] = saved["weight"] + 1
            play(env, int(saved["weight"]))
            run.log(loss=saved["weight"])
    return run, saved["weight"]


def series(folder, key):
    rows = (row for row in read_jsonl(folder / "metrics.jsonl") if key in row.get("stats", ()))
    return [(row["step"], row["stats"][key]) for row in rows]


def episodes(folder, name="episodes.csv"):
    return list(pd.read_csv(folder / name)[["step", "return"]].itertuples(index=False, name=None))


def assert_is_whole(folder, num_steps):
    """That the logs are those of `train` without a break."""
    counts = range(1, num_steps // 5 + 1)
    assert series(folder, "loss") == [(5 * n, n) for n in counts]
    assert series(folder, "AverageReturn") == episodes(folder) == [(5 * n, 5 * n) for n in counts]
