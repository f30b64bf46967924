"""Files written by the first release. They must open in every later one: never rewrite them.

The run saw `random_rollout(0, 14, 3)` up to step 6 with every metric of the catalogue, and
reported after steps 3 and 6. `values.json` holds that rollout and what the run then gave.
"""

import json
import pathlib
import shutil

import numpy as np
import pytest

import tfmetrics as tfm
from tests.catalogue import CATALOGUE, check, make_set
from tests.envs import Paying
from tests.oracle import History, cut
from tests.training.callbacks.helpers import NEVER, history
from tfmetrics import analysis

FOLDER = pathlib.Path(__file__).with_name("1")
RECORDED = json.loads((FOLDER / "values.json").read_text())


def test_the_checkpoint_resumes(tmp_path):
    shutil.copytree(FOLDER / "checkpoints", tmp_path / "checkpoints")
    metrics = make_set([entry for entry in CATALOGUE if entry.name in RECORDED["results"]])
    every = tfm.Schedule(steps=1)
    stopping = tfm.EarlyStoppingCallback("loss", mode="min", patience=5)
    checkpoints = tfm.CheckpointCallback(
        tmp_path / "checkpoints", {"metrics": metrics}, every, best_key="loss", mode="min"
    )
    reports = tfm.ReportCallback(tfm.StatsReporter("train", []), every)
    with tfm.CallbackManager([reports, stopping, checkpoints]) as loop:
        assert (loop.state.step, loop.state.episodes) == (6, 2)
        assert [score for _, score in checkpoints.best] == [0.25]
    results = metrics.results()
    for name, value in RECORDED["results"].items():
        np.testing.assert_allclose(results[name], value, rtol=1e-6, err_msg=name)

    fields = {name: np.array(rows, dtype) for name, (rows, dtype) in RECORDED["rollout"].items()}
    success = {"is_success": fields.pop("is_success")}
    rollout = tfm.Trajectory(observation=(), policy_info=success, **fields)
    metrics.update_rollout(cut(rollout, slice(6, None)))
    check(metrics.results(), History().observe(rollout))


@pytest.mark.parametrize(
    ("name", "writer"), [("stats.jsonl", tfm.JsonlWriter), ("stats.csv", tfm.CsvWriter)]
)
def test_a_log_loads_and_can_be_appended_to(name, writer, tmp_path):
    path = shutil.copy(FOLDER / name, tmp_path)
    with tfm.StatsReporter("train", [writer(path)]) as reporter:
        reporter.add_stat("loss", 0.125)
        reporter.write_stats(9)
    series = analysis.load(path)
    assert series["loss"].values.tolist() == [0.5, 0.25, 0.125]
    assert series["loss"].axes["steps"].tolist() == [3, 6, 9]
    assert series["=late"].values.tolist() == [np.inf]
    assert series["mean"].values[-1] == pytest.approx(RECORDED["results"]["mean"])


def test_the_episode_log_loads():
    series = analysis.load(FOLDER / "episodes.csv")
    assert series["return"].values.tolist() == [1.5, -2]
    assert series["length"].values.tolist() == [3, 6]


@pytest.mark.filterwarnings("error::UserWarning")
def test_the_logs_go_back_with_the_checkpoint_and_go_on(tmp_path):
    folder = shutil.copytree(FOLDER, tmp_path / "run")
    # What the first release would have logged between that checkpoint and a kill.
    abandoned = {
        "stats.jsonl": '{"format_version": 1, "category": "train", "step": 9, "time": 1798207515, '
        '"stats": {"loss": 9}}',
        "stats.csv": "1,train,9,1798207515,9,,,",
        "episodes.csv": "1,9,1798207515,0,9.0,6",
    }
    for name, line in abandoned.items():
        with (folder / name).open("a") as file:
            print(line, file=file)
    metrics = make_set([entry for entry in CATALOGUE if entry.name in RECORDED["results"]])
    writers = [tfm.JsonlWriter(folder / "stats.jsonl"), tfm.CsvWriter(folder / "stats.csv")]
    log = tfm.EpisodeLog(folder / "episodes.csv")
    with log, tfm.StatsReporter("train", writers) as reporter:
        driver = tfm.Driver(Paying(7, 2), episode_log=log)
        saver = tfm.CheckpointCallback(
            folder / "checkpoints", {"metrics": metrics}, NEVER, logs=[log]
        )
        callbacks = [tfm.LossCallback(reporter), tfm.ReportCallback(reporter, NEVER), saver]
        with tfm.CallbackManager(callbacks, num_steps=8) as loop:
            while loop.begin_iteration():
                loop.end_iteration(*driver.run(2), loss=0.125)
    for name in ("stats.jsonl", "stats.csv"):
        assert history(folder / name, "loss") == [(3, 0.5), (6, 0.25), (8, 0.125)]
    assert history(folder / "episodes.csv", "return") == [(3, 1.5), (6, -2), (8, 7)]
