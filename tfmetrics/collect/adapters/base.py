"""What every adapter does: keep a recorder told of an environment's resets and steps."""

import abc
import contextlib
import copy
import dataclasses
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from absl import logging

from tfmetrics.collect.adapters.scoring import Outcome, Scoring
from tfmetrics.collect.observers import Observers
from tfmetrics.collect.recorder import Recorder
from tfmetrics.collect.step_types import DISABLED, NEXT_STEP, SAME_STEP
from tfmetrics.core.nests import is_foreign_array, map_arrays, on_host
from tfmetrics.trajectory import Trajectory


@dataclasses.dataclass(frozen=True)
class Options:
    """The four arguments that `RecordMetrics`, `Driver` and `evaluate` share."""

    reward_key: str | None = None
    terminated_key: str | None = None
    autoreset: Any = None
    agents: str = "each"


class Sink(NamedTuple):
    """Where an adapter's steps go.

    Attributes:
        env_ids: the adapter's share of a recorder of more environments.
        is_temporary: whether it is an evaluation's.
    """

    observers: Observers
    recorder: Recorder
    env_ids: np.ndarray | None = None
    is_temporary: bool = False


@dataclasses.dataclass
class Notes:
    """What all the adapters of one environment know of it.

    Attributes:
        driver: a token for who stepped it last. Anyone else's observation is out of date.
        warnings: those given so far.
        ended: `[B]` booleans for who ended in the last step, where that outlasts a reset.
        in_game: `[B]` booleans for who is within a game of several lives.
    """

    driver: object = None
    warnings: set[str] = dataclasses.field(default_factory=set)
    ended: Any = False
    in_game: Any = False


_NOTES: dict[int, Notes] = {}


def is_from(env: Any, package: str) -> bool:
    """Whether the class of `env`, or one of its bases, belongs to `package`."""
    return any(kind.__module__.partition(".")[0] == package for kind in type(env).__mro__)


def batched_copy(value: Any, adds_axis: bool) -> Any:
    """A copy of an observation or an action as NumPy arrays, or as it is if it is ragged."""

    def copied(leaf: Any) -> Any:
        leaf = on_host(leaf) if is_foreign_array(leaf) else leaf
        try:
            return np.array([leaf] if adds_axis else leaf)
        except ValueError:  # As in a Sequence space.
            return copy.deepcopy(leaf)

    return map_arrays(copied, value)


