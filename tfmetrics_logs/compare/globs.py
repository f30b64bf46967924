"""Finds the runs that a glob matches, and the task that each one's path names."""

import collections
import os
from collections.abc import Sequence

from tfmetrics_logs.files import printable
from tfmetrics_logs.read.patterns import find_paths
from tfmetrics_logs.read.series import PathLike

ONLY_TASK = ""


def find_runs(patterns: Sequence[PathLike]) -> dict[str, list[str]]:
    """Returns the paths that match, by the task that `{task}` stands for in them."""
    found = find_paths(patterns, field="task")
    tasks = collections.defaultdict(list)
    for path, fields in found.items():
        tasks[fields.get("task", ONLY_TASK)].append(path)
    monitor_folders = [os.path.dirname(path) for path in found if path.endswith("monitor.csv")]
    if len(set(monitor_folders)) < len(monitor_folders):
        printable.warn(
            "Monitor files in one folder each count as a seed. If they are the environments of "
            "one run, match the folder instead.",
            stacklevel=2,
        )
    return dict(sorted(tasks.items()))
