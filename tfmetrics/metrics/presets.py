"""The catalogue's metrics of episodes, as presets of `EpisodeMetric`."""

import math
from collections.abc import Callable
from typing import Any, ClassVar

import tensorflow as tf

from tfmetrics.config import configurable, drop_in, fraction, one_of
from tfmetrics.core.arrays import Array, Arrays
from tfmetrics.core.info import InfoValues
from tfmetrics.core.nests import DENSE, Nest
from tfmetrics.core.packing import pack
from tfmetrics.core.signals import (
    FOLDS,
    REWARD,
    Info,
    PerEpisode,
    Source,
    UserFunction,
    any_nonzero,
    info_source,
    summed,
)
from tfmetrics.core.statistics import Statistic
from tfmetrics.metrics import counters
from tfmetrics.metrics.base import TFStepMetric
from tfmetrics.metrics.builtin import BufferSize, function_of
from tfmetrics.metrics.declared import RETURN, STATISTICS, EpisodeMetric, info_key
from tfmetrics.trajectory import Trajectory

SUCCESS_KEY = "is_success"


class _Preset(EpisodeMetric):
    """One with TF-Agents' arguments, in their order. A subclass may set its settings at first."""

    _default_name: ClassVar[str]
    _signal = RETURN
    _statistic: Any = "mean"

    def __init__(
        self,
        name: str | None = None,
        prefix: str = "Metrics",
        dtype: tf.DType = tf.float32,
        batch_size: int | None = None,
        buffer_size: BufferSize = 10,
        *,
        whole_games: bool | None = None,
    ) -> None:
        super().__init__(
            self._default_name if name is None else name,
            self._signal,  # type: ignore[arg-type]
            over=self._signal.over,
            statistic=self._statistic,
            buffer_size=buffer_size,
            prefix=prefix,
            dtype=dtype,
            batch_size=batch_size,
            whole_games=whole_games,
        )


@drop_in
class AverageReturnMetric(_Preset):
    """The mean return of the most recent episodes.

    An episode's return is the sum of its rewards. The components of a vector or nested reward are
    summed too. The result is a scalar, which is 0 until an episode has finished.
    See `TFStepMetric` for the arguments.
    """

    _default_name = "AverageReturn"


@drop_in
class MaxReturnMetric(_Preset):
    """The highest return of the most recent episodes.

    The result is a scalar, which is the lowest value of `dtype` until an episode has finished.
    See `TFStepMetric` for the arguments.
    """

    _default_name, _statistic = "MaxReturn", "max"


@drop_in
class MinReturnMetric(_Preset):
    """The lowest return of the most recent episodes.

    The result is a scalar, which is the highest value of `dtype` until an episode has finished.
    See `TFStepMetric` for the arguments.
    """

    _default_name, _statistic = "MinReturn", "min"


@configurable
class StdReturnMetric(_Preset):
    """The population standard deviation of the returns of the most recent episodes.

    The result is a scalar, which is 0 until an episode has finished. See `TFStepMetric` for the
    arguments.
    """

    _default_name, _statistic = "StdReturn", "std"


@drop_in
class AverageEpisodeLengthMetric(_Preset):
    """The mean number of steps in the most recent episodes.

    The result is a scalar, which is 0 until an episode has finished. See `TFStepMetric` for the
    arguments.
    """

    _default_name, _signal = "AverageEpisodeLength", PerEpisode(None)


def _truncated(xp: Arrays, discount: Nest) -> Array:
    return any_nonzero(xp, discount if isinstance(discount, DENSE) else pack(xp, discount))


@configurable
class TruncationRateMetric(_Preset):
    """The fraction of the most recent episodes that were truncated rather than terminated.

    An episode is truncated if its last transition has a `discount` other than 0. The result is a
    scalar, which is 0 until an episode has finished. See `TFStepMetric` for the arguments.
    """

    _default_name = "TruncationRate"
    _signal = PerEpisode(Source("truncated", "discount", _truncated), "last")


@configurable
class QuantileReturnMetric(_Preset):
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
        self._statistic = Statistic("quantile", (fraction("quantile", quantile),))
        super().__init__(name, prefix, dtype, batch_size, buffer_size, whole_games=whole_games)


@configurable
class AverageDiscountedReturnMetric(_Preset):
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
        self._signal = PerEpisode(REWARD, gamma=fraction("gamma", gamma))
        super().__init__(name, prefix, dtype, batch_size, buffer_size, whole_games=whole_games)


