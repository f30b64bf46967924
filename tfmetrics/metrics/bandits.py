"""How far a bandit's choices are from a baseline's."""

import functools
from collections.abc import Callable, Mapping

import tensorflow as tf

from tfmetrics.config import configurable
from tfmetrics.core.accumulators import Latest, Moments
from tfmetrics.core.arrays import align
from tfmetrics.core.nests import Nest
from tfmetrics.core.rules import Rule
from tfmetrics.core.signals import PerStep, Source, UserFunction, summed
from tfmetrics.core.spec import Spec
from tfmetrics.core.statistics import MEAN, Statistic
from tfmetrics.metrics.builtin import BuiltinMetric, function_of, number_type
from tfmetrics.trajectory import Trajectory


@configurable
class RegretMetric(BuiltinMetric):
    """A bandit's regret: the baseline's reward minus the reward received.

    The result is a scalar. Every transition counts, except one from LAST to FIRST. If the reward is
    a dict, its entry "reward" is used. See `TFStepMetric` for `name` and `dtype`.

    Args:
        baseline_reward_fn: A TensorFlow function from `[B, ...]` observations to `[B]` rewards.
        cumulative: False gives the mean over the batch of the latest step. True gives the sum over
            all steps since `reset()`.
    """

    def __init__(
        self,
        baseline_reward_fn: Callable[[Nest], Nest],
        name: str = "RegretMetric",
        dtype: tf.DType = tf.float32,
        *,
        cumulative: bool = False,
    ) -> None:
        source = _source("regret", _regret, "baseline_reward_fn", baseline_reward_fn)
        super().__init__(name, "Metrics", _spec(source, cumulative, dtype))


@configurable
class SuboptimalArmsMetric(BuiltinMetric):
    """How often a bandit's action differs from the baseline's.

    The result is a scalar. Every transition counts, except one from LAST to FIRST. See
    `TFStepMetric` for `name` and `dtype`.

    Args:
        baseline_action_fn: A TensorFlow function from `[B, ...]` observations to `[B]` actions.
        cumulative: False gives the fraction of the latest step's actions that differ. True gives
            the number of such actions since `reset()`.
    """

    def __init__(
        self,
        baseline_action_fn: Callable[[Nest], Nest],
        name: str = "SuboptimalArmsMetric",
        dtype: tf.DType = tf.float32,
        *,
        cumulative: bool = False,
    ) -> None:
        source = _source("suboptimal arms", _misses, "baseline_action_fn", baseline_action_fn)
        super().__init__(name, "Metrics", _spec(source, cumulative, dtype))


def _spec(source: Source, cumulative: bool, dtype: tf.DType) -> Spec:
    signal = PerStep(source, Rule.GAMES)
    if cumulative:
        return Spec(signal, Moments(has_spread=False), Statistic("sum"), number_type(dtype))
    return Spec(signal, Latest(has_spread=False), MEAN, number_type(dtype))


def _source(
    label: str, compare: Callable[..., tf.Tensor], argument: str, baseline: Callable[[Nest], Nest]
) -> Source:
    function = functools.partial(compare, function_of(argument, baseline, "observations"))
    return Source(label, UserFunction(argument, function), summed)


def _regret(baseline: Callable[[Nest], Nest], rows: Trajectory) -> tf.Tensor:
    reward = rows.reward
    if isinstance(reward, Mapping):
        reward = reward.get("reward", reward)
    if not isinstance(reward, tf.Tensor):
        raise ValueError(
            f'RegretMetric needs one array of rewards, or a dict with "reward", but got {reward}.'
        )
    return _row_means(_like(reward, baseline(rows.observation)) - tf.cast(reward, tf.float64))


def _misses(baseline: Callable[[Nest], Nest], rows: Trajectory) -> tf.Tensor:
    if not isinstance(rows.action, tf.Tensor):
        raise ValueError(f"SuboptimalArmsMetric needs one array of actions, but got {rows.action}.")
    differs = tf.not_equal(
        _like(rows.action, baseline(rows.observation)), tf.cast(rows.action, tf.float64)
    )
    return _row_means(tf.cast(differs, tf.float64))


def _like(actual: tf.Tensor, baseline: Nest) -> tf.Tensor:
    """Broadcasts only the baseline, row by row, so that `[B]` and `[B, 1]` never make `[B, B]`."""
    baseline = tf.cast(tf.convert_to_tensor(baseline, dtype_hint=tf.float64), tf.float64)
    if (baseline.shape.rank or 0) > actual.shape.rank:
        raise ValueError(
            f"The baseline function must return the shape {actual.shape}, but returned "
            f"{baseline.shape}."
        )
    if baseline.shape.rank is not None:
        baseline = align(baseline, actual)
    if baseline.shape.rank == actual.shape.rank:
        return baseline
    return tf.ensure_shape(tf.broadcast_to(baseline, tf.shape(actual)), actual.shape)


def _row_means(values: tf.Tensor) -> tf.Tensor:
    return tf.reduce_mean(values, [*range(1, values.shape.rank)])
