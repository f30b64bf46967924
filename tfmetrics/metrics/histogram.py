"""The newest actions themselves."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from tfmetrics.config import drop_in
from tfmetrics.core.arrays import Arrays
from tfmetrics.core.nests import with_paths
from tfmetrics.core.packing import Packing, pack
from tfmetrics.core.rules import Rule
from tfmetrics.core.series import Series
from tfmetrics.core.signals import PerStep
from tfmetrics.core.sources import Source, as_matrix
from tfmetrics.core.spec import Spec, Value
from tfmetrics.core.statistics import Samples
from tfmetrics.core.windows import Window
from tfmetrics.metrics.base import TFHistogramStepMetric
from tfmetrics.metrics.builtin import BuiltinMetric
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
        signal = PerStep(_ACTIONS, None if skip_boundaries else Rule.EVERY_ROW)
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

    name: str
    packing: Packing
    is_known: bool
    accepted: set[Any] = dataclasses.field(default_factory=set, init=False, compare=False)

    def value(self, xp: Arrays, view: Samples) -> Value:
        return Value(self.packing.unpack(xp, view.data()), view.count)

    def covering(self, num_episodes: int) -> Spec:
        return self

    def describe(self) -> dict[str, Any]:
        actions = self.packing.to_json() if self.is_known else None
        return {**self.signal.describe(), **self.details, "actions": actions}

    def items(self) -> tf.TensorSpec:
        is_one = isinstance(self.packing.specs, tf.TensorSpec)
        return self.packing.specs if is_one else super().items()

    def fitted(self, field: Any) -> Spec:
        if field is None:
            return self._holding(self.packing)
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
            assert isinstance(self.keep, Window)
            ours = tf.nest.map_structure(
                lambda given: tf.TensorSpec(given.shape, self.dtype or given.dtype), actions.specs
            )
            keep = window(self.keep.size, (actions.size,))
            spec = dataclasses.replace(self, keep=keep, packing=Packing(ours), is_known=True)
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
