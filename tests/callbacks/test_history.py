"""After a resume, the logs give the history of the checkpoint and nothing else."""

import os

import pytest

import tfmetrics as tfm
from tests.callbacks.helpers import (
    EVERY_30,
    EVERY_STEP,
    NEVER,
    STATS_LOGS,
    Paying,
    assert_history,
    attempt,
    history,
    run,
    writers_in,
)
from tests.report.helpers import as_others_read, read_events, read_jsonl
from tfmetrics.analysis import load

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def report(folder, number, iterations, every=EVERY_STEP, crashes=True, checkpoints="ckpt"):
    with tfm.StatsReporter("train", writers_in(folder)) as reporter:
        saver = tfm.CheckpointCallback(folder / checkpoints, {}, EVERY_30)
        callbacks = [tfm.ReportCallback(reporter, every), saver]
        attempt(callbacks, iterations, lambda _: reporter.set_stat("by", number), crashes)


@pytest.mark.parametrize("name", STATS_LOGS)
def test_reports_at_other_steps_and_an_earlier_stop(name, tmp_path):
    report(tmp_path, 1, iterations=5)
    report(tmp_path, 2, iterations=3, crashes=False)
    assert history(tmp_path / name, "by") == [(10, 1), (20, 1), (30, 1)]
    report(tmp_path, 3, iterations=5)
    report(tmp_path, 4, iterations=6, every=NEVER, crashes=False)
    assert history(tmp_path / name, "by") == [(10, 1), (20, 1), (30, 1), (60, 4)]


def test_other_programs_see_the_history_and_the_rest_loads_by_name(tmp_path):
    report(tmp_path, 1, iterations=5)
    report(tmp_path, 2, iterations=4, crashes=False)
    assert_history(tmp_path, [(10, 1), (20, 1), (30, 1), (40, 2)])
    moved = list(tmp_path.rglob("earlier/*"))
    assert [history(path, "by") for path in moved] == [[(40, 1), (50, 1)]] * 3
    assert history(tmp_path, "by") == history(tmp_path / "events", "by")


def test_a_crash_before_the_first_checkpoint_leaves_no_reports(tmp_path):
    report(tmp_path, 1, iterations=2)
    report(tmp_path, 2, iterations=3, every=NEVER, crashes=False)
    assert_history(tmp_path, [(30, 2)])


def test_a_start_with_a_misspelt_folder_costs_no_history(tmp_path):
    report(tmp_path, 1, iterations=5, crashes=False)
    report(tmp_path, 2, iterations=4, crashes=False, checkpoints="chpt")
    report(tmp_path, 3, iterations=6, crashes=False)
    assert_history(tmp_path, [*((step, 1) for step in range(10, 51, 10)), (60, 3)])
    report(tmp_path, 4, iterations=5, crashes=False, checkpoints="chpt")
    assert_history(tmp_path, [*((step, 2) for step in range(10, 41, 10)), (50, 4)])


@pytest.mark.parametrize("name", ["run.jsonl", "events"])
def test_a_property_that_a_resume_changes_does_not_relabel_the_curve(name, tmp_path):
    for rate, iterations, crashes in [(0.1, 4, 1), (0.5, 4, 1), (0.2, 6, 0), (0.2, 7, 0)]:
        with tfm.StatsReporter("train", writers_in(tmp_path)) as reporter:
            reporter.add_property("args", {"rate": rate, "seed": 7})
            saver = tfm.CheckpointCallback(tmp_path / "ckpt", {}, EVERY_30)
            callbacks = [tfm.ReportCallback(reporter, EVERY_STEP), saver]
            attempt(callbacks, iterations, lambda _, r=reporter: r.set_stat("by", 1), crashes)
    expected = {"args/rate": 0.1, "args/seed": 7, "args/rate after step 30": 0.2}
    assert load(tmp_path / name).properties == expected


