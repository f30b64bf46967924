"""What the catalogue does not show of groups."""

import numpy as np
import pytest
import tensorflow as tf

import tfmetrics as tfm
from tests.oracle import parse, steps_of


def with_info(rollout, **info):
    shape = rollout.reward.shape
    return rollout.replace(policy_info={k: np.broadcast_to(v, shape) for k, v in info.items()})


def numbers(metric):
    return {group: result.numpy().item() for group, result in metric.result().items()}


@pytest.mark.parametrize("by", ["task", [0, 1]])
@pytest.mark.parametrize("jit_compile", [None, False, True])
def test_a_short_task_does_not_outweigh_a_long_one(by, jit_compile):
    short, long = (" ".join(["FM", *["MM"] * (n - 2), "ML"] * (100 // n)) for n in (10, 100))
    rollout = with_info(parse(short, long), task=[0, 1], is_success=[True, False])
    grouped = tfm.GroupedMetric(tfm.SuccessRateMetric(), ["reach", "push"], by)
    metrics = tfm.MetricSet([tfm.SuccessRateMetric(), grouped])
    update = metrics.update_rollout
    (update if jit_compile is None else tf.function(update, jit_compile=jit_compile))(rollout)
    assert metrics["SuccessRate"].result().numpy() == pytest.approx(0.9)
    assert numbers(metrics["SuccessRateByGroup"]) == {"reach": 1, "push": 0, "macro": 0.5}
    assert grouped.count() == 11


def test_a_group_may_be_named_and_may_change_between_episodes():
    metric = tfm.GroupedMetric(tfm.AverageReturnMetric(), ["a", "b"], by="level")
    levels = np.array([["a"], ["b"], ["b"], ["a"]])
    for step in steps_of(with_info(parse("FL:1 FM:2 ML:2 FL:5"), level=levels)):
        metric(step)
    assert numbers(metric) == {"a": 3, "b": 4, "macro": 3.5}


@pytest.mark.parametrize("stray", [2, -1, 0.5, np.nan, "c"])
def test_an_episode_of_no_group_is_left_out_with_a_warning(stray, absl_log):
    metric = tfm.GroupedMetric(tfm.AverageReturnMetric(), ["a", "b"])
    metric.update_rollout(with_info(parse("FL:1"), task=0))
    metric.update_rollout(with_info(parse("FL:9"), task=stray))
    assert numbers(metric) == {"a": 1, "b": 0, "macro": 1}
    (warning,) = absl_log()
    assert "leaves out episodes" in warning


def test_reports_and_logs_leave_out_a_group_without_episodes(absl_log):
    metric = tfm.GroupedMetric(tfm.MaxReturnMetric(), ["ab", "c"], [1], "R")
    with tfm.StatsReporter("train", [], [metric]) as reporter:
        metric.update_rollout(parse("FL:-3"))
        stats = reporter.write_stats(1).stats
    assert {key: stat.value for key, stat in stats.items()} == {"R/c": -3, "R/macro": -3}
    tfm.log_metrics([metric])
    assert absl_log() == ["\n\tR = {ab: n/a, c: -3.0, macro: -3.0}"]


def test_a_checkpoint_fits_another_window_but_not_other_groups(tmp_path):
    def make(size, groups=("a", "b")):
        return tfm.GroupedMetric(tfm.AverageReturnMetric(buffer_size=size), groups, [0, 1])

    saved = make(3)
    saved.update_rollout(parse("FL:1 FL:2 FL:3 FL:4", "FL:10 FM ML:20 FM:5"))
    path = tf.train.Checkpoint(metric=saved).save(tmp_path / "c")
    restored = make(2)
    tf.train.Checkpoint(metric=restored).restore(path).assert_consumed()
    restored.update_rollout(parse("FM", "ML:25"))
    assert numbers(restored) == {"a": 3.5, "b": 25, "macro": 14.25}
    with pytest.raises(ValueError, match="groups"):
        tf.train.Checkpoint(metric=make(3, ["b", "a"])).restore(path)


def test_the_graph_does_not_grow_with_the_groups():
    def size(count):
        metric = tfm.GroupedMetric(tfm.AverageReturnMetric(), range(count))
        step = steps_of(with_info(parse("FL"), task=0))[0]
        return len(tf.function(metric.__call__).get_concrete_function(step).graph.get_operations())

    assert size(200) == size(2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((tfm.EnvironmentSteps, ["a"]), "metric of episodes"),
        ((tfm.AverageReturnMetric, "ab"), "list of names"),
        ((tfm.AverageReturnMetric, {"a", "b"}), "fixed order"),
        ((tfm.AverageReturnMetric, ["a", "a"]), "distinct"),
        ((tfm.AverageReturnMetric, ["macro"]), "distinct"),
        ((tfm.AverageReturnMetric, range(10**10)), "1 GiB"),
        ((tfm.AverageReturnMetric, ["a"], [0, 1]), "index from 0 to 0"),
        ((tfm.AverageReturnMetric, ["a"], [0, 0]), "2 environments, but there are 1"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    kind, *others = arguments
    with pytest.raises(ValueError, match=message):
        tfm.GroupedMetric(kind(), *others).update_rollout(parse("FL"))
