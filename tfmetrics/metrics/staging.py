"""Holding eager steps in host memory, so that many of them cost one call into TensorFlow."""

from collections.abc import Hashable

import numpy as np

from tfmetrics.metrics.episodes import longest_chunk
from tfmetrics.metrics.fields import Fields

_MOST_BYTES = 2**24


class Stage:
    """Room for a rollout of steps shaped like `example`.

    Attributes:
        example: fields that say how the leaves nest.
        length: the number of steps held.
    """

    def __init__(self, example: Fields, arrays: list[np.ndarray]) -> None:
        self.example = example
        self.length = 0
        self._signature = _signature(example, arrays)
        step_bytes = sum(array.nbytes for array in arrays)
        self._capacity = min(longest_chunk(arrays[0].size), _MOST_BYTES // max(1, step_bytes))
        self._buffers = [np.empty((self._capacity, *a.shape), a.dtype) for a in arrays]

    @classmethod
    def like(cls, step: Fields) -> "Stage | None":
        """A stage for further steps like this one, if they can be staged."""
        arrays = _on_host(step)
        return None if arrays is None or arrays[0].ndim > 1 else cls(step, arrays)

    @property
    def is_full(self) -> bool:
        return self.length == self._capacity

    def add(self, step: Fields) -> bool:
        """Copies the step in, and says whether it did: it must be like the example, and fit."""
        arrays = _on_host(step)
        if arrays is None or self.is_full or _signature(step, arrays) != self._signature:
            return False
        for buffer, array in zip(self._buffers, arrays, strict=True):
            buffer[self.length] = array
        self.length += 1
        return True

    def rollout(self) -> list[np.ndarray]:
        """The leaves of the steps held, time-major."""
        return [buffer[: self.length] for buffer in self._buffers]


def _on_host(step: Fields) -> list[np.ndarray] | None:
    """The leaves as arrays, unless that would mean a copy from an accelerator."""
    arrays = []
    for leaf in step.leaves:
        if not isinstance(leaf, np.ndarray):
            if ":CPU:" not in getattr(leaf, "device", ""):
                return None
            leaf = np.asarray(leaf)
        arrays.append(leaf)
    return arrays


def _signature(step: Fields, arrays: list[np.ndarray]) -> Hashable:
    return step.nesting, tuple((array.shape, array.dtype) for array in arrays)
