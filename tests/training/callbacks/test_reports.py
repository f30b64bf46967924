"""Losses, times, evaluations and plots, as they arrive in reports."""

import math
import time

import numpy as np
import pytest
import tensorflow as tf

import tfmetrics as tfm
from tests.envs import Corridor
from tests.oracle import feed
from tests.training.callbacks.helpers import EVERY_STEP, NEVER, reporter_and_reports, run, series


class ScoreSpy(tfm.Callback):
    def __init__(self, key):
        self.key, self.seen = key, []

    def on_iteration_end(self, state):
        if self.key in state.scores:
            self.seen.append((state.step, state.scores[self.key]))

    on_run_end = on_iteration_end


@pytest.mark.parametrize(("iterations", "expected"), [(5, [(30, 1), (50, 3.5)]), (3, [(30, 1)])])
def test_reports_come_on_schedule_and_once_at_the_end(iterations, expected):
    reporter, reports = reporter_and_reports()
    callbacks = [tfm.LossCallback(reporter), tfm.ReportCallback(reporter, tfm.Schedule(steps=25))]
    run(callbacks, iterations, work=float)
    assert series(reports, "loss") == expected
    assert len(reports) == len(expected)


def test_several_losses_and_rewards_are_logged_without_a_manager():
    reporter, _ = reporter_and_reports()
    state = tfm.RunState()
    loss = {"actor": tf.constant([1.0, 2.0]), "critics": (3, np.float32(4))}
    state.advance(5, 1, loss=loss, reward=7)
    tfm.LossCallback(reporter).on_iteration_end(state)
    values = {key: summary.value for key, summary in reporter.write_stats(5).stats.items()}
    assert values == {"loss/actor": 1.5, "loss/critics/0": 3, "loss/critics/1": 4, "reward": 7}


@pytest.mark.parametrize("dtype", [tf.bfloat16, tf.float16])
def test_a_loss_in_mixed_precision_is_logged(dtype):
    reporter, reports = reporter_and_reports()
    callbacks = [tfm.LossCallback(reporter), tfm.ReportCallback(reporter, EVERY_STEP)]
    run(callbacks, 1, work=lambda _: tf.constant(1.5, dtype))
    assert series(reports, "loss") == [(10, 1.5)]


def test_times_are_ratios_of_each_intervals_totals(monkeypatch):
    now = 0.0
    monkeypatch.setattr(time, "perf_counter", lambda: now)
    reporter, reports = reporter_and_reports()
    callbacks = [tfm.TimeCallback(reporter), tfm.ReportCallback(reporter, tfm.Schedule(steps=100))]
    with tfm.CallbackManager(callbacks) as loop:
        for seconds, steps, episodes in [(9, 1, 0), (1, 99, 4), (3, 100, 0)]:
            loop.begin_iteration()
            now += seconds
            loop.end_iteration(steps, episodes)
            now += 1000
    assert series(reports, "time/seconds") == [(100, 10), (200, 3)]
    assert series(reports, "time/seconds_per_step") == [(100, 0.1), (200, 0.03)]
    assert series(reports, "time/seconds_per_episode") == [(100, 2.5)]


def test_an_evaluation_is_logged_at_its_step_and_offered_once():
    metrics = feed(tfm.MetricSet([tfm.AverageReturnMetric()]), "FL:-1")
    reporter, reports = reporter_and_reports(metrics)
    skill = []
    evaluation = tfm.EvaluationCallback(
        reporter,
        Corridor(length=1),
        lambda _: len(skill),
        2,
        tfm.Schedule(steps=20),
        metrics=metrics,
    )
    spy = ScoreSpy("eval/AverageReturn")
    run([evaluation, tfm.ReportCallback(reporter, tfm.Schedule(steps=30)), spy], 4, skill.append)
    assert spy.seen == series(reports, "eval/AverageReturn") == [(20, 2), (40, 4)]
    assert series(reports, "AverageReturn") == [(20, -1), (30, -1), (40, -1)]


def test_an_evaluation_logs_metrics_that_are_no_scalars():
    reporter, reports = reporter_and_reports()
    metrics = [tfm.ChosenActionHistogram(), tfm.ActionFrequencyMetric(2)]
    evaluation = tfm.EvaluationCallback(
        reporter, Corridor(length=1), lambda _: 1, 3, EVERY_STEP, metrics=metrics, prefix="test"
    )
    run([evaluation, tfm.ReportCallback(reporter, NEVER)], 1)
    histogram, *frequencies = reports[0].stats.values()
    assert (histogram.aggregation, histogram.num) == (tfm.Aggregation.HISTOGRAM, 3)
    assert [frequency.value for frequency in frequencies] == [0, 1]
    assert all(key.startswith("test/") for key in reports[0].stats)


