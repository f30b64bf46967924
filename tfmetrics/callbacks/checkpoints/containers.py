"""Taking apart the containers that a checkpoint looks into, and filling them again."""

import collections
import copy
import dataclasses
import types
from collections.abc import Mapping, MutableMapping
from typing import Any

from tfmetrics.runtime.tf_private import is_trackable


def parts_of(value: Any) -> tuple[str, dict[Any, Any]] | None:
    """The kind of container, and its parts by key, index or field. None if it is no container."""
    if isinstance(value, Mapping):
        try:
            return "dict", dict(value.items())
        except TypeError:  # Keras 2 has dicts keyed by the identity of unhashable objects.
            return None
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return "namedtuple", dict(zip(value._fields, value, strict=True))
    for kind in (list, tuple, collections.deque):
        if isinstance(value, kind):
            return kind.__name__, dict(enumerate(value))
    if isinstance(value, types.SimpleNamespace):
        return "record", dict(vars(value))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        # Flax marks the fields that hold code.
        names = [f.name for f in dataclasses.fields(value) if f.metadata.get("pytree_node", True)]
        return "record", {name: getattr(value, name) for name in names if hasattr(value, name)}
    return None


def part_name(name: str, kind: str, key: Any) -> str:
    return f"{name}.{key}" if kind in ("namedtuple", "record", "module") else f"{name}[{key!r}]"


def new(kind: str, parts: dict[Any, Any], most: int | None = None) -> Any:
    """A container where the program has none to refill. `most` is a deque's greatest length."""
    if kind == "namedtuple":
        return collections.namedtuple("Saved", list(parts))(**parts)
    if kind == "record":
        return types.SimpleNamespace(**parts)
    if kind == "deque":
        return collections.deque(parts.values(), most)
    return parts if kind == "dict" else {"list": list, "tuple": tuple}[kind](parts.values())


def refilled(container: Any, kind: str, parts: dict[Any, Any], in_place: bool) -> Any:
    """`container` with these parts, or where it may not change, a new one of its class."""
    if kind == "namedtuple":
        return container.__class__(**parts)
    # TensorFlow refuses to save a module's list once an item that it tracks has been replaced.
    if kind == "tuple" or (kind == "list" and is_trackable(container)):
        return new(kind, parts)
    if kind == "dict" and not isinstance(container, MutableMapping):
        return container.__class__(parts)
    is_frozen = getattr(getattr(container, "__dataclass_params__", None), "frozen", False)
    container = container if in_place and not is_frozen else copy.copy(container)
    if kind == "record":
        for name, part in parts.items():
            object.__setattr__(container, name, part)
    elif kind == "dict":
        for key in list(container):
            del container[key]
        for key, part in parts.items():
            container[key] = part
    else:
        container.clear()
        container.extend(parts.values())
    return container
