"""`Driver` and `evaluate` on TF-Agents' environments, with its policies."""

import gym
import numpy as np
import pytest
import tensorflow as tf
from tf_agents.environments import (
    batched_py_environment,
    py_environment,
    suite_gym,
    tf_py_environment,
)
from tf_agents.eval import metric_utils
from tf_agents.metrics import py_metrics, tf_metrics
from tf_agents.policies import (
    epsilon_greedy_policy,
    fixed_policy,
    random_py_policy,
    random_tf_policy,
    scripted_py_policy,
)
from tf_agents.specs import ArraySpec, BoundedArraySpec
from tf_agents.train import actor
from tf_agents.trajectories import time_step

import tfmetrics as tfm


class Scripted(py_environment.PyEnvironment):
    """Goes round `types`, such as "FML", and pays 1 for every step that does not lead to FIRST."""

    def __init__(self, types):
        super().__init__()
        self.types, self.time = types, 0

    def observation_spec(self):
        return ArraySpec((), np.int32)

    def action_spec(self):
        return BoundedArraySpec((), np.int32, 0, 3)

    def get_info(self):
        return {"cost": 2}

    def _reset(self):
        self.time = -1
        return self._step(np.int32(0))

    def _step(self, action):
        assert self.action_spec().check_array(np.asarray(action))
        self.time += 1
        kind = "FML".index(self.types[self.time % len(self.types)])
        fields = np.int32(kind), np.float32(kind > 0), np.float32(kind < 2), np.int32(self.time)
        return time_step.TimeStep(*map(np.asarray, fields))


def make(kind, types):
    env = Scripted(types)
    if kind == "batched":
        env = batched_py_environment.BatchedPyEnvironment([env, Scripted(types)])
    if kind == "tf":
        env = tf_py_environment.TFPyEnvironment(env)
        return env, random_tf_policy.RandomTFPolicy(env.time_step_spec(), env.action_spec())
    return env, random_py_policy.RandomPyPolicy(env.time_step_spec(), env.action_spec())


@pytest.mark.parametrize("kind", ["single", "batched", "tf"])
@pytest.mark.parametrize(
    ("types", "length"), [("FMML", 3), ("FMLML", 4), ("FMLL", 3), ("F" + "L" * 9, 1)], ids=str
)
def test_games_and_bandits_need_no_setting(kind, types, length, absl_log):
    env, policy = make(kind, types)
    kinds = tfm.MinReturnMetric, tfm.AverageEpisodeLengthMetric, tfm.TruncationRateMetric
    metrics = [*(kind() for kind in kinds), tfm.InfoMetric("cost")]
    for acting in (policy, None):
        scores = tfm.evaluate(env, acting, 4, metrics=metrics)
        assert list(scores.values()) == [length, length, 0, 2 * length]
    theirs = tf_metrics.AverageReturnMetric(batch_size=env.batch_size or 1)
    driver = tfm.Driver(env, policy, [metrics[0], theirs])
    assert [driver.run(num_episodes=2) for _ in range(2)] == [(2 * length, 2)] * 2
    assert metrics[0].result() == theirs.result() == length
    assert absl_log() == []


def test_an_environment_that_never_resets_is_refused():
    with pytest.raises(ValueError, match="auto_reset=True"):
        tfm.evaluate(Scripted("FM" + "L" * 9), None, 3)


def test_once_it_has_reset_lives_lost_in_a_row_are_trusted():
    assert tfm.evaluate(Scripted("FMLFMLLLLML"), None, 2)["AverageEpisodeLength"] == (2 + 7) / 2


def test_each_evaluation_uses_the_policy_as_it_is_then():
    env, _ = make("tf", "FMML")
    greedy = fixed_policy.FixedPolicy(np.int32(3), env.time_step_spec(), env.action_spec())
    epsilon = [0.0]
    policy = epsilon_greedy_policy.EpsilonGreedyPolicy(greedy, lambda: epsilon[0])
    metrics = [tfm.ActionFrequencyMetric(4)]
    assert tfm.evaluate(env, policy, 20, metrics=metrics)["ActionFrequency"][3] == 1
    epsilon[0] = 1.0
    assert tfm.evaluate(env, policy, 20, metrics=metrics)["ActionFrequency"][3] < 0.8


