"""Stepping a Gymnasium environment with a policy."""

import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfmetrics.collect.adapter import AnyEnv, num_envs_of
from tfmetrics.collect.observers import EpisodeWriter
from tfmetrics.collect.record import RecordMetrics
from tfmetrics.config import configurable, positive_int
from tfmetrics.trajectory import StepType, Trajectory

Policy = Callable[[Any], Any]

# Who stepped each environment last. Anyone else's observation of it is out of date.
_LAST_DRIVER: "weakref.WeakValueDictionary[int, Driver]" = weakref.WeakValueDictionary()


class Collected(NamedTuple):
    """How many steps a run took, over all environments, and how many episodes it finished."""

    steps: int
    episodes: int


@configurable
class Driver:
    """Steps `env` with `policy`, and shows every step to `observers`.

    Args:
        env: a Gymnasium `Env` or `VectorEnv`, in any autoreset mode. The driver resets it.
        policy: maps the environment's observations to its actions; None acts at random.
        observers: metrics, sets and functions of a `Trajectory`, as for `RecordMetrics`.
        seed: for the first reset, and for random actions.
        episode_log: an `EpisodeLog`, which gets a row for every finished episode.
    """

    def __init__(
        self,
        env: AnyEnv,
        policy: Policy | None = None,
        observers: Any = (),
        *,
        seed: int | None = None,
        episode_log: EpisodeWriter | None = None,
    ) -> None:
        if not (policy is None or callable(policy)):
            raise ValueError(f"policy must map observations to actions, but is {policy!r}.")
        self._env = RecordMetrics(env, observers, episode_log=episode_log)
        self._is_vector = num_envs_of(env) is not None
        self._policy = policy or (lambda observation: env.action_space.sample())
        self._seed = seed
        if policy is None and seed is not None:
            env.action_space.seed(seed)
        self._observation: Any = None

    def run(self, num_steps: int | None = None, num_episodes: int | None = None) -> Collected:
        """Goes on from the last call until it has taken `num_steps` or finished `num_episodes`.

        Both count over all environments, so the last batch can overshoot. A step that only resets
        an environment does not count.
        """
        if num_steps is None and num_episodes is None:
            raise ValueError("Give run() num_steps, num_episodes or both.")
        step_limit = np.inf if num_steps is None else positive_int("num_steps", num_steps)
        episode_limit = (
            np.inf if num_episodes is None else positive_int("num_episodes", num_episodes)
        )
        if _LAST_DRIVER.get(id(self._env.env.unwrapped)) is not self:
            self._reset()
        steps = episodes = 0
        while steps < step_limit and episodes < episode_limit:
            row = self._step()
            live = row.step_type != StepType.LAST
            steps += int(np.count_nonzero(live))
            episodes += int(np.count_nonzero(row.next_step_type[live] == StepType.LAST))
        return Collected(steps, episodes)

    def _reset(self) -> None:
        self._observation, _ = self._env.reset(seed=self._seed)
        self._seed = None
        _LAST_DRIVER[id(self._env.env.unwrapped)] = self

    def _step(self) -> Trajectory:
        ended = self._env._adapter.awaiting_reset()
        if ended is not None:
            options = {"reset_mask": ended} if self._is_vector else None
            self._observation, _ = self._env.reset(options=options)
        action = self._policy(self._observation)
        if not isinstance(action, np.ndarray):
            action = tf.nest.map_structure(lambda a: a.numpy() if tf.is_tensor(a) else a, action)
        self._observation = self._env.step(action)[0]
        return self._env._last_row
