"""One walk over the user's state, which gives a tree."""

import collections
import enum
import json
import types
import weakref
from collections.abc import Collection, Hashable
from typing import Any

import numpy as np
import tensorflow as tf

from tfmetrics.runtime import tf_private
from tfmetrics.training.state import arrays, parts
from tfmetrics.training.state.opaque import made_late, opaque, unknown
from tfmetrics.training.state.tree import (
    ATOMS,
    KIND,
    WITH_ATTRIBUTES,
    ArrayState,
    Attribute,
    Entries,
    Node,
    Opaque,
    StatePath,
    as_text,
    class_name,
    column_path,
    encoded,
    name_of,
    packed,
    path_key,
)

FACTORIES = {kind.__name__: kind for kind in (int, float, list, dict, set, collections.Counter)}
RANDOM = {"Generator": "numpy", "RandomState": "numpy", "Random": "random"}

MANY = 512  # From this length on, a container of data is saved column by column.


class Walk:
    """Walks one value.

    Args:
        is_baseline: whether the tree is only to be compared with, and so must keep no array alive.
        in_get_state: whether it is what a `get_state` gave, in which a variable is just an array.
        elsewhere: the ids of objects that are saved in another place.
        statistics: by id, each environment's last statistics, which stand in once it has died.

    Attributes:
        tracked: by path, what TensorFlow must save, and whether a module lies on that path.
        found: by path, the containers and objects that can change.
        arrays: by path, the arrays and NumPy scalars, but for those of long containers.
    """

    def __init__(
        self,
        value: object,
        path: StatePath,
        *,
        is_baseline: bool = False,
        in_get_state: bool = False,
        elsewhere: Collection[int] = (),
        statistics: dict[int, parts.Stateful | None] | None = None,
    ) -> None:
        self.tracked: dict[StatePath, tuple[object, bool]] = {}
        self.found: dict[StatePath, object] = {}
        self.arrays: dict[StatePath, arrays.Array] = {}
        self._is_baseline, self._in_get_state = is_baseline, in_get_state
        self._elsewhere = elsewhere
        self._statistics = {} if statistics is None else statistics
        self._visited: dict[int, StatePath] = {}
        self._in_module, self._num_data = False, 0
        try:
            self.tree = self._node(value, path)
        except RecursionError:
            cause = "it is nested too deeply. Give it get_state() and set_state(state)."
            raise Opaque("data", None, path, cause).refusal() from None

    @property
    def has_data(self) -> bool:
        return self._num_data > 0

    def _node(self, value: object, path: StatePath) -> Node:
        if value is None or (isinstance(value, str | int | float) and type(value) in ATOMS):
            return value
        inner = tf_private.unwrapped(value)
        if id(inner) in self._elsewhere:
            tf_private.track_again(value, {})
            return {KIND: "elsewhere"}
        if self._in_get_state and parts.is_variable(value):
            value = tf.convert_to_tensor(value)
        if arrays.is_array(value):
            return self._of_array(value, path)
        if isinstance(value, enum.Enum) and value.name in type(value).__members__:
            return {KIND: "enum", "class": class_name(type(value)), "name": value.name}
        if isinstance(value, enum.Flag):  # Several members, or none.
            return {KIND: "enum", "class": class_name(type(value)), "bits": value.value}
        if codec := parts.CODECS.get(type(value)):
            return {KIND: "value", "of": type(value).__name__, "data": codec.write(value)}
        if isinstance(value, types.MethodType) and (node := self._of_method(value)):
            return node
        if isinstance(value, str | int | float | bytes):
            return {KIND: "bytes", "data": as_text(value)} if isinstance(value, bytes) else value
        if id(inner) in self._visited:
            if value is not inner and (found := parts.parts_of(inner)):
                tf_private.track_again(value, {} if _is_many(*found) else found[1])
            return {KIND: "same as", "name": name_of(self._visited[id(inner)])}
        if parts.is_of(inner, "tfmetrics.Recorder"):
            # As an object's attribute, it does not say that the environments are saved.
            is_given = not any(isinstance(each, Attribute) for each in path)
            if not is_given:
                return opaque(inner, path, False, self._visited)
            return self._of_stateful(inner, path)
        is_tracked = tf_private.is_trackable(inner) and not self._in_get_state
        is_function = self._in_module and callable(inner) and not tf_private.is_module(inner)
        if is_tracked and not is_function:
            self.tracked[path] = inner, self._in_module
        if not is_tracked or tf_private.is_module(inner):
            if node := self._of_stateful(inner, path):
                return node
            if found := parts.parts_of(inner):
                return self._of_parts(value, *found, path)
        return opaque(inner, path, is_tracked, self._visited)

    def _of_method(self, method: types.MethodType) -> Node:
        """One that a saved object has by name, as after `self.act = self.exploit`; else None."""
        owner, name = self._visited.get(id(method.__self__)), getattr(method, "__name__", "")
        if owner is None or getattr(type(method.__self__), name, None) is not method.__func__:
            return None
        return {KIND: "method", "owner": name_of(owner), "name": name}

    def _of_array(self, value: arrays.Array, path: StatePath) -> Node:
        self.arrays[path] = value
        if arrays.is_number(value):
            return packed(ArrayState(value, ""), None)  # A number, which may be a setting.
        identity = weakref.ref(value) if arrays.library_of(value) in ("numpy", "torch") else None
        return self._data(value, f"{value.dtype} of shape {tuple(value.shape)}", identity)

    def _data(
        self, value: object, form: str, identity: weakref.ref[arrays.Array] | None = None
    ) -> ArrayState:
        self._num_data += 1
        return ArrayState(None if self._is_baseline else value, form, identity)

    def _of_stateful(self, value: object, path: StatePath) -> Node:
        try:
            found = parts.stateful(value)
        except Exception as error:
            if id(value) in self._statistics:  # SIGTERM may have ended its worker processes.
                found = self._statistics[id(value)]
            elif isinstance(error, TypeError):  # Its `get_state` wants arguments.
                raise Opaque("data", None, path, str(error)).refusal() from error
            else:
                raise
        if parts.is_environment(value):
            self._statistics[id(value)] = found
        if found is None:
            return None
        self._remember(value, path)
        was_inside, self._in_get_state = self._in_get_state, True
        visited, self._visited = self._visited, {}
        node = {KIND: "object", "state": self._node(found.state, (*path, Attribute("get_state()")))}
        self._in_get_state, self._visited = was_inside, visited
        if self._is_baseline:
            encoded(node, is_trial=True)
            return self._data(None, "an object with a state")
        if RANDOM.get(name := type(value).__name__) == parts.package_of(type(value)):
            return {**node, "random": name}
        return {**node, "needs": made_late(path)}

    def _of_parts(self, value: object, kind: str, items: parts.Parts, path: StatePath) -> Node:
        inner = tf_private.unwrapped(value)
        if not isinstance(inner, tuple | frozenset):
            self._remember(inner, path)
        is_many = _is_many(kind, items)
        tf_private.track_again(value, {} if is_many else items)
        if tf_private.is_module(inner) and not parts.is_of(inner, "keras"):
            tf_private.forget_replaced(inner)
        node = {KIND: kind, **self._header(inner, kind, path)}
        if is_many:
            num_data = self._num_data
            rows = list(items.items() if kind == "dict" else items.values())
            node["rows"] = self._column(rows, path)
            has_data = self._num_data > num_data
            return self._data(None, "data") if has_data and self._is_baseline else node
        in_module = self._in_module
        self._in_module = in_module or tf_private.is_module(inner)
        nodes = [self._node(part, (*path, path_key(kind, key))) for key, part in items.items()]
        self._in_module = in_module
        if node == {KIND: "list"}:
            return nodes
        if node == {KIND: "dict"} and all(type(key) is str and key != KIND for key in items):
            return dict(zip(items, nodes, strict=True))
        keys = [self._of_key(key, path, number) for number, key in enumerate(items, 1)]
        return {**node, "items": list(map(list, zip(keys, nodes, strict=True)))}

    def _header(self, value: object, kind: str, path: StatePath) -> Entries:
        """What it takes to make another such container or object."""
        header: Entries = {}
        if kind in ("instance", "record") and (parts.is_tool(value) or hasattr(value, "__del__")):
            header["needs"] = made_late(path)
        is_builtin = parts.package_of(type(value)) == "builtins"
        is_own = not (is_builtin or parts.is_tool_class(type(value)))
        if is_own or kind in WITH_ATTRIBUTES:
            header["class"] = class_name(type(value))
        if isinstance(value, collections.deque):
            header["most"] = value.maxlen
        if isinstance(value, collections.defaultdict):
            header["factory"] = getattr(value.default_factory, "__name__", "")
            holders = (self.found.get(path[:n]) for n in range(len(path)))
            is_made = any(isinstance(each, collections.defaultdict) for each in holders)
            if not (is_made or self._in_get_state or header["factory"] in ("", *FACTORIES)):
                header["needs"] = made_late(path)
        is_derived = isinstance(value, list | dict | collections.deque) and is_own
        if is_derived and getattr(value, "__dict__", None):
            header["attributes"] = self._node(vars(value), (*path, Attribute("__dict__")))
        return header

    def _of_key(self, key: Hashable, path: StatePath, number: int) -> Node:
        if _is_key(key):
            return self._node(key, path)
        place = (f"a key of {name_of(path)} (number {number})",)
        return unknown(key, id(key), place)

    def _column(self, rows: list[Any], path: StatePath) -> Node:
        """Many values at once: tuples become a column for each field, and arrays one stack."""
        if tf_private.unwrapped(rows[0]) is not rows[0]:
            rows = list(map(tf_private.unwrapped, rows))
        kinds = set(map(type, rows))
        if kinds <= ATOMS:
            return rows
        first, is_uniform = rows[0], len(kinds) == 1
        if is_uniform and arrays.library_of(first) in ("numpy", "scalar", "tensorflow"):
            if all(first.shape) and len({(row.dtype, tuple(row.shape)) for row in rows}) == 1:
                return self._data(rows, "rows")
        elif is_uniform and _is_data(first) and (node := self._table(rows, path)):
            return node
        return [self._node(row, (*path, index)) for index, row in enumerate(rows)]

    def _table(self, rows: list[Any], path: StatePath) -> Node:
        """A column for each field. None if the rows differ in those, or one was met before."""
        kind, fields = parts.parts_of(rows[0]) or ("", {})
        ids = set() if isinstance(rows[0], tuple) else set(map(id, rows))
        are_new = not ids or (len(ids) == len(rows) and self._visited.keys().isdisjoint(ids))
        table = are_new and all(map(_is_key, fields)) and _fields_of(rows, kind, tuple(fields))
        if not table:
            return None
        for index, row in enumerate(rows if ids else ()):
            self._remember(row, (*path, index))
        columns = [
            [self._node(key, path), self._column(column, column_path(path, index))]
            for index, (key, *column) in enumerate(zip(fields, *table, strict=True))
        ]
        header = self._header(rows[0], kind, path)
        return {KIND: kind, **header, "length": len(rows), "columns": columns}

    def _remember(self, value: object, path: StatePath) -> None:
        self._visited[id(value)] = path
        self.found[path] = value  # It also keeps the id from being used again.


