"""What all built-in metrics share: each makes a spec, and this forwards to the engine."""

import functools
import math
import numbers
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

import tensorflow as tf

from tfmetrics import engine
from tfmetrics.config import positive_int, warn_of_leftover_bindings, within_memory_limit
from tfmetrics.core.accumulators import Moments
from tfmetrics.core.rows import Layout
from tfmetrics.core.signals import PerEpisode
from tfmetrics.core.spec import Spec
from tfmetrics.core.statistics import MEAN, Statistic
from tfmetrics.core.windows import Window
from tfmetrics.metrics.base import TFStepMetric
from tfmetrics.runtime import tracing
from tfmetrics.runtime.tf_private import Checkpointed, Saver

STATISTICS = ("mean", "std", "max", "min")
SAVED_NAMES = ("state", "environment_steps", "number_episodes")

BufferSize = int | str | None


class BuiltinMetric(TFStepMetric, Checkpointed):
    """The base of the built-in metrics. The engine does their work, given a `Spec`."""

    def __init__(
        self,
        name: str,
        prefix: str,
        spec: Spec,
        batch_size: int | None = None,
        whole_games: bool | None = None,
    ) -> None:
        super().__init__(name, prefix)
        kind = type(self)
        for ancestor in kind.__mro__[: kind.__mro__.index(BuiltinMetric)]:
            warn_of_leftover_bindings(ancestor.__name__)
        if batch_size is not None:
            batch_size = within_memory_limit("batch_size", batch_size, 8)
        methods = "call", "result", "reset"
        overrides = [m for m in methods if getattr(kind, m) is not getattr(BuiltinMetric, m)]
        self._slot = self.__member__.declare(spec.under(whole_games), batch_size, overrides)
        tracing.set_untracked(self, "_variables", _Variables(self._slot))
        tracing.set_untracked(self, "_savers", self._make_savers())

    @functools.cached_property
    def buffer(self) -> Any:
        return engine.buffer_of(self._slot)

    def __call__(self, trajectory: Any) -> Any:
        return self.__member__.observe(trajectory, Layout.STEP)

    def call(self, trajectory: Any) -> Any:
        if self.__member__.has_own_call:
            return self._slot.engine.observe(trajectory, Layout.STEP)
        return self.__member__.observe(trajectory, Layout.STEP)

    def result(self) -> Any:
        return self._slot.engine.results([self._slot])[0]

    def count(self) -> tf.Tensor:
        return tracing.as_tensors(self._slot.value().count)

    def reset(self) -> tf.Operation | None:
        return self._slot.reset()

    def _make_savers(self) -> dict[str, Saver]:
        return {"state": engine.state_saver(self._slot)}

    def _children_to_save(self, is_export: bool) -> Mapping[str, Any]:
        if is_export:  # Exported functions need the variables that they capture.
            return {f"variable_{index}": variable for index, variable in enumerate(self._variables)}
        return self._savers

    def _child_to_restore(self, name: str) -> Any:
        if name in ("_np_state", "_py_metric"):
            raise ValueError(
                f"The checkpoint for {self.name} was saved by one of TF-Agents' NumPy metrics, and "
                "cannot be restored into tfmetrics. Leave the metrics out of this restore. To keep "
                "a count, restore TF-Agents' counter, and assign its result to the variable of the "
                "tfmetrics counter."
            )
        if name in self._savers:
            self.__member__.is_used = True
            engine.begin_restore(self._slot)
        elif name in (*SAVED_NAMES, "0") and not self.__member__.is_custom:
            raise ValueError(
                f"The checkpoint for {self.name} was saved by another kind of metric, or by a "
                "list. Restore into the same kinds of metrics, in the same order, as were saved."
            )
        return self._savers.get(name)


class _Variables(Sequence[tf.Variable]):
    """Lets `tf.Module.variables` find a metric's variables, which are created on first access."""

    def __init__(self, slot: engine.Slot) -> None:
        self._slot = slot

    def __iter__(self) -> Iterator[tf.Variable]:
        return iter(self._slot.variables)

    def __getitem__(self, index: Any) -> Any:
        return self._slot.variables[index]

    def __len__(self) -> int:
        return len(self._slot.variables)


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
        *,
        whole_games: bool | None = None,
    ) -> None:
        spec = Spec(self._signal, buffer(buffer_size), self._report, number_type(dtype))
        name = self._default_name if name is None else name
        super().__init__(name, prefix, spec, batch_size, whole_games)


def buffer(buffer_size: BufferSize, shape: tuple[int, ...] = ()) -> Moments | Window:
    """The accumulator that `buffer_size` asks for, for values of this shape."""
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
        known = None if isinstance(dtype, numbers.Number) else tf.as_dtype(tf.as_dtype(dtype).name)
    except TypeError:
        known = None
    if known is None or not (known.is_floating or known.is_integer):
        raise ValueError(f"dtype must be a floating or integer type, but is {dtype!r}.")
    return known


def function_of(argument: str, function: Any, of: str = "a trajectory") -> Any:
    if not callable(function):
        raise ValueError(f"{argument} must be a function of {of}, not {function!r}.")
    return function
