"""Which values a window keeps, and the window as a `TFDeque`."""

import copy

import numpy as np
import pytest
import tensorflow as tf

import tfmetrics as tfm
from tests.oracle import cut, feed, parse


def ending_together(returns):
    return cut(parse(*["FL"] * len(returns)), 0).replace(reward=np.asarray(returns, float))


def samples(batch_size, size, count, steps_between=0, resets=False):
    """`[count, size]`: the environments that a window keeps, each time that all of them end."""
    metric, step = tfm.AverageReturnMetric(buffer_size=size), ending_together(range(batch_size))
    between, kept = parse(*["MM " * steps_between] * batch_size) if steps_between else None, []
    for _ in range(count):
        if between:
            metric.update_rollout(between)
        if resets:
            metric.reset()
        metric(step)
        kept.append(metric.buffer.ordered.numpy())
    return np.array(kept, int)


def test_a_crowded_step_gives_a_sample_that_spans_the_batch():
    kept = samples(64, 10, 200)
    assert abs(kept.mean(axis=1) - 31.5).max() < 2
    assert (np.diff(kept) > 0).all()


@pytest.mark.parametrize(("batch_size", "size"), [(11, 10), (20, 10), (64, 10), (30, 1)])
@pytest.mark.parametrize(("steps_between", "resets"), [(0, False), (63, False), (0, True)])
def test_no_environment_is_favoured_over_time(batch_size, size, steps_between, resets):
    kept, share = samples(batch_size, size, 600, steps_between, resets), size / batch_size
    shares = np.bincount(kept.ravel(), minlength=batch_size) / len(kept)
    assert abs(shares - share).max() < 4.5 * np.sqrt(share * (1 - share) / len(kept))


@pytest.mark.parametrize("batch_size", [20, 40, 64, 160, 1000])
@pytest.mark.parametrize("num_tasks", [2, 4, 5])
def test_tasks_that_repeat_along_the_batch_share_each_window(batch_size, num_tasks):
    """Taking every k-th environment would fill a window with one task."""
    shares = (samples(batch_size, 10, 100) % num_tasks == 0).mean(axis=1)
    at_random = np.sqrt((num_tasks - 1) / num_tasks**2 / 10)
    assert np.sqrt(np.mean((shares - 1 / num_tasks) ** 2)) < 1.5 * at_random


def test_a_resumed_run_takes_the_same_samples(tmp_path):
    step, (first, second) = ending_together(range(64)), [tfm.AverageReturnMetric() for _ in "ab"]
    for _ in range(3):
        first(step)
    tf.train.Checkpoint(m=second).restore(tf.train.Checkpoint(m=first).save(tmp_path / "c"))
    first(step), second(step)
    assert first.buffer.ordered.numpy().tolist() == second.buffer.ordered.numpy().tolist()


def alone():
    metric = tfm.AverageReturnMetric(buffer_size=3)
    return metric, metric


def in_a_set():
    metrics = tfm.MetricSet([tfm.MaxReturnMetric(buffer_size=3), alone()[0]])
    return metrics, metrics["AverageReturn"]


@pytest.mark.parametrize("make", [alone, in_a_set])
@pytest.mark.parametrize("jit_compile", [None, False, True])
def test_the_buffer_is_the_live_window(make, jit_compile):
    def wrap(function):
        return function if jit_compile is None else tf.function(function, jit_compile=jit_compile)

    observer, metric = make()
    buffer = metric.buffer
    assert type(buffer) is tfm.TFDeque
    read = wrap(lambda: (buffer.ordered, buffer.length, buffer.mean(), buffer.max()))
    feed(observer, "FL:1 FM:1 ML:1")
    assert [part.numpy().tolist() for part in read()] == [[1, 2], 2, 1.5, 2]
    feed(wrap(observer), "FL:3 FL:4")
    assert [part.numpy().tolist() for part in read()] == [[2, 3, 4], 3, 3, 4]
    assert buffer.data.numpy().tolist() == [4, 2, 3]

    wrap(lambda: buffer.add(11))()
    assert metric.result() == 6
    feed(observer, "FL:6")
    assert buffer.ordered.numpy().tolist() == [4, 11, 6]
    wrap(buffer.clear)()
    assert metric.count() == 0
    assert observer is metric or observer["MaxReturn"].buffer.ordered.numpy().tolist() == [3, 4, 6]


def test_a_copy_has_a_buffer_of_its_own():
    original = feed(alone()[0], "FL:1")
    assert original.buffer is original.buffer
    twin = feed(copy.deepcopy(original), "FL:2")
    assert [m.buffer.ordered.numpy().tolist() for m in (original, twin)] == [[1], [1, 2]]


def test_groups_and_actions_have_buffers_too():
    grouped = tfm.GroupedMetric(tfm.AverageReturnMetric(buffer_size=2), ["a", "b"], [0, 1])
    actions, everything = tfm.ChosenActionHistogram(), tfm.MaxReturnMetric(buffer_size=None)
    feed(tfm.MetricSet([grouped, actions, everything]), "FL:1 FL:2 FL:3", "FM:4 ML:1 FM")
    grouped.buffer["b"].add(7)
    assert {k: v.ordered.numpy().tolist() for k, v in grouped.buffer.items()} == {
        "a": [2, 3],
        "b": [5, 7],
    }
    grouped.buffer["a"].clear()
    assert grouped.result() == {"a": 0, "b": 6, "macro": 6}
    assert (actions.buffer.ordered.shape, actions.buffer.ordered.dtype) == ([6], tf.int32)
    assert everything.buffer is None


@pytest.mark.parametrize("buffer_size", [5, None])
def test_nan_shows_in_extremes_under_xla(buffer_size):
    kinds = tfm.MaxReturnMetric, tfm.MinReturnMetric
    metrics, deque = (
        tfm.MetricSet([k(buffer_size=buffer_size) for k in kinds]),
        tfm.TFDeque(5, tf.float32),
    )

    @tf.function(jit_compile=True)
    def run(rollout):
        metrics.update_rollout(rollout)
        deque.extend(rollout.reward[:, 0])
        return [*metrics.results().values(), deque.max(), deque.min()]

    assert np.isnan(run(parse("FL:1 FL:nan FL:4"))).all()


def test_a_set_says_what_it_holds():
    metrics, member = in_a_set()
    assert [x in metrics for x in ("AverageReturn", member, "Return", alone()[0])] == [
        True,
        True,
        False,
        False,
    ]