@pytest.mark.parametrize("name", STATS_LOGS)
def test_a_fall_back_to_an_older_checkpoint(name, tmp_path):
    report(tmp_path, 1, iterations=7)
    (tmp_path / "ckpt" / "ckpt-2.index").write_bytes(b"")
    report(tmp_path, 2, iterations=4, crashes=False)
    assert history(tmp_path / name, "by") == [(10, 1), (20, 1), (30, 1), (40, 2)]


@pytest.mark.parametrize("name", STATS_LOGS)
def test_reporters_that_share_files_go_back_each_by_its_own_steps(name, tmp_path):
    def program(number, iterations, crashes):
        def work(iteration):
            for reporter in (train, learner):
                reporter.set_stat("by", number)
            if iteration != 3 or number == 1:
                learner.write_stats(1000 * (iteration + 1))

        writers = writers_in(tmp_path)
        with (
            tfm.StatsReporter("train", writers) as train,
            tfm.StatsReporter("learner", writers) as learner,
        ):
            saver = tfm.CheckpointCallback(tmp_path / "ckpt", {}, EVERY_30, logs=[learner])
            attempt([tfm.ReportCallback(train, NEVER), saver], iterations, work, crashes)

    program(1, iterations=5, crashes=True)
    program(2, iterations=5, crashes=False)
    assert history(tmp_path / name, "train/by") == [(50, 2)]
    assert history(tmp_path / name, "learner/by") == [(1000, 1), (2000, 1), (3000, 1), (5000, 2)]


def test_reports_before_a_fresh_run_stay(tmp_path):
    with tfm.StatsReporter("train", writers_in(tmp_path)) as reporter:
        reporter.set_stat("by", 0)
        reporter.write_stats(5)
        run([tfm.ReportCallback(reporter, NEVER)], 1, lambda _: reporter.set_stat("by", 1))
    assert [history(tmp_path / name, "by") for name in STATS_LOGS] == [[(5, 0), (10, 1)]] * 3


@pytest.mark.parametrize("step", [0, 5])
def test_reports_before_a_restore_are_undone_by_it(step, tmp_path):
    def program(number, iterations, crashes):
        with tfm.StatsReporter("train", writers_in(tmp_path)) as reporter:
            for before in range(step + 1):
                reporter.set_stat("by", -number)
                reporter.write_stats(before)
            reporter.add_property("attempt", number)
            saver = tfm.CheckpointCallback(tmp_path / "ckpt", {}, EVERY_30)
            callbacks = [tfm.ReportCallback(reporter, EVERY_30), saver]
            attempt(callbacks, iterations, lambda _: reporter.set_stat("by", number), crashes)

    program(1, iterations=4, crashes=True)
    program(2, iterations=7, crashes=True)
    program(3, iterations=7, crashes=False)
    expected = [*((before, -1) for before in range(step + 1)), (30, 1), (60, 2), (70, 3)]
    assert_history(tmp_path, expected)
    shown = read_events(tmp_path / "events" / "train")
    assert (shown["by"], len(shown["Properties/attempt"])) == (expected, 3)
    labels = {"attempt": 1, "attempt after step 30": 2, "attempt after step 60": 3}
    assert load(tmp_path / "run.jsonl").properties == labels


def test_a_crash_between_a_first_report_and_the_restore_costs_no_history(tmp_path):
    report(tmp_path, 1, iterations=4)
    with tfm.StatsReporter("train", writers_in(tmp_path)) as reporter:
        reporter.set_stat("by", 2)
        reporter.write_stats(0)
    report(tmp_path, 3, iterations=4, crashes=False)
    assert_history(tmp_path, [(10, 1), (20, 1), (30, 1), (40, 3)])


def test_a_second_run_of_one_reporter_keeps_what_came_before_the_first(tmp_path):
    with tfm.StatsReporter("train", writers_in(tmp_path)) as reporter:

        def work(iteration):
            reporter.set_stat("by", iteration)
            reporter.write_stats(1000 + iteration)

        work(-1)
        for iterations in (1, 2):
            run([tfm.CheckpointCallback(tmp_path / "ckpt", {}, NEVER)], iterations, work)
    for name in STATS_LOGS:
        assert history(tmp_path / name, "by") == [(999, -1), (1000, 0), (1001, 1)]


