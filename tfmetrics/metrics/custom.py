"""A per-episode metric made from a user's function."""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfmetrics.config import configurable
from tfmetrics.metrics.episode_metric import EpisodeMetric, sum_components
from tfmetrics.metrics.episodes import Quantity
from tfmetrics.trajectory import Trajectory

_STATISTICS = ("mean", "std", "max", "min")


def per_row(argument: str, function: Callable[[Trajectory], Any], rows: Trajectory) -> Any:
    """`function(rows)`, checked to be tensors with a value for each of the `[n]` rows."""
    values = tf.nest.map_structure(tf.convert_to_tensor, function(rows))
    batch_shape = rows.step_type.shape
    for leaf in tf.nest.flatten(values):
        if not leaf.shape.rank or not leaf.shape[:1].is_compatible_with(batch_shape):
            raise ValueError(
                f"{argument} must give a value for each row, of shape {batch_shape}, but gave "
                f"{leaf.shape}; do not reduce over the first axis."
            )
    return values


def _summed(function: Callable[[Trajectory], Any], rows: Trajectory) -> tf.Tensor:
    return sum_components(per_row("per_step", function, rows))


@configurable
class EpisodeSumMetric(EpisodeMetric):
    """A statistic of a per-step quantity of yours, such as a safety cost, summed over episodes.

    `per_step` maps a trajectory of `[n]` rows to `[n, ...]` numbers, with TensorFlow ops, and must
    treat each row on its own. Components are summed. `statistic` is "mean", "std", "max" or "min".
    """

    def __init__(
        self,
        per_step: Callable[[Trajectory], Any],
        name: str = "EpisodeSum",
        prefix: str = "Metrics",
        dtype: tf.DType = tf.float32,
        batch_size: int | None = None,
        buffer_size: int | None = 10,
        *,
        statistic: str = "mean",
    ) -> None:
        if not callable(per_step):
            raise ValueError(f"per_step must be a function of a trajectory, not {per_step!r}.")
        if statistic not in _STATISTICS:
            raise ValueError(f"statistic must be one of {_STATISTICS}, but is {statistic!r}.")
        self._quantity = Quantity("custom", functools.partial(_summed, per_step), None)
        self._statistic = statistic
        super().__init__(name, prefix, dtype, batch_size, buffer_size)
