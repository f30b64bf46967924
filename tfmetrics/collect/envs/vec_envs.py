"""Stable-Baselines3's `VecEnv`, and SuperSuit's vector environments."""

from typing import TYPE_CHECKING

import gymnasium as gym
import numpy as np

from tfmetrics.collect.envs.gymnasium import Outputs, VectorAdapter, WrappableAdapter
from tfmetrics.collect.envs.inspection import has_supersuit_workers, is_from, is_vec_env, layers
from tfmetrics.collect.envs.policies import Policy, space_sampler
from tfmetrics.collect.envs.recovery import Outcome
from tfmetrics.collect.info import FINAL_INFO
from tfmetrics.collect.step_types import SAME_STEP, autoreset_mode

if TYPE_CHECKING:
    from stable_baselines3.common.vec_env import VecEnv
    from supersuit.vector import ProcConcatVec

_SUPERSUIT_REMEDY = (
    "Record or evaluate the PettingZoo parallel environment, not the vector made from it."
)


class VecEnvAdapter(WrappableAdapter):
    """Its `reset` gives the observations and the infos, and its `step` what a `VecEnv`'s does."""

    env: "VecEnv"
    _is_mode_certain = True

    def _set_up(self) -> tuple[int, str]:
        if autoreset_mode(self.options.autoreset or SAME_STEP) != SAME_STEP:
            raise ValueError(
                "A VecEnv resets in the step that ends an episode; leave out autoreset."
            )
        self._innermost: VecEnv = [layer for layer in layers(self.env) if is_vec_env(layer)][-1]
        self._is_supersuits = is_from(self._innermost, "supersuit")
        if self._is_supersuits:
            self._remedy_for_lost_info = _SUPERSUIT_REMEDY
        return self.env.num_envs, SAME_STEP

    def reset(self, seed: int | None = None, options: dict[str, object] | None = None) -> Outputs:
        if seed is not None and self._is_supersuits:  # Its `seed` fails.
            self._innermost.venv.reset(seed=seed)
        elif seed is not None:
            self.env.seed(seed)
        observation = self._call_with_hooks("reset")
        infos = _reset_infos(self.env, list(self._innermost.reset_infos))
        self._note_reset(observation, infos)
        return observation, infos

    def _random_policy(self, seed: int | None) -> Policy:
        space = gym.vector.utils.batch_space(self.env.action_space, self.num_envs)
        return space_sampler(space, seed)

    def _outcome(self, outputs: Outputs) -> Outcome:
        reward, done, infos = outputs[1], np.asarray(outputs[2], bool), list(outputs[3])
        truncated = np.zeros_like(done)
        for index in done.nonzero()[0]:
            info = infos[index]
            truncated[index] = info.get("TimeLimit.truncated", False)
            # A reset may name the next episode's group. SuperSuit has put that into `info`.
            if self.observers.reads.group_keys and not self._is_supersuits:
                infos[index] = {**self._innermost.reset_infos[index], FINAL_INFO: info}
                infos[index]["terminal_observation"] = info.get("terminal_observation")
        return Outcome(reward, done & ~truncated, truncated, infos)


class SuperSuitAdapter(VectorAdapter):
    """For a vector whose members are the agents of PettingZoo's environments."""

    _has_batched_space, _remedy_for_lost_info = False, _SUPERSUIT_REMEDY

    def _declared_mode(self) -> str:
        return SAME_STEP

    def _batch_info(self, info: list) -> list:
        return _reset_infos(self.env, info)


def _reset_infos(env: object, infos: list) -> list:
    """A dict for each member. SuperSuit's workers each give a list of `(index, dict)` instead."""
    workers: ProcConcatVec = next(filter(has_supersuit_workers, layers(env)), None)
    if workers is None:
        return infos
    shares = zip(workers.idx_starts, infos, strict=False)
    given = {start + index: info for start, pairs in shares for index, info in pairs}
    return [given.get(index, {}) for index in range(workers.num_envs)]
