"""Stepping an environment with a policy."""

from typing import NamedTuple

import numpy as np

from tfmetrics.collect.envs.base import Options
from tfmetrics.collect.envs.policies import PolicyArgument
from tfmetrics.collect.episode_feed import EpisodeWriter
from tfmetrics.collect.observers import Observers, ObserversArgument
from tfmetrics.collect.record import adapters_within, connected_adapter
from tfmetrics.config import configurable, positive_int
from tfmetrics.trajectory import StepType


class Collected(NamedTuple):
    """What one `Driver.run` collected, over all environments."""

    steps: int
    episodes: int


@configurable
class Driver:
    """Steps an environment with a policy, and passes every step to observers.

    Args:
        env: Any environment that `RecordMetrics` accepts, or one of dm_env or TF-Agents. The driver
            resets it at the first `run`, and again after `evaluate` has used it or a checkpoint has
            been restored into the metrics. In dm_env and TF-Agents, an episode that ends with a
            discount other than 0 is truncated. In TF-Agents, info keys are looked up in the
            environment's `get_info()` and in the policy's info.
        policy: A function from observations to actions, which may be arrays of NumPy, TensorFlow,
            JAX or PyTorch. None takes random actions. An environment of TF-Agents also accepts a
            policy of TF-Agents. For PettingZoo, the function gets and returns dicts by agent: of
            the agents that are still playing or, in a turn-based game, of the agent whose turn it
            is. Or pass a dict with a policy for each possible agent, which maps that agent's
            observation to its action, or is None. Random moves in a turn-based game respect the
            `action_mask`. A recurrent policy can have a method `reset(mask)`, which gets `[B]`
            booleans for the episodes that begin, before their first action; `B` is 1 for one
            agent's policy. A method `reset()` or `reset(seed)` is never called.
        observers: A metric, a `MetricSet`, a function of a `Trajectory`, or a list of those. See
            `metrics` of `RecordMetrics`.
        seed: Seeds the first reset and random actions; in dm_env, TF-Agents and EnvPool, only the
            actions. After a restore it is mixed with the metrics' counts, so that a resumed run
            plays new episodes.
        episode_log: See `RecordMetrics`.
        reward_key: See `RecordMetrics`.
        terminated_key: See `RecordMetrics`.
        autoreset: See `RecordMetrics`.
        agents: See `RecordMetrics`.
        as_given: See `RecordMetrics`.
    """

    def __init__(
        self,
        env: object,
        policy: PolicyArgument = None,
        observers: ObserversArgument = (),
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
        self._adapters = [self._adapter, *adapters_within(env)]
        self._adapter.set_policy(policy, seed=None)
        self._policy, self._seed = policy, seed
        self._token = object()

    def run(self, num_steps: int | None = None, num_episodes: int | None = None) -> Collected:
        """Continues from the previous call until either limit is reached.

        Both limits count over all environments, so the last batch can overshoot.

        Args:
            num_steps: How many steps to take. A step that only resets an environment does not
                count.
            num_episodes: How many episodes to finish.

        Returns:
            A named tuple `(steps, episodes)` with the counts of this call.
        """
        if num_steps is None and num_episodes is None:
            raise ValueError("run() needs a limit. Pass num_steps, num_episodes or both.")
        step_limit = np.inf if num_steps is None else positive_int("num_steps", num_steps)
        episode_limit = (
            np.inf if num_episodes is None else positive_int("num_episodes", num_episodes)
        )
        adapter = self._adapter
        # A checkpoint's episodes in progress are not those of these environments.
        was_restored = any(each.episodes.was_restored for each in self._adapters)
        if was_restored or adapter.history.stepped_by is not self._token:
            self._start()
        steps = episodes = 0
        try:
            while steps < step_limit and episodes < episode_limit:
                adapter.advance()
                step = adapter.last_step
                counts = step.step_type != StepType.LAST
                steps += int(np.count_nonzero(counts))
                episodes += int(np.count_nonzero(step.next_step_type[counts] == StepType.LAST))
        finally:
            for each in self._adapters:
                each.observers.flush()
        return Collected(steps, episodes)

    def _start(self) -> None:
        seed = self._seed
        if seed is not None:
            if count := sum(each.observers.restored_count() for each in self._adapters):
                seed = int(np.random.default_rng([seed, count]).integers(2**30))
            self._adapter.set_policy(self._policy, seed)
        self._adapter.history.stepped_by = token = object()
        self._adapter.start(seed)
        self._token, self._seed = token, None
