"""Event files, Stable-Baselines3's logs, and folders that hold several logs."""

import json
import shutil
import struct

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.summary.writer.record_writer import masked_crc32c

import tfmetrics as tfm
from tests.analysis.logs import EPISODE_HEADER, SB3, report, values, write
from tfmetrics_logs.analysis import compare, load, plot

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "ignore:.*too few seeds")

EVENTS = SB3 / "events.out.tfevents.0"


def write_events(folder, rows, suffix=".v2"):
    writer = tf.summary.create_file_writer(str(folder), filename_suffix=suffix)
    with writer.as_default():
        for tag, step, value in rows:
            tf.summary.scalar(tag, value, step=step)
        tf.summary.histogram("weights", [1.0, 2.0], step=0)
        tf.summary.text("config", "text", step=0)
        tf.summary.write("double", tf.constant(0.1, tf.float64), step=0)
    writer.close()


def test_simple_values_agree_with_tensorboard(tmp_path):
    accumulator = EventAccumulator(str(EVENTS)).Reload()
    run = load(shutil.copy(EVENTS, tmp_path / "renamed.csv"))
    assert set(run) == set(accumulator.Tags()["scalars"])
    for tag, series in run.items():
        assert series.values.tolist() == [event.value for event in accumulator.Scalars(tag)]
        assert series.axes["steps"].tolist() == [event.step for event in accumulator.Scalars(tag)]


def test_a_later_event_file_replaces_the_steps_it_repeats(tmp_path):
    write_events(tmp_path, [("a", 1, 1), ("a", 2, 2), ("a", 3, 3)])
    (first,) = tmp_path.iterdir()
    first.rename(tmp_path / "z.tfevents")  # By name, the older file now comes last.
    write_events(tmp_path, [("a", 2, 5), ("a", 3, 6)])
    assert values(tmp_path) == {"a": [1, 5, 6], "double": [0.1]}


def test_event_subfolders_are_categories(tmp_path):
    write_events(tmp_path / "train", [("a", 1, 1)])
    assert values(tmp_path)["a"] == [1]
    write_events(tmp_path / "eval", [("a", 1, 2)])
    assert (values(tmp_path)["train/a"], values(tmp_path)["eval/a"]) == ([1], [2])


def test_a_damaged_tail_of_an_event_file_is_skipped(tmp_path):
    data = EVENTS.read_bytes()
    with pytest.warns(UserWarning, match="unfinished"):
        cut = values(write(tmp_path / "cut", data[:-3]))
    assert sum(map(len, cut.values())) == sum(map(len, values(EVENTS).values())) - 1
    flipped = data[:-6] + bytes([data[-6] ^ 1]) + data[-5:]
    for tail_damaged in (flipped, data[:-9] + bytes(5000)):
        with pytest.warns(UserWarning, match="unfinished; skipped"):
            assert values(write(tmp_path / "tail", tail_damaged)) == cut
    with pytest.warns(UserWarning, match="unfinished; skipped 16 bytes"):
        assert values(write(tmp_path / "litter", data + b"\xff" * 16)) == values(EVENTS)
    with pytest.raises(ValueError, match="damaged"):
        load(write(tmp_path / "flipped", flipped + data))
    length = struct.pack("<Q", 1 << 40)
    with pytest.raises(ValueError, match="past the limit"):
        load(write(tmp_path / "long", data + length + struct.pack("<I", masked_crc32c(length))))


def test_monitor_files_merge_by_time():
    frames = []
    for path in SB3.glob("*.monitor.csv"):
        frame = pd.read_csv(path, skiprows=1)
        frame["t"] += json.loads(path.read_text().splitlines()[0][1:])["t_start"]
        frames.append(frame)
    expected = pd.concat(frames).sort_values("t")
    returns = load(SB3)["r"]
    assert returns.values.tolist() == expected["r"].tolist()
    assert returns.axes["steps"].tolist() == expected["l"].cumsum().tolist()
    assert np.diff(returns.axes["time"]) == pytest.approx(np.diff(expected["t"]), abs=1e-6)