def to_json(state: object, name: str) -> Entries:
    """What a `get_state` gave, as JSON values. Raises a ValueError that names what cannot be."""
    return json.loads(encoded(Walk(state, (name,), in_get_state=True).tree))


def _is_key(key: object) -> bool:
    """Whether an equal one can be made."""
    if isinstance(key, tuple | frozenset):
        return all(map(_is_key, key))
    is_value = key is None or type(key) in parts.CODECS
    return is_value or isinstance(key, str | int | float | bytes | enum.Enum | np.generic)


def _is_many(kind: str, items: parts.Parts) -> bool:
    return (
        len(items) >= MANY and kind not in WITH_ATTRIBUTES and _is_data(next(iter(items.values())))
    )


def _is_data(value: object, depth: int = 4) -> bool:
    """Whether it is only numbers, text and arrays, in containers and plain objects."""
    if _is_key(value) or arrays.library_of(value):
        return True
    is_plain = isinstance(value, tuple | list | dict) or not parts.is_tool(value)
    if not (depth and is_plain) or hasattr(value, "get_state"):
        return False
    found = parts.parts_of(value)
    return found is not None and all(_is_data(part, depth - 1) for part in found[1].values())


def _fields_of(rows: list[Any], kind: str, keys: tuple[Hashable, ...]) -> list[Any] | None:
    """The values of each row, if all rows have these keys and nothing else."""
    if not keys or (kind not in WITH_ATTRIBUTES and type(rows[0]) not in (tuple, list, dict)):
        return None
    if isinstance(rows[0], tuple | list):
        return rows if set(map(len, rows)) == {len(keys)} else None
    if kind != "dict":
        has_all = tuple(getattr(rows[0], "__dict__", ())) == keys
        rows = [vars(row) if has_all else (parts.parts_of(row) or ("", {}))[1] for row in rows]
    return [row.values() for row in rows] if set(map(tuple, rows)) == {keys} else None
