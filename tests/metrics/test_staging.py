"""Eager steps wait on the host, and nobody can tell."""

import gc
import itertools
import sys
import threading
import weakref

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.eager import context

import tfmetrics as tfm
from tests.catalogue import BUILT_IN, Separate, check
from tests.metrics.test_interruptions import interrupted_at
from tests.oracle import History, cut, feed, parse, random_rollout

STEP = cut(parse("ML:1"), 0)


def staged_counter():
    counter = feed(tfm.EnvironmentSteps(), "MM MM MM MM")
    stage = counter.__member__.engine._stage
    assert stage.stop - stage.start == 3
    return counter


def test_a_graph_never_lags():
    counter = staged_counter()
    read = tf.function(counter.result)
    assert read() == 4
    feed(counter, "MM MM MM")
    assert read() == 7


@pytest.mark.parametrize("take", [lambda m: m.environment_steps, lambda m: m.variables[0]])
def test_a_variable_in_the_callers_hands_never_lags(take):
    counter = staged_counter()
    variable = take(counter)
    assert variable.numpy() == 4
    feed(counter, "MM MM MM")
    assert variable.numpy() == 7


def test_metrics_in_variables_share_a_kernel_and_nothing_else():
    """TensorFlow never frees that kernel, so there must not be one for each metric."""

    def stepped(reward):
        metric = tfm.AverageReturnMetric(buffer_size=3)
        assert metric.variables
        return feed(metric, f"FL:{reward} " * 3)

    first = stepped(1)
    gc.collect()
    functions = context.context().list_function_names()
    assert [stepped(reward).result() for reward in range(2, 6)] == [2, 3, 4, 5]
    assert first.result() == 1
    variable = weakref.ref(first.variables[1].handle)
    del first
    gc.collect()
    assert context.context().list_function_names() <= functions
    assert variable() is None


def test_eager_and_graph_updates_keep_their_order():
    metric = feed(tfm.AverageReturnMetric(buffer_size=1), "FM:1 MM:1 MM:1")
    in_graph = tf.function(metric.__call__)
    in_graph(STEP)
    assert metric.result() == 4
    feed(metric, "MM:5 MM:5 MM:5")
    in_graph(STEP)
    assert metric.result() == 16


def test_a_restore_forgets_staged_steps(tmp_path):
    counter = staged_counter()
    checkpoint = tf.train.Checkpoint(counter=counter)
    path = checkpoint.save(tmp_path / "c")
    feed(counter, "MM MM MM")
    checkpoint.restore(path).assert_consumed()
    assert counter.result() == 4


@pytest.mark.parametrize("seed", range(3))
def test_a_read_at_every_step_is_that_of_the_oracle(seed):
    """Steps in the middle of episodes stay staged through such reads."""
    metrics, history = Separate(BUILT_IN), History()
    rollout = random_rollout(seed, 60, 1)
    for time in range(60):
        metrics(cut(rollout, time))
        check(metrics.results(), history.observe(cut(rollout, slice(time, time + 1))))


def test_a_bad_step_type_is_raised_by_a_read_that_needs_no_new_value():
    metric = feed(tfm.AverageReturnMetric(), "FL:1 FM MM")
    assert metric.result() == 1
    middle = cut(parse("MM"), 0)
    metric(middle.replace(next_step_type=middle.step_type + 2))
    with pytest.raises(ValueError, match="holds 3"):
        metric.result()


def test_reused_arrays_are_copied():
    metric, step = tfm.AverageReturnMetric(), STEP.replace(reward=np.zeros(1, np.float32))
    for reward in range(5):
        step.reward[0] = reward
        metric(step)
    assert metric.result() == 2


def test_a_change_of_dtype_is_not_rounded_into_the_stage():
    metric = tfm.AverageReturnMetric()
    for reward in (1, 1, 1, 0.5):
        metric(STEP.replace(reward=np.array([reward])))
    assert metric.result() == 0.875


def test_a_part_without_components_is_staged_too():
    histogram = tfm.ChosenActionHistogram()
    for action in range(3):
        histogram(STEP.replace(action=(np.array([action]), np.zeros((1, 0)))))
    moves, nothing = histogram.result()
    assert (moves.numpy().tolist(), nothing.shape) == ([0, 1, 2], (3, 0))


def test_a_users_function_sees_variables_as_they_were_at_the_step():
    price = tf.Variable(0.0)
    metric = tfm.EpisodeSumMetric(lambda rows: price * rows.reward)
    for value in range(5):
        price.assign(value)
        metric(STEP)
    assert metric.result() == 2


def test_a_pure_function_runs_once_for_many_steps_and_its_faults_name_it():
    prices = tf.constant([1.0, 10.0])
    metric = tfm.EpisodeSumMetric(lambda rows: tf.gather(prices, rows.action), buffer_size=None)
    for action in (0, 1, 7, 1):
        metric(STEP.replace(action=np.array([action])))
    with pytest.raises(ValueError, match=r"per_step failed.*not in \[0, 2\).*1 such steps"):
        metric.result()
    assert metric.result() == 7


def test_a_function_that_calls_python_runs_at_its_step():
    def paid(rows):
        pay = tf.numpy_function(lambda r: r * price[0], [rows.reward], tf.float32, stateful=False)
        return tf.ensure_shape(pay, rows.reward.shape)

    price, metric = [0], tfm.EpisodeSumMetric(paid)
    for price[0] in range(5):
        metric(STEP)
    assert metric.result() == 2


def test_a_module_that_holds_a_metric_finds_its_variables():
    parent = tf.Module()
    parent.counter = staged_counter()
    assert parent.variables[0].numpy() == 4


@pytest.fixture
def _threads_switch_often():
    earlier = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    yield
    sys.setswitchinterval(earlier)


@pytest.mark.usefixtures("_threads_switch_often")
@pytest.mark.parametrize("is_staged", [True, False])
def test_a_reading_thread_sees_only_whole_steps(is_staged):
    kinds = (tfm.MinReturnMetric, tfm.MaxReturnMetric, tfm.AverageReturnMetric)
    metrics = tfm.MetricSet([tfm.NumberOfEpisodes(), *(kind(buffer_size=8) for kind in kinds)])
    if not is_staged:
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
    """Staged steps are over too soon for threads to meet by chance."""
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
