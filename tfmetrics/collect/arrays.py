"""What a recorder needs of arrays beyond the core's operations, on the host and in a graph."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfmetrics.core.arrays import Array, Arrays, HostArrays
from tfmetrics.core.graph_arrays import GraphArrays
from tfmetrics.core.nests import is_foreign_array, is_tensor, map_arrays, on_host

_BOOL = np.dtype(bool)


def without_foreign_arrays(nest: Any) -> Any:
    """`nest` with NumPy's arrays and scalars in place of other libraries'."""
    return map_arrays(_as_numpy, nest)


def numpy_action(action: Any, only_of_tensorflow: bool = False) -> Any:
    """As `without_foreign_arrays`, but it looks into lists too, and keeps the types of nests."""
    if type(action) is np.ndarray:
        return action
    is_foreign = is_tensor if only_of_tensorflow else is_foreign_array
    return tf.nest.map_structure(lambda leaf: _as_numpy(leaf, is_foreign), action)


def _as_numpy(leaf: Any, is_foreign: Callable[[Any], bool] = is_foreign_array) -> Any:
    return on_host(leaf)[()] if is_foreign(leaf) else leaf


class _Host(HostArrays):
    def flags(self, value: Any, argument: str) -> Array:
        array = value if type(value) is np.ndarray else on_host(value)
        if array.dtype is _BOOL:
            return array
        flags = np.asarray(array == 1)
        if not np.all(flags | (array == 0)):
            raise ValueError(f"{argument} must hold booleans, or 0 and 1, but is {value!r}.")
        return flags

    def copy(self, values: Array, dtype: type) -> Array:
        return np.array(values, dtype)

    def repeat(self, values: Array, times: int, axis: int) -> Array:
        return np.repeat(values, times, axis)

    def places(self, env_ids: Array, num_envs: int) -> Array:
        """`[num_envs]`: the place of each environment in `env_ids`, from 1, or else 0."""
        places = np.zeros(num_envs, np.intp)
        if env_ids.dtype.kind in "iu" and env_ids.min() >= 0 and env_ids.max() < num_envs:
            places[env_ids] = np.arange(1, env_ids.size + 1)
        if np.count_nonzero(places) != env_ids.size:
            raise ValueError(
                f"env_ids must be distinct integers from 0 to {num_envs - 1}, but is {env_ids}."
            )
        return places


class _Graph(GraphArrays):
    """No value is checked: any flag other than 0 is true."""

    copy, repeat = staticmethod(tf.cast), staticmethod(tf.repeat)

    def flags(self, value: Any, argument: str) -> Array:
        return tf.cast(value, tf.bool)

    def as_step_type(self, flags: Array) -> Array:
        return tf.cast(flags, tf.int32)

    def places(self, env_ids: Array, num_envs: int) -> Array:
        places = tf.range(1, tf.size(env_ids) + 1)
        return tf.tensor_scatter_nd_max(tf.zeros(num_envs, tf.int32), env_ids[:, None], places)


HOST, GRAPH = _Host(), _Graph(static_shapes=True)


def arrays_for(value: Any) -> Arrays:
    """`GRAPH` where state has to live in variables: while tracing, and in one of many replicas."""
    if not tf.executing_eagerly():
        return GRAPH
    replica = None if type(value) is np.ndarray else tf.distribute.get_replica_context()
    return GRAPH if replica and replica.num_replicas_in_sync > 1 else HOST