def test_two_evaluations_of_one_metric_need_two_prefixes():
    def evaluation(metric, steps, **options):
        every = tfm.Schedule(steps=steps)
        return tfm.EvaluationCallback(
            reporter, Corridor(length=1), None, 1, every, metrics=[metric()], **options
        )

    reporter, _ = reporter_and_reports()
    first = evaluation(tfm.NumberOfEpisodes, 20)
    with pytest.raises(ValueError, match=r"eval/NumberOfEpisodes.*prefix"):
        tfm.CallbackManager([first, evaluation(tfm.NumberOfEpisodes, 30)])
    others = evaluation(tfm.NumberOfEpisodes, 10, prefix="test"), evaluation(tfm.MaxReturnMetric, 5)
    assert run([first, *others], 2).iterations == 2


def test_a_metric_is_a_score_only_after_a_new_episode():
    metrics = tfm.MetricSet([tfm.AverageReturnMetric()])
    reporter, _ = reporter_and_reports(metrics)
    spy = ScoreSpy("AverageReturn")
    with tfm.CallbackManager([tfm.ReportCallback(reporter, EVERY_STEP), spy]) as loop:
        for row in ["FM:1", "ML:1", "FM:1", "MM:1", "ML:2"]:
            loop.begin_iteration()
            feed(metrics, row)
            loop.end_iteration(1, row.count("L"))
    assert spy.seen == [(2, 2), (5, 3)]


def test_the_scores_of_several_reporters_stay_apart():
    (red, _), (blue, _) = (reporter_and_reports(category=name) for name in ("red", "blue"))
    spy = ScoreSpy("blue/wins")
    callbacks = [tfm.ReportCallback(red, EVERY_STEP), tfm.ReportCallback(blue, EVERY_STEP), spy]
    run(callbacks, 1, work=lambda _: red.set_stat("wins", 1) or blue.set_stat("wins", 2))
    assert spy.seen == [(10, 2)]


@pytest.mark.parametrize("bad", [math.nan, math.inf, -math.inf])
def test_a_non_finite_loss_is_named_and_not_saved(bad, tmp_path):
    def callbacks():
        return [tfm.NanCallback(), tfm.CheckpointCallback(tmp_path, {}, EVERY_STEP)]

    with pytest.raises(FloatingPointError, match=f"^loss/critic is {bad} at step 30"):
        run(callbacks(), 9, lambda i: {"actor": 0, "critic": np.array([1, bad if i == 2 else 1])})
    assert run(callbacks(), 1).step == 20


def test_a_non_finite_reward_is_caught_in_the_report():
    metrics = feed(tfm.MetricSet([tfm.AverageReturnMetric()]), "FL:nan")
    reporter, _ = reporter_and_reports(metrics)
    with pytest.raises(FloatingPointError, match="AverageReturn is nan at step 10"):
        run([tfm.ReportCallback(reporter, EVERY_STEP), tfm.NanCallback()], 2)


def test_the_progress_plot_is_redrawn_and_ends_as_a_plot_of_the_whole_log(tmp_path):
    from tfmetrics.analysis import plot

    log, out, pictures = tmp_path / "run.jsonl", tmp_path / "progress.png", []

    def work(iteration):
        pictures.append(out.read_bytes() if out.exists() else None)
        return iteration**2

    with tfm.StatsReporter("train", [tfm.JsonlWriter(log)]) as reporter:
        progress = tfm.ProgressCallback(log, out, tfm.Schedule(steps=20))
        callbacks = [tfm.LossCallback(reporter), tfm.ReportCallback(reporter, EVERY_STEP), progress]
        run(callbacks, 3, work)
    assert [picture is not None for picture in pictures] == [False, False, True]
    (whole,) = plot(log, tmp_path / "whole.png")
    assert pictures[-1] != out.read_bytes() == whole.read_bytes()


def test_a_picture_that_cannot_be_replaced_is_a_warning(tmp_path, absl_log):
    log, out = tmp_path / "run.jsonl", tmp_path / "progress.png"
    with tfm.StatsReporter("train", [tfm.JsonlWriter(log)]) as reporter:
        callbacks = [tfm.LossCallback(reporter), tfm.ReportCallback(reporter, EVERY_STEP)]
        callbacks.append(tfm.ProgressCallback(log, out, EVERY_STEP))
        out.mkdir()
        assert run(callbacks, 3, lambda i: (i == 2 and out.rmdir()) or 0.5).iterations == 3
    assert sum("cannot redraw" in line and str(out) in line for line in absl_log()) == 1
    assert out.read_bytes().startswith(b"\x89PNG")
