"""A save that the disk refuses is tried again."""

import errno

import pytest
import tensorflow as tf

from tests.training.saving import steps_in, train
from tfmetrics.training.checkpoints import callback


@pytest.fixture
def refusals(monkeypatch):
    """A list, of which each write of a checkpoint takes an item. If that is true, it fails."""
    plan, write = [], tf.train.Checkpoint.write

    def write_or_fail(*arguments):
        if plan and plan.pop(0):
            raise tf.errors.ResourceExhaustedError(None, None, "No space left on device")
        return write(*arguments)

    monkeypatch.setattr(tf.train.Checkpoint, "write", write_or_fail)
    monkeypatch.setattr(callback, "URGENT_WAITS_SECONDS", (0, 0, 0))
    return plan


def test_the_last_save_is_tried_again(refusals, tmp_path):
    refusals += [True, True]
    train(tmp_path, {}, 2)
    assert steps_in(tmp_path) == [10]
    assert len(list(tmp_path.glob("checkpoints/ckpt*"))) == 2


def test_a_failed_save_is_retried_in_the_next_iteration_or_for_a_best_at_once(
    refusals, tmp_path, absl_log
):
    refusals += [True, False, True]
    run = train(tmp_path, {}, 4, scores=[9, 1, 1, 1], keep_every=10)
    assert (steps_in(tmp_path), run.best[0][1]) == ([5, 15, 20], 9)
    assert sum("will be tried again" in line for line in absl_log()) == 1


@pytest.mark.parametrize("iterations", [3, 10**9])
def test_a_failure_that_lasts_ends_the_run(iterations, refusals, tmp_path, monkeypatch):
    monkeypatch.setattr(callback, "FAILING_SECONDS", 0.2)
    refusals += [False] + [True] * 999
    with pytest.raises(OSError, match="No space") as error:
        train(tmp_path, {}, iterations, save_every=5)
    assert (error.value.errno, steps_in(tmp_path)) == (errno.ENOSPC, [5])
