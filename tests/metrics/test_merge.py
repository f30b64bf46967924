import numpy as np
import pytest
import tensorflow as tf

import tfmetrics as tfm
from tests.catalogue import RewardSum, check, make_set
from tests.oracle import History, feed, random_rollout


def test_live_saved_and_idle_actors_of_any_batch_size_merge(tmp_path):
    rollouts = [random_rollout(0, 9, 2), random_rollout(1, 2, 5)]
    live, saved, restored, idle = (make_set() for _ in range(4))
    live.update_rollout(rollouts[0])
    saved.update_rollout(rollouts[1])
    path = tf.train.Checkpoint(metrics=saved).save(tmp_path / "actor")
    tf.train.Checkpoint(metrics=restored).restore(path).assert_consumed()

    histories = [History().observe(rollout) for rollout in rollouts]
    merged = tfm.merged_results([idle, live, restored])
    for name, empty in idle.results().items():
        if isinstance(empty, dict):  # The oracle has what one metric gives for an empty group.
            assert np.isnan(merged[name]["never"])
            merged[name]["never"] = empty["never"]
    check(merged, *histories)
    check(live.results(), histories[0])


class Unmergeable(RewardSum):
    merge_rules = {}  # noqa: RUF012


@pytest.mark.parametrize(
    ("ours", "theirs", "message"),
    [
        (tfm.MinReturnMetric, tfm.MaxReturnMetric, "only one of them has MaxReturn, MinReturn"),
        (tfm.MinReturnMetric, lambda: tfm.MaxReturnMetric("MinReturn"), "class"),
        (tfm.MinReturnMetric, lambda: tfm.MinReturnMetric(buffer_size=3), "buffer_size"),
        (tfm.QuantileReturnMetric, lambda: tfm.QuantileReturnMetric(quantile=0.1), "quantile 0.1"),
        (
            tfm.AverageDiscountedReturnMetric,
            lambda: tfm.AverageDiscountedReturnMetric(gamma=0.5),
            "gamma",
        ),
        (Unmergeable, Unmergeable, "no merge rule"),
    ],
)
def test_sets_that_do_not_match_are_refused(ours, theirs, message):
    with pytest.raises(ValueError, match=message):
        tfm.merged_results([tfm.MetricSet([ours()]), tfm.MetricSet([theirs()])])


def test_one_set_twice_is_refused():
    with pytest.raises(ValueError, match="twice"):
        tfm.merged_results([tfm.MetricSet([tfm.EnvironmentSteps()])] * 2)


class CountedSum(RewardSum):
    def count(self):
        return tf.cast(self.total != 0, tf.int64)


@pytest.mark.parametrize("way", [lambda function: function, tf.function])
def test_a_statistic_of_no_episode_is_nan_and_not_a_score(way):
    def make():
        return tfm.MetricSet(
            [
                tfm.NumberOfEpisodes(),
                tfm.AverageReturnMetric(),
                tfm.MaxReturnMetric(buffer_size=None),
                tfm.AverageEpisodeLengthMetric(dtype=tf.int32),
                tfm.GroupedMetric(tfm.AverageReturnMetric(), ["a", "b"], [0], "Groups"),
            ]
        )

    sets, nan = [make(), make()], np.nan
    read = way(lambda: tfm.merged_results(sets))

    def results():
        return tf.nest.map_structure(float, read())

    names = ["AverageReturn", "MaxReturn", "AverageEpisodeLength"]
    feed(sets[0], "FM:1")
    groups = {"a": nan, "b": nan, "macro": nan}
    expected = {"NumberOfEpisodes": 0, **dict.fromkeys(names, nan), "Groups": groups}
    np.testing.assert_equal(results(), expected)
    feed(sets[0], "ML:1")
    groups = {"a": 2, "b": nan, "macro": 2}
    expected = {"NumberOfEpisodes": 1, **dict.fromkeys(names, 2), "Groups": groups}
    np.testing.assert_equal(results(), expected)


def test_a_users_metric_whose_count_is_0_merges_to_nan():
    metrics = [CountedSum(), CountedSum()]
    assert np.isnan(tfm.merged_results(metrics)["RewardSum"])
    feed(metrics[1], "FM:2")
    assert tfm.merged_results(metrics) == {"RewardSum": 2}
