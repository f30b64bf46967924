"""EnvPool's Gymnasium pools."""

import functools
from typing import Any

import numpy as np
import tensorflow as tf
from absl import logging

from tfmetrics.collect.envs.base import Options
from tfmetrics.collect.envs.scoring import Scoring, Wanted
from tfmetrics.collect.envs.vector import UnbatchedSpaceAdapter, refuse_asynchronous
from tfmetrics.core.arrays import HOST
from tfmetrics.core.nests import map_arrays

_SEEDS_ONLY_ACTIONS = "EnvPool takes its seed in envpool.make; here it seeds random actions only."


class EnvPoolAdapter(UnbatchedSpaceAdapter):
    takes_seeds, _resets_restart_games = False, True

    def __init__(self, env: Any, options: Options) -> None:
        config = env.unwrapped.config
        refuse_asynchronous(env, config["batch_size"])
        if config["max_num_players"] > 1:
            raise ValueError(
                f"env has {config['max_num_players']} players, but only pools with one are "
                "supported. Step it yourself, and pass the rewards to a Recorder."
            )
        super().__init__(env, options)

    def start(self, seed: int | None) -> None:
        if seed is not None:
            logging.log_first_n(logging.WARNING, _SEEDS_ONLY_ACTIONS, 1)
        super().start(None)

    def _hidden_scorings(self, wanted: Wanted) -> list[Scoring]:
        pool, keys, settings = self.env.unwrapped, {}, []
        for setting, key, is_wanted in [
            ("reward_clip", "reward", wanted.rewards),
            ("episodic_life", "terminated", wanted.ends),
        ]:
            if is_wanted and pool.config.get(setting):
                if f"info:{key}" in pool.spec.state_array_spec:
                    keys[key] = key
                    settings.append(setting)
                else:
                    wanted.refuse(
                        f"The pool has {setting}=True, and its info has no {key!r} from which to "
                        f"recover the real return. Create it with {setting}=False."
                    )
        scoring = self._from_keys(keys)
        scoring.beneath = settings
        return [scoring] if keys else []

    def step(self, action: Any) -> Any:
        ids = action.get("env_id") if isinstance(action, dict) else None
        if ids is not None and not np.array_equal(ids, np.arange(self.num_envs)):
            raise ValueError(
                "The action's env_id must name every environment in order, or their episodes would "
                'mix. Step the pool yourself, and give a Recorder env_ids=info["env_id"].'
            )
        return super().step(action)

    def _note_reset(self, observation: Any, info: Any, mask: np.ndarray | None = None) -> None:
        """A partial reset gives the rows of its own environments only."""
        if mask is not None:
            sources = np.maximum(np.cumsum(mask) - 1, 0)
            observation, info = map_arrays(lambda rows: rows[sources], (observation, info))
            if self._observation is not None:
                merge = functools.partial(HOST.where, mask)
                observation = tf.nest.map_structure(merge, observation, self._observation)
        super()._note_reset(observation, info, mask)
