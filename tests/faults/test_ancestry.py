"""Kills at random moments. Each checkpoint carries the rows that led to it, to compare with."""

import json
import multiprocessing
import time

import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf

import tfmetrics as tfm
from tests.report.helpers import as_others_read, read_events
from tfmetrics.analysis import load

pytestmark = pytest.mark.filterwarnings("ignore:.*(cut short|unfinished)")


class Ancestry(tf.train.experimental.PythonState):
    """Notes every row by itself, as a writer and as a wrapper's listener."""

    def __init__(self):
        self.rows = {"train": [], "eval": [], "episodes": [], "samples": []}

    def write(self, report):
        self.rows[report.category].append([report.step, report.stats["token"].value])

    def close(self):
        pass

    def serialize(self):
        return json.dumps(self.rows)

    def deserialize(self, string_value):
        self.rows = json.loads(string_value)


class Lottery(gym.Env):
    """Pays a random token when an episode ends, which it does at random."""

    observation_space = action_space = gym.spaces.Discrete(1)

    def __init__(self, ancestry, rng):
        self.ancestry, self.rng = ancestry, rng

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        rows = self.ancestry.rows
        is_over = bool(self.rng.random() < 0.3)
        reward = float(self.rng.integers(1, 2**20)) * is_over
        rows["samples"].append(reward)
        if is_over:
            rows["episodes"].append([len(rows["samples"]), reward])
        return 0, reward, is_over, False, {}


def train(folder, seed, iterations, connection):
    """Each attempt has its own warm-up, batch sizes and schedules."""
    rng, ancestry, counter = np.random.default_rng(seed), Ancestry(), tfm.EnvironmentSteps()
    best = tfm.BestRewardCallback(path=folder / "samples.csv")
    log = tfm.EpisodeLog(folder / "episodes.csv")
    driver = tfm.Driver(Lottery(ancestry, rng), None, [counter, best], episode_log=log)
    driver.run(int(rng.integers(1, 12)))
    writers = [
        tfm.JsonlWriter(folder / "run.jsonl"),
        tfm.CsvWriter(folder / "run.csv"),
        tfm.TensorBoardWriter(folder / "events"),
        ancestry,
    ]
    reporters = [tfm.StatsReporter(category, writers) for category in ("train", "eval")]
    callbacks = [
        best,
        *(tfm.ReportCallback(r, tfm.Schedule(steps=int(rng.integers(5, 30)))) for r in reporters),
        tfm.CheckpointCallback(
            folder / "ckpt",
            {"ancestry": ancestry, "counter": counter},
            tfm.Schedule(steps=int(rng.integers(100, 200))),
        ),
    ]
    with tfm.CallbackManager(callbacks) as loop:
        for _ in range(iterations):
            loop.begin_iteration()
            collected = driver.run(int(rng.integers(1, 9)))
            for reporter in reporters:
                reporter.set_stat("token", rng.integers(2**20))
            loop.end_iteration(*collected)
            connection.send(None)
            time.sleep(0.002)


def attempt(folder, seed, iterations, kill_after=None):
    """`kill_after` is a number of iterations, and the seconds to wait after them."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["tfmetrics", __name__])
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=train, args=(folder, seed, iterations, sender))
    process.start()
    sender.close()
    try:
        if kill_after:
            for _ in range(kill_after[0]):
                assert receiver.poll(120)
                receiver.recv()
            time.sleep(kill_after[1])
        else:
            process.join(120)
            assert process.exitcode == 0
    finally:
        process.kill()
        process.join()


def pairs(series):
    return np.transpose([series.axes["steps"], series.values]).tolist()


def as_lists(*arguments):
    return list(map(list, as_others_read(*arguments)))


@pytest.mark.slow
def test_the_logs_are_the_history_of_the_last_checkpoint(tmp_path):
    rng, ancestry = np.random.default_rng(0), Ancestry()
    attempt(tmp_path, 0, 10, kill_after=(8, 0))  # Too soon for a checkpoint.
    for seed in range(1, 13):
        if seed % 4:
            attempt(tmp_path, seed, 10**6, (rng.integers(20, 80), rng.uniform(0, 0.05)))
            continue
        attempt(tmp_path, seed, iterations=2)
        prefix = tf.train.latest_checkpoint(tmp_path / "ckpt")
        tf.train.Checkpoint(ancestry=ancestry).restore(prefix).expect_partial()
        rows = ancestry.rows
        assert pairs(load(tmp_path / "episodes.csv")["return"]) == rows["episodes"]
        assert load(tmp_path / "samples.csv")["reward"].values.tolist() == rows["samples"]
        assert as_lists(tmp_path / "episodes.csv", "return") == rows["episodes"]
        assert [pair[1] for pair in as_lists(tmp_path / "samples.csv", "reward")] == rows["samples"]
        for category in ("train", "eval"):
            for name in ("run.jsonl", "run.csv", "events"):
                assert pairs(load(tmp_path / name)[f"{category}/token"]) == rows[category]
                assert as_lists(tmp_path / name, "token", category) == rows[category]
            shown = read_events(tmp_path / "events" / category)["token"]
            assert [list(pair) for pair in shown] == rows[category]
    assert len(rows["episodes"]) > 100
    moved = sum(len(load(path)["return"].values) for path in tmp_path.glob("earlier/episodes.*"))
    assert moved > 50, "The kills must have abandoned something."
