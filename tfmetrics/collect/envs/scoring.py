"""Ways to replace the rewards and ends that an environment returns by those of its task."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from absl import logging

from tfmetrics.collect.info import StepInfo
from tfmetrics.core.arrays import HOST
from tfmetrics.core.info import Column
from tfmetrics.core.nests import map_arrays, on_host


class Outcome(NamedTuple):
    """A step of `B` environments, as the first arguments of `Recorder.step`."""

    reward: Any
    terminated: Any
    truncated: Any
    info: Any
    alive: np.ndarray | None = None

    def done(self) -> np.ndarray:
        """`[B]` booleans."""
        return np.logical_or(on_host(self.terminated), on_host(self.truncated))

    def without(self, mask: np.ndarray) -> "Outcome":
        """A copy whose rows in the `[B]` `mask` count for nothing."""
        return self._replace(alive=~mask if self.alive is None else self.alive & ~mask)


class Wanted(NamedTuple):
    """Which outputs must be the task's own, from beneath the wrappers for training.

    Attributes:
        single_rewards: whether the reward of each step matters, and not only an episode's sum.
        is_needed: whether a number depends on it. If none does, nothing is refused.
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


class Scoring:
    """Recovers the task's own rewards and ends from a step. This base class changes nothing.

    Attributes:
        taps: what must listen while the environment resets or steps.
        beneath: the names of the wrappers and settings that it undoes.
        has_own_ends: whether some of the environment's ends are only lost lives.
        pays_at_the_end: whether an episode's last step gets all its rewards.
        unseen: `[B]` booleans for the games that have just turned out to have begun earlier.
        dropped: `[B]` booleans for the games that have just ended with no return that is known.
    """

    taps: Sequence[Any] = ()
    beneath: Sequence[str] = ()
    has_own_ends = pays_at_the_end = False
    unseen: np.ndarray | None = None
    dropped: np.ndarray | None = None

    def rescored(self, outcome: Outcome, resets: np.ndarray) -> Outcome:
        """The task's `outcome`. The `[B]` booleans `resets` mark the rows that only reset."""
        return outcome

    def restarted(self, mask: np.ndarray) -> np.ndarray:
        """Of the `[B]` environments that were reset, those that do not go on with a known game."""
        return mask

    def forget(self) -> None:
        """Takes note that someone else has stepped the environment."""


@dataclasses.dataclass
class Notes:
    """What all the adapters of one environment know of it.

    Attributes:
        driver: a token for who stepped it last. Anyone else's observation is out of date.
        ended: `[B]` booleans for who ended in the last step, where that outlasts a reset.
        in_game: `[B]` booleans for who is within a game of several lives.
        keys: those of `info` that its steps have had, while one was still awaited.
        judged: the faults that its first evidence did not show.
    """

    driver: object = None
    ended: Any = False
    in_game: Any = False
    keys: set[str] = dataclasses.field(default_factory=set)
    judged: set[str] = dataclasses.field(default_factory=set)
    _warnings: set[str] = dataclasses.field(default_factory=set)

    def judge(self, fault: str, is_wrong: Any) -> None:
        """Raises `fault` if the first evidence shows it. A later exception must not end a run."""
        if is_wrong and fault not in self.judged:
            raise ValueError(fault)
        self.judged.add(fault)
        if is_wrong:
            self.warn_once(fault)

    def warn_once(self, message: str) -> None:
        if message not in self._warnings:
            self._warnings.add(message)
            logging.warning("%s", message)


class FromInfo(Scoring):
    """Reads `info`. That cannot show whether a reset has restarted a game, so it keeps `notes`.

    Args:
        resets_between_lives: whether the caller resets the environment after a lost life.
        resets_restart: whether every reset is known to restart the game.
    """

    def __init__(
        self, notes: Notes, resets_between_lives: bool, resets_restart: bool = False
    ) -> None:
        self.notes, self._resets_between_lives = notes, resets_between_lives
        self._resets_restart = resets_restart
        self._between_lives: Any = np.False_

    def rescored(self, outcome: Outcome, resets: np.ndarray) -> Outcome:
        ended = outcome.done()
        outcome = self._read(outcome, ended)
        if self.has_own_ends and not self._resets_restart:
            goes_on, alive = ~outcome.done(), True if outcome.alive is None else outcome.alive
            self._between_lives = ended & goes_on & self._resets_between_lives
            self.notes.in_game = np.where(alive, goes_on, self.notes.in_game)
        return outcome

    def restarted(self, mask: np.ndarray) -> np.ndarray:
        restarted, self._between_lives = mask & ~self._between_lives, self._between_lives & ~mask
        if self.has_own_ends and not self._resets_restart:
            self.unseen = restarted & self.notes.in_game
        return restarted

    def forget(self) -> None:
        self._between_lives = np.False_

    def _read(self, outcome: Outcome, ended: np.ndarray) -> Outcome:
        raise NotImplementedError


class FromKeys(FromInfo):
    """Takes rewards and `terminated` from the info keys given. A step without a key gave 0.

    Args:
        taints: whether an episode that ends before every key has come gets a return of NaN.
    """

    def __init__(self, keys: dict[str, str], taints: bool, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._keys, self._taints, self.has_own_ends = keys, taints, "terminated" in keys

    def doubt(self) -> str | None:
        """Says so if no step of this environment has ever had one of the keys."""
        seen = self.notes.keys
        for field, key in self._keys.items():
            if key not in seen:
                return f"No step's info has had {field}_key={key!r}, only {sorted(seen)}."
        return None

    def _read(self, outcome: Outcome, ended: np.ndarray) -> Outcome:
        info = StepInfo(outcome.info, ended.shape)
        fields: dict[str, Any] = {
            field: numbers_of(info.get(key), key, len(ended)) for field, key in self._keys.items()
        }
        outcome = outcome._replace(**fields)
        if self.notes.keys.issuperset(self._keys.values()):
            return outcome
        self.notes.keys.update(info.names())
        if not (self._taints and any_of(ended) and (doubt := self.doubt())):
            return outcome
        self.notes.warn_once(f"{doubt} Until one has, returns are NaN.")
        goes_on = ~outcome.done()
        reward = map_arrays(lambda part: HOST.where(goes_on, on_host(part), np.nan), outcome.reward)
        return outcome._replace(reward=reward)


def any_of(flags: np.ndarray) -> bool:
    """`flags.any()` for booleans, and far quicker."""
    return b"\1" in flags.tobytes()


def numbers_of(column: Column | None, key: str, num_envs: int) -> np.ndarray:
    """Float64 `[B, ...]`, with 0 for those that did not give `key`."""
    if column is None or not column.present.any():
        return np.zeros(num_envs)
    if column.values.dtype.kind not in "biuf":
        raise ValueError(f"info[{key!r}] must hold numbers, but is {column.values!r}.")
    numbers = column.values.astype(np.float64)
    numbers[~column.present] = 0
    return numbers
