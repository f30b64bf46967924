"""EnvPool's Gymnasium pools."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from tfmetrics.collect.adapters.base import Options
from tfmetrics.collect.adapters.vector import UnbatchedSpaceAdapter, refuse_asynchronous
from tfmetrics.collect.arrays import HOST
from tfmetrics.core.nests import map_arrays

_REMEDIES = {"reward_clip": "reward", "episodic_life": "terminated"}


class EnvPoolAdapter(UnbatchedSpaceAdapter):
    _resets_restart_games = True

    def __init__(self, env: Any, options: Options) -> None:
        config = env.unwrapped.config
        refuse_asynchronous(env, config["batch_size"])
        if config["max_num_players"] > 1:
            raise ValueError("env has several players; give their rewards to a Recorder.")
        super().__init__(env, options)
        self._options = options

    def doubts(self) -> Iterator[str]:
        for setting, key in _REMEDIES.items():
            if self.env.unwrapped.config.get(setting) and not getattr(self._options, f"{key}_key"):
                yield (
                    f"The pool has {setting}=True, so returns are not the game's score; give "
                    f'{key}_key="{key}".'
                )

    def start(self, seed: int | None) -> None:
        if seed is not None:
            self.warn("EnvPool takes its seed in envpool.make; here it seeds random actions only.")
        super().start(None)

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
