"""Listening to an environment beneath its wrappers, to measure what it returned there."""

import dataclasses
import enum
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from tfmetrics.collect.envs.inspection import EnvData, is_vec_env
from tfmetrics.collect.envs.recovery import EnvHistory, Outcome, Recovery
from tfmetrics.core.nests import map_arrays, on_host

if TYPE_CHECKING:
    from pettingzoo import AECEnv, ParallelEnv

_RESTARTS_EARLY = (
    "A wrapper ended an episode before the game was over, and then restarted the game, so the "
    "return of a full game cannot be known. Put that wrapper beneath RecordMetrics, and beneath "
    "any wrapper that clips rewards or ends episodes at lost lives, or pass as_given=True."
)


class StepHook:
    """Stands in for some methods of `env`, but only between `attach` and `detach`.

    So the stack of wrappers stays as its owner built it, and can be inspected, copied and pickled.
    """

    def __init__(self, env: object, **stand_ins: Callable[..., object]) -> None:
        self.env, self._stand_ins = env, stand_ins
        self._own: dict[str, Callable[..., EnvData]] = {}
        self._shadowed: dict[str, object] = {}

    def attach(self) -> None:
        attributes = self.env.__dict__
        for name, stand_in in self._stand_ins.items():
            if (shadowed := attributes.get(name)) is not stand_in:  # Ctrl-C may have left it there.
                self._own[name], self._shadowed[name] = getattr(self.env, name), shadowed
                attributes[name] = stand_in

    def detach(self) -> None:
        attributes = self.env.__dict__
        for name, shadowed in self._shadowed.items():
            if shadowed is None:
                attributes.pop(name, None)
            else:
                attributes[name] = shadowed


class VectorHook(StepHook):
    """Records the rewards that a vector environment returns.

    Attributes:
        reward: the sum since `attach`, as a wrapper may take several steps at once.
        info: that of the last step.
    """

    def __init__(self, env: object) -> None:
        self._method = "step_wait" if is_vec_env(env) else "step"
        super().__init__(env, **{self._method: self.on_step})

    def attach(self) -> None:
        StepHook.attach(self)
        self.reward: np.ndarray | None = None

    def on_step(self, *arguments: object, **keywords: object) -> object:
        outputs = self._own[self._method](*arguments, **keywords)
        reward, self.info = on_host(outputs[1]), outputs[-1]
        # A new array, which Gymnasium's vector ClipReward cannot change in place.
        self.reward = reward.copy() if self.reward is None else self.reward + reward
        return outputs


class VectorRecovery(Recovery):
    """Recovers the rewards of one vector environment, or of several side by side."""

    hooks: Sequence[VectorHook]

    def __init__(self, hooks: Sequence[VectorHook]) -> None:
        self.hooks = hooks

    def recover(self, outcome: Outcome, resets: np.ndarray) -> Outcome:
        return outcome._replace(reward=np.concatenate([hook.reward for hook in self.hooks]))


class Ends(enum.Enum):
    """Which ends of episodes count for the metrics."""

    OUTER = enum.auto()  # Those that the outermost wrapper returns.
    TASK = enum.auto()  # Those that the hooked environment returns.
    TASK_AND_LIMITS = enum.auto()  # The same, and also truncations by the wrappers around it.


@dataclasses.dataclass
class _Game:
    """What a game has given since that was last taken."""

    reward: float | np.ndarray = 0.0
    terminated: bool = False
    truncated: bool = False

    @property
    def is_over(self) -> bool:
        return self.terminated or self.truncated


class GameHook(StepHook):
    """Records the games of a single environment, beneath its wrappers.

    One step or reset of the outermost wrapper may be several steps and resets here.

    Attributes:
        is_known: whether the game under way is known from its start.
        has_lost_life: whether the last step ended an episode outside, and not the game.
        has_left_game: whether the game was then restarted, until the reader clears it.
    """

    def __init__(self, env: object, ends: Ends) -> None:
        super().__init__(env, step=self.on_step, reset=self.on_reset)
        self.ends = ends
        self.is_known = self.has_lost_life = self.has_left_game = False
        self._games = [_Game()]  # The one being measured, and the next if that has begun.

    def on_step(self, action: object) -> object:
        outputs = self._own["step"](action)
        game, reward = self._games[-1], outputs[1]
        game.reward = game.reward + (reward if isinstance(reward, float) else on_host(reward))
        game.terminated, game.truncated = _flag(outputs[2]), _flag(outputs[3])
        return outputs

    def on_reset(self, *arguments: object, **keywords: object) -> object:
        self._games[1:] = [_Game()]
        return self._own["reset"](*arguments, **keywords)

    def take(self, terminated: bool, truncated: bool) -> tuple[float | np.ndarray, bool, bool]:
        """The task's reward and flags for a step that had these flags outside."""
        game = self._games[0]
        if self.ends is not Ends.OUTER:
            has_ended_outside = terminated or truncated
            terminated = game.terminated
            truncated = game.truncated or (truncated and self.ends is Ends.TASK_AND_LIMITS)
            self.has_lost_life = has_ended_outside and not (terminated or truncated)
            self.is_known &= not (terminated or truncated)
        self._games[0] = _Game()
        if len(self._games) > 1:
            self._begin_next_game()
        return game.reward, terminated, truncated

    def note_reset(self) -> bool:
        """Takes note of a reset outside. Returns False if that only continues a known game."""
        # The step with which a wrapper goes on after a lost life may end the game. That end waits
        # for the next `take`.
        waits = self.ends is not Ends.OUTER and self.is_known and self._games[0].is_over
        if len(self._games) > 1 and not waits:
            self._begin_next_game()
            return True
        return self.ends is Ends.OUTER or not self.is_known

    def _begin_next_game(self) -> None:
        self.has_left_game = self.has_lost_life
        del self._games[0]
        self.is_known, self.has_lost_life = True, False


