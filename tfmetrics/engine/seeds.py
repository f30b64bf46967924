"""Making the metrics of a set serve many seeds, whose environments lie in blocks in one batch."""

import copy
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfmetrics.core.seeds import SeedsSpec, series_of_seeds
from tfmetrics.core.transitions import Axes, covers, for_classes, standardised
from tfmetrics.engine.deque import TFDeque
from tfmetrics.engine.group import MetricGroup
from tfmetrics.engine.handles import MetricHandle
from tfmetrics.engine.metric_state import MetricState
from tfmetrics.runtime import tf_private


def split_into_seeds(group: MetricGroup, handles: Sequence[MetricHandle], seeds: int) -> None:
    """Changes unused metrics, and the group that `join` gave them.

    Most built-in metrics keep the seeds apart as groups, in one update. Any other gets a copy for
    each further seed, except a counter, which must have its `seed_counts`.
    """
    states, user_updates = [], []
    for handle in handles:
        if (builtin := handle.fed) and handle.seed_counts:
            states.append(builtin.state)
            handle = builtin = handle.seed_counts
        if builtin is handle and SeedsSpec.can_hold(builtin.state.spec):
            builtin.state = _renewed(builtin.state, SeedsSpec.of(builtin.state.spec, seeds))
            builtin.group, builtin.series = (
                group,
                functools.partial(series_of_seeds, builtin.series),
            )
            states.append(builtin.state)
        elif handle.takes_steps:
            if builtin:
                builtin.state = _renewed(builtin.state, builtin.state.spec)
                builtin.group = MetricGroup([builtin.state], group.replicas)
            handle.copies = [
                copy.deepcopy(handle, _shared_by(handle.metric)) for _ in range(1, seeds)
            ]
            handle.metric.__handle__ = handle  # One of another library has had none so far.
            user_updates.append(functools.partial(_feed_each, [handle, *handle.copies]))
    group.split(states, user_updates, seeds)


def _renewed(state: MetricState, spec: Any) -> MetricState:
    return MetricState(state.name, spec, state.replicas, state.batch_size)


def _shared_by(metric: Any) -> dict[int, Any]:
    """The models that it holds. A copy of one would never learn."""
    modules = filter(tf_private.is_module, vars(metric).values())
    others = (
        each for each in modules if not (isinstance(each, TFDeque) or hasattr(each, "result"))
    )
    return {id(each): each for each in others if getattr(each, "trainable_variables", ())}


def _feed_each(handles: Sequence[MetricHandle], trajectory: Any, axes: Axes) -> None:
    rows = standardised(for_classes(trajectory, ()))
    shape, axis = tuple(rows.step_type.shape), int(axes is Axes.TIME_MAJOR)
    has_axis = axes is Axes.STEP and len(shape) > 1
    size = shape[axis] // len(handles) if len(shape) > axis else 0

    def share(seed: int, leaf: Any) -> Any:
        if not (size and isinstance(leaf, np.ndarray | tf.Tensor) and covers(shape, leaf)):
            return leaf
        return leaf[
            (*[slice(None)] * axis, seed if has_axis else slice(seed * size, (seed + 1) * size))
        ]

    for seed, handle in enumerate(handles):
        own = tf.nest.map_structure(functools.partial(share, seed), rows)
        handle.fed.group.observe(own, axes) if handle.fed else handle.feed(own, axes)
