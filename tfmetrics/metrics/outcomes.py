"""How episodes went: how long they took, and how they ended."""

import math
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfmetrics.config import configurable, one_of
from tfmetrics.core.arrays import Array, Arrays
from tfmetrics.core.episodes import Fold
from tfmetrics.core.info import Column
from tfmetrics.core.nests import DENSE
from tfmetrics.core.packing import pack
from tfmetrics.core.signals import PerEpisode
from tfmetrics.core.sources import Info, Source, UserFunction, any_nonzero
from tfmetrics.core.spec import Spec
from tfmetrics.core.statistics import MEAN
from tfmetrics.metrics.builtin import (
    BufferSize,
    BuiltinMetric,
    EpisodeMetric,
    buffer,
    function_of,
    number_type,
)
from tfmetrics.metrics.quantities import info_key
from tfmetrics.trajectory import Trajectory

SUCCESS_KEY = "is_success"


def _truncated(xp: Arrays, discount: Any) -> Array:
    return any_nonzero(xp, discount if isinstance(discount, DENSE) else pack(xp, discount))


@configurable
class AverageEpisodeLengthMetric(EpisodeMetric):
    """The mean number of steps in the most recent episodes.

    The result is a scalar, which is 0 until an episode has finished. See `TFStepMetric` for the
    arguments.
    """

    _default_name, _signal = "AverageEpisodeLength", PerEpisode(None, Fold.COUNT)


@configurable
class TruncationRateMetric(EpisodeMetric):
    """The fraction of the most recent episodes that were truncated rather than terminated.

    An episode is truncated if its last transition has a `discount` other than 0. The result is a
    scalar, which is 0 until an episode has finished. See `TFStepMetric` for the arguments.
    """

    _default_name = "TruncationRate"
    _signal = PerEpisode(Source("truncated", "discount", _truncated), Fold.LAST)


@configurable
class SuccessRateMetric(BuiltinMetric):
    """The fraction of the most recent episodes that succeeded.

    The result is a scalar, which is 0 until an episode has finished. See `TFStepMetric` for the
    other arguments.

    Args:
        predicate: An alternative to `key`: a function from one step, as a `Trajectory` of
            `[B, ...]` tensors, to `[B]` booleans. It runs as `per_step` of `EpisodeSumMetric` does.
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
        predicate: Callable[[Trajectory], Any] | None = None,
        key: str = SUCCESS_KEY,
        when: str = "last",
        whole_games: bool | None = None,
    ) -> None:
        if prefix in ("last", "any"):
            raise ValueError(
                f"The second argument is the prefix, but got {prefix!r}. Pass key= and "
                f"when={prefix!r} by keyword."
            )
        fold = Fold.LAST if one_of("when", when, ("last", "any")) == "last" else Fold.MAX
        label = "success" if (key, when) == (SUCCESS_KEY, "last") else f"{when} {key}"
        if predicate is None:
            source = Source(label, Info(info_key("key", key), is_required=True), _given_flags)
        elif key == SUCCESS_KEY:
            function = UserFunction("predicate", function_of("predicate", predicate))
            source = Source(label, function, _single_flags)
        else:
            raise ValueError(
                f"SuccessRateMetric got key={key!r} and a predicate. Pass a key or a predicate, "
                "not both."
            )
        spec = Spec(PerEpisode(source, fold), buffer(buffer_size), MEAN, number_type(dtype))
        super().__init__(name, prefix, spec, batch_size, whole_games)


def _given_flags(xp: Arrays, info: Column) -> Array:
    flags = any_nonzero(xp, info.values)
    return flags if info.present is None else flags & info.present


def _single_flags(xp: Arrays, holds: Any) -> Array:
    if tf.nest.is_nested(holds) or math.prod(size or 2 for size in holds.shape[1:]) != 1:
        raise ValueError(
            f"predicate must return one value for each environment, but returned {holds}."
        )
    return any_nonzero(xp, holds)
