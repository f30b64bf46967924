"""The operations of `HostArrays`, as TensorFlow ops."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfmetrics.core.arrays import Array, Operation, Selection, align
from tfmetrics.core.bit_search import BitSearch

_COMBINE = {Operation.SUM: tf.add, Operation.MAX: tf.maximum, Operation.MIN: tf.minimum}
_REDUCE = {Operation.SUM: tf.reduce_sum, Operation.MAX: tf.reduce_max, Operation.MIN: tf.reduce_min}


class GraphArrays:
    """With `static_shapes`, no shape depends on data.

    XLA compiles such shapes poorly, and a GPU has to send them to the host and wait. Indices are
    int64, since a GPU leaves int32 in host memory. Extremes look for NaN themselves, since XLA's
    and some devices' pass over it.
    """

    asarray = staticmethod(tf.convert_to_tensor)
    cast = staticmethod(tf.cast)
    cumsum = staticmethod(tf.cumsum)
    equal = staticmethod(tf.equal)
    floor = staticmethod(tf.floor)
    isnan = staticmethod(tf.math.is_nan)
    maximum = staticmethod(tf.maximum)
    minimum = staticmethod(tf.minimum)
    not_equal = staticmethod(tf.not_equal)
    reshape = staticmethod(tf.reshape)
    sqrt = staticmethod(tf.sqrt)
    stack = staticmethod(tf.stack)
    take = staticmethod(tf.gather)

    def __init__(self, static_shapes: bool) -> None:
        self._static_shapes = static_shapes
        self._selections: dict[Any, Selection] = {}

    def arange(self, size: Any) -> Array:
        return tf.range(tf.cast(size, tf.int64))

    def size(self, values: Array, axis: int = 0) -> Any:
        known = values.shape[axis]
        return tf.shape(values, tf.int64)[axis] if known is None else known

    def falses(self, size: int) -> Array:
        return tf.zeros([size], tf.bool)

    def concat(self, parts: Sequence[Array], axis: int = 0) -> Array:
        return tf.concat(parts, axis)

    def unstack(self, values: Array) -> list[Array]:
        if self._static_shapes and values.dtype == tf.int64:  # A GPU unpacks those on the host.
            return [tf.gather(values, np.int64(index)) for index in range(values.shape[0])]
        return tf.unstack(values)

    def swap_axes(self, values: Array) -> Array:
        return tf.transpose(values, [1, 0, *range(2, values.shape.rank)])

    def where(self, mask: Array, values: Array, otherwise: Any) -> Array:
        mask = align(mask, values)
        is_zero = isinstance(otherwise, int | float) and otherwise == 0
        if is_zero and values.dtype in (tf.float32, tf.float64) and not self._static_shapes:
            # This takes a quarter of the time of `tf.where`.
            return tf.math.multiply_no_nan(values, tf.cast(mask, values.dtype))
        return tf.where(mask, values, tf.convert_to_tensor(otherwise, values.dtype))

    def sort(self, values: Array) -> Array:
        return tf.sort(values, axis=0)

    def combine(self, operation: Operation, first: Array, second: Array) -> Array:
        combined = _COMBINE[operation](first, second)
        if operation is Operation.SUM:
            return combined
        return self.where(~(self.isnan(first) | self.isnan(second)), combined, np.nan)

    def reduce(self, operation: Operation, values: Array, axis: int = 0) -> Array:
        reduced = _REDUCE[operation](values, axis)
        if operation is Operation.SUM or not reduced.dtype.is_floating:
            return reduced
        return self.where(~tf.reduce_any(self.isnan(values), axis), reduced, np.nan)

    def reduce_by(self, operation: Operation, values: Array, groups: Array, size: Any) -> Array:
        values = tf.cast(values, tf.float64)
        if operation is Operation.SUM:
            return tf.math.unsorted_segment_sum(values, groups, size)
        if operation is Operation.MIN:
            return -self.reduce_by(Operation.MAX, -values, groups, size)
        highest = tf.math.unsorted_segment_max(values, groups, size)  # It starts from a finite one.
        nans = self.reduce_by(
            Operation.SUM, self.where(self.isnan(values), values, 0), groups, size
        )
        return self.where(tf.not_equal(highest, tf.float64.min), highest, operation.value) + nans

    def count(self, masks: Any) -> Array:
        masks = tf.convert_to_tensor(masks)
        # Float32 sums fastest, and counts exactly up to 2**24.
        dtype = tf.float32 if (masks.shape[1] or 2**25) <= 2**24 else tf.float64
        return tf.cast(tf.reduce_sum(tf.cast(masks, dtype), 1), tf.int64)

    def any_outside(self, limit: int, *arrays: Array) -> Array:
        if all(array.dtype == tf.int32 for array in arrays):
            # Read as unsigned, a negative number is a huge one, so one comparison finds both.
            return functools.reduce(tf.maximum, (tf.bitcast(a, tf.uint32) for a in arrays)) > limit
        numbers = tf.stack([tf.cast(array, tf.float64) for array in arrays])
        nearest = tf.floor(tf.clip_by_value(numbers, 0, limit))
        return tf.reduce_any(tf.not_equal(nearest, numbers), 0)

    def newest(self, size: Any, mask: Array | None, limit: int) -> Selection:
        if mask is None:
            total = tf.cast(size, tf.int64)
            return Selection(tf.range(tf.maximum(total - limit, 0), total), total, tf.identity)
        key = mask.ref(), limit
        if key not in self._selections:
            is_padded = self._static_shapes and mask.shape[0]
            select = self._select_padded if is_padded else self._select
            self._selections[key] = select(mask, limit)
        return self._selections[key]

    def _select(self, mask: Array, limit: int) -> Selection:
        rows = tf.reshape(tf.where(mask), [-1])
        total = tf.size(rows, tf.int64)
        if mask.shape[0] is not None and mask.shape[0] <= limit:  # Then the ranks are all of them.
            return Selection(tf.range(total), total, lambda ranks: rows)
        return self.newest(total, None, limit)._replace(rows_at=functools.partial(tf.gather, rows))

    def _select_padded(self, mask: Array, limit: int) -> Selection:
        if mask.shape[0] <= limit:  # Every row gets a rank, and those not chosen get the last ones.
            chosen = tf.cast(mask, tf.int64)
            total, before = tf.reduce_sum(chosen), tf.cumsum(chosen, exclusive=True)
            others = total + self.arange(mask.shape[0]) - before
            return Selection(tf.where(mask, before, others), total, None, mask)
        search = BitSearch(mask)
        ranks = tf.maximum(search.total - limit, 0) + self.arange(limit)
        return Selection(ranks, search.total, search.rows_at, ranks < search.total)
