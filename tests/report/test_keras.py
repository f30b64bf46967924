"""Keras' own `History` and `evaluate` are the oracles."""

import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

import tfmetrics as tfm
from tests.oracle import feed
from tests.report.helpers import ListWriter, read_jsonl

X = np.random.default_rng(0).random((8, 2), np.float32)
Y = (X > 0.5).astype(np.float32)


def compiled(*metrics):
    model = tf.keras.Sequential([tf.keras.Input([2]), tf.keras.layers.Dense(2, "sigmoid")])
    model.compile("sgd", "mse", metrics=list(metrics))
    return model


def fit(model, callback, **arguments):
    return model.fit(X, Y, batch_size=4, verbose=0, callbacks=[callback], **arguments).history


def values(report):
    return {key: summary.value for key, summary in report.stats.items()}


def test_each_epoch_is_a_report_under_keras_names_and_a_further_fit_counts_on(tmp_path):
    model, path = compiled("mae", "binary_accuracy"), tmp_path / "log.jsonl"
    with tfm.StatsReporter("train", [tfm.JsonlWriter(path)]) as reporter:
        first = fit(model, tfm.KerasCallback(reporter), epochs=2, validation_data=(X[:2], Y[:2]))
        second = fit(model, tfm.KerasCallback(reporter))
    rows = read_jsonl(path)
    assert [row["step"] for row in rows] == [1, 2, 3]
    for row, history, epoch in zip(rows, [first, first, second], [0, 1, 0], strict=True):
        assert row["stats"] == {key: numbers[epoch] for key, numbers in history.items()}
    assert {"loss", "mae", "val_loss", "val_binary_accuracy"} < rows[0]["stats"].keys()

    with tfm.StatsReporter("train", [tfm.JsonlWriter(path)]) as reporter:
        again = fit(model, tfm.KerasCallback(reporter), initial_epoch=1, epochs=2)
    losses = [(row["step"], row["stats"]["loss"]) for row in read_jsonl(path)]
    assert losses == [(1, first["loss"][0]), (2, again["loss"][0])]


@pytest.mark.parametrize("has_steps", [True, False])
def test_the_callback_writes_no_report_beside_a_built_in_metric(has_steps):
    metrics = [feed(tfm.EnvironmentSteps(), "FM MM")] if has_steps else []
    reporter = tfm.StatsReporter("train", [log := ListWriter()], metrics)
    callback = tfm.KerasCallback(reporter, write=None if has_steps else False)
    history = fit(compiled(), callback, epochs=3)
    assert log.reports == []
    assert values(reporter.write_stats(2))["loss"] == pytest.approx(np.mean(history["loss"]))


def test_a_score_for_each_class_is_not_averaged():
    reporter = tfm.StatsReporter("train", [log := ListWriter()])
    history = fit(compiled(tf.keras.metrics.F1Score(name="f1")), tfm.KerasCallback(reporter))
    scores = np.asarray(history["f1"][0]).tolist()
    assert [values(log.reports[0])[f"f1/{index}"] for index in (0, 1)] == scores


@pytest.mark.parametrize("names", [["mae"], ["mse", "mae"]])
def test_a_compiled_models_metrics_have_keras_names(names):
    model = compiled(*names)
    assert tfm.StatsReporter("train", [], model.metrics).write_stats(0).stats == {}
    expected = model.evaluate(X, Y, verbose=0, return_dict=True)
    reporter = tfm.StatsReporter("train", [], model.metrics)
    assert values(reporter.write_stats(0)) == pytest.approx(expected)
    assert expected.keys() == {"loss", *names}
    model.reset_metrics()
    assert reporter.write_stats(0).stats == {}


class Parts:
    def __init__(self, name, result):
        self.name, self.result, self.reset = name, lambda: result, lambda: None


def test_the_keys_of_any_result_name_its_parts():
    reporter = tfm.StatsReporter("train", [], [Parts("q", {"min": 1.0, "max": {"a": 2.0}})])
    assert values(reporter.write_stats(0)) == {"q/min": 1, "q/max/a": 2}
    reporter = tfm.StatsReporter("train", [], [Parts("q", {"a": 1, "b": 2}), Parts("q/a", 3)])
    with pytest.raises(ValueError, match="Two of the metrics give the key 'q/a'"):
        reporter.write_stats(0)


def test_bad_arguments_are_refused():
    with pytest.raises(ValueError, match="reporter must be"):
        tfm.KerasCallback([tfm.ConsoleWriter()])
    with pytest.raises(AttributeError, match="KerasCalback"):
        tfm.KerasCalback  # noqa: B018


def test_importing_the_package_loads_no_more_of_keras():
    script = (
        "import sys, tensorflow; before = set(sys.modules); import tfmetrics; "
        "assert not [name for name in set(sys.modules) - before if 'keras' in name]"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
