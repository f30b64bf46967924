"""What all built-in metrics share: each makes a spec, and this forwards to the engine."""

import functools
import math
import numbers
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

import tensorflow as tf
from absl import logging

from tfmetrics.config import positive_int, warn_of_leftover_bindings, within_memory_limit
from tfmetrics.core.accumulators import Moments, Window
from tfmetrics.core.rows import Layout
from tfmetrics.core.signals import PerEpisode
from tfmetrics.core.spec import Spec
from tfmetrics.core.statistics import MEAN, Statistic
from tfmetrics.metrics.base import TFStepMetric
from tfmetrics.metrics.members import Declared
from tfmetrics.runtime import checkpoint, tracing
from tfmetrics.runtime.tf_private import Checkpointed, Saver, Tensors

STATISTICS = ("mean", "std", "max", "min")

BufferSize = int | str | None


class BuiltinMetric(TFStepMetric, Checkpointed):
    """Gets rollouts, graphs, staging, checkpoints, replicas and merging for a spec."""

    def __init__(self, name: str, prefix: str, spec: Spec, batch_size: int | None = None) -> None:
        super().__init__(name, prefix)
        kind = type(self)
        for ancestor in kind.__mro__[: kind.__mro__.index(BuiltinMetric)]:
            warn_of_leftover_bindings(ancestor.__name__)
        if batch_size is not None:
            batch_size = within_memory_limit("batch_size", batch_size, 8)
        self._declared = Declared(self.__member__, spec, batch_size)
        if all(getattr(kind, m) is getattr(BuiltinMetric, m) for m in ("call", "result", "reset")):
            self.__member__ = self._declared
        else:  # A user's subclass has its own code around the spec.
            self.__member__.inner = self._declared
        tracing.set_untracked(self, "_variables", _Variables(self._declared))
        tracing.set_untracked(self, "_savers", self._make_savers())

    def __call__(self, trajectory: Any) -> Any:
        """Observes one step of `[B]` environments, or an unbatched one, and returns it."""
        return self.__member__.observe(trajectory, Layout.STEP)

    def call(self, trajectory: Any) -> Any:
        """The update itself, for a subclass that overrides it to call."""
        return self._declared.observe(trajectory, Layout.STEP)

    def result(self) -> Any:
        """The value of the metric, over all replicas."""
        return self._declared.engine.results([self._declared.slot])[0]

    def count(self) -> tf.Tensor:
        """The number of episodes behind `result()`, an int64 scalar.

        For a metric of actions or steps, it is the number of those.
        """
        return tracing.as_tensors(self._declared.value().count)

    def reset(self) -> tf.Operation | None:
        """Forgets counts and finished episodes; episodes in progress keep their totals.

        In a v1 graph, returns the op to run.
        """
        return self._declared.engine.reset([self._declared.slot])

    def _make_savers(self) -> dict[str, Saver]:
        return {"state": self._saver(checkpoint.save, checkpoint.restore)}

    def _saver(self, save: Any, restore: Any, *arguments: Any) -> Saver:
        return Saver(*(functools.partial(self._run, f, *arguments) for f in (save, restore)))

    def _run(self, function: Any, *arguments: Any) -> Tensors:
        return function(self._declared.engine, self._declared.slot, *arguments)

    def _children_to_save(self, is_export: bool) -> Mapping[str, Any]:
        if is_export:  # Exported functions need the variables that they capture.
            return {f"variable_{index}": variable for index, variable in enumerate(self._variables)}
        return self._savers

    def _child_to_restore(self, name: str) -> Any:
        if name == "_np_state":
            logging.warning(
                "%s starts empty: its checkpoint is of one of TF-Agents' NumPy metrics. To carry a "
                "count over, restore that metric and assign its result to our counter's variable.",
                self.name,
            )
        self.__member__.is_used |= name in self._savers
        return self._savers.get(name)


class _Variables(Sequence[tf.Variable]):
    """Where a module's `variables` finds a metric's. They are made only if it looks."""

    def __init__(self, declared: Declared) -> None:
        self._declared = declared

    def __iter__(self) -> Iterator[tf.Variable]:
        self._declared.engine.expose()
        return iter(self._declared.engine.ledger.variables(self._declared.slot))

    def __getitem__(self, index: Any) -> Any:
        return [*iter(self)][index]

    def __len__(self) -> int:
        return len([*iter(self)])


class EpisodeMetric(BuiltinMetric):
    """A metric of episodes that has no settings of its own."""

    _default_name: ClassVar[str]
    _signal: ClassVar[PerEpisode]
    _report: ClassVar[Statistic] = MEAN

    def __init__(
        self,
        name: str | None = None,
        prefix: str = "Metrics",
        dtype: tf.DType = tf.float32,
        batch_size: int | None = None,
        buffer_size: BufferSize = 10,
    ) -> None:
        """Makes the metric.

        Args:
            name: the name in logs; by default the class's, without the word Metric.
            prefix: the scope of its summaries.
            dtype: of the result. Sums are always kept in float64.
            batch_size: the number of environments; None takes it from the first trajectory.
            buffer_size: how many of the newest episodes to cover. None covers all since `reset()`,
                and "report" all since the last report.
        """
        spec = Spec(self._signal, buffer(buffer_size), self._report, number_type(dtype))
        super().__init__(self._default_name if name is None else name, prefix, spec, batch_size)


def buffer(buffer_size: BufferSize, shape: tuple[int, ...] = ()) -> Moments | Window:
    """What keeps values of this shape as `buffer_size` says."""
    if buffer_size is None or (isinstance(buffer_size, str) and buffer_size == "report"):
        return Moments(shape, until_report=buffer_size is not None)
    if isinstance(buffer_size, str):
        raise ValueError(f'buffer_size must be a number, None or "report", but is {buffer_size!r}.')
    return window(buffer_size, shape)


def window(buffer_size: Any, shape: tuple[int, ...] = ()) -> Window:
    size = positive_int("buffer_size", buffer_size)
    return Window(within_memory_limit("buffer_size", size, 8 * math.prod(shape)), shape)


def number_type(dtype: Any) -> tf.DType:
    """`dtype` as a floating or integer type. TensorFlow would take a stray size for one."""
    try:
        known = None if isinstance(dtype, numbers.Number) else tf.as_dtype(dtype)
    except TypeError:
        known = None
    if known is None or not (known.is_floating or known.is_integer):
        raise ValueError(f"dtype must be a floating or integer type, but is {dtype!r}.")
    return known


def function_of(argument: str, function: Any, of: str = "a trajectory") -> Any:
    if not callable(function):
        raise ValueError(f"{argument} must be a function of {of}, not {function!r}.")
    return function
