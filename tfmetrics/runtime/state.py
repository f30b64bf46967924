"""A few arrays that edits change: in host memory, until a graph or a user needs variables."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfmetrics.core.accumulators import Edit
from tfmetrics.core.arrays import Array
from tfmetrics.runtime import fork


def new_variable(value: Array, name: str = "state") -> tf.Variable:
    """A variable that outlives any function being traced."""
    with tf.init_scope():
        return tf.Variable(value, trainable=False, name=name)


class State(Sequence[Array]):
    """Indexing gives a part: as a NumPy array in eager code, and as a variable in a graph.

    Attributes:
        variables: the parts, or nothing while they are on the host.
    """

    def __init__(self, arrays: Iterable[np.ndarray] = (), variables: Sequence[tf.Variable] = ()):
        self._arrays = list(arrays)
        self.variables = list(variables)

    def __len__(self) -> int:
        return len(self.variables or self._arrays)

    def __iter__(self) -> Iterator[Array]:
        return map(self.__getitem__, range(len(self))) if self.variables else iter(self._arrays)

    def __getitem__(self, part: Any) -> Array:
        if not self.variables:
            return self._arrays[part]
        variable = self.variables[part]
        if not tf.executing_eagerly():
            return variable
        fork.check_tensorflow_runs()
        # In eager code, a raw op takes a third of the time of a variable's own method.
        return tf.raw_ops.ReadVariableOp(resource=variable.handle, dtype=variable.dtype).numpy()

    def __reduce__(self) -> tuple[Any, ...]:
        return State, ([np.array(part) for part in self],)  # No graph holds a copy.

    def expose(self, first: tf.Variable | None = None) -> None:
        """Moves the parts into new variables; the first into `first`, if that is given."""
        if self.variables:
            return
        fork.check_tensorflow_runs()
        given = [] if first is None else [first]
        if first is not None:
            first.assign(self._arrays[0])
        self.variables = given + [new_variable(array) for array in self._arrays[len(given) :]]
        self._arrays = []

    def repeatable(self, edit: Edit) -> Edit:
        """An edit of the same effect, which does no harm if it is applied twice."""
        return Edit(edit.part, self[edit.part] + edit.value) if edit.adds else edit

    def apply(self, edit: Edit) -> tf.Operation | None:
        """In eager code, the edit must be `repeatable`."""
        part, value, at, adds = edit
        if not self.variables:
            if at is None:
                self._arrays[part] = np.asarray(value, self._arrays[part].dtype)
            else:
                self._arrays[part][at] = value
            return None
        variable = self.variables[part]
        if tf.executing_eagerly():
            value = np.asarray(value, variable.dtype.as_numpy_dtype)
            if at is None:
                return tf.raw_ops.AssignVariableOp(resource=variable.handle, value=value)
            scatter = tf.raw_ops.ResourceScatterUpdate
            return scatter(resource=variable.handle, indices=at, updates=value)
        if at is not None:
            return variable.scatter_update(tf.IndexedSlices(value, at))
        return (variable.assign_add if adds else variable.assign)(value, read_value=False)
