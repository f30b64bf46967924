"""After a resume, the logs give the history of the checkpoint and nothing else."""

import os

import pytest

import tfmetrics as tfm
from tests.callbacks.helpers import EVERY_30, EVERY_STEP, NEVER, Paying, attempt, history, run
from tests.report.helpers import read_csv, read_events, read_jsonl
from tfmetrics.analysis import load

STATS_LOGS = ["run.jsonl", "run.csv", "events"]


def writers_in(folder):
    return [
        tfm.JsonlWriter(folder / "run.jsonl"),
        tfm.CsvWriter(folder / "run.csv"),
        tfm.TensorBoardWriter(folder / "events"),
    ]


def report(folder, number, iterations, every=EVERY_STEP, crashes=True):
    with tfm.StatsReporter("train", writers_in(folder)) as reporter:
        saver = tfm.CheckpointCallback(folder / "ckpt", {}, EVERY_30)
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


def test_the_markers_as_other_programs_see_them(tmp_path):
    report(tmp_path, 1, iterations=5)
    report(tmp_path, 2, iterations=3, crashes=False)
    *reports, marker = read_jsonl(tmp_path / "run.jsonl")
    assert [line["step"] for line in reports] == [10, 20, 30, 40, 50]
    assert marker.pop("time") > reports[-1]["time"]
    assert marker == {"format_version": 2, "category": "train", "resumed_from": 30}
    header, *_, row = read_csv(tmp_path / "run.csv")
    assert (header[4:], row[:3], row[4:]) == (
        ["by", "resumed_from"],
        ["2", "train", ""],
        ["", "30"],
    )
    assert read_events(tmp_path / "events" / "train") == {"by": [(10, 1), (20, 1), (30, 1)]}


@pytest.mark.parametrize("name", STATS_LOGS)
def test_a_crash_before_the_first_checkpoint_leaves_no_reports(name, tmp_path, absl_log):
    report(tmp_path, 1, iterations=2)
    assert not any("afresh" in message for message in absl_log())
    report(tmp_path, 2, iterations=3, every=NEVER, crashes=False)
    assert history(tmp_path / name, "by") == [(30, 2)]
    assert sum("starts afresh" in message for message in absl_log()) == len(STATS_LOGS)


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
            saver = tfm.CheckpointCallback(tmp_path / "ckpt", {}, EVERY_30)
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


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("step", [0, 5])
def test_reports_before_a_restore_are_undone_by_it(step, tmp_path, absl_log):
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
    assert [history(tmp_path / name, "by") for name in STATS_LOGS] == [expected] * 3
    shown = read_events(tmp_path / "events" / "train")
    assert (shown["by"], len(shown["Properties/attempt"])) == (expected, 3)
    assert load(tmp_path / "run.jsonl").properties["attempt"] == 3
    assert len(read_jsonl(tmp_path / ".run.jsonl.cut")) == 2 * (step + 1)
    assert not any("afresh" in message for message in absl_log())


@pytest.mark.parametrize("name", ["run.jsonl", "run.csv"])
def test_a_crash_between_a_first_report_and_the_restore_costs_no_history(name, tmp_path):
    report(tmp_path, 1, iterations=4)
    with tfm.StatsReporter("train", writers_in(tmp_path)) as reporter:
        reporter.set_stat("by", 2)
        reporter.write_stats(0)
    report(tmp_path, 3, iterations=4, crashes=False)
    with pytest.warns(UserWarning, match="steps go back"):
        assert history(tmp_path / name, "by") == [(0, 2), (10, 1), (20, 1), (30, 1), (40, 3)]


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
            saver = tfm.CheckpointCallback(tmp_path / "ckpt", {}, EVERY_30)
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
        saver = tfm.CheckpointCallback(tmp_path / "ckpt", {}, NEVER)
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
        saver = tfm.CheckpointCallback(folder / checkpoints, {}, EVERY_30)
        attempt([saver], iterations, lambda _: driver.run(1), crashes)
    return load(folder / "a.csv")["reward"].values.tolist()


@pytest.mark.parametrize("warm_up", [0, 2])
def test_samples_go_back_and_are_numbered_on(warm_up, tmp_path):
    sample(tmp_path, 1, iterations=5)
    assert sample(tmp_path, 2, iterations=4, warm_up=warm_up) == [1, 1, 1, 2]
    assert read_csv(tmp_path / "a.csv")[-2:] == [["", "", "", "3"], ["4", "2.0", "0", ""]]
    assert sample(tmp_path, 3, iterations=3, crashes=False) == [1, 1, 1]


def test_samples_of_a_failed_start_go_and_those_of_another_run_stay(tmp_path):
    sample(tmp_path, 1, iterations=2)
    assert sample(tmp_path, 2, iterations=1, crashes=False) == [2]
    assert sample(tmp_path, 3, iterations=1, checkpoints="other", crashes=False) == [2, 3]
