"""A run's folder at format 3. Every later release must open it: never rewrite it.

It is what `write` left. The first start saved at step 30, with a stat yet to be reported, and
crashed at 50. The second saved at 60 and crashed at 70. The third had a misspelt checkpoint folder,
so the history that the checkpoints stand on is in `earlier/`.
"""

import pathlib
import shutil

import pytest

import tfmetrics as tfm
from tests.envs import Paying
from tests.training.callbacks.helpers import EVERY_30, assert_history, attempt, history, writers_in
from tfmetrics.analysis import load

FOLDER = pathlib.Path(__file__).with_name("3") / "run"

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def program(folder, number, iterations, crashes, checkpoints="checkpoints", **options):
    """Start `number` adds that to a sum in each iteration, and is paid it for each episode."""

    def work(iteration):
        driver.run(10)
        reporter.add_stat("by", number, tfm.Aggregation.SUM)
        reporter.add_stat("spread", [iteration, 9], tfm.Aggregation.HISTOGRAM)

    metrics = tfm.MetricSet([tfm.EnvironmentSteps(), tfm.AverageReturnMetric()])
    best = tfm.BestRewardCallback(path=folder / "samples.csv")
    with (
        tfm.StatsReporter("train", writers_in(folder), metrics) as reporter,
        tfm.EpisodeLog(folder / "episodes.csv") as log,
    ):
        driver = tfm.Driver(Paying(number, 10), None, [metrics, best], episode_log=log)
        reporter.add_property("start", number)
        saver = tfm.CheckpointCallback(folder / checkpoints, {}, EVERY_30, logs=[log], **options)
        callbacks = [best, tfm.ReportCallback(reporter, tfm.Schedule(steps=20)), saver]
        attempt(callbacks, iterations, work, crashes)


def write(folder):
    program(folder, 1, iterations=5, crashes=True)
    program(folder, 2, iterations=7, crashes=True)
    program(folder, 3, iterations=2, crashes=True, checkpoints="misspelt")


@pytest.fixture(params=["as released", "as written now"])
def folder(request, tmp_path):
    if request.param == "as released":
        return shutil.copytree(FOLDER, tmp_path / "run")
    write(tmp_path)
    return tmp_path


def test_the_logs_and_the_earlier_files_load(folder):
    assert_history(folder, [(20, 6)])
    for name in ("earlier/run.2.jsonl", "earlier/run.2.csv", "events/train/earlier/events.2.pb"):
        assert history(folder / name, "by") == [(20, 2), (40, 3), (60, 4)]
    labels = {"start": 1, "start after step 20": 2}
    assert load(folder / "earlier" / "run.2.jsonl").properties == labels


def test_the_newest_checkpoint_brings_its_history_back(folder):
    program(folder, 4, iterations=8, crashes=False)
    assert_history(folder, [(20, 2), (40, 3), (60, 4), (80, 8)])
    paid = list(zip(range(10, 81, 10), [1, 1, 1, 2, 2, 2, 4, 4], strict=True))
    assert history(folder / "episodes.csv", "return") == paid
    assert [row for row in history(folder / "samples.csv", "reward") if row[1]] == paid
    assert history(folder / "run.csv", "AverageReturn")[-1] == (80, 17 / 8)


def test_an_older_one_has_the_stats_that_were_yet_to_be_reported(folder):
    program(folder, 4, iterations=4, crashes=False, resume_from=folder / "checkpoints" / "ckpt-1")
    assert_history(folder, [(20, 2), (40, 5)])
    assert history(folder / "run.csv", "spread") == [(20, 19 / 4), (40, 23 / 4)]
