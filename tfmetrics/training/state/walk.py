"""One walk over the user's state, which gives a tree of JSON values.

JSON's own values stand for themselves, and any other is a dict whose `__kind__` says what it is.
Until `encoded` writes the tree, an array is an `ArrayState`, and anything else is an `Opaque`.
"""

import base64
import collections
import dataclasses
import enum
import hashlib
import json
import pickle
import types
import weakref
from collections.abc import Collection, Iterator
from typing import Any, Literal

import numpy as np
import tensorflow as tf

from tfmetrics.runtime import tf_private
from tfmetrics.training.state import arrays, parts

Node = Any
Entries = dict[str, Any]
StatePath = tuple[Any, ...]  # A name, and then keys, indices and attributes.

KIND = "__kind__"
UNSAVED = {KIND: "unsaved"}  # The program's own value holds, or TensorFlow restores it.
ATOMS = frozenset({type(None), bool, int, float, str})
WITH_ATTRIBUTES = "namedtuple", "record", "instance", "module"
FACTORIES = {kind.__name__: kind for kind in (int, float, list, dict, set, collections.Counter)}
RANDOM = {"Generator": "numpy", "RandomState": "numpy", "Random": "random"}

_LONGEST_IN_JSON = 1024  # Bytes. A tensor for each of many small arrays would be slow.
MANY = 512  # From this length on, a container of data is saved column by column.
_UNKNOWN = (
    "it is of the class {}. A checkpoint holds what TensorFlow tracks, arrays, numbers, text, "
    "random generators, normalisers, and containers and plain objects of those. Give the object "
    "that holds it the methods get_state() and set_state(state), or leave it out."
)
_CODE = (
    "it is code, and a resume would have the code that was there when the run began. Keep the "
    "choice as a number, a text or a method of a saved object, or give the object that holds it "
    "the methods get_state() and set_state(state)."
)
_MADE_LATE = (
    "it was made after the run began, so a resume would have nowhere to put it. Make it and build "
    "it before the loop, or keep its weights as arrays, such as those of get_weights()."
)


class Attribute(str):
    """A step of a path that follows a dot."""


def name_of(path: StatePath) -> str:
    steps = (f".{step}" if isinstance(step, Attribute) else f"[{step!r}]" for step in path[1:])
    return "".join([path[0], *steps])


def path_key(kind: str, key: Any) -> Any:
    return Attribute(key) if kind in WITH_ATTRIBUTES else key


def column_path(path: StatePath, index: int) -> StatePath:
    return *path, Attribute(f"column {index}")


