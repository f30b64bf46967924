"""Whether the arrays given to a recorder fit each other."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfmetrics.core.arrays import HOST, Arrays
from tfmetrics.core.nests import map_arrays


def checked(
    xp: Arrays, reward: Any, terminated: Any, truncated: Any, alive: Any
) -> tuple[Any, Any, Any]:
    """`reward`, where episodes end, and `alive`, as arrays of `xp` like `terminated`."""
    done, shape = terminated, terminated.shape
    if truncated is not None:
        truncated = xp.flags(truncated, "truncated")
        if truncated.shape != shape and truncated.shape != ():  # One flag may stand for all.
            _check_shape("truncated", truncated.shape, shape)
        done = terminated | truncated
    if alive is not None:
        alive = xp.flags(alive, "alive")
        if alive.shape != shape:
            _check_shape("alive", alive.shape, shape)
    if (
        xp is HOST
        and type(reward) is np.ndarray
        and reward.shape == shape
        and reward.dtype.kind == "f"
    ):
        return reward, done, alive
    if type(reward) is tuple and reward and _has_fewer_axes(reward[0], shape):
        reward = list(reward)  # Rows, as `zip` gives them, and not the parts of a nest.
    return map_arrays(lambda part: _reward(xp, part, shape), reward), done, alive


def check_env_ids(env_ids: Any, shape: Any) -> None:
    """Raises unless there is an id for each of one or more rows."""
    if len(shape) != 1 or shape[0] == 0:
        raise ValueError(
            f"With env_ids, terminated must have the shape [n] with n > 0, but has {shape}."
        )
    _check_shape("env_ids", env_ids.shape, shape)


def _has_fewer_axes(value: Any, shape: Any) -> bool:
    return not isinstance(value, dict) and len(np.shape(value)) < len(shape)


def _reward(xp: Arrays, value: Any, shape: Any) -> Any:
    reward = xp.asarray(value)
    if xp is HOST and reward.dtype.kind in "OSUc":
        raise ValueError(f"reward must hold real numbers, but is {value!r}.")
    if reward.shape[: len(shape)] != shape:
        _check_shape("reward", reward.shape[: len(shape)], shape)
    return reward


def _check_shape(argument: str, shape: Any, wanted: Any) -> None:
    if not tf.TensorShape(shape).is_compatible_with(wanted):
        raise ValueError(
            f"{argument} has the shape {shape}, but terminated has {wanted}. They must match."
        )
