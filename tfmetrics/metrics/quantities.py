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
    """A statistic of a numeric or boolean info key, folded over each episode; a scalar.

    Only the steps that gave the key count, and an episode without any is left out.

    Args:
        key: of the environment's info, or of `policy_info`. "a/b" is the key "b" within "a".
        over: how an episode's values become one: "sum", "mean", "max", "min" or "last".
        statistic: of the newest episodes: "mean", "std", "max" or "min".
        name: by default, the key.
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
    """A statistic of a per-step quantity of yours, such as a safety cost, summed over episodes.

    `per_step` maps the `[B]` rows of one step, as a trajectory of tensors, to `[B, ...]` numbers.
    Components are summed. `statistic` is "mean", "std", "max" or "min".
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
                f"The second argument is the name, so this would be the {statistic} under the name "
                f"{name!r}. Write statistic={name!r}."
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