def class_name(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


@dataclasses.dataclass(eq=False)
class ArrayState:
    """State whose changes are not looked for, and which is always saved.

    Attributes:
        value: an array, or a list of arrays to stack. None in a walk for a baseline.
        form: what a program must have in its place, such as an array's shape and dtype.
        identity: gives the array for as long as that lives.
        notes: further entries for its JSON.
    """

    value: Any
    form: str
    identity: weakref.ref[Any] | None = None
    notes: dict[str, Any] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class Opaque:
    """What the walk cannot take apart. It is refused once its fingerprint has changed.

    Attributes:
        role: "tracked" if TensorFlow saves it, "code" or "data". A "tool" may come and change, and
            a "compiled" function may come, since the program makes those again when it needs them.
        fingerprint: the code itself, or a digest of the data.
    """

    role: Literal["tracked", "code", "data", "tool", "compiled", "absent", "together"]
    fingerprint: object = dataclasses.field(repr=False)
    path: StatePath = dataclasses.field(compare=False, repr=False)
    cause: str = dataclasses.field(compare=False, repr=False)

    def refusal(self) -> ValueError:
        return ValueError(f"{name_of(self.path)} cannot be saved: {self.cause}")


class Walk:
    """Walks one value.

    Args:
        is_baseline: whether the tree is only to be compared with, and so must keep no array alive.
        elsewhere: the ids of objects that are saved in another place.
        statistics: by id, each environment's last statistics, which stand in once it has died.

    Attributes:
        tracked: by path, what TensorFlow must save, and whether a module lies on that path.
        found: by path, the containers and objects that can change.
        arrays: by path, the arrays and NumPy scalars, but for those of long containers.
    """

    def __init__(
        self,
        value: Any,
        path: StatePath,
        *,
        is_baseline: bool = False,
        in_get_state: bool = False,
        elsewhere: Collection[int] = (),
        statistics: dict[int, Any] | None = None,
    ) -> None:
        self.tracked: dict[StatePath, tuple[Any, bool]] = {}
        self.found: dict[StatePath, Any] = {}
        self.arrays: dict[StatePath, Any] = {}
        self._is_baseline, self._in_get_state, self._elsewhere = (
            is_baseline,
            in_get_state,
            elsewhere,
        )
        self._statistics = {} if statistics is None else statistics
        self._visited: dict[int, StatePath] = {}
        self._in_module, self._num_data = False, 0
        try:
            self.tree = self._of(value, path)
        except RecursionError:
            cause = "it is nested too deeply. Give it get_state() and set_state(state)."
            raise Opaque("data", None, path, cause).refusal() from None

    @property
    def has_data(self) -> bool:
        return self._num_data > 0

    def _of(self, value: Any, path: StatePath) -> Node:
        if type(value) in ATOMS:
            return value
        inner = tf_private.unwrapped(value)
        if id(inner) in self._elsewhere:
            tf_private.track_again(value, {})
            return {KIND: "elsewhere"}
        if self._in_get_state and parts.is_variable(value):
            value = tf.convert_to_tensor(value)
        if library := arrays.library_of(value):
            return self._of_array(value, library, path)
        if isinstance(value, enum.Enum) and value.name in type(value).__members__:
            return {KIND: "enum", "class": class_name(type(value)), "name": value.name}
        if isinstance(value, enum.Flag):  # Several members, or none.
            return {KIND: "enum", "class": class_name(type(value)), "bits": value.value}
        if codec := parts.CODECS.get(type(value)):
            return {KIND: "value", "of": type(value).__name__, "data": codec.write(value)}
        if isinstance(value, types.MethodType) and (node := self._of_method(value)):
            return node
        if isinstance(value, str | int | float | bytes):
            return {KIND: "bytes", "data": _as_text(value)} if isinstance(value, bytes) else value
        if id(inner) in self._visited:
            if value is not inner and (found := parts.parts_of(inner)):
                tf_private.track_again(value, {} if _is_many(*found) else found[1])
            return {KIND: "same as", "name": name_of(self._visited[id(inner)])}
        if parts.is_of(inner, "tfmetrics.Recorder"):
            # As an object's attribute, it does not say that the environments are saved.
            is_given = not any(isinstance(each, Attribute) for each in path)
            return self._of_stateful(inner, path) if is_given else _opaque(inner, path, False)
        is_tracked = tf_private.is_trackable(inner) and not self._in_get_state
        is_function = self._in_module and callable(inner) and not tf_private.is_module(inner)
        if is_tracked and not is_function:
            self.tracked[path] = inner, self._in_module
        if not is_tracked or tf_private.is_module(inner):
            if node := self._of_stateful(inner, path):
                return node
            if found := parts.parts_of(inner):
                return self._of_parts(value, *found, path)
        return _opaque(inner, path, is_tracked)

    def _of_method(self, method: types.MethodType) -> Node:
        """One that a saved object has by name, as after `self.act = self.exploit`; else None."""
        owner, name = self._visited.get(id(method.__self__)), getattr(method, "__name__", "")
        if owner is None or getattr(type(method.__self__), name, None) is not method.__func__:
            return None
        return {KIND: "method", "owner": name_of(owner), "name": name}

    def _of_array(self, value: Any, library: str, path: StatePath) -> Node:
        self.arrays[path] = value
        if arrays.is_number(value):
            return _packed(ArrayState(value, ""), None)  # A number, which may be a setting.
        identity = weakref.ref(value) if library in ("numpy", "torch") else None
        return self._data(value, f"{value.dtype} of shape {tuple(value.shape)}", identity)

    def _data(self, value: Any, form: str, identity: weakref.ref[Any] | None = None) -> ArrayState:
        self._num_data += 1
        return ArrayState(None if self._is_baseline else value, form, identity)

    def _of_stateful(self, value: Any, path: StatePath) -> Node:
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
        self._visit(value, path)
        was_inside, self._in_get_state = self._in_get_state, True
        visited, self._visited = self._visited, {}
        node = {KIND: "object", "state": self._of(found.state, (*path, Attribute("get_state()")))}
        self._in_get_state, self._visited = was_inside, visited
        if self._is_baseline:
            encoded(node, is_trial=True)
            return self._data(None, "an object with a state")
        if RANDOM.get(name := type(value).__name__) == parts.package_of(type(value)):
            return {**node, "random": name}
        return {**node, "needs": Opaque("tracked", None, path, _MADE_LATE)}

    def _of_parts(self, value: Any, kind: str, items: dict[Any, Any], path: StatePath) -> Node:
        inner, node = tf_private.unwrapped(value), {KIND: kind}
        if not isinstance(inner, tuple | frozenset):
            self._visit(inner, path)
        is_many = _is_many(kind, items)
        tf_private.track_again(value, {} if is_many else items)
        if tf_private.is_module(inner) and not parts.is_of(inner, "keras"):
            tf_private.forget_replaced(inner)
        node.update(self._header(inner, kind, path))
        if is_many:
            num_data = self._num_data
            rows = list(items.items() if kind == "dict" else items.values())
            node["rows"] = self._column(rows, path)
            has_data = self._num_data > num_data
            return self._data(None, "data") if has_data and self._is_baseline else node
        in_module = self._in_module
        self._in_module = in_module or tf_private.is_module(inner)
        nodes = [self._of(part, (*path, path_key(kind, key))) for key, part in items.items()]
        self._in_module = in_module
        if node == {KIND: "list"}:
            return nodes
        if node == {KIND: "dict"} and all(type(key) is str and key != KIND for key in items):
            return dict(zip(items, nodes, strict=True))
        keys = [self._of_key(key, path, number) for number, key in enumerate(items, 1)]
        return {**node, "items": list(map(list, zip(keys, nodes, strict=True)))}

    def _header(self, value: Any, kind: str, path: StatePath) -> dict[str, Node]:
        """What it takes to make another such container or object."""
        header: dict[str, Node] = {}
        if kind in ("instance", "record") and (parts.is_tool(value) or hasattr(value, "__del__")):
            header["needs"] = Opaque("tracked", None, path, _MADE_LATE)
        is_builtin = parts.package_of(type(value)) == "builtins"
        is_own = not (is_builtin or parts.is_tool_class(type(value)))
        if is_own or kind in WITH_ATTRIBUTES:
            header["class"] = class_name(type(value))
        if kind == "deque":
            header["most"] = value.maxlen
        if isinstance(value, collections.defaultdict):
            header["factory"] = getattr(value.default_factory, "__name__", "")
            holders = (self.found.get(path[:n]) for n in range(len(path)))
            is_made = any(isinstance(each, collections.defaultdict) for each in holders)
            if not (is_made or self._in_get_state or header["factory"] in ("", *FACTORIES)):
                header["needs"] = Opaque("tracked", None, path, _MADE_LATE)
        is_derived = isinstance(value, list | dict | collections.deque) and is_own
        if is_derived and getattr(value, "__dict__", None):
            header["attributes"] = self._of(vars(value), (*path, Attribute("__dict__")))
        return header

    def _of_key(self, key: Any, path: StatePath, number: int) -> Node:
        if _is_key(key):
            return self._of(key, path)
        place = (f"a key of {name_of(path)} (number {number})",)
        return Opaque("data", id(key), place, _UNKNOWN.format(type(key).__name__))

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
        return [self._of(row, (*path, index)) for index, row in enumerate(rows)]

    def _table(self, rows: list[Any], path: StatePath) -> Node:
        """A column for each field. None if the rows differ in those, or one was met before."""
        kind, fields = parts.parts_of(rows[0]) or ("", {})
        ids = set() if isinstance(rows[0], tuple) else set(map(id, rows))
        are_new = not ids or (len(ids) == len(rows) and self._visited.keys().isdisjoint(ids))
        table = are_new and all(map(_is_key, fields)) and _fields_of(rows, kind, tuple(fields))
        if not table:
            return None
        for index, row in enumerate(rows if ids else ()):
            self._visit(row, (*path, index))
        columns = [
            [self._of(key, path), self._column(column, column_path(path, index))]
            for index, (key, *column) in enumerate(zip(fields, *table, strict=True))
        ]
        header = self._header(rows[0], kind, path)
        return {KIND: kind, **header, "length": len(rows), "columns": columns}

    def _visit(self, value: Any, path: StatePath) -> None:
        self._visited[id(value)] = path
        self.found[path] = value  # It also keeps the id from being used again.


def encoded(tree: Node, blobs: list[tf.Tensor] | None = None, is_trial: bool = False) -> str:
    """JSON text. Large arrays go into `blobs`, if it is given. Raises for an `Opaque`.

    With `is_trial`, the arrays are left out.
    """
    packed: dict[int, Node] = {}

    def default(node: ArrayState | Opaque) -> Node:
        if isinstance(node, Opaque):
            raise node.refusal()
        if is_trial:
            return None
        if id(node.value) not in packed:
            is_shareable = blobs is not None and isinstance(node.value, np.ndarray)
            number = {"number": len(packed)} if is_shareable else {}
            packed[id(node.value)] = {**_packed(node, blobs), **number}
        return {**packed[id(node.value)], **node.notes}

    return json.dumps(tree, default=default)


def to_json(state: Any, name: str) -> Node:
    """What a `get_state` gave, as JSON values. Raises a ValueError that names what cannot be."""
    return json.loads(encoded(Walk(state, (name,), in_get_state=True).tree))


def _packed(data: ArrayState, blobs: list[tf.Tensor] | None) -> Node:
    is_stack = isinstance(data.value, list)
    header, array = arrays.on_host(data.value[0] if is_stack else data.value)
    pieces = arrays.stacked(data.value) if is_stack else arrays.pieces_of(array)
    header[KIND] = "stack" if is_stack else "array"
    if blobs is None or (array.nbytes <= _LONGEST_IN_JSON and not is_stack):
        return {**header, "data": _as_text(b"".join(piece.tobytes() for piece in pieces))}
    first = len(blobs)
    blobs.extend(map(tf_private.tensor, pieces))
    return {**header, "blob": first, "pieces": len(blobs) - first}


def _opaque(value: object, path: StatePath, is_tracked: bool) -> Opaque:
    cause, is_iterator = _UNKNOWN.format(type(value).__name__), isinstance(value, Iterator)
    if is_tracked and (parts.is_variable(value) or parts.is_optimizer(value) or is_iterator):
        return Opaque("tracked", None, path, _MADE_LATE)
    is_tool = is_tracked or parts.is_tool_class(type(value))
    if callable(value) or isinstance(value, types.ModuleType):
        # The same function may be compiled again.
        function = getattr(value, "python_function", value) if is_tool else value
        return Opaque("compiled" if is_tool else "code", function, path, _CODE)
    is_tensor = isinstance(value, tf.Tensor | tf.RaggedTensor | tf.SparseTensor)
    if is_tool and not (is_tensor and not tf.is_symbolic_tensor(value)):
        return Opaque("tool", None, path, cause)
    if is_iterator:  # It is there to be used up.
        return Opaque("data", object(), path, cause)
    if digest := _digest(value):
        return Opaque("data", digest, path, cause)
    # One that refuses a copy is a handle, as to a database, or else hides whether it has changed.
    if hasattr(value, "close") or parts.is_pythons_own(type(value)):
        return Opaque("tool", None, path, cause)
    return Opaque("data", object(), path, cause)


def _digest(value: object) -> bytes | None:
    """Of all that a copy would hold, or None if it cannot be copied. No pickle is kept or read."""
    digest = hashlib.sha256()
    try:
        pickle.dump(value, types.SimpleNamespace(write=digest.update), pickle.HIGHEST_PROTOCOL)
    except Exception:  # Each library has its own way to refuse.
        return None
    return digest.digest()


def _is_key(key: object) -> bool:
    """Whether an equal one can be made."""
    if isinstance(key, tuple | frozenset):
        return all(map(_is_key, key))
    is_value = key is None or type(key) in parts.CODECS
    return is_value or isinstance(key, str | int | float | bytes | enum.Enum | np.generic)


def _is_many(kind: str, items: dict[Any, Any]) -> bool:
    return (
        len(items) >= MANY and kind not in WITH_ATTRIBUTES and _is_data(next(iter(items.values())))
    )


def _is_data(value: Any, depth: int = 4) -> bool:
    """Whether it is only numbers, text and arrays, in containers and plain objects."""
    if _is_key(value) or arrays.library_of(value):
        return True
    is_plain = isinstance(value, tuple | list | dict) or not parts.is_tool(value)
    if not (depth and is_plain) or hasattr(value, "get_state"):
        return False
    found = parts.parts_of(value)
    return found is not None and all(_is_data(part, depth - 1) for part in found[1].values())


def _fields_of(rows: list[Any], kind: str, keys: tuple[Any, ...]) -> list[Any] | None:
    """The values of each row, if all rows have these keys and nothing else."""
    if not keys or (kind not in WITH_ATTRIBUTES and type(rows[0]) not in (tuple, list, dict)):
        return None
    if isinstance(rows[0], tuple | list):
        return rows if set(map(len, rows)) == {len(keys)} else None
    if kind != "dict":
        has_all = tuple(getattr(rows[0], "__dict__", ())) == keys
        rows = [vars(row) if has_all else (parts.parts_of(row) or ("", {}))[1] for row in rows]
    return [row.values() for row in rows] if set(map(tuple, rows)) == {keys} else None


def _as_text(data: bytes) -> str:
    return base64.b64encode(data).decode()
