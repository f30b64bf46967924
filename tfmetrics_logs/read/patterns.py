"""Globs in which `{name}` is a wildcard that names what it matches."""

import glob
import os
import re
from collections.abc import Sequence

from tfmetrics_logs.files.append_file import local_path
from tfmetrics_logs.files.log_format import EARLIER
from tfmetrics_logs.files.urls import is_url, without_credentials
from tfmetrics_logs.read import remote, tree
from tfmetrics_logs.read.series import PathLike

_FIELD = re.compile(r"\{((?!\d)\w+)\}")


class NoMatchError(ValueError, FileNotFoundError):
    """A path or a glob leads nowhere."""


def find_paths(patterns: Sequence[PathLike]) -> dict[str, dict[str, str]]:
    """Returns each run that matches, once, with the text of each of its fields.

    A folder of runs stands for those runs.
    """
    found: dict[str, tuple[str, dict[str, str]]] = {}
    for pattern in patterns:
        for match, fields in _matches(pattern).items():
            for path in tree.runs_in(match):
                found.setdefault(path if is_url(path) else os.path.realpath(path), (path, fields))
    return dict(found.values())


def is_on_disk(pattern: str) -> bool:
    """Whether a path or a glob leads to anything local."""
    return bool(tree.either_way(_local_glob, _FIELD.sub("*", os.path.expanduser(pattern))))


def short_names(paths: Sequence[PathLike]) -> dict[str, PathLike]:
    """Names each distinct path without the leading folders that all have in common."""
    split = {
        path: _parts(
            without_credentials(path).rstrip("/") if is_url(path) else os.path.abspath(path)
        )
        for path in paths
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
    if tree.exists(pattern):
        return {pattern: {}}
    wildcards, shown = _FIELD.sub("*", pattern), without_credentials(pattern)
    paths = remote.glob(wildcards) if is_url(given) else tree.either_way(_local_glob, wildcards)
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
