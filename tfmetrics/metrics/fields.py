"""Taking the fields that metrics read out of whatever object a caller passes."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfmetrics.trajectory import Trajectory

ALL_FIELDS = Trajectory._fields
STEP_TYPES = ("step_type", "next_step_type")

_EMPTY = Trajectory(*[()] * len(ALL_FIELDS))
DENSE = (np.ndarray, tf.Tensor)


class Fields:
    """Some fields of a trajectory, as a flat list of arrays and tensors.

    Attributes:
        names: those of the fields.
        leaves: the arrays and tensors, `step_type` first.
        nesting: equal for two `Fields` of the same names whose leaves are nested alike.
    """

    def __init__(self, trajectory: Any, names: Sequence[str]) -> None:
        try:
            values = [getattr(trajectory, name) for name in names]
        except AttributeError as error:
            raise ValueError(
                f"trajectory must have the fields {', '.join(names)}, but {error}."
            ) from None
        self.names = names
        self.nesting: Hashable = None
        self.leaves: list[Any] = values
        self._values = values
        if not all(isinstance(value, DENSE) for value in values):
            self._values = [as_arrays(value) for value in values]
            self.leaves = [leaf for leaf in tf.nest.flatten(self._values) if leaf is not None]
            self.nesting = repr(tf.nest.map_structure(lambda leaf: leaf is None, self._values))

    def rebuild(self, leaves: Sequence[Any]) -> Trajectory:
        """A trajectory with these leaves in place of ours, and `()` for the fields left out."""
        supply = iter(leaves)
        values = tf.nest.map_structure(
            lambda leaf: None if leaf is None else next(supply), self._values
        )
        return _EMPTY.replace(**dict(zip(self.names, values, strict=True)))


def as_arrays(value: Any) -> Any:
    """A nest with arrays for its Python numbers, and None for what no tensor can hold.

    A list of Python numbers is one array, not a nest.
    """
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
    if tf.is_tensor(leaf):
        return leaf
    array = np.asarray(leaf)
    return None if array.dtype == object else array
