"""TF-Agents' agents and replay buffers in a run's checkpoints."""

import numpy as np
import pytest
import tensorflow as tf
from tf_agents.agents import DqnAgent, PPOAgent, SacAgent
from tf_agents.agents.ddpg.critic_network import CriticNetwork
from tf_agents.networks.actor_distribution_network import ActorDistributionNetwork
from tf_agents.networks.q_network import QNetwork
from tf_agents.networks.value_network import ValueNetwork
from tf_agents.replay_buffers.tf_uniform_replay_buffer import TFUniformReplayBuffer
from tf_agents.specs import BoundedTensorSpec, sample_spec_nest
from tf_agents.trajectories import time_step_spec
from tf_agents.utils import common

import tfmetrics as tfm
from tests.training.saving import train

OBSERVATION = BoundedTensorSpec([3], tf.float32, -1, 1)
CHOICE, FORCE = BoundedTensorSpec([], tf.int32, 0, 1), BoundedTensorSpec([1], tf.float32, -1, 1)
STEP, LAYERS = time_step_spec(OBSERVATION), {"fc_layer_params": [4]}


def dqn(optimizer, **options):
    return DqnAgent(STEP, CHOICE, QNetwork(OBSERVATION, CHOICE, **LAYERS), optimizer(), **options)


def ppo(optimizer, **options):
    actor = ActorDistributionNetwork(OBSERVATION, FORCE, **LAYERS)
    value = ValueNetwork(OBSERVATION, **LAYERS)
    return PPOAgent(STEP, FORCE, optimizer(), actor, value, num_epochs=1, **options)


def sac(optimizer, **options):
    actor = ActorDistributionNetwork(OBSERVATION, FORCE, **LAYERS)
    critic = CriticNetwork((OBSERVATION, FORCE), joint_fc_layer_params=[4])
    return SacAgent(STEP, FORCE, critic, actor, optimizer(), optimizer(), optimizer(), **options)


def program(folder, make, optimizer, iterations):
    def work(iteration):
        rows = sample_spec_nest(agent.collect_data_spec, seed=iteration, outer_dims=[2, 2])
        middle, ones = tf.ones([2, 2], tf.int32), tf.ones([2, 2])
        rows = rows.replace(step_type=middle, next_step_type=middle, reward=ones)
        rows = rows.replace(policy_info=tf.nest.map_structure(tf.ones_like, rows.policy_info))
        replay.add_batch(tf.nest.map_structure(lambda field: field[0], rows))
        update(rows)

    agent = make(optimizer, train_step_counter=tf.Variable(0, dtype=tf.int64))
    agent.initialize()
    replay, update = (
        TFUniformReplayBuffer(agent.collect_data_spec, 2, 9),
        common.function(agent.train),
    )
    train(folder, {"agent": agent, "replay": replay}, iterations, work, newest_only=["replay"])
    return agent, replay


def values_in(agent, folder):
    """All that TensorFlow's own checkpoint has of it, slots included."""
    reader = tf.train.load_checkpoint(tf.train.Checkpoint(agent=agent).write(str(folder / "own")))
    return {key: reader.get_tensor(key) for key in reader.get_variable_to_shape_map() if "/" in key}


@pytest.mark.parametrize("make", [dqn, ppo, sac])
@pytest.mark.parametrize(
    "optimizer",
    [tf.compat.v1.train.AdamOptimizer, tf.keras.optimizers.Adam, tf.keras.optimizers.legacy.Adam],
    ids=["v1", "keras", "legacy"],
)
def test_an_agent_resumes_with_its_optimisers_and_goes_on(make, optimizer, tmp_path):
    first, _ = program(tmp_path, make, optimizer, 2)
    second, _ = program(tmp_path, make, optimizer, 2)
    np.testing.assert_equal(values_in(second, tmp_path), values_in(first, tmp_path))
    third, replay = program(tmp_path, make, optimizer, 3)
    assert (int(third.train_step_counter), int(replay.num_frames())) == (3, 6)
    fourth = make(optimizer, train_step_counter=tf.Variable(0, dtype=tf.int64))
    assert tfm.restore(tmp_path, {"agent": fourth}) == 15
    np.testing.assert_equal(values_in(fourth, tmp_path), values_in(third, tmp_path))
