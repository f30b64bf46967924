"""Noticing resets that act as a time limit."""

from typing import Any

import numpy as np

from tfmetrics.trajectory import StepType


class Cuts:
    """Refuses a second reset in a row that cuts episodes off at a length which none has passed.

    Dropping those would leave only the short episodes. Following lengths takes time, so it starts
    at the first cut, whose length is taken to be the steps since the reset before.

    Attributes:
        steps: how many there have been.
    """

    def __init__(self, num_envs: int) -> None:
        self.steps = self._last_cut = self._longest = 0
        self._reset_at = np.zeros(num_envs, np.int64)
        self._lengths: np.ndarray | None = None

    def note_step(self, step_type: Any) -> None:
        """Counts a step with these `[B]` step types."""
        self.steps += 1
        if self._lengths is not None and isinstance(step_type, np.ndarray):
            self._lengths += step_type == StepType.MID
            self._lengths[step_type == StepType.FIRST] = 1
            self._longest = max(self._longest, self._lengths.max())

    def note_rollout(self, step_types: Any) -> None:
        """Counts the steps with these `[T, B]` step types."""
        if self._lengths is None or not isinstance(step_types, np.ndarray):
            self.steps += step_types.shape[0] or 1
            return
        for step_type in step_types:
            self.note_step(step_type)

    def note_reset(self, mask: np.ndarray, cut: np.ndarray) -> None:
        """Takes a reset of the `[B]` `mask`, which has `cut` off some episodes."""
        if cut.any():
            if self._lengths is None:
                self._lengths = np.where(cut, self.steps - self._reset_at, 0)
            length, earlier = self._lengths[cut].max(), self._last_cut
            self._last_cut = length
            if 1 < length == earlier >= self._longest:  # Checkers of environments take one step.
                raise ValueError(
                    f"Resets keep cutting episodes off after {length} steps, so only the shorter "
                    "ones would count. If that is a time limit, the metrics must see it: put "
                    "gymnasium.wrappers.TimeLimit inside RecordMetrics, or give a Recorder "
                    "truncated=True in the last step. Otherwise let episodes go on."
                )
        self._reset_at[mask] = self.steps
