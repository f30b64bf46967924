"""Finds and reads the runs that a command is given. Every command does that through here."""

import os
from collections.abc import Iterator, Mapping, Sequence

from tfmetrics_logs.read.loading import load_runs
from tfmetrics_logs.read.patterns import find_paths
from tfmetrics_logs.read.run import Run
from tfmetrics_logs.read.series import PathLike, is_among, listed
from tfmetrics_logs.read.table import Reading

Paths = PathLike | Sequence[PathLike]
NamedPaths = Mapping[str, Paths] | Paths
Named = dict[str, list[Run]]  # By the name that the user gave their paths, or "".


def by_name(paths: NamedPaths) -> dict[str, list[PathLike]]:
    """Returns each name's paths. Paths without a name have the name ""."""
    named = {
        n: listed(p) for n, p in (paths if isinstance(paths, Mapping) else {"": paths}).items()
    }
    for own in named.values() or [[]]:
        if not own or not all(isinstance(path, str | os.PathLike) for path in own):
            raise ValueError(f"paths must name at least one log, and only logs, got {paths!r}.")
    return named


def each_path(paths: NamedPaths) -> Iterator[tuple[str, str, dict[str, str]]]:
    """Yields the name, the path and the text of each `{field}`, for every match."""
    for name, patterns in by_name(paths).items():
        yield from ((name, *match) for match in find_paths(patterns).items())


def load_all(paths: NamedPaths, reading: Reading) -> Named:
    """Returns every run that has logged a number."""
    found: Named = {name: [] for name in by_name(paths)}
    for name, path, fields in each_path(paths):
        found[name] += filter(None, load_runs(path, reading, fields))
    if not any(found.values()):
        raise ValueError("No run has logged a number yet.")
    check_split_by([run for own in found.values() for run in own], reading)
    return found


def check_split_by(runs: Sequence[Run], reading: Reading) -> None:
    """Refuses a `split_by` that splits nothing."""
    columns = {column for run in runs for column in run.columns}
    if unused := [name for name in reading.split_by if not is_among(name, columns)]:
        raise ValueError(f"split_by names {unused[0]!r}, but no file given has that column.")
