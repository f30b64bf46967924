"""Values as JSON that any parser accepts."""

import argparse
import dataclasses
import json
import math
import types
from collections.abc import Mapping
from typing import TypeAlias

import numpy as np

Json: TypeAlias = "dict[str, Json] | list[Json] | str | float | None"


def strict_json(value: object, *, indent: int | None = None, ensure_ascii: bool = True) -> str:
    """Returns JSON in which NaN and the infinities are strings. The options are `json.dumps`'s."""
    plain = to_json_value(value)
    return json.dumps(plain, allow_nan=False, indent=indent, ensure_ascii=ensure_ascii)


def to_json_value(value: object) -> Json:
    """Returns a copy made of dicts, lists, strings and finite numbers; the rest becomes text."""
    return _convert(value, ())


def _convert(value: object, parents: tuple[int, ...]) -> Json:
    if isinstance(value, float):
        # json spells these NaN, Infinity and -Infinity, which are valid only as strings.
        return float(value) if math.isfinite(value) else json.dumps(value)
    if value is None or isinstance(value, str | int):
        return value
    if id(value) in parents:
        return "..."
    parents = (*parents, id(value))
    if isinstance(value, Mapping):
        return {str(key): _convert(item, parents) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_convert(item, parents) for item in value]
    if isinstance(value, set | frozenset):  # Its order differs from one process to the next.
        return sorted((_convert(item, parents) for item in value), key=repr)
    if isinstance(value, type):
        return str(value)
    if dataclasses.is_dataclass(value):
        # A field that its class keeps out of the repr may be a secret, huge or unset.
        names = [field.name for field in dataclasses.fields(value) if field.repr]
        return {name: _convert(getattr(value, name), parents) for name in names}
    if isinstance(value, argparse.Namespace | types.SimpleNamespace):
        return _convert(vars(value), parents)
    if hasattr(value, "__array__"):
        # PyTorch gives NumPy no tensor that has a gradient or is on a GPU.
        if hasattr(value, "tolist"):
            plain = value.tolist()
        else:  # NumPy cannot convert a scalar tensor of bfloat16.
            plain = np.asarray(value.numpy() if hasattr(value, "numpy") else value).tolist()
        return str(plain) if isinstance(plain, np.generic) else _convert(plain, parents)
    return str(value)
