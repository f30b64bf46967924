"""The operations of `HostArrays`, as TensorFlow ops."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfmetrics.core.arrays import Array, Operation, Size, align
from tfmetrics.core.rules import LAST

_COMBINE = {Operation.SUM: tf.add, Operation.MAX: tf.maximum, Operation.MIN: tf.minimum}
_REDUCE = {Operation.SUM: tf.reduce_sum, Operation.MAX: tf.reduce_max, Operation.MIN: tf.reduce_min}

_FEW_ROWS = 256


class ChosenRows(NamedTuple):
    """The newest of the rows that a mask chose.

    Attributes:
        ranks: int64 `[k]`, distinct: how many chosen rows come before each.
        total: int64 scalar, how many rows the mask chose, dropped ones included.
        take: gives those rows of `[n, ...]` values that have some int64 `[k]` ranks.
        valid: `[k]` booleans where `ranks` is padded to a static shape, else None.
        rows: all the chosen rows, unless shapes are static.
        has_all: whether `ranks` are known to be 0, 1 and so on, up to `total`.
    """

    ranks: tf.Tensor
    total: tf.Tensor
    take: Callable[[tf.Tensor, tf.Tensor], tf.Tensor]
    valid: tf.Tensor | None = None
    rows: tf.Tensor | None = None
    has_all: bool = False


class GraphArrays:
    """With `static_shapes`, no shape depends on data.

    XLA compiles such shapes poorly, and a GPU has to send them to the host and wait. Indices are
    int64, since a GPU leaves int32 in host memory. Extremes look for NaN themselves, since XLA's
    and some devices' pass over it.
    """

    asarray = staticmethod(tf.convert_to_tensor)
    cast = copy = staticmethod(tf.cast)
    cumsum = staticmethod(tf.cumsum)
    divide_no_nan = staticmethod(tf.math.divide_no_nan)
    equal = staticmethod(tf.equal)
    floor = staticmethod(tf.floor)
    isfinite = staticmethod(tf.math.is_finite)
    maximum = staticmethod(tf.maximum)
    minimum = staticmethod(tf.minimum)
    repeat: Callable[..., Array] = staticmethod(tf.repeat)
    reshape = staticmethod(tf.reshape)
    sqrt = staticmethod(tf.sqrt)
    stack = staticmethod(tf.stack)
    take = staticmethod(tf.gather)
    zeros_like = staticmethod(tf.zeros_like)

    def __init__(self, static_shapes: bool, is_xla: bool = False) -> None:
        self._static_shapes, self.is_xla = static_shapes, is_xla
        self._selections: dict[tuple[object, int], ChosenRows] = {}

    def arange(self, size: Size) -> Array:
        return tf.range(tf.cast(size, tf.int64))

    def size(self, values: Array, axis: int = 0) -> Size:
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

    def isnan(self, values: Array) -> Array:
        return tf.not_equal(values, values)  # XLA takes 6 ms to compile each `tf.math.is_nan`.

    def not_equal(self, values: Array, number: float) -> Array:
        return tf.cast(values, tf.bool) if number == 0 else tf.not_equal(values, number)

    def flags(self, value: Array, argument: str) -> Array:
        return tf.cast(value, tf.bool)  # No value is checked: any other than 0 is true.

    def as_step_type(self, flags: Array) -> Array:
        return tf.cast(flags, tf.int32)

    def places(self, env_ids: Array, num_envs: int) -> Array:
        places = tf.range(1, tf.size(env_ids) + 1)
        return tf.tensor_scatter_nd_max(tf.zeros(num_envs, tf.int32), env_ids[:, None], places)

    def swap_axes(self, values: Array) -> Array:
        return tf.transpose(values, [1, 0, *range(2, values.shape.rank)])

    def where(self, mask: Array, values: Array, otherwise: Array) -> Array:
        mask = align(mask, values)
        is_zero = isinstance(otherwise, int | float) and otherwise == 0
        if is_zero and values.dtype in (tf.float32, tf.float64) and not self._static_shapes:
            # This takes half the time of `tf.where`.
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
        if operation is Operation.MIN and values.dtype == tf.int64:  # A GPU lacks that kernel.
            return -1 - tf.reduce_max(-1 - values, axis)
        reduced = _REDUCE[operation](values, axis)
        if operation is Operation.SUM or not (self._static_shapes and reduced.dtype.is_floating):
            return reduced
        return self.where(~tf.reduce_any(self.isnan(values), axis), reduced, np.nan)

    def reduce_by(self, operation: Operation, values: Array, groups: Array, size: Size) -> Array:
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

    def is_wide(self, mask: tf.Tensor) -> bool:
        """Whether an op on so many rows takes longer than it takes to start one."""
        return (mask.shape[0] or 0) > _FEW_ROWS

    def count(self, masks: Sequence[tf.Tensor]) -> tf.Tensor:
        """Int64: the number of true values in each of several `[n]` masks."""
        # Float32 sums many the fastest, and counts exactly up to 2**24.
        dtype = tf.float32 if self.is_wide(masks[0]) and masks[0].shape[0] <= 2**24 else tf.int64
        return tf.cast(tf.reduce_sum(tf.cast(tf.stack(masks), dtype), 1), tf.int64)

    def step_types(self, *given: tf.Tensor) -> tuple[tf.Tensor, ...]:
        """The arrays in a dtype that can be compared, and where any of them is no step type."""
        if all(array.dtype == tf.int32 for array in given):
            # Read as unsigned, a negative number is a huge one, so one comparison finds both.
            return *given, tf.maximum(*(tf.bitcast(array, tf.uint32) for array in given)) > LAST
        numbers = [tf.cast(array, tf.float64) for array in given]
        nearest = tf.floor(tf.clip_by_value(numbers, 0, LAST))
        return *numbers, tf.reduce_any(tf.not_equal(nearest, numbers), 0)

    def with_rows(self, mask: tf.Tensor, use: Callable[[tf.Tensor, tf.Tensor], object]) -> None:
        """Calls `use` with int64 rows that include the mask's, and booleans for which those are.

        Usually few are chosen, and XLA is slow to sort or scatter many.
        """
        size = mask.shape[0]

        def use_all() -> None:
            use(self.arange(size), mask)

        if not (self._static_shapes and size):
            rows = self.newest(mask, 2**62).rows
            use(rows, tf.ones_like(rows, tf.bool))
        elif self.is_xla and self.is_wide(mask):
            search, ranks = BitSearch(mask), self.arange(max(_FEW_ROWS // 2, size // 32))
            rows, valid = search.rows_at(ranks), ranks < search.total
            tf.cond(search.total <= ranks.shape[0], lambda: use(rows, valid), use_all)
        else:
            use_all()

    def either(
        self, is_needed: tf.Tensor, general: Callable[[], Array], usual: Callable[[], Array]
    ) -> Array:
        """What `general` gives, from the cheaper `usual` if it can. A GPU would wait to branch."""
        if self._static_shapes and not self.is_xla:
            return general()
        return tf.cond(is_needed, general, usual)

    def run_if(self, is_needed: tf.Tensor, update: Callable[[], object]) -> None:
        """Skips an update that is rarely needed, and otherwise changes nothing."""
        self.either(is_needed, self.as_one_op(lambda: update() and None), lambda: None)

    def as_one_op(self, branch: Callable[[], Array]) -> Callable[[], Array]:
        """For a branch that is rarely taken, since a graph visits each op that it does not run."""
        if self._static_shapes:
            return branch
        traced = tf.function(branch, autograph=False, experimental_attributes={"_noinline": True})
        return traced.get_concrete_function()

    def last(self, size: Size, limit: int) -> ChosenRows:
        """The last `limit` of `size` rows."""
        total = tf.cast(size, tf.int64)
        first = tf.maximum(total - limit, 0)
        if isinstance(size, int) or not self.is_xla:
            return ChosenRows(tf.range(first, total), total, tf.gather)
        ranks = first + self.arange(limit)
        return ChosenRows(ranks, total, tf.gather, ranks < total)  # XLA clamps what it gathers.

    def newest(self, mask: tf.Tensor, limit: int) -> ChosenRows:
        """The last `limit` of the rows in an `[n]` mask."""
        key = mask.ref(), limit
        if key not in self._selections:
            is_padded = self._static_shapes and mask.shape[0]
            select = self._select_padded if is_padded else self._select
            self._selections[key] = select(mask, limit)
        return self._selections[key]

    def _select(self, mask: tf.Tensor, limit: int) -> ChosenRows:
        found = tf.where(mask)
        rows, total = tf.reshape(found, [-1]), tf.size(found, tf.int64)
        if mask.shape[0] is not None and mask.shape[0] <= limit:

            def take_all(values: tf.Tensor, ranks: tf.Tensor) -> tf.Tensor:
                return tf.gather_nd(values, found)

            return ChosenRows(tf.range(total), total, take_all, rows=rows, has_all=True)
        take = _taking(functools.partial(tf.gather, rows))
        return self.last(total, limit)._replace(take=take, rows=rows)

    def _select_padded(self, mask: tf.Tensor, limit: int) -> ChosenRows:
        if mask.shape[0] <= limit:  # Every row gets a rank, and those not chosen get the last ones.
            chosen = tf.cast(mask, tf.int64)
            total, before = tf.reduce_sum(chosen), tf.cumsum(chosen, exclusive=True)
            others = total + self.arange(mask.shape[0]) - before
            return ChosenRows(tf.where(mask, before, others), total, lambda values, _: values, mask)
        search = BitSearch(mask)
        ranks = tf.maximum(search.total - limit, 0) + self.arange(limit)
        return ChosenRows(ranks, search.total, _taking(search.rows_at), ranks < search.total)


def _taking(rows_at: Callable[[tf.Tensor], tf.Tensor]) -> Callable[..., tf.Tensor]:
    return lambda values, ranks: tf.gather(values, rows_at(ranks))


_WORD = 32
_BITS = np.array([1 << bit for bit in range(_WORD)], np.int64)
_BRANCHES = 16


class BitSearch:
    """Packs a static `[n]` mask into words, and narrows down to a row's word and then to its bit.

    Each stage ends in a short sum, which XLA stores. It would otherwise repeat the whole search
    for everything that uses the rows.

    Attributes:
        total: int64 scalar, the number of true rows.
    """

    def __init__(self, mask: tf.Tensor) -> None:
        self._size = mask.shape[0]
        bits = tf.reshape(tf.concat([mask, tf.zeros(-self._size % _WORD, bool)], 0), [-1, _WORD])
        self._words = tf.reduce_sum(tf.cast(bits, tf.int64) * _BITS, 1)
        ones = _ones_in(self._words)
        self.total, self._before = tf.reduce_sum(ones), tf.cumsum(ones, exclusive=True)

    def rows_at(self, ranks: tf.Tensor) -> tf.Tensor:
        """Int64 `[k]`: the true rows that have these numbers of others before them, or any row."""
        num_words, strides = self._words.shape[0], [1]
        while strides[0] * _BRANCHES < num_words:
            strides.insert(0, strides[0] * _BRANCHES)
        padding = tf.fill([strides[0] * _BRANCHES - num_words], np.int64(tf.int64.max))
        before, word = tf.concat([self._before, padding], 0), tf.zeros_like(ranks)
        for stride in strides:
            starts = tf.gather(tf.reshape(before[::stride], [-1, _BRANCHES]), word)
            word = word * _BRANCHES + _how_many(starts <= ranks[:, None]) - 1

        pattern, wanted = tf.gather(self._words, word), ranks - tf.gather(before, word)
        bit = tf.zeros_like(ranks)
        for further in (np.arange(8, _WORD, 8), np.arange(1, 8)):
            below = tf.bitwise.left_shift(np.int64(1), bit[:, None] + further) - 1
            bit += further[0] * _how_many(_ones_in(pattern[:, None] & below) <= wanted[:, None])
        return tf.minimum(word * _WORD + bit, self._size - 1)


def _how_many(flags: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(tf.cast(flags, tf.int64), 1)


def _ones_in(words: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.raw_ops.PopulationCount(x=words), tf.int64)