def test_a_policy_that_works_only_eagerly_is_evaluated_too():
    class Eager(random_tf_policy.RandomTFPolicy):
        def _action(self, time_step, policy_state, seed):
            assert time_step.observation.numpy() >= 0
            return super()._action(time_step, policy_state, seed)

    env, _ = make("tf", "FMML")
    policy = Eager(env.time_step_spec(), env.action_spec())
    assert tfm.evaluate(env, policy, 2)["AverageReturn"] == 3


@pytest.mark.parametrize("module", [tf_metrics, py_metrics])
def test_an_evaluation_refuses_their_windows_if_they_are_too_small(module, absl_log):
    env, metrics = Scripted("FML"), [module.AverageReturnMetric()]
    assert tfm.evaluate(env, None, 10, metrics=metrics) == {"AverageReturn": 2}
    assert absl_log() == []
    with pytest.raises(ValueError, match="holds only 10 of the 11 episodes"):
        tfm.evaluate(env, None, 11, metrics=metrics)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32])
def test_random_actions_for_an_unbounded_spec_are_of_a_usual_size(dtype):
    class Unbounded(Scripted):
        def action_spec(self):
            return BoundedArraySpec((), dtype)

        def _reset(self):
            self.time = -1
            return self._step(dtype(0))

    rows = []
    tfm.Driver(Unbounded("FML"), None, rows.append, seed=0).run(num_steps=50)
    assert 1 <= np.abs([row.action for row in rows]).max() < 5


def test_clipping_within_their_gym_wrapper_is_refused():
    class ClipRewardEnv(gym.RewardWrapper):
        reward = staticmethod(np.sign)

    env = tf_py_environment.TFPyEnvironment(
        suite_gym.load("CartPole-v1", gym_env_wrappers=[ClipRewardEnv])
    )
    with pytest.raises(ValueError, match="clips rewards"):
        tfm.evaluate(env, None, 1)


def test_a_function_with_a_reset_is_told_of_first_steps():
    class Counting:
        starts = 0

        def reset(self, mask):
            self.starts += mask.sum()

        def __call__(self, observation):
            assert self.starts == observation // 4 + 1
            return np.int32(0)

    assert tfm.evaluate(Scripted("FMML"), Counting(), 3)["NumberOfEpisodes"] == 3


def test_a_set_made_for_their_drivers_is_evaluated_as_it_is():
    metrics = tfm.MetricSet([tfm.MaxReturnMetric()], whole_games=True)
    assert tfm.evaluate(Scripted("FMLML"), None, 2, metrics=metrics) == {"MaxReturn": 4}


def test_a_policys_state_is_carried_and_restarted():
    env, rows = Scripted("FMML"), []
    script = [(1, np.int32(action)) for action in (1, 2, 3, 0)]
    policy = scripted_py_policy.ScriptedPyPolicy(env.time_step_spec(), env.action_spec(), script)
    tfm.Driver(env, policy, rows.append).run(num_episodes=2)
    assert [row.action.item() for row in rows if not row.is_boundary()] == [1, 2, 3] * 2


def test_their_actor_needs_a_plain_list():
    env, policy = make("single", "FML")
    metrics, step = tfm.MetricSet([tfm.NumberOfEpisodes()]), tf.Variable(0)
    with pytest.raises(TypeError, match="plain list"):
        actor.Actor(env, policy, step, steps_per_run=1, metrics=metrics)
    with pytest.raises(ValueError, match="plain list"):
        actor.Actor(env, policy, step, steps_per_run=1, metrics=list(metrics)).run()
    actor.Actor(env, policy, step, episodes_per_run=2, observers=[metrics]).run()
    assert metrics["NumberOfEpisodes"].result() == 2


def test_only_our_evaluation_is_fair_to_long_episodes():
    singles = [Scripted("FML"), Scripted("F" + "M" * 49 + "L")]
    env = tf_py_environment.TFPyEnvironment(batched_py_environment.BatchedPyEnvironment(singles))
    policy = random_tf_policy.RandomTFPolicy(env.time_step_spec(), env.action_spec())
    metrics = [tfm.AverageReturnMetric("ours"), tf_metrics.AverageReturnMetric(batch_size=2)]
    assert list(metric_utils.eager_compute(metrics, env, policy, 4).values()) == [2, 2]
    assert tfm.evaluate(env, policy, 4, metrics=metrics[:1]) == {"ours": 26}
