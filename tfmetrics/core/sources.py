"""Where a metric's numbers come from: a field of the rows, an info key or a user's function."""

import dataclasses
import math
from collections.abc import Callable, Hashable
from typing import Any

import tensorflow as tf

from tfmetrics.core.arrays import Array, Arrays, Operation
from tfmetrics.core.rows import Rows
from tfmetrics.trajectory import Trajectory


@dataclasses.dataclass(frozen=True)
class Info:
    """A key of `policy_info`. Rows hold its float64 `[n]` values, and `[n]` booleans: who gave one.

    Attributes:
        key: "a/b" also names the key "b" within "a".
        is_required: whether rows without it are refused.
        names: texts that stand for their own indices.
    """

    key: str
    is_required: bool = False
    names: tuple[str, ...] = ()


@dataclasses.dataclass(frozen=True, eq=False)
class UserFunction:
    """TensorFlow code from a trajectory of `[n]` rows to `[n, ...]` values. Rows hold those.

    Attributes:
        argument: what errors call it.
    """

    argument: str
    function: Callable[[Trajectory], Any]

    def __deepcopy__(self, memo: dict[int, Any]) -> "UserFunction":
        return self  # A copy of a metric goes on reading the user's own variables.


@dataclasses.dataclass(frozen=True)
class Source:
    """A number for each row. Metrics of equal sources share their work.

    Attributes:
        label: what checkpoints call it.
        key: what it reads: the name of a field, an `Info` or a `UserFunction`.
        convert: maps `xp` and what the rows hold of `key` to `[n, *shape]`, or raises.
        is_optional: whether only the rows that gave the `Info` have a value.
    """

    label: str
    key: Hashable
    convert: Callable[[Arrays, Any], Array]
    shape: tuple[int, ...] = ()
    is_optional: bool = False

    def read(self, xp: Arrays, rows: Rows) -> tuple[Array, Array | None]:
        """The values, and which rows have one; None if all do."""
        held = rows.fields[self.key]
        return self.convert(xp, held), held[1] if self.is_optional else None


def as_matrix(xp: Arrays, leaf: Array) -> Array:
    """`[n, ...]` as float64 `[n, components]`."""
    components = math.prod(xp.size(leaf, axis) for axis in range(1, len(leaf.shape)))
    return xp.reshape(xp.cast(leaf, tf.float64), [xp.size(leaf), components])


def summed(xp: Arrays, nest: Any) -> Array:
    """The sum of each row's components, in float64 if there is anything to add."""
    leaves = tf.nest.flatten(nest)
    if len(leaves) == 1 and len(leaves[0].shape) == 1 and leaves[0].dtype in _FLOATS:
        return leaves[0]
    return xp.reduce(Operation.SUM, xp.concat([as_matrix(xp, leaf) for leaf in leaves], 1), 1)


def any_nonzero(xp: Arrays, values: Array) -> Array:
    """1 for a row with a component other than 0, else 0."""
    flags = xp.cast(xp.cast(values, tf.bool), tf.float32)
    return flags if len(flags.shape) == 1 else xp.reduce(Operation.MAX, as_matrix(xp, flags), 1)


def info_values(xp: Arrays, info: tuple[Array, Array]) -> Array:
    return info[0]


_FLOATS = ("float32", "float64")

REWARD = Source("return", "reward", summed)
