"""Putting a walk's tree back. It imports nothing, and makes objects only of classes that exist."""

import base64
import collections
import copy
import enum
import functools
import random
import re
import types
from collections.abc import Callable, Iterable, Mapping, MutableMapping
from typing import Any, cast

import numpy as np

from tfmetrics.runtime import tf_private
from tfmetrics.training.state import arrays, parts
from tfmetrics.training.state.changes import ABSENT, not_in_the_program
from tfmetrics.training.state.tree import (
    ATOMS,
    KIND,
    ArrayState,
    Attribute,
    Entries,
    Node,
    StatePath,
    class_name,
    column_path,
    header_of,
    items_in,
    kind_of,
    name_of,
    path_key,
)
from tfmetrics.training.state.walk import FACTORIES, MANY

Blob = Callable[[int], np.ndarray]

_BASES: dict[str, Any] = {
    **parts.SEQUENCES,
    "namedtuple": tuple,
    "dict": Mapping,
    "enum": enum.Enum,
}


def from_json(saved: Node, model: object, name: str) -> Any:
    """Undoes `to_json`. `model` is a state whose containers show the classes to use."""
    return TreeLoader().load(saved, model, (name,), in_place=False)


class TreeLoader:
    """Loads the trees of one checkpoint.

    Args:
        blob: reads the piece of an array with that index.
        found: the program's objects by path, as a `Walk` gives them.
    """

    def __init__(
        self, blob: Blob = [].__getitem__, found: Mapping[StatePath, object] | None = None
    ) -> None:
        self._blob, self._found = blob, dict(found or {})
        self._by_name: dict[str, object] = {}
        self._arrays: dict[int, object] = {}

    def load(self, node: Node, present: object, path: StatePath, in_place: bool = True) -> Any:
        """The value to replace `present`. With `in_place`, `present` itself where possible."""
        if node is None or (isinstance(node, str | int | float) and type(node) in ATOMS):
            is_alike = type(present) is type(node) or isinstance(present, enum.Enum)
            return present if is_alike and present == node else node
        if isinstance(node, ArrayState):
            return _as_in_baseline(node, present)
        if (kind := kind_of(node)) in ("leaf", "unsaved", "elsewhere"):
            return present
        if not isinstance(node, dict):
            return self._load_parts(node, present, path, in_place)
        if kind == "bytes":
            return base64.b64decode(node["data"])
        if kind == "array":
            return self._load_array(node, present, in_place and node.get("in_place", False))
        if kind == "enum":
            members = self._class(node, path, type(present))
            return members(node["bits"]) if "bits" in node else members[node["name"]]
        if kind == "value":
            return parts.CODECS_BY_NAME[node["of"]].read(node["data"])
        if kind == "same as":
            return self._named(node["name"], present)
        if kind == "method":
            owner = self._named(node["owner"], None)
            if not callable(function := getattr(type(owner), node["name"], None)):
                raise not_in_the_program((node["owner"], Attribute(node["name"])))
            return types.MethodType(function, owner)
        if kind == "object":
            return self._load_object(node, present, path, in_place)
        return self._load_parts(node, present, path, in_place)

    def _load_array(self, node: Entries, present: object, in_place: bool) -> object:
        """NumPy arrays that were one have the same number, and become one again."""
        if not in_place and node.get("number") in self._arrays:
            return self._arrays[node["number"]]
        array = arrays.unpack(node, self._pieces(node), present, in_place)
        if "number" in node:
            self._arrays[node["number"]] = array
        return array

    def _named(self, name: str, default: object) -> object:
        self._by_name.update((name_of(at), value) for at, value in self._found.items())
        self._found.clear()
        return self._by_name.get(name, default)

    def _pieces(self, node: Entries) -> Iterable[np.ndarray]:
        if "data" in node:
            return [np.frombuffer(base64.b64decode(node["data"]), np.uint8)]
        return map(self._blob, range(node["blob"], node["blob"] + node.get("pieces", 1)))

    def _load_object(
        self, node: Entries, present: object, path: StatePath, in_place: bool
    ) -> object:
        if "random" in node and not (in_place and type(present).__name__ == node["random"]):
            present = _generator(node)
        if (found := parts.stateful(present)) is None:
            raise ValueError(f"{name_of(path)} was saved, and must exist when the run begins")
        self._found[path] = present
        state = self.load(node["state"], found.state, (*path, Attribute("get_state()")), False)
        try:
            found.set_state(state)
        except ValueError as error:
            raise ValueError(f"{name_of(path)} refused its state: {error}") from error
        return present

    def _load_parts(self, node: Node, present: object, path: StatePath, in_place: bool) -> object:
        header = header_of(node)
        kind = header["of" if header[KIND] == "changes" else KIND]
        is_partial = header[KIND] in ("changes", "module")
        present_kind, old = parts.parts_of(present) or (None, {})
        if kind == "module":  # As format 3 has it.
            kind, old = "instance", vars(present) if present_kind else {}
        own_class = type(tf_private.unwrapped(present))
        is_alike = kind == present_kind and _is_named(own_class, header.get("class"))
        if is_partial and not is_alike:
            raise not_in_the_program(path)
        if not is_alike or header.get("is_new"):
            target, old = self._empty(header, path), {}
        else:
            is_frozen = getattr(getattr(present, "__dataclass_params__", None), "frozen", False)
            target = present if in_place and not is_frozen else copy.copy(present)
        self._found[path] = target
        if "rows" in header:
            rows = self._column(header["rows"], path)
            loaded = dict(rows if kind == "dict" else enumerate(rows))
        else:
            loaded = {}
            make = getattr(target, "default_factory", None) or (lambda: ABSENT)
            for saved_key, part in items_in(node) or ():
                key = self.load(saved_key, ABSENT, path, False)
                model = old[key] if key in old else ABSENT if type(part) in ATOMS else make()
                value = self.load(part, model, (*path, path_key(kind, key)), in_place)
                if value is not ABSENT:
                    loaded[key] = value
        if is_partial or kind in ("record", "instance"):
            loaded = {k: v for k, v in {**old, **loaded}.items() if k not in header.get("gone", ())}
        if "attributes" in header:
            self.load(header["attributes"], vars(target), (*path, Attribute("__dict__")))
        is_same = list(loaded) == list(old) and all(loaded[key] is old[key] for key in old)
        if is_same and is_alike and in_place and not header.get("is_new"):
            return present
        return _filled(target, kind, loaded, old)

    def _column(self, node: list[Node] | Entries, path: StatePath) -> list[Any]:
        if isinstance(node, list):
            return [
                row if type(row) in ATOMS else self.load(row, ABSENT, (*path, index))
                for index, row in enumerate(node)
            ]
        if (kind := node[KIND]) == "stack":
            return arrays.unstack(node, self._pieces(node))
        empty, targets = self._empty(node, path), []
        if not isinstance(empty, tuple):  # They come first, since a column may point to them.
            targets = [_blank(type(empty)) for _ in range(node["length"])]
            self._found.update(((*path, index), each) for index, each in enumerate(targets))
        keys = [self.load(key, ABSENT, path) for key, _ in node["columns"]]
        places = (column_path(path, index) for index in range(len(keys)))
        rows = zip(*map(self._column, (part for _, part in node["columns"]), places), strict=True)
        if isinstance(empty, tuple):
            return [tuple.__new__(type(empty), row) for row in rows]
        fields = (dict(zip(keys, row, strict=True)) for row in rows)
        return [_filled(each, kind, row, {}) for each, row in zip(targets, fields, strict=True)]

    def _empty(self, header: Entries, path: StatePath) -> Any:
        """A container or an object for `_filled`. No `__init__` of a program's own is called."""
        kind = header[KIND]
        if kind == "objects":
            return np.empty(0, object)
        if "class" in header or kind == "namedtuple":
            made = self._class(header, path)
        else:
            made = {**parts.SEQUENCES, "dict": dict}.get(kind, types.SimpleNamespace)
        if kind == "dict" and not issubclass(made, dict):
            return made({})
        empty = _blank(made)
        if kind == "deque":
            collections.deque.__init__(empty, (), header["most"])
        if header.get("factory"):
            if header["factory"] not in FACTORIES:
                raise ValueError(f"{name_of(path)} is a defaultdict, which must exist at the start")
            empty.default_factory = FACTORIES[header["factory"]]
        return empty

    def _class(self, node: Entries, path: StatePath, *likely: type) -> Any:
        """The class of that name. A function may have made several, of which the last counts."""
        name, base = node.get("class", ":Saved"), _BASES.get(node[KIND])  # Format 3 has no names.
        fields = tuple(key for key, _ in node.get("items") or node.get("columns") or ())

        def fits(kind: type) -> bool:
            if base is None:
                is_plain = parts.is_plain(kind) and not parts.is_tool_class(kind)
                return kind in parts.NAMESPACES or (is_plain and not hasattr(kind, "__del__"))
            has_fields = node[KIND] != "namedtuple" or getattr(kind, "_fields", None) == fields
            return issubclass(kind, base) and has_fields

        named = [*self._classes.get(name.partition(":")[2], ()), *likely]
        if found := [kind for kind in named if _is_named(kind, name) and fits(kind)]:
            return max(reversed(found), key=lambda kind: kind in likely or class_name(kind) == name)
        if node[KIND] == "namedtuple":  # The program makes it later, or has no use for it.
            return cast(Any, collections.namedtuple)(re.split("[.:]", name)[-1], fields)
        raise ValueError(f"{name_of(path)} is of the class {name}, which this program lacks")

    @functools.cached_property
    def _classes(self) -> dict[str, list[type]]:
        found, seen, waiting = collections.defaultdict(list), set(), [object]
        while waiting:
            for kind in type.__subclasses__(waiting.pop()):
                if id(kind) not in seen:
                    seen.add(id(kind))
                    found[kind.__qualname__].append(kind)
                    waiting.append(kind)
        return found


