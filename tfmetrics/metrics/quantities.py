"""Metrics of a quantity that the user names: an info key, or a function of the rows."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfmetrics.config import configurable, one_of
from tfmetrics.core.episodes import Fold
from tfmetrics.core.signals import PerEpisode
from tfmetrics.core.sources import Source, UserFunction, info_source, summed
from tfmetrics.core.spec import Spec
from tfmetrics.core.statistics import Statistic
from tfmetrics.metrics.builtin import (
    STATISTICS,
    BufferSize,
    BuiltinMetric,
    buffer,
    function_of,
    number_type,
)
from tfmetrics.trajectory import Trajectory

_FOLDS = {"sum": Fold.SUM, "mean": Fold.SUM, "max": Fold.MAX, "min": Fold.MIN, "last": Fold.LAST}


@configurable
class InfoMetric(BuiltinMetric):
    """A statistic of a number or boolean in the environment's `info`, over recent episodes.

    Only steps that have the key count, and an episode without such a step is left out. If no step
    has had the key when the first episode ends, it is taken as misspelt and raises a `ValueError`.
    An environment that sets a key only rarely should set it to None in the other steps.

    In a `Trajectory`, the info is `policy_info`. As in Gymnasium's vector environments, `[B]`
    booleans under `"_" + key` may say which environments have set the key.

    The result is a scalar. See `TFStepMetric` for the other arguments.

    Args:
        key: The info key. "a/b" means `info["a"]["b"]`.
        over: How to combine the steps of one episode: "sum", "mean", "max", "min" or "last".
        statistic: How to combine the episodes: "mean", "std", "max" or "min".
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
        source, fold = info_source(info_key("key", key)), _FOLDS[one_of("over", over, _FOLDS)]
        signal = PerEpisode(source, fold, is_mean=over == "mean")
        report = Statistic(one_of("statistic", statistic, STATISTICS))
        spec = Spec(signal, buffer(buffer_size), report, number_type(dtype), {"over": over})
        super().__init__(key if name is None else name, prefix, spec, batch_size, whole_games)


@configurable
class EpisodeSumMetric(BuiltinMetric):
    """A statistic of a quantity that you compute at each step, summed over each episode.

    The result is a scalar. See `TFStepMetric` for the other arguments.

    Args:
        per_step: A function from one step, as a `Trajectory` of `[B, ...]` tensors, to `[B, ...]`
            numbers. Axes after the first are summed. It runs eagerly in eager code, and as part of
            the graph in a graph. A rollout calls it once for each step, and during a rollout it may
            not read a metric of the same `MetricSet`.
        statistic: How to combine the most recent episodes: "mean", "std", "max" or "min".
    """

    def __init__(
        self,
        per_step: Callable[[Trajectory], Any],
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
        source = Source(
            "custom", UserFunction("per_step", function_of("per_step", per_step)), summed
        )
        report = Statistic(one_of("statistic", statistic, STATISTICS))
        spec = Spec(PerEpisode(source), buffer(buffer_size), report, number_type(dtype))
        super().__init__(name, prefix, spec, batch_size, whole_games)


def info_key(argument: str, key: Any) -> str:
    if not isinstance(key, str) or not key:
        raise ValueError(f"{argument} must be a key of the info, but is {key!r}.")
    return key
