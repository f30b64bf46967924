"""A run with writers and checkpoints meets `kill -9`, a full disk and an unwritable folder."""

import contextlib
import multiprocessing
import pathlib
import signal
import tempfile
import time

import numpy as np
import pytest

from tests.faults import kill_run
from tests.faults.kill_run import KEEP_BEST, KEEP_LAST, WINDOW, score_of
from tests.report.helpers import as_others_read
from tests.training.callbacks.agent import summary_after
from tfmetrics.analysis import load

pytestmark = pytest.mark.filterwarnings("ignore:.*(cut short|unfinished)")


def attempt(folder, num_steps=None, kill_after=None, obstruct=None, target=kill_run.main):
    """Runs a process, and returns its last message of each kind.

    `kill_after` is a number of messages, and the seconds to wait after them.
    """
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["tfmetrics"])  # TensorFlow is imported once, and not started.
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=target, args=(folder, sender, num_steps, obstruct))
    process.start()
    sender.close()
    messages = []
    try:
        with contextlib.suppress(EOFError):
            while receiver.poll(120) or pytest.fail("The run hangs."):
                messages.append(receiver.recv())
                if kill_after and len(messages) == kill_after[0]:
                    time.sleep(kill_after[1])
                    process.kill()
        process.join(60)
        assert process.exitcode == (-signal.SIGKILL if kill_after else 0)
    finally:
        process.kill()
    return dict(messages)


def mean_return_at(step):
    returns = [3 * end - 3 for end in range(3, step + 1, 3)][-WINDOW:]
    return sum(returns) / len(returns) if returns else 0


def state_at(step):
    best = sorted(range(1, step + 1), key=score_of, reverse=True)[:KEEP_BEST]
    return {
        "EnvironmentSteps": step,
        "NumberOfEpisodes": step // 3,
        "AverageReturn": mean_return_at(step),
        "counts": (step, step // 3),
        "weights": [step],
        "agent": summary_after(step),
        "best": [([iteration], score_of(iteration)) for iteration in best],
    }


def check_logs(folder, last_report):
    """Each step is there once, up to the last report that was finished or the one after it."""
    for name in ("run.jsonl", "run.csv", "events"):
        run = {key.removeprefix("Metrics/"): s for key, s in load(folder / name).items()}
        steps = run["score"].axes["steps"].tolist()
        assert steps in (list(range(1, last_report + 1)), list(range(1, last_report + 2)))
        assert run["score"].values.tolist() == [score_of(step) for step in steps]
        assert as_others_read(folder / name, "score") == [(step, score_of(step)) for step in steps]
        assert run["EnvironmentSteps"].values.tolist() == steps
        if last_report >= 3:
            expected = [mean_return_at(int(step)) for step in steps[2:]]
            assert run["AverageReturn"].values.tolist() == expected


def check_nothing_is_left_over(checkpoints):
    assert len(list(checkpoints.glob("ckpt-*"))) == 2 * KEEP_LAST + 2  # With the replay buffer's.
    assert len(list(checkpoints.glob("best/ckpt-*"))) == 2 * KEEP_BEST
    assert not (checkpoints / "damaged").exists()


@pytest.mark.slow
def test_twenty_kills_leave_the_logs_of_an_unbroken_run(tmp_path):
    rng = np.random.default_rng(0)
    saved = reported = last_report = 0
    for kill in range(21):
        if kill < 20:
            # The fifth message comes after two reports, by when the graphs have been traced.
            told = attempt(tmp_path, kill_after=(5, rng.uniform(0, 0.3)))
        else:
            told = attempt(tmp_path, num_steps=last_report + 3)
        step, _ = told["resumed"]["counts"]
        assert saved <= step <= reported
        assert told["resumed"] == state_at(step)
        saved, reported = told["saved"], told["reported"]
        last_report = max(last_report, reported)
        check_logs(tmp_path, last_report)
    check_nothing_is_left_over(tmp_path / "checkpoints")


@pytest.mark.parametrize(
    ("obstruct", "target", "cause"),
    [
        (kill_run.fill_disk, kill_run.main, "File too large"),
        (kill_run.take_away_permission, kill_run.as_ordinary_user, "Permission denied"),
    ],
    ids=["full disk", "unwritable folder"],
)
def test_a_save_that_fails_says_so_and_harms_nothing(obstruct, target, cause):
    with tempfile.TemporaryDirectory() as name:  # Another user could not reach pytest's folders.
        folder = pathlib.Path(name).resolve()
        attempt(folder, num_steps=4)
        error = attempt(folder, num_steps=9, obstruct=obstruct, target=target)["error"]
        assert f"Cannot write to {folder / 'checkpoints'}" in str(error)
        assert cause in str(error)
        check_logs(folder, last_report=9)
        check_nothing_is_left_over(folder / "checkpoints")
        (folder / "checkpoints").chmod(0o755)
        assert attempt(folder, num_steps=4)["resumed"] == state_at(4)