def _is_named(kind: type, name: str | None) -> bool:
    """A script's class is in `__main__`, and has another module where the script is imported."""
    module, _, qualified = (name or class_name(kind)).partition(":")
    return kind.__qualname__ == qualified and (
        module == kind.__module__ or "__main__" in (module, kind.__module__)
    )


def _as_in_baseline(node: ArrayState, present: object) -> object:
    """What holds the place of state that a baseline has not kept, until a checkpoint fills it."""
    if node.identity is None:
        return None if present is ABSENT else present
    if (first := node.identity()) is not None:
        return first
    return copy.copy(present) if arrays.library_of(present) else None  # It may be elsewhere too.


def _blank(kind: type) -> Any:
    """An object for which no code of the class has run."""
    bases = *parts.SEQUENCES.values(), collections.OrderedDict, dict, types.SimpleNamespace, object
    return next(base for base in bases if issubclass(kind, base)).__new__(kind)


def _generator(node: Entries) -> object:
    if node["random"] == "Random":
        return random.Random()
    if node["random"] == "RandomState":
        return np.random.RandomState()
    names = "MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64"
    bits = {name: getattr(np.random, name) for name in names}[node["state"]["bit_generator"]]
    return np.random.Generator(bits())


def _filled(target: Any, kind: str, items: parts.Parts, old: parts.Parts) -> object:
    """`target` with these parts in place of the `old`, or if it cannot change, another like it."""
    inner = tf_private.unwrapped(target)
    if inner is not target and len(items) < MANY:  # So that TensorFlow tracks what it did.
        items = {key: tf_private.wrapped(part) for key, part in items.items()}
    if isinstance(inner, tuple | frozenset):
        return parts.SEQUENCES.get(kind, tuple).__new__(type(inner), items.values())
    if kind in ("record", "instance"):
        is_module = tf_private.is_module(inner)
        for name in old.keys() - items.keys():
            (delattr if is_module else object.__delattr__)(inner, name)
        for name, part in items.items():
            if part is not old.get(name, ABSENT):
                (setattr if is_module else object.__setattr__)(inner, name, part)
    elif kind == "objects":
        target = target if len(target) == len(items) else np.empty(len(items), object)
        for index, part in enumerate(items.values()):
            target[index] = part
    elif kind == "dict" and not isinstance(inner, MutableMapping):
        return type(inner)(items)
    elif kind == "dict":
        for key in list(inner):
            del inner[key]
        for key, part in items.items():
            inner[key] = part
    else:
        base = parts.SEQUENCES[kind]
        base.clear(inner)
        (set.update if kind == "set" else base.extend)(inner, items.values())
    return target
