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
    """The mean return of the most recent episodes.

    An episode's return is the sum of its rewards. The components of a vector or nested reward are
    summed too. The result is a scalar, which is 0 until an episode has finished.
    See `TFStepMetric` for the arguments.
    """

    _default_name, _signal = "AverageReturn", RETURN


@configurable
class MaxReturnMetric(EpisodeMetric):
    """The highest return of the most recent episodes.

    The result is a scalar, which is the lowest value of `dtype` until an episode has finished.
    See `TFStepMetric` for the arguments.
    """

    _default_name, _signal, _report = "MaxReturn", RETURN, Statistic("max")


@configurable
class MinReturnMetric(EpisodeMetric):
    """The lowest return of the most recent episodes.

    The result is a scalar, which is the highest value of `dtype` until an episode has finished.
    See `TFStepMetric` for the arguments.
    """

    _default_name, _signal, _report = "MinReturn", RETURN, Statistic("min")


@configurable
class StdReturnMetric(EpisodeMetric):
    """The population standard deviation of the returns of the most recent episodes.

    The result is a scalar, which is 0 until an episode has finished. See `TFStepMetric` for the
    arguments.
    """

    _default_name, _signal, _report = "StdReturn", RETURN, Statistic("std")


@configurable
class QuantileReturnMetric(BuiltinMetric):
    """A quantile of the returns of the most recent episodes, interpolated as by `numpy.quantile`.

    The result is a scalar, which is 0 until an episode has finished. See `TFStepMetric` for the
    other arguments.

    Args:
        buffer_size: How many episodes to cover. It must be a number.
        quantile: From 0 to 1. The default gives the median.
    """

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
                f"buffer_size must be a number, but is {buffer_size!r}. A quantile needs a window "
                "of the returns themselves."
            )
        super().__init__(name, prefix, spec, batch_size, whole_games)


@configurable
class AverageDiscountedReturnMetric(BuiltinMetric):
    """The mean of `r0 + gamma * r1 + gamma**2 * r2 + ...` over the most recent episodes.

    The result is a scalar, which is 0 until an episode has finished. See `TFStepMetric` for the
    other arguments.

    Args:
        gamma: The discount factor, from 0 to 1. The trajectory's own `discount` is not used.
    """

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
