"""The same number of episodes from every environment."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tfmetrics.collect.envs.scoring import any_of
from tfmetrics.collect.episode_feed import EpisodeWriter
from tfmetrics.collect.observers import Observers
from tfmetrics.core.arrays import HOST
from tfmetrics.core.nests import map_arrays
from tfmetrics.trajectory import StepType, Trajectory


class FairSample(Observers):
    """Shows the observers each environment's first `quota` episodes, and boundaries for the rest.

    A round lasts from one reset of all environments to the next. An environment whose episode is
    truncated here waits for the next round, and with `one_a_round` any that has played does.

    Attributes:
        wanted: `[B]` integers, the episodes still to come.
        is_playing: `[B]` booleans for who is within an episode that counts.
        is_round_over: whether none that counts can begin in this round.
        num_cut_off: how many were truncated at `step_limit`.
        doubt: why the sample is not fair after all, if so.
        view: changes each row before it is shown.
    """

    def __init__(
        self,
        observers: list[Any],
        episode_log: EpisodeWriter | None,
        batch_size: int,
        quota: int,
        step_limit: int,
    ) -> None:
        super().__init__(observers, episode_log)
        self.quota, self._step_limit = quota, step_limit
        self.wanted, self._lengths = np.full(batch_size, quota), np.zeros(batch_size, np.int64)
        self._is_unseen = np.zeros(batch_size, bool)  # Inside a game that began before.
        self.num_cut_off = 0
        self.doubt: str | None = None
        self.view: Callable[[Trajectory], Trajectory] = lambda row: row
        self.begin_round(one_a_round=False)

    def begin_round(self, one_a_round: bool) -> None:
        self._one_a_round, self._may_begin = one_a_round, self.wanted > 0
        self.is_playing, self.is_round_over = np.zeros_like(self._may_begin), False
        self._all_mid, self._num_quiet, self._most_quiet = b"", 0, 0

    def hand_over_functions(self) -> None:
        """No agent learns from an evaluation, so all observers see the episodes that count."""

    def leave_out(self, mask: np.ndarray) -> None:
        self._is_unseen |= mask

    def restart(self, mask: np.ndarray) -> None:
        self._is_unseen &= ~mask

    def show(self, row: Trajectory, *arguments: Any) -> Trajectory:
        # Most steps are quiet: they only make every episode longer.
        if (
            self._num_quiet < self._most_quiet
            and row.step_type.tobytes() == self._all_mid == row.next_step_type.tobytes()
        ):
            self._num_quiet += 1
        else:
            row = self._counted(row)
        return super().show(self.view(row), *arguments)

    def _counted(self, row: Trajectory) -> Trajectory:
        """Takes note of `row`, and returns it with boundaries for what does not count."""
        before, after = row.step_type, row.next_step_type
        is_first, is_last = before == StepType.FIRST, after == StepType.LAST
        if any_of(self.is_playing & is_first):
            self.doubt = "An episode was left unfinished, so the others are not a fair sample."
        playing = self.is_playing | (is_first & self._may_begin & ~self._is_unseen)
        self._is_unseen &= ~is_last
        self._lengths = (self._lengths + self._num_quiet) * ~is_first + (before != StepType.LAST)
        too_long = playing & ~is_last & (self._lengths >= self._step_limit)
        if any_of(too_long):
            self.num_cut_off += int(too_long.sum())
            self._may_begin &= ~too_long
            row = row.replace(next_step_type=HOST.where(~too_long, after, StepType.LAST))
        ended = (playing & is_last) | too_long
        if any_of(ended):
            self.wanted -= ended
            self._may_begin &= ~ended if self._one_a_round else self.wanted > 0
            self.is_round_over = not any_of(self._may_begin)
        self.is_playing, self._num_quiet = playing & ~ended, 0
        self._all_mid = self._all_mid or np.full_like(before, StepType.MID).tobytes()
        is_quiet = not any_of(~self.is_playing)
        self._most_quiet = self._step_limit - int(self._lengths.max()) - 1 if is_quiet else 0
        if not any_of(~playing):
            return row
        return row.replace(
            step_type=HOST.where(playing, before, StepType.LAST),
            next_step_type=HOST.where(playing, row.next_step_type, StepType.FIRST),
            reward=map_arrays(lambda part: HOST.where(playing, part, 0), row.reward),
        )
