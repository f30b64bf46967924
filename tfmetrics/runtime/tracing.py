"""Telling where code runs: eagerly, inside a function, under XLA or in a v1 graph."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfmetrics.core.arrays import HOST, Arrays
from tfmetrics.core.graph_arrays import GraphArrays
from tfmetrics.runtime import tf_private


def in_v1_graph() -> bool:
    """Whether ops are being built for a `tf.compat.v1.Session`."""
    return not tf.compat.v1.executing_eagerly_outside_functions()


def needs_static_shapes() -> bool:
    return tf_private.in_xla() or bool(tf.config.get_visible_devices("GPU"))


def arrays() -> Arrays:
    """The namespace for a call made here: NumPy's if it is eager, and else TensorFlow's."""
    return HOST if tf.executing_eagerly() else GraphArrays(needs_static_shapes())


def in_order(write: Callable[[], object]) -> tf.Operation | None:
    """Calls `write`. A v1 graph orders ops only inside a function, so there it returns one's op."""
    if not in_v1_graph():
        write()
        return None
    return tf.function(lambda: (write(), tf.constant(True))[1], autograph=False)().op


def as_tensors(nest: Any) -> Any:
    """A nest of arrays or tensors, as tensors."""
    if isinstance(nest, np.ndarray | np.generic):
        return tf.constant(nest)
    kinds = set(map(type, nest.values())) if type(nest) is dict else set()
    if len(kinds) == 1 and issubclass(kinds.pop(), np.number):
        # For many groups, one op is ten times faster.
        return dict(zip(nest, tf.unstack(np.array(list(nest.values()))), strict=True))
    return tf.nest.map_structure(tf.convert_to_tensor, nest)


def module_name(name: str) -> str:
    """`name` as the identifier that `tf.Module` insists on."""
    if not isinstance(name, str) or not name:
        raise ValueError(f"name must be a non-empty string, but is {name!r}.")
    return re.sub(r"^(?![A-Za-z])", "m", re.sub(r"\W", "_", name, flags=re.ASCII))


def set_untracked(module: tf.Module, name: str, value: Any) -> None:
    """Sets an attribute that checkpoints do not follow and that TensorFlow does not wrap."""
    object.__setattr__(module, name, value)
