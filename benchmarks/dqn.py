"""A whole iteration of DQN on CartPole, set up as TF-Agents' own example is."""

import tempfile
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.agents.dqn import dqn_agent
from tf_agents.drivers import dynamic_step_driver
from tf_agents.environments import suite_gym, tf_py_environment
from tf_agents.environments.batched_py_environment import BatchedPyEnvironment
from tf_agents.metrics import tf_metrics
from tf_agents.networks import q_network
from tf_agents.replay_buffers import tf_uniform_replay_buffer
from tf_agents.utils import common

import tfmetrics as tfm
from benchmarks.harness import is_wanted, print_table, seconds_of
from benchmarks.runs import agreeing, read

RECORD_EVERY = 1000
ITERATIONS_IN_A_TURN = 50
NUM_TURNS = 2 * RECORD_EVERY // ITERATIONS_IN_A_TURN


def four(library: Any) -> list[Any]:
    return [
        library.NumberOfEpisodes(),
        library.EnvironmentSteps(),
        library.AverageReturnMetric(),
        library.AverageEpisodeLengthMetric(),
    ]


def training(
    observers: Sequence[Any], step_metrics: Sequence[Any], logdir: str
) -> Callable[[], None]:
    """Gives a function that trains for one turn. It has been traced and warmed up."""
    batch = BatchedPyEnvironment([suite_gym.load("CartPole-v0")], multithreading=False)
    env = tf_py_environment.TFPyEnvironment(batch)
    train_step = tf.Variable(0, dtype=tf.int64)
    agent = dqn_agent.DqnAgent(
        env.time_step_spec(),
        env.action_spec(),
        q_network.QNetwork(env.observation_spec(), env.action_spec(), fc_layer_params=(100,)),
        tf.compat.v1.train.AdamOptimizer(1e-3),
        target_update_tau=0.05,
        target_update_period=5,
        td_errors_loss_fn=common.element_wise_squared_loss,
        gamma=0.99,
        train_step_counter=train_step,
    )
    agent.initialize()
    replay = tf_uniform_replay_buffer.TFUniformReplayBuffer(agent.collect_data_spec, 1, 100_000)
    driver = dynamic_step_driver.DynamicStepDriver(
        env, agent.collect_policy, [replay.add_batch, *observers], num_steps=1
    )
    collect = common.function(driver.run)
    writer = tf.summary.create_file_writer(tempfile.mkdtemp(dir=logdir), flush_millis=10_000)
    state = env.reset(), agent.collect_policy.get_initial_state(1)
    for _ in range(200):
        state = collect(*state)
    batches = iter(replay.as_dataset(64, num_steps=2, num_parallel_calls=3).prefetch(3))
    train = common.function(lambda: agent.train(next(batches)[0]))

    def turn() -> None:
        nonlocal state
        with writer.as_default(), tf.summary.record_if(lambda: train_step % RECORD_EVERY == 0):
            for _ in range(ITERATIONS_IN_A_TURN):
                state = collect(*state)
                train()
                for observer in observers:
                    observer.tf_summaries(train_step=train_step, step_metrics=step_metrics)

    for _ in range(4):
        turn()
    return turn


def measure(logdir: str) -> list[list[str]]:
    # The timed runs explore apart, so agreement is checked where both watch one run.
    ours, theirs = four(tfm), four(tf_metrics)
    training(ours + theirs, [], logdir)
    agreeing(lambda: read(ours), lambda: read(theirs))

    ours, members, theirs = four(tfm), four(tfm), four(tf_metrics)
    turns = {
        "TF-Agents' four": training(theirs, theirs[:2], logdir),
        "ours, by the changed import": training(ours, ours[:2], logdir),
        "ours, in a `MetricSet`": training([tfm.MetricSet(members)], members[:2], logdir),
        "none": training([], [], logdir),
    }
    # The mean, since a median would leave out the iterations that record.
    times = np.mean([[*map(seconds_of, turns.values())] for _ in range(NUM_TURNS)], axis=0)
    assert ours[1].result() == members[1].result() == theirs[1].result()
    return [
        [name, f"**{time / times[0]:.2f}**", f"{time / ITERATIONS_IN_A_TURN * 1e3:.2f} ms"]
        for name, time in zip(turns, times, strict=True)
    ]


if __name__ == "__main__" and is_wanted("a whole iteration of DQN"):
    with tempfile.TemporaryDirectory() as scratch:
        print_table(
            f"An iteration of DQN, which calls `tf_summaries` and records 1 in {RECORD_EVERY:,}",
            ["Metrics", "Over TF-Agents'", "Time"],
            measure(scratch),
        )
