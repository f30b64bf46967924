"""Loops without callbacks, like the README's, that run again or restore a checkpoint themselves."""

import pytest
import tensorflow as tf

import tfmetrics as tfm
from tests.callbacks.helpers import STATS_LOGS, Paying, assert_history, history, writers_in

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def loop(folder, number, batches, saves_after=None, restores=False, reports_first=False):
    metrics = tfm.MetricSet([tfm.EnvironmentSteps(), tfm.AverageReturnMetric()])
    driver, checkpoint = tfm.Driver(Paying(1, 5), None, metrics), tf.train.Checkpoint(m=metrics)
    with tfm.StatsReporter("train", writers_in(folder), metrics) as reporter:

        def report():
            reporter.set_stat("by", number)
            reporter.write_stats(metrics["EnvironmentSteps"].result())

        if reports_first:
            report()
        if restores:
            checkpoint.restore(tf.train.latest_checkpoint(folder))
        for index, steps in enumerate(batches):
            driver.run(steps)
            report()
            if index == saves_after:
                checkpoint.save(folder / "ckpt")


@pytest.mark.parametrize("steps", [7, 10, 13, 60])
def test_a_loop_that_runs_again_replaces_its_history(steps, tmp_path):
    loop(tmp_path, 1, [10] * 5)
    loop(tmp_path, 2, [steps] * 2)
    assert_history(tmp_path, [(steps, 2), (2 * steps, 2)])
    assert history(tmp_path / "earlier" / "run.1.jsonl", "by") == [
        (s, 1) for s in range(10, 51, 10)
    ]


@pytest.mark.parametrize("reports_first", [False, True])
@pytest.mark.parametrize("steps", [7, 10, 13, 60])
def test_a_restored_counter_says_where_the_history_ends(steps, reports_first, tmp_path):
    loop(tmp_path, 1, [10] * 5, saves_after=1, reports_first=reports_first)
    loop(tmp_path, 2, [steps], restores=True, reports_first=reports_first)
    expected = [(0, 1)] * reports_first + [(10, 1), (20, 1), (20 + steps, 2)]
    assert [history(tmp_path / name, "by") for name in STATS_LOGS] == [expected] * 3


def test_a_second_reporter_on_the_same_counter_goes_on(tmp_path):
    counter = tfm.EnvironmentSteps()
    driver = tfm.Driver(Paying(1, 5), None, [counter])
    for number in (1, 2):
        with tfm.StatsReporter("train", writers_in(tmp_path), [counter]) as reporter:
            driver.run(10)
            reporter.set_stat("by", number)
            reporter.write_stats(counter.result())
    assert_history(tmp_path, [(10, 1), (20, 2)])


def test_a_counter_that_is_set_by_hand_goes_on(tmp_path):
    loop(tmp_path, 1, [10] * 3)
    counter = tfm.EnvironmentSteps()
    with tfm.StatsReporter("train", writers_in(tmp_path), [counter]) as reporter:
        counter.environment_steps.assign(20)
        tfm.Driver(Paying(1, 5), None, [counter]).run(13)
        reporter.set_stat("by", 2)
        reporter.write_stats(counter.result())
    assert_history(tmp_path, [(10, 1), (20, 1), (33, 2)])


def test_without_a_counter_the_first_report_says_it(tmp_path):
    for number, steps in [(1, (10, 20, 30, 40)), (2, (30,))]:
        with tfm.StatsReporter("train", writers_in(tmp_path)) as reporter:
            for step in steps:
                reporter.set_stat("by", number)
                reporter.write_stats(step)
    assert_history(tmp_path, [(10, 1), (20, 1), (30, 2)])
