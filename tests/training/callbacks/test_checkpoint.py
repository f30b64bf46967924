import errno
import fcntl
import itertools
import os
import pathlib
import shutil
from math import nan

import numpy as np
import pytest
import tensorflow as tf

import tfmetrics as tfm
from tests.oracle import feed
from tests.report.helpers import read_csv
from tests.training.callbacks.helpers import (
    EVERY_STEP,
    NEVER,
    Crash,
    Scores,
    reporter_and_reports,
    run,
)


def train(folder, scores, every=EVERY_STEP, **options):
    """Runs up to `len(scores)` iterations. Returns those it ran, counted from 1, and the best."""
    weight, ran = tf.Variable(0), []
    options = {"best_key": "score", **options}
    saver = tfm.CheckpointCallback(folder, {"weight": weight}, every, **options)
    run([Scores(scores), saver], len(scores), lambda _: ran.append(int(weight.assign_add(1))))
    return ran, [(weight_in(path), score) for path, score in saver.best]


def weight_in(prefix):
    return int(tf.train.load_variable(str(prefix), "weight/.ATTRIBUTES/VARIABLE_VALUE"))


def weights_in(folder):
    """Of the checkpoints on disk, which must have left no other files."""
    indices = list(folder.glob("*.index"))
    assert len(list(folder.glob("ckpt-*"))) == 2 * len(indices)
    return sorted(weight_in(index.with_suffix("")) for index in indices)


def cut_short(folder, pattern):
    for path in folder.glob(pattern):
        path.write_bytes(path.read_bytes()[:-9])


def test_keeps_the_last_ones_and_saves_at_the_end(tmp_path):
    train(tmp_path, [None] * 7, tfm.Schedule(steps=20), keep_last=3, best_key=None)
    assert weights_in(tmp_path) == [4, 6, 7]
    assert weight_in(tf.train.latest_checkpoint(tmp_path)) == 7
    assert train(tmp_path, [None] * 7, best_key=None) == ([], [])
    assert weights_in(tmp_path) == [4, 6, 7]
    train(tmp_path, [None] * 9, tfm.Schedule(steps=20), keep_last=3, best_key=None)
    assert weights_in(tmp_path) == [7, 8, 9]


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize(
    ("mode", "best"), [("max", [(4, -1), (6, -1)]), ("min", [(5, -7), (2, -3)])]
)
def test_keeps_the_best(mode, best, restarts, tmp_path):
    scores = [nan, -3, None, -1, -7, -1, nan, -1, -3]
    for limit in range(1 if restarts else len(scores), len(scores) + 1):
        _, found = train(tmp_path, scores[:limit], NEVER, mode=mode, keep_best=2, keep_last=1)
    assert found == best
    assert weights_in(tmp_path / "best") == sorted(weight for weight, _ in best)
    assert weight_in(tf.train.latest_checkpoint(tmp_path / "best")) == best[0][0]


def test_an_empty_metric_is_never_best(tmp_path):
    metrics = tfm.MetricSet([tfm.AverageReturnMetric()])
    reporter, _ = reporter_and_reports(metrics)
    saver = tfm.CheckpointCallback(tmp_path, {}, EVERY_STEP, best_key="AverageReturn")
    rows = ["FM:-1", "ML:-2"]
    run([tfm.ReportCallback(reporter, EVERY_STEP), saver], 2, lambda i: len(feed(metrics, rows[i])))
    assert [score for _, score in saver.best] == [-3]


def test_a_resumed_run_has_its_counts_metrics_and_schedules(tmp_path):
    def attempt(crash_at):
        def work(iteration):
            if iteration == crash_at:
                raise Crash
            feed(metrics, f"{['FM', 'ML'][iteration % 2]}:{iteration}")

        metrics = tfm.MetricSet([tfm.AverageReturnMetric()])
        saver = tfm.CheckpointCallback(tmp_path, {"metrics": metrics}, tfm.Schedule(steps=30))
        return run(
            [tfm.ReportCallback(reporter, tfm.Schedule(episodes=4)), saver], 6, work
        ), metrics

    reporter, reports = reporter_and_reports()
    with pytest.raises(Crash):
        attempt(crash_at=3)
    state, metrics = attempt(crash_at=None)
    assert (state.step, state.episodes, state.iterations) == (60, 6, 6)
    assert metrics.results()["AverageReturn"] == np.mean([0 + 1, 2 + 3, 4 + 5])
    attempt(crash_at=None)
    assert [report.step for report in reports] == [40, 60]


