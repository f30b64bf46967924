"""Telling where code runs: eagerly, inside a function, under XLA or in a v1 graph."""

import contextlib
import functools
import re
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import tensorflow as tf

from tfmetrics.core.arrays import HOST, Array, Arrays
from tfmetrics.core.graph_arrays import GraphArrays
from tfmetrics.core.nests import Nest, as_arrays
from tfmetrics.runtime import tf_private
from tfmetrics.runtime.scopes import outside_scopes
from tfmetrics.trajectory import Trajectory, TrajectoryLike

_NUMPY = np.ndarray, np.generic
_T = TypeVar("_T")


def in_v1_graph() -> bool:
    """Whether ops are being built for a `tf.compat.v1.Session`."""
    return not tf.compat.v1.executing_eagerly_outside_functions()


def is_tracing() -> bool:
    """Whether the caller's Python runs only once, to build a `tf.function`."""
    return not tf.executing_eagerly() and tf.inside_function()


def needs_static_shapes() -> bool:
    return tf_private.in_xla() or bool(tf.config.get_visible_devices("GPU"))


def arrays() -> Arrays:
    """The namespace for a call made here: NumPy's if it is eager, and else TensorFlow's."""
    return HOST if tf.executing_eagerly() else graph_arrays()


def graph_arrays() -> GraphArrays:
    return GraphArrays(needs_static_shapes(), tf_private.in_xla())


def apart(work: Callable[[], _T], flags: Array, stand_in: Callable[[], _T]) -> _T:
    """Calls `work`, which under XLA is one unit in the user's program if the `flags` are many.

    Or else XLA copies the code of the user's environment into each of our kernels, which takes
    five times as long, and hands kernels to another thread at each step. The unit is a branch
    that is always taken, and `stand_in` gives values of the same shapes for the other.
    """
    is_compiled = not tf.executing_eagerly() and tf_private.in_xla() and not tf_private.in_export()
    if not (is_compiled and graph_arrays().is_wide(flags)):
        return work()
    return tf.cond(tf_private.opaque(tf.constant(True)), work, stand_in)


def in_order(write: Callable[[], object]) -> tf.Operation | None:
    """Calls `write`. A v1 graph orders ops only inside a function, so there it returns one's op."""
    if not in_v1_graph():
        write()
        return None
    return tf.function(lambda: (write(), tf.constant(True))[1], autograph=False)().op


def after(operation: tf.Operation, trajectory: TrajectoryLike) -> TrajectoryLike:
    """The trajectory as tensors whose evaluation runs `operation`, for a v1 graph."""
    if not isinstance(trajectory, tuple):
        trajectory = Trajectory(
            *(as_arrays(getattr(trajectory, f, ())) for f in Trajectory._fields)
        )
    with tf.control_dependencies([operation]):
        return tf.nest.map_structure(
            lambda leaf: () if leaf is None else tf.identity(leaf), trajectory
        )


def refuse_vectorized_map() -> None:
    if not tf.executing_eagerly() and tf_private.in_vectorized_map():
        raise ValueError(
            "tf.vectorized_map would record only the first element. Return the values from the "
            "map and record them after it, or use tf.map_fn."
        )


def as_tensors(nest: Nest) -> Nest:
    """A nest of arrays or tensors, as tensors. None stays as it is."""
    if isinstance(nest, _NUMPY):
        return tf_private.tensor(np.asarray(nest)) if tf.executing_eagerly() else tf.constant(nest)
    kinds = set(map(type, nest.values())) if type(nest) is dict else set()
    if len(kinds) == 1 and issubclass(kinds.pop(), np.number):  # One op serves many groups.
        together = as_tensors(np.array([*nest.values()]))
        return dict(zip(nest, tf.raw_ops.Unpack(value=together, num=len(nest)), strict=True))
    if tf.nest.is_nested(nest):
        return tf.nest.map_structure(as_tensors, nest)
    return nest if nest is None or tf.is_tensor(nest) else tf.convert_to_tensor(nest)


def module_name(name: str) -> str:
    """`name` as the identifier that `tf.Module` insists on."""
    if not isinstance(name, str) or not name:
        raise ValueError(f"name must be a non-empty string, but is {name!r}.")
    return re.sub(r"^(?![A-Za-z])", "m", re.sub(r"\W", "_", name, flags=re.ASCII))


def set_untracked(module: tf.Module, name: str, value: object) -> None:
    """Sets an attribute that checkpoints do not follow and that TensorFlow does not wrap."""
    object.__setattr__(module, name, value)


def outside_graphs() -> contextlib.AbstractContextManager[object]:
    """`tf.init_scope`, which is slow to enter, only where it is needed."""
    return contextlib.nullcontext() if tf.executing_eagerly() else tf.init_scope()


def late_variable(
    value: object, strategy: tf.distribute.Strategy | None = None, **options: Any
) -> tf.Variable:
    """A variable for an older object, which any trace of a function may be the first to need.

    A `tf.function` allows new variables only in its first trace, even under `tf.init_scope`.
    """

    def make(device: str | None = None) -> tf.Variable:
        with contextlib.ExitStack() as scopes:
            if device:
                scopes.enter_context(tf.device(device))
            if strategy is not None and tf.distribute.get_strategy() is not strategy:
                scopes.enter_context(strategy.scope())
            return tf.Variable(value, trainable=False, **options)

    if tf.compat.v1.get_default_graph().building_function and not in_v1_graph():
        return outside_scopes(functools.partial(make, tf_private.eager_device()))
    with tf.init_scope():
        return make()


def declare_state() -> None:
    """Says that the caller makes or replaces an object that has a `late_variable`.

    As for a variable, a `tf.function` then traces again, and refuses if that happens again. Its
    calls would otherwise share state that eager calls each make afresh.
    """
    if is_tracing():
        with tf.init_scope():
            tf.Variable(False, trainable=False)
