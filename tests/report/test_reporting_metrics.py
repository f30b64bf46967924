import contextlib

import numpy as np
import pytest
import tensorflow as tf

from tests.report.helpers import read_events, read_jsonl
from tfmetrics import (
    ActionFrequencyMetric,
    AverageReturnMetric,
    ChosenActionHistogram,
    EnvironmentSteps,
    JsonlWriter,
    MaxReturnMetric,
    MetricSet,
    StatsReporter,
    StepType,
    TensorBoardWriter,
    Trajectory,
)

FIRST, MID, LAST = StepType.FIRST, StepType.MID, StepType.LAST


def row(step_type, next_step_type, reward, action=0):
    return Trajectory(
        np.int32([step_type]),
        (),
        np.int32([action]),
        (),
        np.int32([next_step_type]),
        np.float32([reward]),
        np.float32([1]),
    )


def test_a_report_empties_a_buffer_of_its_own_kind_but_keeps_open_episodes():
    metrics = MetricSet([AverageReturnMetric(buffer_size="report")])
    with StatsReporter("train", [], metrics) as reporter:
        for reward in range(100):
            metrics(row(FIRST, LAST, reward))
        metrics(row(FIRST, MID, 4))
        assert reporter.latest_value("AverageReturn") == 49.5
        reports = [reporter.write_stats(1), reporter.write_stats(2)]
        metrics(row(MID, LAST, 4))
        reports.append(reporter.write_stats(3))
    assert [[stat.value for stat in r.stats.values()] for r in reports] == [[49.5], [], [8]]


def test_such_a_buffer_takes_one_reporter_at_a_time():
    free, taken = (AverageReturnMetric(n, buffer_size="report") for n in ("free", "taken"))
    with StatsReporter("a", [], [taken]), pytest.raises(ValueError, match=r"^taken .* reporter"):
        StatsReporter("b", [], [free, taken])
    with StatsReporter("c", [], [free, taken]) as reporter:
        taken(row(FIRST, LAST, 3))
        assert reporter.write_stats(1).stats["taken"].value == 3


def test_the_returns_are_those_that_the_return_metric_covers():
    metrics = MetricSet([AverageReturnMetric(buffer_size="report")])
    with StatsReporter("train", [], metrics) as reporter:
        for reward in (1, 2, 3, 10):
            metrics(row(FIRST, LAST, reward))
        metrics(row(FIRST, MID, 4))
        reports = [reporter.write_stats(5), reporter.write_stats(5)]
        metrics(row(MID, LAST, 4))
        assert reporter.latest_value("AverageReturn") == 8
        reports.append(reporter.write_stats(6))
    first, second, third = (report.returns for report in reports)
    expected = [4, 4, np.std([1, 2, 3, 10]), 1, 10]
    assert [first.num, first.mean, first.std, first.min, first.max] == pytest.approx(expected)
    assert (second.num, third.num, third.mean) == (0, 1, 8)


def test_metrics_reach_the_files_once_they_have_a_value(tmp_path):
    metrics = MetricSet([MaxReturnMetric(), ChosenActionHistogram()])
    writers = [JsonlWriter(tmp_path / "log"), TensorBoardWriter(tmp_path)]
    with StatsReporter("train", writers, metrics) as reporter:
        reporter.write_stats(0)
        assert reporter.latest_value("MaxReturn") is None
        metrics(row(FIRST, MID, 1, action=1))
        metrics(row(MID, LAST, 2, action=4))
        reporter.write_stats(2)
    stats = [line["stats"] for line in read_jsonl(tmp_path / "log")]
    assert stats == [{}, {"MaxReturn": 3, "ChosenActionHistogram": 2.5}]
    events = read_events(tmp_path / "train")
    assert events.pop("Metrics/MaxReturn") == [(2, 3)]
    [[(step, buckets)]] = events.values()
    assert (step, buckets[buckets[:, 2] > 0, 0].tolist()) == (2, [1, 4])


def test_a_list_without_a_return_metric_reports_no_returns():
    steps = EnvironmentSteps()
    steps(row(FIRST, LAST, 1))
    report = StatsReporter("train", [], [steps]).write_stats(steps.result())
    assert (report.step, report.stats["EnvironmentSteps"].value, report.returns) == (1, 1, None)


@pytest.mark.parametrize("in_graph", [False, True])
def test_a_stat_named_like_a_metric_is_refused_when_it_is_recorded(in_graph):
    metrics = [EnvironmentSteps(), ActionFrequencyMetric(2, name="actions")]
    reporter = StatsReporter("train", [], metrics)
    for key in ("EnvironmentSteps", "actions/0", "EnvironmentSteps/per_second"):

        def record(key=key):
            reporter.add_stat(key, 5)

        is_free = key.endswith("second")
        with contextlib.nullcontext() if is_free else pytest.raises(ValueError, match="metric"):
            (tf.function(record) if in_graph else record)()
    values = {key: summary.value for key, summary in reporter.write_stats(1).stats.items()}
    assert values == {"EnvironmentSteps/per_second": 5, "EnvironmentSteps": 0}


class Foreign:
    """The least that another library's metric must have."""

    name = "theirs"

    def result(self):
        return np.float32(7)

    def reset(self):
        pass


def test_foreign_metrics_are_reported_beside_ours(tmp_path):
    mean = tf.keras.metrics.Mean(name="entropy")
    metrics = [EnvironmentSteps(), mean, Foreign()]
    with StatsReporter("train", [JsonlWriter(tmp_path / "log")], metrics) as reporter:
        reporter.write_stats(0)
        metrics[0](row(FIRST, LAST, 1))
        mean.update_state([1.0, 2.0])
        reporter.write_stats(1)
    assert [line["stats"] for line in read_jsonl(tmp_path / "log")] == [
        {"EnvironmentSteps": 0, "theirs": 7},
        {"EnvironmentSteps": 1, "entropy": 1.5, "theirs": 7},
    ]
