"""Running a user's function. It sees one step at a time, in a rollout too."""

import functools
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from tfmetrics.core.arrays import HOST, Array, Arrays
from tfmetrics.core.nests import Nest, as_arrays
from tfmetrics.core.signals import Source, UserFunction
from tfmetrics.core.transitions import Axes, Batch, as_numbers, covers, field_of, for_functions
from tfmetrics.engine.rollouts import steps_of
from tfmetrics.runtime import fork, tracing
from tfmetrics.trajectory import Trajectory, TrajectoryLike

_PASS_FIELDS = (
    "If it reads the observation or the action, the trajectory must have them: pass them to "
    "Recorder.step by keyword."
)


def read(
    source: Source, xp: Arrays, trajectory: TrajectoryLike, batch: Batch
) -> tuple[Array, None]:
    """The `[n]` values of a source that is a user's function."""
    fork.check_tensorflow_runs()
    trajectory = for_functions(trajectory)
    if batch.axes is Axes.STEP:
        return _of_step(source, xp, trajectory, batch), None
    num_steps, step_at = steps_of(xp, trajectory, batch)
    num_envs = batch.num_envs if isinstance(batch.num_envs, int) else None

    def at_time(time: Array) -> Array:
        step = step_at(time)
        of_step = Batch(xp, xp.asarray(step.step_type), Axes.STEP, num_envs)
        return xp.cast(_of_step(source, xp, step, of_step), tf.float64)

    if xp is HOST:
        return np.ravel([at_time(time) for time in range(num_steps)]), None
    spec = tf.TensorSpec([num_envs], tf.float64)
    values = tf.map_fn(
        at_time, xp.arange(num_steps), parallel_iterations=1, fn_output_signature=spec
    )
    return tf.reshape(values, [num_steps * batch.num_envs]), None


def _of_step(source: Source, xp: Arrays, step: TrajectoryLike, batch: Batch) -> Array:
    function = source.key
    assert isinstance(function, UserFunction)
    if isinstance(step, tuple) and getattr(step, "_fields", None) == Trajectory._fields:
        rows = _Tensors._make(step)
    else:
        rows = _Tensors._make(field_of(step, name) for name in Trajectory._fields)
    if xp is not HOST or len(batch.shape) != 1:
        rows = tf.nest.map_structure(functools.partial(_flat, batch), Trajectory(*rows))
    try:
        values = function.function(rows)
    except tf.errors.OpError as error:
        raise ValueError(f"The function `{function.argument}` failed: {error.message}") from error
    except (TypeError, AttributeError) as error:
        if "tuple" in str(error):  # A field that was not given is an empty tuple.
            raise ValueError(
                f"The function `{function.argument}` failed: {error}. {_PASS_FIELDS}"
            ) from error
        raise
    if not isinstance(values, tf.Tensor) and not tf.nest.flatten(values):
        raise ValueError(
            f"The function `{function.argument}` returned an empty field. {_PASS_FIELDS}"
        )
    if xp is HOST and isinstance(values, tf.Tensor) and len(batch.shape) == 1:
        array = HOST.asarray(values)
        if array.shape == batch.shape and array.dtype.kind in "biuf":
            return source.convert(xp, array)
    check = functools.partial(_per_row, xp, function.argument, batch)
    return source.convert(xp, tf.nest.map_structure(check, as_arrays(values)))


def _flat(batch: Batch, leaf: Nest) -> Nest:
    if not (isinstance(leaf, tf.Tensor) and covers(batch.shape, leaf)):
        return leaf
    if tf.executing_eagerly():  # The batch itself works on NumPy arrays then.
        return tf.reshape(leaf, [-1, *leaf.shape[len(batch.shape) :]])
    return batch.flat(leaf)


def _per_row(xp: Arrays, argument: str, batch: Batch, leaf: Nest) -> Array:
    values = as_numbers(xp, leaf, f"The result of {argument}")
    num_envs = batch.num_envs if isinstance(batch.num_envs, int) else None
    if not covers((num_envs,), values):
        raise ValueError(
            f"{argument} must return a value for each of the {num_envs} environments, but returned "
            f"the shape {values.shape}. Do not reduce over the first axis. To skip an environment, "
            "give it 0 with tf.where."
        )
    if xp is HOST or (values.shape.rank and values.shape[0] == num_envs):
        return values
    return tf.ensure_shape(values, [num_envs, *(values.shape[1:] if values.shape.rank else ())])


class _Tensors(Trajectory):
    """Turns a field into tensors only when it is looked at, since most functions read just one."""

    def __getitem__(self, index: Any) -> Nest:
        field = tuple.__getitem__(self, index)
        if type(field) is np.ndarray and field.dtype.kind in "biuf":
            return tracing.as_tensors(field)
        return field if isinstance(field, tf.Tensor) else tracing.as_tensors(as_arrays(field))

    def __iter__(self) -> Iterator[Nest]:
        return map(self.__getitem__, range(len(self)))


for _index, _name in enumerate(Trajectory._fields):
    setattr(_Tensors, _name, property(operator.itemgetter(_index)))
