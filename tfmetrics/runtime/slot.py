"""One spec with its state."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tfmetrics.core.accumulators import Count
from tfmetrics.core.spec import Spec, Value
from tfmetrics.runtime.distribute import Replicas
from tfmetrics.runtime.state import State


class Slot:
    """What an engine keeps for one metric.

    Attributes:
        name: what warnings and errors call it.
        states: one for each local replica.
        value, tensor: the last read and its result, while they are known to hold.
    """

    def __init__(self, name: str, spec: Spec, replicas: Replicas) -> None:
        self.name, self.spec = name, spec
        self.states = [State(spec.keep.init()) for _ in replicas.ids]
        self.value: Value | None = None
        self.tensor: tf.Tensor | None = None
        self._replicas = replicas
        self._sum: tuple[tf.Variable, Sequence[tf.Variable]] | None = None
        self._prepare_sum()  # Workers must make it together, which they cannot later.

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_sum": None, "value": None, "tensor": None}

    @property
    def first_variable(self) -> tf.Variable:
        """Once it is exposed: the first part, which for a count reads as the sum over replicas."""
        return self.states[0].variables[0] if self._sum is None else self._sum[0]

    def forget_value(self) -> None:
        self.value = self.tensor = None

    def expose(self) -> None:
        if self.states[-1].variables:
            return
        self.forget_value()
        self._prepare_sum()
        firsts = [None] * len(self.states) if self._sum is None else self._sum[1]
        self._replicas.each(lambda replica: self.states[replica].expose(firsts[replica]))

    def adopt(self, spec: Spec) -> None:
        """Takes on the spec that its own has become. Only an empty state changes its shape."""
        if spec.keep != self.spec.keep:
            states = [State(spec.keep.init()) for _ in self.states]
            if self.states[0].variables:  # A `reset` that was traced earlier holds the first part.
                self._replicas.each(lambda i: states[i].expose(self.states[i].variables[0]))
            self.states = states
        self.spec = spec
        self.forget_value()

    def _prepare_sum(self) -> None:
        keep = self.spec.keep
        if self._sum is None and self._replicas.strategy is not None and isinstance(keep, Count):
            self._sum = self._replicas.summed_variable(keep.dtype)
