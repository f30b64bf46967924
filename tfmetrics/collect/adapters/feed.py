"""Passing an adapter's steps on to observers."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tfmetrics.collect.adapters.scoring import Outcome, Scoring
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
        if any(scoring.has_own_ends for scoring in scorings):
            autoreset = SAME_STEP  # A reset no longer follows every end, nor only an end.
        self._takes_out_resets = autoreset == SAME_STEP
        self.recorder = Recorder(observers, autoreset, num_envs)

    def reset(self, mask: np.ndarray, info: Any) -> None:
        """Takes note of a reset of the `[B]` environments in `mask`."""
        for scoring in self.scorings:
            mask = scoring.restarted(mask)
        self.recorder.reset(mask, info)
        self._leave_out_unseen()

    def step(self, outcome: Outcome, resets: np.ndarray, seen: dict[str, Any]) -> Trajectory:
        """Records a step, in which the `[B]` rows of `resets` only reset."""
        if self._takes_out_resets and b"\1" in resets.tobytes():  # Far quicker than `any`.
            outcome = outcome.without(resets)
        for scoring in self.scorings:
            outcome = scoring.rescored(outcome, resets)
        row = self.recorder.step(*outcome, **seen)
        self._leave_out_unseen()
        return row

    def check_keys(self) -> None:
        """Raises if an info key that is read has not appeared yet."""
        for scoring in self.scorings:
            scoring.check_keys()
        self.recorder.check_keys()

    def _leave_out_unseen(self) -> None:
        for scoring in self.scorings:
            if scoring.unseen is not None:
                self.observers.leave_out(scoring.unseen)
                scoring.unseen = None
