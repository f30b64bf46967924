"""The history of reporters and logs that the program writes to by itself."""

import contextlib

import pytest

import tfmetrics as tfm
from tests.callbacks.helpers import EVERY_30, Crash, history
from tests.report.helpers import read_events

LOGS = ["run.jsonl", "run.csv", "events"]


@contextlib.contextmanager
def reporting(folder, number):
    """Yields a function that reports `number` at a step."""

    def report(step):
        reporter.set_stat("by", number)
        reporter.write_stats(step)

    kinds = (tfm.JsonlWriter, tfm.CsvWriter, tfm.TensorBoardWriter)
    writers = [kind(folder / name) for kind, name in zip(kinds, LOGS, strict=True)]
    with contextlib.suppress(Crash), tfm.StatsReporter("train", writers) as reporter:
        yield report


def iterations(folder, num_steps, before=None, after=None, crashes_at=None):
    """`before` and `after` get the loop's step on either side of `end_iteration`."""
    saver = tfm.CheckpointCallback(folder, {}, EVERY_30)
    with tfm.CallbackManager([saver], num_steps=num_steps) as loop:
        while loop.begin_iteration():
            if before:
                before(loop.state.step)
            loop.end_iteration(10, 0)
            if after:
                after(loop.state.step)
            if loop.state.step == crashes_at:
                raise Crash


def assert_history(folder, expected):
    assert [history(folder / name, "by") for name in LOGS] == [expected] * 3
    assert read_events(folder / "events" / "train")["by"] == expected


@pytest.mark.parametrize("period", [10, 30])
def test_a_report_at_the_step_of_a_checkpoint_just_after_it_stands(period, tmp_path):
    def when_due(step):
        if step % period == 0:
            report(step)

    for number, crashes_at in [(1, 40), (2, 70), (3, 90), (4, None)]:
        with reporting(tmp_path, number) as report:
            iterations(tmp_path / "ckpt", 120, after=when_due, crashes_at=crashes_at)
    assert_history(tmp_path, [(s, (s + 20) // 30) for s in range(period, 121, period)])


def test_a_report_after_the_run_stands_when_the_run_is_extended(tmp_path):
    with reporting(tmp_path, 1) as report:
        iterations(tmp_path / "ckpt", 30, before=lambda step: step == 10 and report(20))
        report(30)
    with reporting(tmp_path, 2) as report:
        iterations(tmp_path / "ckpt", 40, after=report)
    assert_history(tmp_path, [(20, 1), (30, 1), (40, 2)])


def test_a_run_that_ends_in_order_keeps_its_last_report_in_any_steps(tmp_path):
    for number, num_steps in [(1, 30), (2, 30), (3, 40)]:
        with reporting(tmp_path, number) as report:
            iterations(tmp_path / "ckpt", num_steps, after=lambda step: report(step // 10))
    assert_history(tmp_path, [(1, 1), (2, 1), (3, 1), (4, 3)])


def test_a_report_at_that_step_from_within_the_next_iteration_goes(tmp_path):
    for number, num_steps in [(1, 90), (2, 30)]:
        with reporting(tmp_path, number) as report:
            iterations(tmp_path / "ckpt", num_steps, before=report, crashes_at=50)
    assert_history(tmp_path, [(0, 1), (10, 1), (20, 1)])


@pytest.mark.parametrize("first_step", [10, 30])
def test_episodes_at_the_step_of_a_checkpoint_just_after_it_stand(first_step, tmp_path):
    def write(step):
        if step >= first_step:
            log.write_episodes([step] * 2, [0, 1], [number] * 2, [1, 1])

    for number, crashes_at in [(1, 40), (2, 70), (3, None)]:  # noqa: B007
        with contextlib.suppress(Crash), tfm.EpisodeLog(tmp_path / "episodes.csv") as log:
            iterations(tmp_path / "ckpt", 90, after=write, crashes_at=crashes_at)
    expected = [(s, (s + 20) // 30) for s in range(first_step, 91, 10) for _ in range(2)]
    assert history(tmp_path / "episodes.csv", "return") == expected


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("between", [[], [5]])
def test_a_finished_phase_leaves_the_reports_of_the_later_ones(between, tmp_path):
    def run_phase(phase, crashes_at):
        def before(step):
            report(100 * phase + step + 10)

        iterations(tmp_path / str(phase), 60, before=before, crashes_at=crashes_at)

    for number, crashes in [(1, {1: 50}), (2, {2: 20}), (3, {2: 40}), (4, {})]:
        with reporting(tmp_path, number) as report:
            for phase in range(3):
                run_phase(phase, crashes.get(phase))
                for step in between * (phase == 0):
                    report(60 + step)
    steps = [100 * phase + step for phase in range(3) for step in range(10, 61, 10)]
    expected = list(zip(steps, [1] * 9 + [2] * 3 + [3] * 3 + [4] * 3, strict=True))
    for name in LOGS:
        assert [pair for pair in history(tmp_path / name, "by") if pair[0] != 65] == expected
