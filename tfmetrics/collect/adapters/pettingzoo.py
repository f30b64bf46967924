"""PettingZoo's parallel environments: a row for each possible agent, or one for the team."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfmetrics.collect.adapters.base import Options, Sink, batched_copy
from tfmetrics.collect.adapters.gymnasium import WrappableAdapter, sampler
from tfmetrics.collect.adapters.scoring import Outcome
from tfmetrics.collect.info import StepInfo
from tfmetrics.collect.step_types import DISABLED, SAME_STEP, autoreset_mode
from tfmetrics.core.nests import map_arrays

AGENT_KEY = "agent"


class AgentsAdapter(WrappableAdapter):
    """An agent's episode runs from its first action until it is done or leaves `env.agents`."""

    def __init__(self, env: Any, options: Options, num_envs: int | None = None) -> None:
        if not hasattr(env, "possible_agents"):
            raise ValueError("env must list its possible_agents, since they make up the batch.")
        if autoreset_mode(options.autoreset or DISABLED) != DISABLED:
            raise ValueError("A PettingZoo environment does not reset itself; leave out autoreset.")
        self._agents = list(env.possible_agents)
        super().__init__(env, options, num_envs or len(self._agents), DISABLED)
        self._recorder_mode = SAME_STEP  # An agent may come back without a reset.
        self._playing: set[Any] = set()

    def connect(self, sink: Sink) -> None:
        super().connect(sink)
        names = [str(agent) for agent in self._agents]
        self._labels = range(len(names)) if sink.observers.group_names.isdisjoint(names) else names

    def reset(self, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        outputs = super().reset(seed, options)
        self.num_games += bool(self._playing)
        self._playing, self.game_length = set(self.env.agents), 0
        return outputs

    def advance(self, policy: Callable[[Any], Any]) -> None:
        super().advance(policy)
        self.num_games += not self._playing
        self.game_length += 1

    def random_policy(self, seed: int | None) -> Callable[[Any], Any]:
        policies = {
            agent: sampler(self.env.action_space(agent), None if seed is None else seed + index)
            for index, agent in enumerate(self._agents)
        }
        return lambda observations: {agent: policies[agent](None) for agent in observations}

    def _for_the_policy(self, observation: Any) -> Any:
        return {agent: each for agent, each in observation.items() if agent in self._playing}

    def _reset_ended(self) -> Any:
        return self._latest if self._playing else self.reset()[0]

    def _outcome(self, reward: Any, terminated: Any, truncated: Any, info: Any) -> Outcome:
        outcome = self._of_each_agent(reward, terminated, truncated, info)
        if np.any(outcome.reward[~outcome.alive]):
            self.warn(
                "An agent was paid for a step that it did not act in, which counts in no episode "
                'of its own; agents="team" counts it.'
            )
        return outcome

    def _of_each_agent(self, reward: Any, terminated: Any, truncated: Any, info: Any) -> Any:
        acted = self._playing
        self._playing = {a for a in self.env.agents if not (terminated.get(a) or truncated.get(a))}
        alive, has_left = self._among(acted), self._among(acted - self._playing)
        is_truncated = has_left & self._among(
            a for a in acted if truncated.get(a) and not terminated.get(a)
        )
        rewards = self._per_agent(reward) if reward else np.zeros(len(self._agents))
        infos = self._infos(info)
        return Outcome(rewards, has_left & ~is_truncated, is_truncated, infos, alive)

    def _among(self, agents: Iterable[Any]) -> np.ndarray:
        chosen = set(agents)
        return np.array([agent in chosen for agent in self._agents])

    def _infos(self, info: Mapping[Any, Any]) -> list[dict[str, Any]]:
        pairs = zip(self._agents, self._labels, strict=True)
        return [{**info.get(agent, {}), AGENT_KEY: label} for agent, label in pairs]

    def _batch_info(self, info: Any) -> Any:
        return self._infos(info)

    def _batch(self, value: Any) -> Any:
        return self._per_agent(value)

    def _per_agent(self, values: Mapping[Any, Any]) -> Any:
        """`[A, ...]` arrays with zeros for absent agents, or `()` if agents differ in shape."""
        given = {a: batched_copy(values[a], adds_axis=False) for a in self._agents if a in values}
        blank = map_arrays(np.zeros_like, next(iter(given.values()), ()))
        rows = [given.get(agent, blank) for agent in self._agents]
        try:
            return tf.nest.map_structure(lambda *parts: np.stack(parts), *rows)
        except (TypeError, ValueError):
            return ()


class TeamAdapter(AgentsAdapter):
    """One row, whose rewards are summed, and whose episode lasts until no agent is left."""

    def __init__(self, env: Any, options: Options) -> None:
        super().__init__(env, options, num_envs=1)

    def _outcome(self, reward: Any, terminated: Any, truncated: Any, info: Any) -> Outcome:
        each = self._of_each_agent(reward, terminated, truncated, info)
        is_over = each.alive.any() and not self._playing
        is_truncated = is_over and each.truncated.any()
        return Outcome(
            each.reward.sum(axis=0, keepdims=True, dtype=float),
            [is_over and not is_truncated],
            [is_truncated],
            self._batch_info(info),
            each.alive.any(keepdims=True),
        )

    def _batch_info(self, info: Any) -> Any:
        """Numbers are summed and flags hold if any does. A group or a text is the first agent's."""
        observers = self.sink.observers
        if "policy_info" not in observers.fields and not self._scoring.is_needed:
            return None
        infos = StepInfo([info.get(agent) for agent in self._agents], (len(self._agents),))
        team = {}
        for key in infos.names():
            if (column := infos.get(key)) is not None:
                values = column.values[column.present]
                if key in observers.group_keys or values.dtype == object:
                    team[key] = values[0]
                else:
                    team[key] = values.any(axis=0) if values.dtype == bool else values.sum(axis=0)
        return [team]

    def _batch(self, value: Any) -> Any:
        return map_arrays(lambda rows: rows[None], self._per_agent(value))
