"""Showing a rollout step by step to code that knows only steps."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfmetrics.core.rows import Layout
from tfmetrics.runtime import tracing
from tfmetrics.runtime.fields import standardised
from tfmetrics.runtime.intake import batch_of


def for_each_step(observe: Callable[[Any], object], rollout: Any, layout: Layout) -> None:
    """The steps are shaped as the caller's own would be. In a graph, this is one loop."""
    xp, rollout = tracing.arrays(), standardised(rollout)
    batch = batch_of(xp, rollout, layout, None)
    axis = layout.time_axis(len(batch.shape))
    num_steps = xp.size(xp.asarray(rollout.step_type), axis)

    def show(time: Any) -> list[Any]:
        def at_time(leaf: Any) -> Any:
            if not (isinstance(leaf, np.ndarray | tf.Tensor) and batch.covers(leaf)):
                return leaf
            return xp.asarray(leaf)[(*[slice(None)] * axis, time)]

        observe(tf.nest.map_structure(at_time, rollout))
        return [time + 1]

    if tf.executing_eagerly():
        for time in range(num_steps):
            show(time)
    else:
        tf.while_loop(lambda time: time < num_steps, show, [np.int64(0)], parallel_iterations=1)
