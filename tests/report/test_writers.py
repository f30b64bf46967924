import logging
import math
import pathlib
import time

import numpy as np
import pytest
import tensorflow as tf

from tests.report.helpers import read_csv, read_events, read_jsonl, report_of
from tfmetrics import (
    Aggregation,
    ConsoleWriter,
    CsvWriter,
    EpisodeLog,
    GaugeWriter,
    JsonlWriter,
    StatsSummary,
    TensorBoardWriter,
    get_timer_tree,
)

EACH_AGGREGATION = {how.name: StatsSummary.of([1, 6, 2], how) for how in Aggregation}
NON_FINITE = {"a": math.nan, "b": math.inf, "c": -math.inf}


def test_jsonl_is_strict_and_readable_before_close(tmp_path):
    path = tmp_path / "new" / "log.jsonl"
    with JsonlWriter(path) as writer:
        writer.write(report_of(1, EACH_AGGREGATION))
        writer.write(report_of(2, NON_FINITE))
        writer.write_property("train", "agent", {"sizes": np.array([2, 3]), "clip": math.inf})
        first, second, third = read_jsonl(path)
    stats = {"AVERAGE": 3, "MOST_RECENT": 2, "SUM": 9, "HISTOGRAM": 3, "MAX": 6, "MIN": 1}
    head = {"format_version": 2, "category": "train"}
    assert first == {**head, "step": 1, "time": 1000.5, "stats": stats}
    assert second["stats"] == {"a": "NaN", "b": "Infinity", "c": "-Infinity"}
    properties = {"agent": {"sizes": [2, 3], "clip": "Infinity"}}
    assert third == {**head, "time": third["time"], "properties": properties}


def test_csv_takes_late_keys_also_after_resuming(tmp_path):
    path = tmp_path / "log.csv"
    with CsvWriter(path) as writer:
        writer.write(report_of(1, {"loss": 0.1 + 0.2}))
        writer.write(report_of(2, {"b": 2}, category="eval"))
    with CsvWriter(path) as writer:
        writer.write(report_of(3, NON_FINITE))
        writer.write(report_of(4, {}))
    assert path.read_bytes() == (
        b"format_version,category,step,time,loss,b,a,c\n"
        b"2,train,1,1000.5,0.30000000000000004,,,\n"
        b"2,eval,2,1000.5,,2.0,,\n"
        b"2,train,3,1000.5,,inf,nan,-inf\n"
        b"2,train,4,1000.5,,,,\n"
    )
    assert [file.name for file in tmp_path.iterdir() if file.name[0] != "."] == ["log.csv"]


def test_csv_keeps_awkward_keys_as_text_in_their_own_columns(tmp_path):
    keys = ["=cmd()", "'=cmd()", "step", 'a,"b"', "größe"]
    for step in range(2):
        with CsvWriter(tmp_path / "log.csv") as writer:
            writer.write(report_of(step, {key: i for i, key in enumerate(keys)}, category="@x"))
    header, *rows = read_csv(tmp_path / "log.csv")
    assert header[4:] == ["'=cmd()", "''=cmd()", "'step", 'a,"b"', "größe"]
    assert [[row[1], *row[4:]] for row in rows] == [["'@x", "0.0", "1.0", "2.0", "3.0", "4.0"]] * 2


def test_the_episode_log_has_a_row_per_episode(tmp_path):
    path = tmp_path / "episodes.csv"
    with EpisodeLog(path) as log:
        log.write_episodes([], [], [], [])
        log.write_episodes(np.array([4, 8]), np.array([0, 1]), np.array([1.5, np.nan]), [2, 3])
    with EpisodeLog(path) as log:
        log.write_episodes(tf.constant([2**40]), [0], tf.constant([-2.0]), [5])
    header, *rows = read_csv(path)
    assert header == ["format_version", "step", "time", "environment", "return", "length"]
    assert [row[:2] + row[3:] for row in rows] == [
        ["2", "4", "0", "1.5", "2"],
        ["2", "8", "1", "nan", "3"],
        ["2", str(2**40), "0", "-2.0", "5"],
    ]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        (([1, 2], [0], [1.0], [1]), "equal length"),
        ((1, 0, 1.0, 1), "1-D"),
        (([1], [0], [1], [1.5]), "lengths must hold integers"),
    ],
)
def test_the_episode_log_refuses_columns_that_do_not_fit(tmp_path, columns, message):
    with pytest.raises(ValueError, match=message):
        EpisodeLog(tmp_path / "episodes.csv").write_episodes(*columns)
    assert not list(tmp_path.iterdir())


