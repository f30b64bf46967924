"""Listening to an environment beneath its wrappers, to measure what it returned there."""

import dataclasses
import enum
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tfmetrics.collect.envs.scoring import Notes, Outcome, Scoring
from tfmetrics.collect.envs.stack import is_vec_env
from tfmetrics.core.nests import map_arrays, on_host

_RESTARTS_EARLY = (
    "A wrapper ended an episode before the game was over, and then restarted the game, so the "
    "return of a full game cannot be known. Put that wrapper beneath RecordMetrics, and beneath "
    "any wrapper that clips rewards or ends episodes at lost lives, or pass as_given=True."
)


class Tap:
    """Stands in for some methods of `env`, but only between `attach` and `detach`.

    So the stack of wrappers stays as its owner built it, and can be inspected, copied and pickled.
    """

    def __init__(self, env: Any, **stand_ins: Callable[..., Any]) -> None:
        self.env, self._stand_ins = env, stand_ins
        self._own: dict[str, Callable[..., Any]] = {}
        self._shadowed: dict[str, Any] = {}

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


class BatchTap(Tap):
    """On a vector environment.

    Attributes:
        reward: the sum since `attach`, as a wrapper may take several steps at once.
        info: that of the last step.
    """

    def __init__(self, env: Any) -> None:
        self._method = "step_wait" if is_vec_env(env) else "step"
        super().__init__(env, **{self._method: self.on_step})

    def attach(self) -> None:
        Tap.attach(self)
        self.reward: Any = None

    def on_step(self, *arguments: Any, **keywords: Any) -> Any:
        outputs = self._own[self._method](*arguments, **keywords)
        reward, self.info = on_host(outputs[1]), outputs[-1]
        # A new array, which Gymnasium's vector ClipReward cannot change in place.
        self.reward = reward.copy() if self.reward is None else self.reward + reward
        return outputs


class Batches(Scoring):
    taps: Sequence[BatchTap]

    def __init__(self, taps: Sequence[BatchTap]) -> None:
        self.taps = taps

    def rescored(self, outcome: Outcome, resets: np.ndarray) -> Outcome:
        return outcome._replace(reward=np.concatenate([tap.reward for tap in self.taps]))


class Ends(enum.Enum):
    """Which ends count: those outside the tap, the task's, or the task's and outer time limits."""

    OUTER, TASK, TASK_AND_LIMITS = range(3)


@dataclasses.dataclass
class _Game:
    """What a game has given since that was last taken."""

    reward: Any = 0.0
    terminated: bool = False
    truncated: bool = False

    @property
    def is_over(self) -> bool:
        return self.terminated or self.truncated


class GameTap(Tap):
    """On a single environment. One call outside may be several steps and resets here.

    Attributes:
        is_known: whether the game under way is known from its start.
        has_lost_life: whether the last step ended an episode outside, and not the game.
        has_left_game: whether the game was then restarted, until the reader clears it.
    """

    def __init__(self, env: Any, ends: Ends) -> None:
        super().__init__(env, step=self.on_step, reset=self.on_reset)
        self.ends = ends
        self.is_known = self.has_lost_life = self.has_left_game = False
        self._games = [_Game()]  # The one being measured, and the next if that has begun.

    def on_step(self, action: Any) -> Any:
        outputs = self._own["step"](action)
        game, reward = self._games[-1], outputs[1]
        game.reward = game.reward + (reward if isinstance(reward, float) else on_host(reward))
        game.terminated, game.truncated = _flag(outputs[2]), _flag(outputs[3])
        return outputs

    def on_reset(self, *arguments: Any, **keywords: Any) -> Any:
        self._games[1:] = [_Game()]
        return self._own["reset"](*arguments, **keywords)

    def take(self, terminated: bool, truncated: bool) -> tuple[Any, bool, bool]:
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
        """Whether a reset outside has left the known game behind."""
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


def _flag(value: Any) -> bool:
    return value if type(value) is bool else bool(on_host(value).any())


