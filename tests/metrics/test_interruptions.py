"""Ctrl-C, signal handlers and forks."""

import contextlib
import itertools
import multiprocessing
import sys

import pytest
import tensorflow as tf

import tfmetrics as tfm
from tests.oracle import cut, feed, parse

STEP = cut(parse("FL:1"), 0)
WAYS = {
    "on the host": lambda metrics: None,
    "read by a graph": lambda metrics: tf.function(metrics.results)(),
    "all in variables": lambda metrics: metrics.variables,
}


def ctrl_c():
    raise KeyboardInterrupt


def interrupted_at(line, action, handler=ctrl_c):
    """Runs `action` with `handler` at the n-th line of ours; says whether it came to that."""
    lines = itertools.count()

    def trace(frame, event, _):
        if not frame.f_globals["__name__"].startswith("tfmetrics."):
            return None
        if event == "line" and next(lines) == line:
            handler()
        return trace

    earlier = sys.gettrace()
    sys.settrace(trace)
    try:
        with contextlib.suppress(KeyboardInterrupt):
            action()
    finally:
        sys.settrace(earlier)
    return next(lines) > line


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("action", ["step", "read"])
def test_ctrl_c_at_any_line_loses_no_step_that_returned(action, way):
    kinds = (tfm.AverageReturnMetric, tfm.MaxReturnMetric)
    metrics = tfm.MetricSet([tfm.NumberOfEpisodes(), *(kind(buffer_size=2) for kind in kinds)])
    WAYS[way](metrics)
    run = {"step": lambda: metrics(STEP), "read": metrics.results}[action]
    for line in itertools.count():
        metrics.reset()
        feed(metrics, "FL:9 FL:7 FL:3")
        was_interrupted = interrupted_at(line, run)
        outcome = [result.numpy() for result in metrics.results().values()]
        without, whole = [3, 5, 7], [4, 2, 3]
        if not was_interrupted:
            assert outcome == (whole if action == "step" else without)
            break
        assert outcome in ([without, whole] if action == "step" else [without]), line
    assert line > 10


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("action", ["step", "read", "rollout"])
def test_a_signal_handler_that_reads_at_any_line_counts_no_step_twice(action, way):
    metrics = tfm.MetricSet([tfm.NumberOfEpisodes(), tfm.AverageReturnMetric(buffer_size=3)])
    WAYS[way](metrics)
    run = {
        "step": lambda: metrics(STEP),
        "read": lambda: (metrics(STEP), metrics.results()),
        "rollout": lambda: metrics.update_rollout(parse("FL:1")),
    }[action]
    for line in itertools.count():
        metrics.reset()
        feed(metrics, "FL:9 FL:8 FL:3")
        was_interrupted = interrupted_at(line, run, metrics.results)
        assert [result.numpy() for result in metrics.results().values()] == [4, 4], line
        if not was_interrupted:
            break
    assert line > 10


def in_a_fork(function):
    """What `function` returns or raises in a forked child, as text."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)

    def run():
        try:
            sender.send(str(function()))
        except RuntimeError as error:
            sender.send(str(error))

    child = context.Process(target=run, daemon=True)
    child.start()
    try:
        assert receiver.poll(60), "The child hangs."
        return receiver.recv()
    finally:
        child.kill()
        child.join()


@pytest.mark.filterwarnings("ignore:.*fork")
class TestInAFork:
    @pytest.fixture(autouse=True)
    def _tensorflow_has_started(self):
        assert tf.function(tf.square)(2) == 4

    def test_a_new_metric_works(self):
        def run():
            return feed(tfm.AverageReturnMetric(), "FM:1 ML:2 LF FL:5").result().numpy()

        assert in_a_fork(run) == "4.0"

    def test_an_inherited_metric_can_be_read(self):
        metric = feed(tfm.AverageReturnMetric(), "FM:1 ML:2 LF FL:5")
        assert in_a_fork(lambda: metric.result().numpy()) == "4.0"

    def test_an_inherited_metric_refuses_steps_that_the_parent_would_miss(self):
        metric = feed(tfm.EnvironmentSteps(), "FL FL FL")
        assert "before a fork" in in_a_fork(lambda: metric(STEP))

    def test_what_needs_tensorflow_names_the_fork(self):
        metric = feed(tfm.EnvironmentSteps(), "FL")
        assert metric.variables
        assert "forked" in in_a_fork(metric.result)
        assert "forked" in in_a_fork(lambda: tfm.EpisodeSumMetric(lambda r: r.reward)(STEP))