def test_a_crash_at_any_file_operation_loses_no_better_checkpoint(tmp_path, monkeypatch, absl_log):
    def crashing(function):
        def wrapper(*arguments, **options):
            if next(calls) == crash_at:
                raise Crash
            return function(*arguments, **options)

        return wrapper

    train(tmp_path / "start", [1], keep_last=1)
    operations = [(shutil, "copyfile"), (shutil, "rmtree")]
    operations += [(pathlib.Path, name) for name in ("mkdir", "unlink", "replace")]
    for crash_at in itertools.count():
        folder, calls = (
            shutil.copytree(tmp_path / "start", tmp_path / str(crash_at)),
            itertools.count(),
        )
        try:
            with monkeypatch.context() as patch:
                for owner, name in operations:
                    patch.setattr(owner, name, crashing(getattr(owner, name)))
                train(folder, [1, 2], keep_last=1)
            break
        except Crash:
            assert train(folder, [1, 2, 0], keep_last=1)[1] == [(2, 2)]
            assert (weights_in(folder), weights_in(folder / "best")) == ([3], [2])
    assert crash_at > 10
    assert not any("damaged" in message for message in absl_log())


def test_a_first_save_that_was_cut_off_is_no_damage(tmp_path):
    (tmp_path / "ckpt-1_temp").mkdir()
    (tmp_path / "ckpt-1.index").touch()
    assert train(tmp_path, [None], best_key=None)[0] == [1]
    assert weights_in(tmp_path) == [1]


def test_no_flipped_byte_of_the_newest_checkpoint_gets_loaded(tmp_path):
    train(tmp_path / "start", [5, 4])
    rng = np.random.default_rng(0)
    for trial, name in enumerate(["ckpt-2.index", "ckpt-2.data-00000-of-00001"] * 8):
        path = shutil.copytree(tmp_path / "start", tmp_path / str(trial)) / name
        content = bytearray(path.read_bytes())
        content[rng.integers(len(content) - 80)] ^= 0xFF  # An index ends in unused padding.
        path.write_bytes(content)
        assert train(path.parent, [5, 4]) == ([2], [(1, 5)])


@pytest.mark.parametrize("suffix", ["index", "data*"])
@pytest.mark.parametrize("is_deleted", [False, True])
def test_falls_back_from_a_damaged_newest_checkpoint(suffix, is_deleted, tmp_path, absl_log):
    train(tmp_path, [9, 1, 2])
    cut_short(tmp_path, f"ckpt-3.{suffix}")
    if is_deleted:
        next(tmp_path.glob(f"ckpt-3.{suffix}")).unlink()
    assert train(tmp_path, [9, 1, 2, 3]) == ([3, 4], [(1, 9)])
    (warning,) = (message for message in absl_log() if "is damaged" in message)
    assert "ckpt-3 is damaged" in warning
    assert warning.endswith("ckpt-2.")
    assert weights_in(tmp_path) == [2, 3, 4]
    assert list((tmp_path / "damaged").glob("*/ckpt-3.*"))


@pytest.mark.parametrize("place", [".", "best"])
def test_a_best_checkpoint_and_its_copy_stand_in_for_each_other(place, tmp_path):
    train(tmp_path, [1, 2])
    cut_short(tmp_path / place, "ckpt-2.data*")
    assert train(tmp_path, [1, 2, 0]) == ([3], [(2, 2)])


