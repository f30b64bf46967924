"""Walking nests of arrays, and bringing any library's arrays to NumPy."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

Nest = Any  # An array, or dicts, tuples and lists of nests.

DENSE = np.ndarray, tf.Tensor


def map_arrays(function: Callable[[Nest], Nest], nest: Nest) -> Nest:
    """Maps over dicts and tuples. A list is an array here, and no nest."""
    if type(nest) is np.ndarray:
        return function(nest)
    if isinstance(nest, tuple):
        items = [map_arrays(function, item) for item in nest]
        return type(nest)(*items) if hasattr(nest, "_fields") else tuple(items)
    if isinstance(nest, Mapping):
        return {key: map_arrays(function, item) for key, item in nest.items()}
    return function(nest)


def leaves(nest: Nest) -> list[Any]:
    """The arrays that `map_arrays` would map."""
    found: list[Any] = []
    map_arrays(found.append, nest)
    return found


def with_paths(nest: Nest, path: str = "") -> Iterator[tuple[str, Any]]:
    """The leaves in `tf.nest` order, each with a path such as "arm/0"."""
    if type(nest) is not np.ndarray and isinstance(nest, Mapping | list | tuple):
        for key in sorted(nest) if isinstance(nest, Mapping) else range(len(nest)):
            yield from with_paths(nest[key], f"{path}/{key}" if path else str(key))
    else:
        yield path, nest


def is_tensor(value: object) -> bool:
    """`tf.is_tensor`, which takes as long as a whole step to say no to NumPy."""
    return not isinstance(value, np.ndarray | np.generic) and tf.is_tensor(value)


def is_foreign_array(value: object) -> bool:
    """Whether `value` is an array of a library other than NumPy."""
    return not isinstance(value, np.ndarray) and (hasattr(value, "__dlpack__") or is_tensor(value))


def refuse_masked(value: object) -> None:
    """Converting a masked array would give the numbers beneath its mask."""
    if np.ma.is_masked(value):
        raise ValueError("An array has masked elements, which hold no number. Fill or drop them.")


def on_host(value: Any) -> np.ndarray:
    """An array of NumPy, TensorFlow, JAX or PyTorch, a number, or a list of those, for NumPy."""
    if type(value) is np.ndarray:
        return value
    if isinstance(value, tf.Tensor):
        try:
            return np.asarray(value)
        except (TypeError, ValueError):  # NumPy cannot convert a scalar of bfloat16 by itself.
            return np.asarray(value.numpy())
    refuse_masked(value)
    if isinstance(value, list | tuple):
        return np.asarray([x if type(x) in (bool, int, float) else on_host(x) for x in value])
    if hasattr(value, "detach"):  # PyTorch converts only CPU tensors that need no gradient.
        value = value.detach().cpu()
        is_narrow = value.is_floating_point() and value.element_size() < 4
        return (value.float() if is_narrow else value).numpy()
    return np.asarray(value.numpy() if isinstance(value, tf.Variable) else value)


def as_arrays(nest: Nest) -> Nest:
    """A nest of tensors and NumPy arrays, with None for what no tensor can hold.

    A list of Python numbers is one array, and any other list a nest.
    """
    return map_arrays(_as_array, nest)


def _as_array(leaf: Nest) -> Nest:
    if isinstance(leaf, tf.Variable):
        return tf.convert_to_tensor(leaf)
    if is_tensor(leaf):
        return leaf
    if isinstance(leaf, list):
        if not (leaf and all(isinstance(x, int | float | np.generic) for _, x in with_paths(leaf))):
            return [as_arrays(item) for item in leaf]
    elif type(leaf) is not np.ndarray and tf.nest.is_nested(leaf):
        return tf.nest.map_structure(_as_array, leaf)
    array = on_host(leaf)
    return None if array.dtype.kind in "OmM" else array
