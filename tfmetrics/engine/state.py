"""A few arrays that edits change: in host memory, until a graph or a user needs variables."""

import collections
import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfmetrics.core.accumulators import Count, Edit, Parts
from tfmetrics.core.arrays import HOST, Array
from tfmetrics.runtime import fork, tf_private

Call = functools.partial[Any]


def new_variable(value: Array, name: str = "state") -> tf.Variable:
    """A variable that outlives any function being traced."""
    with tf.init_scope():
        return tf.Variable(value, trainable=False, name=name)


class State:
    """Attributes:
    arrays: the parts, which only ever change in place. Beside variables they are scratch space.
    variables: the parts once they have moved, or nothing.
    """

    def __init__(self, arrays: Iterable[np.ndarray] = (), variables: Sequence[tf.Variable] = ()):
        self.arrays, self.variables = list(arrays), list(variables)

    def __reduce__(self) -> tuple[Any, ...]:
        return State, ([np.array(part) for part in self.read()],)  # No graph holds a copy.

    def expose(self, first: tf.Variable | None = None) -> None:
        """Moves the parts into new variables; the first into `first`, if that is given."""
        if self.variables:
            return
        fork.check_tensorflow_runs()
        given = [] if first is None else [first]
        if first is not None:
            first.assign(self.arrays[0].copy())
        self.variables = given + [new_variable(a.copy()) for a in self.arrays[len(given) :]]

    def read(self) -> Parts:
        """The parts: as NumPy arrays in eager code, and as variables in a graph."""
        return read([self])[0] if self.variables else self.arrays


def read(states: Sequence[State]) -> list[Parts]:
    """`State.read` of several, in one call into TensorFlow."""
    if not tf.executing_eagerly():
        return [state.variables for state in states]
    values = iter(reader([variable for state in states for variable in state.variables])())
    return [[next(values) for _ in state.variables] or state.arrays for state in states]


def reader(variables: Sequence[tf.Variable]) -> Callable[[], list[np.ndarray]]:
    """An eager function that gives the values of the variables, as read-only arrays."""
    if not variables:
        return list
    fork.check_tensorflow_runs()
    return tf_private.reader(variables)


def write(changes: Iterable[tuple[State, Edit]]) -> list[tf.Operation]:
    """Makes the edits. In a graph, returns their ops."""
    if not tf.executing_eagerly():
        return [_in_graph(state.variables[edit.part], edit) for state, edit in changes]
    at_once([_eagerly(state, edit) for state, edit in changes])
    return []


def write_arrays(changes: Iterable[tuple[State, Edit]]) -> None:
    """Makes the edits to the `arrays`, even if there are variables."""
    at_once([_in_array(state.arrays[edit.part], edit) for state, edit in changes])


def show_count(count: Count, *states: State) -> None:
    """Makes the arrays of a count agree, after a change to the exact one or to the one shown."""
    for state in states:
        edits = count.load(HOST, state.arrays, count.content(HOST, state.arrays))
        write_arrays((state, edit) for edit in edits)


def at_once(calls: Sequence[Call]) -> None:
    """Calls C functions from a C loop, so that Ctrl-C and signal handlers see all done or none."""
    collections.deque(map(functools.partial.__call__, calls), maxlen=0)


def _in_array(array: np.ndarray, edit: Edit) -> Call:
    value = np.array(array + edit.value if edit.adds else edit.value, array.dtype)
    at = ... if edit.at is None else edit.at if edit.at.ndim == 1 else tuple(edit.at.T)
    return functools.partial(operator.setitem, array, at, value)


def _eagerly(state: State, edit: Edit) -> Call:
    if not state.variables:
        return _in_array(state.arrays[edit.part], edit)
    fork.check_tensorflow_runs()
    variable = state.variables[edit.part]
    value = np.array(edit.value, variable.dtype.as_numpy_dtype)
    if edit.at is None:
        return tf_private.writing(
            "AssignAddVariableOp" if edit.adds else "AssignVariableOp", variable, value
        )
    scatter = "ResourceScatterUpdate" if edit.at.ndim == 1 else "ResourceScatterNdUpdate"
    return tf_private.writing(scatter, variable, edit.at, value)


def _in_graph(variable: tf.Variable, edit: Edit) -> tf.Operation:
    if edit.at is None:
        return (variable.assign_add if edit.adds else variable.assign)(edit.value, read_value=False)
    is_rows = len(edit.at.shape) == 1
    if is_rows:
        return tf.raw_ops.ResourceScatterUpdate(
            resource=variable.handle, indices=edit.at, updates=edit.value
        )
    return tf.raw_ops.ResourceScatterNdUpdate(
        ref=variable.handle, indices=edit.at, updates=edit.value
    )
