"""A run resumes from a checkpoint other than the newest, or meets another run in its folder."""

import contextlib
import errno
import fcntl
import os
import pathlib

import pytest
import tensorflow as tf

import tfmetrics as tfm
from tests.callbacks.helpers import EVERY_STEP, NEVER, Scores, assert_history, run, writers_in
from tests.callbacks.test_checkpoint import weight_in, weights_in

SCORES = [1, 5, 2, 5, 0, 0]


def train(folder, number, iterations, crashes_at=None, **options):
    """Each iteration adds the digit `number` to the weight."""

    def work(iteration):
        if iteration == crashes_at:
            raise RuntimeError
        weight.assign(10 * weight + number)
        reporter.set_stat("by", number)

    weight, options = tf.Variable(0), {"best_key": "score", "keep_last": 9, **options}
    with tfm.StatsReporter("train", writers_in(folder)) as reporter:
        saver = tfm.CheckpointCallback(folder / "ckpt", {"weight": weight}, EVERY_STEP, **options)
        run([Scores(SCORES), tfm.ReportCallback(reporter, EVERY_STEP), saver], iterations, work)
    return int(weight)


def test_from_the_best_and_back_to_the_branch_that_it_left(tmp_path):
    assert train(tmp_path, 1, 4) == 1111
    assert train(tmp_path, 2, 3, resume_from="best") == 112
    assert train(tmp_path, 3, 4) == 1123
    assert_history(tmp_path, [(10, 1), (20, 1), (30, 2), (40, 3)])
    assert train(tmp_path, 4, 5, resume_from=tmp_path / "ckpt" / "ckpt-4") == 11114
    assert_history(tmp_path, [(10, 1), (20, 1), (30, 1), (40, 1), (50, 4)])


@pytest.mark.parametrize("source", ["best", "ckpt/ckpt-2", "other/ckpt"])
def test_a_restart_with_the_same_resume_from_loses_no_work(source, tmp_path):
    train(tmp_path, 1, 4)
    train(tmp_path / "other", 1, 2)
    resume_from = source if source == "best" else tmp_path / source
    with pytest.raises(RuntimeError):
        train(tmp_path, 2, 5, crashes_at=3, resume_from=resume_from)
    assert train(tmp_path, 3, 5, resume_from=resume_from) == 11233
    # After its end, a run goes back to the best again, but not to a path.
    weight = train(tmp_path, 4, 6, resume_from=resume_from)
    assert weight == (114444 if source == "best" else 112334)


@pytest.mark.parametrize(("mode", "weight"), [("max", 112), ("min", 122)])
def test_the_best_needs_no_key_of_its_own(mode, weight, tmp_path):
    train(tmp_path, 1, 4, mode=mode, keep_last=1)
    assert train(tmp_path, 2, 3, resume_from="best", best_key=None) == weight


@pytest.mark.parametrize(
    ("path", "weight"), [("ckpt-1", 1222), ("ckpt-1.index", 1222), (".", 1112), ("best", 1122)]
)
def test_from_another_run_which_stays_as_it_is(path, weight, tmp_path):
    def contents():
        return {p: p.read_bytes() for p in (tmp_path / "a").rglob("*") if p.is_file()}

    train(tmp_path / "a", 1, 3)
    before = contents()
    assert train(tmp_path / "b", 2, 4, resume_from=f"{tmp_path}/a/ckpt/{path}") == weight
    assert contents() == before


def test_another_runs_checkpoint_is_not_spliced_onto_the_rows_that_were_here(tmp_path):
    train(tmp_path / "a", 1, 2)
    train(tmp_path / "b", 3, 4)
    train(tmp_path / "b", 2, 4, resume_from=tmp_path / "a" / "ckpt")
    assert_history(tmp_path / "b", [(30, 2), (40, 2)])


def test_a_checkpoint_from_another_folder_keeps_the_rows_that_led_to_it(tmp_path):
    train(tmp_path, 1, 2)
    (tmp_path / "ckpt").rename(tmp_path / "first")
    train(tmp_path, 2, 3, resume_from=tmp_path / "first")
    assert_history(tmp_path, [(10, 1), (20, 1), (30, 2)])


@pytest.mark.parametrize(
    "where", ["best", "nowhere/ckpt-1", ".", "gs://b/c", pathlib.Path("gs://b")]
)
def test_what_is_not_there_is_refused_and_changes_nothing(where, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    train(tmp_path, 1, 2, best_key=None)
    with pytest.raises(ValueError, match=r"^resume_from"):
        train(tmp_path, 2, 3, resume_from=where, best_key=None)
    assert train(tmp_path, 3, 3, best_key=None) == 113


def test_logs_must_be_logs(tmp_path):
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
