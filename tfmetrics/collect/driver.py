"""Stepping an environment with a policy."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tfmetrics.collect.adapters.base import Options
from tfmetrics.collect.episode_feed import EpisodeWriter
from tfmetrics.collect.observers import Observers
from tfmetrics.collect.record import adapters_within, connected_adapter
from tfmetrics.config import configurable, positive_int
from tfmetrics.trajectory import StepType

Policy = Callable[[Any], Any]


class Collected(NamedTuple):
    """How many steps a run took, over all environments, and how many episodes it finished."""

    steps: int
    episodes: int


@configurable
class Driver:
    """Steps `env` with `policy`, and shows every step to `observers`.

    Args:
        env: any that `RecordMetrics` takes, or one of dm_env or TF-Agents. The driver resets it.
        policy: maps the environment's observations to its actions, in arrays of NumPy,
            TensorFlow, JAX or PyTorch; None acts at random. TF-Agents' environments also take
            its policies. If it has a method `reset(mask)`, that gets `[B]` booleans for the
            episodes that begin, before their first action.
        observers: metrics, sets and functions of a `Trajectory`, as for `RecordMetrics`.
        seed: for the first reset, and for random actions. If the metrics have been restored, it is
            mixed with their counts, so that a resumed run plays new episodes.
        episode_log: an `EpisodeLog`, which gets a row for every finished episode.
        reward_key, terminated_key, autoreset, agents, as_given: as for `RecordMetrics`.
    """

    def __init__(
        self,
        env: Any,
        policy: Policy | None = None,
        observers: Any = (),
        *,
        seed: int | None = None,
        episode_log: EpisodeWriter | None = None,
        reward_key: str | None = None,
        terminated_key: str | None = None,
        autoreset: str | None = None,
        agents: str = "each",
        as_given: bool = False,
    ) -> None:
        options = Options(reward_key, terminated_key, autoreset, agents, as_given)
        self._adapter = connected_adapter(env, options, Observers(observers, episode_log))
        self._observers = [each.feed.observers for each in (self._adapter, *adapters_within(env))]
        self._policy = self._adapter.as_policy(policy, None)
        self._is_random, self._seed = policy is None, seed
        self._token = object()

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
        adapter = self._adapter
        # A checkpoint's episodes in progress are not those of these environments.
        was_restored = any(observers.was_restored for observers in self._observers)
        if was_restored or adapter.notes.driver is not self._token:
            self._start()
        steps = episodes = 0
        try:
            while steps < step_limit and episodes < episode_limit:
                adapter.advance(self._policy)
                live = adapter.row.step_type != StepType.LAST
                steps += int(np.count_nonzero(live))
                episodes += int(np.count_nonzero(adapter.row.next_step_type[live] == StepType.LAST))
        finally:
            for observers in self._observers:
                observers.flush()
        return Collected(steps, episodes)

    def _start(self) -> None:
        seed = self._seed
        if seed is not None and (count := sum(each.restored_count() for each in self._observers)):
            seed = int(np.random.default_rng([seed, count]).integers(2**30))
        if seed is not None and self._is_random:
            self._policy = self._adapter.as_policy(None, seed)
        self._adapter.notes.driver = token = object()
        self._adapter.start(seed)
        self._token, self._seed = token, None
