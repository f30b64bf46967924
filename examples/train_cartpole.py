"""Trains a small PPO agent on CartPole. The same command resumes an interrupted run.

python examples/train_cartpole.py --logdir runs/cartpole
tfmetrics run --policy runs/cartpole/policy.keras

Its videos need the `video` extra and pygame-ce.
"""

import argparse
from pathlib import Path

import gin
import gymnasium as gym
import keras
import numpy as np
import tensorflow as tf
from gymnasium.wrappers.utils import RunningMeanStd
from gymnasium.wrappers.vector import NormalizeObservation, NormalizeReward

import tfmetrics as tfm


def network(num_outputs: int) -> keras.Model:
    hidden = [keras.layers.Dense(64, "tanh", kernel_initializer="orthogonal") for _ in range(2)]
    output = keras.layers.Dense(num_outputs, kernel_initializer="zeros")
    return keras.Sequential([keras.Input([4]), *hidden, output])


@gin.configurable
class Agent(tf.Module):
    """PPO with generalised advantage estimation. `actor` maps [B, 4] to [B, 2] logits."""

    def __init__(
        self, learning_rate: float, discount: float, gae_lambda: float, clip: float, updates: int
    ) -> None:
        super().__init__()
        self.actor, self.critic = network(2), network(1)
        self.weights = [*self.actor.trainable_variables, *self.critic.trainable_variables]
        self.optimizer = keras.optimizers.Adam(learning_rate)
        self.discount, self.gae_lambda = discount, gae_lambda
        self.clip, self.updates = clip, updates

    @tf.function
    def explore(self, observations: tf.Tensor) -> tf.Tensor:
        return tf.random.categorical(self.actor(observations), 1)[:, 0]

    @tf.function
    def exploit(self, observations: tf.Tensor) -> tf.Tensor:
        return tf.argmax(self.actor(observations), axis=1)

    def export(self, path: Path, statistics: RunningMeanStd) -> None:
        """Saves the actor behind a layer that normalises raw observations by `statistics`."""
        normalise = keras.layers.Normalization(mean=statistics.mean, variance=statistics.var)
        keras.Sequential([keras.Input([4]), normalise, self.actor]).save(path)

    def learn(self, rows: list[tfm.Trajectory]) -> dict[str, tf.Tensor]:
        """Learns from consecutive [B] rows, and returns the losses."""
        rollout = tf.nest.map_structure(lambda *steps: np.stack(steps), *rows)
        values = self.critic(rollout.observation.reshape(-1, 4)).numpy().reshape(len(rows), -1)
        # The row after an episode's end holds its last observation, so a truncation bootstraps.
        future = self.discount * rollout.discount[:-1] * values[1:]
        advantages = rollout.reward[:-1] + future - values[:-1]
        decay = self.discount * self.gae_lambda * ~rollout.is_last()
        for time in reversed(range(len(advantages) - 1)):
            advantages[time] += decay[time] * advantages[time + 1]
        live = ~rollout.is_boundary()[:-1]
        advantages = advantages[live].astype(np.float32)
        observations, actions = rollout.observation[:-1][live], rollout.action[:-1][live]
        return self.fit(observations, actions, advantages, advantages + values[:-1][live])

    @tf.function(reduce_retracing=True)
    def fit(
        self, observations: tf.Tensor, actions: tf.Tensor, advantages: tf.Tensor, targets: tf.Tensor
    ) -> dict[str, tf.Tensor]:
        def log_probabilities() -> tf.Tensor:
            return tf.gather(tf.nn.log_softmax(self.actor(observations)), actions, batch_dims=1)

        before = log_probabilities()
        advantages -= tf.reduce_mean(advantages)
        advantages /= tf.math.reduce_std(advantages) + 1e-8
        actor_loss = critic_loss = tf.zeros([])
        for _ in tf.range(self.updates):
            with tf.GradientTape() as tape:
                ratios = tf.exp(log_probabilities() - before)
                clipped = tf.clip_by_value(ratios, 1 - self.clip, 1 + self.clip)
                actor_loss = -tf.reduce_mean(tf.minimum(ratios * advantages, clipped * advantages))
                critic_loss = tf.reduce_mean((self.critic(observations)[:, 0] - targets) ** 2)
                loss = actor_loss + critic_loss
            gradients = tape.gradient(loss, self.weights)
            self.optimizer.apply_gradients(zip(gradients, self.weights, strict=True))
        return {"actor": actor_loss, "critic": critic_loss}


@gin.configurable
def train(logdir: str, seed: int, num_envs: int, batch_steps: int, eval_steps: int) -> None:
    keras.utils.set_random_seed(seed)
    agent, rows = Agent(), []  # type: ignore[call-arg, var-annotated]
    config = {"seed": seed, "batch_steps": batch_steps, **gin.get_bindings(Agent)}
    env = NormalizeReward(NormalizeObservation(gym.make_vec("CartPole-v1", num_envs, "sync")))
    eval_env = gym.make_vec("CartPole-v1", num_envs, "sync", render_mode="rgb_array")

    with tfm.Run(logdir, config=config, save={"agent": agent}) as run:
        driver = tfm.Driver(run.record(env), agent.explore, rows.append, seed=seed)
        run.evaluate_every(eval_steps, eval_env, agent.exploit, num_episodes=16, video=True)
        for _ in run:  # Resumes first, if it can.
            driver.run(num_steps=batch_steps)
            run.log(loss=agent.learn(rows))
            rows.clear()
        score = run.load_best()
        agent.export(run.folder / "policy.keras", env.env.obs_rms)
    print(f"Saved policy.keras in the run's folder. Its evaluation return was {score:.1f}.")


def main() -> None:
    config = Path(__file__).resolve().parents[1] / "configs" / "train_cartpole.gin"
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--logdir", default="runs/cartpole", help="a folder or a URL")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--gin_file", default=str(config))
    parser.add_argument("--gin_param", action="append", help="a binding that overrides the file")
    args = parser.parse_args()
    gin.parse_config_files_and_bindings([args.gin_file], args.gin_param)
    train(args.logdir, args.seed)


if __name__ == "__main__":
    main()
