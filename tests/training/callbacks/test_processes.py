"""A whole run of two workers, in processes of their own."""

import pytest

from tests.cluster import run_two_workers
from tests.report.helpers import read_jsonl

WORKER = "tests.training.callbacks.two_workers"

pytestmark = pytest.mark.slow


def test_two_workers_act_together_and_resume(tmp_path):
    mean_return = pytest.approx(20 / 3)
    assert run_two_workers(WORKER, tmp_path, 9) == [[0, 9, [9, mean_return], [5]]] * 2
    # Only the chief's scores count, and they run out of patience in the seventh iteration.
    assert run_two_workers(WORKER, tmp_path, 99) == [[9, 21, [21, mean_return], [7]]] * 2
    reports = read_jsonl(tmp_path / "run.jsonl")
    assert all(report["step"] == report["stats"]["EnvironmentSteps"] for report in reports)
    assert reports[-1]["step"] == 21
    stats = [report["stats"] for report in reports]
    assert {(each["loss"], each["best_reward"]) for each in stats} == {(2, 9)}
    assert sum(each["workers"] for each in stats) == 2 * 7
