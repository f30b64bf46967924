"""A wrapper that feeds metrics."""

import dataclasses
import functools
from typing import Any

import gymnasium as gym

from tfmetrics.collect.adapters.base import Adapter, Options
from tfmetrics.collect.adapters.choice import adapter_for
from tfmetrics.collect.adapters.gymnasium import WrappableAdapter
from tfmetrics.collect.adapters.stack import is_from, is_vec_env, layers
from tfmetrics.collect.episode_feed import EpisodeWriter
from tfmetrics.collect.observers import Observers
from tfmetrics.config import configurable


@configurable
class RecordMetrics:
    """Wraps an environment, and shows every step to `metrics`.

    The result is a wrapper of the same kind, whose outputs are the environment's own. Metrics get
    the rewards and ends of the task, beneath whatever in `env` clips or normalises rewards or ends
    an episode at a lost life. Plain functions get those that `env` returns.

    Args:
        env: a Gymnasium `Env` or `VectorEnv`, an EnvPool pool, a `VecEnv` of Stable-Baselines3 or
            an environment of PettingZoo. Reset it through this wrapper before the first step.
        metrics: a `MetricSet`, a metric, any function of a `Trajectory`, or a list of those.
            Rows are NumPy arrays of batch shape `[B]`, which is `[1]` for a single environment.
        episode_log: an `EpisodeLog`, which gets a row for every finished episode.
        reward_key: a key of `info` to take the reward from.
        terminated_key: a key of `info` to take `terminated` from. The environment's own ends
            are then only lost lives.
        autoreset: "next_step", "same_step", "disabled" or "never"; by default, what `env` declares.
        agents: for PettingZoo, "each" makes a row of each agent, and "team" one of their sum.
        as_given: whether metrics get exactly the rewards and ends that `env` returns.
    """

    env: Any

    def __new__(cls, env: Any = None, *args: Any, **kwargs: Any) -> "RecordMetrics":
        return object.__new__(_wrapper_for(env) if cls is RecordMetrics else cls)

    def __init__(
        self,
        env: Any,
        metrics: Any = (),
        *,
        episode_log: EpisodeWriter | None = None,
        reward_key: str | None = None,
        terminated_key: str | None = None,
        autoreset: str | None = None,
        agents: str = "each",
        as_given: bool = False,
    ) -> None:
        options = Options(reward_key, terminated_key, autoreset, agents, as_given)
        adapter = connected_adapter(env, options, Observers(metrics, episode_log))
        assert isinstance(adapter, WrappableAdapter)
        self.adapter = adapter
        if isinstance(self, gym.utils.RecordConstructorArgs):
            # An environment made from the spec measures at the same place, for no metric.
            named = dataclasses.replace(options, autoreset=autoreset and adapter.autoreset)
            gym.utils.RecordConstructorArgs.__init__(self, **dataclasses.asdict(named))
        super().__init__(env)  # type: ignore[call-arg]

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        """Resets the environment. Episodes that this cuts off are dropped, as by a `Recorder`."""
        return self.adapter.reset(seed, options)

    def step(self, action: Any) -> Any:
        """Steps the environment, and shows the step to the metrics."""
        if not self.adapter.is_ready:
            raise ValueError(
                "Call reset() on RecordMetrics before step(), and again after evaluate(): it "
                "cannot tell how far along the episodes are."
            )
        return self.adapter.step(action)

    def close(self, **kwargs: Any) -> None:
        """Closes the environment, once every finished episode is in the episode log."""
        self.adapter.feed.observers.flush()
        self.adapter.env.close(**kwargs)


class _RecordSingle(RecordMetrics, gym.Wrapper, gym.utils.RecordConstructorArgs):
    pass


_RecordSingle.__name__ = RecordMetrics.__name__  # A spec's entry point is made of it.


class _RecordVector(RecordMetrics, gym.vector.VectorWrapper):
    def __del__(self) -> None:
        """Before Gymnasium 1.3, this would close an environment that others may still use."""


@functools.cache
def _record_agents(takes_turns: bool) -> type[RecordMetrics]:
    from pettingzoo.utils import BaseParallelWrapper, BaseWrapper

    base: Any = BaseWrapper if takes_turns else BaseParallelWrapper

    class RecordAgents(RecordMetrics, base):
        def reset(self, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
            return super().reset(seed=seed, options=options)

    return RecordAgents


@functools.cache
def _record_vec_env() -> type[RecordMetrics]:
    from stable_baselines3.common.vec_env import VecEnvWrapper

    class RecordVecEnv(RecordMetrics, VecEnvWrapper):
        def reset(self) -> Any:  # type: ignore[override]
            return super().reset()[0]

        def step_async(self, actions: Any) -> None:
            self._actions = actions

        def step_wait(self) -> Any:
            return self.step(self._actions)

    return RecordVecEnv


def _wrapper_for(env: Any) -> type[RecordMetrics]:
    if isinstance(env, gym.vector.VectorEnv):
        return _RecordVector
    if isinstance(env, gym.Env):
        return _RecordSingle
    if is_from(env, "pettingzoo"):
        return _record_agents(hasattr(env, "agent_iter"))
    if is_vec_env(env):
        return _record_vec_env()
    raise ValueError(
        "env must be an environment of Gymnasium, EnvPool, Stable-Baselines3 or PettingZoo, but "
        f"is {env!r}. Driver also takes those of dm_env and TF-Agents, and a Recorder the rewards "
        "and flags of any."
    )


def adapters_within(env: Any) -> list[Adapter]:
    """The adapter of every `RecordMetrics` in `env`, from the outside in."""
    return [layer.adapter for layer in layers(env) if isinstance(layer, RecordMetrics)]


def adapter_around(env: Any, options: Options) -> Adapter:
    """An adapter of `env`, in the autoreset mode that a `RecordMetrics` of it was told."""
    unwrapped = getattr(env, "unwrapped", None)
    told = (
        each.options.autoreset for each in adapters_within(env) if each.env.unwrapped is unwrapped
    )
    autoreset = options.autoreset or next(filter(None, told), None)
    return adapter_for(env, dataclasses.replace(options, autoreset=autoreset))


def connected_adapter(env: Any, options: Options, observers: Observers) -> Adapter:
    """An adapter that shows the steps of `env` to `observers`."""
    if any(inner.feed.observers.has_any_of(observers.members) for inner in adapters_within(env)):
        raise ValueError(
            "env already records these metrics, so each step would count twice; "
            "give them to RecordMetrics or to Driver, not to both."
        )
    adapter = adapter_around(env, options)
    adapter.connect(observers)
    return adapter
