"""dm_env's environments."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfmetrics.collect.envs.base import Adapter, Options, batched_copy, numpy_action
from tfmetrics.collect.envs.scoring import Outcome, any_of
from tfmetrics.collect.step_types import DISABLED
from tfmetrics.trajectory import StepType


class DmEnvAdapter(Adapter):
    def __init__(self, env: Any, options: Options) -> None:
        if options.keys or options.autoreset is not None:
            raise ValueError(
                "A dm_env environment has no info, and marks the start of each episode itself; "
                "leave out reward_key, terminated_key and autoreset."
            )
        super().__init__(env, options, 1, DISABLED)

    def start(self, seed: int | None) -> None:
        self._time_step = self.env.reset()
        self._note_reset(self._time_step.observation, None)

    def advance(self, policy: Callable[[Any], Any]) -> None:
        if self._ended.any():
            self.start(None)
        action = numpy_action(policy(self._time_step.observation))
        kept = self._keep_action(action)
        self._time_step = step = self.env.step(action)
        if step.step_type == StepType.FIRST:  # It has reset itself, and gives no reward.
            self._note_reset(step.observation, None)
            self.row = self.row.replace(step_type=np.array([StepType.LAST]))
            return
        is_last = np.array([step.step_type == StepType.LAST])
        outcome = ending(self._batch(step.reward), is_last, self._batch(step.discount), None)
        self._record_step(kept, step.observation, outcome)

    def random_policy(self, seed: int | None) -> Callable[[Any], Any]:
        return spec_sampler(self.env.action_spec(), (), seed)

    def _batch(self, value: Any) -> Any:
        return batched_copy(value, adds_axis=True)


def ending(reward: Any, is_last: np.ndarray, discount: Any, info: Any) -> Outcome:
    """An episode that ends with a `[B, ...]` discount other than 0 is truncated."""
    if not any_of(is_last):
        return Outcome(reward, is_last, is_last, info)
    parts = [np.reshape(part, (len(is_last), -1)) for part in tf.nest.flatten(discount)]
    goes_on = np.concatenate(parts, axis=1).any(axis=1)
    return Outcome(reward, is_last & ~goes_on, is_last & goes_on, info)


def spec_sampler(specs: Any, batch_shape: tuple[int, ...], seed: int | None) -> Any:
    """A policy that samples a nest of array specs: evenly within bounds, or else normally."""
    sample = functools.partial(_sample, np.random.default_rng(seed), batch_shape)
    return lambda observation: tf.nest.map_structure(sample, specs)


def _sample(rng: np.random.Generator, batch_shape: tuple[int, ...], spec: Any) -> Any:
    shape, dtype = (*batch_shape, *spec.shape), tf.as_dtype(spec.dtype)
    least, most = (0, 1) if dtype.is_bool else (dtype.min, dtype.max)
    low: Any = getattr(spec, "minimum", least)
    high: Any = getattr(spec, "maximum", most)
    # An unbounded spec has the limits of its dtype. Those of a byte may be meant.
    is_wide = dtype.is_floating or dtype.size >= 4
    if is_wide and (np.any(high >= most) or (least < 0 and np.any(low <= least))):
        values: Any = np.clip(rng.normal(size=shape), low, high)
    elif dtype.is_floating:
        values = rng.uniform(low, high, shape)
    else:
        values = rng.integers(low, high, shape, endpoint=True)
    return np.asarray(values, dtype.as_numpy_dtype)[()]
