"""Runs whose every number is known."""

import gymnasium as gym
import numpy as np
import pandas as pd

import tfmetrics as tfm
from tests.report.helpers import read_jsonl


class Corridor(gym.Env):
    """Five steps that each pay the action, and observe 100 and the time."""

    observation_space = gym.spaces.Box(0, 200, (1,))
    action_space = gym.spaces.Discrete(10)

    def __init__(self, render_mode=None):
        self.render_mode = render_mode
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": 10}

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.float32([100]), {}

    def step(self, action):
        self.time += 1
        return np.float32([100 + self.time]), float(action), self.time == 5, False, {}

    def render(self):
        return np.full((16, 24, 3), 40 * self.time, np.uint8)


def normalised_in_workers():
    """Beneath another wrapper, since Gymnasium 1.0 cannot set an attribute of the outermost."""
    return gym.vector.AsyncVectorEnv(
        [lambda: gym.Wrapper(gym.wrappers.NormalizeObservation(Corridor()))] * 2
    )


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
