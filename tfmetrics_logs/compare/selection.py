"""Reads the runs that are compared, and picks the key of each."""

import collections
import dataclasses
import fnmatch
import itertools
import os
import shlex
from collections.abc import Mapping, Sequence

from tfmetrics_logs.compare import grouping, scoring
from tfmetrics_logs.compare.bounds import Bounds
from tfmetrics_logs.compare.grouping import Cells
from tfmetrics_logs.files import printable
from tfmetrics_logs.files.arguments import PathLike
from tfmetrics_logs.files.urls import without_credentials
from tfmetrics_logs.read import names
from tfmetrics_logs.read.folder import is_monitor
from tfmetrics_logs.read.loading import Named, NoStepKeyError, check_split_by, load_runs
from tfmetrics_logs.read.names import RETURN_KEYS, VAGUE_KEYS, find_key, is_evaluation, is_return
from tfmetrics_logs.read.run import LoggedRun
from tfmetrics_logs.read.series import LoggedSeries, split_repeats
from tfmetrics_logs.read.sweep import find_paths
from tfmetrics_logs.read.table import ReadOptions


@dataclasses.dataclass
class RunSelector:
    """The arguments of `compare` that say what is read."""

    options: ReadOptions
    keys: Sequence[str]
    axis: str
    scale: Mapping[str, float]
    exclude: list[str]
    left_out: dict[str, str] = dataclasses.field(default_factory=dict)  # By which `exclude`, or "".

    def curves(
        self, named: Named, bounds: Bounds | None
    ) -> tuple[dict[str, list[str]], scoring.Runs]:
        """Returns the keys that are compared on each task, and each method's runs by task."""
        named = self._with_results(named)
        found = grouping.with_tasks(named, self.options, bounds, self.exclude, self.left_out)
        if unused := [word for word in self.exclude if word not in self.left_out.values()]:
            raise ValueError(f"exclude names {unused[0]!r}, which is no run and no task.")
        if empty := [name for name, own in found.items() if not own]:
            raise ValueError(f"exclude leaves no run of {empty[0] or 'any method'}.")
        groups = grouping.as_methods(found, self.options, self.keys)
        if unknown := self.scale.keys() - {word for pair in groups for word in pair}:
            known = ", ".join(repr(method) for _, method in groups)
            raise ValueError(f"scale names {unknown.pop()!r}, but the methods are {known}.")
        cells = {method: by_task for (_, method), by_task in groups.items()}
        if len(cells) < len(groups):
            raise ValueError(f"Two of these methods have one name: {[m for _, m in groups]}.")
        aligned = grouping.align(cells, self.left_out)
        chosen = _choose_keys(aligned, self.keys)
        curves: dict[str, dict[str, list[scoring.RunCurve]]] = collections.defaultdict(dict)
        for name, method in groups:
            scale = self.scale.get(method, self.scale.get(name, 1))
            for task, own in aligned[method].items():
                key = chosen[task][method]
                grouping.refuse_mixed(method, own, self.options, key)
                curves[method][task] = [
                    scoring.to_curve(run_name, key, series, self.axis, scale, *self._span(run))
                    for run in own
                    for run_name, series in self._split_repeats(run, key)
                ]
            grouping.check_seeds(method, {task: len(own) for task, own in curves[method].items()})
        return {task: list(dict.fromkeys(own.values())) for task, own in chosen.items()}, curves

    def read(self, patterns: Mapping[str, Sequence[PathLike | LoggedRun]]) -> Named:
        """Returns each name's runs. `step_key` must be in all of a name's logs, or in none."""
        found, lacking = Named(), []
        for name, given in patterns.items():
            # A report has read its runs already.
            found[name] = self._chosen([run for run in given if isinstance(run, LoggedRun)])
            matches = find_paths([path for path in given if not isinstance(path, LoggedRun)])
            paths = [m for m in matches.items() if not self._excludes(without_credentials(m[0]))]
            monitors = [(os.path.dirname(p), f.get("task")) for p, f in paths if _is_of_one_env(p)]
            if len(set(monitors)) < len(monitors) and self.options.repeats != "seeds":
                raise ValueError(
                    f"The monitor files of {name} share a folder. If they are the environments of "
                    "one run, match the folder instead. If each is a run, give --repeats seeds."
                )
            options = self.options
            for index, (path, fields) in enumerate(paths):
                try:
                    found[name] += self._runs(path, fields, options)
                except NoStepKeyError as error:
                    if index:
                        raise
                    lacking.append(error)
                    options = options._replace(step_key=None)
                    found[name] += self._runs(path, fields, options)
        if len(lacking) == len(found):
            raise lacking[0]
        check_split_by([run for own in found.values() for run in own], self.options)
        return found

    def _runs(self, path: str, fields: dict[str, str], options: ReadOptions) -> list[LoggedRun]:
        runs = load_runs(path, options, fields)
        # A folder's own logs come before a table of several runs that lies among them.
        own = [run for run in runs if not run.labels and _candidates(run, self.keys)]
        return self._chosen(own or [run for run in runs if run.labels] or runs)

    def _chosen(self, runs: Sequence[LoggedRun]) -> list[LoggedRun]:
        chosen = [run for run in runs if not self._excludes(run.name)]
        for run in chosen:
            _refuse_lost_key(run, self.keys)
            keep_candidates(run, self.keys)
        return chosen

    def _with_results(self, named: Named) -> Named:
        """Leaves out the unfinished runs that have yet to log what the others are scored by."""
        kept = Named({name: [] for name in named})
        for name, runs in named.items():
            # An evaluation of the first weights is no score beside the others' training returns.
            kinds = [set(map(is_evaluation, _candidates(run, self.keys))) for run in runs]
            wanted = min(set[bool]().union(*kinds), default=None)
            for run, its_kinds in zip(runs, kinds, strict=True):
                if run.state == "finished" or wanted is None or wanted in its_kinds:
                    kept[name].append(run)
                else:
                    self.left_out[f"{run.name} ({run.state} with no score)"] = ""
        return kept

    def _span(self, run: LoggedRun) -> tuple[float, float]:
        """Returns the step that a run is known to have reached, and its budget. 0 is unknown."""
        if self.axis != "steps" or self.options.step_key:
            return 0, 0
        return run.reached, run.source.status.get("num_steps") or 0

    def _excludes(self, name: str) -> bool:
        """Matches a run's name, or the end of its path. `*` and `?` are wildcards."""
        for word in self.exclude:
            pattern = word.rstrip("/").replace("[", "[[]")
            if fnmatch.fnmatch(name, pattern) or fnmatch.fnmatch(name, f"*/{pattern}"):
                self.left_out[name] = word
        return name in self.left_out

    def _split_repeats(self, run: LoggedRun, key: str) -> list[tuple[str, LoggedSeries]]:
        series = run[key]
        if not series.axes and len(series.values) > 1:
            series = dataclasses.replace(series, doubt="it has several values and no steps")
        if series.doubt and self.options.repeats is None:
            raise ValueError(
                f"{key!r} in {run.name} may be one run or several: {series.doubt}. If a column "
                "tells runs apart, name it with --split_by, --group_by or --task_by, and if one "
                "has the steps, with --step_key. Otherwise give --repeats seeds for several runs, "
                "--repeats pool for one run whose values all count, --repeats last for restarts, "
                "or --repeats append for a run that went on and counted from 0 again."
            )
        parts = split_repeats(series, self.options.repeats)
        return [(f"{run.name} #{i}" if parts[1:] else run.name, s) for i, s in enumerate(parts, 1)]