class Games(Scoring):
    taps: Sequence[GameTap]

    def __init__(
        self, taps: Sequence[GameTap], resets_in_the_step: bool, notes: Notes | None
    ) -> None:
        self.taps, self._resets_in_the_step, self._notes = taps, resets_in_the_step, notes
        self.has_own_ends = any(tap.ends is not Ends.OUTER for tap in taps)

    def rescored(self, outcome: Outcome, resets: np.ndarray) -> Outcome:
        given = on_host(outcome.terminated), on_host(outcome.truncated), resets
        flags = (np.broadcast_to(each, resets.shape).astype(bool).tolist() for each in given)
        rows = [
            (None, False, False) if is_reset else tap.take(terminated, truncated)
            for tap, terminated, truncated, is_reset in zip(self.taps, *flags, strict=True)
        ]
        rewards, terminated, truncated = zip(*rows, strict=True)
        outcome = Outcome(
            _stacked(rewards), np.array(terminated), np.array(truncated), *outcome[3:]
        )
        self.restarted(resets)
        if self.has_own_ends and self._resets_in_the_step:
            self._note_unseen(outcome.done())
        if self.has_own_ends and self._notes is not None and outcome.done().any():
            self._notes.judge(_RESTARTS_EARLY, is_wrong=False)
        return outcome

    def restarted(self, mask: np.ndarray) -> np.ndarray:
        restarted = mask.copy()
        for index in mask.nonzero()[0].tolist():
            restarted[index] = self.taps[index].note_reset()
        self._note_unseen(restarted)
        if self.has_own_ends and any(tap.has_left_game for tap in self.taps):
            self.dropped = np.array([tap.has_left_game for tap in self.taps])
            for tap in self.taps:
                tap.has_left_game = False
            if self._notes is not None:
                self._notes.judge(_RESTARTS_EARLY, is_wrong=True)
        return restarted

    def forget(self) -> None:
        for tap in self.taps:
            tap.is_known = tap.has_lost_life = False

    def _note_unseen(self, begins: np.ndarray) -> None:
        if self.has_own_ends and begins.any():
            self.unseen = begins & [t.ends is not Ends.OUTER and not t.is_known for t in self.taps]


class AgentsTap(Tap):
    """On an environment of PettingZoo's, of either API."""

    def __init__(self, env: Any) -> None:
        super().__init__(env, step=self.on_step, reset=self.on_reset)
        self.agents, self._takes_turns = list(env.possible_agents), hasattr(env, "agent_iter")
        self._games: list[dict[Any, Any]] = [{}]

    def on_step(self, action: Any) -> Any:
        outputs = self._own["step"](action)
        if action is not None:  # That only takes an agent that is done out of the game.
            add_rewards(self._games[-1], self.env.rewards if self._takes_turns else outputs[1])
        return outputs

    def on_reset(self, *arguments: Any, **keywords: Any) -> Any:
        self._games[1:] = [{}]
        return self._own["reset"](*arguments, **keywords)

    def take(self, is_due: Sequence[bool]) -> list[Any]:
        """What each agent has gained since its last row, or None where no row is due."""
        pairs = zip(self.agents, is_due, strict=True)
        rewards = [self._games[0].pop(agent, None) if due else None for agent, due in pairs]
        self.note_reset()
        return rewards

    def note_reset(self) -> None:
        del self._games[:-1]


def add_rewards(totals: dict[Any, Any], rewards: Any) -> None:
    """Adds each agent's reward to its total."""
    for agent, reward in rewards.items():
        totals[agent] = totals.get(agent, 0.0) + map_arrays(on_host, reward)


class Agents(Scoring):
    taps: Sequence[AgentsTap]

    def __init__(self, taps: Sequence[AgentsTap]) -> None:
        self.taps = taps
        self._bounds = np.cumsum([len(tap.agents) for tap in taps])

    def rescored(self, outcome: Outcome, resets: np.ndarray) -> Outcome:
        alive = np.broadcast_to(True if outcome.alive is None else outcome.alive, self._bounds[-1])
        shares = zip(self.taps, np.split(alive, self._bounds[:-1]), strict=True)
        rewards = _stacked([each for tap, is_due in shares for each in tap.take(is_due.tolist())])
        is_team = len(resets) < len(rewards)
        return outcome._replace(reward=rewards.sum(axis=0, keepdims=True) if is_team else rewards)

    def restarted(self, mask: np.ndarray) -> np.ndarray:
        for tap in self.taps:
            tap.note_reset()
        return mask


def _stacked(rewards: Sequence[Any]) -> np.ndarray:
    """Float64 `[B, ...]`, with zeros in place of None."""
    blank = np.zeros(np.shape(next((each for each in rewards if each is not None), 0)))
    return np.array([blank if each is None else each for each in rewards], np.float64)