class Adapter(abc.ABC):
    """Resets and steps `env`, and records what happens.

    Attributes:
        num_envs: the number of rows of a step.
        autoreset: what the environment does after an end.
        row: the rows of the last step.
        is_ready: whether the environment has been reset.
        num_games: how often the agents of one shared world have all finished, or been reset.
        game_length: the steps that `advance` has taken in that world since its reset.
    """

    row: Trajectory
    _resets_restart_games = False  # A wrapper that ends episodes at lost lives holds resets back.

    def __init__(self, env: Any, options: Options, num_envs: int, autoreset: str) -> None:
        self.env, self.num_envs, self.autoreset = env, num_envs, autoreset
        self.is_ready = False
        self.num_games = self.game_length = 0
        self._scoring = Scoring(options.reward_key, options.terminated_key)
        # The environment's own ends are not those of episodes then, so its reset rows are left out.
        is_left_out = autoreset == SAME_STEP or options.terminated_key is not None
        self._recorder_mode = SAME_STEP if is_left_out else NEXT_STEP
        self._ended = np.zeros(num_envs, bool)
        self._between_lives = self._ended
        self._missed: np.ndarray | None = None  # Episodes whose start the sink has not seen.
        self._observation: Any = None

    @abc.abstractmethod
    def start(self, seed: int | None) -> None:
        """Resets the environment, for `advance`."""

    @abc.abstractmethod
    def advance(self, policy: Any) -> None:
        """Takes one step with what `as_policy` gave, resetting first if the environment won't."""

    @abc.abstractmethod
    def random_policy(self, seed: int | None) -> Callable[[Any], Any]:
        """A policy that acts at random."""

    def as_policy(self, policy: Any, seed: int | None) -> Any:
        """A user's `policy` argument, checked, in the form that `advance` takes."""
        if not (policy is None or callable(policy)):
            raise ValueError(f"policy must map observations to actions, but is {policy!r}.")
        return self.random_policy(seed) if policy is None else policy

    def doubts(self) -> Iterator[str]:
        """Reasons why the numbers may not be those that the user expects."""
        return iter(())

    @property
    def notes(self) -> Notes:
        """What all adapters of this environment share, for as long as it lives."""
        env = getattr(self.env, "unwrapped", self.env)
        if id(env) not in _NOTES:
            _NOTES[id(env)] = Notes()
            weakref.finalize(env, _NOTES.pop, id(env))
        return _NOTES[id(env)]

    def sink_for(self, observers: Observers, num_envs: int | None = None) -> Sink:
        """A new recorder for `observers`, of this adapter's environments or of `num_envs`."""
        if observers.members or observers.fields:
            for doubt in self.doubts():
                self.warn(doubt)
        return Sink(observers, Recorder(observers, self._recorder_mode, num_envs or self.num_envs))

    def connect(self, sink: Sink) -> None:
        """Sends steps to `sink` from now on, but none of an episode that is under way."""
        self.sink = sink
        self._observation = None
        if self.is_ready:
            self._missed = np.ones(self.num_envs, bool)
            self._between_lives = np.zeros(self.num_envs, bool)
            self._record_reset(self._missed, None)

    @contextlib.contextmanager
    def diverted(self, sink: Sink) -> Iterator[None]:
        """Inside, steps go to `sink` and nowhere else."""
        own = self.sink
        self.connect(sink)
        try:
            yield
        finally:
            self.connect(own)

    def _batch(self, value: Any) -> Any:
        """A `[B, ...]` copy of one of the environment's observations or actions."""
        return batched_copy(value, adds_axis=False)

    def _final_observation(self, observation: Any, outcome: Outcome) -> Any:
        """The batch `observation`, with those restored that a reset within the step replaced."""
        return observation

    def _keep_action(self, action: Any) -> Any:
        """The action for `_record_step`, taken before the environment can change it."""
        return self._batch(action) if "action" in self.sink.observers.fields else ()

    def _note_reset(self, observation: Any, info: Any, mask: np.ndarray | None = None) -> None:
        """Takes note of a reset of the `[B]` environments in `mask`, or of all."""
        mask = np.ones(self.num_envs, bool) if mask is None else mask
        restarted = mask & ~self._between_lives  # A reset between two lives goes on with the game.
        self._ended, self._between_lives = self._ended & ~mask, self._between_lives & ~mask
        if self._missed is not None:
            self._miss(self._missed & ~restarted)
        if self._scoring.has_own_ends and not self._resets_restart_games:
            self._miss_too(restarted & self.notes.in_game)
        self._record_reset(restarted, info)
        if "observation" in self.sink.observers.fields:
            self._observation = self._batch(observation)
        self.is_ready = True

    def _record_reset(self, mask: np.ndarray, info: Any) -> None:
        self.sink.recorder.reset(mask, info, self.sink.env_ids)

    def _record_step(self, action: Any, observation: Any, outcome: Outcome) -> None:
        observers, recorder, env_ids, is_temporary = self.sink
        seen = {"action": action}
        if "observation" in observers.fields:
            after = self._batch(observation)
            seen["observation"] = after if self._observation is None else self._observation
            seen["next_observation"] = self._final_observation(after, outcome)
            self._observation = after
        had_ended, self._ended = self._ended, outcome.done()
        outcome = self._scoring.rescored(outcome, self.warn)
        done = self._ended
        if self._scoring.has_own_ends:
            done = outcome.done()
            self._between_lives = self._ended & ~done & (self.autoreset == DISABLED)
            outcome = outcome if self.autoreset == SAME_STEP else outcome.without(had_ended)
            alive = True if outcome.alive is None else outcome.alive
            self.notes.in_game = np.where(alive, ~done, self.notes.in_game)
        if self._missed is not None:
            if not is_temporary and (self._missed & ~had_ended).any():
                self.warn(
                    "Episodes that were left unfinished, as by evaluate(), are not recorded, since "
                    "no reset is known to have restarted them. Evaluate in another environment."
                )
            outcome = outcome.without(self._missed)
            self._miss(self._missed & ~(done if self._recorder_mode == SAME_STEP else had_ended))
        self.row = recorder.step(*outcome, env_ids, **seen)

    def _miss(self, mask: np.ndarray) -> None:
        self._missed = mask if mask.any() else None

    def _miss_too(self, mask: np.ndarray) -> None:
        self._miss(mask if self._missed is None else mask | self._missed)

    def warn(self, message: str) -> None:
        """Logs `message`, once for this environment."""
        if message not in self.notes.warnings:
            self.notes.warnings.add(message)
            logging.warning("%s", message)
