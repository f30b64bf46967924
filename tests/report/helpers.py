"""Builds reports, and reads logs back without the package's own readers."""

import csv
import json
import pathlib
import subprocess
import sys

import pandas as pd
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.util.tensor_util import make_ndarray

from tfmetrics import Report, StatsSummary


def report_of(step, stats, category="train", time=1000.5, **fields):
    summaries = {
        key: values if isinstance(values, StatsSummary) else StatsSummary.of(values)
        for key, values in stats.items()
    }
    return Report(category, step, time, summaries, **fields)


def read_csv(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file, strict=True))


def read_jsonl(path):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return [json.loads(line, parse_constant=refuse) for line in path.read_bytes().splitlines()]


def read_events(run):
    """Returns {tag: [(step, value), ...]}."""
    events = EventAccumulator(str(run), size_guidance={"tensors": 0}).Reload()
    return {
        tag: [(event.step, make_ndarray(event.tensor_proto)) for event in events.Tensors(tag)]
        for tag in events.Tags()["tensors"]
    }


def as_others_read(path, key, category="train"):
    """The `(step, value)` of each row, by pandas, or for a folder by TensorBoard's data server."""
    if path.is_dir():
        command = [sys.executable, pathlib.Path(__file__).with_name("data_server.py")]
        output = subprocess.check_output([*command, path / category], timeout=120)
        return list(map(tuple, json.loads(output)[key]))
    if path.suffix == ".csv":
        frame = pd.read_csv(path, float_precision="round_trip")
    else:
        frame = pd.read_json(path, lines=True, precise_float=True)
        frame = pd.json_normalize(frame.to_dict("records")).rename(columns={f"stats.{key}": key})
    if "category" in frame:
        frame = frame[frame["category"] == category].dropna(subset=key)
    return list(zip(frame.get("step", frame.get("caseid")), frame[key], strict=True))


class ListWriter:
    """The least that a user's writer must have."""

    def __init__(self):
        self.reports = []
        self.times_closed = 0

    def write(self, report):
        self.reports.append(report)

    def close(self):
        self.times_closed += 1
