"""Rewards, flags, actions, observations and info in forms other than plain arrays."""

import collections
import csv

import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf

import tfmetrics as tfm
from tests.catalogue import RewardSum
from tests.envs import Walk, vector, walks

OUTPUTS = "observation", "reward", "terminated", "truncated", "info"


def changed(env, **changes):
    """`env`, with a function applied to each of the named outputs of a step."""
    base = gym.vector.VectorWrapper if isinstance(env, gym.vector.VectorEnv) else gym.Wrapper

    class Changed(base):
        def step(self, action):
            outputs = zip(OUTPUTS, self.env.step(action), strict=True)
            return tuple(changes[name](x) if name in changes else x for name, x in outputs)

    return Changed(env)


def average_return(env, *observers, policy=None):
    metric = tfm.AverageReturnMetric()
    tfm.Driver(env, policy, [metric, *observers]).run(num_episodes=4)
    return metric.result()


@pytest.mark.parametrize("form", [tuple, list, np.array, tf.constant])
def test_a_reward_of_several_components(form):
    assert average_return(changed(Walk(3), reward=lambda x: form([x, 2 * x]))) == 9


@pytest.mark.parametrize("form", [int, np.float32, tf.constant, lambda x: [x], np.atleast_1d])
def test_one_flag(form):
    assert average_return(changed(Walk(3), terminated=form, truncated=form)) == 3


@pytest.mark.parametrize("form", [lambda x: [x, x], lambda x: np.full(2, x), lambda x: {"a": x}])
def test_several_flags_of_a_single_environment_are_refused(form):
    with pytest.raises(ValueError, match=r"terminated must be one flag.*Recorder"):
        average_return(changed(Walk(3), terminated=form))


def test_tuples_of_rows_and_one_truncated_for_all():
    env = changed(walks(3, 3), reward=tuple, terminated=tuple, truncated=lambda _: False)
    assert average_return(env) == 3


def test_a_tuple_is_rows_or_else_the_parts_of_a_reward():
    metric = tfm.AverageReturnMetric()
    tfm.Recorder(metric, "same_step").rollout(([1, 2], [3, 4]), ([0, 0], [1, 1]))
    assert metric.result() == 5
    metric = tfm.MaxReturnMetric()
    tfm.Recorder(metric, "same_step").step(([1, 2], [10, 20]), [1, 1])
    assert metric.result() == 22


def test_a_policy_may_return_a_list_of_tensors():
    env = gym.make_vec("CartPole-v1", 2, "sync", max_episode_steps=5)
    assert average_return(env, policy=lambda _: [tf.constant(0), tf.constant(1)]) == 5


def test_info_may_be_any_mapping():
    cost = tfm.InfoMetric("cost")
    average_return(changed(Walk(3), info=lambda _: collections.UserDict(cost=2)), cost)
    assert cost.result() == 6


@pytest.mark.parametrize("make", [lambda: Walk(3), lambda: walks(3, 3)])
def test_keys_that_nobody_reads_may_hold_anything(make):
    class Unreadable:
        def __array__(self, *args, **kwargs):
            raise RuntimeError

    info = {
        "object": Unreadable(),
        "ragged": [np.zeros((2, 2)), np.zeros((2, 3))],
        "wide": np.ones(2, np.longdouble),
        "x": np.ones(2),
        "_x": np.ones(5),
    }
    info["itself"] = info
    assert average_return(changed(make(), info=lambda _: info), RewardSum()) == 3


@pytest.mark.parametrize("change", [lambda x: {"a": x, "b": x}, lambda x: np.tile(x, 2)])
def test_a_final_observation_that_does_not_fit_is_refused_if_it_is_read(change):
    env = changed(walks(3, 3, mode="SameStep"), observation=change)
    assert average_return(env, lambda row: None) == 3
    with pytest.raises(ValueError, match="does not fit the batch"):
        average_return(env, lambda row: row.policy_info["next_observation"])


def test_observations_of_text():
    def make():
        space = gym.spaces.Text(9)
        return gym.wrappers.TransformObservation(Walk(3), lambda _: "a", space)

    assert average_return(vector([make] * 2, "SameStep"), lambda row: None) == 3


def test_a_run_writes_the_episodes_of_an_inner_recorder(tmp_path):
    path = tmp_path / "episodes.csv"
    with tfm.EpisodeLog(path) as log:
        tfm.Driver(tfm.RecordMetrics(Walk(1), episode_log=log)).run(num_episodes=200)
        assert len(list(csv.DictReader(path.read_text().splitlines()))) == 200
