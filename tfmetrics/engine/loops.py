"""Showing a rollout step by step to code that knows only steps."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfmetrics.core.arrays import Array, Arrays
from tfmetrics.core.fields import standardised, step_type_of
from tfmetrics.core.rows import Batch, Layout, covers
from tfmetrics.runtime import tracing


def steps_of(xp: Arrays, rollout: Any, batch: Batch) -> tuple[Any, Callable[[Array], Any]]:
    """The number of steps, and a function that gives one, shaped as the caller's own would be."""
    rollout, axis = standardised(rollout), batch.time_axis or 0

    def step_at(time: Array) -> Any:
        def at_time(leaf: Any) -> Any:
            if not (isinstance(leaf, np.ndarray | tf.Tensor) and covers(batch.shape, leaf)):
                return leaf
            return xp.asarray(leaf)[(*[slice(None)] * axis, time)]

        return tf.nest.map_structure(at_time, rollout)

    return xp.size(xp.asarray(rollout.step_type), axis), step_at


def for_each_step(observe: Callable[[Any], object], rollout: Any, layout: Layout) -> None:
    """Calls `observe` with each step. In a graph, this is one loop."""
    xp = tracing.arrays()
    num_steps, step_at = steps_of(xp, rollout, Batch(xp, step_type_of(xp, rollout), layout, None))

    def show(time: Any) -> list[Any]:
        observe(step_at(time))
        return [time + 1]

    if tf.executing_eagerly():
        for time in range(num_steps):
            show(time)
    else:
        tf.while_loop(lambda time: time < num_steps, show, [np.int64(0)], parallel_iterations=1)
