"""Reads the runs that globs match, and sorts them into methods and tasks."""

import collections
import dataclasses
import fnmatch
import os
from collections.abc import Mapping, Sequence

from tfmetrics_logs.compare import grouping, keys, scoring
from tfmetrics_logs.compare.bounds import Bounds
from tfmetrics_logs.files.urls import without_credentials
from tfmetrics_logs.read import repeats
from tfmetrics_logs.read.folder import is_monitor
from tfmetrics_logs.read.loading import NoStepKeyError, load_runs
from tfmetrics_logs.read.names import NAMED_SEED, is_evaluation
from tfmetrics_logs.read.patterns import find_paths
from tfmetrics_logs.read.run import Run
from tfmetrics_logs.read.series import PathLike, Series
from tfmetrics_logs.read.sweep import Named, check_split_by
from tfmetrics_logs.read.table import Reading


@dataclasses.dataclass
class Selection:
    """The arguments of `compare` that say what is read."""

    reading: Reading
    keys: Sequence[str]
    axis: str
    scale: Mapping[str, float]
    exclude: list[str]
    left_out: dict[str, str] = dataclasses.field(default_factory=dict)  # By which `exclude`, or "".

    def curves(
        self, named: Named, bounds: Bounds | None
    ) -> tuple[dict[str, list[str]], scoring.Runs]:
        """Returns the keys that are compared on each task, and each method's runs by task."""
        found = grouping.with_tasks(
            self._with_results(named), self.reading, bounds, self.exclude, self.left_out
        )
        if unused := [word for word in self.exclude if word not in self.left_out.values()]:
            raise ValueError(f"exclude names {unused[0]!r}, which is no run and no task.")
        if empty := [name for name, own in found.items() if not own]:
            raise ValueError(f"exclude leaves no run of {empty[0] or 'any method'}.")
        groups = grouping.as_methods(found, self.reading, self.keys)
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
                    scoring.to_curve(run_name, key, series, self.axis, scale, *self._span(run))
                    for run in own
                    for run_name, series in self._settled(run, key)
                ]
            grouping.check_seeds(method, {task: len(own) for task, own in curves[method].items()})
        return {task: list(dict.fromkeys(own.values())) for task, own in chosen.items()}, curves

    def read(self, patterns: Mapping[str, Sequence[PathLike | Run]]) -> Named:
        """Returns each name's runs. `step_key` must be in all of a name's logs, or in none."""
        found, lacking = Named(), []
        for name, given in patterns.items():
            # A report has read its runs already.
            found[name] = self._chosen([run for run in given if isinstance(run, Run)])
            matches = find_paths([path for path in given if not isinstance(path, Run)]).items()
            paths = [m for m in matches if not self._excludes(without_credentials(m[0]))]
            monitors = [(os.path.dirname(p), f.get("task")) for p, f in paths if _is_of_one_env(p)]
            if len(set(monitors)) < len(monitors) and self.reading.repeats != "seeds":
                raise ValueError(
                    f"The monitor files of {name} share a folder. If they are the environments of "
                    "one run, match the folder instead. If each is a run, give --repeats seeds."
                )
            reading = self.reading
            for index, (path, fields) in enumerate(paths):
                try:
                    found[name] += self._runs(path, fields, reading)
                except NoStepKeyError as error:
                    if index:
                        raise
                    lacking.append(error)
                    reading = reading._replace(step_key=None)
                    found[name] += self._runs(path, fields, reading)
        if len(lacking) == len(found):
            raise lacking[0]
        check_split_by([run for own in found.values() for run in own], self.reading)
        return found

    def _runs(self, path: str, fields: dict[str, str], reading: Reading) -> list[Run]:
        runs = load_runs(path, reading, fields)
        # A folder's own logs come before a table of several runs that lies among them.
        own = [run for run in runs if not run.labels and keys.offered(run, self.keys)]
        return self._chosen(own or [run for run in runs if run.labels] or runs)

    def _chosen(self, runs: Sequence[Run]) -> list[Run]:
        chosen = [run for run in runs if not self._excludes(run.name)]
        for run in chosen:
            keys.refuse_lost_key(run, self.keys)
            keys.keep_offered(run, self.keys)
        return chosen

    def _with_results(self, named: Named) -> Named:
        """Leaves out the unfinished runs that have yet to log what the others are scored by."""
        kept = Named({name: [] for name in named})
        for name, runs in named.items():
            # An evaluation of the first weights is no score beside the others' training returns.
            kinds = [set(map(is_evaluation, keys.offered(run, self.keys))) for run in runs]
            wanted = min(set[bool]().union(*kinds), default=None)
            for run, its_kinds in zip(runs, kinds, strict=True):
                if run.state == "finished" or wanted is None or wanted in its_kinds:
                    kept[name].append(run)
                else:
                    self.left_out[f"{run.name} ({run.state} with no score)"] = ""
        return kept

    def _span(self, run: Run) -> tuple[float, float]:
        """Returns the step that a run is known to have reached, and its budget. 0 is unknown."""
        if self.axis != "steps" or self.reading.step_key:
            return 0, 0
        return run.reached, run.source.status.get("num_steps") or 0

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
                "--repeats pool for one run whose values all count, --repeats last for restarts, "
                "or --repeats append for a run that went on and counted from 0 again."
            )
        parts = repeats.settle(series, self.reading.repeats)
        return [(f"{run.name} #{i}" if parts[1:] else run.name, s) for i, s in enumerate(parts, 1)]


def _is_of_one_env(path: str) -> bool:
    return is_monitor(path) and not NAMED_SEED.search(os.path.basename(path))
