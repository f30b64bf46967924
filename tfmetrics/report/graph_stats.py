"""Stats that a `tf.function` records. They wait in variables until the host takes them.

Adding to a table and emptying it are each one call of a function that XLA compiles, even in a
graph that it does not. TensorFlow locks a variable for the whole of such a call, so threads lose no
value. It is also one op for each stat, which is quick to trace and to run.
"""

import functools
import weakref
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

import numpy as np
import tensorflow as tf

from tfmetrics.core.statistics import Samples, Summary
from tfmetrics.report.arguments import as_floats
from tfmetrics.report.histogram import EMPTY_ROW, Histogram, with_values
from tfmetrics.report.summary import Aggregation, StatsSummary, of_sums
from tfmetrics.runtime.distribute import replica_context
from tfmetrics.runtime.scopes import outside_scopes
from tfmetrics.runtime.tf_private import in_dataset_function, in_xla
from tfmetrics.runtime.tracing import arrays, is_tracing, needs_static_shapes, refuse_vectorized_map

_Result = TypeVar("_Result")

_ROWS = 256
_NO_VALUES = np.array([0, 0, 0, np.inf, -np.inf])  # The fields of a `Summary`.


class _RowLayout(NamedTuple):
    """What a row holds: a `Summary`, of each seed if there are any, and perhaps a histogram."""

    seeds: int = 0
    has_histogram: bool = False

    @property
    def shape(self) -> list[int]:
        return [len(_NO_VALUES), self.seeds] if self.seeds else [len(_NO_VALUES)]

    @property
    def size(self) -> int:
        return len(_NO_VALUES) * (self.seeds or 1)

    def empty(self) -> np.ndarray:
        """A table with no values. A histogram or a stat with seeds has one to itself."""
        row = np.append(_NO_VALUES.repeat(self.seeds or 1), EMPTY_ROW if self.has_histogram else [])
        return np.tile(row, (1 if self.seeds or self.has_histogram else _ROWS, 1))

    def summary(self, row: np.ndarray, aggregation: Aggregation) -> StatsSummary:
        histogram = Histogram.of_row(row[self.size :]) if self.has_histogram else None
        return of_sums(row[: self.size].reshape(self.shape), aggregation, histogram)


def is_tracing_for_dataset() -> bool:
    """Whether that function is for `tf.data`, which runs it on the host wherever variables are."""
    return is_tracing() and not in_xla() and in_dataset_function()


def send_to_host(values: object, argument: str, record: Callable[[np.ndarray], None]) -> None:
    """Has each call of the function being traced give `record` the values, as float64."""
    tf.numpy_function(record, [tf.cast(as_real_tensor(values, argument), tf.float64)], [])


def as_real_tensor(values: object, argument: str) -> tf.Tensor:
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
        self._rows: dict[tuple[str, int, _RowLayout], tuple[_Table, int]] = {}
        self._is_open: tf.Variable | None = None
        self._guarded: weakref.WeakSet[tf.Graph] = weakref.WeakSet()

    def add(self, key: str, values: tf.Tensor, aggregation: Aggregation, has_seeds: bool) -> None:
        """Has each call of the function being traced record the values."""
        self.aggregations[key] = aggregation
        self._refuse_once_closed(key)
        layout = _RowLayout(
            values.shape[0] if has_seeds else 0, aggregation is Aggregation.HISTOGRAM
        )
        table, row = self._row_of(key, layout)
        only_last = aggregation is Aggregation.MOST_RECENT
        spec: tf.TensorSpec | None = tf.TensorSpec(values.shape, values.dtype)
        if not (values.shape.is_fully_defined() or layout.has_histogram):
            # XLA would compile again for every shape that comes.
            spec, values = None, _summarized(layout, values, only_last)
        add = _compiled_add(layout, spec, only_last)
        with tf.device(table.variable.device):
            add(table.variable, tf.constant(row, tf.int64), values)

    def take(self) -> Iterator[tuple[str, StatsSummary]]:
        """Empties the tables into summaries by key. The last replica's come last."""
        for table in sorted(self._tables, key=lambda table: table.replica):
            with tf.init_scope(), tf.device(table.variable.device):
                rows = _compiled_take(table.layout)(table.variable).numpy()
            for key, row in zip(table.keys, rows, strict=False):
                if row[0]:
                    yield key, table.layout.summary(row, self.aggregations[key])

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
                self._is_open = outside_scopes(lambda: tf.Variable(True, trainable=False))
            message = f"The reporter of {key} is closed; trace the function with a new one."
            tf.raw_ops.Assert(condition=self._is_open, data=[tf.constant(message)])

    def _row_of(self, key: str, layout: _RowLayout) -> "tuple[_Table, int]":
        replica, device = _calling_replica()
        if (key, replica, layout) not in self._rows:
            # Two functions that shared a table would, under XLA, wait for each other's calls.
            graph = tf.compat.v1.get_default_graph()
            own = (t for t in self._tables if t.graph() is graph and t.replica == replica)
            table = next(
                (t for t in own if t.layout == layout and len(t.keys) < t.variable.shape[0]), None
            )
            if table is None:
                table = outside_scopes(lambda: _Table(graph, replica, device, layout))
                self._tables.append(table)
            self._rows[key, replica, layout] = table, len(table.keys)
            table.keys.append(key)
        return self._rows[key, replica, layout]


