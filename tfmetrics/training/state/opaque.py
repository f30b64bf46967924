"""What a checkpoint cannot save, and how to tell whether that has changed."""

import contextlib
import dataclasses
import functools
import hashlib
import pickle
import types
from collections.abc import Iterator, Mapping

import tensorflow as tf

from tfmetrics.runtime import tf_private
from tfmetrics.training.state import parts
from tfmetrics.training.state.tree import Opaque, StatePath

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


def opaque(
    value: object, path: StatePath, is_tracked: bool, places: Mapping[int, StatePath]
) -> Opaque:
    """The node of a value that has no parts. `places` are those of the walk's objects, by id."""
    is_iterator, is_tool = isinstance(value, Iterator), parts.is_tool_class(type(value))
    if is_tracked and (parts.is_variable(value) or parts.is_optimizer(value) or is_iterator):
        return made_late(path)
    if callable(value) or isinstance(value, types.ModuleType):
        return Opaque(
            "compiled" if is_tracked or is_tool else "code", _Code(value, places), path, _CODE
        )
    is_tensor = isinstance(value, tf.Tensor | tf.RaggedTensor | tf.SparseTensor)
    if is_tracked or (is_tool and not (is_tensor and not tf.is_symbolic_tensor(value))):
        return Opaque("tool", None, path, _UNKNOWN.format(type(value).__name__))
    if is_iterator:  # It is there to be used up.
        return unknown(value, object(), path)
    if digest := _digest(value):
        return unknown(value, digest, path)
    # One that refuses a copy is a handle, as to a database, or else hides whether it has changed.
    if hasattr(value, "close") or parts.is_pythons_own(type(value)):
        return dataclasses.replace(unknown(value, None, path), role="tool")
    return unknown(value, object(), path)


def unknown(value: object, fingerprint: object, path: StatePath) -> Opaque:
    return Opaque("data", fingerprint, path, _UNKNOWN.format(type(value).__name__))


def changed_code(path: StatePath) -> Opaque:
    return Opaque("code", object(), path, _CODE)


def made_late(path: StatePath) -> Opaque:
    """For what can be restored only if it was there at the start."""
    return Opaque("tracked", None, path, _MADE_LATE)


@dataclasses.dataclass(eq=False)
class _Code:
    """Equals code that is made of the same things, as each agent's is when a pool is shuffled."""

    value: object
    places: Mapping[int, StatePath]

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, _Code):
            return False

        def are_alike(a: object, b: object, depth: int) -> bool:
            if a is b or type(a) is not type(b) or not depth:
                return a is b
            here = self.places.get(id(tf_private.unwrapped(a)))
            there = other.places.get(id(tf_private.unwrapped(b)))
            if here or there:
                return here == there
            ours, theirs = list(_ingredients(a)), list(_ingredients(b))
            if not ours:
                return (_digest(a) or object()) == _digest(b)
            pairs = zip(ours, theirs, strict=False)
            return len(ours) == len(theirs) and all(are_alike(*pair, depth - 1) for pair in pairs)

        return are_alike(self.value, other.value, depth=8)


def _ingredients(code: object) -> Iterator[object]:
    if isinstance(code, types.MethodType):
        yield from (code.__func__, code.__self__)
    elif isinstance(code, functools.partial):
        yield from (code.func, *code.args, *code.keywords, *code.keywords.values())
    elif isinstance(code, types.FunctionType):
        yield from (
            code.__code__,
            *(code.__defaults__ or ()),
            *(code.__kwdefaults__ or {}).values(),
        )
        for cell in code.__closure__ or ():
            with contextlib.suppress(ValueError):  # It has no value yet.
                yield cell.cell_contents
    elif inner := getattr(code, "python_function", None) or getattr(code, "__wrapped__", None):
        yield inner


def _digest(value: object) -> bytes | None:
    """Of all that a copy would hold, or None if it cannot be copied. No pickle is kept or read."""
    digest = hashlib.sha256()
    try:
        pickle.dump(value, types.SimpleNamespace(write=digest.update), pickle.HIGHEST_PROTOCOL)
    except Exception:  # Each library has its own way to refuse.
        return None
    return digest.digest()
