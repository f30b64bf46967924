"""Running one piece of TensorFlow code eagerly, inside a function, under XLA or in a v1 graph."""

import re
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import tensorflow as tf


def in_v1_graph() -> bool:
    """Whether ops are being built for a `tf.compat.v1.Session`."""
    return not tf.compat.v1.executing_eagerly_outside_functions()


def has_gpu() -> bool:
    """Whether TensorFlow may place tensors on a GPU."""
    return bool(tf.config.get_visible_devices("GPU"))


def needs_static_shapes() -> bool:
    """Whether the code being traced must avoid shapes that depend on data.

    XLA compiles such shapes poorly, and a GPU has to send them to the host and wait.
    """
    # TensorFlow has no public way to ask whether a caller set `jit_compile=True`.
    in_xla = tf.__internal__.get_enclosing_xla_context() is not None
    return in_xla or has_gpu()


def zero_variable(shape: Sequence[int], dtype: tf.DType, name: str) -> tf.Variable:
    """A variable of zeros that outlives any function being traced."""
    with tf.init_scope():
        return tf.Variable(tf.zeros(shape, dtype), trainable=False, name=name)


def module_name(name: str) -> str:
    """`name` as the identifier that `tf.Module` insists on."""
    if not isinstance(name, str) or not name:
        raise ValueError(f"name must be a non-empty string, but is {name!r}.")
    return re.sub(r"^(?![A-Za-z])", "m", re.sub(r"\W", "_", name, flags=re.ASCII))


def set_untracked(module: tf.Module, name: str, value: Any) -> None:
    """Sets an attribute that checkpoints do not follow and that TensorFlow does not wrap."""
    object.__setattr__(module, name, value)


def where(mask: tf.Tensor, if_true: Any, if_false: Any) -> tf.Tensor:
    """`tf.where` for a mask over the leading axes. One of the two choices may be a number.

    Masking must select, because multiplying would let NaN and infinity through.
    """
    like = if_true if tf.is_tensor(if_true) else if_false
    for _ in range(like.shape.rank - mask.shape.rank):
        mask = mask[..., tf.newaxis]
    return tf.where(mask, *(tf.convert_to_tensor(x, like.dtype) for x in (if_true, if_false)))


class Functions:
    """Concrete functions by key, and the lock that keeps eager calls to them apart.

    Calling a concrete function skips the costly matching of arguments against traces.
    """

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.is_short_lived = False  # Then it trades speed for leaving nothing behind.
        self._traced: dict[Hashable, Callable[..., Any]] = {}

    def __reduce__(self) -> tuple[type, tuple[()]]:
        # A copy must not call functions that captured the original's variables.
        return Functions, ()

    def clear(self) -> None:
        """Forgets every trace."""
        self._traced.clear()

    def trace(
        self, key: Hashable, function: Callable[..., Any], specs: Callable[[], Sequence[Any]]
    ) -> Callable[..., Any]:
        """`function` traced for arguments like `specs()`, once for each key."""
        concrete = self._traced.get(key)
        if concrete is None:
            concrete = tf.function(function, autograph=False).get_concrete_function(*specs())
            if not (self.is_short_lived or in_v1_graph() or has_gpu()):
                concrete = _Call(concrete)
            self._traced[key] = concrete
        return concrete

    def run(
        self,
        key: Hashable,
        function: Callable[..., Any],
        arguments: Sequence[Any] = (),
        specs: Callable[[], Sequence[Any]] = tuple,
    ) -> Any:
        """Calls `function` on tensors in a single dispatch."""
        # A v1 graph orders stateful ops only inside a function of our own.
        if tf.inside_function() and not in_v1_graph():
            return function(*arguments)
        with self.lock:
            return self.trace(key, function, specs)(*arguments)

    def run_for_effect(
        self,
        key: Hashable,
        function: Callable[..., object],
        arguments: Sequence[Any] = (),
        specs: Callable[[], Sequence[Any]] = tuple,
    ) -> tf.Operation | None:
        """Like `run`, for a function that only writes. In a v1 graph, returns the op to run."""
        needs_op = in_v1_graph()

        def write(*tensors: tf.Tensor) -> tf.Tensor | None:
            function(*tensors)
            return tf.constant(True) if needs_op else None

        output = self.run(key, write, arguments, specs)
        return output.op if needs_op else None


class _Call:
    """Calls a concrete function eagerly: at first as it is, and through its op once it is hot.

    The op skips Python that is four fifths of the cost, but TensorFlow never frees its kernel.
    """

    def __init__(self, concrete: Any) -> None:
        self._concrete = concrete
        self._captured = concrete.captured_inputs
        self._dtypes = [output.dtype for output in concrete.outputs]
        self._structure = concrete.structured_outputs
        self._cold_calls_left = 2

    def __call__(self, *arguments: Any) -> Any:
        if self._cold_calls_left:
            self._cold_calls_left -= 1
            return self._concrete(*arguments)
        inputs = [*tf.nest.flatten(arguments, expand_composites=True), *self._captured]
        outputs = tf.raw_ops.StatefulPartitionedCall(
            args=inputs, Tout=self._dtypes, f=self._concrete
        )
        if self._structure is None:
            return None
        return tf.nest.pack_sequence_as(self._structure, outputs or [])
