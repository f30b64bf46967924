"""Stats that a `tf.function` records. They wait in variables until the host takes them.

Adding to a table and emptying it are each one call of a function that XLA compiles, even in a
graph that it does not. TensorFlow locks a variable for the whole of such a call, so threads lose no
value. It is also one op for each stat, which is quick to trace and to run.
"""

import concurrent.futures
import functools
import weakref
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np
import tensorflow as tf

from tfmetrics.core.statistics import Samples, Summary
from tfmetrics.report.arguments import as_floats
from tfmetrics.report.summary import Aggregation, StatsSummary
from tfmetrics.runtime.distribute import replica_context
from tfmetrics.runtime.tf_private import in_dataset_function, in_xla
from tfmetrics.runtime.tracing import arrays, needs_static_shapes, refuse_vectorized_map

_Result = TypeVar("_Result")

_ROWS = 256
_EMPTY = np.tile([0, 0, 0, np.inf, -np.inf], (_ROWS, 1))  # Each row is a `Summary`.


def is_tracing() -> bool:
    """Whether the caller's Python runs only once, to build a `tf.function`."""
    return not tf.executing_eagerly() and tf.inside_function()


def is_tracing_for_dataset() -> bool:
    """Whether that function is for `tf.data`, which runs it on the host wherever variables are."""
    return is_tracing() and not in_xla() and in_dataset_function()


def send_to_host(values: Any, argument: str, record: Callable[[np.ndarray], None]) -> None:
    """Has each call of the function being traced give `record` the values, as float64."""
    tf.numpy_function(record, [tf.cast(as_real_tensor(values, argument), tf.float64)], [])


def as_real_tensor(values: Any, argument: str) -> tf.Tensor:
    """A tensor, a variable or a constant, as a tensor of real numbers with no gradient."""
    if not tf.compat.v1.executing_eagerly_outside_functions():
        raise ValueError(
            "Stats cannot be recorded in a tf.compat.v1 graph. Record the values that session.run "
            "returns."
        )
    refuse_vectorized_map()
    if not tf.is_tensor(values):
        return tf.constant(as_floats(values, argument))
    try:
        tensor = tf.convert_to_tensor(values)
        if tensor.dtype.is_floating or tensor.dtype.is_integer or tensor.dtype.is_bool:
            return tf.stop_gradient(tensor)
    except (TypeError, ValueError):  # It is ragged or sparse.
        pass
    raise ValueError(f"{argument} must hold real numbers, got {values!r}.")


class GraphStats:
    """The values that functions have recorded since the last `take`.

    Attributes:
        aggregations: that of each key that a function records.
    """

    def __init__(self) -> None:
        self.aggregations: dict[str, Aggregation] = {}
        self._tables: list[_Table] = []
        self._rows: dict[tuple[str, int], tuple[_Table, int]] = {}
        self._is_open: tf.Variable | None = None
        self._guarded: weakref.WeakSet[tf.Graph] = weakref.WeakSet()

    def add(self, key: str, values: tf.Tensor, aggregation: Aggregation) -> None:
        """Has each call of the function being traced record the values."""
        self.aggregations[key] = aggregation
        self._refuse_once_closed(key)
        table, row = self._row_of(key)
        only_last = aggregation is Aggregation.MOST_RECENT
        if values.shape.is_fully_defined():
            add = _compiled_add(tf.TensorSpec(values.shape, values.dtype), only_last)
        else:  # XLA would compile again for every shape that comes.
            add, values = _compiled_merge(only_last), _summarized(values, only_last)
        with tf.device(table.variable.device):
            add(table.variable, tf.constant(row, tf.int64), values)

    def take(self) -> Iterator[tuple[str, StatsSummary]]:
        """Empties the tables into summaries by key. The last replica's come last."""
        for table in sorted(self._tables, key=lambda table: table.replica):
            with tf.init_scope(), tf.device(table.variable.device):
                rows = _compiled_take()(table.variable).numpy()[: len(table.keys)].tolist()
            for key, (count, total, deviations, low, high) in zip(table.keys, rows, strict=True):
                if count:
                    how = self.aggregations[key]
                    yield key, StatsSummary.from_sums(how, int(count), total, deviations, low, high)

    def close(self) -> None:
        """Makes the functions refuse further values."""
        if self._is_open is not None:
            self._is_open.assign(False)

    def _refuse_once_closed(self, key: str) -> None:
        graph = tf.compat.v1.get_default_graph()
        # XLA ignores an assertion, and a GPU would wait for it.
        if graph not in self._guarded and not needs_static_shapes():
            self._guarded.add(graph)
            if self._is_open is None:
                self._is_open = _outside_scopes(lambda: tf.Variable(True, trainable=False))
            message = f"The reporter of {key} is closed; trace the function with a new one."
            tf.raw_ops.Assert(condition=self._is_open, data=[tf.constant(message)])

    def _row_of(self, key: str) -> "tuple[_Table, int]":
        replica, device = _calling_replica()
        if (key, replica) not in self._rows:
            # Two functions that shared a table would, under XLA, wait for each other's calls.
            graph = tf.compat.v1.get_default_graph()
            own = (t for t in self._tables if t.graph() is graph and t.replica == replica)
            table = next((t for t in own if len(t.keys) < _ROWS), None)
            if table is None:
                table = _outside_scopes(lambda: _Table(graph, replica, device))
                self._tables.append(table)
            self._rows[key, replica] = table, len(table.keys)
            table.keys.append(key)
        return self._rows[key, replica]


