"""Running a user's function on rows: in the caller's graph, or else through a trace of its own."""

import math
import weakref
from typing import Any

import numpy as np
import tensorflow as tf

from tfmetrics.core.arrays import HOST, Arrays
from tfmetrics.core.packing import with_keys
from tfmetrics.core.rows import Batch
from tfmetrics.core.sources import UserFunction
from tfmetrics.runtime import fork, tf_private, tracing
from tfmetrics.runtime.fields import as_numbers, is_tensor, whole
from tfmetrics.trajectory import Trajectory

# Copies of a metric share its function, and so its traces.
_TRACES: "weakref.WeakKeyDictionary[UserFunction, dict[Any, Trace | None]]"
_TRACES = weakref.WeakKeyDictionary()

# Given a number for each row, these keep the shape and yet depend on the other rows.
_ALONG_AN_AXIS = {"Cumprod", "Cumsum", "LogSoftmax", "Range", "ReverseV2", "Softmax", "TopKV2"}


def apply(xp: Arrays, function: UserFunction, trajectory: Any, batch: Batch) -> Any:
    """A nest of `[n, ...]` arrays: what the function makes of the trajectory's rows."""
    fields = whole(trajectory)
    if xp is not HOST:
        leaves = [_as_input(leaf) for leaf in tf.nest.flatten(fields) if leaf is not None]
        flat = [batch.flat(leaf) if _is_per_row(leaf, batch) else leaf for leaf in leaves]
        return _checked(function, _refilled(fields, flat))
    trace = _trace(function, fields, batch)
    leaves = [leaf for leaf in tf.nest.flatten(fields) if leaf is not None]
    used = (leaves[index] for index in trace.used)
    flat = [batch.flat(np.asarray(leaf)) if _is_per_row(leaf, batch) else leaf for leaf in used]
    return trace(flat, math.prod(batch.shape))


def deferrable(
    function: UserFunction, step: Any, batch: Batch
) -> tuple["Trace", list[tuple[Any, ...]]] | None:
    """If the function may run later, on many steps at once: its trace, and its inputs' keys."""
    fields = whole(step)
    trace = _trace(function, fields, batch)
    leaves = [(keys, leaf) for keys, leaf in with_keys(fields) if leaf is not None]
    is_plain = len(leaves) == sum(leaf is not None for leaf in tf.nest.flatten(fields))
    if not (is_plain and trace.can_wait and trace.used):
        return None
    used = [leaves[index] for index in trace.used]
    if all(_is_per_row(leaf, batch) and leaf.dtype != tf.string for _, leaf in used):
        return trace, [keys for keys, _ in used]
    return None


class Trace:
    """A function traced for rows like `fields`, and for any number of them if `count` is None.

    Attributes:
        used: the indices of the leaves that it reads, which are its arguments.
        can_wait: whether a row's value depends on nothing but that row of those.
    """

    def __init__(
        self, function: UserFunction, fields: Trajectory, batch: Batch, count: int | None
    ) -> None:
        def spec_of(leaf: Any) -> tf.TypeSpec:
            if _is_per_row(leaf, batch):
                return tf.TensorSpec([count, *leaf.shape[len(batch.shape) :]], leaf.dtype)
            return tf.type_spec_from_value(_as_input(leaf))

        specs = [spec_of(leaf) for leaf in tf.nest.flatten(fields) if leaf is not None]
        # The trace must not keep its own key in `_TRACES` alive, nor the example's arrays.
        twin = UserFunction(function.argument, function.function)
        form = tf.nest.map_structure(lambda leaf: None if leaf is None else 0, fields)
        traced = tf.function(lambda *flat: _checked(twin, _refilled(form, flat)), autograph=False)
        self._concrete = traced.get_concrete_function(*specs)
        self._argument = function.argument

        inputs = self._concrete.structured_input_signature[0]
        is_dense = all(isinstance(spec, tf.TensorSpec) for spec in inputs)
        placeholders = self._concrete.inputs
        self.used = [i for i in range(len(specs)) if not is_dense or placeholders[i].consumers()]
        self._fillers = [
            None if i in self.used else tf.zeros([size or 0 for size in spec.shape], spec.dtype)
            for i, spec in enumerate(specs)
        ]
        graph = self._concrete.graph
        self.can_wait = count is None and _is_pure(graph) and not _mixes_rows(graph)
        self._flat_call = tf_private.flat_call(self._concrete) if is_dense else None

    def __call__(self, used: list[Any], count: int) -> Any:
        fork.check_tensorflow_runs()
        supply = map(_as_input, used)
        inputs = [next(supply) if filler is None else filler for filler in self._fillers]
        if self._flat_call is None:
            values = self._concrete(*inputs)
        else:
            values = tf.nest.pack_sequence_as(
                self._concrete.structured_outputs, self._flat_call(inputs), expand_composites=True
            )
        return tf.nest.map_structure(lambda leaf: self._per_row(leaf, count), values)

    def _per_row(self, leaf: tf.Tensor, count: int) -> np.ndarray:
        array = as_numbers(HOST, leaf, self._argument)
        if len(array) != count:
            raise ValueError(
                f"{self._argument} must give a value for each of the {count} rows, but gave "
                f"{len(array)}; give the others 0 with tf.where."
            )
        return array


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
    count = math.prod(batch.shape)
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


def _as_input(leaf: Any) -> Any:
    return leaf if is_tensor(leaf) else tracing.as_tensors(leaf)  # It may be ragged or sparse.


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


def _mixes_rows(graph: tf.Graph) -> bool:
    """Whether a trace for any number of rows shows a use of several, such as their mean."""

    def has_rows(tensor: tf.Tensor) -> bool:
        return bool(tensor.shape.rank) and tensor.shape[0] is None

    for op in graph.get_operations():
        if op.type in _ALONG_AN_AXIS and op.outputs[0].shape == [None]:
            return True
        reads_rows = op.type != "Shape" and any(map(has_rows, op.inputs))
        if reads_rows and not all(map(has_rows, op.outputs)):
            return True
    return False
