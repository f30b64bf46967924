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
        if not isinstance(info, Mapping):
            raise ValueError(
                f"info must be a dict, but is a {type(info).__name__}; put RecordMetrics inside "
                "a wrapper such as DictInfoToList."
            )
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

    Attributes:
        is_ready: whether the environment has been reset.
    """

    def __init__(self, env: AnyEnv, fields: Collection[str], reward_dtype: type) -> None:
        """Unless `fields` are all there are, rows are only good for built-in metrics, at once.

        Those lack the other fields, may share the environment's memory, and mark a FIRST only
        where it cuts an episode off. Making the full ones would double what a step costs.
        """
        self._num_envs = num_envs_of(env)
        self._mode = _autoreset_mode(env)
        # Gymnasium's natively vectorised environments ignore a `reset_mask`, and reset everything.
        self._ignores_masks = type(env.unwrapped).__module__.startswith("gymnasium.envs.")
        self._fields = fields
        self._is_full = "observation" in fields
        self._reward_dtype = reward_dtype
        self._all_mid = np.full(self._num_envs or 1, StepType.MID, np.int8)
        self._observation: Any = ()
        self._step_type = self._all_mid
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
        self._step_type = _first_where(mask, self._step_type)
        if self._is_full:
            self._observation = self._batched_copy(observation)
        self.is_ready = True

    def copy_of_action(self, action: Any) -> Any:
        """The action for `step`, taken before the environment can change it."""
        return self._batched_copy(action) if "action" in self._fields else ()

    def step(self, action: Any, outputs: tuple[Any, ...]) -> Trajectory:
        """The row for what `env.step` returned."""
        observation, reward, terminated, truncated, _ = outputs
        if self._num_envs is None:
            reward, terminated, truncated = np.array([reward], float), [terminated], [truncated]
        done = np.logical_or(terminated, truncated)
        step_type = self._step_type
        next_step_type = self._all_mid + done.view(np.int8)  # LAST is MID + 1.
        if self._is_full:
            # A step after the end only resets the environment, so it makes a boundary row.
            next_step_type = _first_where((step_type == StepType.LAST) & ~done, next_step_type)
        is_reset = self._mode == _SAME_STEP
        self._step_type = _first_where(done, next_step_type) if is_reset else next_step_type

        fields = self._fields
        info = (
            {SUCCESS_KEY: _successes(self.info(outputs), done)} if "policy_info" in fields else ()
        )
        discount = np.logical_not(terminated).astype(np.float32) if "discount" in fields else ()
        if not self._is_full:
            return Trajectory(step_type, (), action, info, next_step_type, reward, discount)
        before, self._observation = self._observation, self._batched_copy(observation)
        step_type, next_step_type = step_type.astype(np.int32), next_step_type.astype(np.int32)
        reward = np.array(reward, self._reward_dtype)
        return Trajectory(step_type, before, action, info, next_step_type, reward, discount)

    def info(self, outputs: tuple[Any, ...]) -> StepInfo:
        """The info of what `env.step` returned."""
        return StepInfo(outputs[4], self._num_envs)

    def _batched_copy(self, value: Any) -> Any:
        if isinstance(value, Mapping):
            return {key: self._batched_copy(item) for key, item in value.items()}
        if isinstance(value, tuple):
            return tuple(map(self._batched_copy, value))
        try:
            return np.array(value if self._num_envs is not None else [value])
        except ValueError:  # Ragged, as in a Sequence space.
            return copy.deepcopy(value)


def _first_where(mask: np.ndarray, step_type: np.ndarray) -> np.ndarray:
    return step_type * np.logical_not(mask)  # FIRST is 0.


def _successes(info: StepInfo, done: np.ndarray) -> np.ndarray:
    given = info.get(SUCCESS_KEY)
    if given is None:
        return np.zeros_like(done)
    values, present = given
    return values.astype(bool).reshape(present.shape) & present
