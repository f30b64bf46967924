"""PettingZoo's turn-based environments."""

from collections.abc import Callable, Mapping
from typing import Any

from tfmetrics.collect.envs.base import batched_copy, numpy_action
from tfmetrics.collect.envs.pettingzoo import ParallelAdapter
from tfmetrics.collect.envs.taps import add_rewards


class TurnsAdapter(ParallelAdapter):
    """An agent's step runs from its move to its next turn or its end, with all rewards in between.

    A team's step is one move.
    """

    def reset(self, seed: Any = None, options: dict[str, Any] | None = None) -> None:
        self._listening("reset", seed=seed, options=options)
        self._views: dict[Any, Any] = {}  # What each agent saw at its last turn.
        self._moves: dict[Any, Any] = {}
        self._waiting: set[Any] = set()
        self._look({self.env.agent_selection})
        self._note_reset(self._views, self._batch_info(self.env.infos))

    def step(self, action: Any) -> None:
        env, before = self.env, self._playing
        movers = before & {env.agent_selection}  # Nobody, if it only takes out one that is done.
        if "action" in self._fields:
            self._moves.update(dict.fromkeys(movers, batched_copy(action, adds_axis=False)))
        self._listening("step", action)
        add_rewards(self._owed, env.rewards if movers else {})
        self._playing = {a for a in env.agents if not (env.terminations[a] or env.truncations[a])}
        self.is_over, self._waiting = not self._playing, self._waiting | movers
        done, upcoming = before - self._playing, self._playing & {env.agent_selection}
        due = movers if self._is_team else done | (self._waiting & upcoming)
        self._waiting -= due
        self._look(upcoming | (done & set(env.agents)))
        begins = self._nobody if self._is_team else self._among(self._playing - before)
        outcome = self._outcome_of(due, done, env.terminations, env.truncations, env.infos)
        self._record_step(self._keep_action(self._moves), self._views, outcome)
        self._begins = begins

    def start(self, seed: int | None) -> None:
        self.reset(seed)

    def random_policy(self, seed: int | None) -> Callable[[Any], Any]:
        spaces = {agent: self.env.action_space(agent) for agent in self._agents}
        for index, space in enumerate(spaces.values() if seed is not None else ()):
            space.seed((seed or 0) + index)

        def legal_move(agent: Any, observation: Any) -> Any:
            seen = observation if isinstance(observation, Mapping) else {}
            return spaces[agent].sample({**self.env.infos[agent], **seen}.get("action_mask"))

        return lambda observations: {a: legal_move(a, each) for a, each in observations.items()}

    def advance(self, policy: Callable[[Any], Any]) -> None:
        if self.is_over:
            self.reset()
        agent = self.env.agent_selection
        if agent in self._playing:
            self.step(numpy_action(policy({agent: self.env.observe(agent)}))[agent])
        else:
            self.step(None)

    def _look(self, agents: set[Any]) -> None:
        if "observation" in self._fields:
            self._views.update({a: batched_copy(self.env.observe(a), False) for a in agents})
