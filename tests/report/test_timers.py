import json
import math
import threading
import types

import pytest
import tensorflow as tf

from tfmetrics import get_timer_tree, hierarchical_timer, set_gauge, timed
from tfmetrics.report import timers


def test_nested_timers_split_their_time(monkeypatch):
    clock = types.SimpleNamespace(now=0.0, perf_counter=lambda: clock.now)
    monkeypatch.setattr(timers, "time", clock)
    with hierarchical_timer("outer"):
        clock.now += 1
        for _ in range(3):
            with hierarchical_timer("inner"):
                clock.now += 2
    inner = {"total": 6, "count": 3, "self": 6, "children": {}}
    outer = {"total": 7, "count": 1, "self": 1, "children": {"inner": inner}}
    assert get_timer_tree()["children"]["outer"] == outer


def test_timed_counts_calls_that_fail_and_keeps_the_function():
    @timed
    def invert(x):
        return 1 / x

    with pytest.raises(ZeroDivisionError):
        invert(0)
    assert invert(x=4) == 0.25
    assert get_timer_tree()["children"][invert.__qualname__]["count"] == 2


def test_threads_do_not_nest_in_each_other():
    both_inside = threading.Barrier(2)

    def work():
        with hierarchical_timer("worker"):
            both_inside.wait()

    threads = [threading.Thread(target=work) for _ in range(2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    worker = get_timer_tree()["children"]["worker"]
    assert (worker["count"], worker["children"]) == (2, {})


def test_gauges_keep_their_range_as_strict_json():
    for value in (2, tf.constant(-1.0), math.inf, 0.5):
        set_gauge("queue", value)
    tree = json.loads(json.dumps(get_timer_tree(), allow_nan=False))
    assert tree["gauges"]["queue"] == {"value": 0.5, "min": -1, "max": "Infinity", "count": 4}


@pytest.mark.parametrize("value", [[1, 2], "3", None])
def test_a_gauge_takes_one_number(value):
    with pytest.raises(ValueError, match="value must"):
        set_gauge("refused", value)
    assert "refused" not in get_timer_tree()["gauges"]


def test_timers_in_a_function_warn_once_and_count_for_the_one_around(absl_log):
    @tf.function
    @timed
    def double(x):
        with hierarchical_timer("traced"):
            return 2 * x

    with hierarchical_timer("around"):
        assert [double(1), double(2), double(2)] == [2, 4, 4]
    assert get_timer_tree()["children"]["around"]["children"] == {}
    assert ["inside a tf.function" in line for line in absl_log()] == [True] * 2


def test_a_gauge_in_a_function_is_refused():
    with pytest.raises(ValueError, match="set_stat"):
        tf.function(lambda: set_gauge("traced", 1))()
    assert "traced" not in get_timer_tree()["gauges"]
