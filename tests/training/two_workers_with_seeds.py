"""One of two workers, each of which has two environments of each of three seeds."""

import json
import sys

import numpy as np
import tensorflow as tf

import tfmetrics as tfm

if __name__ == "__main__":
    options = tf.distribute.experimental.CommunicationOptions(timeout_seconds=120)
    strategy = tf.distribute.MultiWorkerMirroredStrategy(communication_options=options)
    pay = 10.0 * np.arange(3) + 2 * strategy.cluster_resolver.task_id
    with strategy.scope():
        run = tfm.Run(
            sys.argv[1],
            int(sys.argv[2]),
            seeds=3,
            metrics=[tfm.AverageReturnMetric("MeanOfFour", buffer_size=4, batch_size=None)],
            callbacks=[tfm.EarlyStoppingCallback("eval/AverageReturn", patience=2)],
        )
    with run:
        recorder = tfm.Recorder(run.metrics, "same_step")
        run.evaluate_every(4, lambda: {"AverageReturn": np.arange(3) + (run.step == 4)})
        for _ in run:
            recorder.step(pay.repeat(2).reshape(3, 2), np.ones((3, 2), bool))
            run.log(loss=pay)
    print(json.dumps([run.step, run.best[0][1]]))
