"""The tree that stands for the user's state, and its JSON.

None, flags, numbers, text, lists and dicts with text keys stand for themselves. Any other node is a
dict whose `__kind__` says what it is. These names are in users' checkpoints, and cannot change.

| Kind | Is | Entries |
|---|---|---|
| array, stack | an array, or a list of equally shaped ones | `dtype`, `shape`, `data` or `blob` |
| bytes, enum, value | bytes, an enum's member, or a date or the like | `data`, `name`, `of` |
| list, tuple, dict, set, deque, ... | a container; `most` is a deque's `maxlen` | `items` |
| objects | a NumPy array of objects | `items` |
| instance, record | an object; a record is a dataclass or a namespace | `class`, `items` |
| object | one that gives its own state, as by `get_state` | `state` |
| method | a method of a saved object | `owner`, `name` |
| same as | an object that the walk has met before | `name` |
| elsewhere | one that is in the checkpoint of `newest_only` | |
| changes | only some parts of a dict or an object | `of`, `items`, `new`, `gone` |
| unsaved | nothing: the program's value holds, or TensorFlow restores it | |
| module | `changes` of a module, in format 3 | `parts` |

`items` are `[key, node]` pairs. A long container has `rows` in their place, which may be `columns`.
Until `encoded` writes the tree, an array is an `ArrayState`, and what cannot be saved is an
`Opaque`. So is the entry `needs` of an object that a restore can fill but cannot make.
"""

import base64
import dataclasses
import json
import weakref
from typing import Any, Literal, TypeAlias

import numpy as np
import tensorflow as tf

from tfmetrics.runtime import tf_private
from tfmetrics.training.state import arrays

Entries = dict[str, Any]  # A dict in a tree. Its kind says what the entries are.
Node: TypeAlias = "float | str | list[Node] | Entries | ArrayState | Opaque | None"
StatePath = tuple[object, ...]  # A name, and then keys, indices and attributes.

KIND = "__kind__"
UNSAVED = {KIND: "unsaved"}
ATOMS = frozenset({type(None), bool, int, float, str})
WITH_ATTRIBUTES = "namedtuple", "record", "instance", "module"

_LONGEST_IN_JSON = 1024  # Bytes. A tensor for each of many small arrays would be slow.


class Attribute(str):
    """A step of a path that follows a dot."""


def name_of(path: StatePath) -> str:
    steps = (f".{step}" if isinstance(step, Attribute) else f"[{step!r}]" for step in path[1:])
    return "".join([str(path[0]), *steps])


def path_key(kind: str, key: object) -> object:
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

    value: object
    form: str
    identity: weakref.ref[arrays.Array] | None = None
    notes: Entries = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class Opaque:
    """What the walk cannot take apart. It is refused once its fingerprint has changed.

    Attributes:
        role: "tracked" if TensorFlow saves it, "code" or "data". A "tool" may come and change, and
            a "compiled" function may come, since the program makes those again when it needs them.
        fingerprint: equal for as long as the value has not changed.
    """

    role: Literal["tracked", "code", "data", "tool", "compiled", "absent", "together"]
    fingerprint: object = dataclasses.field(repr=False)
    path: StatePath = dataclasses.field(compare=False, repr=False)
    cause: str = dataclasses.field(compare=False, repr=False)

    def refusal(self) -> ValueError:
        return ValueError(f"{name_of(self.path)} cannot be saved: {self.cause}")


def kind_of(node: Node) -> str:
    if isinstance(node, dict):
        return node.get(KIND, "dict")
    return "list" if isinstance(node, list) else "leaf"


def header_of(node: Node) -> Entries:
    """Its kind and entries. One that stands for itself has only a kind."""
    return node if isinstance(node, dict) and KIND in node else {KIND: kind_of(node)}


def items_in(node: Node) -> list[tuple[Node, Node]] | None:
    """The `(key, part)` of a container or an object; None for any other node."""
    if isinstance(node, list):
        return list(enumerate(node))
    if not isinstance(node, dict):
        return None
    if KIND not in node:
        return list(node.items())
    return list(node["parts"].items()) if node[KIND] == "module" else node.get("items")


def encoded(tree: Node, blobs: list[tf.Tensor] | None = None, is_trial: bool = False) -> str:
    """JSON text. Large arrays go into `blobs`, if it is given. Raises for an `Opaque`.

    With `is_trial`, the arrays are left out.
    """
    done: dict[int, Entries] = {}

    def default(node: ArrayState | Opaque) -> Node:
        if isinstance(node, Opaque):
            raise node.refusal()
        if is_trial:
            return None
        if id(node.value) not in done:
            is_shareable = blobs is not None and isinstance(node.value, np.ndarray)
            number = {"number": len(done)} if is_shareable else {}
            done[id(node.value)] = {**packed(node, blobs), **number}
        return {**done[id(node.value)], **node.notes}

    return json.dumps(tree, default=default)


def packed(data: ArrayState, blobs: list[tf.Tensor] | None) -> Entries:
    """The node of an array, whose bytes are in it or else are added to `blobs`."""
    rows = data.value if isinstance(data.value, list) else None
    header, array = arrays.on_host(rows[0] if rows else data.value)
    pieces = arrays.stacked(rows) if rows else arrays.pieces_of(array)
    header[KIND] = "stack" if rows else "array"
    if blobs is None or (array.nbytes <= _LONGEST_IN_JSON and not rows):
        return {**header, "data": as_text(b"".join(piece.tobytes() for piece in pieces))}
    first = len(blobs)
    blobs.extend(map(tf_private.tensor, pieces))
    return {**header, "blob": first, "pieces": len(blobs) - first}


def as_text(data: bytes) -> str:
    return base64.b64encode(data).decode()
