"""Checks on what callers pass to the reporter and the writers."""

import re

import numpy as np
import tensorflow as tf

from tfmetrics.core.nests import on_host

# A log holds one record a line, as UTF-8 text.
_UNWRITABLE = re.compile("[\0\n\r\ud800-\udfff]")

NUMBERS = float, int, bool, np.float32, np.float64, np.int32, np.int64, np.bool_


def check_name(name: str, argument: str) -> None:
    """Raises a ValueError unless `name` can be a key or a category in every log."""
    if not isinstance(name, str) or not name or _UNWRITABLE.search(name):
        raise ValueError(f"{argument} must be a non-empty string of one line, got {name!r}.")


def as_floats(values: object, argument: str) -> np.ndarray:
    """Returns numbers, or arrays of any library, as a float64 array of the same shape."""
    return _as_array(values, np.float64, f"{argument} must hold real numbers")


def as_integers(values: object, argument: str) -> np.ndarray:
    """Returns integers, or arrays of any library, as an int64 array of the same shape."""
    return _as_array(values, np.int64, f"{argument} must hold integers")


def as_index(value: object, argument: str) -> int:
    """Returns an integer scalar of any kind, 0 or more, as an int."""
    if type(value) is int and 0 <= value < 2**63:
        return value
    index = as_integers(value, argument)
    if index.ndim or index < 0:
        raise ValueError(f"{argument} must be one integer, 0 or more, got {value!r}.")
    return int(index)


def _as_array(values: object, dtype: type, requirement: str) -> np.ndarray:
    if np.ma.is_masked(values):
        raise ValueError(f"{requirement}, but some are masked. Leave those out, or fill them in.")
    try:
        array = on_host(values)
        # An empty list has no dtype of its own.
        return array.astype(dtype, casting="same_kind" if array.size else "unsafe", copy=False)
    except (NotImplementedError, TypeError, ValueError) as error:
        hint = ", not a tensor inside a tf.function" if tf.is_symbolic_tensor(values) else ""
        raise ValueError(f"{requirement}{hint}, got {values!r}.") from error