@pytest.mark.parametrize("content", [b"", b"\xff\x00", b'model_checkpoint_path: "ckpt-1"', None])
def test_a_damaged_state_file_is_rebuilt(content, tmp_path):
    train(tmp_path, [1, 3, 2])
    for path in (tmp_path / "checkpoint", tmp_path / "best" / "checkpoint"):
        path.unlink() if content is None else path.write_bytes(content)
    assert train(tmp_path, [1, 3, 2, 0]) == ([4], [(2, 3)])
    assert weights_in(tmp_path) == [2, 3, 4]
    assert weight_in(tf.train.latest_checkpoint(tmp_path / "best")) == 2


def test_a_run_does_not_start_afresh_when_all_is_damaged(tmp_path):
    train(tmp_path, [1, 2])
    cut_short(tmp_path, "**/*.data*")
    before = sorted(tmp_path.rglob("*"))
    with pytest.raises(ValueError, match=r"none is intact.*ckpt-2"):
        train(tmp_path, [1, 2, 3])
    assert sorted(tmp_path.rglob("*")) == before
    for path in tmp_path.rglob("ckpt-*"):
        path.unlink()
    with pytest.raises(ValueError, match="files are gone"):
        train(tmp_path, [1, 2, 3])


def test_a_second_run_in_the_folder_is_refused(tmp_path):
    with (
        tfm.CallbackManager([tfm.CheckpointCallback(tmp_path, {}, NEVER)]),
        pytest.raises(BlockingIOError, match="another run"),
    ):
        train(tmp_path, [1])
    assert train(tmp_path, [1])[0] == [1]


@pytest.mark.parametrize("name", ["hidden=[64,64]", "a*", "a?", "[", "a\\b"])
def test_wildcards_in_the_folder_are_plain_text(name, tmp_path):
    train(tmp_path / "ab", [1, 2, 3])
    neighbours = sorted((tmp_path / "ab").rglob("*"))
    assert train(tmp_path / name, [1, 5, 2], keep_last=1) == ([1, 2, 3], [(2, 5)])
    assert train(tmp_path / name, [1, 5, 2, 3], keep_last=1) == ([4], [(2, 5)])
    assert [path.name for path in (tmp_path / name).glob("*.index")] == ["ckpt-4.index"]
    assert sorted((tmp_path / "ab").rglob("*")) == neighbours


def test_a_checkpoint_is_synced_before_an_older_one_is_deleted(tmp_path, monkeypatch):
    synced, deleted, fsync, unlink = set(), [], os.fsync, pathlib.Path.unlink

    def note_sync(descriptor):
        fsync(descriptor)
        synced.add(os.fstat(descriptor).st_ino)

    def check_unlink(path, **options):
        if path.name.startswith("ckpt-1."):
            successors = list(path.parent.glob("ckpt-2.*"))
            assert len(successors) == 2
            assert {each.stat().st_ino for each in [*successors, path.parent]} <= synced
            deleted.append(path)
        unlink(path, **options)

    train(tmp_path, [1], keep_last=1)
    monkeypatch.setattr(os, "fsync", note_sync)
    monkeypatch.setattr(pathlib.Path, "unlink", check_unlink)
    train(tmp_path, [1, 2], keep_last=1)
    assert len(deleted) == 4


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_run_goes_on_where_files_cannot_be_locked(number, tmp_path, monkeypatch, absl_log):
    def refuse(*arguments):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(fcntl, "flock", refuse)
    with tfm.CallbackManager([tfm.CheckpointCallback(tmp_path / "live", {}, NEVER)]):
        shutil.copytree(tmp_path / "live", tmp_path / "killed")
    for step in (1, 2):
        with tfm.StatsReporter("train", [tfm.CsvWriter(tmp_path / "killed" / "a.csv")]) as reporter:
            reporter.write_stats(step)
        assert train(tmp_path / "killed", [None] * step, best_key=None)[0] == [step]
    assert [row[2] for row in read_csv(tmp_path / "killed" / "a.csv")] == ["step", "1", "2"]
    assert sum("killed has no locks" in message for message in absl_log()) == 1
