import pytest
import tensorflow as tf

import tfmetrics as tfm
from tests.catalogue import RewardSum, check, make_set
from tests.oracle import History, random_rollout


def test_live_saved_and_idle_actors_of_any_batch_size(tmp_path):
    rollouts = [random_rollout(0, 9, 2), random_rollout(1, 2, 5)]
    live, saved, restored, idle = (make_set() for _ in range(4))
    live.update_rollout(rollouts[0])
    saved.update_rollout(rollouts[1])
    path = tf.train.Checkpoint(metrics=saved).save(tmp_path / "actor")
    tf.train.Checkpoint(metrics=restored).restore(path).assert_consumed()

    histories = [History().observe(rollout) for rollout in rollouts]
    check(tfm.merged_results([idle, live, restored]), *histories)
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
