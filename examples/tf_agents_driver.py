"""tfmetrics under TF-Agents' own driver, compiled into its graph. Needs `tf-agents`."""

import pathlib
from collections.abc import Sequence

import tensorflow as tf
from absl import app, flags
from tf_agents.drivers import dynamic_step_driver
from tf_agents.environments import batched_py_environment, suite_gym, tf_py_environment
from tf_agents.policies import random_tf_policy

import tfmetrics as tf_metrics  # Was: from tf_agents.metrics import tf_metrics

LOGDIR = flags.DEFINE_string("logdir", "runs/tf_agents", "Where the logs go.")


def main(argv: Sequence[str]) -> None:
    singles = [suite_gym.load("CartPole-v1") for _ in range(4)]
    env = tf_py_environment.TFPyEnvironment(batched_py_environment.BatchedPyEnvironment(singles))
    policy = random_tf_policy.RandomTFPolicy(env.time_step_spec(), env.action_spec())

    steps = tf_metrics.EnvironmentSteps()
    metrics = tf_metrics.MetricSet(
        [
            steps,
            tf_metrics.AverageReturnMetric(buffer_size=100),
            tf_metrics.AverageEpisodeLengthMetric(buffer_size=100),
        ]
    )
    driver = dynamic_step_driver.DynamicStepDriver(env, policy, [metrics], num_steps=500)
    collect = tf.function(driver.run)

    logdir = pathlib.Path(LOGDIR.value)
    writers = [
        tf_metrics.ConsoleWriter(),
        tf_metrics.TensorBoardWriter(logdir),
        tf_metrics.JsonlWriter(logdir / "stats.jsonl"),
    ]
    with tf_metrics.StatsReporter("collect", writers, metrics, is_training=False) as reporter:
        for _ in range(4):
            collect()
            reporter.write_stats(steps.result())


if __name__ == "__main__":
    app.run(main)
