"""Reads the runs that globs match, and sorts them into methods and tasks."""

import collections
import dataclasses
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from tfmetrics_logs.comparison import globs, properties, seeds, tasks
from tfmetrics_logs.loading import load
from tfmetrics_logs.series import PathLike, Series, find_key, unknown_key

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
        logs = {name: list(self._logs(given)) for name, given in patterns.items()}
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

    def _logs(self, patterns: Sequence[PathLike]) -> Iterator[_Log]:
        for task, paths in globs.find_runs(patterns).items():
            for path in paths:
                yield self._keep(path, task, load(path), {}, False)

    def _keep(
        self, name: str, task: str, log: Mapping[str, Series], found: Mapping[str, Any], split: bool
    ) -> _Log:
        choices = self.keys or _RETURN_KEYS
        series = {key: log[spelt] for key in choices if (spelt := find_key(key, log)) is not None}
        if not series and self.keys:
            raise unknown_key(self.keys[0], log, name)
        if not series:
            keys = ", ".join(map(repr, log))
            raise ValueError(f"Name the key to compare. Those of {name} are: {keys}.")
        if self.task_by and task == globs.ONLY_TASK:
            task = properties.text(properties.required(self.task_by, found, name))
        return _Log(name, task, found, series, split)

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
            chosen = " with ".join(
                f"{key!r} of {name or 'the others'}" for name, key in keys.items()
            )
            warnings.warn(
                f"Comparing {chosen}. Confirm that by giving each as a key.", stacklevel=4
            )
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
