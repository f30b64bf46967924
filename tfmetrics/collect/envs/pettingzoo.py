"""PettingZoo's environments, as a batch of all possible agents, or of one team."""

from collections.abc import Hashable, Iterable, Mapping
from typing import TYPE_CHECKING

import gymnasium as gym
import numpy as np
import tensorflow as tf

from tfmetrics.collect.envs.base import batched_copy
from tfmetrics.collect.envs.gymnasium import Outputs, WrappableAdapter
from tfmetrics.collect.envs.hooks import add_rewards
from tfmetrics.collect.envs.policies import Policy, PolicyPerAgent, numpy_action
from tfmetrics.collect.envs.recovery import Outcome
from tfmetrics.collect.info import StepInfo
from tfmetrics.collect.observers import Observers
from tfmetrics.collect.step_types import DISABLED, autoreset_mode
from tfmetrics.core.arrays import Array
from tfmetrics.core.nests import map_arrays

if TYPE_CHECKING:
    from pettingzoo import AECEnv, ParallelEnv

Agent = Hashable
ByAgent = Mapping[Agent, object]
Infos = Mapping[Agent, Mapping[str, object]]

AGENT_KEY = "agent"
_REWARD_AFTER_END = (
    "An agent got a reward while it had no episode in progress, so no return has that reward. "
    'Pass agents="team" to count all rewards together.'
)


class ParallelAdapter(WrappableAdapter):
    """For an environment in which all agents act at once.

    An agent's episode runs from its first action until it is done or leaves `env.agents`. A team's
    rewards are summed, and its episode lasts until all its agents are done at once.
    """

    env: "ParallelEnv"
    is_multi_agent = is_over = True
    _finds_resets = True  # No step only resets, and an agent may come back without a reset.

    def _set_up(self) -> tuple[int, str]:
        if not hasattr(self.env, "possible_agents"):
            raise ValueError(
                "env has no possible_agents, which are needed to make up the batch. Add that "
                "attribute."
            )
        if autoreset_mode(self.options.autoreset or DISABLED) != DISABLED:
            raise ValueError("A PettingZoo environment does not reset itself; leave out autoreset.")
        self._agents, self._is_team = list(self.env.possible_agents), self.options.agents == "team"
        return 1 if self._is_team else len(self._agents), DISABLED

    def connect(self, observers: Observers, inner: Mapping[int, bool] | None = None) -> None:
        super().connect(observers, inner)
        names = [str(agent) for agent in self._agents]
        self._labels = range(len(names)) if observers.reads.group_names.isdisjoint(names) else names

    def step(self, action: object) -> Outputs | None:
        outputs = super().step(action)
        self._begins = self._all_false if self._is_team else self._among(self._newcomers)
        return outputs

    def set_policy(self, policy: object, seed: int | None) -> None:
        if isinstance(policy, Mapping) and not callable(policy):
            policy = PolicyPerAgent(policy, self._agents, self._random_policy(seed))
        super().set_policy(policy, seed)

    def _random_policy(self, seed: int | None) -> Policy:
        spaces = {agent: self.env.action_space(agent) for agent in self._agents}
        if seed is not None:
            for index, space in enumerate(spaces.values()):
                space.seed(seed + index)
        return lambda seen: {a: self._random_move(spaces[a], a, seen[a]) for a in seen}

    def _random_move(self, space: gym.Space, agent: Agent, observation: object) -> object:
        return space.sample()

    def _act(self, observation: ByAgent) -> ByAgent:
        return super()._act({a: seen for a, seen in observation.items() if a in self._playing})

    def _note_reset(
        self, observation: object, info: object, mask: np.ndarray | None = None
    ) -> None:
        self._playing, self.is_over = set(self.env.agents), False
        self._pending_rewards: dict[Agent, np.ndarray] = {}
        self._flags: dict[Agent, set[str]] = {}  # Of those that were done, and are still listed.
        super()._note_reset(observation, info, mask)

    def _reset_ended(self) -> object:
        return self.reset()[0] if self.is_over else self._latest

    def _only_resets(self, outcome: Outcome) -> np.ndarray:
        return self._all_false

    def _outcome(self, outputs: Outputs) -> Outcome:
        _, reward, terminated, truncated, info = outputs
        before, self._playing = self._playing, set(self.env.agents)
        given = {"terminated": terminated, "truncated": truncated}
        flags = {a: {name for name, each in given.items() if each.get(a)} for a in before}
        done = {agent for agent in before if flags[agent] or agent not in self._playing}
        # One that stays listed after its end has respawned, unless it just repeats that end.
        dead = {a for a in done & self._flags.keys() if not flags[a] or flags[a] & self._flags[a]}
        self._flags = {agent: flags[agent] for agent in done & self._playing}
        self._newcomers = (self._playing - before) | (self._flags.keys() - dead)
        self.is_over, pending = self._playing <= done, self._pending_rewards
        add_rewards(pending, reward)
        outcome = self._outcome_of(before - dead, done - dead, terminated, truncated, info)
        lost = [pending.pop(agent) for agent in pending.keys() - self._newcomers]
        is_wrong = any(map(np.any, lost)) and self.observers.reads.rewards
        if is_wrong or self.is_over:
            self.history.raise_first_else_warn(_REWARD_AFTER_END, is_wrong)
        return outcome

    def _outcome_of(
        self,
        stepping: set[Agent],
        done: set[Agent],
        terminated: ByAgent,
        truncated: ByAgent,
        info: Infos,
    ) -> Outcome:
        """A step of the agents that are `stepping`, with their pending rewards."""
        pending = self._pending_rewards
        rewarded = list(pending) if self._is_team and stepping else stepping & pending.keys()
        rewards = {agent: pending.pop(agent) for agent in rewarded}
        reward = self._stacked(rewards) if rewards else np.zeros(len(self._agents))
        ends, alive = self._among(done), self._among(stepping)
        is_truncated = self._among(a for a in done if truncated.get(a) and not terminated.get(a))
        if self._is_team:
            reward, alive = reward.sum(axis=0, keepdims=True), np.array([bool(stepping)])
            ends = alive & self.is_over
            is_truncated = ends & is_truncated.any()
        return Outcome(reward, ends & ~is_truncated, is_truncated, self._batch_info(info), alive)

    def _among(self, agents: Iterable[Agent]) -> np.ndarray:
        chosen = set(agents)
        return np.array([agent in chosen for agent in self._agents])

    def _batch_info(self, info: Infos) -> object:
        if self._is_team:
            return self._team_info(info)
        pairs = zip(self._agents, self._labels, strict=True)
        return [{**info.get(agent, {}), AGENT_KEY: label} for agent, label in pairs]

    def _team_info(self, info: Infos) -> list[dict[str, object]] | None:
        """Numbers are summed and flags hold if any does. A group or a text is the first agent's."""
        if "policy_info" not in self._fields and not self.options.keys:
            return None
        infos = StepInfo([info.get(agent) for agent in self._agents], (len(self._agents),))
        team: dict[str, object] = dict.fromkeys(infos.names())
        for key in team:
            if (column := infos.get(key)) is not None:
                values = column.values[column.present]
                if key in self.observers.reads.group_keys or values.dtype == object:
                    team[key] = values[0]
                else:
                    team[key] = values.any(axis=0) if values.dtype == bool else values.sum(axis=0)
        return [team]

    def _batch(self, value: ByAgent) -> object:
        batch = self._stacked(value)
        return map_arrays(lambda array: array[None], batch) if self._is_team else batch

    def _stacked(self, values: ByAgent) -> Array:
        """`[A, ...]` arrays with zeros for absent agents, or `()` if agents differ in shape."""
        given = {agent: batched_copy(values[agent]) for agent in self._agents if agent in values}
        blank = map_arrays(np.zeros_like, next(iter(given.values()), ()))
        each = [given.get(agent, blank) for agent in self._agents]
        try:
            return tf.nest.map_structure(lambda *parts: np.stack(parts), *each)
        except (TypeError, ValueError):
            return ()


