"""Which checkpoints are kept, and what only the newest holds."""

import numpy as np
import pytest
import tensorflow as tf

import tfmetrics as tfm
from tests.training.callbacks.agent import Replay
from tests.training.callbacks.test_python_state import module
from tests.training.helpers import Crash
from tests.training.saving import steps_in, train


def test_keep_every_saves_and_keeps_for_good(tmp_path):
    train(tmp_path, {}, 6, keep_last=1, keep_every=12)
    assert steps_in(tmp_path) == [15, 25, 30]
    train(tmp_path, {}, 9, keep_last=2, save_every=5)
    assert steps_in(tmp_path) == [15, 25, 40, 45]


def off_policy(folder, iterations, scores, crash_at=None, newest_only=("replay",), **options):
    agent = module(replay=Replay(50_000), weight=tf.Variable(0))
    more = tf.Variable(np.zeros(75_000))
    save = {"agent": agent, "replay": agent.replay, "more": more}

    def work(iteration):
        if iteration == crash_at:
            raise Crash
        agent.replay.add(1), agent.weight.assign_add(1), more.assign_add(np.ones(75_000))

    names = [*newest_only, "more"] if newest_only else []
    run = train(folder, save, iterations, work, scores, newest_only=names, **options)
    return run, agent, (int(agent.weight), agent.replay.cursor, int(more[0]))


def large_files(folder):
    return [path for path in folder.rglob("ckpt*") if path.stat().st_size > 100_000]


def test_what_is_newest_only_is_on_the_disk_once(tmp_path):
    scores = [1, 2, 9, 3, 4, 5]
    off_policy(tmp_path, 4, scores, save_every=5)
    run, agent, counts = off_policy(tmp_path, 6, scores, save_every=5)
    assert counts == (6, 6, 6)
    [path] = large_files(tmp_path)
    assert path.stat().st_size < 1_250_000
    run.load_best()
    assert (int(agent.weight), agent.replay.cursor) == (3, 6)


def test_a_new_best_lacks_newest_only_and_a_resume_has_all_of_one_moment(tmp_path):
    scores = [1, 2, 3, 4, 9, 5]
    with pytest.raises(Crash):
        off_policy(tmp_path, 6, scores, crash_at=5, save_every=15)
    replay = Replay(50_000)
    assert tfm.restore(tmp_path, {"replay": replay}) == 15
    assert (replay.cursor, tfm.restore(tmp_path, {}, "best")) == (3, 25)
    with pytest.raises(ValueError, match=r"no longer has \['replay'\]"):
        tfm.restore(tmp_path, {"replay": replay}, "best")
    run, _, counts = off_policy(tmp_path, 6, scores, save_every=15)
    assert (counts, run.best[0][1]) == ((6, 6, 6), 9)


def test_newest_only_may_be_given_or_left_out_at_a_resume(tmp_path):
    for iterations, names in [(1, ()), (2, ("replay",)), (3, ())]:
        assert off_policy(tmp_path, iterations, None, newest_only=names)[2] == (iterations,) * 3


def test_an_older_checkpoint_resumes_without_newest_only(tmp_path, absl_log):
    off_policy(tmp_path, 3, [9, 1, 1])
    assert off_policy(tmp_path, 2, [9, 1], resume_from="best")[2] == (2, 1, 1)
    assert any("no longer has replay, more" in line for line in absl_log())


@pytest.mark.parametrize(
    "options", [{"newest_only": ["b"]}, {"keep_every": 0}, {"keep_last": 0}, {"newest_only": 1}]
)
def test_bad_arguments_are_refused(options, tmp_path):
    with pytest.raises(ValueError, match=f"^{next(iter(options))} must"):
        tfm.Run(tmp_path, save={"a": np.zeros(1)}, **options)