@pytest.mark.parametrize("name", STATS_LOGS)
def test_a_reporter_that_never_reports_again_goes_back_too(name, tmp_path):
    def work(iteration):
        reporter.set_stat("by", iteration)
        reporter.write_stats(iteration)

    for iterations, crashes in [(5, True), (3, False)]:
        with (
            tfm.StatsReporter("eval", writers_in(tmp_path)) as reporter,
            tfm.StatsReporter("eval", [tfm.JsonlWriter(tmp_path / "another_run.jsonl")]),
        ):
            saver = tfm.CheckpointCallback(tmp_path / "ckpt", {}, EVERY_30, logs=[reporter])
            attempt([saver], iterations, work, crashes)
    assert history(tmp_path / name, "by") == [(0, 0), (1, 1), (2, 2)]
    assert read_jsonl(tmp_path / "another_run.jsonl") == []


def test_logs_are_synced_before_the_checkpoint_that_follows_them(tmp_path, monkeypatch):
    sizes = {}

    def note_sync(descriptor):
        status = os.fstat(descriptor)
        if not list(tmp_path.glob("ckpt/*.index")):
            sizes[status.st_ino] = status.st_size

    monkeypatch.setattr(os, "fsync", note_sync)
    with (
        tfm.StatsReporter("train", writers_in(tmp_path)) as reporter,
        tfm.EpisodeLog(tmp_path / "episodes.csv") as log,
    ):
        driver = tfm.Driver(Paying(1, 3), episode_log=log)
        saver = tfm.CheckpointCallback(tmp_path / "ckpt", {}, NEVER, logs=[log])
        run([tfm.ReportCallback(reporter, EVERY_STEP), saver], 2, lambda _: driver.run(10) and None)
    logs = [*tmp_path.glob("[re]*.*"), *tmp_path.glob("events/train/events*")]
    assert len(logs) == 4
    assert [sizes.get(log.stat().st_ino) for log in logs] == [log.stat().st_size for log in logs]


def test_a_stat_may_be_called_resumed_from(tmp_path):
    with tfm.StatsReporter("train", writers_in(tmp_path)) as reporter:
        for step in (1, 2, 3):
            reporter.set_stat("resumed_from", 0)
            reporter.write_stats(step)
            reporter.resume(min(step, 2))
    for name in STATS_LOGS:
        assert history(tmp_path / name, "resumed_from") == [(1, 0), (2, 0)]


def sample(folder, number, iterations, checkpoints="ckpt", warm_up=0, crashes=True):
    with tfm.BestRewardCallback(inputs=lambda row: row.action, path=folder / "a.csv") as best:
        driver = tfm.Driver(Paying(number, 1), None, [best])
        if warm_up:
            driver.run(warm_up)
        saver = tfm.CheckpointCallback(folder / checkpoints, {}, EVERY_30, logs=[best])
        attempt([saver], iterations, lambda _: driver.run(1), crashes)
    return load(folder / "a.csv")["reward"].values.tolist()


@pytest.mark.parametrize("warm_up", [0, 2])
def test_samples_go_back_and_are_numbered_on(warm_up, tmp_path):
    sample(tmp_path, 1, iterations=5)
    assert sample(tmp_path, 2, iterations=4, warm_up=warm_up) == [1, 1, 1, 2]
    assert as_others_read(tmp_path / "a.csv", "reward") == [(1, 1), (2, 1), (3, 1), (4, 2)]
    assert sample(tmp_path, 3, iterations=3, crashes=False) == [1, 1, 1]
    with tfm.BestRewardCallback(path=tmp_path / "a.csv") as best:
        assert best.best_reward == 2  # An abandoned sample was measured all the same.


def test_samples_of_a_failed_start_go_and_those_of_another_run_stay(tmp_path):
    sample(tmp_path, 1, iterations=2)
    assert sample(tmp_path, 2, iterations=1, crashes=False) == [2]
    assert sample(tmp_path, 3, iterations=1, checkpoints="other", crashes=False) == [2, 3]
