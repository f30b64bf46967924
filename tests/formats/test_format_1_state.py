"""More checkpoints written by the first release. Never rewrite them.

`two_replicas` holds the catalogue under MirroredStrategy, after the first 9 steps of a rollout for
each replica. `separate` holds two bare deques, and a list of metrics that saw
"FL:1 FM:1 ML:2 FL:5 FM:10".
"""

import json
import pathlib

import numpy as np
import pytest
import tensorflow as tf

import tfmetrics as tfm
from tests.catalogue import BUILT_IN, CATALOGUE, check, make_set
from tests.oracle import History, cut, feed

FOLDER = pathlib.Path(__file__).with_name("1")
RECORDED = json.loads((FOLDER / "two_replicas" / "values.json").read_text())


def as_rollout(recorded):
    fields = {name: np.array(rows, dtype) for name, (rows, dtype) in recorded.items()}
    success = {"is_success": fields.pop("is_success")}
    return tfm.Trajectory(observation=(), policy_info=success, **fields)


def restore(name, **trackables):
    return tf.train.Checkpoint(**trackables).read(str(FOLDER / name / "ckpt"))


def test_two_replicas_resume():
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    with strategy.scope():
        metrics = make_set([entry for entry in CATALOGUE if entry.name in RECORDED["results"]])
    restore("two_replicas", metrics=metrics).assert_consumed()
    results = metrics.results()
    for name, value in RECORDED["results"].items():
        np.testing.assert_allclose(results[name], value, rtol=1e-6, err_msg=name)

    rollouts = [as_rollout(recorded) for recorded in RECORDED["rollouts"]]
    rest = strategy.experimental_distribute_values_from_function(
        lambda context: tf.nest.map_structure(
            tf.constant, cut(rollouts[context.replica_id_in_sync_group], slice(9, None))
        )
    )
    strategy.run(metrics.update_rollout, [rest])
    check(metrics.results(), *(History().observe(rollout) for rollout in rollouts))


def test_two_replicas_open_on_one(absl_log):
    names = ["steps", "episodes", "mean/all", "std/all", "max/all", "frequencies/all"]
    metrics = make_set([entry for entry in BUILT_IN if entry.name in names])
    restore("two_replicas", metrics=metrics).expect_partial()
    results = metrics.results()
    for name in names:
        np.testing.assert_allclose(results[name], RECORDED["results"][name], rtol=1e-6)
    assert any("saved with 2 replicas" in line for line in absl_log())


def test_bare_deques_go_on():
    wrapped, vectors = tfm.TFDeque(3, tf.int32), tfm.TFDeque(4, tf.float32, shape=(2,))
    restore("separate", wrapped=wrapped, vectors=vectors).expect_partial()
    assert wrapped.data.numpy().tolist() == [4, 2, 3]
    assert vectors.ordered.numpy().tolist() == [[0.5, 1.5], [2.5, -1]]
    wrapped.add(5)
    assert wrapped.ordered.numpy().tolist() == [3, 4, 5]


@pytest.mark.parametrize("wrap", [lambda function: function, tf.function], ids=["eager", "graph"])
def test_a_list_with_narrow_counters_goes_on(wrap):
    dtypes = [tf.float32, tf.int32]
    metrics = [
        *(tfm.EnvironmentSteps(dtype=dtype) for dtype in dtypes),
        *(tfm.NumberOfEpisodes(dtype=dtype) for dtype in dtypes),
        tfm.AverageReturnMetric(buffer_size=2),
    ]
    restore("separate", metrics=metrics).expect_partial()
    assert [metric.result() for metric in metrics] == [5, 5, 3, 3, (3 + 5) / 2]
    for metric in metrics:
        feed(wrap(metric.__call__), "ML:1")
    results = [metric.result() for metric in metrics]
    assert results == [6, 6, 4, 4, (5 + 11) / 2]
    assert [result.dtype for result in results[:4]] == dtypes * 2
