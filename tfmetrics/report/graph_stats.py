"""Stats that a `tf.function` records. They wait in variables until the host takes them."""

import concurrent.futures
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfmetrics.core.statistics import Samples, Summary
from tfmetrics.report.arguments import as_floats
from tfmetrics.report.summary import Aggregation, StatsSummary
from tfmetrics.runtime.distribute import replica_context
from tfmetrics.runtime.tf_private import in_dataset_function, in_xla
from tfmetrics.runtime.tracing import arrays, needs_static_shapes, refuse_vectorized_map

_EMPTY = np.array([0, 0, 0, np.inf, -np.inf])


def is_tracing() -> bool:
    """Whether the caller's Python runs only once, to build a `tf.function`."""
    return tf.inside_function() and not tf.executing_eagerly()


def is_tracing_for_dataset() -> bool:
    """Whether that function is for `tf.data`, whose threads would race for our variables."""
    return is_tracing() and not in_xla() and in_dataset_function()


@tf.autograph.experimental.do_not_convert
def send_to_host(values: Any, argument: str, record: Callable[[np.ndarray], None]) -> None:
    """Has each call of the function being traced give `record` the values, as float64 `[n]`."""
    tf.numpy_function(record, [as_graph_floats(values, argument)], [])


def as_graph_floats(values: Any, argument: str) -> tf.Tensor:
    """Every element of tensors, variables or constants, as float64 `[n]`."""
    if not tf.compat.v1.executing_eagerly_outside_functions():
        raise ValueError(
            "Stats cannot be recorded in a tf.compat.v1 graph. Record the values that session.run "
            "returns."
        )
    refuse_vectorized_map()
    if not any(map(tf.is_tensor, tf.nest.flatten(values))):
        return tf.constant(as_floats(values, argument).ravel())
    if isinstance(values, list | tuple):  # Converted together, they would get the first's dtype.
        return tf.concat([as_graph_floats(value, argument) for value in values], 0)
    refusal = ValueError(f"{argument} must hold real numbers, got {values!r}.")
    try:
        tensor = tf.convert_to_tensor(values)
    except (TypeError, ValueError) as error:
        raise refusal from error
    if not (tensor.dtype.is_floating or tensor.dtype.is_integer or tensor.dtype.is_bool):
        raise refusal
    return tf.reshape(tf.cast(tf.stop_gradient(tensor), tf.float64), [-1])


class GraphStat:
    """One key's values since the last `take`. Each replica adds to variables of its own."""

    def __init__(self, key: str, aggregation: Aggregation) -> None:
        self.aggregation = aggregation
        self._key = key
        self._tallies: dict[int, _Tally] = {}

    def add(self, values: tf.Tensor) -> None:
        """Adds the ops that record float64 `[n]` values to the function being traced."""
        replica, device = _calling_replica()
        if replica not in self._tallies:
            # A strategy would distribute the variables, and a retrace refuse them. Both scopes
            # belong to this thread, so another thread is the public way out.
            with concurrent.futures.ThreadPoolExecutor(1) as pool:
                self._tallies[replica] = pool.submit(_Tally, device).result()
        tally = self._tallies[replica]
        if not needs_static_shapes():  # XLA ignores an assertion, and a GPU would wait for it.
            message = f"The reporter of {self._key} is closed; trace the function with a new one."
            tf.raw_ops.Assert(condition=tally.is_open, data=[tf.constant(message)])
        tally.add(values, only_last=self.aggregation is Aggregation.MOST_RECENT)

    def take(self) -> StatsSummary:
        """Empties the variables into a summary. The last replica counts as the most recent."""
        is_counted = self.aggregation is not Aggregation.MOST_RECENT
        if is_counted and sum(tally.has_raced() for tally in self._tallies.values()):
            raise ValueError(
                f"Two threads have used the stat {self._key!r} at once, one of them inside a "
                "tf.function, which can lose values. Return the values from the function and "
                "record them outside it, or call it and report in one thread."
            )
        summary = StatsSummary()
        for _, tally in sorted(self._tallies.items()):
            summary = summary.merge(tally.take(self.aggregation))
        return summary

    def close(self) -> None:
        for tally in self._tallies.values():
            tally.is_open.assign(False)


class _Tally:
    def __init__(self, device: str | None) -> None:
        with tf.device(device):
            self.is_open = tf.Variable(True, trainable=False)
            # A `Summary`, whose count comes first.
            self._state = tf.Variable(_EMPTY, trainable=False)
            # The host never writes this one, so it shows what a race did to the others.
            self._num_added = tf.Variable(0, dtype=tf.int64, trainable=False)
        self._num_taken = 0

    def add(self, values: tf.Tensor, only_last: bool) -> None:
        xp, size = arrays(), tf.size(values, tf.int64)
        if only_last:
            # XLA slices a tensor of varying size by its greatest size.
            new = Samples(xp, values, tf.range(size) == size - 1).summary()
            self._state.assign(tf.where(size > 0, _packed(new), self._state))
        else:
            earlier = Summary(xp, *tf.unstack(self._state))
            new = Samples(xp, values, None).summary()._replace(count=tf.cast(size, tf.float64))
            self._state.assign(_packed(earlier.merged(new)))
            self._num_added.assign_add(size)

    def take(self, aggregation: Aggregation) -> StatsSummary:
        count, total, deviations, low, high = self._state.numpy().tolist()
        if not count:
            return StatsSummary()
        self._state.assign(_EMPTY)
        if aggregation is Aggregation.MOST_RECENT:
            return StatsSummary.of(total, aggregation)
        self._num_taken += int(count)
        return StatsSummary(aggregation, int(count), total, total / count, low, high, deviations)

    def has_raced(self) -> bool:
        """Whether values have been lost or counted twice since the last call."""
        missing = int(self._num_added.numpy()) - self._num_taken - int(self._state.numpy()[0])
        self._num_taken += missing
        return missing != 0


def _packed(summary: Summary) -> tf.Tensor:
    return tf.stack([tf.cast(field, tf.float64) for field in summary[1:]])


def _calling_replica() -> tuple[int, str | None]:
    """Its index on this worker, and its device. Outside `strategy.run`, the first."""
    context = replica_context()
    if context is None:
        return 0, None
    devices = context.strategy.extended.worker_devices
    index = int(tf.get_static_value(context.replica_id_in_sync_group)) % len(devices)
    return index, devices[index]
