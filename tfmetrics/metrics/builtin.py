"""What all built-in metrics share: each makes a spec, and this forwards to the engine."""

import functools
import numbers
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeVar

import tensorflow as tf

from tfmetrics import engine
from tfmetrics.config import within_memory_limit
from tfmetrics.core.nests import Nest
from tfmetrics.core.spec import Spec
from tfmetrics.core.transitions import Axes
from tfmetrics.metrics.base import TFStepMetric
from tfmetrics.runtime import tracing
from tfmetrics.runtime.distribute import Replicas
from tfmetrics.runtime.tf_private import Checkpointed, Saver
from tfmetrics.trajectory import TrajectoryLike

SAVED_NAMES = ("state", "environment_steps", "number_episodes")

_Function = TypeVar("_Function")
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
        if batch_size is not None:
            batch_size = within_memory_limit("batch_size", batch_size, 8)
        own = self.__handle__
        replicas = own.replicas or Replicas(None)
        self._builtin = engine.BuiltinHandle(
            own, spec.with_whole_games(whole_games), replicas, batch_size
        )
        methods = "call", "result", "reset"
        replaced = [m for m in methods if getattr(type(self), m) is not getattr(BuiltinMetric, m)]
        own.builtin, own.call = self._builtin, own.call if "call" in replaced else None
        self.__handle__ = own if replaced else self._builtin
        tracing.set_untracked(self, "_variables", _Variables(self._builtin))
        tracing.set_untracked(self, "_savers", self._make_savers())

    @functools.cached_property
    def buffer(self) -> engine.TFDeque | dict[str, engine.TFDeque] | None:
        return engine.buffer_of(self._builtin)

    def __call__(self, trajectory: TrajectoryLike) -> TrajectoryLike:
        return self.__handle__.observe(trajectory, Axes.STEP)

    def call(self, trajectory: TrajectoryLike) -> TrajectoryLike:
        handle = self._builtin if self.__handle__.call else self.__handle__
        return handle.observe(trajectory, Axes.STEP)

    def result(self) -> Nest:
        return engine.results_of(self._builtin.group, [self._builtin.state])[0]

    def count(self) -> tf.Tensor:
        return tracing.as_tensors(self._builtin.value().count)

    def reset(self) -> tf.Operation | None:
        return self._builtin.reset()

    def _make_savers(self) -> dict[str, Saver]:
        return {"state": engine.state_saver(self._builtin)}

    def _children_to_save(self, is_export: bool) -> Mapping[str, Any]:
        if is_export:  # Exported functions need the variables that they capture.
            return {f"variable_{index}": variable for index, variable in enumerate(self._variables)}
        return self._savers

    def _child_to_restore(self, name: str) -> object:
        if name in ("_np_state", "_py_metric"):
            raise ValueError(
                f"The checkpoint for {self.name} was saved by one of TF-Agents' NumPy metrics, and "
                "cannot be restored into tfmetrics. Leave the metrics out of this restore. To keep "
                "a count, restore TF-Agents' counter, and assign its result to the variable of the "
                "tfmetrics counter."
            )
        if name in self._savers:
            engine.begin_restore(self._builtin)
        elif name in (*SAVED_NAMES, "0") and self.__handle__ is self._builtin:
            raise ValueError(
                f"The checkpoint for {self.name} was saved by another kind of metric, or by a "
                "list. Restore into the same kinds of metrics, in the same order, as were saved."
            )
        return self._savers.get(name)


class _Variables(Sequence[tf.Variable]):
    """Lets `tf.Module.variables` find a metric's variables, which are created on first access."""

    def __init__(self, handle: engine.BuiltinHandle) -> None:
        self._handle = handle

    def __iter__(self) -> Iterator[tf.Variable]:
        return iter(self[:])

    def __getitem__(self, index: Any) -> Any:
        return self._handle.group.variables(self._handle.state)[index]

    def __len__(self) -> int:
        return len(self[:])


def number_type(dtype: tf.DType) -> tf.DType:
    """`dtype` as a floating or integer type. TensorFlow would take a stray size for one."""
    try:
        known = None if isinstance(dtype, numbers.Number) else tf.as_dtype(tf.as_dtype(dtype).name)
    except TypeError:
        known = None
    if known is None or not (known.is_floating or known.is_integer):
        raise ValueError(f"dtype must be a floating or integer type, but is {dtype!r}.")
    return known


def function_of(argument: str, function: _Function, of: str = "a trajectory") -> _Function:
    if not callable(function):
        raise ValueError(f"{argument} must be a function of {of}, not {function!r}.")
    return function
