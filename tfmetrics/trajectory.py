"""The rows that metrics consume. docs/episodes.md says how rows make up episodes."""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf


class StepType:
    """Where in its episode a time step lies."""

    FIRST = np.int32(0)
    MID = np.int32(1)
    LAST = np.int32(2)


class Trajectory(NamedTuple):
    """Transitions from `step_type` to `next_step_type`, as tensors or NumPy arrays.

    The shape of `step_type` is the batch shape: `[]` or `[B]` for a step, `[T, B]` or `[B, T]`
    for a rollout. Every other field starts with that shape, and any further axes are components.
    Metrics accept any object with these fields.

    Attributes:
        step_type: integer `StepType` before the action.
        observation: a nest, observed before the action.
        action: a nest.
        policy_info: a nest.
        next_step_type: integer `StepType` after the action.
        reward: a nest of numbers.
        discount: 0 where the action terminated its episode.
    """

    step_type: Any
    observation: Any
    action: Any
    policy_info: Any
    next_step_type: Any
    reward: Any
    discount: Any

    def is_first(self) -> Any:
        """Booleans of the batch shape: the row starts an episode."""
        return _is(self.step_type, StepType.FIRST)

    def is_mid(self) -> Any:
        """Booleans of the batch shape: the row goes from MID to MID."""
        return _is(self.step_type, StepType.MID) & _is(self.next_step_type, StepType.MID)

    def is_last(self) -> Any:
        """Booleans of the batch shape: the row ends an episode, which a boundary never does."""
        return _is(self.next_step_type, StepType.LAST) & ~self.is_boundary()

    def is_boundary(self) -> Any:
        """Booleans of the batch shape: the row lies between episodes."""
        return _is(self.step_type, StepType.LAST)

    def replace(self, **fields: Any) -> "Trajectory":
        """A copy with the given fields replaced."""
        return self._replace(**fields)


def _is(step_types: Any, wanted: np.int32) -> Any:
    if tf.is_tensor(step_types):
        return tf.equal(step_types, tf.constant(int(wanted), step_types.dtype))
    return np.equal(step_types, wanted)
