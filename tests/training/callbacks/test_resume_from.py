"""A run resumes from a checkpoint other than the newest, or meets another run in its folder."""

import contextlib
import errno
import fcntl
import os
import pathlib

import pytest
import tensorflow as tf

import tfmetrics as tfm
from tests.training.callbacks.helpers import EVERY_STEP, NEVER, Scores, run, writers_in
from tests.training.callbacks.test_checkpoint import weight_in, weights_in

SCORES = [1, 5, 2, 5, 0, 0]


def train(folder, number, iterations, **options):
    """Each iteration adds the digit `number` to the weight."""

    def work(iteration):
        weight.assign(10 * weight + number)
        reporter.set_stat("by", number)

    weight, options = tf.Variable(0), {"best_key": "score", "keep_last": 9, **options}
    with tfm.StatsReporter("train", writers_in(folder)) as reporter:
        saver = tfm.CheckpointCallback(folder / "ckpt", {"weight": weight}, EVERY_STEP, **options)
        run([Scores(SCORES), tfm.ReportCallback(reporter, EVERY_STEP), saver], iterations, work)
    return int(weight)


@pytest.mark.parametrize(
    ("path", "weight"), [("ckpt-1", 1222), ("ckpt-1.index", 1222), (".", 1112), ("best", 1122)]
)
def test_resuming_from_another_run_leaves_that_unchanged(path, weight, tmp_path):
    def contents():
        return {p: p.read_bytes() for p in (tmp_path / "a").rglob("*") if p.is_file()}

    train(tmp_path / "a", 1, 3)
    before = contents()
    assert train(tmp_path / "b", 2, 4, resume_from=f"{tmp_path}/a/ckpt/{path}") == weight
    assert contents() == before


@pytest.mark.parametrize(
    "where", ["best", "nowhere/ckpt-1", ".", "gs://b/c", pathlib.Path("gs://b")]
)
def test_a_missing_resume_from_is_refused_and_changes_nothing(where, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    train(tmp_path, 1, 2, best_key=None)
    with pytest.raises(ValueError, match=r"^resume_from"):
        train(tmp_path, 2, 3, resume_from=where, best_key=None)
    assert train(tmp_path, 3, 3, best_key=None) == 113


def test_logs_of_another_class_are_refused(tmp_path):
    with pytest.raises(ValueError, match="give its reporter"):
        tfm.CheckpointCallback(tmp_path, {}, NEVER, logs=[tfm.CsvWriter(tmp_path / "a.csv")])


@pytest.fixture
def _no_locks(monkeypatch):
    def refuse(*arguments):
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))

    monkeypatch.setattr(fcntl, "flock", refuse)


@contextlib.contextmanager
def running(folder, **others):
    """Yields a function that saves a weight, with that as its score."""

    def save(value):
        weight.assign(value)
        state.advance(1, 0)
        state.scores["score"] = value
        saver.on_iteration_end(state)

    weight, state = tf.Variable(0), tfm.RunState()
    trackables = {"weight": weight, **others}
    with tfm.CheckpointCallback(
        folder, trackables, EVERY_STEP, keep_last=2, best_key="score"
    ) as saver:
        saver.on_run_begin(state)
        yield save


@pytest.mark.usefixtures("_no_locks")
def test_without_locks_the_later_run_has_the_folder(tmp_path):
    with running(tmp_path) as first:
        first(1)
        with running(tmp_path) as second:
            for value in (20, 21):
                with pytest.raises(OSError, match="another run has taken it over"):
                    first(99)
                second(value)
    assert (weights_in(tmp_path), weights_in(tmp_path / "best")) == ([20, 21], [21])


class Interrupter(tf.train.experimental.PythonState):
    """Calls `action` in the middle of a save."""

    action = None

    def serialize(self):
        action, self.action = self.action, None
        return action() or "" if action else ""

    def deserialize(self, string_value):
        pass


@pytest.mark.usefixtures("_no_locks")
def test_without_locks_a_save_that_is_under_way_harms_no_other(tmp_path):
    def second_run():
        with running(tmp_path, other=Interrupter()) as second:
            second(20)
            second(21)

    interrupter = Interrupter()
    with running(tmp_path, other=interrupter) as first:
        first(1)
        interrupter.action = second_run
        with pytest.raises(OSError, match="another run has taken it over"):
            first(2)
    assert weights_in(tmp_path / "best") == [21]
    assert {20, 21} <= set(weights_in(tmp_path))
    assert weight_in(tf.train.latest_checkpoint(tmp_path)) == 21
    with running(tmp_path, other=Interrupter()) as third:
        third(22)
    assert weights_in(tmp_path) == [21, 22]
