"""Trains a small PPO agent on CartPole. The same command resumes an interrupted run.

python examples/train_cartpole.py --logdir runs/cartpole
tfmetrics run --policy runs/cartpole/policy.keras
"""

import argparse
from pathlib import Path

import gin
import gymnasium as gym
import keras
import numpy as np
import tensorflow as tf
from absl import logging

import tfmetrics as tfm


def network(num_outputs: int) -> keras.Model:
    hidden = [keras.layers.Dense(64, "tanh", kernel_initializer="orthogonal") for _ in range(2)]
    output = keras.layers.Dense(num_outputs, kernel_initializer="zeros")
    return keras.Sequential([keras.Input([4]), *hidden, output])


@gin.configurable
class Agent:
    """PPO with generalised advantage estimation. `actor` maps [B, 4] to [B, 2] logits."""

    def __init__(
        self, learning_rate: float, discount: float, gae_lambda: float, clip: float, updates: int
    ) -> None:
        self.actor, self.critic = network(2), network(1)
        self.weights = [*self.actor.trainable_variables, *self.critic.trainable_variables]
        self.optimizer = keras.optimizers.Adam(learning_rate)
        self.optimizer.build(self.weights)  # A checkpoint restores only variables that exist.
        self.discount, self.gae_lambda = discount, gae_lambda
        self.clip, self.updates = clip, updates

    @tf.function
    def explore(self, observations: tf.Tensor) -> tf.Tensor:
        return tf.random.categorical(self.actor(observations), 1)[:, 0]

    @tf.function
    def exploit(self, observations: tf.Tensor) -> tf.Tensor:
        return tf.argmax(self.actor(observations), axis=1)

    def learn(self, rows: list[tfm.Trajectory]) -> dict[str, tf.Tensor]:
        """Learns from consecutive [B] rows, and returns the losses."""
        rollout = tf.nest.map_structure(lambda *steps: np.stack(steps), *rows)
        values = self.critic(rollout.observation.reshape(-1, 4)).numpy().reshape(len(rows), -1)
        # The row after an episode's end holds its last observation, so a truncation bootstraps.
        future = self.discount * rollout.discount[:-1] * values[1:]
        advantages = (1 - self.discount) * rollout.reward[:-1] + future - values[:-1]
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
def train(logdir: Path, seed: int, num_envs: int, batch_steps: int, every: tfm.Schedule) -> None:
    keras.utils.set_random_seed(seed)
    agent = Agent()  # type: ignore[call-arg]
    env, eval_env = (gym.make_vec("CartPole-v1", num_envs, "sync") for _ in range(2))
    metrics = tfm.MetricSet([tfm.NumberOfEpisodes(), tfm.AverageReturnMetric()])
    log = logdir / "run.jsonl"
    writers = (tfm.ConsoleWriter(), tfm.TensorBoardWriter(logdir), tfm.JsonlWriter(log))

    with tfm.StatsReporter("train", writers, metrics) as reporter:
        saved = {"actor": agent.actor, "critic": agent.critic, "optimizer": agent.optimizer}
        checkpoints = tfm.CheckpointCallback(
            logdir / "checkpoints", {**saved, "metrics": metrics}, every
        )
        callbacks = [
            tfm.NanCallback(),
            tfm.LossCallback(reporter),
            tfm.TimeCallback(reporter),
            tfm.EvaluationCallback(reporter, eval_env, agent.exploit, num_envs, every),
            tfm.ReportCallback(reporter, tfm.Schedule(steps=batch_steps)),
            tfm.EarlyStoppingCallback("eval/AverageReturn"),
            tfm.ProgressCallback(log, logdir / "progress.png", tfm.Schedule(seconds=10)),
            checkpoints,
        ]
        with tfm.CallbackManager(callbacks) as loop:
            reporter.add_property("gin", gin.operative_config_str())
            rows: list[tfm.Trajectory] = []
            observers = [metrics, rows.append]
            driver = tfm.Driver(env, agent.explore, observers, seed=seed + loop.state.step)
            while loop.begin_iteration():
                steps, episodes = driver.run(num_steps=batch_steps)
                loop.end_iteration(steps, episodes, loss=agent.learn(rows))
                rows.clear()

    if not checkpoints.best:
        raise SystemExit("The run ended before its first evaluation, so there is no best policy.")
    path, score = checkpoints.best[0]
    tf.train.Checkpoint(actor=agent.actor).restore(path).expect_partial()
    agent.actor.save(logdir / "policy.keras")
    print(f"Saved {logdir / 'policy.keras'}, whose evaluation return was {score:.1f}.")


def main() -> None:
    config = Path(__file__).resolve().parents[1] / "configs" / "train_cartpole.gin"
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--logdir", type=Path, default=Path("runs/cartpole"))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--gin_file", default=str(config))
    parser.add_argument("--gin_param", action="append", help="a binding that overrides the file")
    args = parser.parse_args()
    logging.set_verbosity("info")
    gin.parse_config_files_and_bindings([args.gin_file], args.gin_param)
    train(args.logdir, args.seed)


if __name__ == "__main__":
    main()
