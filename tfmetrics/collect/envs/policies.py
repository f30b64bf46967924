"""Users' policies, random ones, and the actions that they return."""

import functools
import inspect
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Protocol

import gymnasium as gym
import numpy as np
import tensorflow as tf

from tfmetrics.collect.envs.inspection import EnvData
from tfmetrics.core.nests import is_foreign_array, is_tensor, on_host

Policy = Callable[[EnvData], EnvData]
PolicyArgument = Policy | Mapping[EnvData, Policy | None] | None  # The keys are agents.

_PLAIN = int, float, np.generic, np.ndarray


class ArraySpec(Protocol):
    """A spec of dm_env or TF-Agents. A bounded one also has `minimum` and `maximum`."""

    shape: Sequence[int]
    dtype: np.dtype | tf.DType


def checked_policy(policy: object) -> Policy:
    if not callable(policy):
        hint = " A dict by agent is for PettingZoo." if isinstance(policy, Mapping) else ""
        raise ValueError(f"policy must map observations to actions, but is {policy!r}.{hint}")
    return policy


def reset_method(policy: object) -> Callable[[np.ndarray], object] | None:
    """The `reset(mask)` of a recurrent policy. A `reset()` or `reset(seed)` does not count."""
    if (reset := getattr(policy, "reset", None)) is None:
        return None
    try:
        return None if "seed" in inspect.signature(reset).bind("mask").arguments else reset
    except (TypeError, ValueError):
        return None


def numpy_action(action: object, only_of_tensorflow: bool = False) -> object:
    """`action` with NumPy's arrays and scalars in place of other libraries'."""
    if isinstance(action, _PLAIN):
        return action
    is_foreign = is_tensor if only_of_tensorflow else is_foreign_array
    return tf.nest.map_structure(lambda x: on_host(x)[()] if is_foreign(x) else x, action)


class PolicyPerAgent:
    """One policy for all agents, made of one for each. Those with None act `at_random`."""

    def __init__(
        self, policies: Mapping[Hashable, object], agents: list[Hashable], at_random: Policy
    ) -> None:
        if policies.keys() != set(agents):
            raise ValueError(
                f"policy must have an entry for each of the agents {agents}, but has "
                f"{list(policies)}. Give None to an agent that should act at random."
            )
        self._own = {a: checked_policy(each) for a, each in policies.items() if each is not None}
        self._resets = [reset_method(policies[agent]) for agent in agents]
        self._at_random = at_random

    def __call__(self, observations: Mapping[Hashable, object]) -> dict[Hashable, object]:
        own = self._own
        drawn = self._at_random({a: seen for a, seen in observations.items() if a not in own})
        return {a: own[a](seen) if a in own else drawn[a] for a, seen in observations.items()}

    def reset(self, mask: np.ndarray) -> None:
        each = np.broadcast_to(mask, len(self._resets))  # A team has one flag for all.
        for reset, begins in zip(self._resets, each, strict=True):
            if reset and begins:
                reset(np.ones(1, bool))


def space_sampler(space: gym.Space, seed: int | None) -> Policy:
    """A policy that samples a Gymnasium space."""
    if seed is not None:
        space.seed(seed)
    return lambda observation: space.sample()


def spec_sampler(specs: object, batch_shape: tuple[int, ...], seed: int | None) -> Policy:
    """A policy that samples a nest of array specs: evenly within bounds, or else normally."""
    sample = functools.partial(_sample, np.random.default_rng(seed), batch_shape)
    return lambda observation: tf.nest.map_structure(sample, specs)


def _sample(rng: np.random.Generator, batch_shape: tuple[int, ...], spec: ArraySpec) -> np.ndarray:
    shape, dtype = (*batch_shape, *spec.shape), tf.as_dtype(spec.dtype)
    least, most = (0, 1) if dtype.is_bool else (dtype.min, dtype.max)
    low, high = getattr(spec, "minimum", least), getattr(spec, "maximum", most)
    # An unbounded spec has the limits of its dtype. Those of a byte may be meant.
    is_wide = dtype.is_floating or dtype.size >= 4
    if is_wide and (np.any(high >= most) or (least < 0 and np.any(low <= least))):
        values: np.ndarray = np.clip(rng.normal(size=shape), low, high)
    elif dtype.is_floating:
        values = rng.uniform(low, high, shape)
    else:
        values = rng.integers(low, high, shape, endpoint=True)
    return np.asarray(values, dtype.as_numpy_dtype)[()]