@configurable
class SuccessRateMetric(_Preset):
    """The fraction of the most recent episodes that succeeded.

    The result is a scalar, which is 0 until an episode has finished. Until some step has had the
    info key, it is absent. From then on, every episode without the key is a failure, earlier ones
    too. See `TFStepMetric` for the other arguments.

    Args:
        predicate: An alternative to `key`: a function from one step, as a `Trajectory` of
            `[B, ...]` tensors, to `[B]` booleans. It runs as `of` of `EpisodeMetric` does.
        key: The info key that is true, or not 0, at a successful step.
        when: With "last", an episode succeeds if its last step does. With "any", one successful
            step is enough.
    """

    def __init__(
        self,
        name: str = "SuccessRate",
        prefix: str = "Metrics",
        dtype: tf.DType = tf.float32,
        batch_size: int | None = None,
        buffer_size: BufferSize = 10,
        *,
        predicate: Callable[[Trajectory], Nest] | None = None,
        key: str = SUCCESS_KEY,
        when: str = "last",
        whole_games: bool | None = None,
    ) -> None:
        if prefix in ("last", "any"):
            raise ValueError(
                f"The second argument is the prefix, but got {prefix!r}. Pass key= and "
                f"when={prefix!r} by keyword."
            )
        over = "last" if one_of("when", when, ("last", "any")) == "last" else "max"
        label = "success" if (key, when) == (SUCCESS_KEY, "last") else f"{when} {key}"
        if predicate is None:
            source = Source(label, Info(info_key("key", key), is_flag=True), _given_flags)
        elif key == SUCCESS_KEY:
            function = UserFunction("predicate", function_of("predicate", predicate))
            source = Source(label, function, _single_flags)
        else:
            raise ValueError(
                f"SuccessRateMetric got key={key!r} and a predicate. Pass a key or a predicate, "
                "not both."
            )
        self._signal = PerEpisode(source, over)
        super().__init__(name, prefix, dtype, batch_size, buffer_size, whole_games=whole_games)


@configurable
class InfoMetric(_Preset):
    """A statistic of a number or boolean in the environment's `info`, over recent episodes.

    It is `EpisodeMetric(key, "info/" + key)`. Only steps that have the key count, and an episode
    without such a step is left out. Until the key has come, the metric is absent, and reports list
    the keys that have.

    In a `Trajectory`, the info is `policy_info`. As in Gymnasium's vector environments, `[B]`
    booleans under `"_" + key` may say which environments have set the key.

    The result is a scalar. See `EpisodeMetric` and `TFStepMetric` for the other arguments.

    Args:
        key: The info key. "a/b" means `info["a"]["b"]`.
        name: The name in logs. It defaults to `key`.
    """

    def __init__(
        self,
        key: str,
        over: str = "sum",
        statistic: str = "mean",
        name: str | None = None,
        prefix: str = "Metrics",
        dtype: tf.DType = tf.float32,
        batch_size: int | None = None,
        buffer_size: BufferSize = 10,
        *,
        whole_games: bool | None = None,
    ) -> None:
        self._signal = PerEpisode(info_source(info_key("key", key)), one_of("over", over, FOLDS))
        self._statistic, name = statistic, key if name is None else name
        super().__init__(name, prefix, dtype, batch_size, buffer_size, whole_games=whole_games)


@configurable
class EpisodeSumMetric(_Preset):
    """A statistic of a quantity that you compute at each step, summed over each episode.

    It is `EpisodeMetric(name, per_step)`. The result is a scalar. See `EpisodeMetric` and
    `TFStepMetric` for the other arguments.

    Args:
        per_step: A function of a `Trajectory`, as for `of` of `EpisodeMetric`.
    """

    def __init__(
        self,
        per_step: Callable[[Trajectory], Nest],
        name: str = "EpisodeSum",
        prefix: str = "Metrics",
        dtype: tf.DType = tf.float32,
        batch_size: int | None = None,
        buffer_size: BufferSize = 10,
        *,
        statistic: str = "mean",
        whole_games: bool | None = None,
    ) -> None:
        if name in STATISTICS and name != statistic:
            raise ValueError(
                f"The second argument is the name, so this metric would compute the {statistic} "
                f"and call it {name!r}. Pass statistic={name!r} by keyword."
            )
        function = UserFunction("per_step", function_of("per_step", per_step))
        self._signal, self._statistic = PerEpisode(Source("custom", function, summed)), statistic
        super().__init__(name, prefix, dtype, batch_size, buffer_size, whole_games=whole_games)


def _given_flags(xp: Arrays, info: InfoValues) -> Array:
    flags = any_nonzero(xp, info.values)
    return flags if info.present is None else flags & info.present


def _single_flags(xp: Arrays, holds: Nest) -> Array:
    if tf.nest.is_nested(holds) or math.prod(size or 2 for size in holds.shape[1:]) != 1:
        raise ValueError(
            f"predicate must return one value for each environment, but returned {holds}."
        )
    return any_nonzero(xp, holds)


def default_metrics() -> list[TFStepMetric]:
    """New metrics, configured as gin says."""
    return [
        counters.EnvironmentSteps(),
        counters.NumberOfEpisodes(),
        AverageReturnMetric(),
        StdReturnMetric(),
        MaxReturnMetric(),
        MinReturnMetric(),
        AverageEpisodeLengthMetric(),
    ]
