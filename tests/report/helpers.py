"""Builds reports, and reads logs back without the package's own readers."""

import csv
import json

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


class ListWriter:
    """The least that a user's writer must have."""

    def __init__(self):
        self.reports = []
        self.times_closed = 0

    def write(self, report):
        self.reports.append(report)

    def close(self):
        self.times_closed += 1
