"""MultiWorkerMirroredStrategy, in real processes on loopback."""

import json
import os
import pathlib
import subprocess
import sys
import time

import pytest

from examples.two_workers import local_configs

ROOT = pathlib.Path(__file__).parents[2]
EXAMPLE = ROOT / "examples/two_workers.py"


@pytest.fixture
def start_workers(tmp_path):
    """Starts two workers, whose output goes to `0.out` and `1.out`."""
    workers = []

    def start(*words):
        for index, config in enumerate(local_configs(2)):
            with (tmp_path / f"{index}.out").open("w") as output:
                options = {"env": {**os.environ, "TF_CONFIG": config}, "cwd": ROOT}
                workers.append(subprocess.Popen([sys.executable, *words], stderr=output, **options))
        return workers

    yield start
    for worker in workers:
        worker.kill()
        worker.wait()


def reports(path):
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [line for line in map(json.loads, lines) if "resumed_from" not in line]


def test_every_metric_merges_and_restores_and_only_the_chief_writes(start_workers, tmp_path):
    for index, worker in enumerate(start_workers("-m", "tests.conformance.worker", tmp_path)):
        assert worker.wait(300) == 0, (tmp_path / f"{index}.out").read_text()[-3000:]
    assert len(reports(tmp_path / "0.jsonl")) == 1
    assert not (tmp_path / "1.jsonl").exists()


@pytest.mark.slow
@pytest.mark.parametrize("victim", [0, 1])
def test_a_dead_worker_ends_the_other_and_a_restart_resumes(start_workers, tmp_path, victim):
    log = tmp_path / "stats.jsonl"
    workers = start_workers(
        EXAMPLE, "--logdir", tmp_path, "--steps", "100000000", "--timeout", "20"
    )
    while len(reports(log)) < 3:
        assert [worker.poll() for worker in workers] == [None, None]
        time.sleep(0.05)
    workers[victim].kill()
    assert workers[1 - victim].wait(120) != 0  # A hang fails here.

    before = reports(log)
    goal = before[-1]["step"] + 8000
    words = [sys.executable, EXAMPLE, "--logdir", tmp_path, "--steps", str(goal)]
    subprocess.run(words, check=True, timeout=300)
    resumed = reports(log)[len(before) :]
    assert resumed[0]["step"] > before[1]["step"]
    assert resumed[-1]["step"] >= goal
    assert all(report["stats"]["EnvironmentSteps"] == report["step"] for report in resumed)
