"""What a run says of itself, however it ends, and what `ls` makes of that."""

import json
import signal
import subprocess
import sys
import time

import fsspec
import numpy as np
import pytest

import tfmetrics as tfm
from tests.envs import Corridor
from tests.training.helpers import Crash, play, train
from tfmetrics.analysis import compare, list_runs
from tfmetrics.training import status as status_module


def status(folder):
    return json.loads((folder / "status.json").read_text())


def row(folder, *columns):
    return list_runs(folder).loc[0, list(columns)].tolist()


def test_the_status_describes_a_finished_run_and_its_program(tmp_path, monkeypatch):
    git = ["git", "-C", tmp_path, "-c", "user.name=a", "-c", "user.email=a@b"]
    for words in (["init", "-q"], ["commit", "-q", "--allow-empty", "-m", "a"]):
        subprocess.run([*git, *words], check=True)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "orig_argv", ["python", "a.py", "--api_key", "hunter2", "--lr=1"])
    with tfm.hierarchical_timer("before_the_run"):
        pass
    run, _ = train(tmp_path / "run")
    found = status(tmp_path / "run")
    assert (run.state, found["state"], found["step"]) == ("finished", "finished", 20)
    assert found["command"] == ["python", "a.py", "--api_key", "***", "--lr=1"]
    commit = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    assert found["git"] == {"commit": commit, "dirty": False}
    assert {"python", "tfmetrics", "tensorflow"} <= found["versions"].keys()
    assert found["timers"]["children"]["before_the_run"]["count"] == 1
    assert row(tmp_path / "run", "progress", "latest", "best", "resumes") == [1, 20, 20, 0]


class Prune(tfm.Callback):
    def on_iteration_end(self, state):
        state.request_stop("pruned")


@pytest.mark.parametrize(
    ("num_steps", "callbacks", "state", "reason"),
    [
        (None, [], "finished", "the program left the loop"),
        (10, [], "finished", "num_steps=10 is reached"),
        (99, [], "stopped", "the program left the loop"),
        (99, [Prune()], "stopped", "pruned"),
    ],
)
def test_the_status_says_that_the_program_ended_the_loop(
    tmp_path, num_steps, callbacks, state, reason
):
    with tfm.Run(tmp_path, num_steps, callbacks=callbacks) as run:
        env = run.record(Corridor())
        for step in run:
            assert run.state == row(tmp_path, "state")[0] == "running"
            play(env)
            if step == 5:
                break
    assert [run.state, reason] == row(tmp_path, "state", "reason") == [state, reason]


@pytest.mark.parametrize("where", ["before", "in", "after"])
def test_an_exception_is_kept_without_its_secrets(tmp_path, where):
    def fail_if(place):
        if place == where:
            raise OSError("cannot reach s3://me:" + "hunter2@bucket")

    def program():
        with run:
            env = run.record(Corridor())
            fail_if("before")
            for _ in run:
                play(env)
                fail_if("in")
            assert run.state == "finished"
            fail_if("after")

    run = tfm.Run(tmp_path, 5)
    with pytest.raises(OSError, match="cannot reach"):
        program()
    found = status(tmp_path)
    assert (run.state, found["state"]) == ("failed", "failed")
    assert found["reason"].startswith("OSError: cannot reach s3://")
    assert "in fail_if" in found["error"]
    assert "hunter2" not in found["reason"] + found["error"].splitlines()[-1]
    assert row(tmp_path, "state") == ["failed"]


@pytest.mark.parametrize(
    ("number", "raised", "state"),
    [(signal.SIGTERM, SystemExit, "preempted"), (signal.SIGINT, KeyboardInterrupt, "stopped")],
)
def test_the_status_records_a_signal_and_the_resume_after_it(tmp_path, number, raised, state):
    class Signal(tfm.Callback):
        def on_iteration_end(self, state):
            if state.step == 10:
                signal.raise_signal(number)

    with pytest.raises(raised):
        train(tmp_path, callbacks=[Signal()])
    assert row(tmp_path, "state", "step") == [state, 10]
    for _ in range(2):  # Running a finished run again is no resume.
        train(tmp_path)
    found = status(tmp_path)
    assert [(each["step"], each["after"]) for each in found["resumes"]] == [(10, state)]
    assert (found["state"], found["returns"]["AverageReturn"]["best"]) == ("finished", 20)


def test_a_return_that_a_resume_abandons_is_not_the_best(tmp_path):
    def program(actions):
        with tfm.Run(tmp_path, 20, report_every=5, save_every=10) as run:
            env = run.record(Corridor())
            for step in run:
                if step not in actions:
                    raise Crash
                play(env, actions[step])

    with pytest.raises(Crash):
        program({0: 1, 5: 3, 10: 9})
    assert row(tmp_path, "best") == [45]
    program({10: 1, 15: 2})
    assert row(tmp_path, "state", "latest", "best", "resumes") == ["finished", 10, 15, 1]


def test_a_refused_resume_leaves_the_status_alone(tmp_path):
    train(tmp_path)
    before = status(tmp_path)
    other = {"other": np.zeros(3)}
    with pytest.raises(ValueError, match="weight"), tfm.Run(tmp_path, save=other) as run:
        next(iter(run))
    assert status(tmp_path) == before


def test_the_status_stays_fresh_through_a_long_iteration(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(status_module, "_SECONDS_BETWEEN_WRITES", 0.01)
    monkeypatch.setattr(status_module, "_SECONDS_BETWEEN_UPLOADS", 0.01)
    store, url = fsspec.filesystem("memory"), f"memory://{tmp_path.name}"
    with tfm.Run(url, 5) as run:
        env = run.record(Corridor())
        for _ in run:
            began, deadline = time.time(), time.time() + 30
            while not (store.exists(f"{url}/status.json") and row(url, "updated")[0] > began):
                assert time.time() < deadline
                time.sleep(0.05)
            play(env)
    assert row(url, "state", "step") == ["finished", 5]


@pytest.mark.slow
def test_a_killed_run_is_lost(tmp_path):
    program = "import os, sys, tfmetrics\nwith tfmetrics.Run(sys.argv[1]): os.kill(os.getpid(), 9)"
    subprocess.run([sys.executable, "-c", program, tmp_path])
    assert (status(tmp_path)["state"], row(tmp_path, "state")) == ("running", ["lost"])


@pytest.mark.filterwarnings("ignore:.*too few seeds")
def test_finished_runs_are_compared_at_their_budget(tmp_path):
    for length in (3, 40):
        with tfm.Run(tmp_path / str(length), 100, config={"length": length}) as run:
            recorder, count = tfm.Recorder(run.metrics, "same_step"), 0
            for _ in run:
                for _ in range(length // 2 + 6):  # No iteration ends at the budget.
                    count += 1
                    recorder.step([1.0], [count % length == 0])
    result = compare(tmp_path, resamples=100)
    assert (result["scored_at"], result["short_runs"]) == ({"": 100}, [])
    assert [result["methods"][name]["scores"] for name in result["ranking"]] == [[[40]], [[3]]]
