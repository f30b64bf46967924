"""`WandbWriter` on offline runs, whose files are read back."""

import argparse
import json
import math
import pathlib
import signal
import struct
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import tfmetrics as tfm
from tests.report.helpers import ListWriter, report_of
from tests.trackers.awkward import KEYS
from tests.training.test_seeds import two_reports_of_two_seeds
from tfmetrics.analysis import load

wandb = pytest.importorskip("wandb")

BLOCK, HEADER = 32768, struct.Struct("<IHB")


@pytest.fixture
def start(tmp_path, monkeypatch):
    for name in ("WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    yield lambda: wandb.init(dir=tmp_path, mode="offline")
    wandb.teardown()


def records_of(run, kind):
    """Finishes the run, and reads its file."""
    folder = pathlib.Path(run.dir).parent
    run.finish()
    wandb.teardown()  # Older clients flush the file only when their service ends.
    return records_in(folder, kind)


def records_in(folder, kind):
    """A run's file is a LevelDB log of protocol buffers."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, position, pending, records = next(folder.glob("*.wandb")).read_bytes(), 7, b"", []
    while position < len(data):
        _, length, part = HEADER.unpack_from(data, position)
        position += HEADER.size + length
        pending += data[position - length : position]
        if part in (1, 4):  # A whole record, or the last part of one.
            records.append(Record.FromString(pending))
            pending = b""
        if -position % BLOCK < HEADER.size:
            position += -position % BLOCK
    return [getattr(record, kind) for record in records if record.HasField(kind)]


def as_dict(items):
    return {item.key or "|".join(item.nested_key): json.loads(item.value_json) for item in items}


def rows_of(run):
    rows = (as_dict(history.item) for history in records_of(run, "history"))
    return [{key: value for key, value in row.items() if key[0] != "_"} for row in rows]


def points(rows, key, axis):
    return [(row[axis], row[key]) for row in rows if key in row]


@pytest.mark.parametrize("is_user_first", [False, True])
@pytest.mark.parametrize(("stride", "reports"), [(1, 1), (100, 3)])
def test_two_reporters_and_the_users_own_rows_keep_their_steps(
    start, is_user_first, stride, reports
):
    writer, run = tfm.WandbWriter(), start()
    with tfm.StatsReporter("train", [writer]) as train, tfm.StatsReporter("eval", [writer]) as test:
        for index in range(5):
            if is_user_first:
                run.log({"mine": index}, step=index * stride)
            for step in range(index * reports, (index + 1) * reports):
                train.add_stat("loss", [step, step + 1])
                train.write_stats(2**40 + step)
            test.add_stat("loss", math.inf)
            test.write_stats(index)
            if not is_user_first:
                run.log({"mine": index}, step=index * stride + reports - 1)
    rows = rows_of(run)
    assert [row["mine"] for row in rows if "mine" in row] == list(range(5))
    assert points(rows, "eval/loss", "eval_step") == [(index, math.inf) for index in range(5)]
    expected = [(2**40 + step, step + 0.5) for step in range(5 * reports)]
    assert points(rows, "train/loss", "train_step") == expected


def test_a_later_writer_overwrites_no_row(start):
    run = start()
    for step in (1, 2):
        tfm.WandbWriter().write(report_of(step, {"loss": step}))
    assert points(rows_of(run), "train/loss", "train_step") == [(1, 1), (2, 2)]


def test_failed_reports_are_sent_again_in_order(start, monkeypatch, absl_log):
    run = start()
    writer = tfm.WandbWriter(run)
    for step in range(4):
        with monkeypatch.context() as patch:
            if step in (1, 2):
                patch.setattr(type(run), "log", lambda *_, **__: 1 / 0)
            writer.write(report_of(step, {"loss": step}))
    assert points(rows_of(run), "train/loss", "train_step") == [(step, step) for step in range(4)]
    assert len(absl_log()) == 1


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_an_exported_history_loads_at_our_steps(start, tmp_path, suffix):
    run, writer = start(), tfm.WandbWriter()
    for step in (100, 200, 300):
        writer.write(report_of(step, {"loss": 1}))
        writer.write(report_of(step // 100, {"loss": 3}, category="eval"))
        run.log({"mine": 4}, step=step)
    writer.resume("train", 100)
    writer.write(report_of(250, {"loss": 2}))
    history = pd.DataFrame(as_dict(history.item) for history in records_of(run, "history"))
    history.to_csv(tmp_path / "history.csv")
    history.to_json(tmp_path / "history.jsonl", orient="records", lines=True)
    loaded = load(tmp_path / f"history.{suffix}")
    for key, steps, values in [
        ("train/loss", [100, 250], [1, 2]),
        ("eval/loss", [1, 2, 3], [3, 3, 3]),
        ("mine", [100, 200, 300], [4, 4, 4]),
    ]:
        assert (loaded[key].axes["steps"].tolist(), loaded[key].values.tolist()) == (steps, values)


def test_each_key_is_plotted_against_its_step_in_every_run(start):
    writer = tfm.WandbWriter()
    for _ in range(2):
        run = start()
        for step in (1, 2):
            writer.write(report_of(step, {"loss": 1}))
        defined = [(metric.name, metric.step_metric) for metric in records_of(run, "metric")]
        assert [pair for pair in defined if pair[1]] == [("train/loss", "train_step")]


def test_a_histogram_keeps_its_buckets(start):
    run, values = start(), np.random.default_rng(0).normal(size=1000)
    stats = {"x": [*values, math.nan], "same": [3, 3]}
    summaries = {k: tfm.StatsSummary.of(v, tfm.Aggregation.HISTOGRAM) for k, v in stats.items()}
    tfm.WandbWriter(run).write(report_of(1, summaries))
    [row] = rows_of(run)
    assert (row["train/x|_type"], row["train/x/non_finite"]) == ("histogram", 1)
    assert row["train/x|values"] == np.histogram(values, row["train/x|bins"])[0].tolist()
    assert (row["train/same|values"], row["train/same|bins"]) == ([2], [3, 3])


def test_awkward_keys_stay_apart(start, absl_log):
    run = start()
    writer = tfm.WandbWriter(run)
    writer.write(report_of(1, {key: index for index, key in enumerate(KEYS)}))
    writer.write(report_of(2, {"b": -1}, category="train/a"))
    [row] = rows_of(run)
    del row["train_step"], row["train/a_step"]
    assert sorted(row.values()) == list(range(-1, len(KEYS)))
    assert row["train/a[0]"] == 0
    assert absl_log() == []


def test_properties_become_config_and_may_change(start):
    run = start()
    with tfm.StatsReporter("train", [tfm.WandbWriter(run)]) as reporter:
        for rate in (0.1, 0.2):
            reporter.add_property("args", argparse.Namespace(rate=rate, sizes=np.array([2, 3])))
    tfm.WandbWriter(run).write_property("train", "token", "hunter2")
    last = as_dict(item for config in records_of(run, "config") for item in config.update)
    assert last["train/args"] == {"rate": 0.2, "sizes": [2, 3]}
    assert last["train/token"] == "***"


def test_a_resumed_run_repeats_steps_after_a_marker(start):
    run = start()
    writer = tfm.WandbWriter(run)
    writer.resume("train", 0)
    writer.write(report_of(20, {"loss": 1}))
    writer.resume("train", 10)
    writer.write(report_of(15, {"loss": 2}))
    assert rows_of(run) == [
        {"train_step": 20, "train/loss": 1},
        {"train_step": 10, "train_resumed_from": 10},
        {"train_step": 15, "train/loss": 2},
    ]


@pytest.mark.parametrize("is_given", [False, True])
def test_a_missing_or_finished_run_is_one_warning(start, absl_log, is_given):
    run, other = start(), ListWriter()
    run.finish()
    with tfm.StatsReporter(
        "train", [tfm.WandbWriter(run if is_given else None), other]
    ) as reporter:
        for step in range(3):
            reporter.add_stat("loss", 1)
            reporter.write_stats(step)
    assert len(other.reports) == 3
    warning, error = absl_log()
    assert error == "3 reports or properties could not be sent to W&B."
    assert ("finished" if is_given else "Call wandb.init") in warning


def test_a_run_must_be_a_run():
    with pytest.raises(ValueError, match=r"what wandb\.init returned"):
        tfm.WandbWriter("my-project")


PREEMPTED = """
import signal, wandb, tfmetrics as tfm

with wandb.init(mode="offline"), tfm.StatsReporter("train", [tfm.WandbWriter()]) as reporter:
    with tfm.CallbackManager([tfm.ReportCallback(reporter, tfm.Schedule(steps=20))]) as loop:
        while loop.begin_iteration():
            if loop.state.step == 40:
                signal.raise_signal(signal.SIGTERM)
            loop.end_iteration(10, 0)
"""


def test_sigterm_loses_no_report(start, tmp_path):
    process = subprocess.run([sys.executable, "-c", PREEMPTED], cwd=tmp_path, timeout=300)
    assert process.returncode == 128 + signal.SIGTERM
    rows = records_in(next(tmp_path.glob("wandb/offline-run-*")), "history")
    assert [as_dict(row.item)["train_step"] for row in rows] == [20, 40, 50]


@pytest.mark.parametrize("key", ["x" * 230, "é" * 150, "x" * 300 + "/y"])
def test_an_image_with_a_long_key_is_logged_with_its_report(start, key):
    run = start()
    with tfm.StatsReporter("train", [tfm.WandbWriter(run)]) as reporter:
        reporter.add_image(key, np.zeros((16, 16)))
        reporter.add_stat("loss", 2)
        reporter.write_stats(7)
    [row] = [as_dict(record.item) for record in records_of(run, "history")]
    assert row["train/loss"] == 2
    assert [value for name, value in row.items() if name.endswith("|width")] == [16]


def test_images_and_videos_are_logged(start):
    run, frames = start(), np.zeros((3, 16, 16, 3), np.uint8)
    folder = pathlib.Path(run.dir)
    with tfm.StatsReporter("train", [tfm.WandbWriter(run)]) as reporter:
        reporter.add_image("map", frames[0])
        reporter.add_video("agent", frames)
        reporter.write_stats(7)
    [row] = [as_dict(record.item) for record in records_of(run, "history")]
    assert (row["train_step"], row["train/map|width"]) == (7, 16)
    assert (folder / row["train/map|path"]).read_bytes().startswith(b"\x89PNG")
    assert (folder / row["train/agent|path"]).read_bytes()[4:8] == b"ftyp"


def test_a_run_of_many_seeds_shows_the_mean_and_the_spread(start, tmp_path):
    run = start()
    expected = two_reports_of_two_seeds(tmp_path / "run", [tfm.WandbWriter()])
    rows = rows_of(run)
    assert {key: points(rows, f"train/{key}", "train_step") for key in expected} == expected
