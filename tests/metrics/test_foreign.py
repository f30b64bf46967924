"""Metrics of other libraries, in sets and reporters."""

import pytest
import tensorflow as tf

import tfmetrics as tfm
from tests.oracle import feed, parse, steps_of


class Rewards:
    """The least that a foreign observer has."""

    name, total = "Rewards", 0.0

    def __call__(self, step):
        self.total += float(step.reward[0])

    def result(self):
        return self.total

    def reset(self):
        self.total = 0.0


def reported(metrics):
    with tfm.StatsReporter("train", [], metrics) as reporter:
        return {key: stat.value for key, stat in reporter.write_stats(0).stats.items()}


def test_a_foreign_observer_is_fed_read_and_reset():
    metrics = feed(tfm.MetricSet([Rewards(), tfm.EnvironmentSteps()]), "FM:1 MM:2 MM:4")
    metrics.update_rollout(parse("MM:8 ML:16"))
    assert reported(metrics) == {"Rewards": 31, "EnvironmentSteps": 5}
    metrics.reset()
    assert reported(metrics) == {"Rewards": 0, "EnvironmentSteps": 0}


@pytest.mark.parametrize("hold", [list, tfm.MetricSet])
def test_a_keras_mean_is_read_but_gets_no_steps(hold):
    loss = tf.keras.metrics.Mean("loss")
    metrics = hold([loss, tfm.EnvironmentSteps()])
    feed(metrics if callable(metrics) else metrics[1], "FM:9 MM:9")
    assert reported(metrics) == {"EnvironmentSteps": 2}
    loss.update_state([1.0, 2.0])
    assert reported(metrics) == {"loss": 1.5, "EnvironmentSteps": 2}


def test_a_set_resets_and_restores_a_keras_mean(tmp_path):
    metrics = tfm.MetricSet([tf.keras.metrics.Mean("loss")])
    metrics["loss"].update_state(3.0)
    path = tf.train.Checkpoint(metrics=metrics).save(tmp_path / "c")
    metrics.reset()
    assert metrics.results() == {"loss": 0}
    tf.train.Checkpoint(metrics=metrics).restore(path).assert_consumed()
    assert metrics.results() == {"loss": 3}


def tf_agents(module):
    return pytest.importorskip(f"tf_agents.metrics.{module}")


def test_a_set_summarises_a_numpy_metric_of_tf_agents(tmp_path):
    metrics = feed(tfm.MetricSet([tf_agents("py_metrics").AverageReturnMetric()]), "FM:1 ML:2")
    with tf.summary.create_file_writer(str(tmp_path)).as_default():
        metrics.tf_summaries(1)
    (file,) = tmp_path.iterdir()
    events = tf.compat.v1.train.summary_iterator(str(file))
    (value,) = (value for event in events for value in event.summary.value)
    assert (value.tag, tf.make_ndarray(value.tensor)) == ("Metrics/AverageReturn", 3)


def test_the_parts_and_histograms_of_tf_agents_keep_their_kind():
    theirs, specs = tf_agents("tf_metrics"), [tf.TensorSpec([], name=name) for name in "ab"]
    metrics = tfm.MetricSet(
        [theirs.AverageReturnMultiMetric(specs, "R"), theirs.ChosenActionHistogram("actions")]
    )
    for action, step in enumerate(steps_of(parse("FM:1 ML:2"))):
        reward = [step.reward, -step.reward]
        metrics(step.replace(reward=reward, action=step.action + action, policy_info=()))
    assert reported(metrics) == {"R/a": 3, "R/b": -3, "actions": 0.5}
