import glob

import gin
import numpy as np
import pytest
import tensorflow as tf

import tfmetrics as tfm
from tests.oracle import cut, feed, parse

STEP = cut(parse("FL:3", "FL:5"), 0)


@pytest.fixture
def written(tmp_path):
    """Calls a function under a summary writer, and reads back {tag: (step, value)}."""

    def run(function):
        writer = tf.summary.create_file_writer(str(tmp_path))
        with writer.as_default():
            function()
        writer.close()
        records = tf.data.TFRecordDataset(glob.glob(f"{tmp_path}/events*"))
        events = [tf.compat.v1.Event.FromString(record.numpy()) for record in records]
        return {
            value.tag: (event.step, tf.make_ndarray(value.tensor).tolist())
            for event in events
            for value in event.summary.value
        }

    return run


@pytest.mark.parametrize("wrap", [lambda function: function, tf.function])
def test_summaries_have_a_tag_for_each_step_axis(written, wrap):
    steps = tfm.EnvironmentSteps()
    metrics = tfm.MetricSet([steps, tfm.AverageReturnMetric(name="eval/return")])
    metrics(STEP)
    assert written(wrap(lambda: metrics.tf_summaries(7, [steps]))) == {
        "Metrics/EnvironmentSteps": (7, 2),
        "Metrics/eval/return": (7, 4),
        "Metrics_vs_EnvironmentSteps/eval/return": (2, 4),
    }


def test_an_empty_metric_is_left_out_but_a_count_of_zero_is_not(written):
    metrics = tfm.MetricSet([tfm.NumberOfEpisodes(prefix=""), tfm.MaxReturnMetric()])
    assert written(lambda: metrics.tf_summaries(1)) == {"NumberOfEpisodes": (1, 0)}


def test_record_if_is_obeyed(written):
    metric = feed(tfm.MaxReturnMetric(), "FL:1")

    def switched_off():
        with tf.summary.record_if(False):
            metric.tf_summaries(1)

    assert written(switched_off) == {}


def test_each_element_of_a_reward_has_a_tag(written):
    spec = {"a": tf.TensorSpec([], name="speed"), "b": tf.TensorSpec([2])}
    metric = tfm.AverageReturnMultiMetric(spec, name="R")
    metric(STEP.replace(reward={"a": STEP.reward, "b": np.array([[1, 2], [1, 2]])}))
    assert written(lambda: metric.tf_summaries(1)) == {
        "Metrics/R/speed": (1, 4),
        "Metrics/R/b0": (1, 1),
        "Metrics/R/b1": (1, 2),
    }


def test_one_histogram_for_each_component(written):
    histogram = tfm.ChosenActionHistogram(name="A")
    histogram(STEP.replace(action=(np.array([0, 1]), {"arm": np.array([[2.0, 4.0], [3.0, 5.0]])})))
    buckets = {
        tag: np.array(b) for tag, (_, b) in written(lambda: histogram.tf_summaries(1)).items()
    }
    assert {tag: (b[0, 0], b[-1, 1], b[:, 2].sum()) for tag, b in buckets.items()} == {
        "Metrics/A/0": (0, 1, 2),
        "Metrics/A/1/arm/0": (2, 3, 2),
        "Metrics/A/1/arm/1": (4, 5, 2),
    }


def test_log_metrics_writes_one_record(absl_log):
    metrics = tfm.MetricSet([tfm.AverageReturnMetric(), tfm.ActionFrequencyMetric(2)])
    metrics(STEP)
    tfm.log_metrics(metrics, prefix="train")
    tfm.log_metrics([tfm.MaxReturnMetric()])
    assert absl_log() == [
        "train\n\tAverageReturn = 4.0\n\tActionFrequency = [1. 0.]",
        "\n\tMaxReturn = n/a",
    ]


def test_gin_sets_the_buffer_size_of_one_class():
    gin.parse_config("tfmetrics.AverageReturnMetric.buffer_size = 2")
    assert feed(tfm.AverageReturnMetric(), "FL:1 FL:2 FL:3").result() == 2.5
    assert feed(tfm.MinReturnMetric(), "FL:1 FL:2 FL:3").result() == 1


def test_every_metric_is_configurable():
    for name in tfm.__all__:
        if name.endswith(("Metric", "Histogram", "Steps", "Episodes")) and name[:2] != "TF":
            gin.bind_parameter(f"tfmetrics.{name}.name", "bound")
    assert tfm.EnvironmentSteps().name == tfm.StdReturnMetric().name == "bound"


class Recorder:
    def __init__(self):
        self.reports = []

    def write(self, report):
        self.reports.append(report.returns)

    def close(self):
        pass


def test_a_reporter_may_be_older_than_the_set():
    metric, often, seldom = tfm.AverageReturnMetric(buffer_size=1), Recorder(), Recorder()
    first = tfm.StatsReporter("a", [often], [metric])
    metrics = tfm.MetricSet([metric])
    second = tfm.StatsReporter("b", [seldom], metrics)
    for stream in ("FL:1 FL:3", "FL:8"):
        feed(metrics, stream)
        first.write_stats(0)
    second.write_stats(0)
    assert [(r.num, r.mean) for r in often.reports + seldom.reports] == [(1, 3), (1, 8), (1, 8)]
