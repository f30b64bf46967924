"""Globs in which `{name}` is a wildcard that names what it matches."""

import glob
import os
import re
from collections.abc import Sequence

from tfmetrics_logs.files.log_format import EARLIER
from tfmetrics_logs.read.series import PathLike


def find_paths(patterns: Sequence[PathLike], field: str = r"\w+") -> dict[str, dict[str, str]]:
    """Returns each path that matches, once, with the text of each of its fields.

    Args:
        field: a regular expression for the names of fields. Other braces stand for themselves.
    """
    found: dict[str, tuple[str, dict[str, str]]] = {}
    fields = re.compile(rf"\{{((?!\d){field})\}}")
    for pattern in (os.path.normpath(os.path.expanduser(p)) for p in patterns):
        wildcards = fields.sub("*", pattern)
        is_path = os.path.exists(pattern)
        paths = [pattern] if is_path else sorted(glob.glob(wildcards, recursive=True))
        named = pattern.split(os.sep).count(EARLIER)  # Abandoned rows are no run of their own.
        if not (paths := [path for path in paths if path.split(os.sep).count(EARLIER) == named]):
            raise ValueError(f"Nothing matches {pattern!r}.")
        names = [] if is_path else fields.findall(pattern)
        for path in paths:
            texts = {name: _text_of(f"{{{name}}}", path, pattern, fields) for name in names}
            found.setdefault(os.path.realpath(path), (path, texts))
    return dict(found.values())


def _text_of(field: str, path: str, pattern: str, fields: re.Pattern[str]) -> str:
    # Only the part of the path that holds the field needs matching again.
    parts = pattern.split(os.sep)
    index = next(i for i, part in enumerate(parts) if field in part)
    if "**" in parts[:index]:
        index -= len(parts)
    before, after = (fields.sub("*", side) for side in parts[index].split(field, 1))
    # The field is ambiguous unless the longest and the shortest reading agree.
    expressions = (
        f"{_regex(before, around)}(.+{own}){_regex(after, around)}"
        for own, around in (("", "?"), ("?", ""))
    )
    matches = [re.fullmatch(expression, path.split(os.sep)[index]) for expression in expressions]
    texts = {match[1] if match else None for match in matches}
    if len(texts) > 1 or (text := texts.pop()) is None:
        raise ValueError(f"Cannot tell which part of {path!r} is the {field} of {pattern!r}.")
    return text


def _regex(wildcards: str, lazy: str) -> str:
    tokens = re.findall(r"\[!?.[^\]]*\]|.", wildcards)
    return "".join(
        f".*{lazy}" if t == "*" else "." if t == "?" or len(t) > 1 else re.escape(t) for t in tokens
    )
