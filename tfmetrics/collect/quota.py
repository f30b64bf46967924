"""Choosing the episodes of an evaluation: the same number from every environment."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tfmetrics.collect.envs.base import Adapter
from tfmetrics.collect.envs.recovery import any_of
from tfmetrics.collect.episode_feed import EpisodeFeed, EpisodeWriter, EvaluationFeed
from tfmetrics.collect.info import NEXT_OBSERVATION, StepInfo
from tfmetrics.collect.observers import Observers, ObserversArgument
from tfmetrics.core.arrays import HOST
from tfmetrics.core.nests import map_arrays
from tfmetrics.engine import MetricGroup
from tfmetrics.trajectory import StepType, Trajectory


class EpisodeQuota(Observers):
    """Shows the observers each environment's first `per_env` episodes, and then boundaries.

    A round lasts from one reset of all environments to the next. An environment whose episode
    reaches `step_limit` waits for the next round. With `one_a_round`, each waits after one episode,
    so that every episode starts from a seeded reset.

    Args:
        log_step: as for `EvaluationFeed`.
        adapter: the one that will be connected to this.
        inner: the adapters of the `RecordMetrics` within the environment. Observations and actions
            are taken from them, so that they are the same as in training.

    Attributes:
        remaining: `[B]` integers, the episodes still to come.
        is_playing: `[B]` booleans for who is within an episode that counts.
        is_round_over: whether no episode that counts can begin in this round.
        num_truncated: how many episodes have reached `step_limit`.
        why_invalid: the reason, if the episodes turn out not to be a fair sample.
    """

    def __init__(
        self,
        observers: ObserversArgument,
        log: EpisodeWriter | None,
        log_step: int | None,
        adapter: Adapter,
        inner: Sequence[Adapter],
        per_env: int,
        step_limit: int,
    ) -> None:
        self._log_step = log_step
        super().__init__(observers, log)
        self.per_env, self._step_limit, self._history = per_env, step_limit, adapter.history
        self._inner = inner if sum(each.num_envs for each in inner) == adapter.num_envs else ()
        self.remaining = np.full(adapter.num_envs, per_env)
        self._lengths = np.zeros(adapter.num_envs, np.int64)
        self._all_mid = np.full(adapter.num_envs, StepType.MID).tobytes()
        self.num_truncated = 0
        self.why_invalid: str | None = None
        # The bound method makes a cycle, which would keep a log's file locked.
        self._observe = None if self._inner or log is not None else self.shortcut
        self.shortcut = self._shortcut if self._observe else None
        self.begin_round(one_a_round=False)

    def begin_round(self, one_a_round: bool) -> None:
        self._one_a_round, self._may_begin = one_a_round, self.remaining > 0
        self.is_playing, self.is_round_over = np.zeros_like(self._may_begin), False
        self._skipped = self._may_skip = 0  # Steps that have not passed `_select`, and the limit.

    def hand_over_functions(self) -> None:
        """No agent learns from an evaluation, so all observers see the episodes that count."""

    def show(
        self, step: Trajectory, info: StepInfo | None, is_rollout: bool, unseen: np.ndarray | None
    ) -> Trajectory:
        if self._is_ordinary(step.step_type, step.next_step_type):
            self._skipped += 1
        else:
            step = self._select(step, unseen)
        if self._inner:
            self._check_no_info_was_missed()
            step = self._as_in_training(step)
        return super().show(step, info, is_rollout, None)

    def _shortcut(self, before: np.ndarray, after: np.ndarray, reward: np.ndarray) -> bool:
        if (
            self._observe
            and self._is_ordinary(before, after)
            and self._observe(before, after, reward)
        ):
            self._skipped += 1
            return True
        return False

    def _is_ordinary(self, before: np.ndarray, after: np.ndarray) -> bool:
        """Whether a step only makes every episode longer, which `_select` can catch up on later."""
        is_in_middle = before.tobytes() == self._all_mid == after.tobytes()
        return is_in_middle and self._skipped < self._may_skip

    def _feed_for(self, log: EpisodeWriter, group: MetricGroup) -> EpisodeFeed:
        return EvaluationFeed(log, self.members, group, self, self._log_step)

    def _select(self, step: Trajectory, unseen: np.ndarray | None) -> Trajectory:
        """Takes note of `step`, and returns it with boundaries for what does not count."""
        before, after = step.step_type, step.next_step_type
        is_first, is_last = before == StepType.FIRST, after == StepType.LAST
        if any_of(self.is_playing & is_first):
            self.why_invalid = (
                "An episode was left unfinished, so the others are not a fair sample."
            )
        begins = is_first & self._may_begin
        playing = self.is_playing | (begins if unseen is None else begins & ~unseen)
        self._lengths = (self._lengths + self._skipped) * ~is_first + (before != StepType.LAST)
        too_long = playing & ~is_last & (self._lengths >= self._step_limit)
        if any_of(too_long):
            self.num_truncated += int(too_long.sum())
            self._may_begin &= ~too_long
            step = step.replace(next_step_type=HOST.where(~too_long, after, StepType.LAST))
        ended = (playing & is_last) | too_long
        if any_of(ended):
            self.remaining -= ended
            self._may_begin &= ~ended if self._one_a_round else self.remaining > 0
            self.is_round_over = not any_of(self._may_begin)
        self.is_playing, self._skipped = playing & ~ended, 0
        all_play_on = not any_of(~self.is_playing)
        self._may_skip = self._step_limit - int(self._lengths.max()) - 1 if all_play_on else 0
        if not any_of(~playing):
            return step
        return step.replace(
            step_type=HOST.where(playing, before, StepType.LAST),
            next_step_type=HOST.where(playing, step.next_step_type, StepType.FIRST),
            reward=map_arrays(lambda part: HOST.where(playing, part, 0), step.reward),
        )

    def _check_no_info_was_missed(self) -> None:
        if keys := self.reads.per_step_keys:
            message = (
                "A wrapper outside RecordMetrics takes several steps at once, and evaluate would "
                f"miss info[{min(keys)!r}] of all but the last. Put that wrapper beneath "
                "RecordMetrics, and have it combine the values of its steps."
            )
            is_wrong = any(each.episodes.num_muted > 1 for each in self._inner)
            self._history.raise_first_else_warn(message, is_wrong)
            self.why_invalid = message if is_wrong else self.why_invalid
        for each in self._inner:
            each.episodes.num_muted = 0

    def _as_in_training(self, step: Trajectory) -> Trajectory:
        """`step` with the observations and actions that the inner wrappers' metrics get."""
        fields = self.reads.fields.intersection(*(x.observers.reads.fields for x in self._inner))
        if fields.isdisjoint(["action", "observation"]):
            return step
        parts = [each.last_step for each in self._inner]
        if "action" in fields:
            step = step.replace(action=_joined([part.action for part in parts]))
        if "observation" in fields:
            after = _joined([part.policy_info[NEXT_OBSERVATION] for part in parts])
            step = step.replace(
                observation=_joined([part.observation for part in parts]),
                policy_info={**step.policy_info, NEXT_OBSERVATION: after},
            )
        return step


def _joined(nests: Sequence[object]) -> object:
    return tf.nest.map_structure(lambda *leaves: np.concatenate(leaves), *nests)
