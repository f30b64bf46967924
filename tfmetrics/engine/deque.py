"""A ring buffer in TensorFlow variables."""

import functools
import math
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfmetrics.config import configurable, within_memory_limit
from tfmetrics.core.accumulators import Edit, Offer, Parts
from tfmetrics.core.arrays import Arrays, Operation
from tfmetrics.core.statistics import Samples
from tfmetrics.core.windows import Window
from tfmetrics.engine.state import State, new_variable, write
from tfmetrics.runtime import tracing

# Eager calls take microseconds, so deques share a lock, which keeps them easy to copy.
_LOCK = threading.RLock()
_unconverted = tf.autograph.experimental.do_not_convert


@configurable
class TFDeque(tf.Module):
    """A ring buffer that keeps the most recent items in TensorFlow variables.

    It works eagerly and in graphs, and checkpoints save it. Eager calls are atomic, and may come
    from any thread. The `buffer` of a built-in metric is a `TFDeque` too.

    Args:
        max_len: How many items to keep. Together they may take up to 1 GiB.
        dtype: The dtype of the items.
        shape: The static shape of one item.
        name: The name of the `tf.Module`.
    """

    def __init__(
        self, max_len: int, dtype: tf.DType, shape: Sequence[int] = (), name: str = "TFDeque"
    ) -> None:
        super().__init__(name=tracing.module_name(name))
        dtype, item_shape = tf.as_dtype(dtype), tf.TensorShape(shape)
        if not item_shape.is_fully_defined():
            raise ValueError(f"shape must be fully known, but is {item_shape}.")
        item_bytes = math.prod(item_shape) * np.dtype(dtype.as_numpy_dtype).itemsize
        size = within_memory_limit("max_len", max_len, item_bytes)
        self._own_ring = Window(size, tuple(item_shape), dtype=dtype)
        self._items = new_variable(lambda: tf.zeros([size, *item_shape], dtype), "items")
        self._added = new_variable(np.int64(0), "added")

    @property
    def length(self) -> tf.Tensor:
        """The number of items held, an int32 scalar."""
        samples = self._samples()
        return tracing.as_tensors(samples.xp.cast(samples.count, tf.int32))

    @property
    def data(self) -> tf.Tensor:
        """The items as `[length, *shape]`, in storage order: 1, 2, 3, 4 in 3 slots is 4, 2, 3."""
        return tf.convert_to_tensor(self._samples().data(), self._item.dtype)

    @property
    def ordered(self) -> tf.Tensor:
        """The items as `[length, *shape]`, oldest first."""
        return tf.convert_to_tensor(self._samples(oldest_first=True).data(), self._item.dtype)

    @_unconverted
    def add(self, value: Any) -> tf.Operation | None:
        """Appends one item, and drops the oldest if the deque is full.

        Args:
            value: An item of shape `shape`.

        Returns:
            In a `tf.compat.v1` graph, the op to run. Otherwise None.
        """
        return self.extend(self._convert(value, self._item.shape)[tf.newaxis])

    @_unconverted
    def extend(self, value: Any, mask: Any = None) -> tf.Operation | None:
        """Appends several items. If there are more than `max_len`, the last ones are kept.

        Args:
            value: Items of shape `[n, *shape]`.
            mask: `[n]` booleans that select the items to append. None appends all.

        Returns:
            In a `tf.compat.v1` graph, the op to run. Otherwise None.
        """
        tracing.refuse_vectorized_map()
        shape = [None, *self._item.shape]
        if isinstance(value, list | tuple) and not value:
            value = tf.zeros([0, *shape[1:]], self._item.dtype)
        xp, items = tracing.arrays(), self._convert(value, shape)
        if mask is not None:
            mask = tf.convert_to_tensor(
                mask, dtype_hint=None if hasattr(mask, "dtype") else tf.bool
            )
            if mask.dtype != tf.bool or not mask.shape.is_compatible_with(items.shape[:1]):
                raise ValueError(
                    f"mask must hold one boolean for each of the {items.shape[0]} items, "
                    f"but is {mask.dtype.name} of shape {mask.shape}."
                )
            mask = xp.reshape(xp.asarray(mask), [xp.size(items)])

        def adding(xp: Arrays, content: Parts) -> list[Edit]:
            ring = self._ring
            stored = xp.reshape(xp.asarray(items), [xp.size(items), *ring.shape])
            return Window.add(ring, xp, content, Offer(stored, mask))

        return self._change(adding)

    @_unconverted
    def clear(self) -> tf.Operation | None:
        """Removes every item.

        Returns:
            In a `tf.compat.v1` graph, the op to run. Otherwise None.
        """
        return self._change(functools.partial(Window.clear, self._ring))

    def mean(self) -> tf.Tensor:
        """Averages the items. The mean of integers is rounded towards 0.

        Returns:
            A tensor of `shape` and `dtype`, which is 0 if the deque is empty.
        """
        total, count = self._reduce(Operation.SUM, 0)
        count = tf.cast(tf.maximum(count, 1), total.dtype)
        mean = tf.truncatediv(total, count) if total.dtype.is_integer else total / count
        return tf.cast(mean, self._item.dtype)

    def max(self) -> tf.Tensor:
        """Takes the elementwise maximum of the items.

        Returns:
            A tensor of `shape` and `dtype`, which is the dtype's lowest value if the deque is
            empty.
        """
        return self._extreme(Operation.MAX, self._item.dtype.min)

    def min(self) -> tf.Tensor:
        """Takes the elementwise minimum of the items.

        Returns:
            A tensor of `shape` and `dtype`, which is the dtype's highest value if the deque is
            empty.
        """
        return self._extreme(Operation.MIN, self._item.dtype.max)

    # A metric's buffer has these four of its own.

    @property
    def _ring(self) -> Window:
        return self._own_ring

    @property
    def _item(self) -> tf.TensorSpec:
        return tf.TensorSpec(self._ring.shape, self._ring.dtype)

    def _stacked(self, xp: Arrays) -> Parts:
        """The number ever added and the slots, each with a first axis for the replicas."""
        with _LOCK:
            return [xp.asarray(p)[None] for p in State(variables=[self._added, self._items]).read()]

    def _change(self, edits_of: Callable[[Arrays, Parts], list[Edit]]) -> tf.Operation | None:
        if tf.distribute.has_strategy() and tf.distribute.get_strategy().num_replicas_in_sync > 1:
            raise ValueError(
                "A TFDeque of your own cannot be shared by replicas; use EpisodeSumMetric for a "
                "window of your own quantity."
            )
        state = State(variables=[self._added, self._items])

        def change() -> None:
            write((state, edit) for edit in edits_of(tracing.arrays(), state.variables))

        with _LOCK:
            return tracing.in_order(change)

    @_unconverted
    def _samples(self, oldest_first: bool = False) -> Samples:
        xp = tracing.arrays()
        added, slots = self._stacked(xp)
        ring, item = self._ring, self._item
        if oldest_first:
            replicas = range(added.shape[0])
            slots = xp.stack([ring.oldest_first(xp, added[r], slots[r]) for r in replicas])
        return ring.merge(xp, added, slots).shown_as(item)

    @_unconverted
    def _reduce(self, operation: Operation, neutral: Any) -> tuple[tf.Tensor, tf.Tensor]:
        """The items reduced in 64 bits, since fewer would overflow or round, and their number."""
        samples = self._samples()
        xp, wide = samples.xp, tf.float64 if self._item.dtype.is_floating else tf.int64
        values = samples.padded(xp.cast(samples.values, wide), neutral)
        return tracing.as_tensors((xp.reduce(operation, values), samples.count))

    def _extreme(self, operation: Operation, limit: Any) -> tf.Tensor:
        dtype = self._item.dtype
        neutral = operation.value if dtype.is_floating else min(int(limit), tf.int64.max)
        extreme, count = self._reduce(operation, neutral)
        return tf.where(count > 0, tf.cast(extreme, dtype), tf.constant(limit, dtype))

    def _convert(self, value: Any, shape: Sequence[int | None]) -> tf.Tensor:
        dtype = self._item.dtype
        typed = isinstance(value, np.ndarray | np.generic)
        value = tf.convert_to_tensor(value, dtype_hint=None if typed else dtype)
        if value.dtype.is_floating and not dtype.is_floating:
            raise ValueError(
                f"value is {value.dtype.name}, which this {dtype.name} deque would truncate; "
                "give the deque a floating dtype."
            )
        if not value.shape.is_compatible_with(shape):
            raise ValueError(f"value must have shape {list(shape)}, but has {value.shape}.")
        if not value.shape.is_subtype_of(tf.TensorShape(shape)):
            value = tf.ensure_shape(value, shape)
        converted = tf.cast(value, dtype)
        may_wrap = tf.executing_eagerly() and dtype.is_integer and value.dtype != dtype
        if may_wrap and not np.array_equal(converted, value):
            raise ValueError(f"value does not fit in {dtype.name}; give the deque a wider dtype.")
        return converted
