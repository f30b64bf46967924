"""Subclasses, written as they would be for TF-Agents."""

import types

import numpy as np
import pytest
import tensorflow as tf

import tfmetrics as tfm
from tests.oracle import feed, parse, steps_of


class DoubledReturn(tfm.AverageReturnMetric):
    def call(self, trajectory):
        return super().call(trajectory.replace(reward=2 * trajectory.reward))


class GoodEndings(tfm.TFStepMetric):
    def __init__(self):
        super().__init__("GoodEndings")
        self.count = tf.Variable(0)
        self.rewards = tfm.TFDeque(2, tf.float32)

    def call(self, trajectory):
        for index in tf.where(trajectory.is_last())[:, 0]:
            if trajectory.reward[index] > 0:
                self.count.assign_add(1)
                self.rewards.add(trajectory.reward[index])

    def result(self):
        return self.rewards.mean()


STREAMS = ("FM:1 ML:2 LF FL:5", "FL:-1 LF FM:1 ML:3")


@pytest.mark.parametrize("in_set", [False, True])
@pytest.mark.parametrize("as_rollout", [False, True])
@pytest.mark.parametrize(("kind", "expected"), [(DoubledReturn, 5.5), (GoodEndings, 4)])
def test_a_subclass_runs_its_own_call(kind, expected, in_set, as_rollout, absl_log):
    metric = kind()
    observer = tfm.MetricSet([metric, tfm.MaxReturnMetric()]) if in_set else metric
    if as_rollout:
        observer.update_rollout(parse(*STREAMS))
    else:
        feed(observer, *STREAMS)
    tfm.log_metrics([metric])
    assert absl_log()[-1].endswith(f"{metric.name} = {float(expected)}")


def test_a_plain_object_gains_the_methods_of_a_trajectory():
    metric = GoodEndings()
    for step in steps_of(parse(*STREAMS)):
        plain = types.SimpleNamespace(**step._asdict())
        assert metric(plain) is plain
    assert metric.count.numpy() == 3


def test_a_call_may_take_other_arguments():
    class WeightedSum(tfm.TFStepMetric):
        def __init__(self):
            super().__init__("WeightedSum")
            self.total = tf.Variable(0.0)

        def call(self, value, weight):
            return self.total.assign_add(value * weight)

    assert WeightedSum()(np.float32(2), weight=3.0) == 6


def test_a_call_may_not_read_its_own_set():
    steps = tfm.EnvironmentSteps()

    class Nosy(GoodEndings):
        def call(self, trajectory):
            self.rewards.add(tf.cast(steps.result(), tf.float32))

    with pytest.raises(ValueError, match="member of its own set"):
        feed(tfm.MetricSet([steps, Nosy()]), "FM")
    assert steps.result() == 0
