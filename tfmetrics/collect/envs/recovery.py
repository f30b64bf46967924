"""Replacing the rewards and ends that an environment returns by those of its task.

The task is the environment without what clips or normalises rewards, or ends episodes at lost
lives. A game is one episode of the task, and may span several lives.
"""

import dataclasses
import weakref
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
import numpy.typing as npt
from absl import logging

from tfmetrics.collect.info import StepInfo
from tfmetrics.core.arrays import HOST
from tfmetrics.core.nests import map_arrays, on_host


class Outcome(NamedTuple):
    """A step of `B` environments, as the first arguments of `Recorder.step`."""

    reward: object
    terminated: npt.ArrayLike
    truncated: npt.ArrayLike
    info: object
    alive: np.ndarray | None = None

    def done(self) -> np.ndarray:
        """`[B]` booleans for the episodes that end."""
        return np.logical_or(on_host(self.terminated), on_host(self.truncated))

    def without(self, mask: np.ndarray) -> "Outcome":
        """A copy in which the environments of the `[B]` `mask` count for nothing."""
        return self._replace(alive=~mask if self.alive is None else self.alive & ~mask)


class Wanted(NamedTuple):
    """Which outputs must be the task's own, from beneath the wrappers for training.

    Attributes:
        single_rewards: whether the reward of each step matters, and not only an episode's sum.
        is_needed: whether any metric depends on rewards or ends. If none does, nothing is refused.
    """

    rewards: bool
    ends: bool
    single_rewards: bool
    is_needed: bool

    def refuse(self, reason: str) -> None:
        """Raises that the task's own return cannot be known, if a metric needs it."""
        if self.is_needed:
            raise ValueError(
                f"{reason} Or pass as_given=True to measure what the environment returns."
            )


@dataclasses.dataclass
class EnvHistory:
    """What all the adapters of one environment know of it. Each evaluation has a new adapter.

    Attributes:
        stepped_by: a token of the driver or evaluation that stepped it last. Any other must reset.
        ended: `[B]` booleans for who ended in the last step, if a reset does not clear that.
        in_game: `[B]` booleans for who is within a game of several lives.
        keys: the info keys seen so far, while `reward_key` or `terminated_key` was still missing.
        passed: the messages of the checks that it has passed once.
    """

    stepped_by: object = None
    ended: np.ndarray | bool = False
    in_game: np.ndarray | bool = False
    keys: set[str] = dataclasses.field(default_factory=set)
    passed: set[str] = dataclasses.field(default_factory=set)
    _warnings: set[str] = dataclasses.field(default_factory=set)

    @staticmethod
    def of(env: object) -> "EnvHistory":
        """The history of `env`, which is kept for as long as that lives, but not in it."""
        env = getattr(env, "unwrapped", env)
        if id(env) not in _HISTORIES:
            _HISTORIES[id(env)] = EnvHistory()
            weakref.finalize(env, _HISTORIES.pop, id(env))
        return _HISTORIES[id(env)]

    def raise_first_else_warn(self, message: str, is_wrong: bool) -> None:
        """Raises if a check fails before it has ever passed. Later that must not end a run."""
        if is_wrong and message not in self.passed:
            raise ValueError(message)
        self.passed.add(message)
        if is_wrong:
            self.warn_once(message)

    def warn_once(self, message: str) -> None:
        if message not in self._warnings:
            self._warnings.add(message)
            logging.warning("%s", message)


_HISTORIES: dict[int, EnvHistory] = {}


class Hook(Protocol):
    def attach(self) -> None: ...
    def detach(self) -> None: ...


class Recovery:
    """Recovers the task's own rewards and ends from a step.

    Attributes:
        hooks: what must be attached while the environment resets or steps.
        undoes: the names of the wrappers and settings whose changes it undoes.
        has_own_ends: whether some of the environment's ends are only lost lives.
        knows_only_returns: whether an episode's last step gets all its rewards.
        unseen: `[B]` booleans for the games that turn out to have begun earlier.
        dropped: `[B]` booleans for the games that have ended with no return that is known. Both
            are set by `recover` or `note_reset`, and cleared by the caller.
    """

    hooks: Sequence[Hook] = ()
    undoes: Sequence[str] = ()
    has_own_ends = knows_only_returns = False
    unseen: np.ndarray | None = None
    dropped: np.ndarray | None = None

    def recover(self, outcome: Outcome, resets: np.ndarray) -> Outcome:
        """The task's `outcome`. The step has only reset the `[B]` environments in `resets`."""
        raise NotImplementedError

    def note_reset(self, mask: np.ndarray) -> np.ndarray:
        """Takes `[B]` booleans for who was reset, and drops those that only continue a game."""
        return mask

    def forget_games(self) -> None:
        """Takes note that someone else has stepped the environment."""

    def why_invalid(self) -> str | None:
        """The reason, if what it has recovered so far cannot be trusted."""
        return None


