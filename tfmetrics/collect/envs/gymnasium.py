"""Gymnasium's `Env`, and what is common to everything with its `reset` and `step`."""

import abc
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym
import numpy as np
import tensorflow as tf

from tfmetrics.collect.envs.base import Adapter, Options, batched_copy, numpy_action
from tfmetrics.collect.envs.scoring import Outcome, any_of
from tfmetrics.collect.envs.stack import layers
from tfmetrics.collect.info import StepInfo
from tfmetrics.collect.policy_info import NEXT_OBSERVATION
from tfmetrics.collect.recorder import FLAGS
from tfmetrics.collect.step_types import DISABLED, NEVER, NEXT_STEP, SAME_STEP, autoreset_mode
from tfmetrics.core.nests import is_foreign_array, on_host

_LOST_OBSERVATION = (
    f"policy_info[{NEXT_OBSERVATION!r}] cannot be known: the environment resets in the step that "
    'ends an episode, and info["final_obs"] is missing or does not fit the batch of observations. '
    "Transform observations inside the vector environment, or make it reset in the next step."
)


class WrappableAdapter(Adapter):
    """Its `reset` and `step` stand in for the environment's, so that a wrapper can call them."""

    takes_seeds = True
    _remedy_for_lost_info: str | None = None  # Set if a reset within a step overwrites its info.

    def reset(self, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        """Resets the environment, and returns what that gives."""
        outputs = self._listening("reset", seed=seed, options=options)
        self._note_reset(outputs[0], self._batch_info(outputs[1]))
        return outputs

    def step(self, action: Any) -> Any:
        """Steps the environment, and returns what that gives."""
        kept = self._keep_action(action)
        outputs = self._listening("step", action) if self._taps else self.env.step(action)
        self._record_step(kept, outputs[0], self._outcome(*outputs[1:]))
        return outputs

    def start(self, seed: int | None) -> None:
        self._latest = self.reset(seed)[0]
        # One that works in JAX or PyTorch itself takes those libraries' actions.
        self._is_foreign = any(map(is_foreign_array, tf.nest.flatten(self._latest)))

    def advance(self, policy: Callable[[Any], Any]) -> None:
        if self.autoreset == DISABLED and any_of(self._ended):
            self._latest = self._reset_ended()
        elif self.autoreset == NEVER and self._ended.all():
            self._latest = self.reset()[0]
        action = policy(self._for_the_policy(self._latest))
        self._latest = self.step(numpy_action(action, self._is_foreign))[0]

    @abc.abstractmethod
    def _outcome(self, *outputs: Any) -> Outcome:
        """What `env.step` gave after the observation, as a batch."""

    def _note_reset(self, observation: Any, info: Any, mask: np.ndarray | None = None) -> None:
        for key in StepInfo(info, (self.num_envs,)).names() if self._remedy_for_lost_info else ():
            reason = (
                f"{type(self.env.unwrapped).__name__} overwrites info[{key!r}] of an episode's "
                f"last step with the reset's, so it cannot be read. {self._remedy_for_lost_info}"
            )
            if key in self.options.keys.values():
                raise ValueError(reason)
            self._withhold(key, reason)
        super()._note_reset(observation, info, mask)

    def _batch_info(self, info: Any) -> Any:
        return info

    def _for_the_policy(self, observation: Any) -> Any:
        return observation

    def _reset_ended(self) -> Any:
        return self.reset()[0]

    def _final_observation(self, observation: Any, outcome: Outcome) -> Any:
        ended = np.flatnonzero(outcome.done()).tolist() if self.autoreset == SAME_STEP else []
        if not ended:
            return observation
        info = StepInfo(outcome.info, (self.num_envs,))
        observation = batched_copy(observation, adds_axis=False)
        for index in ended:
            final = info.final_observation(index)
            if final is None or not _put(observation, index, final):
                self._withhold(NEXT_OBSERVATION, _LOST_OBSERVATION)
        return observation


class SingleAdapter(WrappableAdapter):
    def __init__(self, env: Any, options: Options) -> None:
        resets_itself = any(isinstance(each, gym.wrappers.Autoreset) for each in layers(env))
        mode = autoreset_mode(options.autoreset or (NEXT_STEP if resets_itself else DISABLED))
        super().__init__(env, options, 1, mode)
        self._is_mode_certain = resets_itself

    def random_policy(self, seed: int | None) -> Callable[[Any], Any]:
        return sampler(self.env.action_space, seed)

    def _outcome(self, *outputs: Any) -> Outcome:
        reward, terminated, truncated, info = outputs
        try:
            return Outcome(np.array([reward], float), FLAGS[terminated], FLAGS[truncated], [info])
        except (KeyError, RuntimeError, TypeError, ValueError):  # Arrays in place of scalars.
            flags = _one_flag("terminated", terminated), _one_flag("truncated", truncated)
            return Outcome(np.array([on_host(reward)], float), *flags, [info])

    def _batch_info(self, info: Any) -> Any:
        return [info]

    def _batch(self, value: Any) -> Any:
        return batched_copy(value, adds_axis=True)


def _one_flag(name: str, value: Any) -> np.ndarray:
    if isinstance(value, Mapping) or (flag := on_host(value)).size != 1:
        raise ValueError(
            f"{name} must be one flag, because env is not a VectorEnv, but is {value!r}. For "
            "several environments or agents, pass the rewards and flags to a Recorder."
        )
    return flag.astype(bool).reshape(1)


def _put(batch: Any, index: int, observation: Any) -> bool:
    """Writes one environment's `observation` into `batch` if it fits, and says whether it did."""
    arrays = tf.nest.flatten(batch)
    parts = tf.nest.flatten(batched_copy(observation, adds_axis=False))
    shapes = [(rows.shape[1:] if getattr(rows, "ndim", 0) else None) for rows in arrays]
    if shapes != [getattr(part, "shape", ()) for part in parts]:
        return False
    for rows, part in zip(arrays, parts, strict=True):
        rows[index] = part
    return True


def sampler(space: Any, seed: int | None) -> Callable[[Any], Any]:
    """A policy that samples a Gymnasium space."""
    if seed is not None:
        space.seed(seed)
    return lambda observation: space.sample()
