"""The logs beside checkpoints and evaluations, within one process."""

import os

import pytest
import tensorflow as tf

import tfmetrics as tfm
from tests.envs import Paying
from tests.report.helpers import as_others_read
from tests.training.callbacks.helpers import EVERY_STEP, NEVER, STATS_LOGS, history, run, writers_in
from tests.training.callbacks.restarts import Stage, collects

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def test_logs_are_synced_before_the_checkpoint_that_follows_them(tmp_path, monkeypatch):
    sizes = {}

    def note_sync(descriptor):
        status = os.fstat(descriptor)
        if not list(tmp_path.glob("ckpt/*.index")):
            sizes[status.st_ino] = status.st_size

    monkeypatch.setattr(os, "fsync", note_sync)
    with (
        tfm.StatsReporter("train", writers_in(tmp_path)) as reporter,
        tfm.EpisodeLog(tmp_path / "episodes.csv") as log,
    ):
        driver = tfm.Driver(Paying(1, 3), episode_log=log)
        saver = tfm.CheckpointCallback(tmp_path / "ckpt", {}, NEVER, logs=[log])
        run([tfm.ReportCallback(reporter, EVERY_STEP), saver], 2, lambda _: driver.run(10) and None)
    logs = [*tmp_path.glob("[re]*.*"), *tmp_path.glob("events/train/events*")]
    assert len(logs) == 4
    assert [sizes.get(log.stat().st_ino) for log in logs] == [log.stat().st_size for log in logs]


def test_a_stat_may_be_called_resumed_from(tmp_path):
    with tfm.StatsReporter("train", writers_in(tmp_path)) as reporter:
        for step in (1, 2, 3):
            reporter.set_stat("resumed_from", 0)
            reporter.write_stats(step)
            reporter.resume(min(step, 2))
    for name in STATS_LOGS:
        assert history(tmp_path / name, "resumed_from") == [(1, 0), (2, 0)]


@pytest.mark.parametrize(("resets", "expected"), [(True, 9), (False, 0)])
def test_a_restore_in_the_middle_of_a_recorded_episode_leaves_it_out(resets, expected, tmp_path):
    metrics = tfm.MetricSet([tfm.AverageEpisodeLengthMetric()])
    env, checkpoint = tfm.RecordMetrics(Paying(1, 9), metrics), tf.train.Checkpoint(m=metrics)
    env.reset()
    env.step(0)
    saved = checkpoint.save(tmp_path / "ckpt")
    env.step(0)
    checkpoint.restore(saved)
    if resets:
        env.reset()
    while not env.step(0)[2]:
        pass
    assert metrics.results() == {"AverageEpisodeLength": expected}


@pytest.mark.parametrize("new_drivers", [False, True])
@pytest.mark.parametrize("length", [2, 3])
def test_a_reset_of_the_metrics_costs_no_episodes(length, new_drivers, tmp_path):
    metrics, driver = tfm.MetricSet([tfm.EnvironmentSteps(), tfm.AverageReturnMetric()]), None
    with tfm.EpisodeLog(tmp_path / "episodes.csv") as log:
        for episodes in (2, 3):
            if new_drivers or not driver:
                driver = tfm.Driver(Paying(1, length), None, metrics, episode_log=log)
            driver.run(num_episodes=episodes)
            metrics.reset()
    assert history(tmp_path / "episodes.csv", "return") == [(length * n, 1) for n in range(1, 6)]


def test_a_log_that_no_checkpoint_was_handed_is_untouched(tmp_path):
    logs = [tfm.EpisodeLog(tmp_path / "episodes.csv") for _ in range(2)]
    for log, steps in zip(logs, [[1, 2, 3], [4]], strict=True):
        with log:
            log.write_episodes(steps, steps, steps, steps)
    before = (tmp_path / "episodes.csv").read_bytes()
    for iterations in (1, 2):
        run([tfm.CheckpointCallback(tmp_path / "ckpt", {}, NEVER)], iterations)
    assert (tmp_path / "episodes.csv").read_bytes() == before
    assert len(history(tmp_path / "episodes.csv", "return")) == 4


def test_the_log_of_another_run_in_the_process_is_left_alone(tmp_path):
    collects(5, crashes=True, inside="b")(stage := Stage(tmp_path, None))
    before = (tmp_path / "b" / "episodes.csv").read_bytes()
    with tfm.EpisodeLog(tmp_path / "b" / "episodes.csv") as log:
        waiting = tfm.Driver(Paying(1, 1), episode_log=log)
        for iterations in (4, 5):
            collects(iterations, crashes=True, inside="a")(stage)
        del waiting
    assert (tmp_path / "b" / "episodes.csv").read_bytes() == before


def test_a_resume_from_an_unknown_step_is_refused_until_the_log_is_handed(tmp_path):
    def program(number, iterations, hands):
        metrics = tfm.MetricSet([tfm.AverageReturnMetric()])
        with tfm.EpisodeLog(tmp_path / "episodes.csv") as log:
            driver = tfm.Driver(Paying(number, 10), None, metrics, episode_log=log)
            saver = tfm.CheckpointCallback(tmp_path, {"m": metrics}, NEVER, logs=[log] * hands)
            run([saver], iterations, lambda _: driver.run(10) and None)

    program(1, iterations=2, hands=False)
    with pytest.raises(ValueError, match=r"logs=\[log\]"):
        program(2, iterations=3, hands=False)
    program(3, iterations=3, hands=True)
    assert history(tmp_path / "episodes.csv", "return") == [(10, 1), (20, 1), (30, 3)]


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
