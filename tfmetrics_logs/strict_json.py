"""Values as JSON that any parser accepts."""

import argparse
import dataclasses
import json
import math
import types
from collections.abc import Mapping
from typing import Any

import numpy as np


def strict_json(value: Any, **layout: Any) -> str:
    """Returns JSON in which NaN and the infinities are strings. `layout` goes to `json.dumps`."""
    return json.dumps(to_json_value(value), allow_nan=False, **layout)


def to_json_value(value: Any) -> Any:
    """Returns a copy made of dicts, lists, strings and finite numbers; the rest becomes text."""
    if isinstance(value, float):
        # json spells these NaN, Infinity and -Infinity, which are valid only as strings.
        return float(value) if math.isfinite(value) else json.dumps(value)
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, Mapping):
        return {str(key): to_json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_json_value(item) for item in value]
    if isinstance(value, type):
        return str(value)
    if dataclasses.is_dataclass(value):
        fields = dataclasses.fields(value)
        return {field.name: to_json_value(getattr(value, field.name)) for field in fields}
    if isinstance(value, argparse.Namespace | types.SimpleNamespace):
        return to_json_value(vars(value))
    if hasattr(value, "__array__"):
        # PyTorch gives NumPy no tensor that has a gradient or is on a GPU.
        plain = (value if hasattr(value, "tolist") else np.asarray(value)).tolist()
        return str(plain) if isinstance(plain, np.generic) else to_json_value(plain)
    return str(value)
