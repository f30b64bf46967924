import math

import numpy as np
import pytest
import tensorflow as tf

import tfmetrics as tfm
from tests.report.helpers import read_jsonl
from tfmetrics import Aggregation

WAYS = {"eager": lambda f: f, "graph": tf.function, "xla": tf.function(jit_compile=True)}


def test_unitys_four_keep_their_numbers():
    names = ["AVERAGE", "MOST_RECENT", "SUM", "HISTOGRAM", "MAX", "MIN"]
    assert [Aggregation(number).name for number in range(6)] == names


@pytest.mark.parametrize("way", WAYS)
def test_each_interval_has_its_own_extremes(way):
    reporter = tfm.StatsReporter("train", [])

    @WAYS[way]
    def record(numbers):
        reporter.add_stat("high", numbers, Aggregation.MAX)
        reporter.add_stat("low", numbers, Aggregation.MIN)

    inf, nan = math.inf, math.nan
    intervals = [[3, 9, 5, 4], [-7, -2, -8, -3], [1, inf, -inf, 2], [1, nan, 2, 3], [1, 2, 3, nan]]
    for numbers in intervals:
        for pair in np.reshape(numbers, [2, 2]):
            record(tf.constant(pair, tf.float64))
        stats = reporter.write_stats(0).stats
        actual = stats["high"].value, stats["low"].value
        np.testing.assert_equal(actual, (np.max(numbers), np.min(numbers)))
    assert reporter.write_stats(0).stats == {}


def test_writers_give_the_extreme(tmp_path):
    writers = [tfm.JsonlWriter(tmp_path / "log.jsonl"), tfm.GaugeWriter()]
    with tfm.StatsReporter("extremes", writers) as reporter:
        reporter.add_stat("high", [1, 5, 3], Aggregation.MAX)
        reporter.record_environment_stats({"low": [(4, 5), (2, Aggregation.MIN)]}, worker_id=1)
        reporter.write_stats(1)
    assert read_jsonl(tmp_path / "log.jsonl")[0]["stats"] == {"high": 5, "low": 2}
    gauges = tfm.get_timer_tree()["gauges"]
    assert (gauges["extremes.high.max"]["value"], gauges["extremes.low.min"]["value"]) == (5, 2)
