"""A row for each agent, from arrays that have axes for agents after that for environments."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from tfmetrics.core.arrays import HOST, Arrays
from tfmetrics.core.info import of_each_row
from tfmetrics.core.nests import map_arrays


@dataclasses.dataclass(frozen=True)
class AgentAxes:
    """The shape of one environment's flags, without the 1s at its end."""

    shape: tuple[int, ...]

    @classmethod
    def of(cls, shape: Any) -> "AgentAxes":
        if not all(shape):
            raise ValueError(
                f"The flags need at least one agent, but their agent axes have the shape {shape}."
            )
        return cls(_without_last_ones(shape))

    @property
    def count(self) -> int:
        return math.prod(self.shape)


class AgentRows:
    """Makes `[B, agents, ...]` into `[B * agents, ...]`, and repeats `[B, ...]` for each agent.

    Args:
        flags: the shape of the flags, of which the first `rank` axes are `[B]` or `[T, B]`.
    """

    def __init__(self, xp: Arrays, agents: AgentAxes, flags: tuple[int, ...], rank: int) -> None:
        self._xp, self._agents, self._batch = xp, agents, flags[:rank]
        self._full = (*self._batch, *agents.shape)

    def numbers(self, reward: Any, *flags: Any) -> tuple[Any, ...]:
        """A nest of rewards, and flags or None."""
        given = (None if each is None else self.exactly(each) for each in flags)
        return map_arrays(self._reward, reward), *given

    def exactly(self, value: Any) -> Any:
        """An array in which axes of size 1 at the end mean nothing."""
        array = self._xp.asarray(value)
        for _ in array.shape[len(self._batch) + len(_without_last_ones(self._own_axes(array))) :]:
            array = array[..., 0]
        return self._rows(array)

    def nest(self, nest: Any) -> Any:
        return map_arrays(lambda leaf: self._rows(self._xp.asarray(leaf)), nest)

    def info(self, info: Any) -> Any:
        """A dict of arrays, or a dict for each agent or for each environment."""
        if info is None or isinstance(info, Mapping):
            return info and map_arrays(self._entry, info)
        for shape in (self._full, self._batch):
            if (each := of_each_row(info, shape)) is not None:
                return self._rows(each)
        return info

    def env_ids(self, env_ids: Any) -> Any:
        if env_ids is None:
            return None
        xp, count = self._xp, self._agents.count
        return xp.reshape(xp.asarray(env_ids)[:, None] * count + np.arange(count), [-1])

    def _own_axes(self, array: Any) -> tuple[int, ...]:
        return tuple(array.shape)[len(self._batch) :]

    def _reward(self, value: Any) -> Any:
        shape = _without_last_ones(self._own_axes(self._xp.asarray(value)))
        if shape and shape[: len(self._agents.shape)] != self._agents.shape:
            raise ValueError(
                f"reward has the shape {shape} for each environment, but terminated has "
                f"{self._agents.shape}. Pass one reward for each agent, or one for each "
                "environment."
            )
        return self.exactly(value)

    def _entry(self, value: Any) -> Any:
        if isinstance(value, list) and self._xp is HOST:
            return self._rows(np.array(value, object))
        is_array = isinstance(value, list) or hasattr(value, "shape")
        return self._rows(self._xp.asarray(value)) if is_array else value

    def _rows(self, array: Any) -> Any:
        shape, rank, count = tuple(array.shape), len(self._batch), self._agents.count
        if shape[: len(self._full)] == self._full:
            *time, num_envs = self._batch
            rows = [*(size or -1 for size in time), num_envs * count if num_envs else -1]
            return self._xp.reshape(array, [*rows, *shape[len(self._full) :]])
        return self._xp.repeat(array, count, rank - 1) if shape[:rank] == self._batch else array


def _without_last_ones(shape: Any) -> tuple[int, ...]:
    shape = tuple(shape)
    return _without_last_ones(shape[:-1]) if shape[-1:] == (1,) else shape
