"""The environments that return time steps: dm_env's, and TF-Agents' with its policies."""

import contextlib
from collections.abc import Callable, Mapping
from typing import NamedTuple, Protocol, cast

import numpy as np
import tensorflow as tf

from tfmetrics.collect.envs.base import Adapter
from tfmetrics.collect.envs.inspection import class_names
from tfmetrics.collect.envs.policies import Policy, numpy_action, spec_sampler
from tfmetrics.collect.envs.recovery import Outcome, any_of
from tfmetrics.collect.step_types import DISABLED, SAME_STEP
from tfmetrics.core.nests import map_arrays
from tfmetrics.trajectory import StepType

_STAYS_AT_LAST = (
    "env stays at LAST after an episode ends, but it must reset itself. Create it with "
    "auto_reset=True."
)


class _TimeStep(Protocol):
    step_type: object
    reward: object
    discount: object
    observation: object


class _Environment(Protocol):
    def reset(self) -> _TimeStep: ...
    def step(self, action: object) -> _TimeStep: ...
    def action_spec(self) -> object: ...


class _TfAgentsEnvironment(_Environment, Protocol):
    batched: bool
    batch_size: int

    def current_time_step(self) -> _TimeStep: ...


class _TfAgentsPolicy(Protocol):
    def get_initial_state(self, batch_size: int) -> object: ...
    def action(self, time_step: _TimeStep, state: object) -> tuple[object, object, object]: ...


class DmEnvAdapter(Adapter):
    """For an environment of dm_env, as a batch of one."""

    env: _Environment
    _is_batched = False

    def _set_up(self) -> tuple[int, str]:
        if self.options.keys or self.options.autoreset is not None:
            raise ValueError(
                "A dm_env environment has no info, and marks the start of each episode itself; "
                "leave out reward_key, terminated_key and autoreset."
            )
        return 1, DISABLED

    def start(self, seed: int | None) -> None:
        self._time_step = self.env.reset()
        self._note_reset(self._time_step.observation, None)

    def advance(self) -> None:
        if self._ended.any():
            self.start(None)
        action = numpy_action(self._act(self._time_step.observation))
        kept = self._copy_action(action)
        self._time_step = step = self.env.step(action)
        if step.step_type == StepType.FIRST:  # It has reset itself, and gives no reward.
            self._note_reset(step.observation, None)
            self.last_step = self.last_step.replace(step_type=np.array([StepType.LAST]))
            return
        is_last = np.array([step.step_type == StepType.LAST])
        outcome = _outcome(self._batch(step.reward), is_last, self._batch(step.discount), None)
        self._record_step(kept, step.observation, outcome)

    def _random_policy(self, seed: int | None) -> Policy:
        return spec_sampler(self.env.action_spec(), (), seed)


class _Move(NamedTuple):
    """`[B, ...]` copies of an action and of the time step that followed."""

    action: object
    step_type: np.ndarray
    reward: object
    discount: object
    observation: object
    info: object


