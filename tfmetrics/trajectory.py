"""The transitions that metrics read. docs/episodes.md says how they make up episodes."""

from typing import Any, NamedTuple, Protocol

import numpy as np
import tensorflow as tf


class StepType:
    """The position of a time step within its episode. The values are int32, as in TF-Agents.

    Attributes:
        FIRST: 0, the time step that a reset returns.
        MID: 1, any time step between the first and the last.
        LAST: 2, the time step at which the episode has terminated or been truncated.
    """

    FIRST = np.int32(0)
    MID = np.int32(1)
    LAST = np.int32(2)


class TrajectoryLike(Protocol):
    """A `Trajectory`, one of TF-Agents, or any object with the fields that the metrics read."""

    @property
    def step_type(self) -> Any: ...

    @property
    def next_step_type(self) -> Any: ...

    @property
    def reward(self) -> Any: ...


class Trajectory(NamedTuple):
    """A batch of transitions, with the same fields as TF-Agents' `Trajectory`.

    The fields hold tensors or NumPy arrays. The shape of `step_type` is the batch shape: `[B]` or
    `[]` for one step, and `[T, B]`, `[B, T]` or `[T]` for a rollout. Every other field starts with
    the batch shape, and any further axes are components. A metric accepts any object that has the
    fields which it reads.

    Attributes:
        step_type: Integers, the `StepType` before the action.
        observation: A nest, the observation before the action.
        action: A nest, the action.
        policy_info: A nest of extra values. Metrics look up info keys here.
        next_step_type: Integers, the `StepType` after the action.
        reward: A nest of numbers, the reward for the action.
        discount: Numbers. At the end of an episode, 0 means terminated and anything else truncated.
    """

    step_type: Any
    observation: Any
    action: Any
    policy_info: Any
    next_step_type: Any
    reward: Any
    discount: Any

    def is_first(self) -> Any:
        """Finds the transitions that start an episode.

        Returns:
            Booleans of the batch shape.
        """
        return _is(self.step_type, StepType.FIRST)

    def is_mid(self) -> Any:
        """Finds the transitions from MID to MID.

        Returns:
            Booleans of the batch shape.
        """
        return _is(self.step_type, StepType.MID) & _is(self.next_step_type, StepType.MID)

    def is_last(self) -> Any:
        """Finds the transitions that end an episode. Unlike in TF-Agents, a boundary never does.

        Returns:
            Booleans of the batch shape.
        """
        return _is(self.next_step_type, StepType.LAST) & ~self.is_boundary()

    def is_boundary(self) -> Any:
        """Finds the boundaries: transitions that start at LAST, and so lie between two episodes.

        Returns:
            Booleans of the batch shape.
        """
        return _is(self.step_type, StepType.LAST)

    def replace(self, **fields: Any) -> "Trajectory":
        """Copies the trajectory with some fields changed.

        Args:
            **fields: The new values, by field name.

        Returns:
            A new `Trajectory`.
        """
        return self._replace(**fields)


def _is(step_types: Any, wanted: np.int32) -> Any:
    if tf.is_tensor(step_types):
        return tf.equal(step_types, tf.constant(int(wanted), step_types.dtype))
    return np.equal(step_types, wanted)