def _flag(value: object) -> bool:
    return value if type(value) is bool else bool(on_host(value).any())


class GameRecovery(Recovery):
    """Recovers the rewards and ends of single environments."""

    hooks: Sequence[GameHook]

    def __init__(
        self, hooks: Sequence[GameHook], resets_in_the_step: bool, history: EnvHistory | None
    ) -> None:
        self.hooks, self._resets_in_the_step, self._history = hooks, resets_in_the_step, history
        self.has_own_ends = any(hook.ends is not Ends.OUTER for hook in hooks)

    def recover(self, outcome: Outcome, resets: np.ndarray) -> Outcome:
        given = on_host(outcome.terminated), on_host(outcome.truncated), resets
        flags = (np.broadcast_to(each, resets.shape).astype(bool).tolist() for each in given)
        taken = [
            (None, False, False) if is_reset else hook.take(terminated, truncated)
            for hook, terminated, truncated, is_reset in zip(self.hooks, *flags, strict=True)
        ]
        rewards, terminated, truncated = zip(*taken, strict=True)
        ends = np.array(terminated), np.array(truncated)
        outcome = Outcome(_stacked(rewards), *ends, outcome.info, outcome.alive)
        self.note_reset(resets)
        if self.has_own_ends and self._resets_in_the_step:
            self._note_unseen(outcome.done())
        if self.has_own_ends and self._history is not None and outcome.done().any():
            self._history.raise_first_else_warn(_RESTARTS_EARLY, is_wrong=False)
        return outcome

    def note_reset(self, mask: np.ndarray) -> np.ndarray:
        restarted = mask.copy()
        for index in mask.nonzero()[0].tolist():
            restarted[index] = self.hooks[index].note_reset()
        self._note_unseen(restarted)
        if self.has_own_ends and any(hook.has_left_game for hook in self.hooks):
            self.dropped = np.array([hook.has_left_game for hook in self.hooks])
            for hook in self.hooks:
                hook.has_left_game = False
            if self._history is not None:
                self._history.raise_first_else_warn(_RESTARTS_EARLY, is_wrong=True)
        return restarted

    def forget_games(self) -> None:
        for hook in self.hooks:
            hook.is_known = hook.has_lost_life = False

    def _note_unseen(self, begins: np.ndarray) -> None:
        if self.has_own_ends and begins.any():
            self.unseen = begins & [not (h.ends is Ends.OUTER or h.is_known) for h in self.hooks]


class AgentHook(StepHook):
    """Records the rewards of each agent in an environment of PettingZoo's."""

    env: "AECEnv"

    def __init__(self, env: "AECEnv | ParallelEnv") -> None:
        super().__init__(env, step=self.on_step, reset=self.on_reset)
        self.agents, self._takes_turns = list(env.possible_agents), hasattr(env, "agent_iter")
        self._games: list[dict[Hashable, np.ndarray]] = [{}]

    def on_step(self, action: object) -> object:
        outputs = self._own["step"](action)
        if action is not None:  # That only takes an agent that is done out of the game.
            add_rewards(self._games[-1], self.env.rewards if self._takes_turns else outputs[1])
        return outputs

    def on_reset(self, *arguments: object, **keywords: object) -> object:
        self._games[1:] = [{}]
        return self._own["reset"](*arguments, **keywords)

    def take(self, alive: Sequence[bool]) -> list[np.ndarray | None]:
        """What each agent has gained since its last step, or None if it takes no step now."""
        pairs = zip(self.agents, alive, strict=True)
        rewards = [self._games[0].pop(agent, None) if steps else None for agent, steps in pairs]
        self.note_reset()
        return rewards

    def note_reset(self) -> None:
        del self._games[:-1]


def add_rewards(totals: dict[Hashable, np.ndarray], rewards: Mapping[Hashable, object]) -> None:
    """Adds each agent's reward to its total."""
    for agent, reward in rewards.items():
        totals[agent] = totals.get(agent, 0.0) + map_arrays(on_host, reward)


class AgentRecovery(Recovery):
    """Recovers the rewards of the agents in one game of PettingZoo's, or in several."""

    hooks: Sequence[AgentHook]

    def __init__(self, hooks: Sequence[AgentHook]) -> None:
        self.hooks = hooks
        self._bounds = np.cumsum([len(hook.agents) for hook in hooks])

    def recover(self, outcome: Outcome, resets: np.ndarray) -> Outcome:
        alive = np.broadcast_to(True if outcome.alive is None else outcome.alive, self._bounds[-1])
        shares = zip(self.hooks, np.split(alive, self._bounds[:-1]), strict=True)
        rewards = _stacked([each for hook, own in shares for each in hook.take(own.tolist())])
        is_team = len(resets) < len(rewards)
        return outcome._replace(reward=rewards.sum(axis=0, keepdims=True) if is_team else rewards)

    def note_reset(self, mask: np.ndarray) -> np.ndarray:
        for hook in self.hooks:
            hook.note_reset()
        return mask


def _stacked(rewards: Sequence[float | np.ndarray | None]) -> np.ndarray:
    """Float64 `[B, ...]`, with zeros in place of None."""
    blank = np.zeros(np.shape(next((each for each in rewards if each is not None), 0)))
    return np.array([blank if each is None else each for each in rewards], np.float64)
