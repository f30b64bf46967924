"""A ring buffer in TensorFlow variables."""

import contextlib
import math
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
import tensorflow as tf

from tfmetrics.config import configurable, within_memory_limit
from tfmetrics.core.accumulators import Edit, Parts
from tfmetrics.core.arrays import HOST, Array, Arrays, Operation
from tfmetrics.core.nests import refuse_masked
from tfmetrics.core.statistics import Samples
from tfmetrics.core.windows import SLOTS, GroupRing, Window
from tfmetrics.engine import reads
from tfmetrics.engine.checkpoint import begin_restore, state_saver
from tfmetrics.engine.handles import BuiltinHandle
from tfmetrics.engine.state import State, write
from tfmetrics.runtime import tracing
from tfmetrics.runtime.distribute import Replicas
from tfmetrics.runtime.tf_private import VARIABLE_KEY, Checkpointed, Saver, Tensors

# Eager calls take microseconds, so deques share a lock, which keeps them easy to copy.
_LOCK = threading.RLock()
_unconverted = tf.autograph.experimental.do_not_convert


class _OwnStorage:
    """The ring of a deque that belongs to no metric.

    Attributes:
        item: how users see an item, which the ring may hold in a wider dtype.
        states: one for each local replica.
        savers: its children in a checkpoint.
    """

    def __init__(self, size: int, item: tf.TensorSpec) -> None:
        dtype = tf.int64 if item.dtype == tf.int32 else item.dtype  # A GPU has no int32 variable.
        self.ring, self.item = Window(size, tuple(item.shape), dtype=dtype), item
        with tf.init_scope():
            added = tf.Variable(np.int64(0), False, name="added")
            items = tf.Variable(lambda: tf.zeros([size, *item.shape], dtype), False, name="items")
        self.variables, self.replicas = [added, items], Replicas(None)
        self.savers = {"_added": added, "_items": items}
        if dtype != item.dtype:
            self.savers["_items"] = Saver(self._save, self._restore)

    @property
    def states(self) -> list[State]:
        return [State(variables=self.variables)]

    def holding(self, to_change: bool) -> contextlib.AbstractContextManager[object]:
        is_shared = tf.distribute.get_strategy().num_replicas_in_sync > 1
        if to_change and is_shared:
            raise ValueError(
                "A TFDeque of your own cannot be shared by replicas; use EpisodeMetric or "
                "StepMetric for a window of your own quantity."
            )
        return _LOCK

    def has_fault(self) -> Array:
        return False

    def begin_restore(self) -> None:
        pass

    def _save(self) -> Tensors:
        return {VARIABLE_KEY: tf.cast(self.variables[SLOTS], self.item.dtype)}

    def _restore(self, tensors: Tensors) -> tf.Variable:
        return self.variables[SLOTS].assign(tf.cast(tensors[VARIABLE_KEY], self.ring.dtype))


class _MetricStorage:
    """That of a metric's window or of one group's, which may lie in a table with others."""

    variables = ()

    def __init__(self, handle: BuiltinHandle, group: int | None) -> None:
        self._handle, self._group, self.replicas = handle, group, handle.replicas
        self.savers = {"state": state_saver(handle)}

    @property
    def ring(self) -> Window:
        store = self._handle.state.store
        assert isinstance(store, Window)
        if self._group is None:
            return store
        return GroupRing(
            store.size, store.shape, may_hold_unknown=True, index=self._group, of=store.groups
        )

    @property
    def item(self) -> tf.TensorSpec:
        return self._handle.state.spec.item_spec()

    @property
    def states(self) -> list[State]:
        return self._handle.state.states

    @contextlib.contextmanager
    def holding(self, to_change: bool) -> Iterator[None]:
        group, metric = self._handle.group, self._handle.state
        with group.changing() if to_change else reads.checked(group):
            if to_change or not tf.executing_eagerly():
                group.adopt(metric, metric.spec.with_fixed_shapes())
            yield

    def has_fault(self) -> Array:
        return self._handle.state.spec.can_mislead and self._handle.group.audit.has_fault()

    def begin_restore(self) -> None:
        begin_restore(self._handle)


