"""A Gymnasium wrapper that feeds metrics."""

import contextlib
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np

from tfmetrics.collect.adapter import Adapter, AnyEnv, num_envs_of
from tfmetrics.collect.observers import EpisodeWriter, Observers
from tfmetrics.config import configurable
from tfmetrics.trajectory import Trajectory


@configurable
class RecordMetrics:
    """Wraps a Gymnasium `Env` or `VectorEnv`, and shows every step to `metrics`.

    The result is a wrapper of the same kind, whose outputs are the environment's own.

    Args:
        env: in any autoreset mode. Reset it through this wrapper before the first step.
        metrics: a `MetricSet`, a metric, any function of a `Trajectory`, or a list of those.
            Rows are NumPy arrays of batch shape `[B]`, which is `[1]` for a single environment.
        episode_log: an `EpisodeLog`, which gets a row for every finished episode.
    """

    env: Any
    _last_row: Trajectory

    def __new__(cls, env: Any = None, *args: Any, **kwargs: Any) -> "RecordMetrics":
        if cls is RecordMetrics:
            return object.__new__(_RecordSingle if num_envs_of(env) is None else _RecordVector)
        return object.__new__(cls)

    def __init__(
        self, env: AnyEnv, metrics: Any = (), *, episode_log: EpisodeWriter | None = None
    ) -> None:
        super().__init__(env)  # type: ignore[call-arg]
        self._observers = observers = Observers(metrics, episode_log)
        for inner in recorders_of(env):
            if {id(m) for m in inner._observers.members} & {id(m) for m in observers.members}:
                raise ValueError(
                    "env already records these metrics, so each step would count twice; "
                    "give them to RecordMetrics or to Driver, not to both."
                )
        self._adapter = Adapter(env, observers.fields, observers.reward_dtype)
        self._is_paused = False

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        """Resets the environment. Episodes that this cuts off are dropped."""
        mask = options.get("reset_mask") if options else None  # The environment pops it.
        mask = None if mask is None else np.array(mask)
        outputs = self.env.reset(seed=seed, options=options)
        self._adapter.reset(outputs[0], mask)
        return outputs

    def step(self, action: Any) -> Any:
        """Steps the environment, and shows the step to the metrics."""
        adapter, observers = self._adapter, self._observers
        if not adapter.is_ready:
            raise ValueError(
                "Call reset() on RecordMetrics before step(), and again after evaluate(): it "
                "cannot tell how far along the episodes are."
            )
        kept_action = adapter.copy_of_action(action)
        outputs = self.env.step(action)
        self._last_row = row = adapter.step(kept_action, outputs)
        if not self._is_paused:
            observers(row, adapter.info(outputs) if observers.informed else None)
        return outputs


class _RecordSingle(RecordMetrics, gym.Wrapper):
    pass


class _RecordVector(RecordMetrics, gym.vector.VectorWrapper):
    pass


def recorders_of(env: Any) -> Iterator[RecordMetrics]:
    """Every `RecordMetrics` among the wrappers of `env`, and of its in-process environments."""
    if isinstance(env, RecordMetrics):
        yield env
    if isinstance(env, gym.Wrapper | gym.vector.VectorWrapper):
        yield from recorders_of(env.env)
    elif isinstance(env, gym.vector.SyncVectorEnv):
        for single in env.envs:
            yield from recorders_of(single)


@contextlib.contextmanager
def paused(env: AnyEnv) -> Iterator[None]:
    """Inside, no `RecordMetrics` within `env` shows anything to its metrics."""
    recorders = list(recorders_of(env))
    for recorder in recorders:
        recorder._is_paused = True
    try:
        yield
    finally:
        for recorder in recorders:
            recorder._is_paused = False
            recorder._adapter.is_ready = False  # Its metrics missed the start of these episodes.
