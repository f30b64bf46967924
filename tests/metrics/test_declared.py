"""Metrics that users declare. The catalogue holds their values to the oracle in every mode."""

import numpy as np
import pytest
import tensorflow as tf

import tfmetrics as tfm
from tests.envs import Corridor
from tests.oracle import FIRST, LAST, feed, parse


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"of": "rewards"}, "of must be"),
        ({"of": "info/"}, "of must be"),
        ({"over": "median"}, "over must be"),
        ({"statistic": "median"}, "statistic must be"),
        ({"statistic": tf.reduce_sum, "buffer_size": None}, "needs a window"),
        ({"buffer_size": "all"}, "buffer_size must be"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        tfm.EpisodeMetric("Own", **arguments)


def test_a_checkpoint_of_another_fold_is_refused(tmp_path):
    saved = feed(tfm.EpisodeMetric("Own", over="max"), "FM:1 ML:2")
    path = tf.train.Checkpoint(metric=saved).save(tmp_path / "checkpoint")
    with pytest.raises(ValueError, match="max"):
        tf.train.Checkpoint(metric=tfm.EpisodeMetric("Own", over="min")).restore(path)


@pytest.mark.parametrize("wrap", [lambda call: call, tf.function])
def test_declared_metrics_work_in_groups(wrap):
    kinds = [tfm.StepMetric("Reward"), tfm.EpisodeMetric("Peak", over="max")]
    metrics = tfm.MetricSet([tfm.GroupedMetric(kind, ["a", "b"], [0, 1, 0]) for kind in kinds])
    wrap(metrics.update_rollout)(parse("FM:1 ML:2", "FM:5 ML:3", "FL:6 LF"))
    assert metrics.results() == {
        "RewardByGroup": {"a": 3, "b": 4, "macro": 3.5},
        "PeakByGroup": {"a": 4, "b": 5, "macro": 4.5},
    }


@pytest.mark.parametrize("jit_compile", [None, False, True])
@pytest.mark.parametrize("num_envs", [64, 1000])
def test_the_extremes_of_a_crowded_step_are_exact(num_envs, jit_compile):
    metrics = tfm.MetricSet([tfm.MaxReturnMetric(), tfm.MinReturnMetric()])
    rewards = np.random.default_rng(0).permutation(num_envs).astype(np.float32)
    before, after = np.full(num_envs, FIRST, np.int32), np.full(num_envs, LAST, np.int32)
    update = metrics if jit_compile is None else tf.function(metrics, jit_compile=jit_compile)
    update(tfm.Trajectory(before, (), (), (), after, rewards, rewards))
    assert metrics.results() == {"MaxReturn": num_envs - 1, "MinReturn": 0}


def test_a_subclass_may_supply_its_own_info_key():
    class Effort(tfm.InfoMetric):
        def call(self, trajectory):
            return super().call(trajectory.replace(policy_info={"effort": 2 * trajectory.reward}))

    effort = Effort("effort")
    tfm.Driver(Corridor(), lambda observation: 1, [effort]).run(num_steps=10)
    assert effort.result() == 10


@pytest.mark.parametrize("wrap", [lambda call: call, tf.function])
def test_two_recorders_of_different_sizes_take_turns(wrap):
    metrics = tfm.MetricSet([tfm.EnvironmentSteps(), tfm.EpisodeMetric("Return", buffer_size=99)])
    steps = {size: wrap(tfm.Recorder(metrics, "same_step").step) for size in (1, 3)}
    for time in range(1, 13):
        for size, step in steps.items():
            done = np.full(size, time % (size + 1) == 0)
            step(np.full(size, size, np.float32), done, np.zeros(size, bool))
    assert metrics.results() == {"EnvironmentSteps": 48, "Return": (6 * 2 + 9 * 12) / 15}


def test_a_statistic_may_read_the_users_variables():
    weight = tf.Variable(1.0, dtype=tf.float64)
    metric = feed(tfm.EpisodeMetric("Own", statistic=lambda v: weight * v[0]), "FL:3")
    assert metric.result() == 3
    weight.assign(2)
    assert metric.result() == 6


def test_a_step_can_be_sent_again_after_a_function_has_failed():
    errors = [RuntimeError()]

    def reward(step):
        if errors:
            raise errors.pop()
        return step.reward

    metric = tfm.EpisodeMetric("Own", reward)
    recorder = tfm.Recorder(metric, "next_step")
    with pytest.raises(RuntimeError):
        recorder.step(3.0, True)
    recorder.step(3.0, True)
    assert metric.result() == 3


@pytest.mark.parametrize(
    ("statistic", "by_hand"),
    [
        (lambda values: tf.reduce_sum(tf.sort(values)[-3:]), lambda some: sum(sorted(some)[-3:])),
        (lambda values: tf.reduce_sum(tf.ones_like(values)), len),
        (lambda values: tf.math.top_k(values, 2).values[-1], lambda some: sorted(some)[-2]),
    ],
)
def test_a_statistic_under_xla_sees_no_empty_slot(statistic, by_hand):
    alone, inner = (tfm.EpisodeMetric("Own", statistic=statistic, buffer_size=6) for _ in range(2))
    metrics = tfm.MetricSet([alone, tfm.GroupedMetric(inner, ["none", "all"], [1])])
    recorder, returns = tfm.Recorder(metrics, "same_step"), [5.0, 9.0, 2.0, 7.0, 1.0, 8.0, 3.0]
    read = tf.function(metrics.results, jit_compile=True)
    recorder.step(returns[0], True)
    for count in range(2, 8):
        recorder.step(returns[count - 1], True)
        expected = by_hand(returns[:count][-6:])
        by_group = {"none": 0, "all": expected, "macro": expected}
        assert read() == {"Own": expected, "OwnByGroup": by_group}


def test_a_statistic_of_a_large_window_is_nan_under_xla_until_that_is_full():
    metric = tfm.EpisodeMetric("Own", statistic=lambda v: tf.sort(v)[-1], buffer_size=101)
    recorder, read = tfm.Recorder(metric, "same_step"), tf.function(metric.result, jit_compile=True)
    recorder.rollout(np.arange(100.0)[:, None], np.ones((100, 1), bool))
    assert np.isnan(read())
    recorder.step(3.0, True)
    assert read() == 99
