"""One of two workers whose clocks, counts and scores all differ. Prints what it ends with."""

import json
import sys
import time

import tensorflow as tf

import tfmetrics as tfm
from tests.oracle import feed, parse, steps_of
from tests.training.callbacks.helpers import Scores

SCORES = ([1, 5, None, 2, 7, 3, 3, 3], [9, 0, 9, 9, 0, 0, 0, 0])


def main(folder, num_steps):
    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    index = strategy.cluster_resolver.task_id
    with strategy.scope():
        metrics = tfm.MetricSet([tfm.EnvironmentSteps(), tfm.AverageReturnMetric(buffer_size=99)])
        reporter = tfm.StatsReporter("train", [tfm.JsonlWriter(f"{folder}/run.jsonl")], metrics)
        every = tfm.Schedule(seconds=0.05)
        saver = tfm.CheckpointCallback(folder, {"metrics": metrics}, every, best_key="score")
        best = tfm.BestRewardCallback(reporter, lambda row: row.reward * 2)
        callbacks = [
            best,
            tfm.LossCallback(reporter),
            tfm.TimeCallback(reporter),
            Scores(SCORES[index]),
            tfm.ReportCallback(reporter, every),
            tfm.EarlyStoppingCallback("score", patience=2),
            saver,
        ]
        manager = tfm.CallbackManager(callbacks, num_steps=num_steps)
    (row,) = steps_of(parse(*[f"FL:{10 * index}"] * (index + 1)))
    with reporter, manager as loop:
        resumed_at = loop.state.step
        while loop.begin_iteration():
            time.sleep(0.02 * index)
            strategy.run(lambda: metrics(row))
            feed(best, f"FL:{1 + 8 * index}")
            reporter.add_stat("workers", 1, tfm.Aggregation.SUM)
            loop.end_iteration(index + 1, index + 1, loss=1 + 2 * index)
        assert (best.best_reward, best.best_input) == (9, [18])
        results = [float(result) for result in metrics.results().values()]
    print(json.dumps([resumed_at, loop.state.step, results, [score for _, score in saver.best]]))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
