"""Metrics of actions: the newest ones themselves, and how often each is taken."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfmetrics.config import configurable, drop_in, within_memory_limit
from tfmetrics.core.accumulators import Frequencies, View
from tfmetrics.core.arrays import Array, Arrays, Operation
from tfmetrics.core.nests import DENSE, Nest, with_paths
from tfmetrics.core.packing import Packing, pack
from tfmetrics.core.rules import Rule
from tfmetrics.core.series import Series
from tfmetrics.core.signals import PerStep, Source, as_matrix
from tfmetrics.core.spec import Spec, Value
from tfmetrics.core.statistics import Samples, Summary
from tfmetrics.core.windows import Window
from tfmetrics.metrics.base import TFHistogramStepMetric, TFMultiMetricStepMetric
from tfmetrics.metrics.builtin import BufferSize, BuiltinMetric, number_type
from tfmetrics.metrics.declared import window
from tfmetrics.runtime import tracing
from tfmetrics.runtime.distribute import Replicas

_ACTIONS = Source("actions", "action", pack)


@drop_in
class ChosenActionHistogram(BuiltinMetric, TFHistogramStepMetric):
    """The most recent actions, logged as a histogram for each component.

    The result has the structure of the actions, with tensors of shape `[count, ...]` in the storage
    order of `TFDeque.data`. In `buffer`, a nested action is flattened into one float64 vector.
    Actions are stored as float64, so integers are exact up to 2**53. See `TFStepMetric` for the
    other arguments.

    Args:
        dtype: The dtype of the result. None keeps the dtype of the actions.
        buffer_size: How many actions to keep. It must be a number.
        skip_boundaries: Whether to leave out the actions of steps that only reset an environment.
            TF-Agents includes them, and so does the default.
    """

    def __init__(
        self,
        name: str = "ChosenActionHistogram",
        dtype: tf.DType | None = None,
        buffer_size: int = 100,
        *,
        skip_boundaries: bool = False,
        whole_games: bool | None = None,
    ) -> None:
        if buffer_size is None or isinstance(buffer_size, str):
            raise ValueError(
                f"buffer_size must be a number, but is {buffer_size!r}. The histogram keeps the "
                "actions themselves, so it needs a window."
            )
        if isinstance(dtype, int):
            raise ValueError(f"dtype must be a type, but is {dtype}; pass buffer_size by keyword.")
        signal = PerStep(_ACTIONS, None if skip_boundaries else Rule.EVERY_TRANSITION)
        # Before its first step, a worker may already read the others' actions.
        unseen = tf.float64 if Replicas.of_scope().span_workers else tf.int32
        spec = _ActionsSpec(
            signal,
            window(buffer_size, (1,)),
            dtype=None if dtype is None else tf.as_dtype(dtype),
            details={"skip_boundaries": skip_boundaries},
            name=name,
            packing=Packing(tf.TensorSpec([], dtype or unseen)),
            is_known=tracing.in_v1_graph(),
        )
        super().__init__(name, "Metrics", spec, whole_games=whole_games)

    def _series(self, xp: Arrays, value: Value) -> list[Series]:
        series = []
        for path, leaf in with_paths(value.result):
            key = f"{self.name}/{path}" if path else self.name
            matrix = as_matrix(xp, xp.asarray(leaf))
            for index in range(size := math.prod(leaf.shape[1:])):
                own_key = f"{key}/{index}" if size > 1 else key
                series.append(Series(own_key, matrix[:, index], value.count, is_histogram=True))
        return series


@dataclasses.dataclass(frozen=True, kw_only=True)
class _ActionsSpec(Spec):
    """Learns the structure of the actions from the first step or checkpoint, unless `is_known`."""

    learns_from = "action"
    can_mislead = False

    name: str
    packing: Packing
    is_known: bool
    accepted: set[tuple[object, ...]] = dataclasses.field(
        default_factory=set, init=False, compare=False
    )

    def value(self, xp: Arrays, view: View) -> Value:
        assert isinstance(view, Samples)
        return Value(self.packing.unpack(xp, view.data()), view.count)

    def for_evaluation(self, num_episodes: int) -> Spec:
        return self

    def describe(self) -> dict[str, Any]:
        actions = self.packing.to_json() if self.is_known else None
        return {**self.signal.describe(), **self.details, "actions": actions}

    def item_spec(self) -> tf.TensorSpec:
        is_one = isinstance(self.packing.specs, tf.TensorSpec)
        return self.packing.specs if is_one else super().item_spec()

    def with_fixed_shapes(self) -> Spec:
        return self._holding(self.packing)

    def with_shapes_from(self, field: Nest) -> Spec:
        form = tuple((path, tuple(a.shape[1:]), type(a), a.dtype) for path, a in with_paths(field))
        if form in self.accepted:
            return self
        spec = self._holding(Packing.of_rows(field))
        spec.accepted.add(form)
        return spec

    def restored(self, description: Mapping[str, Any]) -> Spec:
        super().restored({**description, "actions": self.describe()["actions"]})
        actions = description["actions"]
        return self if actions is None else self._holding(Packing.from_json(actions))

    def _holding(self, actions: Packing) -> "_ActionsSpec":
        spec = self
        if not self.is_known:
            assert isinstance(self.accumulator, Window)
            ours = tf.nest.map_structure(
                lambda given: tf.TensorSpec(given.shape, self.dtype or given.dtype), actions.specs
            )
            accumulator = window(self.accumulator.size, (actions.size,))
            spec = dataclasses.replace(
                self, accumulator=accumulator, packing=Packing(ours), is_known=True
            )
        if actions.shapes() != spec.packing.shapes():
            raise ValueError(
                f"{self.name} holds actions like {self.packing.specs}, but got {actions.specs}. "
                "Use one histogram for each kind of action, and update it before a graph reads it."
            )
        pairs = zip(*map(tf.nest.flatten, (actions.specs, spec.packing.specs)), strict=True)
        for given, kept in ((given.dtype, kept.dtype) for given, kept in pairs):
            would_wrap = kept.is_integer and kept.size < min(4, given.size)
            if would_wrap or (given.is_floating and not kept.is_floating):
                raise ValueError(
                    f"{self.name} holds {kept.name} actions and would truncate {given.name} ones; "
                    "give it a wider or floating dtype."
                )
        return spec


@configurable
class ActionFrequencyMetric(BuiltinMetric, TFMultiMetricStepMetric):
    """The fraction of the most recent steps that took each discrete action.

    The result has the shape `[num_actions]`. It is all zeros before the first step, and NaN while
    the window holds an action that is out of range. Steps that only reset do not count. See
    `TFStepMetric` for the other arguments.

    Args:
        num_actions: The actions are the integers from 0 to `num_actions - 1`.
        buffer_size: How many actions to cover. None covers all since `reset()`, and "report" all
            since the last report.
    """

    def __init__(
        self,
        num_actions: int,
        name: str = "ActionFrequency",
        prefix: str = "Metrics",
        dtype: tf.DType = tf.float32,
        buffer_size: BufferSize = 100,
        *,
        whole_games: bool | None = None,
    ) -> None:
        self._num_actions = size = within_memory_limit("num_actions", num_actions, 8)
        if not number_type(dtype).is_floating:
            raise ValueError(f"dtype must be a floating type, but is {dtype!r}.")
        is_window = buffer_size not in (None, "report")
        accumulator = (
            window(buffer_size) if is_window else Frequencies(size, buffer_size == "report")
        )
        signal = PerStep(Source("action counts", "action", _indices))
        spec = _FrequencySpec(
            signal, accumulator, dtype=number_type(dtype), details={"num_actions": size}
        )
        super().__init__(name, prefix, spec, whole_games=whole_games)

    @property
    def metric_names(self) -> Sequence[str]:
        """The names of the parts of the result: "0", "1" and so on."""
        return [str(action) for action in range(self._num_actions)]


class _FrequencySpec(Spec):
    def value(self, xp: Arrays, view: View) -> Value:
        assert not isinstance(view, Summary)
        count, by_action = self._frequencies().of(view) if isinstance(view, Samples) else view
        steps = xp.cast(count, tf.float64)
        is_whole = xp.equal(xp.reduce(Operation.SUM, by_action), steps)
        shares = xp.where(is_whole, by_action / xp.maximum(steps, 1), np.nan)
        return Value(xp.cast(shares, self.dtype), count)

    def item_spec(self) -> tf.TensorSpec:
        return tf.TensorSpec([], tf.int64)

    def for_evaluation(self, num_episodes: int) -> Spec:
        return dataclasses.replace(self, accumulator=self._frequencies())

    def _frequencies(self) -> Frequencies:
        return Frequencies(self.details["num_actions"])


def _indices(xp: Arrays, action: Nest) -> Array:
    is_scalar = isinstance(action, DENSE) and math.prod(n or 2 for n in action.shape[1:]) == 1
    if not is_scalar or tf.as_dtype(action.dtype).is_floating:
        raise ValueError(
            "ActionFrequencyMetric needs one integer action for each environment, but got "
            f"{action}; use ChosenActionHistogram for other actions."
        )
    return xp.reshape(action, [-1])
