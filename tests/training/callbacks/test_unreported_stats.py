"""Each value that is recorded is in one report of the surviving history."""

import contextlib
import errno

import numpy as np
import pytest
import tensorflow as tf

import tfmetrics as tfm
from tests.envs import Paying
from tests.report.helpers import ListWriter
from tests.training.callbacks.helpers import (
    EVERY_30,
    EVERY_STEP,
    NEVER,
    Crash,
    attempt,
    history,
    reporter_and_reports,
    run,
    series,
)

SUM = tfm.Aggregation.SUM


def test_stats_from_before_a_checkpoint_are_in_the_next_report(tmp_path):
    for iterations, crashes in [(4, True), (5, False)]:
        reporter, reports = reporter_and_reports()
        in_graph = tf.function(lambda value, r=reporter: r.add_stat("graph", value, SUM))

        def work(iteration, reporter=reporter, in_graph=in_graph):
            for how in tfm.Aggregation:
                reporter.add_stat(how.name, [iteration, iteration**2], how)
            reporter.add_stat("nan", np.nan if iteration == 0 else 1)
            in_graph(tf.constant(iteration))

        reporter.add_stat("of a warm-up", 1)
        saver = tfm.CheckpointCallback(tmp_path, {}, EVERY_30)
        attempt([tfm.ReportCallback(reporter, NEVER), saver], iterations, work, crashes)
    (report,) = reports
    values = [value for iteration in range(5) for value in (iteration, iteration**2)]
    for how in tfm.Aggregation:
        found, expected = report.stats[how.name], tfm.StatsSummary.of(values, how)
        assert (found.value, found.std) == pytest.approx((expected.value, expected.std))
        assert found.buckets.tolist() == expected.buckets.tolist()
    assert (report.stats["graph"].value, report.stats["of a warm-up"].num) == (10, 1)
    assert np.isnan(report.stats["nan"].value)


@pytest.mark.parametrize("period", [10, 20, 30, 1000])
@pytest.mark.parametrize("writer", [tfm.JsonlWriter, tfm.CsvWriter, tfm.TensorBoardWriter])
def test_a_loop_that_reports_after_the_save_counts_each_value_once(writer, period, tmp_path):
    for num_steps, crashes_at in [(90, 40), (90, 60), (90, None), (90, None), (110, None)]:
        with (
            contextlib.suppress(Crash),
            contextlib.closing(tfm.StatsReporter("train", [writer(tmp_path / "log")])) as reporter,
        ):
            saver = tfm.CheckpointCallback(tmp_path / "ckpt", {}, EVERY_30, logs=[reporter])
            with tfm.CallbackManager([saver], num_steps=num_steps) as loop:
                while loop.begin_iteration():
                    reporter.add_stat("steps", 10, SUM)
                    loop.end_iteration(10, 0)
                    if loop.state.step % period == 0:
                        reporter.write_stats(loop.state.step)
                    if loop.state.step == crashes_at:
                        raise Crash
    rows = history(tmp_path / "log", "steps")
    assert sum(value for _, value in rows) == 110
    assert {step for step, _ in rows} >= set(range(period, 111, period))


def test_the_metrics_of_a_reporter_are_saved_unlisted(tmp_path):
    import keras

    for number, iterations in [(1, 2), (4, 3)]:
        metrics = tfm.MetricSet([tfm.EnvironmentSteps(), tfm.AverageReturnMetric()])
        mean = keras.metrics.Mean(name="mean")
        reporter, reports = reporter_and_reports([metrics, mean])
        driver = tfm.Driver(Paying(number, 10), None, metrics)
        saver = tfm.CheckpointCallback(tmp_path, {}, NEVER)
        run(
            [tfm.ReportCallback(reporter, EVERY_STEP), saver],
            iterations,
            lambda _, driver=driver, mean=mean, n=number: (driver.run(10), mean(n))[1],
        )
    found = {key: summary.value for key, summary in reports[-1].stats.items()}
    assert found == {"EnvironmentSteps": 30, "AverageReturn": 2, "mean": 2}


def test_close_reports_what_is_left_at_the_last_step():
    reporter, reports = reporter_and_reports()
    with reporter:
        reporter.write_stats(7)
        reporter.add_stat("loss", [1, 3])
    reporter.close()
    assert series(reports, "loss") == [(7, 2)]


def test_close_reports_at_the_counter_that_the_reports_have_followed():
    counter = tfm.EnvironmentSteps()
    (reporter, reports), driver = (
        reporter_and_reports([counter]),
        tfm.Driver(Paying(1, 3), None, counter),
    )
    with reporter:
        driver.run(10)
        reporter.write_stats(counter.result())
        driver.run(4)
        reporter.add_stat("loss", 1)
    assert series(reports, "loss") == [(14, 1)]


def test_an_error_leaves_the_unfinished_interval_out():
    reporter, reports = reporter_and_reports()
    with contextlib.suppress(Crash), reporter:
        reporter.add_stat("loss", 1)
        raise Crash
    assert reports == []


class OnAFullDisk(ListWriter):
    is_full = True

    def write(self, report):
        if self.is_full:
            raise OSError(errno.ENOSPC, "No space left on device")
        super().write(report)


@pytest.mark.parametrize("then", ["the same step", "the next step", "a checkpoint", "close"])
def test_a_report_that_a_full_disk_failed_is_written_later(then, tmp_path):
    failing, other = OnAFullDisk(), ListWriter()
    reporter = tfm.StatsReporter("train", [failing, other], [tfm.NumberOfEpisodes()])
    reporter.add_stat("loss", 1)
    reporter.write_stats(10)
    failing.is_full = False
    if then == "a checkpoint":
        run([tfm.CheckpointCallback(tmp_path, {}, NEVER, logs=[reporter])], 1)
    elif then == "close":
        reporter.close()
    else:
        reporter.write_stats(10 if then == "the same step" else 20)
    assert series(failing.reports, "loss") == [(10, 1)]
    assert failing.reports == other.reports
    assert len(other.reports) == 1 + (then == "the next step")
