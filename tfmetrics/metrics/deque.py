"""A ring buffer in TensorFlow variables."""

import math
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfmetrics.config import configurable, within_memory_limit
from tfmetrics.core.accumulators import Edit, Offer, Window
from tfmetrics.core.arrays import Array, Arrays, Operation
from tfmetrics.runtime import tracing
from tfmetrics.runtime.state import State, new_variable

# Eager calls take microseconds, so deques share a lock, which keeps them easy to copy.
_LOCK = threading.RLock()
_unconverted = tf.autograph.experimental.do_not_convert


@configurable
class TFDeque(tf.Module):
    """Holds the newest `max_len` items, each of the given `dtype` and `shape`.

    In a v1 graph, `add`, `extend` and `clear` return the op to run.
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
        self._window = Window(size, tuple(item_shape), dtype=dtype)
        self._items = new_variable(lambda: tf.zeros([size, *item_shape], dtype), "items")
        self._added = new_variable(np.int64(0), "added")

    @property
    def length(self) -> tf.Tensor:
        """The number of items held, an int32 scalar."""
        xp = tracing.arrays()
        return tf.cast(xp.minimum(self._state()[0], self._window.size), tf.int32)

    @property
    def data(self) -> tf.Tensor:
        """The items, `[length, *shape]`, in storage order: 1, 2, 3, 4 in three slots is 4, 2, 3."""
        _, _, items, valid = self._read()
        return tf.convert_to_tensor(items[valid], self._window.dtype)

    @property
    def ordered(self) -> tf.Tensor:
        """The items, `[length, *shape]`, oldest first."""
        (xp, added, items, valid), size = self._read(), self._window.size
        slots = (xp.maximum(added, size) + xp.arange(size)) % size
        return tf.convert_to_tensor(xp.take(items, slots)[valid], self._window.dtype)

    @_unconverted
    def add(self, value: Any) -> tf.Operation | None:
        """Appends one item of shape `shape`, dropping the oldest if the buffer is full."""
        return self.extend(self._convert(value, self._items.shape[1:])[tf.newaxis])

    @_unconverted
    def extend(self, value: Any, mask: Any = None) -> tf.Operation | None:
        """Appends the items `value`, `[n, *shape]`, or those where the `[n]` `mask` is true.

        `n` may exceed the capacity.
        """
        if tf.distribute.has_strategy() and tf.distribute.get_strategy().num_replicas_in_sync > 1:
            raise ValueError(
                "A TFDeque on its own cannot be shared by replicas; "
                "use EpisodeSumMetric for a window of your own quantity."
            )
        shape = [None, *self._items.shape[1:]]
        if isinstance(value, list | tuple) and not value:
            value = tf.zeros([0, *shape[1:]], self._items.dtype)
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
        offer = Offer(xp.asarray(items), mask)
        return self._write(lambda state: self._window.add(tracing.arrays(), state, offer))

    @_unconverted
    def clear(self) -> tf.Operation | None:
        """Drops every item."""
        return self._write(lambda state: self._window.clear())

    def mean(self) -> tf.Tensor:
        """The mean over items, of shape `shape`: truncated for integers, 0 when empty."""
        total, count = self._reduce(Operation.SUM, 0)
        count = tf.cast(tf.maximum(count, 1), total.dtype)
        mean = tf.truncatediv(total, count) if total.dtype.is_integer else total / count
        return tf.cast(mean, self._window.dtype)

    def max(self) -> tf.Tensor:
        """The maximum over items, of shape `shape`: the dtype's lowest value when empty."""
        return self._extreme(Operation.MAX, self._window.dtype.min)

    def min(self) -> tf.Tensor:
        """The minimum over items, of shape `shape`: the dtype's highest value when empty."""
        return self._extreme(Operation.MIN, self._window.dtype.max)

    def _state(self) -> State:
        return State(variables=[self._added, self._items])

    def _write(self, edits_of: Any) -> tf.Operation | None:
        def write() -> None:
            state = self._state()
            edits: list[Edit] = edits_of(state)
            for edit in [*map(state.repeatable, edits)] if tf.executing_eagerly() else edits:
                state.apply(edit)

        with _LOCK:
            return tracing.in_order(write)

    @_unconverted
    def _read(self) -> tuple[Arrays, Array, Array, Array]:
        """The namespace, the number ever added, the slots, and which of those hold an item."""
        with _LOCK:
            xp = tracing.arrays()
            added, items = map(xp.asarray, self._state())
        return xp, added, items, xp.arange(self._window.size) < added

    @_unconverted
    def _reduce(self, operation: Operation, neutral: Any) -> tuple[tf.Tensor, tf.Tensor]:
        """The items reduced in 64 bits, since fewer would overflow or round, and their number."""
        xp, added, items, valid = self._read()
        wide = tf.float64 if self._window.dtype.is_floating else tf.int64
        values = xp.where(valid, xp.cast(items, wide), neutral)
        return tracing.as_tensors(
            (xp.reduce(operation, values), xp.minimum(added, self._window.size))
        )

    def _extreme(self, operation: Operation, limit: Any) -> tf.Tensor:
        dtype = self._window.dtype
        neutral = operation.value if dtype.is_floating else min(int(limit), tf.int64.max)
        extreme, count = self._reduce(operation, neutral)
        return tf.where(count > 0, tf.cast(extreme, dtype), tf.constant(limit, dtype))

    def _convert(self, value: Any, shape: Sequence[int | None]) -> tf.Tensor:
        dtype = self._items.dtype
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