def _is_of_one_env(path: str) -> bool:
    return is_monitor(path) and not names.NAMED_SEED.search(os.path.basename(path))


def _candidates(run: LoggedRun, keys: Sequence[str]) -> dict[str, LoggedSeries]:
    """Returns the series of those `keys` that a run has, or without `keys`, its returns."""
    found = {k: own for k in keys if (own := find_key(k, run))} if keys else names.return_keys(run)
    if run.lacks_episodes and not keys:
        found.pop("return", None)
    if next(iter(found), None) in RETURN_KEYS:  # Then "reward" is likely a single step's.
        found = {key: own for key, own in found.items() if key not in VAGUE_KEYS}
    return {key: run[own] for key, own in found.items()}


def keep_candidates(run: LoggedRun, keys: Sequence[str]) -> None:
    """Drops a run's other series, to spare memory. One without candidates keeps all."""
    if found := _candidates(run, keys):
        run.clear()
        run.update(found)


def _refuse_lost_key(run: LoggedRun, keys: Sequence[str]) -> None:
    """Refuses a run in which a better key than its candidates gave no series."""
    found, skipped = _candidates(run, keys), run.source.skipped
    usual = [*RETURN_KEYS, *filter(is_return, [*found, *skipped]), *VAGUE_KEYS]
    for key in itertools.takewhile(lambda key: key not in found, keys or usual):
        if name := find_key(key, skipped):
            raise ValueError(f"Cannot compare {name!r}. {skipped[name]} Or give another --key.")
    empty = list(filter(is_return, run.source.declared))
    if empty and not keys and (key := next(iter(found), "")) in VAGUE_KEYS:
        raise ValueError(
            f"{run.name} has no values of {empty[0]!r}, and {key!r} may be a single step's. "
            f"To compare that anyway, give --key {key}."
        )


def _choose_keys(runs: Cells, keys: Sequence[str]) -> dict[str, dict[str, str]]:
    """Returns a key by task and method: the first that all methods share, or else its own first."""

    def shared(runs: Sequence[LoggedRun]) -> list[str]:
        for run in runs:
            if not run:
                raise ValueError(f"{run.name} has logged no number yet.")
            if not _candidates(run, keys):
                if keys:
                    raise names.unknown_key(keys[0], run, run.name)
                known = ", ".join(map(repr, run))
                raise ValueError(f"Name the key with --key. The keys of {run.name} are: {known}.")
        return [key for key in runs[0] if all(key in run for run in runs)]

    chosen: dict[str, dict[str, str]] = {}
    for task in next(iter(runs.values())):
        everywhere = shared([run for by_task in runs.values() for run in by_task[task]])
        for method, by_task in runs.items():
            if not (choices := everywhere or shared(by_task[task])):
                differing = {tuple(run): run.name for run in by_task[task]}
                having = "; ".join(f"{run} has {list(own)}" for own, run in differing.items())
                raise ValueError(f"Name a key that all seeds of a method have: {having}.")
            chosen.setdefault(task, {})[method] = choices[0]
        kinds = {is_evaluation(key): (key, m) for m, key in chosen[task].items() if is_return(key)}
        if len(kinds) > 1 and not keys:
            (training, a), (evaluation, b) = kinds[False], kinds[True]
            raise ValueError(
                f"{b} has only an evaluation's return, {evaluation!r}, and {a} has {training!r}, "
                "which may be from training. To compare them anyway, give "
                f"--key {shlex.quote(training)} --key {shlex.quote(evaluation)}."
            )
    used = dict.fromkeys(key for by_method in chosen.values() for key in by_method.values())
    if len(used) > 1 and not keys:
        compared = " with ".join(map(repr, used))
        printable.warn(f"Comparing {compared}. Give --key to choose.", stacklevel=4)
    return chosen
