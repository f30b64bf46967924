"""What every adapter does: tell observers of an environment's resets and steps."""

import abc
import contextlib
import copy
import dataclasses
import inspect
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfmetrics.collect.envs import task
from tfmetrics.collect.envs.feed import Feed
from tfmetrics.collect.envs.scoring import FromKeys, Notes, Outcome, Scoring, Wanted, any_of
from tfmetrics.collect.observers import Observers
from tfmetrics.collect.step_types import DISABLED, NEVER, NEXT_STEP, SAME_STEP
from tfmetrics.core.nests import is_foreign_array, is_tensor, map_arrays, on_host
from tfmetrics.trajectory import Trajectory

_PLAIN = int, float, np.generic, np.ndarray
_NOTES: dict[int, Notes] = {}


@dataclasses.dataclass(frozen=True)
class Options:
    """The arguments that `RecordMetrics`, `Driver` and `evaluate` share."""

    reward_key: str | None = None
    terminated_key: str | None = None
    autoreset: Any = None
    agents: str = "each"
    as_given: bool = False

    def __post_init__(self) -> None:
        for field, key in self.keys.items():
            if not isinstance(key, str):
                raise ValueError(f"{field}_key must be a key of info, but is {key!r}.")
        if self.as_given not in (False, True):
            raise ValueError(f"as_given must be True or False, but is {self.as_given!r}.")

    @property
    def keys(self) -> dict[str, str]:
        """The info keys that were given, by the field that each replaces."""
        keys = {"reward": self.reward_key, "terminated": self.terminated_key}
        return {field: key for field, key in keys.items() if key is not None}


def batched_copy(value: Any, adds_axis: bool) -> Any:
    """A copy of an observation or an action as NumPy arrays, or as it is if it is ragged."""

    def copied(leaf: Any) -> Any:
        leaf = on_host(leaf) if is_foreign_array(leaf) else leaf
        try:
            return np.array([leaf] if adds_axis else leaf)
        except ValueError:  # As in a Sequence space.
            return copy.deepcopy(leaf)

    return map_arrays(copied, value)


def numpy_action(action: Any, only_of_tensorflow: bool = False) -> Any:
    """`action` with NumPy's arrays and scalars in place of other libraries'."""
    if isinstance(action, _PLAIN):
        return action
    is_foreign = is_tensor if only_of_tensorflow else is_foreign_array
    return tf.nest.map_structure(lambda x: on_host(x)[()] if is_foreign(x) else x, action)


