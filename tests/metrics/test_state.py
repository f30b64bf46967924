"""State is on the host or in variables, and nobody can tell which."""

import gc
import itertools
import sys
import threading
import weakref

import numpy as np
import pytest
import tensorflow as tf

import tfmetrics as tfm
from tests.catalogue import BUILT_IN, Separate, check
from tests.metrics.test_interruptions import interrupted_at
from tests.oracle import History, cut, feed, parse, random_rollout

STEP = cut(parse("ML:1"), 0)


def stepped_counter():
    return feed(tfm.EnvironmentSteps(), "MM MM MM MM")


def test_a_graph_never_lags():
    counter = stepped_counter()
    read = tf.function(counter.result)
    assert read() == 4
    feed(counter, "MM MM MM")
    assert read() == 7


@pytest.mark.parametrize("take", [lambda m: m.environment_steps, lambda m: m.variables[0]])
def test_a_variable_in_the_callers_hands_never_lags(take):
    counter = stepped_counter()
    variable = take(counter)
    assert variable.numpy() == 4
    feed(counter, "MM MM MM")
    assert variable.numpy() == 7


def test_a_metric_in_variables_is_freed():
    metric = tfm.AverageReturnMetric()
    variable = weakref.ref(metric.variables[1].handle)
    assert feed(metric, "FL:1 FL:2").result() == 1.5
    del metric
    gc.collect()
    assert variable() is None


def test_eager_steps_follow_what_a_graph_that_never_updates_has_done():
    steps, returns = tfm.EnvironmentSteps(), tfm.AverageReturnMetric(buffer_size=3)
    metrics = tfm.MetricSet([steps, returns, tfm.MaxReturnMetric(buffer_size=3)])
    feed(metrics, "FL:9 FL:8 FM:1")
    forget, read = tf.function(returns.reset), tf.function(metrics.results)
    for _ in range(2):
        forget()
        steps.environment_steps.assign(100)
        feed(metrics, "ML:1 FL:4 FM:1")
        assert read() == metrics.results()
        assert (steps.result(), returns.result()) == (103, 3)
    assert metrics["MaxReturn"].result() == 4


def test_members_that_are_reset_apart_keep_windows_of_their_own():
    first, second = (tfm.AverageReturnMetric(name, buffer_size=4) for name in "ab")
    metrics, windows = tfm.MetricSet([first, second]), [[], []]
    for reward in range(40):
        feed(metrics, f"FL:{reward}")
        for metric, window, period in zip((first, second), windows, (7, 3), strict=True):
            window.append(reward)
            assert metric.result() == np.mean(window[-4:])
            assert metric.buffer.ordered.numpy().tolist() == window[-4:]
            if reward % period == 0:
                metric.reset()
                window.clear()


def test_eager_and_graph_updates_keep_their_order():
    metric = feed(tfm.AverageReturnMetric(buffer_size=1), "FM:1 MM:1 MM:1")
    in_graph = tf.function(metric.__call__)
    in_graph(STEP)
    assert metric.result() == 4
    feed(metric, "MM:5 MM:5 MM:5")
    in_graph(STEP)
    assert metric.result() == 16


def test_a_restore_forgets_later_steps(tmp_path):
    counter = stepped_counter()
    checkpoint = tf.train.Checkpoint(counter=counter)
    path = checkpoint.save(tmp_path / "c")
    feed(counter, "MM MM MM")
    checkpoint.restore(path).assert_consumed()
    assert counter.result() == 4


@pytest.mark.parametrize("seed", range(3))
def test_a_read_at_every_step_is_that_of_the_oracle(seed):
    metrics, history = Separate(BUILT_IN), History()
    rollout = random_rollout(seed, 60, 1)
    for time in range(60):
        metrics(cut(rollout, time))
        check(metrics.results(), history.observe(cut(rollout, slice(time, time + 1))))


def test_reused_arrays_are_copied():
    metric, step = tfm.AverageReturnMetric(), STEP.replace(reward=np.zeros(1, np.float32))
    for reward in range(5):
        step.reward[0] = reward
        metric(step)
    assert metric.result() == 2


def test_a_change_of_dtype_is_not_rounded():
    metric = tfm.AverageReturnMetric()
    for reward in (1, 1, 1, 0.5):
        metric(STEP.replace(reward=np.array([reward])))
    assert metric.result() == 0.875


def test_a_part_without_components_counts_too():
    histogram = tfm.ChosenActionHistogram()
    for action in range(3):
        histogram(STEP.replace(action=(np.array([action]), np.zeros((1, 0)))))
    moves, nothing = histogram.result()
    assert (moves.numpy().tolist(), nothing.shape) == ([0, 1, 2], (3, 0))


def test_a_module_that_holds_a_metric_finds_its_variables():
    parent = tf.Module()
    parent.counter = stepped_counter()
    assert parent.variables[0].numpy() == 4


@pytest.fixture
def _threads_switch_often():
    earlier = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    yield
    sys.setswitchinterval(earlier)


@pytest.mark.usefixtures("_threads_switch_often")
@pytest.mark.parametrize("is_on_host", [True, False])
def test_a_reading_thread_sees_only_whole_steps(is_on_host):
    kinds = (tfm.MinReturnMetric, tfm.MaxReturnMetric, tfm.AverageReturnMetric)
    metrics = tfm.MetricSet([tfm.NumberOfEpisodes(), *(kind(buffer_size=8) for kind in kinds)])
    if not is_on_host:
        assert metrics.variables
    step = cut(parse(*["FL"] * 8), 0)

    def update():
        for reward in range(1, 1501):
            metrics(step.replace(reward=np.full(8, float(reward))))

    writer = threading.Thread(target=update)
    writer.start()
    while writer.is_alive():
        episodes, *returns = (result.numpy() for result in metrics.results().values())
        assert not episodes or returns == [episodes / 8] * 3
    assert metrics["NumberOfEpisodes"].result() == 8 * 1500


@pytest.mark.parametrize("action", ["step", "read"])
def test_another_thread_may_step_at_any_line(action):
    """Steps are over too soon for threads to meet by chance."""
    metrics = tfm.MetricSet([tfm.NumberOfEpisodes(), tfm.MaxReturnMetric()])

    def step_and_read():
        metrics(STEP)
        metrics.results()

    def let_it_run():
        other.start()
        other.join(0.003)

    for line in itertools.count():
        metrics.reset()
        feed(metrics, "FL FL")
        other = threading.Thread(target=step_and_read)
        run = {"step": lambda: metrics(STEP), "read": metrics.results}[action]
        if not interrupted_at(line, run, let_it_run):
            break
        other.join()
        assert metrics["NumberOfEpisodes"].result() == (4 if action == "step" else 3), line
    assert line > 10
