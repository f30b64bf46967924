"""The copies that an evaluation runs on are traced once, and are never out of date."""

import copy

import numpy as np
import pytest
import tensorflow as tf

import tfmetrics as tfm
from tests.catalogue import RewardSum
from tests.oracle import feed
from tfmetrics.collect.metric_copies import unused_copies


def evaluated(metric, *streams):
    copies = unused_copies([metric], len(streams))
    return feed(copies, *streams).results()[metric.name]


class Scaled(RewardSum):
    def __init__(self, read):
        super().__init__()
        self.read = read

    def result(self):
        return self.total * self.read(self.scale)


def layer(scale):
    dense = tf.keras.layers.Dense(1, use_bias=False)
    dense.build((None, 1))
    dense.set_weights([np.full((1, 1), scale)])
    return dense


@pytest.mark.parametrize(
    ("hold", "read"),
    [
        (float, lambda held: held),
        (lambda scale: np.array([scale]), lambda held: held[0]),
        (lambda scale: {"a": [scale]}, lambda held: held["a"][0]),
        (lambda scale: lambda: scale, lambda held: held()),
        (tf.constant, lambda held: held),
        (tf.Variable, lambda held: held),
        (layer, lambda held: held(tf.ones([1, 1]))[0, 0]),
    ],
    ids=["float", "array", "nest", "function", "tensor", "variable", "layer"],
)
def test_a_copy_has_what_the_metric_holds_now(hold, read):
    metric = Scaled(read)
    for scale in (1.0, 2.0, 3.0, 4.0):
        metric.scale = hold(scale)
        assert evaluated(metric, "FL:5") == 5 * scale


def test_a_copy_reads_a_built_in_metric_as_it_is_now():
    metric = Scaled(lambda held: tf.cast(held.result(), tf.float32))
    metric.scale = tfm.EnvironmentSteps()
    for steps in range(4):
        assert evaluated(metric, "FL:5") == 5 * steps
        feed(metric.scale, "MM")


@pytest.mark.parametrize("is_subclass", [True, False])
def test_a_metric_around_a_built_in_one_can_be_evaluated_again(is_subclass):
    class Doubled(tfm.AverageReturnMetric):
        def call(self, trajectory):
            return super().call(trajectory.replace(reward=2 * trajectory.reward))

    class Holder(tfm.TFStepMetric):
        def __init__(self):
            super().__init__("Holder")
            self.inner = tfm.AverageReturnMetric()

        def call(self, trajectory):
            return self.inner(trajectory.replace(reward=2 * trajectory.reward))

        def result(self):
            return self.inner.result()

        def reset(self):
            self.inner.reset()

    metric = Doubled() if is_subclass else Holder()
    assert [evaluated(metric, f"FL:{reward} FM:9") for reward in range(3)] == [0, 2, 4]
    assert evaluated(metric, "FL:1", "FL:2") == 3


def test_a_foreign_metric_needs_no_attribute_dict():
    class Calls:
        __slots__ = ("total",)
        name = "Calls"

        def __call__(self, step):
            self.total += 1

        def result(self):
            return self.total

        def reset(self):
            self.total = 0

    assert evaluated(Calls(), "FM ML") == 2


def test_a_subclass_beside_other_windows_can_be_evaluated_again():
    class Percent(tfm.AverageReturnMetric):
        def result(self):
            return 100 * super().result()

    metrics = [Percent("percent"), tfm.AverageReturnMetric(), tfm.MaxReturnMetric()]
    for reward in (1, 2, 3):
        copies = feed(unused_copies(metrics, 1), f"FL:{reward}")
        assert list(copies.results().values()) == [100 * reward, reward, reward]


def test_a_copy_goes_on_from_an_assigned_count_and_keeps_a_fault():
    counter = tfm.EnvironmentSteps(dtype=tf.int32)
    counter.environment_steps.assign(100)
    assert feed(copy.deepcopy(counter), "MM MM").result() == 102
    feed(tf.function(counter), "LM:1")
    twin = copy.deepcopy(counter)
    with pytest.raises(ValueError, match="whole_games"):
        twin.result()
    twin.reset()
    assert twin.result() == 0
