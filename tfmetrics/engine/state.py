"""A few arrays that edits change: in host memory, until a graph or a user needs variables."""

import collections
import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfmetrics.core.accumulators import Count, Edit, Parts
from tfmetrics.core.arrays import HOST
from tfmetrics.runtime import fork, tf_private, tracing

Call = functools.partial[Any]


def new_variable(value: np.ndarray) -> tf.Variable:
    """A variable that outlives any function being traced. An empty matrix may gain columns."""
    shape = [len(value), None] if value.ndim == 2 and not value.shape[1] else None
    return tracing.late_variable(value, name="state", shape=shape)


class State:
    """The parts of one thing's state, such as a window's count and slots.

    Attributes:
        arrays: the parts, which edits change in place. Beside variables they are scratch space.
        variables: the parts once they have moved, or nothing.
    """

    def __init__(self, arrays: Iterable[np.ndarray] = (), variables: Sequence[tf.Variable] = ()):
        self.arrays, self.variables = list(arrays), list(variables)

    def __reduce__(self) -> tuple[object, ...]:
        return State, ([np.array(part) for part in self.read()],)  # No graph holds a copy.

    def move_to_variables(self, first: tf.Variable | None = None) -> None:
        """Moves the parts into new variables; the first into `first`, if that is given."""
        if self.variables:
            return
        fork.check_tensorflow_runs()
        given = [] if first is None else [first]
        if first is not None:
            first.assign(self.arrays[0].copy())
        self.variables = given + [new_variable(a.copy()) for a in self.arrays[len(given) :]]

    def fill_once(self, part: int, value: np.ndarray) -> None:
        """Gives a part in a variable its first columns, if it has none."""
        if not self.arrays[part].size:
            self.arrays[part] = value.copy()
            self.variables[part].assign(value)

    def read(self) -> Parts:
        """The parts: as NumPy arrays in eager code, and as variables in a graph."""
        if not self.variables:
            return self.arrays
        return self._read_variables() if tf.executing_eagerly() else self.variables

    @functools.cached_property
    def _read_variables(self) -> Callable[[], list[np.ndarray]]:
        return reader(self.variables)


Changes = list[tuple[State, Edit]]


def reading(states: Iterable[State]) -> Callable[[], dict[State, Parts]]:
    """A function that does `State.read` of several, in one call into TensorFlow."""
    distinct = list(dict.fromkeys(states))
    if not any(state.variables for state in distinct):
        return lambda: {state: state.arrays for state in distinct}
    read_all = functools.cache(lambda: reader([v for each in distinct for v in each.variables]))

    def read() -> dict[State, Parts]:
        if not tf.executing_eagerly():
            return {state: state.variables for state in distinct}
        values = iter(read_all()())
        return {s: [next(values) for _ in s.variables] or s.arrays for s in distinct}

    return read


def reader(variables: Sequence[tf.Variable]) -> Callable[[], list[np.ndarray]]:
    """An eager function that gives the values of the variables, as read-only arrays."""
    if not variables:
        return list
    fork.check_tensorflow_runs()
    read = tf_private.reader(variables)

    def checked_read() -> list[np.ndarray]:
        fork.check_tensorflow_runs()
        return read()

    return checked_read


def write(changes: Iterable[tuple[State, Edit]]) -> list[tf.Operation]:
    """Makes the edits. In a graph, returns their ops."""
    if not tf.executing_eagerly():
        return [edit.in_graph(state.variables) for state, edit in changes]
    uninterruptibly([_eagerly(state, edit) for state, edit in changes])
    return []


def show_count(count: Count, *states: State) -> None:
    """Makes the arrays of a count agree, after a change to the exact one or to the one shown."""
    for state in states:
        edits = count.load(HOST, state.arrays, count.content(HOST, state.arrays))
        uninterruptibly([_in_array(state.arrays[edit.part], edit) for edit in edits])


def uninterruptibly(calls: Sequence[Call]) -> None:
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
