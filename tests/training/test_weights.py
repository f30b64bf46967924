"""Weights that are not finite stop a run, and other state does not."""

import math

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfmetrics as tfm
from tests.training.callbacks.agent import Agent
from tests.training.callbacks.test_python_state import module
from tests.training.saving import steps_in, train


@pytest.mark.parametrize("save_every", [5, 10**6])
@pytest.mark.parametrize(
    "ruin",
    [
        lambda agent: agent.model.layers[1].bias.assign([math.nan]),
        lambda agent: agent.bias.assign(math.inf),
        lambda agent: setattr(agent.replay, "rows", agent.replay.rows * math.nan),
    ],
    ids=["keras", "variable", "array"],
)
def test_ruined_weights_stop_the_run_and_are_never_saved(ruin, save_every, tmp_path):
    train(tmp_path, {"agent": Agent()}, 1)
    agent = Agent()
    with pytest.raises(FloatingPointError, match=r"weights trackables\['agent'\]\..* no longer"):
        train(tmp_path, {"agent": agent}, 9, lambda i: i < 2 or ruin(agent), save_every=save_every)
    assert steps_in(tmp_path) == ([5, 10] if save_every == 5 else [5])


@pytest.mark.parametrize("make", [tf.Variable, np.array])
def test_ruined_weights_stop_the_run_between_saves(make, tmp_path):
    def work(iteration):
        if iteration == 3:
            weight.assign([math.nan]) if make is tf.Variable else weight.fill(math.nan)

    weight = make([0.0])
    with pytest.raises(FloatingPointError):
        train(tmp_path, {"weight": weight}, 10**9, work)


def test_an_array_that_overflows_and_recovers_only_puts_off_a_save(tmp_path):
    errors = np.zeros(3)
    train(
        tmp_path, {"e": errors}, 4, lambda i: errors.fill(math.nan if i == 1 else 0), keep_every=10
    )
    assert steps_in(tmp_path) == [15, 20]


def test_the_last_finite_checkpoint_outlasts_a_nan_that_may_be_right(tmp_path):
    for iterations in (4, 6):
        table = np.zeros(3)
        options = {"save_every": 5, "keep_last": 1}
        train(
            tmp_path,
            {"q": table},
            iterations,
            lambda i, q=table: i < 2 or q.put(0, math.nan),
            **options,
        )
    assert steps_in(tmp_path) == [10, 30]


def test_the_last_finite_checkpoint_outlasts_nan_in_arrays_made_late(tmp_path):
    agent = module(weights=None)

    def work(iteration):
        agent.weights = np.full(3, math.nan if iteration else 1.0)

    train(tmp_path, {"agent": agent}, 4, work, save_every=5, keep_last=1)
    assert steps_in(tmp_path) == [5, 20]


def test_state_that_rightly_is_not_finite_stops_nothing(tmp_path):
    class Ratio(tfm.TFStepMetric):
        def __init__(self):
            super().__init__("Ratio")
            self.ratio, self.parts = tf.Variable(0.0), np.zeros(2)

        def call(self, trajectory): ...
        def reset(self): ...
        def result(self): ...

    agent = module(best=tf.Variable(-math.inf), last=tf.Variable(0.0, False), loss=0.0)
    agent.mask, agent.mean, agent.ratio = np.zeros(3), keras.metrics.Mean(), Ratio()
    agent.error, agent.kl, agent.allowed = np.float32(0), tf.constant(0.0), tf.Variable([0.0, 0.0])

    def work(iteration):
        agent.last.assign(math.nan), agent.mean(math.nan), agent.ratio.ratio.assign(math.nan)
        agent.loss, agent.error = math.nan, np.float32(math.nan)
        agent.kl = tf.constant(math.nan)
        agent.allowed.assign([0, -math.inf])
        agent.mask[:], agent.ratio.parts[:] = -math.inf, math.nan

    assert train(tmp_path, {"agent": agent}, 3, work, save_every=5).step == 15
