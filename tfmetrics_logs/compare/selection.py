"""Reads the runs that globs match, and sorts them into methods and tasks."""

import collections
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from tfmetrics_logs.compare import globs, properties, seeds, tasks
from tfmetrics_logs.files import printable
from tfmetrics_logs.read.loading import NoStepKeyError, load_split
from tfmetrics_logs.read.series import PathLike, Series, find_key, unknown_key

Paths = PathLike | Sequence[PathLike]

_RETURN_KEYS = (
    "return",
    "r",
    "AverageReturn",
    "Metrics/AverageReturn",
    "rollout/ep_rew_mean",
    "reward",
    "charts/episodic_return",
    "env_runners/episode_return_mean",
    "episode_reward_mean",
    "episode_return",
    "episode_reward",
    "AverageEpRet",
    "eprewmean",
    "evaluation/Average Returns",
    "Evaluation/AverageReturn",
    "episode/score",
    "eval/mean_reward",
)


class _Log(NamedTuple):
    name: str
    task: str
    properties: Mapping[str, Any]
    series: Mapping[str, Series]  # Only those that may be compared, to spare memory.
    is_split: bool


@dataclasses.dataclass(frozen=True)
class Selection:
    """The arguments of `compare` that say what is read."""

    keys: Sequence[str]
    axis: str
    step_key: str | None
    group_by: Sequence[str]
    split_by: Sequence[str]
    task_by: str | None

    def load(
        self, patterns: Mapping[str, Sequence[PathLike]], are_games: bool
    ) -> tuple[str, list[str], tasks.Runs]:
        """Returns the key that is compared, the tasks, and each method's runs by task."""
        logs = self._read(patterns)
        keys = self._choose_keys(logs)
        runs: dict[str, dict[str, list[seeds.Run]]] = {}
        published = set()
        for (name, method), members in self._group(logs).items():
            if method in runs:
                raise ValueError(f"Two methods are named {method!r}.")
            runs[method] = collections.defaultdict(list)
            for log in members:
                run = seeds.to_run(log.name, keys[name], log.series[keys[name]], self.axis)
                runs[method][log.task].append(run)
            if all(log.is_split for log in members):
                published.add(method)
        return ", ".join(dict.fromkeys(keys.values())), *tasks.align(runs, published, are_games)

    def _read(self, patterns: Mapping[str, Sequence[PathLike]]) -> dict[str, list[_Log]]:
        """Returns each name's logs. Of a name's runs, all have `step_key` or none uses it."""
        logs, lacking = {}, {}
        for name, given in patterns.items():
            first, *others = (
                (task, path) for task, paths in globs.find_runs(given).items() for path in paths
            )
            step_key = self.step_key
            try:
                logs[name] = [*self._logs(*first, step_key)]
            except NoStepKeyError as error:
                lacking[first[1]], step_key = error, None
                logs[name] = [*self._logs(*first, step_key)]
            logs[name] += (log for task, path in others for log in self._logs(task, path, step_key))
        if len(lacking) == len(logs):
            raise next(iter(lacking.values()))
        if lacking:
            printable.warn(
                f"No {self.step_key!r} in {', '.join(lacking)}. Such methods keep their own steps: "
                "check that both count the same thing.",
                stacklevel=4,
            )
        split = [log.properties for of_name in logs.values() for log in of_name if log.is_split]
        if unused := [c for c in self.split_by if not any(find_key(c, known) for known in split)]:
            raise ValueError(f"split_by names {unused[0]!r}, but no file given has that column.")
        return logs

    def _logs(self, task: str, path: str, step_key: str | None) -> Iterator[_Log]:
        labels = [*self.group_by, *filter(None, [self.task_by])]
        for name, run in load_split(path, self.split_by, step_key, also_by=labels).items():
            choices = self.keys or _RETURN_KEYS
            series = {key: run[spelt] for key in choices if (spelt := find_key(key, run))}
            if not series and self.keys:
                raise unknown_key(self.keys[0], run, name)
            if not series:
                keys = ", ".join(map(repr, run))
                raise ValueError(f"Name the key to compare. Those of {name} are: {keys}.")
            known, own_task = run.properties if labels or self.split_by else {}, task
            if self.task_by and task == globs.ONLY_TASK:
                own_task = properties.text(properties.required(self.task_by, known, name))
            yield _Log(name, own_task, known, series, is_split=name != path)

    def _choose_keys(self, logs: Mapping[str, Sequence[_Log]]) -> dict[str, str]:
        """Returns each name's key: the first that all runs have, or else that all its own have."""

        def shared(logs: Sequence[_Log]) -> list[str]:
            return [key for key in logs[0].series if all(key in log.series for log in logs)]

        everywhere = shared([log for of_name in logs.values() for log in of_name])
        keys = {}
        for name, of_name in logs.items():
            if not (choices := everywhere or shared(of_name)):
                differing = {tuple(log.series): log.name for log in of_name}
                having = "; ".join(f"{run} has {list(keys)}" for keys, run in differing.items())
                raise ValueError(f"Name a key that all runs of a method have: {having}.")
            keys[name] = choices[0]
        if not everywhere and not self.keys:
            chosen = " with ".join(map(repr, dict.fromkeys(keys.values())))
            printable.warn(f"Comparing {chosen}. To confirm, give each as a key.", stacklevel=4)
        return keys

    def _group(self, logs: Mapping[str, Sequence[_Log]]) -> dict[tuple[str, str], Sequence[_Log]]:
        """Returns the logs by the name given to their glob and by the name of their method."""
        found = {name: [(log.name, log.properties) for log in logs[name]] for name in logs}
        groups: dict[tuple[str, str], Sequence[_Log]] = {}
        for name, of_name in properties.group(found, self.group_by).items():
            for method, indices in of_name.items():
                members = groups[name, method] = [logs[name][index] for index in indices]
                if self.group_by:
                    properties.warn_if_mixed(method, [(m.task, m.properties) for m in members])
        return groups
