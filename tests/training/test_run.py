import argparse
import json
import math

import gin
import numpy as np
import pytest
import tensorflow as tf

import tfmetrics as tfm
from tests.envs import Corridor
from tests.report.helpers import ListWriter, read_events
from tests.training.helpers import Crash, assert_is_whole, episodes, play, series, train
from tfmetrics.analysis import load

FIRST, MID, LAST = 0, 1, 2


def test_a_run_needs_only_its_folder(tmp_path, absl_log):
    with tfm.Run(tmp_path, num_steps=10) as run:
        env = run.record(Corridor())
        for step in run:
            play(env, action=1 + step // 5)
            run.log({"a/b": step}, loss={"actor": [1, 3]})
    expected = {"EnvironmentSteps": 10, "NumberOfEpisodes": 2, "AverageReturn": 7.5}
    expected |= {"AverageEpisodeLength": 5, "loss/actor": 2, "a/b": 2.5}
    for key, value in expected.items():
        assert series(tmp_path, key) == [(10, value)]
    [(_, speed)], [(_, seconds)] = (
        series(tmp_path, f"time/{k}") for k in ("steps_per_second", "seconds")
    )
    assert speed == pytest.approx(10 / seconds)
    assert episodes(tmp_path) == [(5, 5), (10, 10)]
    assert read_events(tmp_path / "tensorboard" / "train")["Metrics/AverageReturn"] == [(10, 7.5)]
    assert any("mean return 7.5" in line for line in absl_log())
    assert load(tmp_path)["AverageReturn"].values.tolist() == [7.5]
    assert tf.train.latest_checkpoint(tmp_path / "checkpoints")
    assert (run.step, run.best) == (10, [])


@pytest.mark.parametrize("crash_at", [0, 5, 10, 15])
def test_a_run_resumes_exactly(tmp_path, crash_at):
    with pytest.raises(Crash):
        train(tmp_path, crash_at=crash_at)
    assert train(tmp_path)[1] == 4
    assert_is_whole(tmp_path, 20)


def test_a_finished_run_stays_as_it_is_until_it_gets_more_steps(tmp_path):
    train(tmp_path)
    assert train(tmp_path)[1] == 4
    assert_is_whole(tmp_path, 20)
    assert train(tmp_path, 30)[1] == 6
    assert_is_whole(tmp_path, 30)


def test_steps_before_the_loop_count_unless_it_resumes(tmp_path):
    for start, limit in [(0, 15), (15, 20)]:
        with tfm.Run(tmp_path, limit, report_every=5) as run:
            assert run.step == start
            play(env := run.record(Corridor()), action=9)
            for _ in run:
                play(env)
    assert episodes(tmp_path) == [(5, 45), (10, 5), (15, 5), (20, 5)]
    assert series(tmp_path, "EnvironmentSteps") == [(10, 10), (15, 15), (20, 20)]
    assert not (tmp_path / "earlier").exists()


def test_a_break_ends_its_iteration_and_a_second_loop_goes_on(tmp_path):
    with tfm.Run(tmp_path, report_every=5) as run:
        env = run.record(Corridor())
        for last in (5, 15):
            for step in run:
                play(env)
                if step == last:
                    break
    assert [step for step, _ in series(tmp_path, "AverageReturn")] == [5, 10, 15, 20]
    with tfm.Run(tmp_path) as run:
        assert run.step == 20


def block():
    """`[2, 1]` rows, one episode that returns 3."""
    column = np.array([[FIRST], [MID], [LAST]], np.int32)
    return tfm.Trajectory(
        column[:-1], (), (), (), column[1:], np.float32([[1], [2]]), np.ones((2, 1))
    )


def by_steps(metrics):
    for step in range(2):
        metrics(tf.nest.map_structure(lambda field, step=step: tf.constant(field[step]), block()))


FEEDS = {
    "tensors": lambda metrics: lambda: by_steps(metrics),
    "rollout": lambda metrics: lambda: metrics.update_rollout(block()),
    "batch major": lambda metrics: (
        lambda: metrics.update_rollout(tf.nest.map_structure(np.transpose, block()), False)
    ),
    "recorder": lambda metrics: (
        lambda recorder=tfm.Recorder(metrics, "same_step"): recorder.rollout([[1], [2]], [[0], [1]])  # noqa: B008
    ),
    "graph": lambda metrics: tf.function(lambda: by_steps(metrics)),
    "xla": lambda metrics: tf.function(lambda: by_steps(metrics), jit_compile=True),
}


@pytest.mark.parametrize("way", FEEDS)
def test_a_runs_metrics_may_be_fed_in_any_way(tmp_path, way, monkeypatch):
    monkeypatch.setenv("AUTOGRAPH_STRICT_CONVERSION", "1")  # Its warnings become errors.
    for limit in (4, 6):
        with tfm.Run(tmp_path, limit, report_every=2) as run:
            feed = FEEDS[way](run.metrics)
            for _ in run:
                feed()
    assert series(tmp_path, "AverageReturn") == [(2, 3), (4, 3), (6, 3)]
    if way not in ("graph", "xla"):
        assert episodes(tmp_path) == [(2, 3), (4, 3), (6, 3)]


def row(before, after, reward):
    return tfm.Trajectory(
        np.int32([before]), (), (), (), np.int32([after]), np.float32([reward]), np.ones(1)
    )


def test_the_log_has_an_episode_that_goes_on_across_a_resume(tmp_path):
    rows = iter([row(FIRST, MID, 1), row(MID, LAST, 2), row(FIRST, LAST, 5)])
    for limit in (1, 3):
        with tfm.Run(tmp_path, limit) as run:
            for _ in run:
                run.metrics(next(rows))
    assert episodes(tmp_path) == [(2, 3), (3, 5)]
    assert series(tmp_path, "AverageReturn") == [(3, 4)]


def test_the_log_has_whole_games_if_the_metrics_do(tmp_path):
    gin.bind_parameter("tfmetrics.MetricSet.whole_games", True)
    with tfm.Run(tmp_path, 2) as run:
        for _ in run:
            for each in (row(FIRST, LAST, 1), row(LAST, LAST, 2), row(LAST, FIRST, 0)):
                run.metrics(each)
    assert episodes(tmp_path) == series(tmp_path, "AverageReturn") == [(2, 3)]


def test_resetting_the_metrics_loses_no_step(tmp_path):
    with tfm.Run(tmp_path, 20) as run:
        env, steps = run.record(Corridor()), []
        for step in run:
            steps.append(step)
            play(env)
            run.metrics.reset()
            play(env)
    assert steps == [0, 10]
    assert [step for step, _ in episodes(tmp_path)] == [5, 10, 15, 20]


def test_metrics_writers_and_callbacks_are_added(tmp_path):
    writer = ListWriter()
    metrics = [tfm.MaxReturnMetric(), tfm.AverageReturnMetric(buffer_size=2)]
    stop = tfm.EarlyStoppingCallback("MaxReturn", target=15)
    run, _ = train(tmp_path, 100, metrics=metrics, writers=[writer], callbacks=[stop])
    assert [report.step for report in writer.reports] == [5, 10, 15]
    assert series(tmp_path, "AverageReturn") == [(5, 5), (10, 7.5), (15, 12.5)]
    assert len(run.metrics) == 5


def test_a_set_is_taken_as_it_is(tmp_path):
    metrics = tfm.MetricSet([tfm.EnvironmentSteps(), tfm.NumberOfEpisodes()])
    assert train(tmp_path, metrics=metrics)[0].metrics is metrics
    assert episodes(tmp_path)[-1] == (20, 20)
    with pytest.raises(ValueError, match="no EnvironmentSteps"):
        tfm.Run(tmp_path, metrics=tfm.MetricSet([tfm.AverageReturnMetric()]))


def test_gin_configures_a_run(tmp_path):
    gin.parse_config("tfmetrics.Run.num_steps = 10\ntfmetrics.Run.report_every = 5")
    with tfm.Run(tmp_path) as run:
        driver = tfm.Driver(Corridor(), lambda _: 1, run.metrics)
        for _ in run:
            driver.run(num_episodes=1)
    assert series(tmp_path, "AverageReturn") == episodes(tmp_path) == [(5, 5), (10, 5)]


@pytest.mark.parametrize("value", [math.nan, math.inf])
@pytest.mark.parametrize("key", ["loss", "win_loss_ratio"])
@pytest.mark.parametrize("wrap", [lambda function: function, tf.function], ids=["eager", "graph"])
def test_a_stat_that_is_not_finite_is_logged(tmp_path, key, value, wrap):
    with tfm.Run(tmp_path, 15, report_every=5) as run:
        env, log = run.record(Corridor()), wrap(lambda number: run.log({key: number}))
        for step in run:
            play(env)
            log(tf.constant(value if step == 5 else 1.0))
    np.testing.assert_equal(load(tmp_path)[key].values, [1, value, 1])


def test_a_nan_callback_stops_a_run_unsaved_even_if_that_is_caught(tmp_path):
    with tfm.Run(tmp_path, 50, save_every=5) as run:
        run.callbacks.append(tfm.NanCallback(run.reporter))
        env = run.record(Corridor())

        def loop():
            for step in run:
                play(env)
                run.log(policy_loss=math.nan if step == 10 else 1.0, glossiness=math.nan)

        with pytest.raises(FloatingPointError, match="policy_loss is nan at step 15"):
            loop()
    np.testing.assert_equal(load(tmp_path)["policy_loss"].values, [math.nan])
    with tfm.Run(tmp_path) as run:
        assert run.step == 10


def test_actors_feed_a_run(tmp_path):
    means = tfm.AverageReturnMetric, tfm.AverageEpisodeLengthMetric
    usual = [
        tfm.EnvironmentSteps(),
        tfm.NumberOfEpisodes(),
        *(m(buffer_size="report") for m in means),
    ]
    actor = tfm.StatsReporter("actor", [], tfm.MetricSet(usual))
    env = tfm.RecordMetrics(Corridor(), actor.metrics)
    with tfm.Run(tmp_path, 10, report_every=5, best_key="AverageReturn") as run:
        for step in run:
            play(env, 2 - step // 5)
            run.reporter.merge(actor.drain())
    assert series(tmp_path, "AverageReturn") == [(5, 10), (10, 5)]
    assert run.best[0][1] == 10


def test_a_loop_that_takes_no_step_for_long_is_warned_once_and_goes_on(tmp_path, absl_log):
    with tfm.Run(tmp_path, 5) as run:
        env = run.record(Corridor())
        for iteration, _ in enumerate(run):
            if iteration == 50:
                play(env)
    assert run.step == 5
    assert sum("no step in 20 iterations" in line for line in absl_log()) == 1


def test_a_config_whose_values_cannot_be_compared_is_refused(tmp_path):
    class Settings:
        rate = 0.1

    for config in (Settings, Settings()):
        with pytest.raises(ValueError, match=r"config must be a dict.*vars\(config\)"):
            tfm.Run(tmp_path, config=config)


def test_misuse_is_named(tmp_path):
    run = tfm.Run(tmp_path, 5)
    with pytest.raises(ValueError, match="inside its block"):
        list(run)
    with run:
        with pytest.raises(OSError, match="using it"):
            tfm.Run(tmp_path)
        with pytest.raises(ValueError, match="log takes keywords"):
            run.log(0.5)
        with pytest.raises(ValueError, match="after the loop"):
            run.load_best()
        next(iter(run))
        with pytest.raises(ValueError, match="call evaluate_every before"):
            run.evaluate_every(5, Corridor(), None)
    with pytest.raises(ValueError, match="entered before"), run:
        pass
    for name, value in [("num_steps", 0), ("save_every", 0.5), ("writers", 3), ("may_change", 1)]:
        with pytest.raises(ValueError, match=name):
            tfm.Run(tmp_path, **{name: value})


def config(**changes):
    settings = {"rate": 1e-3, "net": {"width": 8}, "api_key": "hunter2", "act": lambda x: x}
    return argparse.Namespace(**settings | changes)


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_resume_with_another_config_is_refused_and_changes_nothing(tmp_path):
    train(tmp_path, 10, config=config())
    before = files_in(tmp_path)
    changed = config(rate=1e-4, net={"width": 9}, new=None)
    message = "rate was 0.001 and is 0.0001; net.width was 8 and is 9; new was absent and is None"
    with pytest.raises(ValueError, match=message):
        tfm.Run(tmp_path, config=changed)
    with pytest.raises(ValueError, match=r"may_change=\['new'\]"):
        tfm.Run(tmp_path, config=changed, may_change=["rate", "net"])
    with pytest.raises(ValueError, match="rate was"):
        tfm.Run(tmp_path / "fork", config=changed, resume_from=tmp_path)
    assert files_in(tmp_path) == before
    assert not any(b"hunter2" in content for content in before.values())


def test_a_resume_accepts_changes_to_the_keys_in_may_change(tmp_path):
    train(tmp_path, 10, config=config())
    train(tmp_path, 20, config=config(rate=1e-4), may_change=["rate"])
    train(tmp_path, 30, config=config(rate=1e-4))
    assert json.loads((tmp_path / "config.json").read_text())["rate"] == 1e-4
    assert_is_whole(tmp_path, 30)


def test_a_start_that_saved_nothing_binds_no_config(tmp_path):
    with pytest.raises(Crash):
        train(tmp_path, crash_at=5, config={"rate": 1})
    train(tmp_path, config={"rate": 2})
    assert json.loads((tmp_path / "config.json").read_text()) == {"rate": 2}
    assert_is_whole(tmp_path, 20)
