"""One of two workers of a `Run`. Each iteration is an episode that pays by the worker's index."""

import sys

import gymnasium as gym
import tensorflow as tf

import tfmetrics as tfm
from tests.envs import Corridor
from tests.training.callbacks.agent import Agent, summary_after
from tests.training.helpers import play

if __name__ == "__main__":
    options = tf.distribute.experimental.CommunicationOptions(timeout_seconds=120)
    strategy = tf.distribute.MultiWorkerMirroredStrategy(communication_options=options)
    pay = 1 + 2 * strategy.cluster_resolver.task_id
    agent = Agent()
    with strategy.scope():
        weight = tf.Variable(0)
        save = {"weight": weight, "agent": agent, "replay": agent.replay}
        options = {"report_every": 10, "newest_only": ["replay"]}
        run = tfm.Run(sys.argv[1], int(sys.argv[2]), save=save, **options)
    with run:
        env = run.record(gym.wrappers.NormalizeReward(Corridor()))
        run.evaluate_every(20, Corridor("rgb_array"), lambda _: weight.numpy(), 1, video=True)
        for _ in run:
            play(env, pay)
            weight.assign_add(1)
            agent.step()
            run.log(loss=pay)
    assert agent.summary() == summary_after(run.step // 10)
    print(run.step, weight.numpy(), run.best[0][1])
