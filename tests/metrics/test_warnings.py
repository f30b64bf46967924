"""Streams on which the rules alone would give a number that nobody expects."""

import numpy as np
import pytest
import tensorflow as tf

import tfmetrics as tfm
from tests.oracle import cut, feed, parse, steps_of

TWO_LIVES = "FM:1 ML:1 LM:1 ML:1 LF:0"


def in_a_graph(observer, *streams):
    feed(tf.function(observer.__call__), *streams)


def as_rollout(observer, *streams):
    observer.update_rollout(parse(*streams))


def under_xla(observer, *streams):
    tf.function(observer.update_rollout, jit_compile=True)(parse(*streams))


ways = pytest.mark.parametrize("observe", [feed, as_rollout, in_a_graph, under_xla])


def games(**arguments):
    kinds = (tfm.MaxReturnMetric, tfm.AverageEpisodeLengthMetric)
    counters = [tfm.NumberOfEpisodes(), tfm.EnvironmentSteps()]
    return tfm.MetricSet([*(kind() for kind in kinds), *counters], **arguments)


@ways
def test_whole_games_count_across_lives(observe, absl_log):
    metrics = games(whole_games=True)
    observe(metrics, f"{TWO_LIVES} FL:3 LF FM:7")
    assert list(metrics.results().values()) == [4, 2.5, 2, 6]
    assert not absl_log()


@ways
def test_a_subclass_follows_its_set_across_lives(observe, absl_log):
    class Halved(tfm.MaxReturnMetric):
        def result(self):
            return super().result() / 2

    metrics = tfm.MetricSet([Halved()], whole_games=True)
    observe(metrics, TWO_LIVES)
    assert metrics.results() == {"MaxReturn": 2}
    assert not absl_log()


def test_whole_games_that_never_end_are_pointed_out(absl_log):
    assert feed(games(whole_games=True), "FM ML " * 5).results()["NumberOfEpisodes"] == 0
    (warning,) = absl_log()
    assert "leave whole_games out" in warning


@pytest.mark.parametrize("observe", [feed, as_rollout])
def test_paid_boundary_rows_are_pointed_out_for_a_reward_in_parts(observe, absl_log):
    metric = tfm.AverageReturnMultiMetric(tf.TensorSpec([]))
    observe(metric, "FL:1 LF FL:3")
    assert metric.result() == 2
    assert not absl_log()
    observe(metric, "LL:2 LL:3")
    assert metric.result() == 2
    (warning,) = absl_log()
    assert "step_type FIRST" in warning


def test_with_whole_games_a_paid_reset_is_pointed_out(absl_log):
    assert feed(games(whole_games=True), "FL:3 LF:9").results()["MaxReturn"] == 3
    (warning,) = absl_log()
    assert "from LAST to FIRST" in warning


@ways
@pytest.mark.parametrize(
    ("stream", "highest", "remedy"),
    [(TWO_LIVES, 2, "whole_games=True"), ("FL:1 LL:2 LL:3", 1, "step_type FIRST")],
)
def test_paid_boundary_rows_are_pointed_out_once(observe, stream, highest, remedy, absl_log):
    metrics = games()
    for _ in range(2):
        observe(metrics, stream)
        assert metrics["MaxReturn"].result() == highest
    (warning,) = absl_log()
    assert remedy in warning


@ways
def test_resets_that_drop_nearly_every_episode_are_pointed_out(observe, absl_log):
    metrics = games()
    observe(metrics, "FM:1 MM:1 " * 5)
    assert metrics["NumberOfEpisodes"].result() == 0
    (warning,) = absl_log()
    assert "dropped 4 episodes" in warning
    assert "terminal_on_life_loss" in warning


def test_an_occasional_reset_is_not(absl_log):
    assert feed(games(), "FM MM FM ML LF " * 5).results()["NumberOfEpisodes"] == 5
    assert not absl_log()


@ways
def test_more_episodes_at_once_than_the_window_holds(observe, absl_log):
    returns = np.repeat([-200, -1000, -1500, -1700], 8)
    metrics = tfm.MetricSet(
        [tfm.AverageReturnMetric("window"), tfm.AverageReturnMetric("all", buffer_size="report")]
    )
    observe(metrics, *(f"FM ML:{value}" for value in returns))
    assert metrics.results() == {"window": returns[-10:].mean(), "all": returns.mean()}
    (warning,) = absl_log()
    assert warning.startswith("window: 32 episodes")
    assert "buffer_size of at least 32" in warning


@ways
def test_a_wide_batch_whose_episodes_end_apart_is_fine(observe, absl_log):
    metric = tfm.AverageReturnMetric(buffer_size=2)
    observe(metric, "FL:1 LF FM", "FL:1 LF FM", "FM ML:3 LF", "FM MM ML:5")
    assert metric.result() == 4
    assert not absl_log()


def test_a_key_that_never_comes_is_pointed_out_with_those_that_did(absl_log):
    metric = feed(tfm.InfoMetric("costs"), "FM ML LF FL")
    assert metric.count() == 0
    (warning,) = absl_log()
    assert "'costs'" in warning
    assert "is_success, safety/cost" in warning


def test_a_key_may_come_late(absl_log):
    metric, (first, last) = tfm.InfoMetric("score"), steps_of(parse("FM ML"))
    for step in [first, first, last.replace(policy_info={"score": np.array([7])})]:
        metric(step)
    assert metric.result() == 7
    assert not absl_log()


def test_a_run_that_is_never_read_eagerly_still_hears_of_it(absl_log):
    metric, step = tfm.MaxReturnMetric(), cut(parse("LL:1"), 0)
    for _ in range(5000):
        metric(step)
    (warning,) = absl_log()
    assert "boundary rows" in warning
