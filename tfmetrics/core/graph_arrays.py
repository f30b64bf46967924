"""The operations of `HostArrays`, as TensorFlow ops."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfmetrics.core.arrays import Array, Operation, Runs, Selection, align

_COMBINE = {Operation.SUM: tf.add, Operation.MAX: tf.maximum, Operation.MIN: tf.minimum}
_REDUCE = {Operation.SUM: tf.reduce_sum, Operation.MAX: tf.reduce_max, Operation.MIN: tf.reduce_min}
_WORD = 32
_ONE = np.int64(1)


class GraphArrays:
    """With `static_shapes`, no shape depends on data.

    XLA compiles such shapes poorly, and a GPU has to send them to the host and wait. Indices are
    int64, since a GPU leaves int32 in host memory.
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
    unstack = staticmethod(tf.unstack)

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
        return _COMBINE[operation](first, tf.cast(second, first.dtype))

    def reduce(self, operation: Operation, values: Array, axis: int = 0) -> Array:
        return _REDUCE[operation](values, axis)

    def reduce_by(self, operation: Operation, values: Array, groups: Array, size: Any) -> Array:
        values = tf.cast(values, tf.float64)
        if operation is Operation.SUM:
            return tf.math.unsorted_segment_sum(values, groups, size)
        if operation is Operation.MIN:
            return -self.reduce_by(Operation.MAX, -values, groups, size)
        # TensorFlow's maximum starts from a finite number, and passes over NaN.
        highest = tf.math.unsorted_segment_max(values, groups, size)
        nans = self.reduce_by(
            Operation.SUM, self.where(self.isnan(values), values, 0), groups, size
        )
        return self.where(tf.not_equal(highest, tf.float64.min), highest, operation.value) + nans

    def count(self, masks: Any) -> Array:
        masks = tf.convert_to_tensor(masks)
        # Float32 sums fastest, and counts exactly up to 2**24.
        dtype = tf.float32 if (masks.shape[1] or 2**25) <= 2**24 else tf.float64
        return tf.cast(tf.reduce_sum(tf.cast(masks, dtype), 1), tf.float64)

    def rows_to_keep(self, mask: Array) -> None:
        return None

    def newest(self, size: Any, mask: Array | None, limit: int | None) -> Selection:
        if mask is None:
            total = tf.cast(size, tf.int64)
            rows = tf.range(0 if limit is None else tf.maximum(total - limit, 0), total)
            return Selection(rows, rows, total)
        key = mask.ref(), limit
        if key not in self._selections:
            is_padded = self._static_shapes and mask.shape[0]
            self._selections[key] = (self._select_padded if is_padded else self._select)(
                mask, limit
            )
        return self._selections[key]

    def runs(self, restarts: Array, width: int, rows: None) -> Runs:
        environments = self.arange(width)
        earlier_runs = tf.cumsum(tf.reshape(tf.cast(restarts, tf.int64), [-1, width]))
        runs = self.concat([environments, tf.reshape(earlier_runs * width + environments, [-1])])

        def fold(operation: Operation, carried: Array, amounts: Array) -> tuple[Array, Array]:
            values = self.concat([carried, tf.cast(amounts, tf.float64)])
            totals = tf.gather(self.reduce_by(operation, values, runs, self.size(runs)), runs)
            return totals[width:], tf.ensure_shape(totals[-width:], carried.shape)

        return fold

    def _select(self, mask: Array, limit: int | None) -> Selection:
        rows = tf.reshape(tf.where(mask), [-1])
        total = tf.size(rows, tf.int64)
        if limit is None or (mask.shape[0] is not None and mask.shape[0] <= limit):
            return Selection(rows, tf.range(total), total)
        return Selection(rows[-limit:], self.newest(total, None, limit).ranks, total)

    def _select_padded(self, mask: Array, limit: int | None) -> Selection:
        """Packs the mask into words, and halves its way to each row's word and then to its bit."""
        size = mask.shape[0]
        limit = size if limit is None else min(limit, size)
        bits = tf.reshape(self.concat([mask, self.falses(-size % _WORD)]), [-1, _WORD])
        words = tf.reduce_sum(tf.cast(bits, tf.int64) * [1 << bit for bit in range(_WORD)], 1)
        ones = _ones_in(words)
        total, before = tf.reduce_sum(ones), tf.cumsum(ones, exclusive=True)
        ranks = tf.maximum(total - limit, 0) + self.arange(limit)

        word, last = tf.zeros_like(ranks), words.shape[0] - 1
        for power in reversed(range(last.bit_length())):
            further = tf.minimum(word + (1 << power), last)
            word = tf.where(tf.gather(before, further) <= ranks, further, word)
        pattern, wanted = tf.gather(words, word), ranks - tf.gather(before, word)
        bit = tf.zeros_like(ranks)
        for power in reversed(range(_WORD.bit_length() - 1)):
            further = bit + (1 << power)
            below = tf.bitwise.bitwise_and(pattern, tf.bitwise.left_shift(_ONE, further) - 1)
            bit = tf.where(_ones_in(below) <= wanted, further, bit)
        return Selection(tf.minimum(word * _WORD + bit, size - 1), ranks, total, ranks < total)


def _ones_in(words: Array) -> Array:
    return tf.cast(tf.raw_ops.PopulationCount(x=words), tf.int64)
