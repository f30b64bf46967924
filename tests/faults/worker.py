"""One of two workers with a timeout. Each iteration prints its step and its thread count."""

import json
import os
import sys
import time

import gymnasium as gym
import tensorflow as tf

import tfmetrics as tfm


class Failing(tfm.Callback):
    def on_iteration_end(self, state):
        if state.step == 120:
            raise {"key": KeyError, "nan": FloatingPointError}[os.environ["FAILS_WITH"]]


def main(folder, timeout, num_steps, stalls_at):
    options = tf.distribute.experimental.CommunicationOptions(timeout_seconds=timeout)
    strategy = tf.distribute.MultiWorkerMirroredStrategy(communication_options=options)
    index = strategy.cluster_resolver.task_id
    writers = [tfm.JsonlWriter(f"{folder}/run.jsonl"), tfm.TensorBoardWriter(f"{folder}/events")]
    log = tfm.EpisodeLog(f"{folder}/episodes{index}.csv")
    logs, never = [] if "FORGETS_THE_LOG" in os.environ else [log], tfm.Schedule(steps=10**9)
    with strategy.scope():
        metrics = tfm.MetricSet([tfm.EnvironmentSteps(), tfm.NumberOfEpisodes()])
        reporter = tfm.StatsReporter("train", writers, metrics)
        callbacks = [
            tfm.ReportCallback(reporter, tfm.Schedule(steps=50)),
            tfm.CheckpointCallback(f"{folder}/ckpt", {"m": metrics}, never, logs=logs),
        ]
        callbacks += [Failing()] * (index == 1 and "FAILS_WITH" in os.environ)
        manager = tfm.CallbackManager(callbacks, num_steps=num_steps)
    driver = tfm.Driver(gym.make("CartPole-v1"), None, [metrics], episode_log=log)
    with reporter, manager as loop:
        while loop.begin_iteration():
            print(json.dumps([loop.state.step, len(os.listdir("/proc/self/task"))]), flush=True)
            if index == 1 and loop.state.step == stalls_at:
                time.sleep(600)
            loop.end_iteration(*driver.run(10 * (index + 1)))


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
