"""TF-Agents' `PyEnvironment` and `TFEnvironment`, with its policies."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfmetrics.collect.adapters.base import Adapter, Options, batched_copy
from tfmetrics.collect.adapters.dm_env import ending, spec_sampler
from tfmetrics.collect.arrays import numpy_action
from tfmetrics.collect.step_types import SAME_STEP
from tfmetrics.core.nests import map_arrays
from tfmetrics.trajectory import StepType


class _Move(NamedTuple):
    """`[B, ...]` copies of an action and of its outcome."""

    action: Any
    step_type: np.ndarray
    reward: Any
    discount: Any
    observation: Any
    info: Any


class TfAgentsAdapter(Adapter):
    """Counts full games. A LAST that no FIRST follows was only a lost life.

    So at a LAST it takes the next step at once, and records that one later. But a bandit never
    gives MID, and each of its LASTs is an end.
    """

    def __init__(self, env: Any, options: Options) -> None:
        if options.autoreset is not None:
            raise ValueError(
                "A TF-Agents environment marks the start of each episode itself; leave out "
                "autoreset."
            )
        self._is_batched = bool(env.batched)
        super().__init__(env, options, int(env.batch_size) if env.batched else 1, SAME_STEP)
        self._ahead: _Move | None = None

    def as_policy(self, policy: Any, seed: int | None) -> Any:
        return policy if hasattr(policy, "get_initial_state") else super().as_policy(policy, seed)

    def random_policy(self, seed: int | None) -> Callable[[Any], Any]:
        batch_shape = (self.num_envs,) if self._is_batched else ()
        return spec_sampler(self.env.action_spec(), batch_shape, seed)

    def start(self, seed: int | None) -> None:
        self._time_step, self._ahead = self.env.reset(), None
        self._policy_state: Any = None
        self._is_game = self._was_last = np.zeros(self.num_envs, bool)
        self._note_reset(self._copy(self._time_step.observation), None)

    def advance(self, policy: Any) -> None:
        move, self._ahead = self._ahead or self._move(policy), None
        is_last, is_first = move.step_type == StepType.LAST, move.step_type == StepType.FIRST
        self._is_game = (self._is_game & ~is_first) | (move.step_type == StepType.MID)
        was_last, self._was_last = self._was_last, is_last
        if is_last.any():
            self._ahead = self._move(policy)
            stays = is_last & self._is_game & (self._ahead.step_type == StepType.LAST)
            if (stays & was_last).any():
                raise ValueError(
                    "env stays at LAST after an episode ends, but it must reset itself. Create it "
                    "with auto_reset=True."
                )
            is_last = is_last & ~stays & (self._ahead.step_type != StepType.MID)
        outcome = ending(move.reward, is_last, move.discount, move.info)
        self._record_step(move.action, move.observation, outcome.without(is_first))
        if is_first.any():
            self._record_reset(is_first, move.info)

    def _move(self, policy: Any) -> _Move:
        policy_info: Any = ()
        if hasattr(policy, "get_initial_state"):
            # A batch's policy restarts its own state at FIRST, as under TF-Agents' drivers.
            if self._policy_state is None or (not self._is_batched and self._time_step.is_first()):
                self._policy_state = policy.get_initial_state(self.num_envs)
            action, self._policy_state, policy_info = policy.action(
                self._time_step, self._policy_state
            )
        else:
            self._begins = self._copy(self._time_step.step_type) == StepType.FIRST
            action = numpy_action(policy(self._time_step.observation))
        fields = self._fields
        kept = self._copy(action) if "action" in fields else ()
        self._time_step = step = self.env.step(action)
        observation = self._copy(step.observation) if "observation" in fields else ()
        reads_info = "policy_info" in fields or self.options.keys
        info = self._infos(self._copy(_as_dict(policy_info))) if reads_info else None
        step_type, reward, discount = self._copy((step.step_type, step.reward, step.discount))
        return _Move(kept, step_type, reward, discount, observation, info)

    def _infos(self, policy_info: dict[str, Any]) -> list[dict[str, Any]]:
        """For each environment, the policy's info and then its own."""
        env = getattr(self.env, "pyenv", self.env)
        singles = getattr(env, "envs", None)
        if singles is not None:
            infos = [_info_of(single) for single in singles]
        elif self._is_batched:
            infos = _split(_info_of(env), self.num_envs)
        else:
            infos = [_info_of(env)]
        pairs = zip(_split(policy_info, self.num_envs), infos, strict=True)
        return [{**of_policy, **of_env} for of_policy, of_env in pairs]

    def _copy(self, value: Any) -> Any:
        return batched_copy(value, adds_axis=not self._is_batched)


def _as_dict(info: Any) -> dict[str, Any]:
    items = info._asdict() if hasattr(info, "_fields") else info
    if not isinstance(items, Mapping):
        return {}
    return {key: _as_dict(x) if tf.nest.is_nested(x) else x for key, x in items.items()}


def _info_of(env: Any) -> dict[str, Any]:
    try:
        return _as_dict(env.get_info()) if hasattr(env, "get_info") else {}
    except NotImplementedError:
        return {}


def _split(info: dict[str, Any], count: int) -> list[dict[str, Any]]:
    def row(index: int) -> dict[str, Any]:
        return map_arrays(
            lambda rows: rows[index] if np.shape(rows)[:1] == (count,) else None, info
        )

    return [row(index) for index in range(count)]
