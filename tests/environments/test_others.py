"""Meta-World, dm_env, and the arrays of JAX and PyTorch."""

import dm_env
import gymnasium as gym
import jax.numpy as jnp
import numpy as np
import pytest
import tensorflow as tf
import torch
from metaworld.policies import ENV_POLICY_MAP
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

import tfmetrics as tfm
from tests.envs import Walk


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_meta_worlds_expert_succeeds(absl_log):
    tasks = ["reach-v3", "drawer-close-v3"]
    env = gym.make_vec(
        "Meta-World/custom-mt-envs",
        vector_strategy="sync",
        envs_list=tasks,
        seed=0,
        max_episode_steps=120,
    )
    experts = [ENV_POLICY_MAP[task]() for task in tasks]

    def policy(observations):
        return np.stack([e.get_action(o) for e, o in zip(experts, observations, strict=True)])

    rate = tfm.SuccessRateMetric(key="success", when="any")
    metrics = [tfm.GroupedMetric(rate, tasks, by=[0, 1], name="rate")]
    scores = tfm.evaluate(env, policy, 4, metrics=metrics)
    assert scores == {"rate": {"reach-v3": 1, "drawer-close-v3": 1, "macro": 1}}
    assert absl_log() == []

    scores = tfm.evaluate(env, policy, 2, metrics=[tfm.SuccessRateMetric()])
    assert np.isnan(scores["SuccessRate"])
    assert "'success'" in absl_log()[0]


def test_a_vec_env_is_scored_beneath_its_normaliser_which_stays_as_it_was():
    class Named(Walk):
        def reset(self, **arguments):
            return super().reset(**arguments)[0], {"task": int(self.truncates)}

    env = VecNormalize(DummyVecEnv([lambda: Named(3), lambda: Named(5, truncates=True)]))
    kinds = tfm.AverageReturnMetric, tfm.TruncationRateMetric
    metrics = [tfm.GroupedMetric(kind(), ["a", "b"]) for kind in kinds]
    expected = [{"a": 3, "b": 5, "macro": 4}, {"a": 0, "b": 1, "macro": 0.5}]
    tfm.Driver(env, None, metrics).run(num_steps=40)
    assert [metric.result() for metric in metrics] == expected
    counts = env.obs_rms.count, env.ret_rms.count
    assert list(tfm.evaluate(env, None, 4, metrics=metrics).values()) == expected
    assert (env.obs_rms.count, env.ret_rms.count) == counts


@pytest.mark.parametrize(
    "wrap",
    [
        lambda env, metric: tfm.RecordMetrics(VecNormalize(env), metric),
        lambda env, metric: VecNormalize(tfm.RecordMetrics(env, metric)),
    ],
)
def test_their_eval_callback_syncs_the_normaliser_of_a_recorded_vec_env(wrap, tmp_path):
    returns = tfm.AverageReturnMetric(buffer_size=None)
    env = wrap(make_vec_env("CartPole-v1", 2), returns)
    other = VecNormalize(make_vec_env("CartPole-v1", 1), training=False, norm_reward=False)
    model = PPO("MlpPolicy", env, n_steps=64, n_epochs=1, seed=0)
    model.learn(128, EvalCallback(other, n_eval_episodes=1, eval_freq=64, verbose=0))
    assert other.obs_rms.count == env.obs_rms.count > 100
    assert float(returns.result()) == pytest.approx(
        np.mean([each["r"] for each in model.ep_info_buffer])
    )
    model.get_vec_normalize_env().save(tmp_path / "statistics")
    assert VecNormalize.load(tmp_path / "statistics", other.venv).obs_rms.count > 100


def test_a_recorded_vec_env_has_its_env_and_passes_settings_on():
    inner = VecNormalize(DummyVecEnv([lambda: Walk(3)]))
    env = tfm.RecordMetrics(inner, tfm.AverageReturnMetric())
    env.training = False
    assert (env.env, env.unwrapped, inner.training) == (inner, inner.venv, False)
    assert env.measures_beneath == ["VecNormalize"]
    assert isinstance(env, tfm.RecordMetrics)
    assert tfm.evaluate(VecNormalize(env), None, 2)["AverageReturn"] == 3


class Steps(dm_env.Environment):
    """Pays 2 a step for three steps. Every other episode is truncated."""

    episodes = 0

    def reset(self):
        self.time, self.episodes = 0, self.episodes + 1
        return dm_env.restart({"time": np.float32(0)})

    def step(self, action):
        tf.nest.map_structure(lambda spec, part: spec.validate(part), self.action_spec(), action)
        self.time += 1
        observation = {"time": np.float32(self.time)}
        if self.time < 3:
            return dm_env.transition(2.0, observation)
        return (dm_env.termination if self.episodes % 2 else dm_env.truncation)(2.0, observation)

    def observation_spec(self):
        return {"time": dm_env.specs.Array((), np.float32)}

    def action_spec(self):
        specs = dm_env.specs
        dtypes = np.float64, np.uint8, np.int16, np.uint32, np.int64, bool
        bounded = specs.BoundedArray((2,), np.float32, [-1, 3], [0, 4])
        return specs.DiscreteArray(3), bounded, *(specs.Array((9,), dtype) for dtype in dtypes)


def test_dm_env():
    times = tfm.EpisodeSumMetric(lambda rows: rows.observation["time"], "times")
    metrics = [tfm.AverageReturnMetric(), tfm.TruncationRateMetric(), times]
    assert list(tfm.evaluate(Steps(), None, 4, metrics=metrics).values()) == [6, 0.5, 0 + 1 + 2]
    assert tfm.Driver(Steps(), None, metrics).run(num_episodes=2) == (6, 2)
    with pytest.raises(ValueError, match="For dm_env or TF-Agents, use Driver"):
        tfm.RecordMetrics(Steps())


def with_gradient(values):
    return torch.tensor(values, dtype=torch.bfloat16, requires_grad=True)


@pytest.mark.parametrize("convert", [jnp.array, torch.tensor, with_gradient])
def test_a_recorder_takes_their_arrays(convert):
    metrics = tfm.MetricSet([tfm.AverageReturnMetric(), tfm.InfoMetric("cost")])
    recorder = tfm.Recorder(metrics, "same_step")
    recorder.step(convert([1, 2]), convert([0, 0]), info={"cost": convert([1, 1])})
    recorder.rollout(convert([[1, 2]]), convert([[1, 1]]), info={"cost": convert([[1, 1]])})
    assert list(metrics.results().values()) == [3, 2]


@pytest.mark.parametrize("convert", [jnp.array, torch.tensor, tf.constant])
@pytest.mark.parametrize("name", ["CartPole-v1", "FrozenLake-v1"])
def test_a_policy_may_return_their_arrays(convert, name):
    for env, action in [(gym.make(name), 1), (gym.make_vec(name, 2), [1, 1])]:
        ours, plain = (
            tfm.evaluate(env, lambda _, given=given: given, 2, seed=0)
            for given in (convert(action), np.array(action)[()])
        )
        assert ours == plain


def test_an_environment_in_pytorch_gets_its_own_tensors():
    class InTorch(gym.Wrapper):
        def reset(self, **arguments):
            return torch.tensor(self.env.reset(**arguments)[0]), {}

        def step(self, action):
            assert torch.is_tensor(action)
            observation, reward, *rest = self.env.step(action)
            return torch.tensor(observation), torch.tensor(reward), *rest

    scores = tfm.evaluate(InTorch(Walk(3)), lambda observation: observation[0], 1)
    assert scores["AverageReturn"] == 3