class Adapter(abc.ABC):
    """Resets and steps `env`, and records what happens.

    Attributes:
        num_envs: the number of rows of a step.
        autoreset: what the environment does after an end.
        feed: that of the metrics.
        row: the rows of the last step, as the metrics got them.
        is_ready: whether the environment has been reset.
        takes_seeds: whether a seed of `start` reaches the environment.
        shares_a_world: whether the rows are agents, which are all reset at once.
        is_over: whether that world needs a reset.
    """

    row: Trajectory
    takes_seeds = shares_a_world = is_over = False
    _knows_reset_rows = False  # Whether `_reset_rows` may differ from the rows after ends.
    _is_mode_certain = False
    _resets_restart_games = False  # A wrapper that ends episodes at lost lives holds resets back.

    def __init__(self, env: Any, options: Options, num_envs: int, autoreset: str) -> None:
        self.env, self.options, self.num_envs, self.autoreset = env, options, num_envs, autoreset
        self.is_ready = self._tells_policy = False
        self._nobody = self._ended = self._begins = np.zeros(num_envs, bool)
        self._observation: Any = None
        self._driver: object = None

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
        self._tells_policy = has_reset_with_mask(checked_policy(policy))
        if not self._tells_policy:
            return self.random_policy(seed) if policy is None else policy

        def told_policy(observation: Any) -> Any:
            if any_of(self._begins):
                policy.reset(self._begins.copy())
                self._begins = self._nobody
            return policy(observation)

        return told_policy

    def as_fixed_policy(self, policy: Any, seed: int | None) -> Any:
        """As `as_policy`, for a policy that will not change while it is used."""
        return self.as_policy(policy, seed)

    @property
    def beneath(self) -> list[str]:
        """The names of the wrappers and settings that the metrics measure beneath."""
        return list(dict.fromkeys(name for each in self.feed.scorings for name in each.beneath))

    @property
    def notes(self) -> Notes:
        """What all adapters of this environment share, for as long as it lives."""
        env = getattr(self.env, "unwrapped", self.env)
        if id(env) not in _NOTES:
            _NOTES[id(env)] = Notes()
            weakref.finalize(env, _NOTES.pop, id(env))
        return _NOTES[id(env)]

    def connect(self, observers: Observers, marks: Mapping[int, bool] | None = None) -> None:
        """Sends the steps to `observers`. `marks` are as for `task.tapped`."""
        keyed = [self._from_keys(self.options.keys)] if self.options.keys else []
        found = [] if self.options.as_given else self._find_task(observers, marks or {})
        self.feed = self._feed_for(observers, [*found, *keyed])
        self._taps = [tap for scoring in found for tap in scoring.taps]
        self._feeds, self._fields = [self.feed], observers.reads.fields
        # A function may fill a replay buffer, and what the agent learns from must not change.
        if (found or keyed) and (functions := observers.hand_over_functions()):
            keyed = [self._from_keys(self.options.keys, taints=False)] if keyed else []
            self._feeds.append(self._feed_for(functions, keyed))

    @contextlib.contextmanager
    def muted(self) -> Iterator[None]:
        """Inside, no observer gets a step."""
        with contextlib.ExitStack() as stack:
            for feed in self._feeds:
                stack.enter_context(feed.recorder.muted())
            yield

    def _find_task(self, observers: Observers, marks: Mapping[int, bool]) -> list[Scoring]:
        wanted = Wanted(
            rewards=observers.reads.rewards and self.options.reward_key is None,
            ends=self.options.terminated_key is None,
            single_rewards=observers.reads.single_rewards,
            is_needed=observers.reads.rewards or observers.reads.ends,
        )
        found = task.tapped(self.env, wanted, marks, self.notes, self.autoreset == SAME_STEP)
        return found if any(marks.values()) else found + self._hidden_scorings(wanted)

    def _hidden_scorings(self, wanted: Wanted) -> list[Scoring]:
        """What undoes clipping and lost lives that come from no wrapper in this process."""
        return task.in_workers(self.env, wanted, self.notes, self.autoreset == DISABLED)

    def _from_keys(self, keys: dict[str, str], taints: bool = True) -> Scoring:
        return FromKeys(
            keys, taints, self.notes, self.autoreset == DISABLED, self._resets_restart_games
        )

    def _feed_for(self, observers: Observers, scorings: list[Scoring]) -> Feed:
        mode = {DISABLED: NEXT_STEP}.get(self.autoreset, self.autoreset)  # As under `Autoreset`.
        feed = Feed(
            observers, scorings, SAME_STEP if self._knows_reset_rows else mode, self.num_envs
        )
        feed.recorder.checks_autoreset &= not self._is_mode_certain
        return feed

    def _listening(self, method: str, *arguments: Any, **keywords: Any) -> Any:
        """Calls the `method` of the environment that resets or steps it."""
        try:
            for tap in self._taps:
                tap.attach()
            return getattr(self.env, method)(*arguments, **keywords)
        finally:
            for tap in reversed(self._taps):
                tap.detach()

    def _batch(self, value: Any) -> Any:
        """A `[B, ...]` copy of one of the environment's observations or actions."""
        return batched_copy(value, adds_axis=False)

    def _final_observation(self, observation: Any, outcome: Outcome) -> Any:
        """The batch `observation`, with those restored that a reset within the step replaced."""
        return observation

    def _reset_rows(self, outcome: Outcome) -> np.ndarray:
        """`[B]` booleans for the rows of a step that only reset their environments."""
        return self._ended if self.autoreset in (NEXT_STEP, DISABLED) else self._nobody

    def _keep_action(self, action: Any) -> Any:
        """The action for `_record_step`, taken before the environment can change it."""
        return self._batch(action) if "action" in self._fields else ()

    def _withhold(self, key: str, reason: str) -> None:
        for feed in self._feeds:
            feed.observers.withhold(key, reason)

    def _note_reset(self, observation: Any, info: Any, mask: np.ndarray | None = None) -> None:
        """Takes note of a reset of the `[B]` environments in `mask`, or of all."""
        mask = ~self._nobody if mask is None else mask
        self._ended, self._begins, self.is_ready = self._ended & ~mask, self._begins | mask, True
        if "observation" in self._fields:
            self._observation = self._batch(observation)
        if self._driver is not (driver := self.notes.driver):
            self._driver = driver
            for scoring in (scoring for feed in self._feeds for scoring in feed.scorings):
                scoring.forget()
        self._record_reset(mask, info)

    def _record_reset(self, mask: np.ndarray, info: Any) -> None:
        for feed in self._feeds:
            feed.reset(mask, info)

    def _record_step(self, action: Any, observation: Any, outcome: Outcome) -> None:
        seen = {"action": action} if "action" in self._fields else {}
        if "observation" in self._fields:
            after = self._batch(observation)
            seen["observation"] = self._observation
            seen["next_observation"] = self._final_observation(after, outcome)
            self._observation = after
        resets, done = self._reset_rows(outcome), outcome.done()
        self._ended = done | self._ended if self.autoreset == NEVER else done
        self._begins = done if self.autoreset == SAME_STEP else resets
        self.row = self.feed.step(outcome, resets, seen)
        for feed in self._feeds[1:]:
            feed.step(outcome, resets, seen)


def checked_policy(policy: Any) -> Any:
    if not (policy is None or callable(policy)):
        hint = " A dict by agent is for PettingZoo." if isinstance(policy, Mapping) else ""
        raise ValueError(f"policy must map observations to actions, but is {policy!r}.{hint}")
    return policy


def has_reset_with_mask(policy: Any) -> bool:
    try:
        return "seed" not in inspect.signature(policy.reset).bind("mask").arguments
    except (AttributeError, TypeError, ValueError):
        return False
