"""Gymnasium's `Env` and `VectorEnv`, and what is common to all with their `reset` and `step`."""

import abc
from collections.abc import Mapping

import gymnasium as gym
import numpy as np
import tensorflow as tf

from tfmetrics.collect.envs.base import Adapter, batched_copy
from tfmetrics.collect.envs.hooks import VectorHook, VectorRecovery
from tfmetrics.collect.envs.inspection import EnvData, layers
from tfmetrics.collect.envs.policies import Policy, numpy_action, space_sampler
from tfmetrics.collect.envs.recovery import Outcome, any_of
from tfmetrics.collect.info import NEXT_OBSERVATION, StepInfo
from tfmetrics.collect.observers import Observers
from tfmetrics.collect.recorder import FLAGS
from tfmetrics.collect.step_types import (
    DISABLED,
    NEVER,
    NEXT_STEP,
    SAME_STEP,
    autoreset_mode,
    has_reward,
)
from tfmetrics.core.arrays import HOST
from tfmetrics.core.nests import is_foreign_array, on_host

Outputs = tuple[EnvData, ...]  # Of an environment's `reset` or `step`.

_ASYNC_KEEPS_ENDS = np.lib.NumpyVersion(gym.__version__) < "1.5.0"
# These reset everything, whatever the `reset_mask`. Gymnasium 1.0 knows no masks at all.
_IGNORE_MASKS = "gymnasium.envs." if hasattr(gym.vector, "AutoresetMode") else "gymnasium."
_LOST_OBSERVATION = (
    f"policy_info[{NEXT_OBSERVATION!r}] cannot be known: the environment resets in the step that "
    'ends an episode, and info["final_obs"] is missing or does not fit the batch of observations. '
    "Transform observations inside the vector environment, or make it reset in the next step."
)
_NO_MODE = (
    "env declares no autoreset mode, and its steps do not show which it uses. Pass "
    'autoreset="next_step" if the step after an episode\'s end only resets, or "same_step" if '
    "that step is the first of the next episode."
)


class WrappableAdapter(Adapter):
    """An adapter whose `reset` and `step` are like the environment's, for `RecordMetrics`."""

    env: gym.Env | gym.vector.VectorEnv
    takes_seeds = True
    _remedy_for_lost_info: str | None = None  # Set if a reset within a step overwrites its info.

    def reset(self, seed: int | None = None, options: dict[str, object] | None = None) -> EnvData:
        """Resets the environment, and returns what that gives."""
        outputs = self._call_with_hooks("reset", seed=seed, options=options)
        self._note_reset(outputs[0], self._batch_info(outputs[1]))
        return outputs

    def step(self, action: object) -> EnvData:
        """Steps the environment, and returns what that gives."""
        kept = self._copy_action(action)
        outputs = self._call_with_hooks("step", action) if self._hooks else self.env.step(action)
        self._record_step(kept, outputs[0], self._outcome(outputs))
        return outputs

    def start(self, seed: int | None) -> None:
        self._latest = self.reset(seed)[0]
        # One that works in JAX or PyTorch itself takes those libraries' actions.
        self._is_foreign = any(map(is_foreign_array, tf.nest.flatten(self._latest)))

    def advance(self) -> None:
        if self.autoreset == DISABLED and any_of(self._ended):
            self._latest = self._reset_ended()
        elif self.autoreset == NEVER and self._ended.all():
            self._latest = self.reset()[0]
        self._latest = self.step(numpy_action(self._act(self._latest), self._is_foreign))[0]

    @abc.abstractmethod
    def _outcome(self, outputs: Outputs) -> Outcome:
        """What `env.step` gave besides the observation, as a batch."""

    def _random_policy(self, seed: int | None) -> Policy:
        return space_sampler(self.env.action_space, seed)

    def _batch_info(self, info: EnvData) -> object:
        return info if self._is_batched else [info]

    def _reset_ended(self) -> object:
        """Resets the environments whose episodes have ended, and returns the observations."""
        return self.reset()[0]

    def _note_reset(
        self, observation: object, info: object, mask: np.ndarray | None = None
    ) -> None:
        if self._remedy_for_lost_info:
            for key in StepInfo(info, (self.num_envs,)).names():
                self._withhold_overwritten(key)
        super()._note_reset(observation, info, mask)

    def _withhold_overwritten(self, key: str) -> None:
        reason = (
            f"{type(self.env.unwrapped).__name__} overwrites info[{key!r}] of an episode's last "
            f"step with the reset's, so it cannot be read. {self._remedy_for_lost_info}"
        )
        if key in self.options.keys.values():
            raise ValueError(reason)
        self._withhold(key, reason)

    def _final_observation(self, observation: object, outcome: Outcome) -> object:
        ended = np.flatnonzero(outcome.done()).tolist() if self.autoreset == SAME_STEP else []
        if not ended:
            return observation
        info, observation = StepInfo(outcome.info, (self.num_envs,)), batched_copy(observation)
        for index in ended:
            final = info.final_observation(index)
            if final is None or not _put(observation, index, final):
                self._withhold(NEXT_OBSERVATION, _LOST_OBSERVATION)
        return observation


def _put(batch: object, index: int, observation: object) -> bool:
    """Writes one environment's `observation` into `batch` if it fits, and says whether it did."""
    arrays, parts = tf.nest.flatten(batch), tf.nest.flatten(batched_copy(observation))
    shapes = [(array.shape[1:] if getattr(array, "ndim", 0) else None) for array in arrays]
    if shapes != [getattr(part, "shape", ()) for part in parts]:
        return False
    for array, part in zip(arrays, parts, strict=True):
        array[index] = part
    return True


