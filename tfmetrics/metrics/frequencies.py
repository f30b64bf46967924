"""How often each discrete action is taken."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfmetrics.config import configurable, within_memory_limit
from tfmetrics.core.accumulators import Frequencies
from tfmetrics.core.arrays import Array, Arrays, Operation
from tfmetrics.core.nests import DENSE
from tfmetrics.core.signals import PerStep
from tfmetrics.core.sources import Source
from tfmetrics.core.spec import Spec, Value
from tfmetrics.core.statistics import Samples
from tfmetrics.metrics.base import TFMultiMetricStepMetric
from tfmetrics.metrics.builtin import BufferSize, BuiltinMetric, number_type
from tfmetrics.metrics.declared import window


@configurable
class ActionFrequencyMetric(BuiltinMetric, TFMultiMetricStepMetric):
    """The fraction of the most recent steps that took each discrete action.

    The result has the shape `[num_actions]`. It is all zeros before the first step, and NaN while
    the window holds an action that is out of range. Steps that only reset do not count. See
    `TFStepMetric` for the other arguments.

    Args:
        num_actions: The actions are the integers from 0 to `num_actions - 1`.
        buffer_size: How many actions to cover. None covers all since `reset()`, and "report" all
            since the last report.
    """

    def __init__(
        self,
        num_actions: int,
        name: str = "ActionFrequency",
        prefix: str = "Metrics",
        dtype: tf.DType = tf.float32,
        buffer_size: BufferSize = 100,
        *,
        whole_games: bool | None = None,
    ) -> None:
        self._num_actions = size = within_memory_limit("num_actions", num_actions, 8)
        if not number_type(dtype).is_floating:
            raise ValueError(f"dtype must be a floating type, but is {dtype!r}.")
        is_window = buffer_size not in (None, "report")
        keep = window(buffer_size) if is_window else Frequencies(size, buffer_size == "report")
        signal = PerStep(Source("action counts", "action", _indices))
        spec = _SharesSpec(signal, keep, dtype=number_type(dtype), details={"num_actions": size})
        super().__init__(name, prefix, spec, whole_games=whole_games)

    @property
    def metric_names(self) -> Sequence[str]:
        """The names of the parts of the result: "0", "1" and so on."""
        return [str(action) for action in range(self._num_actions)]


class _SharesSpec(Spec):
    def value(self, xp: Arrays, view: Any) -> Value:
        count, by_action = self._frequencies().of(view) if isinstance(view, Samples) else view
        steps = xp.cast(count, tf.float64)
        is_whole = xp.equal(xp.reduce(Operation.SUM, by_action), steps)
        shares = xp.where(is_whole, by_action / xp.maximum(steps, 1), np.nan)
        return Value(xp.cast(shares, self.dtype), count)

    def items(self) -> tf.TensorSpec:
        return tf.TensorSpec([], tf.int64)

    def covering(self, num_episodes: int) -> Spec:
        return dataclasses.replace(self, keep=self._frequencies())

    def _frequencies(self) -> Frequencies:
        return Frequencies(self.details["num_actions"])


def _indices(xp: Arrays, action: Any) -> Array:
    is_scalar = isinstance(action, DENSE) and math.prod(n or 2 for n in action.shape[1:]) == 1
    if not is_scalar or tf.as_dtype(action.dtype).is_floating:
        raise ValueError(
            "ActionFrequencyMetric needs one integer action for each environment, but got "
            f"{action}; use ChosenActionHistogram for other actions."
        )
    return xp.reshape(action, [-1])
