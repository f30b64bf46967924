"""Nested settings: their leaves, and a run's properties with what each resume has changed."""

import contextlib
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING

from tfmetrics_logs.files.log_format import CONTINUES

if TYPE_CHECKING:
    from tensorboard.compat.proto.summary_pb2 import Summary

PROPERTY_TAG = "Properties/"
KeyPath = tuple[str, ...]
_DEEPEST = 1_000


class Properties:
    """The properties of one category.

    Attributes:
        values: By key. What a resumed run has changed is under `<key> after step <step>`.
    """

    def __init__(self) -> None:
        self.values: dict[str, object] = {}
        self._latest: dict[str, object] = {}

    def add(self, key: str, value: object, after: float | None) -> None:
        """`after` is the step of the last report, if a resumed run adds this; else None."""
        if after is None or key not in self._latest:
            self.values[key] = value
        else:
            before = dict(leaves({key: self._latest[key]}, keep_empty=True))
            for path, leaf in leaves({key: value}, keep_empty=True):
                if path not in before or before[path] != leaf:
                    self.values[f"{'/'.join(path)} after step {after:.0f}"] = leaf
        self._latest[key] = value

    def add_summary(self, summary: "Summary.Value", last_step: float | None) -> None:
        """Adds a `Summary.Value`, which shows text as it is and the rest as JSON, indented."""
        value = re.sub(r"(?m)^    ", "", summary.tensor.string_val[0].decode(errors="replace"))
        with contextlib.suppress(ValueError, RecursionError):
            value = json.loads(value)
        after = last_step if summary.metadata.display_name == CONTINUES else None
        self.add(summary.tag.removeprefix(PROPERTY_TAG), value, after)


def leaves(
    tree: object, *, into_lists: bool = False, keep_empty: bool = False
) -> Iterator[tuple[KeyPath, object]]:
    """Yields what nested mappings and named tuples hold, in order, each with its keys as text.

    Args:
        tree: anything else is its own only leaf, with an empty path.
        into_lists: whether lists and plain tuples are opened too, with their indices as keys.
        keep_empty: whether an empty container is a leaf. Otherwise it gives nothing.
    """
    stack: list[tuple[KeyPath, object]] = [((), tree)]
    while stack:
        path, value = stack.pop()
        if len(path) > _DEEPEST:
            raise ValueError(f"{path[0]!r} holds itself, or is nested over {_DEEPEST:,} deep.")
        items: Iterable[tuple[object, object]]
        if isinstance(value, tuple) and hasattr(value, "_fields"):
            items = zip(value._fields, value, strict=True)
        elif isinstance(value, Mapping):
            items = value.items()
        elif into_lists and isinstance(value, list | tuple):
            items = enumerate(value)
        else:
            yield path, value
            continue
        stack += reversed([((*path, str(key)), item) for key, item in items])
        if keep_empty and path and not value:
            yield path, value
