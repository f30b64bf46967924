"""Globs in which `{name}` is a wildcard that names what it matches."""

import glob
import os
import re
from collections.abc import Sequence

from tfmetrics_logs.files.log_format import EARLIER
from tfmetrics_logs.files.urls import is_url, without_credentials
from tfmetrics_logs.read import remote
from tfmetrics_logs.read.series import PathLike


def find_paths(patterns: Sequence[PathLike], field: str = r"\w+") -> dict[str, dict[str, str]]:
    """Returns each path that matches, once, with the text of each of its fields.

    Args:
        field: A regular expression for the names of fields. Other braces are literal.
    """
    found: dict[str, tuple[str, dict[str, str]]] = {}
    fields = re.compile(rf"\{{((?!\d){field})\}}")
    for given in patterns:
        if is_remote := is_url(given):
            paths, pattern = remote.glob(fields.sub("*", str(given))), without_credentials(given)
        elif os.path.exists(pattern := os.path.normpath(os.path.expanduser(given))):
            found.setdefault(os.path.realpath(pattern), (pattern, {}))
            continue
        else:
            paths = sorted(glob.glob(fields.sub("*", pattern), recursive=True))
        named = _parts(pattern).count(EARLIER)  # Abandoned rows are no run of their own.
        if not (paths := [path for path in paths if _parts(path).count(EARLIER) == named]):
            raise ValueError(f"Nothing matches {without_credentials(pattern)!r}.")
        for path in paths:
            shown, names = without_credentials(path), fields.findall(pattern)
            texts = {name: _text_of(f"{{{name}}}", shown, pattern, fields) for name in names}
            found.setdefault(path if is_remote else os.path.realpath(path), (path, texts))
    return dict(found.values())


def short_names(paths: Sequence[PathLike]) -> dict[str, PathLike]:
    """Names each path without the leading folders that all have in common."""
    split = [
        _parts(without_credentials(p).rstrip("/") if is_url(p) else os.path.abspath(p))
        for p in paths
    ]
    shared = len(os.path.commonprefix([parts[:-1] for parts in split]))  # noqa: RUF071
    return {"/".join(parts[shared:]): path for parts, path in zip(split, paths, strict=True)}


def _parts(path: str) -> list[str]:
    return path.replace(os.sep, "/").split("/")


def _text_of(field: str, path: str, pattern: str, fields: re.Pattern[str]) -> str:
    # Only the part of the path that holds the field needs matching again.
    parts = _parts(pattern)
    index = next(i for i, part in enumerate(parts) if field in part)
    if "**" in parts[:index]:
        index -= len(parts)
    before, after = (fields.sub("*", side) for side in parts[index].split(field, 1))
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
