"""Looking a key up in an `info`, whichever of the usual forms that has.

That is a dict of arrays, in which the booleans "_key" may mark who gave "key", as in Gymnasium's
vectors; a named tuple of arrays, as in TF-Agents; or a dict for each row. "a/b" is "b" within "a".
"""

import reprlib
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfmetrics.core.arrays import Array, Arrays, Shape
from tfmetrics.core.nests import Nest, is_foreign_array, is_tensor, on_host
from tfmetrics.core.transitions import covers

_BOOL = np.dtype(bool)
_DEEPEST_LISTED = 6  # A dict may hold itself.


class InfoValues(NamedTuple):
    """The values of a key, and booleans of the batch shape for who gave one; None if all did."""

    values: Array
    present: Array


def find(xp: Arrays, info: Nest, key: str, shape: Shape) -> InfoValues | None:
    """What rows of the batch shape gave for `key`, if anything."""
    if type(info) is dict and type(values := info.get(key)) is np.ndarray:  # The usual case.
        mask = info.get("_" + key)
        is_mask = type(mask) is np.ndarray and mask.dtype is _BOOL and mask.shape == shape
        if (is_mask or mask is None) and values.shape == shape and values.dtype.kind in "biuf":
            return InfoValues(values, mask)
    entries = _entries(info)
    if entries is None:
        each = of_each_row(info, shape)
        return None if each is None else _stack([_value_of(x, key) for x in each.flat], shape)
    name, _, rest = (key, "", "") if key in entries else key.partition("/")
    if name not in entries:
        return None
    item, mask = entries[name], entries.get("_" + name)
    column = find(xp, item, rest, shape) if rest else _column(name, item, shape)
    if column is None or mask is None:
        return column
    mask = xp.cast(xp.asarray(mask), tf.bool)
    if mask.shape != shape:
        if not covers(shape, mask) or set(mask.shape[len(shape) :]) - {1}:
            raise ValueError(
                f"info['_{name}'] has the shape {mask.shape}, but must have the batch shape "
                f"{shape}."
            )
        mask = mask[(..., *[0] * (len(mask.shape) - len(shape)))]
    return InfoValues(column.values, mask if column.present is None else column.present & mask)


def keys_in(info: Nest, depth: int = 0) -> Iterator[str]:
    """Every key that `find` may find, with repeats."""
    if isinstance(info, list | np.ndarray) or type(info) is tuple:
        for each in np.array(info, object).flat:
            if isinstance(each, Mapping):
                yield from keys_in(each, depth)
        return
    entries = _entries(info) or {}
    for key, value in entries.items():
        if not isinstance(key, str) or (key.startswith("_") and key[1:] in entries):
            continue
        if not _holds_keys(value):
            if not _is_left_empty(value):
                yield key
        elif depth < _DEEPEST_LISTED:
            yield from (f"{key}/{inner}" for inner in keys_in(value, depth + 1))


def of_each_row(rows: Nest, shape: Shape) -> np.ndarray | None:
    """Nested lists as objects of `shape`, or None. NumPy itself would look into the items too."""
    if isinstance(rows, np.ndarray):
        return rows if rows.shape == shape else None
    items = [rows]
    for size in shape:
        if not all(_has_length(each, size) for each in items):
            return None
        items = [item for each in items for item in each]
    return np.fromiter(items, object, len(items)).reshape(shape)


def _entries(info: Nest) -> Mapping[str, Nest] | None:
    """None for what may be an info for each row."""
    if isinstance(info, Mapping):
        return info
    if hasattr(info, "_asdict"):
        return info._asdict()
    return None if isinstance(info, list | tuple | np.ndarray) else getattr(info, "__dict__", {})


def _holds_keys(value: Nest) -> bool:
    if isinstance(value, np.ndarray) and value.dtype == object:
        return any(isinstance(each, Mapping) for each in value.flat)
    return isinstance(value, Mapping) or hasattr(value, "_asdict")


def _is_left_empty(value: Nest) -> bool:
    """TF-Agents fills the fields that a policy does not emit with an empty tuple."""
    return isinstance(value, tuple) and not value


def _has_length(value: Nest, size: int) -> bool:
    if isinstance(value, list | tuple):
        return len(value) == size
    return tuple(getattr(value, "shape", ()))[:1] == (size,)


def _value_of(info: Nest, key: str) -> Nest:
    """`key` in the info of one row, or None."""
    if not isinstance(info, Mapping):
        return None
    head, _, rest = key.partition("/")
    return info[key] if key in info else _value_of(info.get(head), rest)


def _column(key: str, values: Nest, shape: Shape) -> InfoValues | None:
    if type(values) is not np.ndarray:
        if values is None or _is_left_empty(values):
            return None
        if _holds_keys(values):
            inner = ", ".join(f"{key}/{inner}" for inner in keys_in(values))
            raise ValueError(f"info[{key!r}] is nested; name one of its keys: {inner}.")
        if isinstance(values, list | tuple) and shape:
            each = of_each_row(values, shape)
            if each is None:
                raise ValueError(
                    f"info[{key!r}] is {reprlib.repr(values)}, which does not fit the batch shape "
                    f"{shape}. Pass one value for each environment."
                )
            return _stack(list(each.flat), shape)
        is_traced = is_tensor(values) and not tf.executing_eagerly()
        values = tf.convert_to_tensor(values) if is_traced else on_host(values)
    if values.shape != shape and not covers(shape, values):
        raise ValueError(
            f"info[{key!r}] has the shape {values.shape}, which does not fit the batch shape "
            f"{shape}. Pass one value for each environment."
        )
    if type(values) is np.ndarray and values.dtype.kind in "OU":
        return _stack(values.reshape(-1, *values.shape[len(shape) :]).tolist(), shape)
    return InfoValues(values, None)


def _stack(values: Sequence[Nest], shape: Shape) -> InfoValues | None:
    """A column of each row's value or None: of numbers if they make an array, else of objects."""
    present = np.array([value is not None for value in values])
    given = [on_host(x) if is_foreign_array(x) else x for x in values if x is not None]
    if not given:
        return None
    try:
        numbers = np.array(given)
    except ValueError:  # Ragged.
        numbers = None
    if numbers is None or numbers.dtype.kind not in "biuf":
        column = np.fromiter(values, object, len(values))
    else:
        column = np.zeros((len(values), *numbers.shape[1:]), numbers.dtype)
        column[present] = numbers
    return InfoValues(column.reshape(shape + column.shape[1:]), present.reshape(shape))
