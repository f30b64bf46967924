"""The two ways to declare a metric: of episodes, and of steps."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfmetrics.config import configurable, one_of, positive_int, within_memory_limit
from tfmetrics.core.accumulators import Moments
from tfmetrics.core.arrays import Operation
from tfmetrics.core.nests import Nest
from tfmetrics.core.signals import (
    FOLDS,
    REWARD,
    PerEpisode,
    PerStep,
    Signal,
    Source,
    UserFunction,
    info_source,
    summed,
)
from tfmetrics.core.spec import Spec
from tfmetrics.core.statistics import MEAN, Statistic
from tfmetrics.core.windows import Window
from tfmetrics.metrics.builtin import BufferSize, BuiltinMetric, number_type
from tfmetrics.trajectory import Trajectory

STATISTICS = ("mean", "std", "max", "min")
RETURN = PerEpisode(REWARD)

Quantity = str | Callable[[Trajectory], Nest]
Reduction = str | Callable[[tf.Tensor], tf.Tensor]


@configurable
class EpisodeMetric(BuiltinMetric):
    """A statistic of one number for each of the most recent episodes.

        EpisodeMetric("PeakReward", over="max")
        EpisodeMetric("Damage", "info/damage", statistic="max", buffer_size=100)

    The result is a scalar. It works eagerly, in graphs and under XLA, in a `GroupedMetric`, across
    replicas and actors, and in checkpoints. See `TFStepMetric` for the other arguments.

    Args:
        of: What is read at each step: "reward", "info/<key>", or a function. "info/a/b" means
            `info["a"]["b"]`; steps without the key are skipped, and an episode with no other step
            is left out. A function maps one step, as a `Trajectory` of `[B, ...]` tensors, to
            `[B, ...]` numbers, whose axes after the first are summed. It runs eagerly in eager
            code, and as part of the graph in a graph. A rollout calls it once for each step, and
            then it may not read a metric of the same `MetricSet`.
        over: How to combine the steps of one episode: "sum", "mean", "max", "min" or "last".
        statistic: How to combine the episodes: "mean", "std", "max", "min", or a function from the
            window's values to one number. That gets a float64 `[n]` tensor in no particular order,
            with `n > 0`, and needs a number as `buffer_size`. Read under XLA, it is NaN while a
            window of more than 100 values is not full.
    """

    def __init__(
        self,
        name: str,
        of: Quantity = "reward",
        *,
        over: str = "sum",
        statistic: Reduction = "mean",
        buffer_size: BufferSize = 10,
        prefix: str = "Metrics",
        dtype: tf.DType = tf.float32,
        batch_size: int | None = None,
        whole_games: bool | None = None,
    ) -> None:
        # The presets pass a signal, for what the arguments cannot say.
        signal = (
            of if isinstance(of, Signal) else PerEpisode(_source(of), one_of("over", over, FOLDS))
        )
        spec = _spec(signal, statistic, buffer_size, dtype)
        super().__init__(name, prefix, spec, batch_size, whole_games)


@configurable
class StepMetric(BuiltinMetric):
    """A statistic of one number for each step, by default of all steps since the last report.

        StepMetric("RewardPerStep")

    It needs no finished episode, so it suits endless tasks. Steps that only reset do not count. The
    result is a scalar. See `EpisodeMetric` and `TFStepMetric` for the arguments; here `buffer_size`
    and `count()` are numbers of steps.
    """

    def __init__(
        self,
        name: str,
        of: Quantity = "reward",
        *,
        statistic: Reduction = "mean",
        buffer_size: BufferSize = "report",
        prefix: str = "Metrics",
        dtype: tf.DType = tf.float32,
        batch_size: int | None = None,
        whole_games: bool | None = None,
    ) -> None:
        spec = _spec(PerStep(_source(of)), statistic, buffer_size, dtype)
        super().__init__(name, prefix, spec, batch_size, whole_games)


def buffer(buffer_size: BufferSize, shape: tuple[int, ...] = ()) -> Moments | Window:
    """The accumulator that `buffer_size` asks for, for values of this shape."""
    if buffer_size is None or (isinstance(buffer_size, str) and buffer_size == "report"):
        return Moments(shape, until_report=buffer_size is not None, has_spread=False)
    if isinstance(buffer_size, str):
        raise ValueError(f'buffer_size must be a number, None or "report", but is {buffer_size!r}.')
    return window(buffer_size, shape)


def window(buffer_size: Any, shape: tuple[int, ...] = ()) -> Window:
    size = positive_int("buffer_size", buffer_size)
    return Window(within_memory_limit("buffer_size", size, 8 * math.prod(shape)), shape)


def info_key(argument: str, key: object) -> str:
    if not isinstance(key, str) or not key:
        raise ValueError(f"{argument} must be a key of the info, but is {key!r}.")
    return key


def _source(of: Quantity) -> Source:
    if callable(of):
        return Source("custom", UserFunction("of", of), summed)
    if isinstance(of, str) and (of == "reward" or (of.startswith("info/") and of != "info/")):
        return REWARD if of == "reward" else info_source(of.removeprefix("info/"))
    raise ValueError(
        f'of must be "reward", "info/<key>" or a function of a trajectory, but is {of!r}.'
    )


def _spec(
    signal: Signal, statistic: Reduction | Statistic, buffer_size: BufferSize, dtype: tf.DType
) -> Spec:
    if not isinstance(statistic, Statistic):
        name = "apply" if callable(statistic) else one_of("statistic", statistic, STATISTICS)
        statistic = Statistic(name, (statistic,) if callable(statistic) else ())
    accumulator = buffer(buffer_size)
    extreme = {"max": Operation.MAX, "min": Operation.MIN}.get(statistic.name)
    if isinstance(accumulator, Window):
        accumulator = dataclasses.replace(accumulator, extremes=(extreme,))
    elif statistic.arguments:
        raise ValueError(
            f"buffer_size must be a number, but is {buffer_size!r}. A quantile or a function needs "
            "a window of the values themselves."
        )
    else:  # Reports show the spread of the returns beside their mean.
        has_spread = statistic != MEAN or signal == RETURN
        accumulator = dataclasses.replace(
            accumulator, has_spread=has_spread, needs_extremes=bool(extreme)
        )
    return Spec(signal, accumulator, statistic, number_type(dtype))
