"""Counts of steps and of episodes."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tfmetrics import graph
from tfmetrics.config import configurable
from tfmetrics.metrics import saving
from tfmetrics.metrics.builtin import BuiltinMetric
from tfmetrics.metrics.episodes import Progress
from tfmetrics.metrics.replicas import Replicas
from tfmetrics.metrics.stores import Tally

# A counter poses in checkpoints as one plain variable, which is how TF-Agents saves it.
_VARIABLE_KEY = "VARIABLE_VALUE"


class _Counter(BuiltinMetric):
    _keeps_order = False
    _counts_from_zero = True

    def __init__(self, name: str, prefix: str, dtype: tf.DType) -> None:
        super().__init__(name, prefix)
        self.dtype = tf.as_dtype(dtype)
        if self.dtype.size < 4 or not (self.dtype.is_integer or self.dtype.is_floating):
            raise ValueError(f"dtype must be a number type of 32 or 64 bits, but is {dtype!r}.")
        self._start()

    def _new_stores(self, replicas: Replicas) -> Sequence[Tally]:
        name = self._checkpoint_name
        if replicas.strategy is None:
            (variable,) = local = replicas.create(lambda: graph.zero_variable([], self.dtype, name))
        else:  # A variable that reads as the sum over replicas, for users who take hold of it.
            variable = tf.Variable(
                tf.zeros([], self.dtype),
                trainable=False,
                name=name,
                synchronization=tf.VariableSynchronization.ON_READ,
                aggregation=tf.VariableAggregation.SUM,
            )
            local = replicas.strategy.experimental_local_results(variable)
        graph.set_untracked(self, "_variable", variable)
        return [Tally(part) for part in local]

    def _exposed_variable(self) -> tf.Variable:
        self._engine.expose()
        return self._variable

    def _local_count(self) -> int:
        """This worker's share, which it can read without the others."""
        with self._engine.settled():
            return sum(int(store.state[0]) for store in self._stores)

    def _result_of(self, merged: Sequence[tf.Tensor]) -> tf.Tensor:
        return merged[0]

    def _count_of(self, merged: Sequence[tf.Tensor]) -> tf.Tensor:
        return tf.cast(merged[0], tf.int64)

    def _describe(self) -> dict[str, Any]:
        return {**super()._describe(), "dtype": self.dtype.name}

    def _save(self) -> saving.Tensors:
        return {_VARIABLE_KEY: self._result_of(self._merged())}

    def _restore(self, tensors: saving.Tensors) -> list[Any]:
        return saving.load_stores(self, [tf.reshape(tensors[_VARIABLE_KEY], [1])])


@configurable
class EnvironmentSteps(_Counter):
    """The number of steps taken, a scalar of `dtype`. Boundary rows are not steps."""

    _checkpoint_name = "environment_steps"

    def __init__(
        self, name: str = "EnvironmentSteps", prefix: str = "Metrics", dtype: tf.DType = tf.int64
    ) -> None:
        super().__init__(name, prefix, dtype)

    @property
    def environment_steps(self) -> tf.Variable:
        """The variable that holds the count."""
        return self._exposed_variable()

    def _record_progress(self, store: Tally, progress: Progress) -> None:
        store.add(progress.steps)


@configurable
class NumberOfEpisodes(_Counter):
    """The number of episodes finished, a scalar of `dtype`."""

    _checkpoint_name = "number_episodes"

    def __init__(
        self, name: str = "NumberOfEpisodes", prefix: str = "Metrics", dtype: tf.DType = tf.int64
    ) -> None:
        super().__init__(name, prefix, dtype)

    @property
    def number_episodes(self) -> tf.Variable:
        """The variable that holds the count."""
        return self._exposed_variable()

    def _record_progress(self, store: Tally, progress: Progress) -> None:
        store.add(progress.episodes())
