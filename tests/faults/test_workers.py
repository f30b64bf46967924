"""Two workers of a `MultiWorkerMirroredStrategy`, on loopback, are preempted or stall."""

import contextlib
import json
import os
import pathlib
import signal
import subprocess
import sys

import pytest

from examples.two_workers import local_configs
from tests.report.helpers import as_others_read
from tfmetrics.analysis import load

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")]


@contextlib.contextmanager
def two_workers(folder, timeout=300, num_steps=10**9, stalls_at=-1):
    words = ["-m", "tests.faults.worker", folder, *map(str, (timeout, num_steps, stalls_at))]
    with contextlib.ExitStack() as stack:
        workers = []
        for index, config in enumerate(local_configs(2)):
            worker = subprocess.Popen(
                [sys.executable, *words],
                cwd=pathlib.Path(__file__).parents[2],
                env={**os.environ, "TF_CONFIG": config},
                stdout=subprocess.PIPE,
                stderr=stack.enter_context((folder / f".{index}.err").open("w")),
            )
            workers.append(stack.enter_context(worker))
            stack.callback(worker.kill)
        yield workers


def test_sigterm_to_either_worker_saves_and_ends_both(tmp_path):
    next_step = 0
    for victim in (1, 0):
        with two_workers(tmp_path) as workers:
            lines = [workers[0].stdout.readline() for _ in range(10)]
            workers[victim].terminate()
            assert [worker.wait(120) for worker in workers] == [128 + signal.SIGTERM] * 2
            steps = [json.loads(line)[0] for line in [*lines, *workers[0].stdout]]
        assert steps[0] == next_step
        next_step = steps[-1] + 30
        run = load(tmp_path / "run.jsonl")
        assert run["EnvironmentSteps"].values[-1] == next_step
        reported = run["EnvironmentSteps"].values.tolist()
        assert reported == sorted(set(reported))
        for name, key in [
            ("run.jsonl", "EnvironmentSteps"),
            ("events", "Metrics/EnvironmentSteps"),
        ]:
            assert as_others_read(tmp_path / name, key) == [(step, step) for step in reported]
        lengths = [load(tmp_path / f"episodes{index}.csv")["length"] for index in range(2)]
        assert sum(len(each.values) for each in lengths) == run["NumberOfEpisodes"].values[-1]
        for share, each in zip((1 / 3, 2 / 3), lengths, strict=True):
            assert each.axes["steps"][-1] <= share * next_step


@pytest.mark.parametrize(("error", "saved_step"), [("key", 120), ("nan", 0)])
def test_a_callbacks_error_on_one_worker_ends_both(tmp_path, monkeypatch, error, saved_step):
    monkeypatch.setenv("FAILS_WITH", error)
    with two_workers(tmp_path, timeout=60) as workers:
        assert [worker.wait(120) for worker in workers] == [1, 1]
    assert "Another worker has failed with" in (tmp_path / ".0.err").read_text()
    assert load(tmp_path / "run.jsonl")["EnvironmentSteps"].values[-1] == 120
    monkeypatch.delenv("FAILS_WITH")
    with two_workers(tmp_path, timeout=60, num_steps=150) as workers:
        assert json.loads(workers[0].stdout.readline())[0] == saved_step


def test_a_timeout_leaves_no_threads_behind(tmp_path):
    with two_workers(tmp_path, num_steps=3000) as workers:
        assert [worker.wait(300) for worker in workers] == [0, 0]
        for worker in workers:
            threads = [json.loads(line)[1] for line in worker.stdout]
            assert max(threads[10:]) < threads[10] + 20


def test_the_timeout_ends_the_wait_for_a_worker_that_lives_but_never_comes(tmp_path):
    with two_workers(tmp_path, timeout=15, stalls_at=90) as workers:
        assert workers[0].wait(120) != 0
        assert json.loads(workers[0].stdout.readlines()[-1])[0] == 90
    assert "DeadlineExceededError" in (tmp_path / ".0.err").read_text()


def test_an_episode_log_that_the_checkpoint_lacks_is_refused_and_kept(tmp_path, monkeypatch):
    monkeypatch.setenv("FORGETS_THE_LOG", "1")
    with two_workers(tmp_path, timeout=30, num_steps=600) as workers:
        assert [worker.wait(120) for worker in workers] == [0, 0]
    before = [path.read_bytes() for path in sorted(tmp_path.glob("episodes*"))]
    with two_workers(tmp_path, timeout=30, num_steps=900) as workers:
        assert 0 not in [worker.wait(120) for worker in workers]
    assert "logs=[log]" in (tmp_path / ".1.err").read_text() + (tmp_path / ".0.err").read_text()
    assert [path.read_bytes() for path in sorted(tmp_path.glob("episodes*"))] == before
