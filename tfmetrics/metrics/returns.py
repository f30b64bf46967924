"""Statistics of the return: an episode's rewards, summed over steps and components."""

import dataclasses
from typing import Any

import tensorflow as tf

from tfmetrics.config import configurable, fraction
from tfmetrics.metrics.episode_metric import EpisodeMetric, sum_components
from tfmetrics.metrics.episodes import Quantity
from tfmetrics.samples import Samples
from tfmetrics.trajectory import Trajectory


def _reward(rows: Trajectory) -> tf.Tensor:
    return sum_components(rows.reward)


RETURN = Quantity("return", _reward, ("reward",))


@configurable
class AverageReturnMetric(EpisodeMetric):
    """The mean return of the newest episodes, a scalar; 0 without any."""

    _default_name = "AverageReturn"
    _quantity = RETURN


@configurable
class MaxReturnMetric(EpisodeMetric):
    """The highest return of the newest episodes, a scalar; the dtype's lowest without any."""

    _default_name = "MaxReturn"
    _quantity = RETURN
    _statistic = "max"


@configurable
class MinReturnMetric(EpisodeMetric):
    """The lowest return of the newest episodes, a scalar; the dtype's highest without any."""

    _default_name = "MinReturn"
    _quantity = RETURN
    _statistic = "min"


@configurable
class StdReturnMetric(EpisodeMetric):
    """The population standard deviation of the newest episodes' returns; 0 without any."""

    _default_name = "StdReturn"
    _quantity = RETURN
    _statistic = "std"


@configurable
class QuantileReturnMetric(EpisodeMetric):
    """A quantile of the newest episodes' returns, interpolated like NumPy's; 0 without any."""

    _quantity = RETURN

    def __init__(
        self,
        name: str = "QuantileReturn",
        prefix: str = "Metrics",
        dtype: tf.DType = tf.float32,
        batch_size: int | None = None,
        buffer_size: int = 10,
        *,
        quantile: float = 0.5,
    ) -> None:
        if buffer_size is None:
            raise ValueError(
                "buffer_size must be a number, since a quantile needs the returns themselves."
            )
        self._quantile = fraction("quantile", quantile)
        self._statistic = f"quantile {self._quantile}"
        super().__init__(name, prefix, dtype, batch_size, buffer_size)

    def _result_of(self, merged: Samples) -> Any:
        return tf.cast(merged.quantile(self._quantile), self._dtype)


@configurable
class AverageDiscountedReturnMetric(EpisodeMetric):
    """The mean of `r0 + gamma * r1 + gamma**2 * r2 + ...` over the newest episodes."""

    def __init__(
        self,
        name: str = "AverageDiscountedReturn",
        prefix: str = "Metrics",
        dtype: tf.DType = tf.float32,
        batch_size: int | None = None,
        buffer_size: int | None = 10,
        *,
        gamma: float = 0.99,
    ) -> None:
        self._quantity = dataclasses.replace(RETURN, gamma=fraction("gamma", gamma))
        super().__init__(name, prefix, dtype, batch_size, buffer_size)
