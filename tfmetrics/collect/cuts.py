"""Noticing resets that act as a time limit."""

from typing import Any

import numpy as np

from tfmetrics.trajectory import StepType

# Smoke tests, checkers of environments and wrappers that step within a reset drop fewer steps.
_MOST_DROPPED_STEPS = 300
_MOST_BY_CHANCE = 4  # Among many cuts of varying lengths, this many in a row may be equal.


class Cuts:
    """Refuses resets that keep cutting episodes off at a length which none has passed.

    Dropping those would leave only the short episodes. So they are refused once they cannot be
    chance, if an episode has finished between the last two or they have dropped many steps.

    Following lengths takes time, so it starts at the first cut, whose length is taken to be the
    steps since the reset before.

    Attributes:
        steps: how many there have been.
    """

    def __init__(self, num_envs: int) -> None:
        self.steps = self._num_cuts = self._last_cut = self._repeats = self._longest = 0
        self._has_finished = False  # Whether an episode has, since the last cut.
        self._reset_at = np.zeros(num_envs, np.int64)
        self._lengths: np.ndarray | None = None

    def note_step(self, step_type: Any, next_step_type: Any) -> None:
        """Counts a step with these `[B]` step types."""
        self.steps += 1
        if self._lengths is not None and isinstance(step_type, np.ndarray):
            self._lengths += step_type == StepType.MID
            self._lengths[step_type == StepType.FIRST] = 1
            self._longest = max(self._longest, self._lengths.max())
            self._has_finished = self._has_finished or StepType.LAST in next_step_type

    def note_rollout(self, step_types: Any, next_step_types: Any) -> None:
        """Counts the steps with these `[T, B]` step types."""
        if self._lengths is None or not isinstance(step_types, np.ndarray):
            self.steps += step_types.shape[0] or 1
            return
        for pair in zip(step_types, next_step_types, strict=True):
            self.note_step(*pair)

    def note_reset(self, mask: np.ndarray, cut: np.ndarray) -> None:
        """Takes a reset of the `[B]` `mask`, which has `cut` off some episodes."""
        if cut.any():
            if self._lengths is None:
                self._lengths = np.where(cut, self.steps - self._reset_at, 0)
            length = self._lengths[cut].max()
            self._repeats = 1 + self._repeats * (length == self._last_cut)
            self._num_cuts += 1
            is_chance = self._repeats <= np.clip(self._num_cuts // 2, 1, _MOST_BY_CHANCE)
            matters = self._has_finished or self._repeats * length > _MOST_DROPPED_STEPS
            self._last_cut, self._has_finished = length, False
            if matters and not is_chance and length >= max(self._longest, 2):
                raise ValueError(
                    f"Resets keep cutting episodes off after {length} steps, so only shorter "
                    "episodes would count. If that is a time limit, the metrics must see it: put "
                    "gymnasium.wrappers.TimeLimit inside RecordMetrics, or pass truncated=True to "
                    "the Recorder with the last step. Otherwise, let the episodes finish."
                )
        self._reset_at[mask] = self.steps
