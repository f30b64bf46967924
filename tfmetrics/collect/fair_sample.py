"""The same number of episodes from every environment."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tfmetrics.collect.arrays import HOST
from tfmetrics.collect.episode_feed import EpisodeWriter
from tfmetrics.collect.info import StepInfo
from tfmetrics.collect.observers import Observers
from tfmetrics.collect.step_types import StepTypes
from tfmetrics.core.nests import map_arrays
from tfmetrics.trajectory import Trajectory


class FairSample(Observers):
    """Shows the observers each environment's first `quota` episodes, and boundaries for the rest.

    Attributes:
        wanted: `[B]` integers, the episodes still to come.
        num_cut_off: how many were truncated at `step_limit`.
        view: changes each row before it is shown.
    """

    def __init__(
        self,
        observers: Sequence[Any],
        episode_log: EpisodeWriter | None,
        batch_size: int,
        quota: int,
        step_limit: int,
    ) -> None:
        super().__init__(observers, episode_log)
        self.quota = quota
        self.wanted = np.full(batch_size, quota)
        self.num_cut_off = 0
        self.view: Callable[[Trajectory], Trajectory] = lambda row: row
        self._step_limit = step_limit
        self._lengths = np.zeros(batch_size, np.int64)
        self._is_cut_off = np.zeros(batch_size, bool)  # Still inside an episode that we ended.
        self._is_unseen = np.zeros(batch_size, bool)  # Inside one that began before.

    def is_stuck(self, game_length: int) -> bool:
        """Whether episodes are wanted only from environments that need a reset to give any.

        Dead agents need one too, once their world has lasted `game_length` and may never end.
        """
        if game_length >= self._step_limit and not self._lengths.any():
            return True
        return bool(self._is_cut_off[self.wanted > 0].all())

    def hand_over_functions(self) -> None:
        """No agent learns from an evaluation, so all observers see the episodes that count."""

    def leave_out(self, mask: np.ndarray) -> None:
        self._is_unseen |= mask

    def restart(self, mask: np.ndarray) -> None:
        self._is_unseen &= ~mask

    def minds_cuts(self) -> bool:
        return False

    def show(
        self, row: Trajectory, info: StepInfo | None, is_rollout: bool, types: StepTypes
    ) -> Trajectory:
        is_first = row.is_first()
        self._is_cut_off &= ~is_first
        is_wanted = (self.wanted > 0) & ~self._is_cut_off & ~self._is_unseen
        self.restart(row.is_last())
        counted = is_wanted & ~row.is_boundary()
        self._lengths = np.where(is_first, 0, self._lengths) + counted
        too_long = counted & ~row.is_last() & (self._lengths >= self._step_limit)
        next_step_type = HOST.where(~too_long, row.next_step_type, HOST.LAST)
        row = row.replace(
            step_type=HOST.where(is_wanted, row.step_type, HOST.LAST),
            next_step_type=HOST.where(is_wanted, next_step_type, HOST.FIRST),
            reward=map_arrays(lambda part: HOST.where(is_wanted, part, 0), row.reward),
        )
        shown = super().show(self.view(row), info, is_rollout, types)
        ended = row.is_last()
        self.wanted -= ended
        self._lengths[ended] = 0
        self._is_cut_off |= too_long
        self.num_cut_off += int(too_long.sum())
        return shown
