"""PettingZoo's environments: a row for each possible agent, or one for the team."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfmetrics.collect.envs.base import (
    Options,
    batched_copy,
    checked_policy,
    has_reset_with_mask,
)
from tfmetrics.collect.envs.gymnasium import WrappableAdapter, sampler
from tfmetrics.collect.envs.scoring import Outcome
from tfmetrics.collect.envs.taps import add_rewards
from tfmetrics.collect.info import StepInfo
from tfmetrics.collect.observers import Observers
from tfmetrics.collect.step_types import DISABLED, autoreset_mode
from tfmetrics.core.nests import map_arrays

AGENT_KEY = "agent"
_PAYS_THE_DEAD = (
    "An agent got a reward while it had no episode in progress, so no return has that reward. "
    'Pass agents="team" to count all rewards together.'
)


class _Lineup:
    """One policy for all the `agents`, made of one for each. Those with None act `at_random`."""

    def __init__(
        self, policies: Mapping[Any, Any], agents: list[Any], at_random: Callable[[Any], Any]
    ) -> None:
        self._policies = {agent: checked_policy(policies[agent]) for agent in agents}
        self._is_told = [has_reset_with_mask(policy) for policy in self._policies.values()]
        self._at_random = at_random

    def __call__(self, observations: Mapping[Any, Any]) -> dict[Any, Any]:
        own = self._policies
        drawn = self._at_random({a: seen for a, seen in observations.items() if own[a] is None})
        return {a: drawn[a] if a in drawn else own[a](seen) for a, seen in observations.items()}

    def reset(self, mask: np.ndarray) -> None:
        # A team has one flag for all.
        for policy, begins in zip(self._policies.values(), mask & self._is_told, strict=True):
            if begins:
                policy.reset(np.ones(1, bool))


class ParallelAdapter(WrappableAdapter):
    """An agent's episode runs from its first action until it is done or leaves `env.agents`.

    A team's rewards are summed, and its episode lasts until all its agents are done at once.
    """

    shares_a_world = is_over = True
    _knows_reset_rows = True  # There are none, and an agent may come back without a reset.

    def __init__(self, env: Any, options: Options) -> None:
        if not hasattr(env, "possible_agents"):
            raise ValueError(
                "env has no possible_agents, which are needed to make up the batch. Add that "
                "attribute."
            )
        if autoreset_mode(options.autoreset or DISABLED) != DISABLED:
            raise ValueError("A PettingZoo environment does not reset itself; leave out autoreset.")
        self._agents, self._is_team = list(env.possible_agents), options.agents == "team"
        super().__init__(env, options, 1 if self._is_team else len(self._agents), DISABLED)

    def connect(self, observers: Observers, marks: Mapping[int, bool] | None = None) -> None:
        super().connect(observers, marks)
        names = [str(agent) for agent in self._agents]
        self._labels = range(len(names)) if observers.reads.group_names.isdisjoint(names) else names

    def step(self, action: Any) -> Any:
        outputs = super().step(action)
        self._begins = self._nobody if self._is_team else self._among(self._newcomers)
        return outputs

    def as_policy(self, policy: Any, seed: int | None) -> Any:
        if not isinstance(policy, Mapping) or callable(policy):
            return super().as_policy(policy, seed)
        if policy.keys() != set(self._agents):
            raise ValueError(
                f"policy must have an entry for each of the agents {self._agents}, but has "
                f"{list(policy)}. Give None to an agent that should act at random."
            )
        return super().as_policy(_Lineup(policy, self._agents, self.random_policy(seed)), seed)

    def random_policy(self, seed: int | None) -> Callable[[Any], Any]:
        policies = {
            agent: sampler(self.env.action_space(agent), None if seed is None else seed + index)
            for index, agent in enumerate(self._agents)
        }
        return lambda observations: {agent: policies[agent](None) for agent in observations}

    def _note_reset(self, observation: Any, info: Any, mask: np.ndarray | None = None) -> None:
        self._playing, self.is_over = set(self.env.agents), False
        self._owed: dict[Any, Any] = {}  # Rewards that are yet to be in a row.
        self._flags: dict[Any, set[str]] = {}  # Of those that were done, and are still listed.
        super()._note_reset(observation, info, mask)

    def _for_the_policy(self, observation: Any) -> Any:
        return {agent: each for agent, each in observation.items() if agent in self._playing}

    def _reset_ended(self) -> Any:
        return self.reset()[0] if self.is_over else self._latest

    def _reset_rows(self, outcome: Outcome) -> np.ndarray:
        return self._nobody

    def _outcome(self, *outputs: Any) -> Outcome:
        reward, terminated, truncated, info = outputs
        before, self._playing = self._playing, set(self.env.agents)
        given = {"terminated": terminated, "truncated": truncated}
        flags = {a: {name for name, each in given.items() if each.get(a)} for a in before}
        done = {agent for agent in before if flags[agent] or agent not in self._playing}
        # One that stays listed after its end has respawned, unless it just repeats that end.
        dead = {a for a in done & self._flags.keys() if not flags[a] or flags[a] & self._flags[a]}
        self._flags = {agent: flags[agent] for agent in done & self._playing}
        self._newcomers = (self._playing - before) | (self._flags.keys() - dead)
        self.is_over = self._playing <= done
        add_rewards(self._owed, reward)
        outcome = self._outcome_of(before - dead, done - dead, terminated, truncated, info)
        lost = [self._owed.pop(agent) for agent in self._owed.keys() - self._newcomers]
        is_wrong = any(map(np.any, lost)) and self.feed.observers.reads.rewards
        if is_wrong or self.is_over:
            self.notes.judge(_PAYS_THE_DEAD, is_wrong)
        return outcome

    def _outcome_of(
        self, due: set[Any], done: set[Any], terminated: Any, truncated: Any, info: Any
    ) -> Outcome:
        """The rows of the agents that are `due`, with what they are owed."""
        paid = list(self._owed) if self._is_team and due else due & self._owed.keys()
        rewards = {agent: self._owed.pop(agent) for agent in paid}
        reward = self._per_agent(rewards) if rewards else np.zeros(len(self._agents))
        ends = self._among(done)
        is_truncated = self._among(a for a in done if truncated.get(a) and not terminated.get(a))
        alive = self._among(due)
        if self._is_team:
            reward, alive = reward.sum(axis=0, keepdims=True), np.array([bool(due)])
            ends = alive & self.is_over
            is_truncated = ends & is_truncated.any()
        return Outcome(reward, ends & ~is_truncated, is_truncated, self._batch_info(info), alive)

    def _among(self, agents: Iterable[Any]) -> np.ndarray:
        chosen = set(agents)
        return np.array([agent in chosen for agent in self._agents])

    def _batch_info(self, info: Any) -> Any:
        if self._is_team:
            return self._team_info(info)
        pairs = zip(self._agents, self._labels, strict=True)
        return [{**info.get(agent, {}), AGENT_KEY: label} for agent, label in pairs]

    def _team_info(self, info: Any) -> Any:
        """Numbers are summed and flags hold if any does. A group or a text is the first agent's."""
        if "policy_info" not in self._fields and not self.options.keys:
            return None
        infos = StepInfo([info.get(agent) for agent in self._agents], (len(self._agents),))
        team = dict.fromkeys(infos.names())
        for key in team:
            if (column := infos.get(key)) is not None:
                values = column.values[column.present]
                if key in self.feed.observers.reads.group_keys or values.dtype == object:
                    team[key] = values[0]
                else:
                    team[key] = values.any(axis=0) if values.dtype == bool else values.sum(axis=0)
        return [team]

    def _batch(self, value: Any) -> Any:
        batch = self._per_agent(value)
        return map_arrays(lambda rows: rows[None], batch) if self._is_team else batch

    def _per_agent(self, values: Mapping[Any, Any]) -> Any:
        """`[A, ...]` arrays with zeros for absent agents, or `()` if agents differ in shape."""
        given = {a: batched_copy(values[a], adds_axis=False) for a in self._agents if a in values}
        blank = map_arrays(np.zeros_like, next(iter(given.values()), ()))
        rows = [given.get(agent, blank) for agent in self._agents]
        try:
            return tf.nest.map_structure(lambda *parts: np.stack(parts), *rows)
        except (TypeError, ValueError):
            return ()
