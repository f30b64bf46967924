"""Passing an adapter's steps on to observers."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tfmetrics.collect.envs.scoring import Outcome, Scoring, any_of
from tfmetrics.collect.observers import Observers
from tfmetrics.collect.recorder import Recorder
from tfmetrics.collect.step_types import SAME_STEP
from tfmetrics.trajectory import Trajectory


class Feed:
    """Records resets and steps for `observers`, after each of the `scorings` in turn.

    Args:
        autoreset: the recorder's mode. Under "same_step" the feed takes out the rows that reset.
    """

    def __init__(
        self, observers: Observers, scorings: Sequence[Scoring], autoreset: str, num_envs: int
    ) -> None:
        self.observers, self.scorings = observers, scorings
        if any(scoring.has_own_ends or scoring.pays_at_the_end for scoring in scorings):
            autoreset = SAME_STEP  # A reset no longer follows every end, nor only an end.
        self._takes_out_resets = autoreset == SAME_STEP
        self.recorder = Recorder(observers, autoreset, num_envs)

    def reset(self, mask: np.ndarray, info: Any) -> None:
        """Takes note of a reset of the `[B]` environments in `mask`."""
        for scoring in self.scorings:
            mask = scoring.restarted(mask)
        self.recorder.reset(mask, info)
        self._leave_out()

    def step(self, outcome: Outcome, resets: np.ndarray, seen: dict[str, Any]) -> Trajectory:
        """Records a step, in which the `[B]` rows of `resets` only reset."""
        if self._takes_out_resets and any_of(resets):
            outcome = outcome.without(resets)
        for scoring in self.scorings:
            outcome = scoring.rescored(outcome, resets)
        row = self.recorder.step(*outcome, **seen)
        if self.scorings:
            self._leave_out()
        return row

    def _leave_out(self) -> None:
        for scoring in self.scorings:
            if scoring.dropped is not None and scoring.dropped.any():
                self.recorder.reset(scoring.dropped)
            if scoring.unseen is not None:
                self.observers.leave_out(scoring.unseen)
            scoring.unseen = scoring.dropped = None
