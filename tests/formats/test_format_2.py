"""Logs at format 2, and their checkpoint. Every later release must open them: never rewrite them.

They are what that release's `program` left after three attempts. The first saved at step 30 and
crashed at 50, the second crashed at 40, and the third ended there.
"""

import pathlib
import shutil

import gymnasium as gym
import pytest
import tensorflow as tf

import tfmetrics as tfm
from tests.envs import Paying
from tests.report.helpers import as_others_read, read_csv, read_events, read_jsonl
from tests.training.callbacks.helpers import EVERY_30, EVERY_STEP, attempt, history
from tfmetrics.analysis import load

FOLDER = pathlib.Path(__file__).with_name("2")
STATS_LOGS = ["stats.jsonl", "stats.csv", "events"]
SURVIVING = [(10, 1), (20, 1), (30, 1), (40, 3)]

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


class Costly(gym.Wrapper):
    def step(self, action):
        return *self.env.step(action)[:4], {"task": self.env.attempt % 2, "cost": self.env.time / 4}


def program(folder, number, iterations, crashes, hands=False):
    """Attempt `number` reports that number, and is paid it for each episode of ten steps."""
    writers = [
        tfm.JsonlWriter(folder / "stats.jsonl"),
        tfm.CsvWriter(folder / "stats.csv"),
        tfm.TensorBoardWriter(folder / "events"),
    ]
    grouped = tfm.GroupedMetric(tfm.AverageReturnMetric(), ["even", "=odd"], by="task")
    metrics = tfm.MetricSet([tfm.EnvironmentSteps(), grouped])
    best = tfm.BestRewardCallback(inputs="cost", path=folder / "samples.csv")
    with (
        tfm.StatsReporter("train", writers, metrics) as reporter,
        tfm.EpisodeLog(folder / "episodes.csv", info=["cost"]) as log,
    ):
        driver = tfm.Driver(Costly(Paying(number, 10)), None, [metrics, best], episode_log=log)
        reporter.add_property("settings", {"attempt": number})
        saver = tfm.CheckpointCallback(
            folder / "checkpoints", {"metrics": metrics}, EVERY_30, logs=[log] * hands
        )
        callbacks = [best, tfm.ReportCallback(reporter, EVERY_STEP), saver]
        attempt(
            callbacks,
            iterations,
            lambda _: (driver.run(10), reporter.set_stat("by", number)),
            crashes,
        )


def check(folder, expected):
    for name in STATS_LOGS:
        assert history(folder / name, "by") == expected
    assert read_events(folder / "events" / "train")["by"] == expected
    assert history(folder / "episodes.csv", "return") == expected
    assert history(folder / "episodes.csv", "cost") == [(step, 2.5) for step, _ in expected]
    samples = history(folder / "samples.csv", "reward")
    assert [case for case, _ in samples] == list(range(1, expected[-1][0] + 1))
    assert [sample for sample in samples if sample[1]] == expected


def test_the_logs_give_the_surviving_history():
    check(FOLDER, SURVIVING)
    for name in ("stats.jsonl", "events"):
        assert load(FOLDER / name).properties == {"settings/attempt": 3}


@pytest.mark.parametrize("hands", [False, True])
def test_the_run_goes_on(hands, tmp_path):
    folder = shutil.copytree(FOLDER, tmp_path / "run")
    program(folder, 4, iterations=5, crashes=True, hands=hands)
    program(folder, 6, iterations=6, crashes=False, hands=hands)
    check(folder, [*SURVIVING, (50, 6), (60, 6)])
    for name, key in [*((name, "by") for name in STATS_LOGS), ("episodes.csv", "return")]:
        assert as_others_read(folder / name, key) == [*SURVIVING, (50, 6), (60, 6)]
    assert len(as_others_read(folder / "samples.csv", "reward")) == 60
    moved = [read_jsonl(path) for path in folder.glob("earlier/*.jsonl")]
    steps = sorted(line["step"] for lines in moved for line in lines if "step" in line)
    assert steps == [40, 40, 50, 50]
    labels = {"settings/attempt": 3, "settings/attempt after step 40": 6}
    assert load(folder / "stats.jsonl").properties == load(folder / "events").properties == labels
    last = read_jsonl(folder / "stats.jsonl")[-1]["stats"]
    assert (last["AverageReturnByGroup/=odd"], last["AverageReturnByGroup/even"]) == (1.5, 6)


def without_times(folder):
    files = {"jsonl": [line | {"time": 0} for line in read_jsonl(folder / "stats.jsonl")]}
    for name in ("stats.csv", "episodes.csv", "samples.csv"):
        files[name] = [c for c in zip(*read_csv(folder / name), strict=True) if c[0] != "time"]
    return files


def test_the_markers_are_as_documented():
    files = without_times(FOLDER)
    marker = {"format_version": 2, "category": "train", "time": 0, "resumed_from": 30}
    assert files["jsonl"].count(marker) == 2
    for name, axis in [("stats.csv", "step"), ("episodes.csv", "step"), ("samples.csv", "caseid")]:
        columns = {column[0]: column[1:] for column in files[name]}
        cells = zip(columns[axis], columns["resumed_from"], strict=True)
        assert [pair for pair in cells if pair[1]] == [("", "30")] * 2
    assert ("group", *["'=odd"] * 5, "", "even", "", "'=odd") in files["episodes.csv"]
    last_file = max(FOLDER.glob("events/train/*tfevents*"))
    events = tf.compat.v1.train.summary_iterator(str(last_file))
    starts = [e.step for e in events if e.session_log.status == e.session_log.START]
    assert starts == [31, 31]
