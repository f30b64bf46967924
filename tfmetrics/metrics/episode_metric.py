"""A statistic of one quantity's totals over finished episodes."""

from typing import Any

import tensorflow as tf

from tfmetrics.config import positive_int
from tfmetrics.metrics.builtin import BuiltinMetric
from tfmetrics.metrics.episodes import Progress, Quantity
from tfmetrics.metrics.stores import History, Window
from tfmetrics.samples import statistic


class EpisodeMetric(BuiltinMetric):
    """A subclass names its `_quantity` and `_statistic`, and its `_default_name`."""

    _default_name: str
    _quantity: Quantity
    _statistic = "mean"

    def __init__(
        self,
        name: str | None = None,
        prefix: str = "Metrics",
        dtype: tf.DType = tf.float32,
        batch_size: int | None = None,
        buffer_size: int | None = 10,
    ) -> None:
        """Makes the metric.

        Args:
            name: the name in logs; by default the class's, without the word Metric.
            prefix: the scope of its summaries.
            dtype: of the result. Sums are always kept in float64.
            batch_size: the number of environments; None takes it from the first trajectory.
            buffer_size: how many of the newest episodes to cover; None covers all since `reset()`.
        """
        super().__init__(self._default_name if name is None else name, prefix)
        self._dtype = tf.as_dtype(dtype)
        if not (self._dtype.is_floating or self._dtype.is_integer):
            raise ValueError(f"dtype must be a floating or integer type, but is {dtype!r}.")
        if batch_size is not None:
            self._batch_size = positive_int("batch_size", batch_size)
        if buffer_size is not None:
            self._buffer_size = positive_int("buffer_size", buffer_size)
        self._start()

    def _new_store(self) -> History | Window:
        shape = self._quantity.shape
        return History(shape) if self._buffer_size is None else Window(self._buffer_size, shape)

    def _record_progress(self, store: History | Window, progress: Progress) -> None:
        store.record(*progress.finished(self._quantity, self._buffer_size))

    def _result_of(self, merged: Any) -> Any:
        return statistic(merged, self._statistic, self._dtype)

    def _describe_state(self) -> dict[str, Any]:
        quantity = {"quantity": self._quantity.label, "gamma": self._quantity.gamma}
        return {**super()._describe_state(), **quantity}

    def _describe(self) -> dict[str, Any]:
        return {**super()._describe(), "statistic": self._statistic, "dtype": self._dtype.name}


def sum_components(values: Any) -> tf.Tensor:
    """Sums a nest of `[n, ...]` tensors into `[n]`, in float64 if there is anything to add."""
    leaves = tf.nest.flatten(values)
    if len(leaves) == 1 and leaves[0].shape.rank == 1 and leaves[0].dtype in _KERNEL_DTYPES:
        return leaves[0]
    return tf.add_n(
        [tf.reduce_sum(tf.cast(leaf, tf.float64), [*range(1, leaf.shape.rank)]) for leaf in leaves]
    )


_KERNEL_DTYPES = (tf.float32, tf.float64)