def test_monitors_merge_despite_other_starts_and_a_restarted_clock(tmp_path):
    write(tmp_path / "0.monitor.csv", '#{"t_start": 100.0}\nr,l,t\n1,1,1\n3,1,8\n4,1,2\n')
    write(tmp_path / "1.monitor.csv", '#{"t_start": 105.0}\nR,L,T,won\n2,1,1,1\n,1,2,\n')
    write(tmp_path / "2.monitor.csv", '#{"t_start": 105.0}\nr,l,t\n')
    assert values(tmp_path) == {"r": [1, 2, 3, 4], "l": [1] * 5, "t": [1, 6, 7, 8, 10], "won": [1]}


def test_the_three_copies_of_sb3_count_once():
    expected = pd.read_json(SB3 / "progress.json", lines=True, precise_float=True)
    folder = values(SB3)
    assert set(folder) == {*expected, "r", "l", "t"}
    for key in expected:
        assert folder[key] == expected[key].dropna().tolist()
        assert values(SB3 / "progress.csv")[key] == pytest.approx(folder[key], rel=1e-6)


def test_our_folder_counts_copies_once_and_skips_other_files(tmp_path):
    write(tmp_path / "stats.jsonl", report(1, AverageReturn=1))
    copy = "format_version,category,step,time,AverageReturn\n1,train,1,0,1\n1,train,2,0,2\n"
    write(tmp_path / "stats.csv", copy)
    write(tmp_path / "episodes.csv", EPISODE_HEADER + "1,1,0,0,7,3\n")
    write_events(tmp_path, [("Metrics/AverageReturn", 1, 1)])
    for other in ("config.gin", ".stats.csv", "checkpoints/a.csv"):
        write(tmp_path / other, "a,b\n1,2\n")
    write(tmp_path / "timers.json", '{"total": 3}\n')
    assert values(tmp_path) == {"AverageReturn": [1, 2], "return": [7], "length": [3]}
    write(tmp_path / "eval.jsonl", report(1, "eval", AverageReturn=1))
    assert set(load(tmp_path)) == {"train/AverageReturn", "eval/AverageReturn", "return", "length"}


def test_different_series_of_one_name_stay_apart(tmp_path):
    write(tmp_path / "seed0.jsonl", report(1, a=1))
    write(tmp_path / "seed1.jsonl", report(1, a=2))
    write(tmp_path / "notes.csv", "who,what\nme,this\n")
    with pytest.warns(UserWarning, match=r"Skipped .*notes\.csv"):
        assert values(tmp_path) == {"seed0.jsonl/a": [1], "seed1.jsonl/a": [2]}


def test_what_our_writers_write_reads_back_the_same_from_each(tmp_path):
    stats = {"step": [1.0, 2.0], '=a,"b"': [0.25, np.inf], " late": [-3.0]}
    writers = [
        tfm.JsonlWriter(tmp_path / "stats.jsonl"),
        tfm.CsvWriter(tmp_path / "stats.csv"),
        tfm.TensorBoardWriter(tmp_path),
    ]
    with tfm.StatsReporter("train", writers) as reporter:
        reporter.add_property("lr", 0.1)
        for age in (2, 1):
            for key, logged in stats.items():
                if len(logged) >= age:
                    reporter.add_stat(key, logged[-age])
            reporter.write_stats(10 - age)
    for name in ("stats.jsonl", "stats.csv", "train", "."):
        assert values(tmp_path / name) == stats


