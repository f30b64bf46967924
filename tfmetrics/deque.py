"""A ring buffer in TensorFlow variables."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfmetrics import graph
from tfmetrics.config import configurable, positive_int
from tfmetrics.samples import Samples, statistic
from tfmetrics.selection import Selection, select, select_all

MEMORY_LIMIT = 2**30


def check_capacity(argument: str, capacity: Any, shape: Sequence[int], dtype: tf.DType) -> int:
    """`capacity` as an int, if a buffer of that many items is within `MEMORY_LIMIT` bytes."""
    capacity = positive_int(argument, capacity)
    most = MEMORY_LIMIT // max(1, math.prod(shape) * np.dtype(dtype.as_numpy_dtype).itemsize)
    if capacity > most:
        raise ValueError(
            f"{argument}={capacity} is past the memory limit of 1 GiB for one buffer; "
            f"use at most {most}."
        )
    return capacity


@configurable
class TFDeque(tf.Module):
    """Holds the newest `max_len` items, each of the given `dtype` and `shape`.

    In a v1 graph, `add`, `extend` and `clear` return the op to run.
    """

    def __init__(
        self, max_len: int, dtype: tf.DType, shape: Sequence[int] = (), name: str = "TFDeque"
    ) -> None:
        super().__init__(name=graph.module_name(name))
        dtype, item_shape = tf.as_dtype(dtype), tf.TensorShape(shape)
        if not item_shape.is_fully_defined():
            raise ValueError(f"shape must be fully known, but is {item_shape}.")
        self._max_len = check_capacity("max_len", max_len, item_shape, dtype)
        self._items = graph.zero_variable([self._max_len, *item_shape], dtype, "items")
        self._added = graph.zero_variable([], tf.int64, "added")
        self._functions = graph.Functions()

    @property
    def length(self) -> tf.Tensor:
        """The number of items held, an int32 scalar."""
        return self._read("length", lambda: tf.cast(self._length(), tf.int32))

    @property
    def data(self) -> tf.Tensor:
        """The items, `[length, *shape]`, in storage order: 1, 2, 3, 4 in three slots is 4, 2, 3."""
        return self._read("data", lambda: self._samples(self._items.value()).data())

    @property
    def ordered(self) -> tf.Tensor:
        """The items, `[length, *shape]`, oldest first."""

        def rotated() -> tf.Tensor:
            slots = (self._added - self._length() + self._slots()) % self._max_len
            return self._samples(tf.gather(self._items, slots)).data()

        return self._read("ordered", rotated)

    @tf.autograph.experimental.do_not_convert
    def add(self, value: Any) -> tf.Operation | None:
        """Appends one item of shape `shape`, dropping the oldest if the buffer is full."""
        return self.extend(self._convert(value, self._items.shape[1:])[tf.newaxis])

    @tf.autograph.experimental.do_not_convert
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
        arguments = [self._convert(value, shape)]
        specs = [tf.TensorSpec(shape, self._items.dtype)]
        if mask is not None:
            mask = tf.convert_to_tensor(
                mask, dtype_hint=None if hasattr(mask, "dtype") else tf.bool
            )
            if mask.dtype != tf.bool or not mask.shape.is_compatible_with(arguments[0].shape[:1]):
                raise ValueError(
                    f"mask must hold one boolean for each of the {arguments[0].shape[0]} items, "
                    f"but is {mask.dtype.name} of shape {mask.shape}."
                )
            arguments.append(mask)
            specs.append(tf.TensorSpec([None], tf.bool))
        key = ("extend", mask is None)
        return self._functions.run_for_effect(key, self._extend, arguments, lambda: specs)

    @tf.autograph.experimental.do_not_convert
    def clear(self) -> tf.Operation | None:
        """Drops every item."""
        return self._functions.run_for_effect("clear", lambda: self._added.assign(0))

    def mean(self) -> tf.Tensor:
        """The mean over items, of shape `shape`: truncated for integers, 0 when empty."""
        return self._statistic("mean")

    def max(self) -> tf.Tensor:
        """The maximum over items, of shape `shape`: the dtype's lowest value when empty."""
        return self._statistic("max")

    def min(self) -> tf.Tensor:
        """The minimum over items, of shape `shape`: the dtype's highest value when empty."""
        return self._statistic("min")

    def _extend(self, items: tf.Tensor, mask: tf.Tensor | None = None) -> None:
        count = tf.shape(items)[0] if items.shape[0] is None else items.shape[0]
        if mask is None:
            selection = select_all(count, self._max_len)
        else:
            selection = select(tf.reshape(mask, [count]), self._max_len)
        self._write(tf.gather(items, selection.rows), selection)

    def _write(self, items: tf.Tensor, selection: Selection) -> None:
        """Stores the selected items. At most `max_len` are, so no slot is written twice."""

        slots = (self._added + selection.ranks) % self._max_len
        if selection.valid is not None:
            items = graph.where(selection.valid, items, tf.gather(self._items, slots))
        self._items.scatter_update(tf.IndexedSlices(items, slots))
        self._added.assign_add(selection.total, read_value=False)

    @tf.autograph.experimental.do_not_convert
    def _read(self, key: str, function: Any) -> tf.Tensor:
        return self._functions.run(key, function)

    def _statistic(self, name: str) -> tf.Tensor:
        dtype = self._items.dtype
        # Sums in a narrow dtype would overflow or round.
        wide = tf.float64 if dtype.is_floating else tf.int64
        return self._read(
            name, lambda: statistic(self._samples(tf.cast(self._items, wide)), name, dtype)
        )

    def _length(self) -> tf.Tensor:
        return tf.minimum(self._added, self._max_len)

    def _slots(self) -> tf.Tensor:
        return tf.range(self._max_len, dtype=tf.int64)

    def _samples(self, items: tf.Tensor) -> Samples:
        return Samples(items, self._slots() < self._added)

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
