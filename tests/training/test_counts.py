"""A run's step is what its metrics were fed, whatever else is done to them."""

import threading

import numpy as np
import pandas as pd
import tensorflow as tf

import tfmetrics as tfm
from tests.envs import Corridor
from tests.oracle import feed
from tests.training.helpers import episodes, play, series


def test_a_drain_takes_no_step_away(tmp_path):
    with tfm.Run(tmp_path, 6) as run:
        for _ in run:
            feed(run.metrics, "FL:1")
            run.reporter.drain()
    assert run.step == 6


def test_a_reset_in_a_graph_takes_no_step_away(tmp_path):
    with tfm.Run(tmp_path, 12) as run:
        reset, iterations = tf.function(run.metrics.reset), 0
        for _ in run:
            feed(run.metrics, "FM ML:1 FM")
            reset()
            iterations += 1
    assert (run.step, iterations) == (12, 4)


def test_steps_merged_by_another_thread_survive_a_resume(tmp_path):
    def snapshot():
        kinds = [tfm.AverageReturnMetric, tfm.AverageEpisodeLengthMetric]
        metrics = [tfm.EnvironmentSteps(), tfm.NumberOfEpisodes()]
        metrics = tfm.MetricSet(metrics + [kind(buffer_size="report") for kind in kinds])
        actor = tfm.StatsReporter("actor", writers=[], metrics=metrics)
        feed(metrics, "FM ML:1 FL:1")
        return actor.drain()

    class MergesBeforeEachSave(tfm.Callback):
        def on_iteration_end(self, *_):
            thread = threading.Thread(target=run.reporter.merge, args=[snapshot()])
            thread.start()
            thread.join()

    for num_steps in (10, 40):
        callbacks = [MergesBeforeEachSave()]
        with tfm.Run(tmp_path, num_steps, save={}, save_every=5, callbacks=callbacks) as run:
            for _ in run:
                run.reporter.merge(snapshot())
            # Only the last merge has come since the last iteration ended.
            assert run.metrics["EnvironmentSteps"].result() - run.step == 3


def test_dropped_episodes_are_counted_across_a_resume(tmp_path):
    for num_steps in (6, 12):
        with tfm.Run(tmp_path, num_steps, report_every=6) as run:
            env = run.record(Corridor())
            for _ in run:
                env.reset()
                env.step(1)
                env.step(1)
                env.reset()
    # A reset counts with the step after it, so the last one of each start does not.
    assert series(tmp_path, "DroppedEpisodes") == [(6, 2), (12, 4)]


def test_the_episode_log_has_every_episode_of_a_long_rollout(tmp_path):
    rng = np.random.default_rng(0)
    rewards, done = rng.integers(0, 9, (400, 50)).astype(np.float32), rng.random((400, 50)) < 0.4
    done[-1] = True
    with tfm.Run(tmp_path, rewards.size + 5) as run:
        recorder, env = tfm.Recorder(run.metrics, "same_step"), run.record(Corridor())
        for step in run:
            play(env) if step else recorder.rollout(rewards, done, done & False)
    rows = pd.read_csv(tmp_path / "episodes.csv")
    assert len(rows) == done.sum() + 1
    assert rows["return"].sum() == rewards.sum() + 5
    assert rows["length"].sum() == rewards.size + 5


def test_an_evaluation_remembers_over_a_resume_that_successes_are_marked(tmp_path):
    class MarksOnlySuccess(Corridor):
        def step(self, action):
            return *super().step(action)[:4], {"is_success": True} if action else {}

    for num_steps, action in [(5, 1), (10, 0)]:
        with tfm.Run(tmp_path, num_steps, save={}, report_every=5) as run:
            env, metrics = run.record(Corridor()), [tfm.SuccessRateMetric()]
            run.evaluate_every(5, MarksOnlySuccess(), lambda _, a=action: a, 2, metrics=metrics)
            for _ in run:
                play(env)
    assert series(tmp_path, "eval/SuccessRate")[-2:] == [(5, 1), (10, 0)]


def test_a_log_beside_a_lone_counter_has_the_first_episode_after_a_restore(tmp_path):
    counter, log = tfm.EnvironmentSteps(), tfm.EpisodeLog(tmp_path / "episodes.csv")
    driver = tfm.Driver(Corridor(), lambda _: 1, [counter], episode_log=log)
    checkpoint = tf.train.Checkpoint(counter=counter)
    path = checkpoint.save(tmp_path / "checkpoint")
    driver.run(num_steps=2)
    checkpoint.restore(path)
    driver.run(num_steps=10)
    assert episodes(tmp_path) == [(5, 5), (10, 5)]
