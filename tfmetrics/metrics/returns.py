"""Statistics of the return: an episode's rewards, summed over steps and components."""

import tensorflow as tf

from tfmetrics.config import configurable, fraction
from tfmetrics.core.signals import PerEpisode
from tfmetrics.core.sources import REWARD
from tfmetrics.core.spec import Spec
from tfmetrics.core.statistics import MEAN, Statistic
from tfmetrics.core.windows import Window
from tfmetrics.metrics.builtin import BufferSize, BuiltinMetric, EpisodeMetric, buffer, number_type

RETURN = PerEpisode(REWARD)


@configurable
class AverageReturnMetric(EpisodeMetric):
    """The mean return of the newest episodes, a scalar; 0 without any."""

    _default_name, _signal = "AverageReturn", RETURN


@configurable
class MaxReturnMetric(EpisodeMetric):
    """The highest return of the newest episodes, a scalar; the dtype's lowest without any."""

    _default_name, _signal, _report = "MaxReturn", RETURN, Statistic("max")


@configurable
class MinReturnMetric(EpisodeMetric):
    """The lowest return of the newest episodes, a scalar; the dtype's highest without any."""

    _default_name, _signal, _report = "MinReturn", RETURN, Statistic("min")


@configurable
class StdReturnMetric(EpisodeMetric):
    """The population standard deviation of the newest episodes' returns; 0 without any."""

    _default_name, _signal, _report = "StdReturn", RETURN, Statistic("std")


@configurable
class QuantileReturnMetric(BuiltinMetric):
    """A quantile of the newest episodes' returns, interpolated like NumPy's; 0 without any."""

    def __init__(
        self,
        name: str = "QuantileReturn",
        prefix: str = "Metrics",
        dtype: tf.DType = tf.float32,
        batch_size: int | None = None,
        buffer_size: int = 10,
        *,
        quantile: float = 0.5,
        whole_games: bool | None = None,
    ) -> None:
        report = Statistic("quantile", (fraction("quantile", quantile),))
        spec = Spec(RETURN, buffer(buffer_size), report, number_type(dtype))
        if not isinstance(spec.keep, Window):
            raise ValueError(
                "buffer_size must be a number, since a quantile needs the returns themselves."
            )
        super().__init__(name, prefix, spec, batch_size, whole_games)


@configurable
class AverageDiscountedReturnMetric(BuiltinMetric):
    """The mean of `r0 + gamma * r1 + gamma**2 * r2 + ...` over the newest episodes."""

    def __init__(
        self,
        name: str = "AverageDiscountedReturn",
        prefix: str = "Metrics",
        dtype: tf.DType = tf.float32,
        batch_size: int | None = None,
        buffer_size: BufferSize = 10,
        *,
        gamma: float = 0.99,
        whole_games: bool | None = None,
    ) -> None:
        signal = PerEpisode(REWARD, gamma=fraction("gamma", gamma))
        spec = Spec(signal, buffer(buffer_size), MEAN, number_type(dtype))
        super().__init__(name, prefix, spec, batch_size, whole_games)
