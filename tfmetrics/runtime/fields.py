"""Taking arrays out of whatever object a caller passes as a trajectory."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfmetrics.core.arrays import Array, Arrays
from tfmetrics.trajectory import Trajectory


def fields_of(trajectory: Any, names: Sequence[str]) -> list[Any]:
    try:
        return [getattr(trajectory, name) for name in names]
    except AttributeError as error:
        raise ValueError(
            f"trajectory must have the fields {', '.join(names)}, but {error}."
        ) from None


def whole(trajectory: Any) -> Trajectory:
    """Every field, `as_arrays`."""
    return Trajectory(*map(as_arrays, fields_of(trajectory, Trajectory._fields)))


def standardised(argument: Any) -> Any:
    """Makes anything with a trajectory's fields a trajectory that causes no retracing."""
    if not all(hasattr(argument, name) for name in Trajectory._fields):
        return argument
    trajectory = whole(argument)
    is_trajectory = isinstance(argument, tuple) and hasattr(argument, "is_boundary")
    return argument._replace(**trajectory._asdict()) if is_trajectory else trajectory


def as_arrays(value: Any) -> Any:
    """A nest of tensors and NumPy arrays, with None for what no tensor can hold.

    A list of Python numbers is one array, not a nest.
    """
    if isinstance(value, np.ndarray | tf.Tensor):
        return _as_array(value)
    if isinstance(value, list) and value:
        plain = all(isinstance(leaf, int | float | np.generic) for leaf in tf.nest.flatten(value))
        if plain:
            return np.asarray(value)
    if isinstance(value, dict):
        return {key: as_arrays(item) for key, item in value.items()}
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return type(value)(*map(as_arrays, value))
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(as_arrays, value))
    return tf.nest.map_structure(_as_array, value)


def _as_array(leaf: Any) -> Any:
    if isinstance(leaf, tf.Variable):
        return tf.convert_to_tensor(leaf)
    if is_tensor(leaf):
        return leaf
    array = np.asarray(leaf)
    return None if array.dtype.kind in "OmM" else array


def is_tensor(value: Any) -> bool:
    """`tf.is_tensor`, which takes as long as two whole steps to say no to NumPy."""
    return not isinstance(value, np.ndarray | np.generic) and tf.is_tensor(value)


def as_numbers(xp: Arrays, leaf: Any, what: str) -> Array:
    """A leaf of `as_arrays` as an array of `xp`, if it holds real numbers or booleans."""
    if isinstance(leaf, np.ndarray) and leaf.dtype.kind not in "SUc":
        return xp.asarray(leaf)
    if isinstance(leaf, tf.Tensor) and not (leaf.dtype.is_complex or leaf.dtype == tf.string):
        # NumPy cannot convert a scalar tensor of bfloat16 by itself.
        is_awkward = leaf.dtype == tf.bfloat16 and tf.executing_eagerly()
        return xp.asarray(leaf.numpy() if is_awkward else leaf)
    found = "other objects" if leaf is None else f"a {type(leaf).__name__} of {leaf.dtype.name}"
    raise ValueError(f"{what} must be a dense array of real numbers, but holds {found}.")


def after(operation: tf.Operation, trajectory: Any) -> Any:
    """The trajectory as tensors whose evaluation runs `operation`, for a v1 graph."""
    if not isinstance(trajectory, tuple):
        trajectory = Trajectory(
            *(as_arrays(getattr(trajectory, f, ())) for f in Trajectory._fields)
        )
    with tf.control_dependencies([operation]):
        return tf.nest.map_structure(
            lambda leaf: () if leaf is None else tf.identity(leaf), trajectory
        )
