"""`evaluate` beside a loop written by hand, and beside TF-Agents' `eager_compute`."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
import tensorflow as tf
from tf_agents.environments import suite_gym, tf_py_environment
from tf_agents.eval import metric_utils
from tf_agents.metrics import tf_metrics
from tf_agents.networks import q_network
from tf_agents.policies import greedy_policy, q_policy

import tfmetrics as tfm
from benchmarks.harness import in_turns, is_wanted, print_table

Runs = tuple[Callable[[], Any], Callable[[], Any]]


def balancing(observation: np.ndarray) -> int:
    return int(observation[2] + observation[3] > 0)


def leaning(observation: np.ndarray) -> int:
    return int(observation[2] > 0)


def beside_a_loop(policy: Callable[[np.ndarray], int], num_episodes: int) -> Runs:
    env = gym.make("CartPole-v1")

    def ours() -> float:
        env.reset(seed=0)
        return tfm.evaluate(env, policy, num_episodes)["AverageReturn"]

    def by_hand() -> float:
        env.reset(seed=0)
        returns = []
        for _ in range(num_episodes):
            (observation, _), total, is_over = env.reset(), 0.0, False
            while not is_over:
                observation, reward, terminated, truncated, _ = env.step(policy(observation))
                total, is_over = total + reward, terminated or truncated
            returns.append(total)
        return np.mean(returns)

    return ours, by_hand


def beside_eager_compute(num_episodes: int) -> Runs:
    single = suite_gym.load("MountainCar-v0")  # An untrained policy lasts 200 steps there.
    env = tf_py_environment.TFPyEnvironment(single)
    network = q_network.QNetwork(env.observation_spec(), env.action_spec(), fc_layer_params=[64])
    policy = q_policy.QPolicy(env.time_step_spec(), env.action_spec(), network)
    policy = greedy_policy.GreedyPolicy(policy)
    kinds = tf_metrics.AverageReturnMetric, tf_metrics.AverageEpisodeLengthMetric
    metrics = [kind(buffer_size=num_episodes) for kind in kinds]
    return (
        lambda: tfm.evaluate(env, policy, num_episodes)["AverageReturn"],
        lambda: metric_utils.eager_compute(metrics, env, policy, num_episodes)["AverageReturn"],
    )


ROWS: dict[str, Callable[[], Runs]] = {
    "`evaluate`, 10 long episodes of CartPole | a loop": lambda: beside_a_loop(balancing, 10),
    "`evaluate`, 100 short ones | a loop": lambda: beside_a_loop(leaning, 100),
    "`evaluate`, 10 short ones | a loop": lambda: beside_a_loop(leaning, 10),
    "`evaluate`, 10 episodes of a Q-network | `eager_compute`": lambda: beside_eager_compute(10),
    "`evaluate`, 50 of those | `eager_compute`": lambda: beside_eager_compute(50),
}


def measure(name: str) -> list[str]:
    runs = ROWS[name]()
    np.testing.assert_allclose(*(run() for run in runs), rtol=1e-6)
    ours, theirs = in_turns(*runs, seconds=3)
    return [name, f"**{ours / theirs:.2f}** ({ours * 1e3:,.0f} / {theirs * 1e3:,.0f} ms)"]


if __name__ == "__main__":
    print_table(
        f"Our time over theirs, and both for an evaluation, on TensorFlow {tf.__version__}",
        ["Use", "Against", "Ratio"],
        map(measure, filter(is_wanted, ROWS)),
    )
