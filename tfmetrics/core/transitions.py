"""From whatever a caller passes as a step or a rollout to flat transitions, ordered by time."""

import enum
from collections.abc import Iterable
from typing import Any, NamedTuple, TypeVar

import numpy as np
import tensorflow as tf

from tfmetrics.core.arrays import HOST, Array, Arrays, Shape, Size
from tfmetrics.core.nests import DENSE, Nest, as_arrays, on_host
from tfmetrics.trajectory import Trajectory, TrajectoryLike

_Rows = TypeVar("_Rows", bound=TrajectoryLike)


class Axes(enum.Enum):
    """What the axes of `step_type` mean."""

    STEP = enum.auto()
    TIME_MAJOR = enum.auto()
    BATCH_MAJOR = enum.auto()

    @classmethod
    def of_rollout(cls, time_major: bool) -> "Axes":
        return cls.TIME_MAJOR if time_major else cls.BATCH_MAJOR


class Transitions(NamedTuple):
    """What metrics read of `T` steps of `B` environments, as `[T * B, ...]` arrays.

    Attributes:
        reward: summed over its components; None if there is none, or nobody looks at it.
        values: for each other source its values, and booleans for the rows that have one, or None.
        num_envs: B; a tensor if that is unknown while tracing.
    """

    step_type: Array
    next_step_type: Array
    reward: Array | None
    values: list[tuple[Array, Array | None]]
    num_envs: Size


class Batch:
    """The leading axes of a trajectory, which are the shape of its `step_type`.

    Attributes:
        num_envs: the number of environments. A step of several axes has one for each row.
        time_axis: None for a step.
    """

    def __init__(self, xp: Arrays, step_type: Array, axes: Axes, num_envs: int | None) -> None:
        """`num_envs` stands in for a batch axis of unknown size. The running graph checks it."""
        is_step = axes is Axes.STEP
        batched_rank = 1 if is_step else 2
        shape = list(step_type.shape) if _has_rank(step_type) else [None] * batched_rank
        if not is_step and len(shape) not in (1, 2):
            raise ValueError(
                f"rollout must have a step_type of shape [T, B], [B, T] or [T], but it has "
                f"{step_type.shape}; call the metric itself for a single step."
            )
        axis = int(axes is Axes.TIME_MAJOR) if len(shape) >= batched_rank else None
        if axis is not None and shape[axis] is None:
            shape[axis] = num_envs
        self._xp, self.axes = xp, axes
        self.shape: Shape = tuple(shape)
        self.time_axis = None if is_step else int(axis == 0)
        if is_step:
            self.num_envs = xp.size(self.flat(step_type))
        else:
            self.num_envs = 1 if axis is None else xp.size(self._fitted(step_type), axis)

    def flat(self, leaf: Array) -> Array:
        """`leaf`, which the batch covers, with the single leading axis `[T * B]`."""
        xp, rank, leaf = self._xp, len(self.shape), self._fitted(leaf)
        if rank == 1:
            return leaf
        leaf = xp.swap_axes(leaf) if self.time_axis else leaf
        count = 1
        for axis in range(rank):
            count *= xp.size(leaf, axis)
        return xp.reshape(leaf, [count, *(xp.size(leaf, a) for a in range(rank, len(leaf.shape)))])

    def _fitted(self, leaf: Array) -> Array:
        if isinstance(leaf.shape, tuple):
            return leaf
        if not _has_rank(leaf):
            return tf.ensure_shape(leaf, self.shape)
        shape, rank = tuple(leaf.shape), len(self.shape)
        is_vague = None in shape[:rank] and shape[:rank] != self.shape
        return tf.ensure_shape(leaf, self.shape + shape[rank:]) if is_vague else leaf


def covers(shape: Shape, leaf: Array, exactly: bool = False) -> bool:
    """Whether `leaf` has values for each row of the batch shape, or `exactly` one."""
    if not _has_rank(leaf):
        return True
    leading = tuple(leaf.shape)[: None if exactly else len(shape)]
    return leading == shape or tf.TensorShape(leading).is_compatible_with(shape)


def _has_rank(leaf: Array) -> bool:
    return isinstance(leaf.shape, tuple) or leaf.shape.rank is not None


class Recorded(Trajectory):
    """A recorder's rows, with the environment's exact numbers.

    Attributes:
        for_users: the same rows in the form that users' code is promised, which may round.
        info: all that the environment's info held, texts and objects too; None in a graph.
    """

    for_users: Trajectory
    info: Nest


def for_functions(trajectory: _Rows) -> _Rows | Trajectory:
    """The rows that a user's function gets."""
    return trajectory.for_users if isinstance(trajectory, Recorded) else trajectory


def for_classes(trajectory: _Rows, exact_keys: Iterable[str]) -> _Rows | Trajectory:
    """The rows that a metric class of a user's or of TF-Agents' gets, which expects float32."""
    if not isinstance(trajectory, Recorded):
        return trajectory

    def as_float32(part: Array) -> Array:
        return part.astype(np.float32) if isinstance(part, np.ndarray) else tf.cast(part, "float32")

    rows = trajectory.for_users
    exact = {
        key: trajectory.policy_info[key] for key in exact_keys if key in trajectory.policy_info
    }
    reward = tf.nest.map_structure(as_float32, rows.reward)
    return rows.replace(policy_info=rows.policy_info | exact, reward=reward)


def field_of(trajectory: TrajectoryLike, name: str) -> Nest:
    try:
        return getattr(trajectory, name)
    except AttributeError as error:
        raise ValueError(
            f"trajectory must have the fields of a tfmetrics.Trajectory, but {error}."
        ) from None


def step_type_of(xp: Arrays, trajectory: TrajectoryLike, name: str = "step_type") -> Array:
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


def as_numbers(xp: Arrays, leaf: Array | None, what: str) -> Array:
    """A leaf of `as_arrays` as an array of `xp`, if it holds real numbers or booleans."""
    if isinstance(leaf, np.ndarray) and leaf.dtype.kind not in "OSUc":
        return xp.asarray(leaf)
    if isinstance(leaf, tf.Tensor) and not (leaf.dtype.is_complex or leaf.dtype == tf.string):
        return xp.asarray(leaf)
    found = "other objects" if leaf is None else f"a {type(leaf).__name__} of {leaf.dtype.name}"
    raise ValueError(f"{what} must be a dense array of real numbers, but holds {found}.")