class _Table:
    """One replica's summaries of the keys that `graph` was the first to record."""

    def __init__(
        self, graph: tf.Graph, replica: int, device: str | None, layout: _RowLayout
    ) -> None:
        self.graph, self.replica, self.layout = weakref.ref(graph), replica, layout
        self.keys: list[str] = []
        with tf.device(device):
            self.variable = tf.Variable(layout.empty(), trainable=False)


def _summarized(layout: _RowLayout, values: tf.Tensor, only_last: bool) -> tf.Tensor:
    values = tf.cast(values, tf.float64)
    values = tf.reshape(values, [layout.seeds, -1] if layout.seeds else [-1])
    values = tf.transpose(values) if layout.seeds else values
    size = tf.shape(values, tf.int64)[0]
    if only_last:  # XLA slices a tensor of varying size by its greatest size.
        return _packed(Samples(arrays(), values, tf.range(size) == size - 1).summary())
    return _packed(Samples(arrays(), values, None).summary()._replace(count=size))


def _packed(summary: Summary) -> tf.Tensor:
    count = tf.cast(summary.count, tf.float64) + tf.zeros_like(summary.total)
    return tf.stack([count, *summary[2:]])


def _merged(layout: _RowLayout, row: tf.Tensor, new: tf.Tensor, only_last: bool) -> tf.Tensor:
    old = tf.reshape(row[: layout.size], layout.shape)
    if only_last:
        return tf.reshape(tf.where(new[0] > 0, new, old), [-1])
    earlier, later = (Summary(arrays(), *tf.unstack(each)) for each in (old, new))
    return tf.reshape(_packed(earlier.merged(later)), [-1])


@functools.cache
def _compiled_add(
    layout: _RowLayout, spec: tf.TensorSpec | None, only_last: bool
) -> Callable[..., None]:
    """Adds values of that spec to a row. Without a spec, it takes them summarised."""

    def add_stat(table: tf.Variable, index: tf.Tensor, values: tf.Tensor) -> None:
        rows = table.read_value()
        old = tf.gather(rows, index)
        summary = values if spec is None else _summarized(layout, values, only_last)
        new = _merged(layout, old, summary, only_last)
        if layout.has_histogram:
            flat = tf.reshape(tf.cast(values, tf.float64), [-1])
            new = tf.concat([new, with_values(old[layout.size :], flat)], 0)
        table.assign(tf.tensor_scatter_nd_update(rows, [[index]], [new]))

    taken = tf.TensorSpec(layout.shape, tf.float64) if spec is None else spec
    return _compiled(add_stat, layout, tf.TensorSpec([], tf.int64), taken)


@functools.cache
def _compiled_take(layout: _RowLayout) -> Callable[..., tf.Tensor]:
    def take_stats(table: tf.Variable) -> tf.Tensor:
        rows = table.read_value()
        table.assign(layout.empty())
        return rows

    return _compiled(take_stats, layout)


def _compiled(
    function: Callable[..., _Result], layout: _RowLayout, *specs: tf.TensorSpec
) -> Callable[..., _Result]:
    """A function of any table of that layout and of tensors with those specs, traced once."""
    trace = tf.function(function, jit_compile=True, autograph=False).get_concrete_function
    return outside_scopes(lambda: trace(tf.Variable(layout.empty(), trainable=False), *specs))


def _calling_replica() -> tuple[int, str | None]:
    """Its index on this worker, and its device. Outside `strategy.run`, the first."""
    context = replica_context()
    if context is None:  # XLA does not compile for a plug-in's GPU, such as Apple's.
        return 0, None if tf.test.is_built_with_gpu_support() else "CPU:0"
    devices = context.strategy.extended.worker_devices
    index = int(tf.get_static_value(context.replica_id_in_sync_group)) % len(devices)
    return index, devices[index]
