"""ale-py's `AtariVectorEnv`."""

from typing import Any

import numpy as np

from tfmetrics.collect.envs.base import Options
from tfmetrics.collect.envs.scoring import Outcome, Scoring, Wanted
from tfmetrics.collect.envs.vector import VectorAdapter, refuse_asynchronous
from tfmetrics.collect.info import StepInfo
from tfmetrics.collect.step_types import NEXT_STEP, SAME_STEP

_COUNTERS = "episode_frame_number", "lives"


class AleAdapter(VectorAdapter):
    """Under `life_loss_info` a lost life is `terminated`, and the game goes on with no reset.

    Attributes:
        has_restarted, has_lost_life: `[B]` booleans for the last step, under that setting.
    """

    def __init__(self, env: Any, options: Options) -> None:
        refuse_asynchronous(env, env.unwrapped.batch_size)
        super().__init__(env, options)
        spec = env.unwrapped.spec  # Only `make_vec` keeps the arguments.
        self._settings = None if spec is None else {"reward_clipping": True, **spec.kwargs}
        self._knows_reset_rows = bool(spec and spec.kwargs.get("life_loss_info"))
        self._counters = np.zeros((len(_COUNTERS), self.num_envs))
        if self.autoreset == SAME_STEP:
            self._remedy_for_lost_info = 'Create it with autoreset_mode="NextStep".'

    def _hidden_scorings(self, wanted: Wanted) -> list[Scoring]:
        if self._settings is None:
            wanted.refuse(
                "AtariVectorEnv clips rewards by default, and this one does not show its settings. "
                "Create it with gymnasium.make_vec and reward_clipping=False."
            )
        elif wanted.rewards and self._settings["reward_clipping"]:
            wanted.refuse(
                "AtariVectorEnv clips rewards and discards the originals. Create it with "
                "reward_clipping=False, and clip with gymnasium.wrappers.vector.ClipReward."
            )
        elif wanted.ends and self._settings.get("episodic_life"):
            wanted.refuse(
                "With episodic_life, AtariVectorEnv restarts the game at the first lost life, so "
                "no game is played to its end. Create it with life_loss_info=True instead."
            )
            return []
        return [_WholeGames(self)] if wanted.ends and self._knows_reset_rows else []

    def _note_reset(self, observation: Any, info: Any, mask: np.ndarray | None = None) -> None:
        if self._knows_reset_rows:
            self._counters = np.where(
                True if mask is None else mask, self._read(info), self._counters
            )
        super()._note_reset(observation, info, mask)

    def _reset_rows(self, outcome: Outcome) -> np.ndarray:
        if not self._knows_reset_rows:
            return super()._reset_rows(outcome)
        (earlier_frames, earlier_lives), self._counters = self._counters, self._read(outcome.info)
        frames, lives = self._counters
        self.has_restarted = frames < earlier_frames
        self.has_lost_life = (lives > 0) & (lives < earlier_lives)
        return self.has_restarted & (self.autoreset == NEXT_STEP)

    def _read(self, info: Any) -> np.ndarray:
        step_info = StepInfo(info, (self.num_envs,))
        return np.array([column.values for key in _COUNTERS if (column := step_info.get(key))])


class _WholeGames(Scoring):
    has_own_ends, beneath = True, ("life_loss_info",)

    def __init__(self, adapter: AleAdapter) -> None:
        self._adapter = adapter
        self._has_lost_life = np.zeros(adapter.num_envs, bool)

    def rescored(self, outcome: Outcome, resets: np.ndarray) -> Outcome:
        adapter, terminated = self._adapter, np.asarray(outcome.terminated, bool)
        if adapter.autoreset == SAME_STEP:
            return outcome._replace(terminated=terminated & adapter.has_restarted)
        # A game that was over with lives to spare shows only by its reset, which then ends it.
        is_late = resets & self._has_lost_life
        self._has_lost_life = terminated & adapter.has_lost_life & ~np.asarray(outcome.truncated)
        is_over = (terminated & ~adapter.has_lost_life) | is_late
        return outcome._replace(terminated=is_over, alive=~resets | is_late)

    def restarted(self, mask: np.ndarray) -> np.ndarray:
        self._has_lost_life = self._has_lost_life & ~mask
        return mask
