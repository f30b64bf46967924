"""Logs for the tests, spelled out by hand so that they do not depend on our writers."""

import json
import os
import time
from pathlib import Path

from tfmetrics_logs.analysis import load
from tfmetrics_logs.files.log_format import this_machine
from tfmetrics_logs.read.loading import load_runs
from tfmetrics_logs.read.table import ReadOptions

# A real run of Stable-Baselines3 2.9.2: A2C on two CartPole-v1 environments.
SB3 = Path(__file__).parent / "sb3"
START = 1_800_000_000
EPISODE_HEADER = "format_version,step,time,environment,return,length\n"


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def report(step, category="train", **stats):
    fields = {"format_version": 1, "category": category, "step": step, "time": START + step}
    return json.dumps({**fields, "stats": stats}) + "\n"


def values(path):
    return {key: series.values.tolist() for key, series in load(path).items()}


def load_split(path, columns):
    return {run.name: run for run in load_runs(path, ReadOptions(split_by=columns))}


def write_run(path, steps, returns):
    rows = (f"{step},{value}\n" for step, value in zip(steps, returns, strict=True))
    return write(path, "step,return\n" + "".join(rows))


def write_our_run(folder, returns, config, **fields):
    """A `Run` with a budget of 300 steps that reports every 100. `fields` go into its status."""
    reports = (report(100 * n, AverageReturn=value) for n, value in enumerate(returns, 1))
    write(folder / "metrics.jsonl", "".join(reports))
    write(folder / "config.json", json.dumps(config))
    status = {
        "format_version": 1,
        "state": "finished",
        "reason": None,
        "error": None,
        "step": 100 * len(returns),
        "num_steps": 300,
        "seconds": 2 * len(returns),
        "updated": time.time(),
        "returns": {"AverageReturn": {"latest": returns[-1], "best": max(returns)}}
        if returns
        else {},
        "resumes": [],
        "machine": this_machine(),
        "pid": os.getpid(),
        "command": ["python", "train.py"],
        "git": None,
    }
    write(folder / "status.json", json.dumps(status | fields, indent=2))
