"""One of two workers of a `Run`. Each iteration is an episode that pays by the worker's index."""

import sys

import gymnasium as gym
import tensorflow as tf

import tfmetrics as tfm
from tests.training.helpers import Corridor, play

if __name__ == "__main__":
    options = tf.distribute.experimental.CommunicationOptions(timeout_seconds=120)
    strategy = tf.distribute.MultiWorkerMirroredStrategy(communication_options=options)
    pay = 1 + 2 * strategy.cluster_resolver.task_id
    with strategy.scope():
        weight = tf.Variable(0)
        run = tfm.Run(sys.argv[1], int(sys.argv[2]), save={"weight": weight}, report_every=10)
    with run:
        env = run.record(gym.wrappers.NormalizeReward(Corridor()))
        run.evaluate_every(20, Corridor("rgb_array"), lambda _: weight.numpy(), 1, video=True)
        for _ in run:
            play(env, pay)
            weight.assign_add(1)
            run.log(loss=pay)
    print(run.step, weight.numpy(), run.best[0][1])
