"""Keeps a run's first value of each property, and lists a resume's changes beside it."""

import contextlib
import json
import re
from collections.abc import Iterator
from typing import Any

from tfmetrics_logs.files.log_format import CONTINUES

PROPERTY_TAG = "Properties/"
KeyPath = tuple[str, ...]


class Labels:
    """The properties of one category.

    Attributes:
        values: By key. What a resumed run has changed is under `<key> after step <step>`.
    """

    def __init__(self) -> None:
        self.values: dict[str, Any] = {}
        self._latest: dict[str, Any] = {}

    def add(self, key: str, value: Any, after: float | None) -> None:
        """`after` is the step of the last report, if a resumed run adds this; else None."""
        if after is None or key not in self._latest:
            self.values[key] = value
        else:
            before = dict(leaves({key: self._latest[key]}))
            for path, leaf in leaves({key: value}):
                if path not in before or before[path] != leaf:
                    self.values[f"{'/'.join(path)} after step {after:.0f}"] = leaf
        self._latest[key] = value

    def add_summary(self, summary: Any, last_step: float | None) -> None:
        """Adds a `Summary.Value`, which shows text as it is and the rest as JSON, indented."""
        value = re.sub(r"(?m)^    ", "", summary.tensor.string_val[0].decode(errors="replace"))
        with contextlib.suppress(ValueError, RecursionError):
            value = json.loads(value)
        after = last_step if summary.metadata.display_name == CONTINUES else None
        self.add(summary.tag.removeprefix(PROPERTY_TAG), value, after)


def leaves(tree: dict[str, Any]) -> Iterator[tuple[KeyPath, Any]]:
    """Yields what nested dicts hold, in order, each with the keys that lead to it."""
    stack: list[tuple[KeyPath, Any]] = [((key,), tree[key]) for key in reversed(tree)]
    while stack:
        path, value = stack.pop()
        if isinstance(value, dict) and value:
            stack += [((*path, key), value[key]) for key in reversed(value)]
        else:
            yield path, value
