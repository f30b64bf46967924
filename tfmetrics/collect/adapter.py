"""Gymnasium's steps as trajectory rows. Only this file knows the autoreset modes."""

import copy
from collections.abc import Collection, Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from tfmetrics.metrics.outcomes import SUCCESS_KEY
from tfmetrics.trajectory import StepType, Trajectory

AnyEnv = gym.Env | gym.vector.VectorEnv

_NEXT_STEP, _SAME_STEP, _DISABLED = "NextStep", "SameStep", "Disabled"

# What follows each step type unless the episode ends. A step after the end only resets the
# environment, so it makes a boundary row.
_FOLLOWING = np.array([StepType.MID, StepType.MID, StepType.FIRST])


def num_envs_of(env: AnyEnv) -> int | None:
    """The number of environments in a vector environment; None for a single one."""
    if isinstance(env, gym.vector.VectorEnv):
        return env.num_envs
    if isinstance(env, gym.Env):
        return None
    raise ValueError(f"env must be a Gymnasium Env or VectorEnv, but is {env!r}.")


def _autoreset_mode(env: AnyEnv) -> str:
    if num_envs_of(env) is None:
        return _DISABLED
    # Up to Gymnasium 1.3, vector environments of one class share their metadata.
    mode = getattr(env.unwrapped, "autoreset_mode", None)
    mode = mode or env.metadata.get("autoreset_mode", _NEXT_STEP)
    mode = getattr(mode, "value", mode)
    if mode not in (_NEXT_STEP, _SAME_STEP, _DISABLED):
        raise ValueError(f"env has the unknown autoreset mode {mode!r}.")
    return mode


class StepInfo:
    """The `info` of one step, the same for single and vector environments in every mode."""

    def __init__(self, info: Mapping[str, Any], num_envs: int | None) -> None:
        self._info = info
        self._num_envs = num_envs

    def get(self, key: str) -> tuple[np.ndarray, np.ndarray] | None:
        """The `[B, ...]` values of `key` and `[B]` booleans for who gave one; None if none did."""
        if self._num_envs is None:
            found = key in self._info
            return (np.array([self._info[key]]), np.ones(1, bool)) if found else None
        current = self._column(self._info, key)
        if "final_info" not in self._info:
            return current
        # Where an environment was reset within the step, `info` describes the next episode.
        was_reset = self._info["_final_info"]
        final = self._column(self._info["final_info"], key)
        if current is None:
            return final
        values, present = np.array(current[0]), current[1] & ~was_reset
        if final is None:
            return values, present
        values = values.astype(np.result_type(values, final[0]))
        values[final[1]] = final[0][final[1]]
        return values, present | final[1]

    def _column(self, info: Mapping[str, Any], key: str) -> tuple[np.ndarray, np.ndarray] | None:
        if key not in info:
            return None
        assert self._num_envs is not None
        return np.asarray(info[key]), info.get(f"_{key}", np.ones(self._num_envs, bool))


class Adapter:
    """Follows an environment's resets and steps, and makes a `[B]` row of each step.

    Rows share no memory with the environment, which may reuse its arrays.

    Attributes:
        is_ready: whether the environment has been reset.
    """

    def __init__(self, env: AnyEnv, fields: Collection[str], reward_dtype: type) -> None:
        """Of the observation, action, policy info and discount, only `fields` are filled in."""
        self._num_envs = num_envs_of(env)
        self._mode = _autoreset_mode(env)
        # Gymnasium's natively vectorised environments ignore a `reset_mask`, and reset everything.
        self._ignores_masks = type(env.unwrapped).__module__.startswith("gymnasium.envs.")
        self._fields = fields
        self._reward_dtype = reward_dtype
        self._step_type = np.full(self._num_envs or 1, StepType.FIRST)
        self._observation: Any = ()
        self.is_ready = False

    def awaiting_reset(self) -> np.ndarray | None:
        """`[B]` booleans for environments that have ended and will not reset themselves, if any."""
        if self._mode != _DISABLED:
            return None
        ended = self._step_type == StepType.LAST
        return ended if ended.any() else None

    def reset(self, observation: Any, mask: np.ndarray | None) -> None:
        """Takes note of a reset of the environments in the `[B]` `mask`, or of all."""
        if mask is None or self._num_envs is None or self._ignores_masks:
            mask = np.ones_like(self._step_type, bool)
        self._step_type = np.where(mask, StepType.FIRST, self._step_type)
        self._remember(observation)
        self.is_ready = True

    def copy_of_action(self, action: Any) -> Any:
        """The action for `step`, taken before the environment can change it."""
        return self._batched_copy(action) if "action" in self._fields else ()

    def step(self, action: Any, outputs: tuple[Any, ...]) -> tuple[Trajectory, StepInfo]:
        """The row for what `env.step` returned."""
        observation, reward, terminated, truncated, raw_info = outputs
        if self._num_envs is None:
            reward, terminated, truncated = [reward], [terminated], [truncated]
        done = np.logical_or(terminated, truncated)
        next_step_type = _FOLLOWING.take(self._step_type)
        next_step_type[done] = StepType.LAST

        info = StepInfo(raw_info, self._num_envs)
        row = Trajectory(
            self._step_type,
            self._observation,
            action,
            {SUCCESS_KEY: _successes(info, done)} if "policy_info" in self._fields else (),
            next_step_type,
            np.array(reward, self._reward_dtype),
            np.logical_not(terminated).astype(np.float32) if "discount" in self._fields else (),
        )
        self._step_type = next_step_type.copy()
        if self._mode == _SAME_STEP:
            self._step_type[done] = StepType.FIRST
        self._remember(observation)
        return row, info

    def _remember(self, observation: Any) -> None:
        if "observation" in self._fields:
            self._observation = self._batched_copy(observation)

    def _batched_copy(self, value: Any) -> Any:
        if isinstance(value, Mapping):
            return {key: self._batched_copy(item) for key, item in value.items()}
        if isinstance(value, tuple):
            return tuple(map(self._batched_copy, value))
        try:
            return np.array(value if self._num_envs is not None else [value])
        except ValueError:  # Ragged, as in a Sequence space.
            return copy.deepcopy(value)


def _successes(info: StepInfo, done: np.ndarray) -> np.ndarray:
    given = info.get(SUCCESS_KEY)
    if given is None:
        return np.zeros_like(done)
    values, present = given
    return values.astype(bool).reshape(present.shape) & present