@configurable
class TFDeque(Checkpointed):
    """A ring buffer that keeps the most recent items in TensorFlow variables.

    It works eagerly and in graphs, and checkpoints save it. Eager calls are atomic, and may come
    from any thread. A built-in metric keeps its window in one, which is its `buffer`.

    Args:
        max_len: How many items to keep. Together they may take up to 1 GiB.
        dtype: The dtype of the items.
        shape: The static shape of one item.
        name: The name of the `tf.Module`.
    """

    def __init__(
        self, max_len: int, dtype: tf.DType, shape: Sequence[int] = (), name: str = "TFDeque"
    ) -> None:
        dtype, item_shape = tf.as_dtype(dtype), tf.TensorShape(shape)
        if not item_shape.is_fully_defined():
            raise ValueError(f"shape must be fully known, but is {item_shape}.")
        item_bytes = math.prod(item_shape) * np.dtype(dtype.as_numpy_dtype).itemsize
        size = within_memory_limit("max_len", max_len, item_bytes)
        self._open(_OwnStorage(size, tf.TensorSpec(item_shape, dtype)), name)

    def _open(self, storage: _OwnStorage | _MetricStorage, name: str) -> None:
        super().__init__(name=tracing.module_name(name))
        self._storage = storage
        tracing.set_untracked(self, "_variables", storage.variables)

    @property
    def length(self) -> tf.Tensor:
        """The number of items held, an int32 scalar."""
        samples = self._samples()
        return tracing.as_tensors(samples.xp.cast(samples.count, tf.int32))

    @property
    def data(self) -> tf.Tensor:
        """The items as `[length, *shape]`, in storage order: 1, 2, 3, 4 in 3 slots is 4, 2, 3."""
        return self._as_items(self._samples().data())

    @property
    def ordered(self) -> tf.Tensor:
        """The items as `[length, *shape]`, oldest first."""
        return self._as_items(self._samples(oldest_first=True).data())

    @_unconverted
    def add(self, value: Array) -> tf.Operation | None:
        """Appends one item, and drops the oldest if the deque is full.

        Args:
            value: An item of shape `shape`.

        Returns:
            In a `tf.compat.v1` graph, the op to run. Otherwise None.
        """
        return self.extend(self._convert(value, self._item.shape)[tf.newaxis])

    @_unconverted
    def extend(self, value: Array, mask: Array | None = None) -> tf.Operation | None:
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
            mask = _as_tensor(mask, tf.bool)
            if mask.dtype != tf.bool or not mask.shape.is_compatible_with(items.shape[:1]):
                raise ValueError(
                    f"mask must hold one boolean for each of the {items.shape[0]} items, "
                    f"but is {mask.dtype.name} of shape {mask.shape}."
                )
            mask = xp.asarray(mask) if mask.shape.rank else tf.reshape(mask, [-1])

        def appending(ring: Window, parts: Parts) -> list[Edit]:
            stored = _widened(xp, xp.asarray(items))
            if len(ring.shape) != len(items.shape) - 1 or ring.shape != items.shape[1:]:
                stored = xp.reshape(stored, [xp.size(items), *ring.shape])
            return ring.append(xp, parts, stored, mask)

        return self._change(appending, every_replica=False)

    @_unconverted
    def clear(self) -> tf.Operation | None:
        """Removes every item.

        Returns:
            In a `tf.compat.v1` graph, the op to run. Otherwise None.
        """
        return self._change(lambda ring, parts: ring.clear(tracing.arrays(), parts), True)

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

    def _children_to_save(self, is_export: bool) -> Mapping[str, object]:
        variables = {f"variable_{index}": each for index, each in enumerate(self._variables)}
        return variables if is_export else self._storage.savers

    def _child_to_restore(self, name: str) -> object:
        if name in self._storage.savers:
            self._storage.begin_restore()
        return self._storage.savers.get(name)

    @property
    def _item(self) -> tf.TensorSpec:
        return self._storage.item

    def _change(
        self, edits_of: Callable[[Window, Parts], list[Edit]], every_replica: bool
    ) -> tf.Operation | None:
        storage = self._storage

        def change() -> None:
            is_all = every_replica and replica is None
            states = storage.states if is_all else [storage.states[replica or 0]]
            write([(s, edit) for s in states for edit in edits_of(storage.ring, s.read())])

        with storage.holding(to_change=True):
            replica = storage.replicas.calling()
            return tracing.in_order(change)

    @_unconverted
    def _samples(self, oldest_first: bool = False) -> Samples:
        """Replicas' windows follow each other. Integers are int64."""
        xp, storage = tracing.arrays(), self._storage
        with storage.holding(to_change=False):
            ring = storage.ring
            local = [ring.content(xp, state.read()) for state in storage.states]
            added, slots = (
                np.array(each) if xp is HOST else each for each in storage.replicas.stack(xp, local)
            )
        slots = _widened(xp, slots)
        if tf.is_tensor(has_fault := storage.has_fault()) and slots.dtype.is_floating:
            slots = xp.where(~has_fault, slots, np.nan)
        if oldest_first:
            replicas = range(added.shape[0])
            slots = xp.stack([ring.oldest_first(xp, added[r], slots[r]) for r in replicas])
        return ring.merge(xp, added, slots).shaped(self._item.shape)

    def _as_items(self, values: Array) -> tf.Tensor:
        return tf.cast(tf.convert_to_tensor(values), self._item.dtype)

    @_unconverted
    def _reduce(self, operation: Operation, neutral: float) -> tuple[tf.Tensor, tf.Tensor]:
        """The items reduced in 64 bits, since fewer would overflow or round, and their number."""
        samples = self._samples()
        xp, wide = samples.xp, tf.float64 if self._item.dtype.is_floating else tf.int64
        values = samples.padded(xp.cast(samples.values, wide), neutral)
        return tracing.as_tensors((xp.reduce(operation, values), samples.count))

    def _extreme(self, operation: Operation, limit: float) -> tf.Tensor:
        dtype = self._item.dtype
        neutral = operation.value if dtype.is_floating else min(int(limit), tf.int64.max)
        extreme, count = self._reduce(operation, neutral)
        empty = tf.cast(tf.constant(limit, dtype), extreme.dtype)
        return tf.cast(tf.where(count > 0, extreme, empty), dtype)

    def _convert(self, value: Array, shape: Sequence[int | None]) -> tf.Tensor:
        dtype = self._item.dtype
        value = _as_tensor(value, dtype)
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


