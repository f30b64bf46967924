"""A whole run of two workers, in processes of their own."""

import contextlib
import json
import os
import pathlib
import socket
import subprocess
import sys

import pytest

from tests.report.helpers import read_jsonl

ROOT = pathlib.Path(__file__).parents[2]

pytestmark = pytest.mark.slow


def run_two_workers(folder, num_steps):
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        cluster = {"worker": [f"127.0.0.1:{server.getsockname()[1]}" for server in (a, b)]}
    command = [sys.executable, "-m", "tests.callbacks.two_workers", folder, str(num_steps)]
    with contextlib.ExitStack() as stack:
        workers = []
        for index in range(2):
            config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
            environment = {**os.environ, "TF_CONFIG": config}
            worker = subprocess.Popen(command, cwd=ROOT, env=environment, stdout=subprocess.PIPE)
            workers.append(stack.enter_context(worker))
            stack.callback(worker.kill)
        return [json.loads(worker.communicate(timeout=180)[0]) for worker in workers]


def test_two_workers_act_together_and_resume(tmp_path):
    mean_return = pytest.approx(20 / 3)
    assert run_two_workers(tmp_path, 9) == [[0, 9, [9, mean_return], [5]]] * 2
    # Only the chief's scores count, and they run out of patience in the seventh iteration.
    assert run_two_workers(tmp_path, 99) == [[9, 21, [21, mean_return], [7]]] * 2
    reports = read_jsonl(tmp_path / "run.jsonl")
    assert all(report["step"] == report["stats"]["EnvironmentSteps"] for report in reports)
    assert reports[-1]["step"] == 21
    stats = [report["stats"] for report in reports]
    assert {(each["loss"], each["best_reward"]) for each in stats} == {(2, 9)}
    assert sum(each["workers"] for each in stats) == 2 * 7
