"""Reads the runs that globs match, and sorts them into methods and tasks."""

import collections
import dataclasses
import fnmatch
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tfmetrics_logs.compare import grouping, keys, scoring
from tfmetrics_logs.files.urls import without_credentials
from tfmetrics_logs.read import repeats
from tfmetrics_logs.read.folder import is_monitor
from tfmetrics_logs.read.loading import NoStepKeyError, load_runs
from tfmetrics_logs.read.patterns import find_paths
from tfmetrics_logs.read.run import Run
from tfmetrics_logs.read.series import PathLike, Series, is_among
from tfmetrics_logs.read.table import Reading

Paths = PathLike | Sequence[PathLike]


@dataclasses.dataclass
class Selection:
    """The arguments of `compare` that say what is read."""

    reading: Reading
    keys: Sequence[str]
    axis: str
    scale: Mapping[str, float]
    exclude: list[str]
    left_out: dict[str, str] = dataclasses.field(default_factory=dict)  # Why, by run or task.

    def load(
        self, patterns: Mapping[str, Sequence[PathLike]], bounds: Any
    ) -> tuple[dict[str, list[str]], scoring.Runs]:
        """Returns the keys that are compared on each task, and each method's runs by task."""
        found = grouping.with_tasks(self._read(patterns), bounds, self.exclude, self.left_out)
        if unused := [word for word in self.exclude if word not in self.left_out.values()]:
            raise ValueError(f"exclude names {unused[0]!r}, which is no run and no task.")
        if empty := [name for name, own in found.items() if not own]:
            raise ValueError(f"exclude leaves no run of {empty[0] or 'any method'}.")
        groups = grouping.as_methods(found, self.reading.group_by)
        if unknown := self.scale.keys() - {word for pair in groups for word in pair}:
            known = ", ".join(repr(method) for _, method in groups)
            raise ValueError(f"scale names {unknown.pop()!r}, but the methods are {known}.")
        cells = {method: by_task for (_, method), by_task in groups.items()}
        if len(cells) < len(groups):
            raise ValueError(f"Two of these methods have one name: {[m for _, m in groups]}.")
        aligned = grouping.align(cells, self.left_out)
        chosen = keys.choose(aligned, self.keys)
        curves: dict[str, dict[str, list[scoring.Curve]]] = collections.defaultdict(dict)
        for name, method in groups:
            scale = self.scale.get(method, self.scale.get(name, 1))
            for task, own in aligned[method].items():
                key = chosen[task][method]
                grouping.refuse_mixed(method, own, self.reading, key)
                curves[method][task] = [
                    scoring.to_curve(run_name, key, series, self.axis, scale)
                    for run in own
                    for run_name, series in self._settled(run, key)
                ]
            grouping.check_seeds(method, {task: len(own) for task, own in curves[method].items()})
        return {task: list(dict.fromkeys(own.values())) for task, own in chosen.items()}, curves

    def _read(self, patterns: Mapping[str, Sequence[PathLike]]) -> grouping.Found:
        """Returns each name's runs. `step_key` must be in all of a name's logs, or in none."""
        found, lacking = grouping.Found(), []
        for name, given in patterns.items():
            paths = [
                (path, fields.get("task", ""))
                for path, fields in find_paths(given, field="task").items()
                if not self._excludes(without_credentials(path))
            ]
            monitors = [(os.path.dirname(path), task) for path, task in paths if is_monitor(path)]
            if len(set(monitors)) < len(monitors) and self.reading.repeats != "seeds":
                raise ValueError(
                    f"The monitor files of {name} share a folder. If they are the environments of "
                    "one run, match the folder instead. If each is a run, give --repeats seeds."
                )
            reading, found[name] = self.reading, []
            for index, (path, task) in enumerate(paths):
                try:
                    found[name] += self._runs(path, task, reading)
                except NoStepKeyError as error:
                    if index:
                        raise
                    lacking.append(error)
                    reading = reading._replace(step_key=None)
                    found[name] += self._runs(path, task, reading)
        if len(lacking) == len(found):
            raise lacking[0]
        columns = {column for own in found.values() for _, run in own for column in run.columns}
        if unused := [name for name in self.reading.split_by if not is_among(name, columns)]:
            raise ValueError(f"split_by names {unused[0]!r}, but no file given has that column.")
        return found

    def _runs(self, path: str, task: str, reading: Reading) -> Iterator[tuple[str, Run]]:
        runs = load_runs(path, reading)
        # A folder's own logs come before a table of several runs that lies among them.
        own = [run for run in runs if not run.labels and keys.offered(run, self.keys)]
        for run in own or [run for run in runs if run.labels] or runs:
            if not self._excludes(run.name):
                keys.keep_offered(run, self.keys)
                by = "" if task else reading.task_by
                yield grouping.text(grouping.required(by, run)) if by else task, run

    def _excludes(self, name: str) -> bool:
        """Matches a run's name, or the end of its path. `*` and `?` are wildcards."""
        for word in self.exclude:
            pattern = word.rstrip("/").replace("[", "[[]")
            if fnmatch.fnmatch(name, pattern) or fnmatch.fnmatch(name, f"*/{pattern}"):
                self.left_out[name] = word
        return name in self.left_out

    def _settled(self, run: Run, key: str) -> list[tuple[str, Series]]:
        series = run[key]
        if not series.axes and len(series.values) > 1:
            series = dataclasses.replace(series, doubt="it has several values and no steps")
        if series.doubt and self.reading.repeats is None:
            raise ValueError(
                f"{key!r} in {run.name} may be one run or several: {series.doubt}. If a column "
                "tells runs apart, name it with --split_by, --group_by or --task_by, and if one "
                "has the steps, with --step_key. Otherwise give --repeats seeds for several runs, "
                "--repeats pool for one run whose values all count, or --repeats last for restarts."
            )
        parts = repeats.settle(series, self.reading.repeats)
        return [(f"{run.name} #{i}" if parts[1:] else run.name, s) for i, s in enumerate(parts, 1)]
