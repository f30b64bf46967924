"""Holding eager steps in host memory, so that many of them cost one call into TensorFlow."""

import operator
from typing import Any

import numpy as np

from tfmetrics import graph
from tfmetrics.metrics.fields import DENSE, Fields
from tfmetrics.metrics.rollouts import chunk_length

_MOST_BYTES = 2**24


class Stage:
    """Room for a rollout of steps shaped like `example`.

    Attributes:
        example: fields that say how the leaves nest.
        capacity: the number of steps that fit.
        length: the number of steps held.
    """

    def __init__(self, example: Fields) -> None:
        self.example = example
        self.length = 0
        arrays = [np.asarray(leaf) for leaf in example.leaves]
        step_bytes = sum(array.nbytes for array in arrays)
        self.capacity = min(chunk_length(arrays[0].size), _MOST_BYTES // max(1, step_bytes))
        self._slots = [
            (np.empty((self.capacity, *a.shape), a.dtype), a.shape, a.dtype) for a in arrays
        ]
        self._get_fields = operator.attrgetter(*example.names)
        self._checks_devices = graph.has_gpu()

    @classmethod
    def like(cls, step: Fields) -> "Stage | None":
        """A stage for further steps like this one, if they can be staged."""
        fits = all(map(_is_on_host, step.leaves)) and len(step.leaves[0].shape) <= 1
        return cls(step) if fits else None

    def add(self, trajectory: Any) -> bool:
        """Copies the step in, and says whether it did: it must be like the example, and fit.

        This is all that most eager steps cost, so it is written for speed.
        """
        leaves = self._leaves_of(trajectory)
        row = self.length
        if leaves is None or row == self.capacity:
            return False
        for leaf, (buffer, shape, dtype) in zip(leaves, self._slots, strict=True):
            if type(leaf) is not np.ndarray:
                if not isinstance(leaf, DENSE) or (self._checks_devices and not _is_on_host(leaf)):
                    return False
                leaf = np.asarray(leaf)
            if leaf.shape != shape or leaf.dtype != dtype:
                return False
            buffer[row] = leaf
        self.length = row + 1
        return True

    def rollout(self) -> list[np.ndarray]:
        """The leaves of the steps held, time-major."""
        return [buffer[: self.length] for buffer, _, _ in self._slots]

    def _leaves_of(self, trajectory: Any) -> Any:
        if self.example.nesting is not None:
            fields = Fields(trajectory, self.example.names)
            return fields.leaves if fields.nesting == self.example.nesting else None
        try:
            return self._get_fields(trajectory)
        except AttributeError:
            return None


def _is_on_host(leaf: Any) -> bool:
    """Staging anything else would mean a copy from an accelerator at every step."""
    return isinstance(leaf, np.ndarray) or ":CPU:" in getattr(leaf, "device", "")
