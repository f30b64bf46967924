"""Whole runs in processes of their own: two workers, and the training example."""

import subprocess
import sys

import gymnasium as gym
import keras
import numpy as np
import pytest

from tests.cluster import ROOT, run_two_workers
from tests.report.helpers import read_events, read_jsonl

WORKER = "tests.callbacks.two_workers"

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


def test_the_example_resumes_and_learns(tmp_path):
    command = [sys.executable, ROOT / "examples" / "train_cartpole.py", "--logdir", tmp_path]
    subprocess.run([*command, "--gin_param", "CallbackManager.num_steps=20_000"], check=True)
    subprocess.run(command, check=True)

    steps = [line["step"] for line in read_jsonl(tmp_path / "run.jsonl") if "step" in line]
    assert steps == sorted(set(steps))
    assert max(score for _, score in read_events(tmp_path / "train")["eval/AverageReturn"]) > 400
    assert (tmp_path / "progress.png").read_bytes().startswith(b"\x89PNG")

    policy = keras.models.load_model(tmp_path / "policy.keras")
    env = gym.make_vec("CartPole-v1", 20, "sync")
    observations, _ = env.reset(seed=12345)
    is_running, total = np.ones(20, bool), 0
    while is_running.any():
        observations, rewards, *ends, _ = env.step(np.argmax(policy(observations), axis=1))
        total += rewards[is_running].sum()
        is_running &= ~np.logical_or(*ends)
    assert total / 20 > 400
