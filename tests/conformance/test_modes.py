"""Every metric, alone and in a set, through every way of running it."""

import copy
import inspect
import pickle

import numpy as np
import pytest
import tensorflow as tf

import tfmetrics as tfm
from tests.catalogue import CATALOGUE, Separate, check, make_set
from tests.oracle import History, cut, random_rollout, steps_of

BATCH = 3
ROLLOUT = random_rollout(0, 14, BATCH)
HEAD, TAIL = cut(ROLLOUT, slice(6)), cut(ROLLOUT, slice(6, None))

groupings = pytest.mark.parametrize("make", [make_set, Separate], ids=["set", "separate"])


def tensors(rollout):
    return tf.nest.map_structure(tf.constant, rollout)


def eager(metrics, rollout):
    for step in steps_of(rollout):
        metrics(step)


def in_function(metrics, rollout, **options):
    update = tf.function(lambda step: metrics(step), **options)
    for step in steps_of(rollout):
        update(tensors(step))
    assert update.experimental_get_tracing_count() == 1


def in_xla(metrics, rollout):
    in_function(metrics, rollout, jit_compile=True)


def in_while_loop(metrics, rollout):
    @tf.function
    def run(rollout):
        for time in tf.range(len(rollout.step_type)):
            metrics(cut(rollout, time))

    run(tensors(rollout))


def as_rollout(metrics, rollout):
    metrics.update_rollout(rollout)


def as_batch_major_rollout(metrics, rollout):
    swapped = tf.nest.map_structure(lambda field: np.swapaxes(field, 0, 1), rollout)
    metrics.update_rollout(swapped, time_major=False)


def as_rollout_of_unknown_length(metrics, rollout):
    spec = tf.nest.map_structure(lambda x: tf.TensorSpec([None, *x.shape[1:]], x.dtype), rollout)
    tf.function(metrics.update_rollout, input_signature=[spec])(rollout)


def as_rollout_in_xla(metrics, rollout):
    tf.function(metrics.update_rollout, jit_compile=True)(tensors(rollout))


def test_the_catalogue_lists_every_metric():
    exported = [getattr(tfm, name) for name in tfm.__all__]
    metrics = {k for k in exported if inspect.isclass(k) and issubclass(k, tfm.TFStepMetric)}
    bases = {tfm.TFStepMetric, tfm.TFHistogramStepMetric, tfm.TFMultiMetricStepMetric}
    assert metrics - bases <= {entry.kind for entry in CATALOGUE}


@groupings
@pytest.mark.parametrize("run", [eager, in_function, in_while_loop, in_xla, as_rollout])
def test_results_match_the_oracle(make, run):
    metrics = make()
    run(metrics, ROLLOUT)
    check(metrics.results(), History().observe(ROLLOUT))


@pytest.mark.parametrize(
    "run", [as_batch_major_rollout, as_rollout_of_unknown_length, as_rollout_in_xla]
)
def test_every_kind_of_rollout_matches_the_oracle(run):
    metrics = make_set()
    run(metrics, ROLLOUT)
    check(metrics.results(), History().observe(ROLLOUT))


@pytest.mark.parametrize("jit_compile", [False, True])
def test_reset_and_results_work_in_a_graph(jit_compile):
    metrics, history = make_set(), History().observe(HEAD)

    @tf.function(jit_compile=jit_compile)
    def restart_with(step):
        metrics.reset()
        metrics(step)
        return metrics.results()

    for step in steps_of(HEAD):
        restart_with(tensors(step))
    history.reset()
    check(restart_with(tensors(cut(TAIL, 0))), history.observe(cut(TAIL, slice(1))))


def test_results_are_tf_agents_defaults_before_any_step():
    metrics = make_set()
    metrics.reset()
    check(metrics.results(), History())
    assert not any(metric.count() for metric in metrics)


@groupings
def test_metrics_work_in_a_v1_graph(make, tmp_path):
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        metrics = make(batch_size=BATCH)
        step = tf.nest.map_structure(
            lambda field: tf.compat.v1.placeholder(field.dtype, field.shape), cut(HEAD, 0)
        )
        update, results, reset = metrics(step), metrics.results(), metrics.reset()
        checkpoint = tf.train.Checkpoint(metrics=metrics)
        session.run(metrics.init_variables())
        for values in steps_of(HEAD):
            feeds = zip(tf.nest.flatten(step), tf.nest.flatten(values), strict=True)
            session.run(update, dict(feeds))
        path = checkpoint.write(str(tmp_path / "v1"))
        session.run(reset)
        check(session.run(results), History())
        session.run(metrics.init_variables())
        checkpoint.read(path).run_restore_ops()
        session.run(metrics.update_rollout(tensors(TAIL)))
        check(session.run(results), History().observe(ROLLOUT))


@groupings
def test_a_checkpoint_resumes_mid_episode_even_if_saved_again_unused(make, tmp_path):
    first, second, third = make(), make(), make()
    eager(first, HEAD)
    path = tf.train.Checkpoint(metrics=first).save(tmp_path / "first")
    tf.train.Checkpoint(metrics=second).restore(path).assert_consumed()
    path = tf.train.Checkpoint(metrics=second).save(tmp_path / "second")
    tf.train.Checkpoint(metrics=third).restore(path).assert_consumed()
    check(third.results(), History().observe(HEAD))
    third.update_rollout(TAIL)
    check(third.results(), History().observe(ROLLOUT))


@groupings
@pytest.mark.parametrize("run", [eager, in_function])
@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_a_copy_is_independent(make, run, duplicate):
    original = make(CATALOGUE[:-1])
    run(original, HEAD)
    twin = duplicate(original)
    eager(twin, TAIL)
    check(twin.results(), History().observe(ROLLOUT))
    check(original.results(), History().observe(HEAD))
