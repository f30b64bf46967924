"""Stable-Baselines3's `VecEnv`."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from tfmetrics.collect.envs.base import Options
from tfmetrics.collect.envs.gymnasium import WrappableAdapter, sampler
from tfmetrics.collect.envs.scoring import Outcome
from tfmetrics.collect.envs.stack import is_from, is_vec_env, layers
from tfmetrics.collect.envs.supersuit import REMEDY_FOR_LOST_INFO, reset_infos
from tfmetrics.collect.info import FINAL_INFO
from tfmetrics.collect.step_types import SAME_STEP, autoreset_mode


class VecEnvAdapter(WrappableAdapter):
    """Its `reset` gives the observations and the infos, and its `step` what a `VecEnv`'s does."""

    _is_mode_certain = True

    def __init__(self, env: Any, options: Options) -> None:
        if autoreset_mode(options.autoreset or SAME_STEP) != SAME_STEP:
            raise ValueError(
                "A VecEnv resets in the step that ends an episode; leave out autoreset."
            )
        super().__init__(env, options, env.num_envs, SAME_STEP)
        self._innermost = [layer for layer in layers(env) if is_vec_env(layer)][-1]
        self._is_supersuits = is_from(self._innermost, "supersuit")
        if self._is_supersuits:
            self._remedy_for_lost_info = REMEDY_FOR_LOST_INFO

    def reset(self, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        if seed is not None and self._is_supersuits:  # Its `seed` fails.
            self._innermost.venv.reset(seed=seed)
        elif seed is not None:
            self.env.seed(seed)
        outputs = self._listening("reset"), reset_infos(self.env, list(self._innermost.reset_infos))
        self._note_reset(*outputs)
        return outputs

    def random_policy(self, seed: int | None) -> Callable[[Any], Any]:
        return sampler(gym.vector.utils.batch_space(self.env.action_space, self.num_envs), seed)

    def _outcome(self, *outputs: Any) -> Outcome:
        reward, done, infos = outputs[0], np.asarray(outputs[1], bool), list(outputs[2])
        truncated = np.zeros_like(done)
        for index in done.nonzero()[0]:
            info = infos[index]
            truncated[index] = info.get("TimeLimit.truncated", False)
            # A reset may name the next episode's group. SuperSuit has put that into `info`.
            if self.feed.observers.reads.group_keys and not self._is_supersuits:
                infos[index] = {**self._innermost.reset_infos[index], FINAL_INFO: info}
                infos[index]["terminal_observation"] = info.get("terminal_observation")
        return Outcome(reward, done & ~truncated, truncated, infos)
