"""One of a learner's two workers. Only the second hears from actors. It prints its reports."""

import json
import sys

import tensorflow as tf

import tfmetrics as tfm


def make_reporter():
    metrics = [tfm.EnvironmentSteps(), tfm.AverageReturnMetric(buffer_size="report")]
    return tfm.StatsReporter("train", [], tfm.MetricSet(metrics))


def main():
    options = tf.distribute.experimental.CommunicationOptions(timeout_seconds=60)
    strategy = tf.distribute.MultiWorkerMirroredStrategy(communication_options=options)
    with strategy.scope():
        learner, actor = make_reporter(), make_reporter()
    try:
        actor.drain()
    except ValueError as error:
        seen = [str(error)]
    for snapshot in json.loads(sys.argv[1]):
        if strategy.cluster_resolver.task_id:
            learner.merge(snapshot)
        report = learner.write_stats(0)
        values = [summary.value for summary in report.stats.values()]
        seen.append([*values, report.returns.num, report.is_fair["AverageReturn"]])
    print(json.dumps(seen))


if __name__ == "__main__":
    main()
