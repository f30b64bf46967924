"""How episodes ended."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf

from tfmetrics.config import configurable
from tfmetrics.metrics.custom import per_row
from tfmetrics.metrics.episode_metric import EpisodeMetric
from tfmetrics.metrics.episodes import Quantity
from tfmetrics.trajectory import Trajectory

SUCCESS_KEY = "is_success"


def _at_the_end(predicate: Callable[[Trajectory], Any], rows: Trajectory) -> tf.Tensor:
    """1 on a row that ends its episode and meets `predicate`, so 0 or 1 for an episode."""
    holds = per_row("predicate", predicate, rows)
    if tf.nest.is_nested(holds) or holds.shape[1:].num_elements() != 1:
        raise ValueError(f"predicate must give one value for each row, but gave {holds}.")
    return tf.cast(rows.is_last() & tf.cast(tf.reshape(holds, [-1]), tf.bool), tf.float32)


def _is_truncated(rows: Trajectory) -> tf.Tensor:
    not_zero = tf.cast(rows.discount, tf.bool)
    return tf.reduce_any(not_zero, axis=[*range(1, not_zero.shape.rank)])


def _is_success(rows: Trajectory) -> tf.Tensor:
    info = rows.policy_info
    flag = info.get(SUCCESS_KEY) if isinstance(info, Mapping) else getattr(info, SUCCESS_KEY, None)
    if flag is None:
        raise ValueError(
            f"trajectory.policy_info has no {SUCCESS_KEY!r}; supply it, as RecordMetrics and "
            "Driver do, or give SuccessRateMetric a predicate."
        )
    return flag


@configurable
class TruncationRateMetric(EpisodeMetric):
    """The share of the newest episodes whose last row has a discount other than 0."""

    _default_name = "TruncationRate"
    _quantity = Quantity("truncated", functools.partial(_at_the_end, _is_truncated), ("discount",))


@configurable
class SuccessRateMetric(EpisodeMetric):
    """The share of the newest episodes whose last row meets `predicate`.

    `predicate` maps a trajectory of `[n]` rows to `[n]` booleans, with TensorFlow ops. By default
    it reads `policy_info["is_success"]`, which `RecordMetrics` and `Driver` fill in.
    """

    def __init__(
        self,
        name: str = "SuccessRate",
        prefix: str = "Metrics",
        dtype: tf.DType = tf.float32,
        batch_size: int | None = None,
        buffer_size: int | None = 10,
        *,
        predicate: Callable[[Trajectory], Any] | None = None,
    ) -> None:
        if not (predicate is None or callable(predicate)):
            raise ValueError(f"predicate must be a function of a trajectory, not {predicate!r}.")
        per_step = functools.partial(_at_the_end, predicate or _is_success)
        self._quantity = Quantity("success", per_step, None if predicate else ("policy_info",))
        super().__init__(name, prefix, dtype, batch_size, buffer_size)
