"""A metric as a declaration: what is read, how it is kept, and how it is reported."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import tensorflow as tf

from tfmetrics.core.accumulators import Accumulator, Moments, Window
from tfmetrics.core.arrays import Array, Arrays
from tfmetrics.core.rows import Rows
from tfmetrics.core.signals import Signal
from tfmetrics.core.statistics import MEAN


class Value(NamedTuple):
    """A metric's result, and how many values stand behind it; None if that is unknown."""

    result: Any
    count: Array


@dataclasses.dataclass(frozen=True)
class Spec:
    """The methods serve most metrics as they are; a few metrics override one.

    Attributes:
        report: maps `xp`, the view that `keep` merges, and `dtype` to the result.
        details: further facts that say what the state means.
    """

    signal: Signal
    keep: Accumulator
    report: Callable[[Arrays, Any, tf.DType], Any] = MEAN
    dtype: tf.DType = tf.float32
    details: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    def value(self, xp: Arrays, view: Any) -> Value:
        return Value(self.report(xp, view, self.dtype), view.count)

    def doubt(self, view: Any) -> str | None:
        """A warning about a view on the host, to follow the metric's name."""
        return None

    def describe(self) -> dict[str, Any]:
        """What the state means, as JSON."""
        return {"covers": self.keep.covers, **self.signal.describe(), **self.details}

    def covering(self, num_episodes: int) -> "Spec":
        """The spec whose result is of a whole run of that many episodes."""
        if not (self.signal.tracks and isinstance(self.keep, Moments | Window)):
            return self
        window = Window(num_episodes, self.keep.shape, self.keep.groups)
        return dataclasses.replace(self, keep=window)

    def fitted(self, rows: Rows | None) -> "Spec":
        """The spec for these rows, if it had left a shape open. None closes that as it is."""
        return self

    def restored(self, description: Mapping[str, Any]) -> "Spec":
        """Likewise for state that is described so. Raises a ValueError if that means otherwise."""
        for key, ours in self.describe().items():
            if description.get(key) != ours:
                raise ValueError(
                    f"its `{key}` is {description.get(key)!r} and the metric's is {ours!r}"
                )
        return self
