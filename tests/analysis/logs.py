"""Logs for the tests, spelled out by hand so that they do not depend on our writers."""

import json
from pathlib import Path

from tfmetrics_logs.analysis import load
from tfmetrics_logs.read.loading import load_runs
from tfmetrics_logs.read.table import Reading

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
    return {run.name: run for run in load_runs(path, Reading(split_by=columns))}


def write_run(path, steps, returns):
    rows = (f"{step},{value}\n" for step, value in zip(steps, returns, strict=True))
    return write(path, "step,return\n" + "".join(rows))
