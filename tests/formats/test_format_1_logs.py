"""More logs written by the first release. Never rewrite them.

`events` holds a run that reported at steps 3 and 6, and a resumed one that reported at 6 and 9.
`samples.csv` holds four samples of a `BestRewardCallback`.
"""

import pathlib
import shutil

import numpy as np
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import tfmetrics as tfm
from tests.report.helpers import as_others_read
from tfmetrics import analysis

FOLDER = pathlib.Path(__file__).with_name("1")


def test_event_files_load_with_the_replayed_step_once():
    series = analysis.load(FOLDER / "events")
    assert series["loss"].values.tolist() == [0.5, 0.25, np.inf]
    assert series["loss"].axes["steps"].tolist() == [3, 6, 9]
    assert series["Metrics/AverageReturn"].values.tolist() == [1, 3, 4]
    assert series["advantage/non_finite"].values.tolist() == [1, 1, 1]


def test_event_files_can_be_continued(tmp_path):
    folder = shutil.copytree(FOLDER / "events", tmp_path / "events")
    with tfm.StatsReporter("train", [tfm.TensorBoardWriter(folder)]) as reporter:
        reporter.add_stat("loss", 0.125)
        reporter.write_stats(12)
    loss = analysis.load(folder)["loss"]
    assert loss.values.tolist() == [0.5, 0.25, np.inf, 0.125]
    assert loss.axes["steps"].tolist() == [3, 6, 9, 12]
    assert as_others_read(folder, "loss") == [(3, 0.5), (6, 0.25), (9, np.inf), (12, 0.125)]
    tags = EventAccumulator(str(folder / "train")).Reload().Tags()["tensors"]
    assert {"advantage", "Metrics/ChosenActionHistogram", "Properties/hyperparameters"} <= set(tags)


def test_the_sample_log_loads():
    series = analysis.load(FOLDER / "samples.csv")
    np.testing.assert_array_equal(series["reward"].values, [1.5, np.nan, 4, -2])
    assert series["reward"].axes["steps"].tolist() == [1, 2, 3, 4]
    assert series["width"].values.tolist() == [1, 3, 5, 7]


def test_the_sample_log_can_be_continued(tmp_path):
    path = shutil.copy(FOLDER / "samples.csv", tmp_path)
    one = np.ones(1)
    row = tfm.Trajectory(np.array([0]), (), np.array([[9.0, 9.5]]), (), np.array([2]), one, one)
    names = ["width", "=depth"]
    with tfm.BestRewardCallback(inputs=lambda r: r.action, path=path, input_names=names) as best:
        best(row)
    assert (best.best_reward, best.best_input) == (4, [5, 6.5])
    width = analysis.load(path)["width"]
    assert width.values.tolist() == [1, 3, 5, 7, 9]
    assert width.axes["steps"].tolist() == [1, 2, 3, 4, 5]
