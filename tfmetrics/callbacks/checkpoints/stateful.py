"""Objects that say what their state is, and those for which we say it."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.wrappers.utils import RunningMeanStd

from tfmetrics.collect.adapters.stack import layers

_STATISTICS = ("obs_rms", "return_rms")  # Of NormalizeObservation and NormalizeReward.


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
    if isinstance(value, RunningMeanStd | gym.Env | gym.vector.VectorEnv) and (
        statistics := _statistics_in(value)
    ):
        state = [dict(vars(each)) for each in statistics]
        return Stateful(state, functools.partial(_set_statistics, value))
    return None


def _statistics_in(value: Any) -> list[RunningMeanStd]:
    """Those of every normaliser, outermost first. Of worker processes, they are copies."""
    if isinstance(value, RunningMeanStd):
        return [value]
    found = []
    for layer in layers(value):
        found += [each for each in vars(layer).values() if isinstance(each, RunningMeanStd)]
        found += [each for name in _names_in_workers(layer) for each in layer.get_attr(name)]
    return found


def _names_in_workers(env: Any) -> list[str]:
    # Asking a worker for an attribute that it lacks would end it.
    is_async = isinstance(env, gym.vector.AsyncVectorEnv)
    return [name for name in _STATISTICS if is_async and all(env.call("has_wrapper_attr", name))]


def _set_statistics(value: Any, saved: list[dict[str, Any]]) -> None:
    statistics = _statistics_in(value)
    ours, theirs = [s.mean.shape for s in statistics], [s["mean"].shape for s in saved]
    if ours != theirs:
        raise ValueError(f"its normalisers have the shapes {ours}, and those saved {theirs}")
    for each, attributes in zip(statistics, saved, strict=True):
        vars(each).update(attributes)
    env: Any = getattr(value, "unwrapped", None)
    for name in reversed(_names_in_workers(env)):
        env.set_attr(name, statistics[-env.num_envs :])
        del statistics[-env.num_envs :]
    if [each.count for each in _statistics_in(value)] != [each["count"] for each in saved]:
        raise ValueError(
            "its worker processes did not take their normalisers' statistics. Gymnasium 1.0 "
            "cannot reach a worker's outermost wrapper; upgrade it"
        )
