"""TF-Agents' `PyEnvironment` and `TFEnvironment`, with its policies."""

import contextlib
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfmetrics.collect.envs.base import Adapter, Options, batched_copy, numpy_action
from tfmetrics.collect.envs.dm_env import ending, spec_sampler
from tfmetrics.collect.envs.wrappers import names_of
from tfmetrics.collect.step_types import SAME_STEP
from tfmetrics.core.nests import map_arrays
from tfmetrics.trajectory import StepType

_STAYS_AT_LAST = (
    "env stays at LAST after an episode ends, but it must reset itself. Create it with "
    "auto_reset=True."
)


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
        if not hasattr(policy, "get_initial_state"):
            return super().as_policy(policy, seed)
        self._act = lambda *arguments: self._stepped(policy.action(*arguments))
        return policy

    def as_fixed_policy(self, policy: Any, seed: int | None) -> Any:
        policy = self.as_policy(policy, seed)
        # As TF-Agents' own evaluation does, and several times as fast.
        if {"TFPolicy", "TFEnvironment"} <= names_of(policy) | names_of(self.env):
            arguments = self.env.current_time_step(), policy.get_initial_state(self.num_envs)
            with contextlib.suppress(Exception):  # One that works only eagerly stays as it is.
                self._act = _traced(self._act, arguments)
        return policy

    def random_policy(self, seed: int | None) -> Callable[[Any], Any]:
        batch_shape = (self.num_envs,) if self._is_batched else ()
        return spec_sampler(self.env.action_spec(), batch_shape, seed)

    def start(self, seed: int | None) -> None:
        self._time_step, self._ahead = self.env.reset(), None
        self._policy_state: Any = None
        self._is_game = self._was_last = np.zeros(self.num_envs, bool)
        self._note_reset(self._batch(self._time_step.observation), None)

    def advance(self, policy: Any) -> None:
        move, self._ahead = self._ahead or self._move(policy), None
        is_last, is_first = move.step_type == StepType.LAST, move.step_type == StepType.FIRST
        self._is_game = (self._is_game & ~is_first) | (move.step_type == StepType.MID)
        was_last, self._was_last = self._was_last, is_last
        if is_last.any():
            self._ahead = self._move(policy)
            stays = is_last & self._is_game & (self._ahead.step_type == StepType.LAST)
            is_stuck = (stays & was_last).any() and _STAYS_AT_LAST not in self.notes.judged
            if is_stuck or (is_last & (self._ahead.step_type == StepType.FIRST)).any():
                self.notes.judge(_STAYS_AT_LAST, is_stuck)
            is_last = is_last & ~stays & (self._ahead.step_type != StepType.MID)
        outcome = ending(move.reward, is_last, move.discount, move.info)
        self._record_step(move.action, move.observation, outcome.without(is_first))
        if is_first.any():
            self._record_reset(is_first, move.info)

    def _move(self, policy: Any) -> _Move:
        if hasattr(policy, "get_initial_state"):
            # A batch's policy restarts its own state at FIRST, as under TF-Agents' drivers.
            if self._policy_state is None or (not self._is_batched and self._time_step.is_first()):
                self._policy_state = policy.get_initial_state(self.num_envs)
            outputs = self._act(self._time_step, self._policy_state)
        else:
            self._begins = self._batch(self._time_step.step_type) == StepType.FIRST
            outputs = self._stepped((numpy_action(policy(self._time_step.observation)), None, ()))
        (action, self._policy_state, policy_info), self._time_step = outputs
        fields, step = self._fields, self._time_step
        observation = self._batch(step.observation) if "observation" in fields else ()
        reads_info = "policy_info" in fields or self.options.keys
        info = self._infos(self._batch(_as_dict(policy_info))) if reads_info else None
        step_type, reward, discount = self._batch((step.step_type, step.reward, step.discount))
        return _Move(self._keep_action(action), step_type, reward, discount, observation, info)

    def _stepped(self, policy_step: Any) -> tuple[Any, Any]:
        action = policy_step[0]
        # An environment may change an array in place.
        kept = tf.nest.map_structure(lambda x: x.copy() if type(x) is np.ndarray else x, action)
        return (kept, *policy_step[1:]), self.env.step(action)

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

    def _batch(self, value: Any) -> Any:
        return batched_copy(value, adds_axis=not self._is_batched)


def _traced(function: Callable[..., Any], arguments: Any) -> Callable[..., Any]:
    """`function` as a graph. That takes a flat list, since matching nests is slow."""

    def of_leaves(*leaves: Any) -> Any:
        return function(*tf.nest.pack_sequence_as(arguments, leaves))

    graph = tf.function(of_leaves, autograph=False).get_concrete_function(
        *tf.nest.flatten(arguments)
    )
    return lambda *arguments: graph(*tf.nest.flatten(arguments))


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
