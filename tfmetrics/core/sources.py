"""Where a metric's numbers come from: a field of the rows, an info key or a user's function."""

import dataclasses
import math
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import tensorflow as tf

from tfmetrics.core.arrays import Array, Arrays, Operation
from tfmetrics.core.info import Column
from tfmetrics.core.nests import DENSE
from tfmetrics.trajectory import Trajectory


@dataclasses.dataclass(frozen=True)
class Info:
    """A key of `policy_info`. It is read as a `Column` of `[n]` numbers.

    Attributes:
        key: "a/b" also names the key "b" within "a".
        is_flag: whether a step without it counts as false, once any step has had it.
        names: texts that stand for their own indices.
    """

    key: str
    is_flag: bool = False
    names: tuple[str, ...] = ()


@dataclasses.dataclass(frozen=True, eq=False)
class UserFunction:
    """TensorFlow code from the `[B]` rows of one step to `[B, ...]` values.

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
        convert: maps `xp` and what was read of `key` to `[n, *shape]`, or raises.
        is_optional: whether only the rows that gave the `Info` have a value.
    """

    label: str
    key: Hashable
    convert: Callable[[Arrays, Any], Array]
    shape: tuple[int, ...] = ()
    is_optional: bool = False


def info_keys_of(sources: Iterable[Source]) -> frozenset[str]:
    return frozenset(source.key.key for source in sources if isinstance(source.key, Info))


def as_matrix(xp: Arrays, leaf: Array) -> Array:
    """`[n, ...]` as float64 `[n, components]`."""
    if len(leaf.shape) == 1:
        return xp.cast(leaf, tf.float64)[:, None]
    components = math.prod(xp.size(leaf, axis) for axis in range(1, len(leaf.shape)))
    return xp.reshape(xp.cast(leaf, tf.float64), [xp.size(leaf), components])


def summed(xp: Arrays, nest: Any) -> Array:
    """The sum of each row's components, in float64 if there is anything to add."""
    if isinstance(nest, DENSE) and len(nest.shape) == 1:
        return nest
    leaves = [as_matrix(xp, leaf) for leaf in tf.nest.flatten(nest)]
    return xp.reduce(Operation.SUM, xp.concat(leaves, 1), 1)


def any_nonzero(xp: Arrays, values: Array) -> Array:
    """Booleans for the rows with a component other than 0."""
    flags = xp.cast(values, tf.bool)
    return flags if len(flags.shape) == 1 else xp.reduce(Operation.SUM, as_matrix(xp, flags), 1) > 0


def info_source(key: str) -> Source:
    """An info key's numbers, in the rows that gave it."""
    return Source(f"info {key}", Info(key), _info_values, is_optional=True)


def _info_values(xp: Arrays, info: Column) -> Array:
    return info.values


REWARD = Source("return", "reward", summed)
