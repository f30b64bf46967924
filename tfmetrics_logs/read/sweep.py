"""Finds the runs that paths, folders and globs stand for. `{name}` is a wildcard with a name."""

import glob
import os
import re
from collections.abc import Iterator, Mapping, Sequence

from tfmetrics_logs.files.append_file import local_path
from tfmetrics_logs.files.arguments import PathLike, listed
from tfmetrics_logs.files.log_format import EARLIER, STATUS_FILE
from tfmetrics_logs.files.urls import is_url, without_credentials
from tfmetrics_logs.read import folder
from tfmetrics_logs.read.storage import entries, exists, glob_or_literal, glob_url, join

Paths = PathLike | Sequence[PathLike]
NamedPaths = Mapping[str, Paths] | Paths
_FIELD = re.compile(r"\{((?!\d)\w+)\}")


class NoMatchError(ValueError, FileNotFoundError):
    """A path or a glob leads nowhere."""


def by_name(paths: NamedPaths) -> dict[str, list[PathLike]]:
    """Returns each name's paths. Paths without a name have the name ""."""
    given = paths if isinstance(paths, Mapping) else {"": paths}
    named = {name: listed(own) for name, own in given.items()}
    for own in named.values() or [[]]:
        if not own or not all(isinstance(path, str | os.PathLike) for path in own):
            raise ValueError(f"paths must name at least one log, and only logs, got {paths!r}.")
    return named


def each_path(paths: NamedPaths) -> Iterator[tuple[str, str, dict[str, str]]]:
    """Yields the name, the path and the text of each `{field}`, for every match."""
    for name, patterns in by_name(paths).items():
        yield from ((name, *match) for match in find_paths(patterns).items())


def find_paths(patterns: Sequence[PathLike]) -> dict[str, dict[str, str]]:
    """Returns each run that matches, once, with the text of each of its fields.

    A folder of runs stands for those runs.
    """
    found: dict[str, tuple[str, dict[str, str]]] = {}
    for pattern in patterns:
        for match, fields in _matches(pattern).items():
            for path in _runs_in(match, entries(match)) or [match]:
                found.setdefault(path if is_url(path) else os.path.realpath(path), (path, fields))
    return dict(found.values())


def is_on_disk(pattern: str) -> bool:
    """Whether a path or a glob leads to anything local."""
    return bool(glob_or_literal(_local_glob, _FIELD.sub("*", os.path.expanduser(pattern))))


def short_names(paths: Sequence[PathLike]) -> dict[str, PathLike]:
    """Names each distinct path without the leading folders that all have in common."""
    split = {
        p: _parts(without_credentials(p).rstrip("/") if is_url(p) else os.path.abspath(p))
        for p in paths
    }
    shared = len(os.path.commonprefix([parts[:-1] for parts in split.values()]))  # noqa: RUF071
    named: dict[str, PathLike] = {}
    for number, (path, parts) in enumerate(split.items(), 1):
        name = "/".join(parts[shared:])  # Two URLs may differ only in what is not shown.
        named[f"{name} #{number}" if name in named else name] = path
    return named


def _matches(given: PathLike) -> dict[str, dict[str, str]]:
    if not is_url(given):
        local_path(given, "path")
    pattern = str(given) if is_url(given) else os.path.normpath(os.path.expanduser(given))
    if exists(pattern):
        return {pattern: {}}
    wildcards, shown = _FIELD.sub("*", pattern), without_credentials(pattern)
    paths = glob_url(wildcards) if is_url(given) else glob_or_literal(_local_glob, wildcards)
    named = _parts(shown).count(EARLIER)  # Abandoned rows are no run of their own.
    if not (paths := [path for path in paths if _parts(path).count(EARLIER) == named]):
        raise NoMatchError(f"Nothing matches {shown!r}.")
    return {
        path: {
            n: _text_of(f"{{{n}}}", without_credentials(path), shown) for n in _FIELD.findall(shown)
        }
        for path in sorted(paths)
    }


def _local_glob(pattern: str) -> list[str]:
    return glob.glob(pattern, recursive=True)


def _parts(path: str) -> list[str]:
    return path.replace(os.sep, "/").split("/")


def _text_of(field: str, path: str, pattern: str) -> str:
    # Only the part of the path that holds the field needs matching again.
    parts = _parts(pattern)
    index = next(i for i, part in enumerate(parts) if field in part)
    if "**" in parts[:index]:
        index -= len(parts)
    before, after = (_FIELD.sub("*", side) for side in parts[index].split(field, 1))
    # The field is ambiguous unless the longest and the shortest reading agree.
    expressions = (
        f"{_regex(before, around)}(.+{own}){_regex(after, around)}"
        for own, around in (("", "?"), ("?", ""))
    )
    matches = [re.fullmatch(expression, _parts(path)[index]) for expression in expressions]
    texts = {match[1] if match else None for match in matches}
    if len(texts) > 1 or (text := texts.pop()) is None:
        fault = f"Cannot tell which part of {path!r} is the {field} of {pattern!r}."
        raise ValueError(f"{fault} Replace the wildcards beside {field} with fixed text.")
    return text


def _regex(wildcards: str, lazy: str) -> str:
    tokens = re.findall(r"\[!?.[^\]]*\]|.", wildcards)
    return "".join(
        f".*{lazy}" if t == "*" else "." if t == "?" or len(t) > 1 else re.escape(t) for t in tokens
    )


def _runs_in(path: str, names: dict[str, bool]) -> dict[str, bool]:
    """Returns the runs at any depth, and whether each is only events, as a category is."""
    if STATUS_FILE in names or {"meta.yaml", "metrics"} <= names.keys():  # Ours, or MLflow's.
        return {path: False}
    inner = [name for name in names if names[name] and not folder.is_set_aside(f"{name}/")]
    below = {child: entries(child) for child in (join(path, name) for name in inner)}
    logs = [name for name in names if not names[name] and folder.is_log_name(name)]
    are_runs = folder.are_separate_runs(logs)
    if logs and not are_runs and not any(STATUS_FILE in own for own in below.values()):
        return {path: False}
    found = {join(path, name): False for name in logs if are_runs}
    for child, own in below.items():
        found |= _runs_in(child, own)
    has_settings = not names.keys().isdisjoint(folder.SETTINGS_FILES)
    # Event files in subfolders, such as train and eval, are the categories of one run.
    holders = [names, *below.values()]
    has_events = any("tfevents" in name for own in holders for name in own)
    if all(found.values()) and (has_events or (found and has_settings)):
        return {path: not has_settings and any("tfevents" in name for name in names)}
    return found