class SingleAdapter(WrappableAdapter):
    """For an `Env`, as a batch of one."""

    _is_batched = False

    def _set_up(self) -> tuple[int, str]:
        resets_itself = any(isinstance(each, gym.wrappers.Autoreset) for each in layers(self.env))
        self._is_mode_certain, declared = resets_itself, NEXT_STEP if resets_itself else DISABLED
        return 1, autoreset_mode(self.options.autoreset or declared)

    def _outcome(self, outputs: Outputs) -> Outcome:
        _, reward, terminated, truncated, info = outputs
        try:
            return Outcome(np.array([reward], float), FLAGS[terminated], FLAGS[truncated], [info])
        except (KeyError, RuntimeError, TypeError, ValueError):  # Arrays in place of scalars.
            flags = _one_flag("terminated", terminated), _one_flag("truncated", truncated)
            return Outcome(np.array([on_host(reward)], float), *flags, [info])


def _one_flag(name: str, value: object) -> np.ndarray:
    if isinstance(value, Mapping) or (flag := on_host(value)).size != 1:
        raise ValueError(
            f"{name} must be one flag, because env is not a VectorEnv, but is {value!r}. For "
            "several environments or agents, pass the rewards and flags to a Recorder."
        )
    return flag.astype(bool).reshape(1)


class VectorAdapter(WrappableAdapter):
    """For a `VectorEnv`.

    If neither it nor the caller gives an autoreset mode, its first ends must show "same_step".
    """

    env: gym.vector.VectorEnv
    _has_batched_space = True  # Or else `action_space` is that of one environment.

    def _set_up(self) -> tuple[int, str]:
        inner, given, declared = self.env.unwrapped, self.options.autoreset, self._declared_mode()
        mode = autoreset_mode(given or declared or SAME_STEP)
        self._is_guessing = not (given or declared or _NO_MODE in self.history.passed)
        self._is_mode_certain = bool(declared) and mode == autoreset_mode(declared) != DISABLED
        self._ignores_masks = type(inner).__module__.startswith(_IGNORE_MASKS)
        # Without shared memory, a worker that was about to reset does so even after `reset()`.
        is_unshared = isinstance(inner, gym.vector.AsyncVectorEnv) and not inner.shared_memory
        self._keeps_ends = is_unshared and mode == NEXT_STEP and _ASYNC_KEEPS_ENDS
        self._finds_resets = self._keeps_ends
        return self.env.num_envs, mode

    def connect(self, observers: Observers, inner: Mapping[int, bool] | None = None) -> None:
        super().connect(observers, inner)
        self._recorder = self._routes[0].recorder
        match self.recoveries:
            case [VectorRecovery(hooks=[hook])]:
                self._only_hook: VectorHook | None = hook
            case _:
                self._only_hook = None
        self._is_direct = (
            self.autoreset in (NEXT_STEP, SAME_STEP)
            and (self._only_hook is not None or not self.recoveries)
            and len(self._routes) == 1
            and not (self._finds_resets or self._is_guessing)
            and self._fields.isdisjoint(["observation", "action"])
        )

    def reset(self, seed: int | None = None, options: dict[str, object] | None = None) -> Outputs:
        given = options.get("reset_mask") if options else None  # The environment pops it.
        mask = None if given is None or self._ignores_masks else np.array(given)
        outputs = self._call_with_hooks("reset", seed=seed, options=options)
        self._note_reset(outputs[0], self._batch_info(outputs[1]), mask)
        if self._keeps_ends:
            self._ended = self._ended | self.history.ended
        return outputs

    def step(self, action: object) -> Outputs:
        if not self._is_direct or self._reset_policy:
            outputs = super().step(action)
            if self._keeps_ends:
                self.history.ended = self._ended
            return outputs
        # The short way, for when nobody needs `_ended`, `_begins` or the observation kept up.
        if (hook := self._only_hook) is None:
            reward = (outputs := self.env.step(action))[1]
        else:
            try:
                hook.attach()
                outputs, reward = self.env.step(action), hook.reward
            finally:
                hook.detach()
        self.last_step = self._recorder.step(reward, outputs[2], outputs[3], outputs[4])
        return outputs

    def _random_policy(self, seed: int | None) -> Policy:
        space = self.env.action_space
        if not self._has_batched_space and space is self.env.unwrapped.action_space:
            space = gym.vector.utils.batch_space(space, self.num_envs)
        return space_sampler(space, seed)

    def _declared_mode(self) -> object:
        # Up to Gymnasium 1.3, vector environments of one class share their metadata. ale-py writes
        # into that of the base class.
        env = self.env
        metadata = {} if env.metadata is gym.vector.VectorEnv.metadata else env.metadata
        declared = getattr(env.unwrapped, "autoreset_mode", None) or metadata.get("autoreset_mode")
        is_gymnasiums = type(env.unwrapped).__module__.startswith("gymnasium.")
        return declared or (NEXT_STEP if is_gymnasiums else None)  # 1.0 has just the one mode.

    def _outcome(self, outputs: Outputs) -> Outcome:
        outcome = Outcome(*outputs[1:])
        if self._is_guessing:
            self._look_for_same_step(outcome)
        return outcome

    def _look_for_same_step(self, outcome: Outcome) -> None:
        done = outcome.done()
        is_told = done.any() and StepInfo(outcome.info, done.shape).has_final_entries()
        if is_told or (self._ended & ~done & has_reward(HOST, outcome.reward, 1)).any():
            self._is_guessing = False
            self.history.passed.add(_NO_MODE)
        elif self._ended.any():
            raise ValueError(_NO_MODE)

    def _reset_ended(self) -> object:
        return self.reset(options={"reset_mask": self._ended})[0]