class _Table:
    """One replica's summaries of the keys that `graph` was the first to record."""

    def __init__(self, graph: tf.Graph, replica: int, device: str | None) -> None:
        self.graph, self.replica = weakref.ref(graph), replica
        self.keys: list[str] = []
        with tf.device(device):
            self.variable = tf.Variable(_EMPTY, trainable=False)


def _summarized(values: tf.Tensor, only_last: bool) -> tf.Tensor:
    values = tf.reshape(tf.cast(values, tf.float64), [-1])
    size = tf.size(values, tf.int64)
    if only_last:  # XLA slices a tensor of varying size by its greatest size.
        return _packed(Samples(arrays(), values, tf.range(size) == size - 1).summary())
    return _packed(Samples(arrays(), values, None).summary()._replace(count=size))


def _packed(summary: Summary) -> tf.Tensor:
    return tf.stack([tf.cast(field, tf.float64) for field in summary[1:]])


def _merge(table: tf.Variable, row: tf.Tensor, new: tf.Tensor, only_last: bool) -> None:
    rows = table.read_value()
    old = tf.gather(rows, row)
    if only_last:
        merged = tf.where(new[0] > 0, new, old)
    else:
        earlier, later = (Summary(arrays(), *tf.unstack(each)) for each in (old, new))
        merged = _packed(earlier.merged(later))
    table.assign(tf.tensor_scatter_nd_update(rows, [[row]], [merged]))


@functools.cache
def _compiled_add(values: tf.TensorSpec, only_last: bool) -> Callable[..., None]:
    def add_stat(table: tf.Variable, row: tf.Tensor, values: tf.Tensor) -> None:
        _merge(table, row, _summarized(values, only_last), only_last)

    return _compiled(add_stat, tf.TensorSpec([], tf.int64), values)


@functools.cache
def _compiled_merge(only_last: bool) -> Callable[..., None]:
    def merge_stat(table: tf.Variable, row: tf.Tensor, new: tf.Tensor) -> None:
        _merge(table, row, new, only_last)

    return _compiled(merge_stat, tf.TensorSpec([], tf.int64), tf.TensorSpec([5], tf.float64))


@functools.cache
def _compiled_take() -> Callable[..., tf.Tensor]:
    def take_stats(table: tf.Variable) -> tf.Tensor:
        rows = table.read_value()
        table.assign(_EMPTY)
        return rows

    return _compiled(take_stats)


def _compiled(function: Callable[..., _Result], *specs: tf.TensorSpec) -> Callable[..., _Result]:
    """A function of any table and of tensors with those specs, traced once."""
    trace = tf.function(function, jit_compile=True, autograph=False).get_concrete_function
    return _outside_scopes(lambda: trace(tf.Variable(_EMPTY, trainable=False), *specs))


def _outside_scopes(make: Callable[[], _Result]) -> _Result:
    # A strategy would distribute a new variable, and a retrace refuse it. Both scopes belong to
    # this thread, so another thread is the public way out.
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        return pool.submit(make).result()


def _calling_replica() -> tuple[int, str | None]:
    """Its index on this worker, and its device. Outside `strategy.run`, the first."""
    context = replica_context()
    if context is None:  # XLA does not compile for a plug-in's GPU, such as Apple's.
        return 0, None if tf.test.is_built_with_gpu_support() else "CPU:0"
    devices = context.strategy.extended.worker_devices
    index = int(tf.get_static_value(context.replica_id_in_sync_group)) % len(devices)
    return index, devices[index]