class TfAgentsAdapter(Adapter):
    """For an environment of TF-Agents. It counts full games.

    A LAST that no FIRST follows was only a lost life. To find that out, it takes the step after a
    LAST at once, and records it later. A bandit never gives MID, and each of its LASTs is an end.
    """

    env: _TfAgentsEnvironment

    def _set_up(self) -> tuple[int, str]:
        if self.options.autoreset is not None:
            raise ValueError(
                "A TF-Agents environment marks the start of each episode itself; leave out "
                "autoreset."
            )
        self._is_batched = bool(self.env.batched)
        return int(self.env.batch_size) if self._is_batched else 1, SAME_STEP

    def set_policy(self, policy: object, seed: int | None) -> None:
        self._their_policy: _TfAgentsPolicy | None = None
        if hasattr(policy, "get_initial_state"):
            self._their_policy = theirs = cast(_TfAgentsPolicy, policy)
            self._act_and_step = lambda *arguments: self._step_env(*theirs.action(*arguments))
        else:
            super().set_policy(policy, seed)

    def compile_policy(self) -> None:
        # As TF-Agents' own evaluation does, and several times as fast.
        policy = self._their_policy
        if policy and {"TFPolicy", "TFEnvironment"} <= class_names(policy) | class_names(self.env):
            arguments = self.env.current_time_step(), policy.get_initial_state(self.num_envs)
            with contextlib.suppress(Exception):  # One that works only eagerly stays as it is.
                self._act_and_step = _traced(self._act_and_step, arguments)

    def start(self, seed: int | None) -> None:
        self._time_step = self.env.reset()
        self._ahead: _Move | None = None
        self._policy_state: object = None
        self._is_game = self._was_last = self._all_false
        self._note_reset(self._batch(self._time_step.observation), None)

    def advance(self) -> None:
        move, self._ahead = self._ahead or self._move(), None
        is_last, is_first = move.step_type == StepType.LAST, move.step_type == StepType.FIRST
        self._is_game = (self._is_game & ~is_first) | (move.step_type == StepType.MID)
        was_last, self._was_last = self._was_last, is_last
        if is_last.any():
            self._ahead = self._move()
            stays = is_last & self._is_game & (self._ahead.step_type == StepType.LAST)
            is_stuck = (stays & was_last).any() and _STAYS_AT_LAST not in self.history.passed
            if is_stuck or (is_last & (self._ahead.step_type == StepType.FIRST)).any():
                self.history.raise_first_else_warn(_STAYS_AT_LAST, is_stuck)
            is_last = is_last & ~stays & (self._ahead.step_type != StepType.MID)
        outcome = _outcome(move.reward, is_last, move.discount, move.info)
        self._record_step(move.action, move.observation, outcome.without(is_first))
        if is_first.any():
            self._record_reset(is_first, move.info)

    def _random_policy(self, seed: int | None) -> Policy:
        batch_shape = (self.num_envs,) if self._is_batched else ()
        return spec_sampler(self.env.action_spec(), batch_shape, seed)

    def _move(self) -> _Move:
        step = self._time_step
        if self._their_policy is not None:
            # A batch's policy restarts its own state at FIRST, as under TF-Agents' drivers.
            restarts = not self._is_batched and step.step_type == StepType.FIRST
            if self._policy_state is None or restarts:
                self._policy_state = self._their_policy.get_initial_state(self.num_envs)
            outputs = self._act_and_step(step, self._policy_state)
        else:
            self._begins = self._batch(step.step_type) == StepType.FIRST
            outputs = self._step_env(numpy_action(self._act(step.observation)), None, ())
        action, self._policy_state, policy_info, step = outputs
        self._time_step = step
        observation = self._batch(step.observation) if "observation" in self._fields else ()
        reads_info = "policy_info" in self._fields or self.options.keys
        info = self._infos(self._batch(_as_dict(policy_info))) if reads_info else None
        step_type, reward, discount = self._batch((step.step_type, step.reward, step.discount))
        return _Move(self._copy_action(action), step_type, reward, discount, observation, info)

    def _step_env(
        self, action: object, state: object, info: object
    ) -> tuple[object, object, object, _TimeStep]:
        """Returns the parts of a policy step, and the time step that its action leads to."""
        # An environment may change an array in place.
        kept = tf.nest.map_structure(lambda x: x.copy() if type(x) is np.ndarray else x, action)
        return kept, state, info, self.env.step(action)

    def _infos(self, policy_info: dict[str, object]) -> list[dict[str, object]]:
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


def _outcome(reward: object, is_last: np.ndarray, discount: object, info: object) -> Outcome:
    """An episode that ends with a `[B, ...]` discount other than 0 is truncated."""
    if not any_of(is_last):
        return Outcome(reward, is_last, is_last, info)
    parts = [np.reshape(part, (len(is_last), -1)) for part in tf.nest.flatten(discount)]
    goes_on = np.concatenate(parts, axis=1).any(axis=1)
    return Outcome(reward, is_last & ~goes_on, is_last & goes_on, info)


def _traced(function: Callable, arguments: tuple) -> Callable:
    """`function` as a graph. That takes a flat list, since matching nests is slow."""

    def of_leaves(*leaves: tf.Tensor) -> object:
        return function(*tf.nest.pack_sequence_as(arguments, leaves))

    graph = tf.function(of_leaves, autograph=False).get_concrete_function(
        *tf.nest.flatten(arguments)
    )
    return lambda *arguments: graph(*tf.nest.flatten(arguments))


def _as_dict(info: object) -> dict[str, object]:
    items = info._asdict() if hasattr(info, "_asdict") else info
    if not isinstance(items, Mapping):
        return {}
    return {key: _as_dict(x) if tf.nest.is_nested(x) else x for key, x in items.items()}


def _info_of(env: object) -> dict[str, object]:
    try:
        return _as_dict(env.get_info()) if hasattr(env, "get_info") else {}
    except NotImplementedError:
        return {}


def _split(info: dict[str, object], num_envs: int) -> list[dict[str, object]]:
    def of_env(index: int) -> dict[str, object]:
        return map_arrays(lambda x: x[index] if np.shape(x)[:1] == (num_envs,) else None, info)

    return [of_env(index) for index in range(num_envs)]
