"""Running a user's function on rows: in the caller's graph, or else through a trace of its own."""

import weakref
from typing import Any

import numpy as np
import tensorflow as tf

from tfmetrics.core.arrays import HOST, Arrays
from tfmetrics.core.packing import with_keys
from tfmetrics.core.rows import Batch
from tfmetrics.core.sources import UserFunction
from tfmetrics.runtime import fork, tf_private, tracing
from tfmetrics.runtime.fields import as_numbers, whole
from tfmetrics.trajectory import Trajectory

# Copies of a metric share its function, and so its traces.
_TRACES: "weakref.WeakKeyDictionary[UserFunction, dict[Any, Trace | None]]"
_TRACES = weakref.WeakKeyDictionary()


def apply(xp: Arrays, function: UserFunction, trajectory: Any, batch: Batch) -> Any:
    """A nest of `[n, ...]` arrays: what the function makes of the trajectory's rows."""
    fields = whole(trajectory)
    if xp is not HOST:
        leaves = tracing.as_tensors([leaf for leaf in tf.nest.flatten(fields) if leaf is not None])
        flat = [batch.flat(leaf) if _is_per_row(leaf, batch) else leaf for leaf in leaves]
        return _checked(function, _refilled(fields, flat))
    trace = _trace(function, fields, batch)
    leaves = [leaf for leaf in tf.nest.flatten(fields) if leaf is not None]
    used = (leaves[index] for index in trace.used)
    return trace([batch.flat(np.asarray(a)) if _is_per_row(a, batch) else a for a in used])


def deferrable(
    function: UserFunction, step: Any, batch: Batch
) -> tuple["Trace", list[tuple[Any, ...]]] | None:
    """If the function may run later, on many steps at once: its trace, and its inputs' keys."""
    fields = whole(step)
    trace = _trace(function, fields, batch)
    leaves = [(keys, leaf) for keys, leaf in with_keys(fields) if leaf is not None]
    is_plain = len(leaves) == sum(leaf is not None for leaf in tf.nest.flatten(fields))
    if not (is_plain and trace.is_pure and trace.takes_any_length):
        return None
    used = [leaves[index] for index in trace.used]
    if all(_is_per_row(leaf, batch) and leaf.dtype != tf.string for _, leaf in used):
        return trace, [keys for keys, _ in used]
    return None


class Trace:
    """A function traced for rows like `fields`, and for any number of them if `count` is None.

    Attributes:
        used: the indices of the leaves that it reads, which are its arguments.
        is_pure: whether its values depend on nothing but those.
    """

    def __init__(
        self, function: UserFunction, fields: Trajectory, batch: Batch, count: int | None
    ) -> None:
        def spec_of(leaf: Any) -> tf.TypeSpec:
            if _is_per_row(leaf, batch):
                return tf.TensorSpec([count, *leaf.shape[len(batch.shape) :]], leaf.dtype)
            return tf.type_spec_from_value(tracing.as_tensors(leaf))

        specs = [spec_of(leaf) for leaf in tf.nest.flatten(fields) if leaf is not None]
        # The trace must not keep its own key in `_TRACES` alive, nor the example's arrays.
        twin = UserFunction(function.argument, function.function)
        form = tf.nest.map_structure(lambda leaf: None if leaf is None else 0, fields)
        traced = tf.function(lambda *flat: _checked(twin, _refilled(form, flat)), autograph=False)
        self._concrete = traced.get_concrete_function(*specs)
        self._argument = function.argument

        self.takes_any_length = count is None
        inputs = self._concrete.structured_input_signature[0]
        is_dense = all(isinstance(spec, tf.TensorSpec) for spec in inputs)
        placeholders = self._concrete.inputs
        self.used = [i for i in range(len(specs)) if not is_dense or placeholders[i].consumers()]
        self._fillers = [
            None if i in self.used else tf.zeros([size or 0 for size in spec.shape], spec.dtype)
            for i, spec in enumerate(specs)
        ]
        self.is_pure = _is_pure(self._concrete.graph)
        self._flat_call = tf_private.flat_call(self._concrete) if is_dense else None

    def __call__(self, used: list[Any]) -> Any:
        fork.check_tensorflow_runs()
        supply = map(tracing.as_tensors, used)
        inputs = [next(supply) if filler is None else filler for filler in self._fillers]
        if self._flat_call is None:
            values = self._concrete(*inputs)
        else:
            values = tf.nest.pack_sequence_as(
                self._concrete.structured_outputs, self._flat_call(inputs), expand_composites=True
            )
        return tf.nest.map_structure(lambda leaf: as_numbers(HOST, leaf, self._argument), values)


def _trace(function: UserFunction, fields: Trajectory, batch: Batch) -> Trace:
    def kind(leaf: Any) -> Any:
        if leaf is None:
            return None
        per_row = _is_per_row(leaf, batch)
        return f"{per_row} {tuple(leaf.shape)[len(batch.shape) * per_row :]} {leaf.dtype.name}"

    fork.check_tensorflow_runs()
    traces, signature = _TRACES.setdefault(function, {}), repr(tf.nest.map_structure(kind, fields))
    if signature not in traces:
        try:
            traces[signature] = Trace(function, fields, batch, None)
        except Exception:  # It may need a static shape. If not, the next trace raises this again.
            traces[signature] = None
    count = int(np.prod(batch.shape))
    trace = traces[signature] or traces.get((signature, count))
    if trace is None:
        trace = traces[signature, count] = Trace(function, fields, batch, count)
    return trace


def _checked(function: UserFunction, rows: Trajectory) -> Any:
    values = tracing.as_tensors(function.function(rows))
    batch_shape = rows.step_type.shape
    for leaf in tf.nest.flatten(values):
        is_fixed = bool(leaf.shape.rank) and leaf.shape[0] not in (None, batch_shape[0])
        if is_fixed or not leaf.shape.rank:
            raise ValueError(
                f"{function.argument} must give a value for each row, of shape {batch_shape}, but "
                f"gave {leaf.shape}; do not reduce over the first axis."
            )
    return values


def _refilled(fields: Trajectory, leaves: Any) -> Trajectory:
    supply = iter(leaves)
    return tf.nest.map_structure(lambda leaf: None if leaf is None else next(supply), fields)


def _is_per_row(leaf: Any, batch: Batch) -> bool:
    return isinstance(leaf, np.ndarray | tf.Tensor) and batch.covers(leaf)


def _is_pure(graph: tf.Graph) -> bool:
    """Reading a variable is stateful, and so is a call of a function that has a stateful op."""
    definition = graph.as_graph_def()
    bodies = [definition.node, *(function.node_def for function in definition.library.function)]
    calls_python = any("PyFunc" in node.op for nodes in bodies for node in nodes)
    return not (calls_python or any(op.op_def.is_stateful for op in graph.get_operations()))
