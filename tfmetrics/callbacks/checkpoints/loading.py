"""Putting back the state that a `Capture` took. It makes only arrays and plain containers."""

import base64
import enum
from collections.abc import Callable
from typing import Any

import numpy as np

from tfmetrics.callbacks.checkpoints import arrays, containers
from tfmetrics.callbacks.checkpoints.capture import KIND
from tfmetrics.callbacks.checkpoints.stateful import stateful
from tfmetrics.runtime.tf_private import attributes_of, is_module

Blob = Callable[[int], np.ndarray]  # Reads one, so that memory need not hold them all twice.

_ABSENT = object()


def from_json(saved: Any, model: Any, name: str) -> Any:
    """Undoes `to_json`. `model` is a state whose containers show the classes to use."""
    return _load(saved, model, name, [].__getitem__, in_place=False)


def restore(value: Any, saved: Any, blob: Blob, name: str) -> None:
    """Puts what a `Capture` held back into `value`. Raises a ValueError if it has no place."""
    if _load(saved, value, name, blob, in_place=True) is not value:
        raise ValueError(f"{name} cannot be changed; make it a dict")


def _load(saved: Any, present: Any, name: str, blob: Blob, in_place: bool) -> Any:
    """The value to replace `present`. With `in_place`, `present` itself, updated if possible."""
    if isinstance(saved, list):
        return _load_container(saved, "list", present, name, blob, in_place)
    if not isinstance(saved, dict):
        is_same = type(present) is type(saved) or isinstance(present, enum.Enum)
        return present if is_same and present == saved else saved
    kind = saved.get(KIND, "dict")
    if kind == "bytes":
        return base64.b64decode(saved["data"])
    if kind == "array":
        return _load_array(saved, present, blob)
    if kind not in ("unsaved", "module", "object"):
        return _load_container(saved, kind, present, name, blob, in_place)
    if kind == "object" and (found := stateful(present)):
        state = _load(saved["state"], found.state, name, blob, in_place=False)
        try:
            found.set_state(state)
        except ValueError as error:
            raise ValueError(f"{name} refused its state: {error}") from error
    elif kind == "module" and is_module(present):
        for key, part in saved["parts"].items():
            attribute = attributes_of(present).get(key, _ABSENT)
            if (loaded := _load(part, attribute, f"{name}.{key}", blob, True)) is not attribute:
                setattr(present, key, loaded)
    elif kind != "unsaved" or present is _ABSENT:
        raise ValueError(f"{name} was saved, and must exist when the run begins")
    return present


def _load_array(saved: dict[str, Any], present: Any, blob: Blob) -> Any:
    data = blob(saved["blob"]) if "blob" in saved else base64.b64decode(saved["data"])
    array = arrays.unpack(saved, data, present)
    is_writable = isinstance(present, np.ndarray) and present.flags.writeable
    if saved.get("in_place") and is_writable and present.shape == array.shape:
        present[...] = array
        return present
    return array


def _load_container(
    saved: Any, kind: str, present: Any, name: str, blob: Blob, in_place: bool
) -> Any:
    if isinstance(saved, list):
        items = dict(enumerate(saved))
    elif KIND in saved:
        items = {_load(key, _ABSENT, name, blob, False): part for key, part in saved["items"]}
    else:
        items = saved
    present_kind, old = containers.parts_of(present) or (None, {})
    parts = {
        key: _load(
            part, old.get(key, _ABSENT), containers.part_name(name, kind, key), blob, in_place
        )
        for key, part in items.items()
    }
    if present_kind != kind:
        return containers.new(kind, parts, saved["most"] if kind == "deque" else None)
    if in_place and parts.keys() == old.keys() and all(parts[key] is old[key] for key in old):
        return present
    return containers.refilled(present, kind, parts, in_place)
