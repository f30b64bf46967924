"""Chooses the key that is compared."""

import itertools
import shlex
from collections.abc import Sequence

from tfmetrics_logs.compare.grouping import Cells
from tfmetrics_logs.files import printable
from tfmetrics_logs.read.names import RETURN_KEYS, VAGUE_KEYS, is_evaluation, is_return, return_keys
from tfmetrics_logs.read.run import Run
from tfmetrics_logs.read.series import Series, find_key, unknown_key


def offered(run: Run, keys: Sequence[str]) -> dict[str, Series]:
    """Returns the series of those `keys` that a run has, or without `keys`, its returns."""
    found = {key: own for key in keys if (own := find_key(key, run))} if keys else return_keys(run)
    if run.lacks_episodes and not keys:
        found.pop("return", None)
    if next(iter(found), None) in RETURN_KEYS:  # Then "reward" is likely a single step's.
        found = {key: own for key, own in found.items() if key not in VAGUE_KEYS}
    return {key: run[own] for key, own in found.items()}


def keep_offered(run: Run, keys: Sequence[str]) -> None:
    """Drops a run's other series, to spare memory."""
    if found := offered(run, keys):  # Otherwise `choose` lists the keys that the run has.
        run.clear()
        run.update(found)


def refuse_lost_key(run: Run, keys: Sequence[str]) -> None:
    """Refuses a run in which a better key than those that it offers gave no series."""
    found, unread = offered(run, keys), run.source.unread
    usual = [*RETURN_KEYS, *filter(is_return, [*found, *unread]), *VAGUE_KEYS]
    for key in itertools.takewhile(lambda key: key not in found, keys or usual):
        if name := find_key(key, unread):
            raise ValueError(f"Cannot compare {name!r}. {unread[name]} Or give another --key.")
    empty = list(filter(is_return, run.source.declared))
    if empty and not keys and (key := next(iter(found), "")) in VAGUE_KEYS:
        raise ValueError(
            f"{run.name} has no values of {empty[0]!r}, and {key!r} may be a single step's. "
            f"To compare that anyway, give --key {key}."
        )


def choose(runs: Cells, keys: Sequence[str]) -> dict[str, dict[str, str]]:
    """Returns a key by task and method: the first that all methods share, or else its own first."""

    def shared(runs: Sequence[Run]) -> list[str]:
        for run in runs:
            if not run:
                raise ValueError(f"{run.name} has logged no number yet.")
            if not offered(run, keys):
                if keys:
                    raise unknown_key(keys[0], run, run.name)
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
        names = " with ".join(map(repr, used))
        printable.warn(f"Comparing {names}. Give --key to choose.", stacklevel=4)
    return chosen
