"""Counts past what their dtype can hold."""

import pytest
import tensorflow as tf

import tfmetrics as tfm
from tests.oracle import feed

narrow = pytest.mark.parametrize(
    ("dtype", "start"), [(tf.float32, 2**24), (tf.int32, 2**31 - 2)], ids=["float32", "int32"]
)


def counter_at(dtype, start):
    counter = tfm.EnvironmentSteps(dtype=dtype)
    counter.environment_steps.assign(start)
    return counter


@narrow
@pytest.mark.parametrize("jit_compile", [None, False, True])
def test_a_narrow_counter_is_exact_inside(dtype, start, jit_compile):
    counter = counter_at(dtype, start)
    step = counter if jit_compile is None else tf.function(counter, jit_compile=jit_compile)
    feed(step, "MM " * 7)
    assert counter.count().numpy() == start + 7
    if dtype.is_floating:
        assert counter.result().dtype == dtype
        assert counter.result().numpy() == dtype.as_numpy_dtype(start + 7)
    else:
        with pytest.raises(ValueError, match=r"dtype=tf\.int64"):
            counter.result()
    with tfm.StatsReporter("train", [], [counter]) as reporter:
        assert reporter.write_stats(0).stats["EnvironmentSteps"].value == start + 7


@narrow
@pytest.mark.parametrize("is_deferred", [False, True])
def test_a_narrow_counter_is_exact_in_a_checkpoint(dtype, start, is_deferred, tmp_path):
    path = tf.train.Checkpoint(c=feed(counter_at(dtype, start), "MM " * 7)).save(tmp_path / "c")
    counter = tfm.EnvironmentSteps(dtype=dtype)
    checkpoint = tf.train.Checkpoint() if is_deferred else tf.train.Checkpoint(c=counter)
    status = checkpoint.restore(path)
    checkpoint.c = counter
    status.assert_consumed()
    assert feed(counter, "MM MM").count().numpy() == start + 9


@narrow
def test_an_assignment_or_a_reset_forgets_the_remainder(dtype, start):
    counter = feed(counter_at(dtype, start), "MM " * 7)
    counter.environment_steps.assign(5)
    assert feed(counter, "MM").count() == 6
    counter.reset()
    assert counter.count() == 0


@narrow
@pytest.mark.parametrize("wrap", [lambda function: function, tf.function])
def test_the_step_of_summaries_is_exact(dtype, start, wrap, tmp_path):
    counter = feed(counter_at(dtype, start), "MM " * 7)
    metric = feed(tfm.AverageReturnMetric(), "FL:1")
    with tf.summary.create_file_writer(str(tmp_path)).as_default():
        wrap(lambda: metric.tf_summaries(step_metrics=[counter]))()
    (file,) = tmp_path.iterdir()
    events = tf.compat.v1.train.summary_iterator(str(file))
    assert [event.step for event in events if event.summary.value] == [start + 7]