class InfoRecovery(Recovery):
    """Recovers the rewards and ends from `info`.

    An info does not show whether a reset has restarted a game. So `history` notes who is within a
    game, and a game that may have begun before a reset is left out.

    Args:
        resets_between_lives: whether the caller resets the environment after a lost life.
        resets_restart: whether every reset is known to restart the game.
    """

    def __init__(
        self, history: EnvHistory, resets_between_lives: bool, resets_restart: bool
    ) -> None:
        self._history, self._resets_between_lives = history, resets_between_lives
        self._resets_restart = resets_restart
        self.forget_games()

    def recover(self, outcome: Outcome, resets: np.ndarray) -> Outcome:
        ended = outcome.done()
        outcome = self._read(outcome, ended)
        if self.has_own_ends and not self._resets_restart:
            goes_on, alive = ~outcome.done(), True if outcome.alive is None else outcome.alive
            self._between_lives = ended & goes_on & self._resets_between_lives
            self._history.in_game = np.where(alive, goes_on, self._history.in_game)
        return outcome

    def note_reset(self, mask: np.ndarray) -> np.ndarray:
        restarted, self._between_lives = mask & ~self._between_lives, self._between_lives & ~mask
        if self.has_own_ends and not self._resets_restart:
            self.unseen = restarted & self._history.in_game
        return restarted

    def forget_games(self) -> None:
        self._between_lives = np.zeros(1, bool)

    def _read(self, outcome: Outcome, ended: np.ndarray) -> Outcome:
        """The task's outcome. `ended` has `[B]` booleans for the ends in the one given."""
        raise NotImplementedError


class KeyRecovery(InfoRecovery):
    """Takes rewards and `terminated` from the info keys given. A step without a key gave 0.

    Args:
        nan_until_seen: whether an episode that ends before every key has come has a return of NaN.
    """

    def __init__(
        self,
        keys: dict[str, str],
        nan_until_seen: bool,
        history: EnvHistory,
        resets_between_lives: bool,
        resets_restart: bool,
    ) -> None:
        super().__init__(history, resets_between_lives, resets_restart)
        self._keys, self._nan_until_seen = keys, nan_until_seen
        self.has_own_ends = "terminated" in keys

    def why_invalid(self) -> str | None:
        seen = self._history.keys
        for field, key in self._keys.items():
            if key not in seen:
                return f"No step's info has had {field}_key={key!r}, only {sorted(seen)}."
        return None

    def _read(self, outcome: Outcome, ended: np.ndarray) -> Outcome:
        info = StepInfo(outcome.info, ended.shape)
        read = {name: numbers_of(info, key) for name, key in self._keys.items()}
        outcome = outcome._replace(**read)
        if self._history.keys.issuperset(self._keys.values()):
            return outcome
        self._history.keys.update(info.names())
        if not (self._nan_until_seen and any_of(ended) and (reason := self.why_invalid())):
            return outcome
        self._history.warn_once(f"{reason} Until one has, returns are NaN.")
        goes_on = ~outcome.done()
        reward = map_arrays(lambda part: HOST.where(goes_on, on_host(part), np.nan), outcome.reward)
        return outcome._replace(reward=reward)


def any_of(flags: np.ndarray) -> bool:
    """`flags.any()` for booleans, and far quicker."""
    return b"\1" in flags.tobytes()


def numbers_of(info: StepInfo, key: str) -> np.ndarray:
    """Float64 `[B, ...]`, with 0 for those that did not give `key`."""
    column = info.get(key)
    if column is None or not column.present.any():
        return np.zeros(info.shape)
    if column.values.dtype.kind not in "biuf":
        raise ValueError(f"info[{key!r}] must hold numbers, but is {column.values!r}.")
    numbers = column.values.astype(np.float64)
    numbers[~column.present] = 0
    return numbers
