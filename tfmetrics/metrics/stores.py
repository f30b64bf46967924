"""What a metric remembers on one replica, and the rule that merges several replicas' memories.

A store's `state` is a tuple of variables that all start at zero. Stacked along a new first axis,
the states of replicas or of actors are what `merge` reads and what a checkpoint holds.
"""

import math
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
import tensorflow as tf

from tfmetrics import graph
from tfmetrics.deque import TFDeque, check_capacity
from tfmetrics.samples import Moments, Samples
from tfmetrics.selection import Selection


class Store(Protocol):
    @property
    def state(self) -> tuple[tf.Variable, ...]:
        """The variables."""

    def reset(self) -> None:
        """Forgets everything."""

    def merge(self, *stacked: tf.Tensor) -> Any:
        """One view of several stores like this one."""

    def refit(self, replicas: int, *stacked: np.ndarray) -> Sequence[np.ndarray]:
        """Saved states, laid out anew for this many stores like this one."""


class _Sums(tf.Module):
    """A store whose states merge into a single state of the same shape."""

    def __init__(self, *variables: tf.Variable) -> None:
        super().__init__()
        self.state = variables

    def reset(self) -> None:
        for variable in self.state:
            variable.assign(tf.zeros_like(variable))

    def refit(self, replicas: int, *stacked: np.ndarray) -> Sequence[np.ndarray]:
        padding = replicas - 1
        merged = [np.asarray(part) for part in self._combine(*map(tf.constant, stacked))]
        return [np.stack([part] + [np.zeros_like(part)] * padding) for part in merged]

    def _combine(self, *stacked: tf.Tensor) -> Sequence[tf.Tensor]:
        return [tf.reduce_sum(part, axis=0) for part in stacked]


class Tally(_Sums):
    """Counts, which merge by adding."""

    def add(self, *amounts: tf.Tensor) -> None:
        for variable, amount in zip(self.state, amounts, strict=True):
            variable.assign_add(tf.cast(amount, variable.dtype), read_value=False)

    def merge(self, *stacked: tf.Tensor) -> Sequence[tf.Tensor]:
        return self._combine(*stacked)


class History(_Sums):
    """The moments of every value added, each of the given shape, in constant memory."""

    def __init__(self, shape: Sequence[int]) -> None:
        super().__init__(
            graph.zero_variable([], tf.int64, "size"),
            graph.zero_variable([4, *shape], tf.float64, "sums"),
        )

    def record(self, values: tf.Tensor, selection: Selection) -> None:
        """Adds the float64 `values` of the selected rows."""
        valid = selection.valid
        new = Samples(values, tf.ones_like(selection.rows, tf.bool) if valid is None else valid)
        moments = new.moments()
        size, sums = self.state
        combined = self.merge(tf.stack([size, moments.size]), tf.stack([sums, moments.sums]))
        size.assign(combined.size)
        sums.assign(combined.sums)

    def merge(self, *stacked: tf.Tensor) -> Moments:
        return Moments.combine(*stacked)

    def _combine(self, *stacked: tf.Tensor) -> Sequence[tf.Tensor]:
        moments = self.merge(*stacked)
        return moments.size, moments.sums


class Window(TFDeque):
    """The newest `size` float64 values of the given shape. Windows merge into their union."""

    def __init__(self, size: int, shape: Sequence[int]) -> None:
        size = check_capacity("buffer_size", size, shape, tf.float64)
        super().__init__(size, tf.float64, shape, name="Window")

    @property
    def state(self) -> tuple[tf.Variable, ...]:
        return self._added, self._items

    def record(self, values: tf.Tensor, selection: Selection) -> None:
        """Adds the float64 `values` of the selected rows."""
        self._write(values, selection)

    def reset(self) -> None:
        self._added.assign(0)

    def take_items_from(self, other: "Window") -> None:
        """Gives an empty window another's item shape. A `reset` traced earlier still works."""
        self._items = other._items

    def merge(self, *stacked: tf.Tensor) -> Samples:
        added, items = stacked
        valid = self._slots() < added[:, tf.newaxis]
        size = math.prod(items.shape[:2])
        return Samples(tf.reshape(items, [size, *items.shape[2:]]), tf.reshape(valid, [size]))

    def refit(self, replicas: int, *stacked: np.ndarray) -> Sequence[np.ndarray]:
        """Deals the saved items out in turn, and drops the oldest if they do not all fit."""
        saved_added, saved_items = stacked
        saved_size = saved_items.shape[1]
        ages = (saved_added[:, np.newaxis] - 1 - np.arange(saved_size)) % saved_size
        valid = ages < saved_added[:, np.newaxis]
        oldest_first = saved_items[valid][np.argsort(-ages[valid], kind="stable")]
        kept = oldest_first[-replicas * self._max_len :]

        added = np.zeros(replicas, np.int64)
        items = np.zeros([replicas, *self._items.shape])
        for replica in range(replicas):
            share = kept[replica::replicas]
            added[replica] = len(share)
            items[replica, : len(share)] = share
        return added, items
