"""Showing a rollout step by step to code that knows only steps."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from tfmetrics.core.arrays import Array, Arrays, Size
from tfmetrics.core.transitions import Axes, Batch, Transitions, covers, standardised, step_type_of
from tfmetrics.runtime import tracing
from tfmetrics.trajectory import Trajectory, TrajectoryLike


def steps_of(
    xp: Arrays, rollout: TrajectoryLike, batch: Batch
) -> tuple[Size, Callable[[Array], Trajectory]]:
    """The number of steps, and a function that gives one, shaped as the caller's own would be."""
    rollout, axis = standardised(rollout), batch.time_axis or 0

    def step_at(time: Array) -> Trajectory:
        def at_time(leaf: object) -> object:
            if not (isinstance(leaf, np.ndarray | tf.Tensor) and covers(batch.shape, leaf)):
                return leaf
            return xp.asarray(leaf)[(*[slice(None)] * axis, time)]

        return tf.nest.map_structure(at_time, rollout)

    return xp.size(xp.asarray(rollout.step_type), axis), step_at


def for_each_step(
    observe: Callable[[Trajectory], object], rollout: TrajectoryLike, axes: Axes
) -> None:
    """Calls `observe` with each step. In a graph, this is one loop."""
    xp = tracing.arrays()
    num_steps, step_at = steps_of(xp, rollout, Batch(xp, step_type_of(xp, rollout), axes, None))
    _repeat(num_steps, lambda time: observe(step_at(time)))


def for_each_transition(observe: Callable[[Transitions], object], flat: Transitions) -> None:
    """Likewise in a graph, for what has been read of a rollout."""
    num_envs = flat.num_envs

    def by_step(leaf: tf.Tensor) -> tf.Tensor:
        return tf.reshape(leaf, [num_steps, num_envs, *leaf.shape[1:]])

    def at(time: tf.Tensor) -> Transitions:
        step = tf.nest.map_structure(lambda x: x if x is None else tf.gather(x, time), blocks)
        return Transitions._make([*step, num_envs])

    size = tracing.arrays().size(flat.step_type)
    num_steps = size // (max(num_envs, 1) if isinstance(num_envs, int) else tf.maximum(num_envs, 1))
    blocks = tf.nest.map_structure(lambda x: x if x is None else by_step(x), flat[:-1])
    _repeat(num_steps, lambda time: observe(at(time)))


def _repeat(count: Size, body: Callable[[Array], object]) -> None:
    def advance(time: tf.Tensor) -> list[tf.Tensor]:
        body(time)
        return [time + 1]

    if tf.executing_eagerly():
        for time in range(count):
            body(time)
    else:
        last = count if isinstance(count, int) else tf.cast(count, tf.int32)
        tf.while_loop(lambda time: time < last, advance, [0], parallel_iterations=1)