def test_the_episode_log_takes_further_columns(tmp_path):
    with EpisodeLog(tmp_path / "episodes.csv", info=["cost", "time"]) as log:
        assert log.info == ("cost", "time")
        log.write_episodes([1], [0], [1], [1])
        columns = {
            "group": np.array(["=reach", "a,b"]),
            "cost": np.ma.array([0.1, 2], mask=[False, True]),
            "time": [None, np.True_],
            "lives": tf.constant([3, 0]),
        }
        log.write_episodes([2, 2], [0, 1], [1, 1], [1, 1], columns=columns)
        with pytest.raises(ValueError, match="equal length"):
            log.write_episodes([3], [0], [1], [1], columns={"cost": [[1, 2]]})
    assert [row[6:] for row in read_csv(tmp_path / "episodes.csv")] == [
        ["group", "cost", "'time", "lives"],
        ["", "", "", ""],
        ["'=reach", "0.1", "", "3"],
        ["a,b", "", "1", "0"],
    ]


@pytest.mark.parametrize("info", [["length"], ["group"], [3], 3])
def test_the_episode_log_refuses_info_that_can_have_no_column(tmp_path, info):
    with pytest.raises(ValueError, match="info"):
        EpisodeLog(tmp_path / "episodes.csv", info=info)


def test_tensorboard_gets_scalars_histograms_and_text_before_close(tmp_path):
    writer = TensorBoardWriter(tmp_path)
    actions = StatsSummary.of([0, 0, 1, math.nan], Aggregation.HISTOGRAM)
    stats = {"Return": 21.5, "hits": EACH_AGGREGATION["SUM"], "actions": actions}
    with tf.summary.record_if(False):
        writer.write(report_of(7, stats, tags={"Return": "Metrics/Return"}))
    writer.write(report_of(8, {"Return": 3}, category="eval"))
    writer.write_property("train", "gin", "# Parameters\nf.x = 1")
    events = read_events(tmp_path / "train")
    [(step, buckets)] = events.pop("actions")
    assert (step, buckets[buckets[:, 2] > 0][:, [0, 2]].tolist()) == (7, [[0, 2], [1, 1]])
    assert events == {
        "Metrics/Return": [(7, 21.5)],
        "hits": [(7, 9)],
        "actions/non_finite": [(7, 1)],
        "Properties/gin": [(0, b"    # Parameters\n    f.x = 1")],
    }
    assert read_events(tmp_path / "eval") == {"Return": [(8, 3)]}
    writer.close()


def test_tensorboard_stays_inside_its_folder(tmp_path):
    with pytest.raises(ValueError, match="category must name a folder inside"):
        TensorBoardWriter(tmp_path / "logs").write(report_of(1, {"a": 1}, category="../out"))


@pytest.mark.parametrize("path", ["", None, "gs://bucket/logs", pathlib.Path("ram://b/run")])
@pytest.mark.parametrize("writer_class", [CsvWriter, JsonlWriter, TensorBoardWriter, EpisodeLog])
def test_a_path_must_be_local(writer_class, path):
    with pytest.raises(ValueError, match="must be a path on a mounted file system"):
        writer_class(path)


def test_the_console_gets_one_record_per_report(caplog, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: 100.0)
        writer = ConsoleWriter()
    with caplog.at_level(logging.INFO, logger="absl"):
        writer.write(report_of(5000, {}, "console", 101, returns=StatsSummary()))
        writer.write(report_of(5000, {}, "eval", 102, is_training=False))
        writer.write(report_of(6000, {"5%": 0.25}, "console", 105, returns=StatsSummary.of([1, 3])))
    assert [(record.name, record.levelname) for record in caplog.records] == [("absl", "INFO")] * 3
    assert caplog.messages == [
        "console: step 5000, 1.0 s elapsed, no episode has finished, training",
        "eval: step 5000, 2.0 s elapsed, not training",
        "console: step 6000, 5.0 s elapsed, 250 steps/s, mean return 2 (std 1) over 2 episodes, "
        "training\n\t5% = 0.25",
    ]
    gauge = get_timer_tree()["gauges"]["console.mean_return"]
    assert (gauge["value"], gauge["count"]) == (2, 1)


def test_gauges_are_named_after_category_and_key():
    GaugeWriter().write(report_of(1, {"Policy/Value Loss": [1, 3]}, category="my run"))
    gauges = get_timer_tree()["gauges"]
    assert gauges["myrun.Policy.ValueLoss.mean"]["value"] == 2
    assert gauges["myrun.Policy.ValueLoss.sum"]["value"] == 4
