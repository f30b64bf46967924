"""A metric for each task, level or agent."""

import dataclasses
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfmetrics.config import configurable, within_memory_limit
from tfmetrics.core.accumulators import Moments, View
from tfmetrics.core.arrays import Array, Arrays, Operation
from tfmetrics.core.info import InfoValues
from tfmetrics.core.series import Series, scalars
from tfmetrics.core.signals import Info, PerEpisode, Source
from tfmetrics.core.spec import Spec, Value
from tfmetrics.core.statistics import MEAN, Samples
from tfmetrics.core.windows import Window
from tfmetrics.engine import BuiltinHandle, Metric, handle_of
from tfmetrics.metrics.builtin import BuiltinMetric
from tfmetrics.metrics.declared import StepMetric, info_key
from tfmetrics.runtime import tracing

MACRO = "macro"


@configurable
class GroupedMetric(BuiltinMetric):
    """Computes a metric separately for each task, level or agent, with a window for each.

    The result is a dict with each group's result under its name. Under "macro" it has the
    unweighted mean of the groups that have finished an episode. Logs use the keys `<name>/<group>`,
    and leave out groups without an episode. `buffer` is a dict with a `TFDeque` for each group.

    Args:
        metric: A built-in metric of episodes or a `StepMetric`, whose settings are copied. The
            counters, the metrics of actions and bandits, and your own subclasses cannot be grouped.
        groups: The names of the groups, in a fixed order.
        by: Either `[B]` indices into `groups`, one for each environment, or an info key. The key's
            last value in an episode, or for a step the last so far, must be an index into `groups`
            or, in eager code, a name as a string. What has no group is left out, with a warning.
        name: The name in logs. It defaults to the name of `metric` followed by "ByGroup".
        whole_games: See `TFStepMetric`. It defaults to the setting of `metric`.
    """

    def __init__(
        self,
        metric: Metric,
        groups: Iterable[object],
        by: str | Sequence[int] = "task",
        name: str | None = None,
        *,
        whole_games: bool | None = None,
    ) -> None:
        handle = handle_of(metric)
        state = handle.state if isinstance(handle, BuiltinHandle) else None
        is_fit = state and (type(state.spec.signal) is PerEpisode or isinstance(metric, StepMetric))
        if state is None or not is_fit or state.spec.signal.groups:
            raise ValueError(
                "metric must be a built-in metric of episodes, such as AverageReturnMetric(), or a "
                f"StepMetric, but is {metric!r}."
            )
        inner, accumulator = state.spec, state.spec.accumulator
        assert isinstance(accumulator, Moments | Window)
        names = _names(groups, 8 * getattr(accumulator, "size", 4) * math.prod(accumulator.shape))
        signal = dataclasses.replace(inner.signal, by=_group_source(by, names), groups=names)
        # A further group takes the values that belong to none.
        accumulator = dataclasses.replace(accumulator, groups=len(names) + 1)
        if isinstance(accumulator, Moments):
            has_spread = inner.statistic != MEAN and accumulator.has_spread
            lanes = signal.by if isinstance(signal.by, tuple) else ()
            accumulator = dataclasses.replace(accumulator, has_spread=has_spread, lane_groups=lanes)
        spec = _GroupedSpec(signal, accumulator, inner.statistic, inner.dtype, inner.details)
        name = f"{state.name}ByGroup" if name is None else name
        whole_games = inner.signal.whole_games if whole_games is None else whole_games
        super().__init__(name, handle.prefix or "", spec, state.batch_size, whole_games)
        self._parts: Sequence[str]
        tracing.set_untracked(self, "_parts", getattr(metric, "metric_names", ()))

    def count(self) -> tf.Tensor:
        """Counts the episodes that the result covers.

        Returns:
            An int64 scalar, the sum over all groups.
        """
        return tracing.as_tensors(self._builtin.value().count[MACRO])

    def _series(self, xp: Arrays, value: Value) -> list[Series]:
        counts = value.count if self.__handle__ is self._builtin else self._builtin.value().count
        return [
            series
            for group, result in value.result.items()
            for series in scalars(xp, f"{self.name}/{group}", result, counts[group], self._parts)
        ]


class _GroupedSpec(Spec):
    def value(self, xp: Arrays, view: View) -> Value:
        counts, names = view.count[:-1], [*self.signal.groups, MACRO]
        total = xp.reduce(Operation.SUM, counts)

        def by_name(leaf: Array) -> list[Array]:
            mean = Samples(xp, xp.cast(leaf[:-1], tf.float64), counts > 0).mean()
            macro = xp.where(total > 0, xp.cast(mean, tf.as_dtype(leaf.dtype)), leaf[0])
            return [*xp.unstack(leaf[:-1]), macro[()]]

        nest = self.statistic(xp, view, self.dtype)
        if tf.nest.is_nested(nest):
            leaves = zip(*map(by_name, tf.nest.flatten(nest)), strict=True)
            results = [tf.nest.pack_sequence_as(nest, list(of_group)) for of_group in leaves]
        else:
            results = by_name(nest)
        all_counts = [*xp.unstack(counts), total]
        return Value(*(dict(zip(names, each, strict=True)) for each in (results, all_counts)))

    def warning(self, view: View) -> str | None:
        if not (isinstance(self.signal.by, Source) and view.count[-1]):
            return None
        return (
            f"leaves out episodes whose {self.signal.by.label} is missing, or is neither a name in "
            f"groups nor an index from 0 to {len(self.signal.groups) - 1}. Add their groups, or "
            "correct `by`."
        )


def _names(groups: Any, bytes_each: int) -> tuple[str, ...]:
    # A set's order, which gives the indices their names, differs from one process to the next.
    if isinstance(groups, str | set | frozenset) or not isinstance(groups, Iterable):
        raise ValueError(f"groups must be a list of names, in a fixed order, but is {groups!r}.")
    groups = groups if hasattr(groups, "__len__") else list(groups)
    within_memory_limit("The number of groups", len(groups), bytes_each)
    names = tuple(map(str, groups))
    if len({*names, MACRO, ""}) != len(names) + 2:
        raise ValueError(f"groups must be distinct names other than {MACRO!r}, but is {groups!r}.")
    return names


def _group_source(by: Any, names: tuple[str, ...]) -> tuple[int, ...] | Source:
    if isinstance(by, str):
        return Source(
            f"info {by!r}", Info(info_key("by", by), names=names), _from_one, is_optional=True
        )
    indices = np.asarray(by)
    is_index = indices.dtype.kind in "iu" and indices.ndim == 1
    if not (is_index and ((indices >= 0) & (indices < len(names))).all()):
        raise ValueError(
            f"by must be an info key, or an index from 0 to {len(names) - 1} for each environment, "
            f"but is {by!r}."
        )
    return tuple(indices.tolist())


def _from_one(xp: Arrays, info: InfoValues) -> Array:
    return xp.cast(info.values, tf.float64) + 1  # So that 0 is left for an episode without a group.
