"""A metric as a declaration: what is read, how it is kept, and how it is reported."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple

import tensorflow as tf

from tfmetrics.config import flag_or_none, within_memory_limit
from tfmetrics.core.accumulators import KEEPS, Accumulator, Moments, View
from tfmetrics.core.arrays import Array, Arrays, Size
from tfmetrics.core.nests import Nest
from tfmetrics.core.signals import Signal
from tfmetrics.core.statistics import MEAN, Statistic
from tfmetrics.core.windows import Window


class Value(NamedTuple):
    """A metric's result, and how many values it covers; None if that is unknown."""

    result: Nest
    count: Array


@dataclasses.dataclass(frozen=True)
class Spec:
    """All that the engine needs to know of a built-in metric. A few metrics override a method.

    Attributes:
        statistic: maps `xp`, the view that `accumulator` merges, and `dtype` to the result.
        details: further facts that say what the state means.
    """

    learns_from: ClassVar[str | None] = None  # A field whose shapes it does not know beforehand.
    can_mislead: ClassVar[bool] = True  # A count or a list of actions is true whatever it lacks.

    signal: Signal
    accumulator: Accumulator
    statistic: Callable[[Arrays, Any, tf.DType], Nest] = MEAN
    dtype: tf.DType = tf.float32
    details: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    def value(self, xp: Arrays, view: View) -> Value:
        return Value(self.statistic(xp, view, self.dtype), view.count)

    def result(self, value: Value) -> Nest:
        """What `result()` gives of a value."""
        return value.result

    def warning(self, view: View) -> str | None:
        """A warning about a view on the host, to follow the metric's name."""
        return None

    def describe(self) -> dict[str, Any]:
        """What the state means, as JSON."""
        return {**self.accumulator.describe(), **self.signal.describe(), **self.details}

    def for_evaluation(self, num_episodes: int) -> "Spec":
        """The spec whose result covers every episode of a run of that many."""
        if not isinstance(self.accumulator, Moments | Window):
            return self
        if not self.signal.of_episodes:  # No window could be sure to hold all the steps.
            is_named = isinstance(self.statistic, Statistic) and not self.statistic.arguments
            everything = Moments(self.accumulator.shape, self.accumulator.groups)
            return dataclasses.replace(self, accumulator=everything) if is_named else self
        shape, groups = self.accumulator.shape, self.accumulator.groups
        size = within_memory_limit(
            "num_episodes", num_episodes, 8 * math.prod(shape) * (groups or 1)
        )
        return dataclasses.replace(self, accumulator=Window(size, shape, groups))

    def with_whole_games(self, whole_games: bool | None) -> "Spec":
        """The spec with this `whole_games`."""
        whole_games = flag_or_none("whole_games", whole_games)
        signal = dataclasses.replace(self.signal, whole_games=whole_games)
        return dataclasses.replace(self, signal=signal)

    def item_spec(self) -> tf.TensorSpec:
        """How users see each value in its window."""
        return tf.TensorSpec(getattr(self.accumulator, "shape", ()), tf.float64)

    def check_num_envs(self, num_envs: Size) -> None:
        """Raises if it cannot take steps of this many environments."""
        by, seeds = self.signal.by, self.signal.seeds or 1
        if isinstance(by, tuple) and num_envs not in (len(by), len(by) * seeds):
            raise ValueError(
                f"by lists the groups of {len(by)} environments, but there are "
                f"{num_envs}. Give it one index for each environment."
            )

    def with_shapes_from(self, field: Nest) -> "Spec":
        """The spec for these `[n, ...]` rows of the field that it `learns_from`."""
        return self

    def with_fixed_shapes(self) -> "Spec":
        """The spec that learns no more, since a graph is about to rely on its shapes."""
        return self

    def restored(self, description: Mapping[str, Any]) -> "Spec":
        """The spec for saved state of this description. Raises a ValueError on a misfit."""
        for key, ours in ({"seeds": None} | self.describe()).items():
            fitting = KEEPS[KEEPS.index(ours) :] if key == "keeps" else [ours]
            if description.get(key) not in fitting:
                raise ValueError(
                    f"the saved `{key}` is {description.get(key)!r}, but the metric's is {ours!r}"
                )
        return self