def buffer_of(handle: BuiltinHandle) -> TFDeque | dict[str, TFDeque] | None:
    """The deque that holds a metric's window, or each group's by name; None if it has no window."""

    def deque(group: int | None) -> TFDeque:
        made = object.__new__(TFDeque)
        made._open(_MetricStorage(handle, group), "buffer")
        return made

    if not isinstance(handle.state.store, Window):
        return None
    signal = handle.state.spec.signal
    groups, width = signal.groups, len(signal.groups) + 1
    if signal.seeds:
        names = [f"/{name}" for name in groups] or [""]
        return {
            f"{s}{n}": deque(s * width + i)
            for s in range(signal.seeds)
            for i, n in enumerate(names)
        }
    return {name: deque(index) for index, name in enumerate(groups)} if groups else deque(None)


def _as_tensor(value: Array, hint: tf.DType) -> tf.Tensor:
    """Python's numbers take the dtype `hint` if they can, and arrays keep their own."""
    for part in value if isinstance(value, list | tuple) else [value]:
        refuse_masked(part)
    return tf.convert_to_tensor(value, dtype_hint=None if hasattr(value, "dtype") else hint)


def _widened(xp: Arrays, values: Array) -> Array:
    """A GPU has few ops for narrower integers."""
    return tf.cast(values, tf.int64) if xp is not HOST and values.dtype.is_integer else values
