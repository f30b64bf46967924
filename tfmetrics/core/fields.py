"""Taking arrays out of whatever object a caller passes as a trajectory."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import tensorflow as tf

from tfmetrics.core.arrays import HOST, Array, Arrays
from tfmetrics.core.nests import DENSE, as_arrays, on_host
from tfmetrics.trajectory import Trajectory


class Recorded(Trajectory):
    """A recorder's rows, with the environment's exact numbers.

    Attributes:
        for_users: the same rows in the form that users' code is promised, which may round.
        info: all that the environment's info held, texts and objects too; None in a graph.
    """

    for_users: Trajectory
    info: Any


def for_functions(trajectory: Any) -> Any:
    """The rows that a user's function gets."""
    return trajectory.for_users if type(trajectory) is Recorded else trajectory


def for_classes(trajectory: Any, exact_keys: Iterable[str]) -> Any:
    """The rows that a metric class of a user's or of TF-Agents' gets, which expects float32."""
    if type(trajectory) is not Recorded:
        return trajectory

    def as_float32(part: Array) -> Array:
        return part.astype(np.float32) if isinstance(part, np.ndarray) else tf.cast(part, "float32")

    rows = trajectory.for_users
    exact = {
        key: trajectory.policy_info[key] for key in exact_keys if key in trajectory.policy_info
    }
    reward = tf.nest.map_structure(as_float32, rows.reward)
    return rows.replace(policy_info=rows.policy_info | exact, reward=reward)


def field_of(trajectory: Any, name: str) -> Any:
    try:
        return getattr(trajectory, name)
    except AttributeError as error:
        raise ValueError(
            f"trajectory must have the fields of a tfmetrics.Trajectory, but {error}."
        ) from None


def step_type_of(xp: Arrays, trajectory: Any, name: str = "step_type") -> Array:
    """One of the two fields of step types, as an array of `xp`."""
    value = getattr(trajectory, name, None)
    if xp is HOST and isinstance(value, DENSE):
        array = value if type(value) is np.ndarray else on_host(value)
        if array.dtype.kind == "i":
            return array
    leaf = as_arrays(field_of(trajectory, name))
    if leaf is None or tf.nest.is_nested(leaf):
        raise ValueError(
            f"trajectory.{name} must be one array of integers, but is {value!r}. "
            "Under a strategy, update inside strategy.run."
        )
    array = as_numbers(xp, leaf, f"trajectory.{name}")
    if array.dtype.name == "bool":
        raise ValueError(
            f"trajectory.{name} must hold StepType integers, not flags; use "
            "tf.where(done, StepType.LAST, StepType.MID), or a Recorder."
        )
    return array


def standardised(argument: Any) -> Any:
    """Makes anything with a trajectory's fields a trajectory that causes no retracing."""
    if not all(hasattr(argument, name) for name in Trajectory._fields):
        return argument
    fields = {name: as_arrays(getattr(argument, name)) for name in Trajectory._fields}
    is_trajectory = isinstance(argument, tuple) and hasattr(argument, "is_boundary")
    return argument._replace(**fields) if is_trajectory else Trajectory(**fields)


def as_numbers(xp: Arrays, leaf: Any, what: str) -> Array:
    """A leaf of `as_arrays` as an array of `xp`, if it holds real numbers or booleans."""
    if isinstance(leaf, np.ndarray) and leaf.dtype.kind not in "OSUc":
        return xp.asarray(leaf)
    if isinstance(leaf, tf.Tensor) and not (leaf.dtype.is_complex or leaf.dtype == tf.string):
        return xp.asarray(leaf)
    found = "other objects" if leaf is None else f"a {type(leaf).__name__} of {leaf.dtype.name}"
    raise ValueError(f"{what} must be a dense array of real numbers, but holds {found}.")
