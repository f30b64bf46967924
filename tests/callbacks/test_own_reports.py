"""The history of reporters and logs that the program writes to by itself."""

import contextlib

import pytest

import tfmetrics as tfm
from tests.callbacks.helpers import EVERY_30, Crash, assert_history, history, writers_in

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

either_way = pytest.mark.parametrize("hands", [False, True], ids=["by itself", "handed"])


@contextlib.contextmanager
def reporting(folder, number, hands=True):
    """Yields a function that reports `number` at a step, and the logs for a checkpoint."""

    def report(step):
        reporter.set_stat("by", number)
        reporter.write_stats(step)

    with contextlib.suppress(Crash), tfm.StatsReporter("train", writers_in(folder)) as reporter:
        yield report, [reporter] * hands


def iterations(folder, logs, num_steps, before=None, after=None, crashes_at=None):
    """`before` and `after` get the loop's step on either side of `end_iteration`."""
    saver = tfm.CheckpointCallback(folder, {}, EVERY_30, logs=logs)
    with tfm.CallbackManager([saver], num_steps=num_steps) as loop:
        while loop.begin_iteration():
            if before:
                before(loop.state.step)
            loop.end_iteration(10, 0)
            if after:
                after(loop.state.step)
            if loop.state.step == crashes_at:
                raise Crash


@either_way
@pytest.mark.parametrize("period", [10, 30])
def test_a_report_at_the_step_of_a_checkpoint_just_after_it_stands(period, hands, tmp_path):
    def when_due(step):
        if step % period == 0:
            report(step)

    for number, crashes_at in [(1, 40), (2, 70), (3, 90), (4, None)]:
        with reporting(tmp_path, number, hands) as (report, logs):
            iterations(tmp_path / "ckpt", logs, 120, after=when_due, crashes_at=crashes_at)
    assert_history(tmp_path, [(s, (s + 20) // 30) for s in range(period, 121, period)])


@either_way
def test_a_report_after_the_run_stands_when_the_run_is_extended(hands, tmp_path):
    with reporting(tmp_path, 1, hands) as (report, logs):
        iterations(tmp_path / "ckpt", logs, 30, before=lambda step: step == 10 and report(20))
        report(30)
    with reporting(tmp_path, 2, hands) as (report, logs):
        iterations(tmp_path / "ckpt", logs, 40, after=report)
    assert_history(tmp_path, [(20, 1), (30, 1), (40, 2)])


@either_way
def test_a_run_that_ends_in_order_keeps_its_last_report_in_any_steps(hands, tmp_path):
    for number, num_steps in [(1, 30), (2, 30), (3, 40)]:
        with reporting(tmp_path, number, hands) as (report, logs):
            iterations(tmp_path / "ckpt", logs, num_steps, after=lambda step: report(step // 10))
    assert_history(tmp_path, [(1, 1), (2, 1), (3, 1), (4, 3)])


def test_a_report_at_that_step_from_within_the_next_iteration_is_made_again(tmp_path):
    for number, num_steps in [(1, 90), (2, 40)]:
        with reporting(tmp_path, number) as (report, logs):
            iterations(tmp_path / "ckpt", logs, num_steps, before=report, crashes_at=50)
    assert_history(tmp_path, [(0, 1), (10, 1), (20, 1), (30, 2)])


@pytest.mark.parametrize("first_step", [10, 30])
def test_episodes_at_the_step_of_a_checkpoint_just_after_it_stand(first_step, tmp_path):
    def write(step):
        if step >= first_step:
            log.write_episodes([step] * 2, [0, 1], [number] * 2, [1, 1])

    for number, crashes_at in [(1, 40), (2, 70), (3, None)]:  # noqa: B007
        with contextlib.suppress(Crash), tfm.EpisodeLog(tmp_path / "episodes.csv") as log:
            iterations(tmp_path / "ckpt", [], 90, after=write, crashes_at=crashes_at)
    expected = [(s, (s + 20) // 30) for s in range(first_step, 91, 10) for _ in range(2)]
    assert history(tmp_path / "episodes.csv", "return") == expected


@pytest.mark.parametrize("between", [[], [5]])
def test_a_finished_phase_leaves_the_reports_of_the_later_ones(between, tmp_path):
    def run_phase(phase, crashes_at):
        def before(step):
            report(100 * phase + step + 10)

        iterations(tmp_path / str(phase), logs, 60, before=before, crashes_at=crashes_at)

    for number, crashes in [(1, {1: 50}), (2, {2: 20}), (3, {2: 40}), (4, {})]:
        with reporting(tmp_path, number) as (report, logs):
            for phase in range(3):
                run_phase(phase, crashes.get(phase))
                for step in between * (phase == 0):
                    report(60 + step)
    steps = [100 * phase + step for phase in range(3) for step in range(10, 61, 10)]
    expected = list(zip(steps, [1] * 9 + [2] * 3 + [3] * 3 + [4] * 3, strict=True))
    assert_history(tmp_path, sorted(expected + [(60 + step, 1) for step in between]))


@either_way
def test_a_death_between_two_phases_costs_no_reports(hands, tmp_path):
    for number, phases in [(1, 2), (2, 1), (3, 2)]:
        with reporting(tmp_path, number, hands) as (report, logs):
            for first in range(0, 40 * phases, 40):
                iterations(tmp_path / str(first), logs, 40, lambda step, f=first: report(f + step))
    assert_history(tmp_path, [(step, 1) for step in range(0, 80, 10)])
