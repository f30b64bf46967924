"""Streams on which the rules alone would give a number that nobody expects."""

import functools

import gin
import numpy as np
import pytest
import tensorflow as tf

import tfmetrics as tfm
from tests.oracle import feed, parse, steps_of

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


@ways
@pytest.mark.parametrize("stream", ["FM ML FM ML", "MM ML MM ML", "ML:1 ML:1"])
def test_whole_games_are_refused_for_bare_done_flags(observe, stream):
    metrics = tfm.MetricSet([tfm.MaxReturnMetric(whole_games=True), tfm.NumberOfEpisodes()])
    observe(metrics, stream)
    with pytest.raises(ValueError, match="Leave whole_games out"):
        metrics.results()


def test_with_whole_games_a_paid_reset_is_pointed_out(absl_log):
    assert feed(games(whole_games=True), "FL:3 LF:9").results()["MaxReturn"] == 3
    (warning,) = absl_log()
    assert "from LAST to FIRST" in warning


@ways
@pytest.mark.parametrize("stream", [TWO_LIVES, "FM ML LM", "FL:1 LL:2 LL:3"])
def test_a_lost_life_or_a_bandits_step_is_refused_with_the_remedies(observe, stream):
    metrics = games()
    with pytest.raises(
        ValueError, match=r"whole_games=True.*whole_games=False.*step_type to FIRST"
    ):
        observe(metrics, stream), metrics.results()


@pytest.mark.parametrize(
    "make",
    [
        tfm.EnvironmentSteps,
        tfm.NumberOfEpisodes,
        tfm.AverageEpisodeLengthMetric,
        functools.partial(tfm.ActionFrequencyMetric, 2),
        functools.partial(tfm.AverageReturnMultiMetric, tf.TensorSpec([])),
        lambda **settings: tfm.GroupedMetric(tfm.MaxReturnMetric(**settings), ["a"], [0]),
    ],
)
def test_every_metric_that_a_lost_life_would_mislead_refuses_it(make):
    with pytest.raises(ValueError, match="whole_games"):
        feed(make(), TWO_LIVES)
    for whole_games in (False, True):
        assert feed(make(whole_games=whole_games), TWO_LIVES).count() > 0


def test_a_bandit_metric_takes_steps_from_last_to_last():
    regret = tfm.RegretMetric(lambda _: 3.0, cumulative=True)
    assert feed(regret, "FL:1 LL:2 LL:3").result() == 3


@ways
def test_a_member_may_count_lives_beside_games(observe, absl_log):
    lives = [
        tfm.MaxReturnMetric("life", whole_games=False),
        tfm.NumberOfEpisodes("lives", whole_games=False),
    ]
    metrics = tfm.MetricSet(
        [*lives, tfm.MaxReturnMetric("game"), tfm.NumberOfEpisodes("games")], whole_games=True
    )
    observe(metrics, "FM:1 ML:1 LM:1 ML:1")
    assert metrics["games"].result() == 0
    observe(metrics, "LF")
    assert metrics.results() == {"life": 2, "lives": 2, "game": 4, "games": 1}
    assert not absl_log()


def test_gin_sets_whole_games():
    gin.parse_config("tfmetrics.AverageReturnMetric.whole_games = True")
    assert feed(tfm.AverageReturnMetric(), TWO_LIVES).result() == 4


def test_whole_games_allow_resets_before_the_first_episode():
    assert feed(games(), "FM " * 10 + "FL:2").results()["MaxReturn"] == 2


def test_whole_games_allow_an_occasional_reset(absl_log):
    assert feed(games(), "FM MM FM ML LF " * 5).results()["NumberOfEpisodes"] == 5
    assert not absl_log()


@ways
def test_a_wide_batch_whose_episodes_end_apart_is_fine(observe, absl_log):
    metric = tfm.AverageReturnMetric(buffer_size=2)
    observe(metric, "FL:1 LF FM", "FL:1 LF FM", "FM ML:3 LF", "FM MM ML:5")
    assert metric.result() == 4
    assert not absl_log()


def test_a_rare_key_may_be_given_as_none():
    metric, step = tfm.InfoMetric("score"), next(iter(steps_of(parse("FL"))))
    metric(step.replace(policy_info={"score": None}))
    assert metric.count() == 0


def test_a_key_may_come_late(absl_log):
    metric, (first, last) = tfm.InfoMetric("score"), steps_of(parse("FM ML"))
    for step in [first, first, last.replace(policy_info={"score": np.array([7])})]:
        metric(step)
    assert metric.result() == 7
    assert not absl_log()
