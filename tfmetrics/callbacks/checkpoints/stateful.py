"""The state of objects with `get_state`, of random generators and of normalisers."""

import functools
import types
from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.wrappers.utils import RunningMeanStd

from tfmetrics.collect.adapters.normalisers import set_statistics, statistics_in
from tfmetrics.collect.adapters.stack import is_vec_env


class Stateful(NamedTuple):
    state: Any
    set_state: Callable[[Any], object]


def stateful(value: Any) -> Stateful | None:
    """The object's state as it is now, with the way to set it; None if it has none that we know."""
    has_methods = all(callable(getattr(value, name, None)) for name in ("get_state", "set_state"))
    if has_methods and not isinstance(value, type):
        try:
            return Stateful(value.get_state(), value.set_state)
        except NotImplementedError:  # As in TF-Agents' environments.
            return None
    if isinstance(value, np.random.Generator):
        bits = value.bit_generator
        return Stateful(bits.state, functools.partial(setattr, bits, "state"))
    if isinstance(value, RunningMeanStd):
        value = types.SimpleNamespace(statistics=value)
    elif not (isinstance(value, gym.Env | gym.vector.VectorEnv) or is_vec_env(value)):
        return None
    statistics = statistics_in(value)
    return Stateful(statistics, functools.partial(set_statistics, value)) if statistics else None
