"""Checking the arrays given to a recorder, and flattening any axes for agents into the batch."""

import math
from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from tfmetrics.core.arrays import HOST, Array, Arrays
from tfmetrics.core.info import of_each_row
from tfmetrics.core.nests import map_arrays

Shape = tuple[int, ...]  # In a graph, a size may be None.


def checked(
    xp: Arrays, reward: object, terminated: Array, truncated: object, alive: object
) -> tuple[object, Array, Array | None]:
    """`reward`, where episodes end, and `alive`, as arrays of `xp` like `terminated`."""
    done, shape = terminated, terminated.shape
    if truncated is not None:
        flags = xp.flags(truncated, "truncated")
        if flags.shape != ():  # One flag may stand for all.
            check_shape("truncated", flags.shape, shape)
        done = terminated | flags
    counts = None
    if alive is not None:
        counts = xp.flags(alive, "alive")
        check_shape("alive", counts.shape, shape)
    if type(reward) is tuple and reward and _has_fewer_axes(reward[0], shape):
        reward = list(reward)  # One for each environment, as from `zip`, and no nest.
    return map_arrays(lambda part: _reward(xp, part, shape), reward), done, counts


def check_shape(argument: str, shape: Shape, wanted: Shape) -> None:
    if shape != wanted and not tf.TensorShape(shape).is_compatible_with(wanted):
        raise ValueError(
            f"{argument} has the shape {shape}, but terminated has {wanted}. They must match."
        )


def _has_fewer_axes(value: Array, shape: Shape) -> bool:
    return not isinstance(value, dict) and len(np.shape(value)) < len(shape)


def _reward(xp: Arrays, value: object, shape: Shape) -> Array:
    reward = xp.asarray(value)
    if xp is HOST and reward.dtype.kind in "OSUc":
        raise ValueError(f"reward must hold real numbers, but is {value!r}.")
    check_shape("reward", reward.shape[: len(shape)], shape)
    return reward


def agent_axes(shape: Shape) -> Shape:
    """The shape of one environment's flags, without the 1s at its end."""
    if not all(shape):
        raise ValueError(
            f"The flags need at least one agent, but their agent axes have the shape {shape}."
        )
    return _without_last_ones(shape)


class AgentFlattener:
    """Makes `[B, agents, ...]` into `[B * agents, ...]`, and repeats `[B, ...]` for each agent.

    Args:
        batch: `[B]` or `[T, B]`.
    """

    def __init__(self, xp: Arrays, batch: Shape, agents: Shape) -> None:
        self._xp, self._batch, self._agents = xp, batch, agents
        self._full, self._num_agents = (*batch, *agents), math.prod(agents)

    def flags(self, value: object) -> Array | None:
        """For an array in which axes of size 1 at the end mean nothing."""
        if value is None:
            return None
        array = self._xp.asarray(value)
        for _ in array.shape[len(self._batch) + len(self._own_axes(array)) :]:
            array = array[..., 0]
        return self._flat(array)

    def rewards(self, nest: object) -> object:
        return map_arrays(self._reward, nest)

    def nest(self, nest: object) -> tuple:
        return map_arrays(lambda leaf: self._flat(self._xp.asarray(leaf)), nest)

    def info(self, info: object) -> object:
        """For a dict of arrays, or a dict for each agent or for each environment."""
        if info is None or isinstance(info, Mapping):
            return info and map_arrays(self._info_value, info)
        for shape in (self._full, self._batch):
            if (each := of_each_row(info, shape)) is not None:
                return self._flat(each)
        return info

    def env_ids(self, env_ids: object) -> Array | None:
        if env_ids is None:
            return None
        firsts = self._xp.asarray(env_ids)[:, None] * self._num_agents
        return self._xp.reshape(firsts + np.arange(self._num_agents), [-1])

    def _own_axes(self, array: Array) -> Shape:
        return _without_last_ones(array.shape[len(self._batch) :])

    def _reward(self, value: object) -> Array:
        shape = self._own_axes(self._xp.asarray(value))
        if shape and shape[: len(self._agents)] != self._agents:
            raise ValueError(
                f"reward has the shape {shape} for each environment, but terminated has "
                f"{self._agents}. Pass one reward for each agent, or one for each environment."
            )
        return self.flags(value)

    def _info_value(self, value: object) -> object:
        if isinstance(value, list) and self._xp is HOST:
            return self._flat(np.array(value, object))
        is_array = isinstance(value, list) or hasattr(value, "shape")
        return self._flat(self._xp.asarray(value)) if is_array else value

    def _flat(self, array: Array) -> Array:
        shape, rank, count = tuple(array.shape), len(self._batch), self._num_agents
        if shape[: len(self._full)] == self._full:
            *time, num_envs = self._batch
            batch = [*(size or -1 for size in time), num_envs * count if num_envs else -1]
            return self._xp.reshape(array, [*batch, *shape[len(self._full) :]])
        return self._xp.repeat(array, count, rank - 1) if shape[:rank] == self._batch else array


def _without_last_ones(shape: Shape) -> Shape:
    shape = tuple(shape)
    return _without_last_ones(shape[:-1]) if shape[-1:] == (1,) else shape
