"""The episodes of evaluations, in an episode log."""

import types

import pytest

import tfmetrics as tfm
from tests.callbacks.helpers import EVERY_30, Paying, attempt, history
from tests.report.helpers import as_others_read

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def episodes_in(path):
    found = as_others_read(path, "return")
    assert history(path, "return") == found
    return found


@pytest.mark.parametrize("reopens", [False, True])
@pytest.mark.parametrize("metrics", [None, [tfm.AverageReturnMetric()]])
def test_repeated_evaluations_keep_all_their_episodes(reopens, metrics, tmp_path):
    log, counter = tfm.EpisodeLog(tmp_path / "a.csv"), tfm.EnvironmentSteps()
    for number, length in [(1, 5), (2, 3), (3, 5)]:
        if reopens:
            log.close()
            log = tfm.EpisodeLog(log.path)
        env = Paying(number, length)
        tfm.evaluate(env, None, 2, metrics=metrics, observers=counter, episode_log=log)
    log.close()
    assert episodes_in(log.path) == [(5, 1), (10, 1), (13, 2), (16, 2), (21, 3), (26, 3)]
    assert not (tmp_path / "earlier").exists()


def train(folder, number, iterations, every=20, crashes=False, checkpoints="ckpt"):
    with tfm.EpisodeLog(folder / "a.csv") as log, tfm.StatsReporter("train", []) as reporter:
        env, schedule = Paying(number, 50), tfm.Schedule(steps=every)
        callbacks = [tfm.EvaluationCallback(reporter, env, None, 2, schedule, episode_log=log)]
        if checkpoints:
            callbacks.append(tfm.CheckpointCallback(folder / checkpoints, {}, EVERY_30))
        attempt(callbacks, iterations, lambda _: None, crashes)
    found = episodes_in(log.path)
    assert found[::2] == found[1::2]
    return found[::2]


def test_a_callbacks_rows_have_the_runs_step_and_go_back_with_it(tmp_path):
    assert train(tmp_path, 1, iterations=5, crashes=True) == [(20, 1), (40, 1)]
    assert train(tmp_path, 2, iterations=3) == [(20, 1)]
    assert train(tmp_path, 3, iterations=8, crashes=True) == [(20, 1), (40, 3), (60, 3), (80, 3)]
    assert train(tmp_path, 4, iterations=9, every=90) == [(20, 1), (40, 3), (60, 3), (90, 4)]


@pytest.mark.parametrize("checkpoints", [None, "misspelt"])
def test_a_fresh_run_replaces_them_and_a_resume_brings_them_back(checkpoints, tmp_path):
    before = train(tmp_path, 1, iterations=4)
    assert train(tmp_path, 2, iterations=3, every=30, checkpoints=checkpoints) == [(30, 2)]
    assert train(tmp_path, 3, iterations=6) == [*before, (60, 3)]


def test_a_fresh_run_replaces_the_rows_at_step_0_too(tmp_path):
    with tfm.EpisodeLog(tmp_path / "a.csv") as log:
        log.write_episodes([0, 9], [0, 0], [1, 1], [1, 1])
    assert train(tmp_path, 2, iterations=2) == [(20, 2)]
    assert episodes_in(tmp_path / "earlier" / "a.1.csv") == [(0, 1), (9, 1)]


def test_a_users_own_log_gets_four_arrays():
    steps = []
    log = types.SimpleNamespace(write_episodes=lambda at, _, __, ___: steps.extend(at))
    reporter = tfm.StatsReporter("train", [])
    callback = tfm.EvaluationCallback(reporter, Paying(1, 4), None, 2, EVERY_30, episode_log=log)
    attempt([callback], 3, lambda _: None, crashes=False)
    tfm.evaluate(Paying(1, 4), None, 2, episode_log=log)
    assert steps == [30, 30, 4, 8]
