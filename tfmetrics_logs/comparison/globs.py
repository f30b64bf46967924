"""Finds the runs that a glob matches, and the task that each one's path names."""

import collections
import glob
import os
import re
import warnings
from collections.abc import Sequence

from tfmetrics_logs.series import PathLike

ONLY_TASK = ""
_TASK = "{task}"


def find_runs(patterns: Sequence[PathLike]) -> dict[str, list[str]]:
    """Returns the paths that match, by the task that `{task}` stands for in them."""
    found: dict[str, tuple[str, str]] = {}
    for pattern in (os.path.normpath(os.path.expanduser(p)) for p in patterns):
        wildcards = pattern.replace(_TASK, "*")
        paths = (
            [pattern] if os.path.exists(pattern) else sorted(glob.glob(wildcards, recursive=True))
        )
        if not paths:
            raise ValueError(f"Nothing matches {pattern!r}.")
        for path in paths:
            found.setdefault(os.path.realpath(path), (_task_of(path, pattern), path))
    tasks = collections.defaultdict(list)
    for task, path in found.values():
        tasks[task].append(path)
    monitor_folders = [os.path.dirname(path) for path in found if path.endswith("monitor.csv")]
    if len(set(monitor_folders)) < len(monitor_folders):
        warnings.warn(
            "Monitor files in one folder each count as a seed. If they are the environments of "
            "one run, match the folder instead.",
            stacklevel=2,
        )
    return dict(sorted(tasks.items()))


def _task_of(path: str, pattern: str) -> str:
    if _TASK not in pattern:
        return ONLY_TASK
    # Only the part of the path that holds the task needs matching again.
    parts = pattern.split(os.sep)
    index = next(i for i, part in enumerate(parts) if _TASK in part)
    if "**" in parts[:index]:
        index -= len(parts)
    before, _, after = parts[index].partition(_TASK)
    expressions = (f"{_regex(before)}(.+{lazy}){_regex(after)}" for lazy in ("", "?"))
    matches = [re.fullmatch(expression, path.split(os.sep)[index]) for expression in expressions]
    tasks = {match[1] if match else None for match in matches}
    if len(tasks) > 1 or (task := tasks.pop()) is None:
        raise ValueError(f"Cannot tell which part of {path!r} is the {_TASK} of {pattern!r}.")
    return task


def _regex(wildcards: str) -> str:
    tokens = re.findall(r"\[!?.[^\]]*\]|.", wildcards.replace(_TASK, "*"))
    return "".join(
        ".*" if t == "*" else "." if t == "?" or len(t) > 1 else re.escape(t) for t in tokens
    )