def test_a_property_or_a_histogram_hides_no_scalar_of_its_name(tmp_path):
    with tfm.StatsReporter("train", [tfm.TensorBoardWriter(tmp_path)]) as reporter:
        reporter.add_property("lr", 8)
        for step, aggregation in enumerate([tfm.Aggregation.HISTOGRAM, tfm.Aggregation.SUM] * 2):
            reporter.add_stat("lr", step)
            reporter.add_stat("a", step, aggregation)
            reporter.write_stats(step)
    assert values(tmp_path) == {"lr": [0, 1, 2, 3], "a": [1, 3]}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("progress.txt", "Started\nepoch 1 done, 5 left\nepoch 2 done, 4, 5, left\n"),
        ("metrics.json", '{"step": 1, "q": 1}\n{"step": 2, "q": 2}\nKilled\n'),
        ("result.json", '{"step": 1, "q": 1}\n{"step": 2, "q": "auto"}\n'),
    ],
)
def test_a_faulty_file_that_would_only_add_keys_is_skipped(tmp_path, name, text):
    write(tmp_path / "log.csv", "step,r\n1,5\n")
    with pytest.raises(ValueError, match=f"{name}, line"):
        load(write(tmp_path / name, text))
    with pytest.warns(UserWarning, match=f"Skipped .*{name}, line"):
        assert values(tmp_path) == {"step": [1], "r": [5]}


@pytest.mark.parametrize("categories", [["train"], ["train", "eval"]])
def test_a_training_folder_is_one_run_with_no_flag(tmp_path, categories):
    for category in categories * 2:  # The second start moves the first to earlier/.
        writers = [tfm.JsonlWriter(tmp_path / "metrics.jsonl")]
        writers.append(tfm.TensorBoardWriter(tmp_path / "tensorboard"))
        with tfm.StatsReporter(category, writers) as reporter:
            for step in (10, 20):
                reporter.add_stat("AverageReturn", step)
                reporter.write_stats(step)
    write(tmp_path / "config.json", json.dumps({"step": 4, "net": {"sizes": [8, 8]}}))
    write(tmp_path / "media/train/video.csv", "a\n1\n")
    keys = ["AverageReturn"] if len(categories) == 1 else [f"{c}/AverageReturn" for c in categories]
    assert (values(tmp_path), (tmp_path / "earlier").is_dir()) == (
        {key: [10, 20] for key in keys},
        True,
    )
    assert compare({"a": tmp_path})["methods"]["a"]["scores"] == [[20]]
    episodes = "2,5,0,0,1,5,x\n2,5,0,1,1,5,y\n2,20,1,0,6,15,x\n2,20,1,1,8,15,y\n"
    write(tmp_path / "episodes.csv", EPISODE_HEADER.replace("\n", ",group\n") + episodes)
    assert compare({"a": tmp_path})["methods"]["a"]["scores"] == [[7]]
    assert [panel.get_ylabel() for panel in plot(tmp_path).axes] == [*keys, "return", "length"]
    assert load(tmp_path).properties == {"step": 4, "net/sizes": [8, 8]}


@pytest.mark.parametrize("empty", ["", EPISODE_HEADER])
def test_the_episodes_of_several_workers_are_one_series_at_the_steps_of_the_run(tmp_path, empty):
    write(tmp_path / "metrics.jsonl", report(30, AverageReturn=5))
    write(tmp_path / "episodes.csv", empty)
    assert values(tmp_path) == {"AverageReturn": [5]}
    write(tmp_path / "episodes-1.csv", EPISODE_HEADER + "2,4,0,0,1,4\n2,10,1,0,6,6\n")
    write(tmp_path / "episodes-2.csv", EPISODE_HEADER + "2,7,0,0,2,7\n2,10,1,0,8,3\n")
    run = load(tmp_path)
    assert set(run) == {"AverageReturn", "return", "length"}
    assert run["return"].values.tolist() == [1, 2, 6, 8]
    assert run["return"].axes["steps"].tolist() == [12, 21, 30, 30]
    result = compare({"a": tmp_path})
    assert (result["methods"]["a"]["scores"], result["scored_at"]) == ([[7]], {"": 30})
