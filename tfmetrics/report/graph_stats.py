"""Stats that a `tf.function` records. They wait in variables until the host takes them."""

import concurrent.futures
import math
from typing import Any

import tensorflow as tf
from absl import logging

from tfmetrics.report.arguments import as_floats
from tfmetrics.report.summary import Aggregation, StatsSummary
from tfmetrics.runtime.distribute import replica_context
from tfmetrics.runtime.tracing import needs_static_shapes


def is_tracing() -> bool:
    """Whether the caller's Python runs only once, to build a `tf.function`."""
    return tf.inside_function() and not tf.executing_eagerly()


def as_graph_floats(values: Any, argument: str) -> tf.Tensor:
    """Every element of tensors, variables or constants, as float64 `[n]`."""
    if not tf.compat.v1.executing_eagerly_outside_functions():
        raise ValueError("Stats cannot be recorded in a tf.compat.v1 graph; pass what it returns.")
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
        self._has_warned = False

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
        summary = StatsSummary()
        for _, tally in sorted(self._tallies.items()):
            summary = summary.merge(tally.take(self.aggregation))
            if not self._has_warned and not tally.is_whole():
                self._has_warned = True
                logging.warning(
                    "%s may have lost or repeated values, since two threads used it at once. "
                    "Report from the thread that calls the tf.function, or record what it returns.",
                    self._key,
                )
        return summary

    def close(self) -> None:
        for tally in self._tallies.values():
            tally.is_open.assign(False)


class _Tally:
    def __init__(self, device: str | None) -> None:
        with tf.device(device):
            self.is_open = tf.Variable(True, trainable=False)
            # The count, sum, squared deviations, minimum, maximum and count of NaNs.
            self._state = tf.Variable(tf.zeros(6, tf.float64), trainable=False)
            # The host never writes this one, so it shows what a race did to the others.
            self._num_added = tf.Variable(0, dtype=tf.int64, trainable=False)
        self._num_taken = 0

    def add(self, values: tf.Tensor, only_last: bool) -> None:
        if only_last:
            # XLA slices a tensor of varying size by its greatest size.
            is_last = tf.range(tf.size(values)) == tf.size(values) - 1
            new = _moments(tf.reduce_sum(tf.where(is_last, values, 0), keepdims=True))
            self._state.assign(tf.where(tf.size(values) > 0, new, self._state))
        else:
            self._state.assign(_merged(self._state.read_value(), _moments(values)))
            self._num_added.assign_add(tf.size(values, tf.int64))

    def take(self, aggregation: Aggregation) -> StatsSummary:
        count, total, deviations, low, high, nans = self._state.numpy().tolist()
        if not count:
            return StatsSummary()
        self._state.assign([0.0] * 6)
        if aggregation is Aggregation.MOST_RECENT:
            return StatsSummary.of(total, aggregation)
        self._num_taken += int(count)
        if nans:  # Not every device's minimum and maximum pass them on.
            low = high = math.nan
        return StatsSummary(aggregation, int(count), total, total / count, low, high, deviations)

    def is_whole(self) -> bool:
        return int(self._num_added.numpy()) == self._num_taken


def _moments(values: tf.Tensor) -> tf.Tensor:
    count, total = tf.cast(tf.size(values), tf.float64), tf.reduce_sum(values)
    deviations = tf.reduce_sum(tf.square(values - total / tf.maximum(count, 1)))
    nans = tf.reduce_sum(tf.cast(tf.math.is_nan(values), tf.float64))
    return tf.stack([count, total, deviations, tf.reduce_min(values), tf.reduce_max(values), nans])


def _merged(first: tf.Tensor, second: tf.Tensor) -> tf.Tensor:
    count, total, deviations, _, _, nans = tf.unstack(first + second)
    shift = second[1] / tf.maximum(second[0], 1) - first[1] / tf.maximum(first[0], 1)
    deviations += shift * shift * first[0] * second[0] / tf.maximum(count, 1)
    low, high = tf.minimum(first[3], second[3]), tf.maximum(first[4], second[4])
    both = tf.stack([count, total, deviations, low, high, nans])
    return tf.where(second[0] > 0, tf.where(first[0] > 0, both, second), first)


def _calling_replica() -> tuple[int, str | None]:
    """Its index on this worker, and its device. Outside `strategy.run`, the first."""
    context = replica_context()
    if context is None:
        return 0, None
    devices = context.strategy.extended.worker_devices
    index = int(tf.get_static_value(context.replica_id_in_sync_group)) % len(devices)
    return index, devices[index]