class TurnsAdapter(ParallelAdapter):
    """For an environment in which agents take turns.

    An agent's step runs from its move to its next turn or its end, with all rewards in between. A
    team's step is one move.
    """

    env: "AECEnv"

    def reset(self, seed: int | None = None, options: dict[str, object] | None = None) -> None:
        self._call_with_hooks("reset", seed=seed, options=options)
        self._views: dict[Agent, object] = {}  # What each agent saw at its last turn.
        self._moves: dict[Agent, object] = {}
        self._waiting: set[Agent] = set()
        self._observe({self.env.agent_selection})
        self._note_reset(self._views, self._batch_info(self.env.infos))

    def step(self, action: object) -> None:
        env, before = self.env, self._playing
        movers = before & {env.agent_selection}  # Nobody, if it only takes out one that is done.
        if "action" in self._fields:
            self._moves.update(dict.fromkeys(movers, batched_copy(action)))
        self._call_with_hooks("step", action)
        add_rewards(self._pending_rewards, env.rewards if movers else {})
        self._playing = {a for a in env.agents if not (env.terminations[a] or env.truncations[a])}
        self.is_over, self._waiting = not self._playing, self._waiting | movers
        done, upcoming = before - self._playing, self._playing & {env.agent_selection}
        stepping = movers if self._is_team else done | (self._waiting & upcoming)
        self._waiting -= stepping
        self._observe(upcoming | (done & set(env.agents)))
        outcome = self._outcome_of(stepping, done, env.terminations, env.truncations, env.infos)
        self._record_step(self._copy_action(self._moves), self._views, outcome)
        self._begins = self._all_false if self._is_team else self._among(self._playing - before)

    def start(self, seed: int | None) -> None:
        self.reset(seed)

    def advance(self) -> None:
        if self.is_over:
            self.reset()
        agent = self.env.agent_selection
        if agent in self._playing:
            self.step(numpy_action(self._act({agent: self.env.observe(agent)})[agent]))
        else:
            self.step(None)

    def _random_move(self, space: gym.Space, agent: Agent, observation: object) -> object:
        seen = observation if isinstance(observation, Mapping) else {}
        return space.sample({**self.env.infos[agent], **seen}.get("action_mask"))

    def _observe(self, agents: set[Agent]) -> None:
        if "observation" in self._fields:
            self._views.update({agent: batched_copy(self.env.observe(agent)) for agent in agents})
