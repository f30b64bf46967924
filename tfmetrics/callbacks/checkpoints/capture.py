"""The state that TensorFlow's checkpoints leave out, as JSON and arrays of bytes.

JSON's own values are stored as they are. Any other is a dict whose `__kind__` says what it is.
"""

import base64
import enum
import weakref
from typing import Any

import numpy as np
import tensorflow as tf

from tfmetrics.callbacks.checkpoints import arrays, containers
from tfmetrics.callbacks.checkpoints.stateful import stateful
from tfmetrics.runtime.tf_private import attributes_of, is_module, is_trackable

KIND = "__kind__"
_UNSAVED = {KIND: "unsaved"}  # TensorFlow saves it, or it is a module's setting.
_LONGEST_IN_JSON = 1024  # Bytes. A tensor for each of a million small arrays would be slow.
_REMEDY = (
    "A checkpoint can hold what TensorFlow tracks, NumPy and JAX arrays, numbers and text, dicts "
    "and lists of those, and environments with normalisers. Give any other object the methods "
    "get_state() and set_state(state), or leave it out."
)


class _Place(enum.Enum):
    TRACKABLES = enum.auto()  # All must be saved, and is restored where it is.
    MODULE = enum.auto()  # Likewise, but what cannot be saved is taken for a setting.
    STATE = enum.auto()  # What a `get_state` gave. All must be saved, and is restored as a copy.


def to_json(state: Any, name: str) -> Any:
    """What a `get_state` gave, as JSON values. Raises if a part cannot be saved."""
    return Capture(state, name, place=_Place.STATE).json


class Capture:
    """The state in `value` at one moment. Raises a ValueError that names what cannot be saved.

    Args:
        start: a capture of the same value, from before the run.

    Attributes:
        blobs: the bytes of the large arrays. They may share the arrays' memory.
        forms: by name, the shape and dtype of each array, and the keys of each container.
        holds_state: whether `json` has anything to restore.
    """

    def __init__(
        self,
        value: Any,
        name: str,
        start: "Capture | None" = None,
        place: _Place = _Place.TRACKABLES,
    ) -> None:
        self.blobs: list[np.ndarray] = []
        self.forms: dict[str, str] = {}
        self.arrays: dict[str, weakref.ref[np.ndarray]] = {}
        self.numbers: dict[str, float] = {}
        self._start, self._has_blobs = start, place is not _Place.STATE
        self._visited: set[int] = set()
        self._num_found = 0
        self.json = self._of(value, name, place)
        self.holds_state = self._num_found > 0

    def _of(self, value: Any, name: str, place: _Place) -> Any:
        if arrays.is_array(value) or _is_saved_tensor(value, place):
            return self._of_array(value, name, place)
        if value is None or isinstance(value, str | int | float | bytes):
            is_state = place is _Place.TRACKABLES or self._has_changed(value, name, place)
            self._num_found += is_state and value is not None
            return {KIND: "bytes", "data": _as_text(value)} if isinstance(value, bytes) else value
        if place is not _Place.STATE and is_module(value):
            return self._of_object(value, name) or self._of_module(value, name)
        container = containers.parts_of(value)
        if place is not _Place.STATE and is_trackable(value) and container is None:
            return _UNSAVED
        if place is not _Place.STATE and (saved := self._of_object(value, name)):
            return saved
        if container is not None and id(value) not in self._visited:
            return self._of_container(value, *container, name, place)
        if place is _Place.MODULE:
            return _UNSAVED
        cause = "it holds itself" if container else f"it is of the class {type(value).__name__}"
        raise _refusal(name, cause)

    def _has_changed(self, value: Any, name: str, place: _Place) -> bool:
        """A module's number is a setting until the run changes it, as it does a counter."""
        if place is not _Place.MODULE or type(value) not in (int, float):
            return False
        self.numbers[name] = value
        return self._start is not None and self._start.numbers.get(name, value) != value

    def _of_array(self, value: Any, name: str, place: _Place) -> dict[str, Any]:
        try:
            header, data = arrays.pack(value)
        except TypeError as error:
            raise _refusal(name, error) from error
        self._num_found += 1
        if place is not _Place.STATE:
            self.forms[name] = f"{value.dtype} of shape {tuple(value.shape)}"
        if place is not _Place.STATE and isinstance(value, np.ndarray):
            # A program that has never replaced an array may hold it elsewhere too.
            self.arrays[name] = weakref.ref(value)
            first = self._start.arrays.get(name) if self._start else None
            header["in_place"] = first is not None and first() is value
        if self._has_blobs and data.size > _LONGEST_IN_JSON:
            self.blobs.append(data)
            return {KIND: "array", **header, "blob": len(self.blobs) - 1}
        return {KIND: "array", **header, "data": _as_text(data.tobytes())}

    def _of_object(self, value: Any, name: str) -> dict[str, Any] | None:
        try:
            found = stateful(value)
        except TypeError as error:  # Its `get_state` wants arguments.
            raise _refusal(name, error) from error
        if found is None:
            return None
        self._num_found += 1
        self.forms[name] = "an object with a state"
        state = self._of(found.state, f"{name}.get_state()", _Place.STATE)
        return {KIND: "object", "state": state}

    def _of_module(self, module: Any, name: str) -> dict[str, Any]:
        if id(module) in self._visited:
            return _UNSAVED
        self._visited.add(id(module))
        parts = {}
        for key, attribute in sorted(attributes_of(module).items()):
            num_found, num_forms = self._num_found, len(self.forms)
            part = self._of(attribute, f"{name}.{key}", _Place.MODULE)
            if self._num_found > num_found:
                parts[key] = part
            while key not in parts and len(self.forms) > num_forms:  # Settings may change.
                self.forms.popitem()
        self.forms[name] = f"a module with arrays or state in {list(parts)}"
        return {KIND: "module", "parts": parts} if parts else _UNSAVED

    def _of_container(
        self, value: Any, kind: str, parts: dict[Any, Any], name: str, place: _Place
    ) -> Any:
        num_found = self._num_found
        self._visited.add(id(value))
        saved = {
            k: self._of(v, containers.part_name(name, kind, k), place) for k, v in parts.items()
        }
        self._visited.remove(id(value))
        if place is not _Place.STATE:
            is_sequence = kind in ("list", "tuple", "deque")
            keys = f"{len(parts)} items" if is_sequence else ", ".join(sorted(map(repr, parts)))
            self.forms[name] = f"a container of {keys or 'nothing'}"
        if kind == "list":
            return list(saved.values())
        if kind == "dict" and all(type(key) is str and key != KIND for key in saved):
            return saved
        is_setting = self._num_found == num_found and place is _Place.MODULE
        if is_setting and any(map(is_trackable, saved)):  # Keras 2 has dicts keyed by layer.
            return _UNSAVED
        key_place = place if is_setting else _Place.STATE
        items = [
            [self._of(key, f"a key of {name} (number {index})", key_place), part]
            for index, (key, part) in enumerate(saved.items(), 1)
        ]
        return {KIND: kind, "items": items, "most": value.maxlen if kind == "deque" else None}


def _is_saved_tensor(value: Any, place: _Place) -> bool:
    """A module's tensors are its constants, and TensorFlow restores variables where they are."""
    if isinstance(value, tf.Variable):
        return place is _Place.STATE
    return isinstance(value, tf.Tensor) and place is not _Place.MODULE


def _as_text(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _refusal(name: str, cause: object) -> ValueError:
    return ValueError(f"{name} cannot be saved: {cause}. {_REMEDY}")
