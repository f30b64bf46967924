"""A wrapper that feeds metrics."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import gymnasium as gym

from tfmetrics.collect.adapters.base import Adapter, Options, is_from
from tfmetrics.collect.adapters.choice import adapter_for
from tfmetrics.collect.adapters.gymnasium import WrappableAdapter
from tfmetrics.collect.episode_feed import EpisodeWriter
from tfmetrics.collect.observers import Observers
from tfmetrics.config import configurable


@configurable
class RecordMetrics:
    """Wraps an environment, and shows every step to `metrics`.

    The result is a wrapper of the same kind, whose outputs are the environment's own.

    Args:
        env: a Gymnasium `Env` or `VectorEnv`, an EnvPool pool or a PettingZoo `ParallelEnv`.
            Reset it through this wrapper before the first step.
        metrics: a `MetricSet`, a metric, any function of a `Trajectory`, or a list of those.
            Rows are NumPy arrays of batch shape `[B]`, which is `[1]` for a single environment.
        episode_log: an `EpisodeLog`, which gets a row for every finished episode.
        reward_key: a key of `info` to take the reward from.
        terminated_key: a key of `info` to take `terminated` from. The environment's own ends
            are then only lost lives.
        autoreset: "next_step", "same_step" or "disabled"; by default, what `env` declares.
        agents: for PettingZoo, "each" makes a row of each agent, and "team" one of their sum.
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
    ) -> None:
        options = Options(reward_key, terminated_key, autoreset, agents)
        adapter = connected_adapter(env, options, Observers(metrics, episode_log))
        assert isinstance(adapter, WrappableAdapter)
        self.adapter = adapter
        if isinstance(self, gym.utils.RecordConstructorArgs):
            # An environment made from the spec measures at the same place, for no metric.
            named = dataclasses.replace(options, autoreset=autoreset and adapter.autoreset)
            gym.utils.RecordConstructorArgs.__init__(self, **dataclasses.asdict(named))
        super().__init__(env)  # type: ignore[call-arg]

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        """Resets the environment. Episodes that this cuts off are dropped."""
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
        self.adapter.sink.observers.flush()
        self.env.close(**kwargs)


class _RecordSingle(RecordMetrics, gym.Wrapper, gym.utils.RecordConstructorArgs):
    pass


_RecordSingle.__name__ = RecordMetrics.__name__  # A spec's entry point is made of it.


class _RecordVector(RecordMetrics, gym.vector.VectorWrapper):
    def __del__(self) -> None:
        """Before Gymnasium 1.3, this would close an environment that others may still use."""


@functools.cache
def _record_parallel() -> type[RecordMetrics]:
    from pettingzoo.utils import BaseParallelWrapper

    class RecordParallel(RecordMetrics, BaseParallelWrapper):
        def reset(self, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
            return super().reset(seed=seed, options=options)

    return RecordParallel


def _wrapper_for(env: Any) -> type[RecordMetrics]:
    if isinstance(env, gym.vector.VectorEnv):
        return _RecordVector
    if isinstance(env, gym.Env):
        return _RecordSingle
    if is_from(env, "pettingzoo"):
        return _record_parallel()
    raise ValueError(
        f"env must be an environment of Gymnasium, EnvPool or PettingZoo, but is {env!r}. Driver "
        "also takes those of dm_env and TF-Agents, and a Recorder the rewards and flags of any."
    )


def inside(env: Any) -> list[Any]:
    """The environments that `env` directly wraps, within this process."""
    if isinstance(env, gym.vector.SyncVectorEnv):
        return list(env.envs)
    if is_from(env, "supersuit") and "vec_envs" in vars(env):
        return list(env.vec_envs)
    is_wrapper = isinstance(env, gym.Wrapper | gym.vector.VectorWrapper)
    if is_wrapper or is_from(env, "pettingzoo") or is_from(env, "supersuit"):
        return [vars(env)[name] for name in ("env", "aec_env", "par_env") if name in vars(env)][:1]
    return []


def records_in_workers(env: Any) -> bool:
    """Whether `env` has worker processes that hold a `RecordMetrics`."""
    if not isinstance(env, gym.vector.AsyncVectorEnv):
        return False
    # Asking for an attribute that a worker lacks would end it.
    return any(f"<{RecordMetrics.__name__}<" in stack for stack in env.call("__str__"))


def adapters_within(env: Any) -> Iterator[Adapter]:
    """The adapter of every `RecordMetrics` in `env`, from the outside in."""
    if isinstance(env, RecordMetrics):
        yield env.adapter
    for inner in inside(env):
        yield from adapters_within(inner)


def adapter_around(env: Any, options: Options) -> Adapter:
    """An adapter of `env`, in the autoreset mode that a `RecordMetrics` of it was told."""
    unwrapped = getattr(env, "unwrapped", None)
    told = [each.autoreset for each in adapters_within(env) if each.env.unwrapped is unwrapped]
    if options.autoreset is None and told and isinstance(env, gym.Env | gym.vector.VectorEnv):
        options = dataclasses.replace(options, autoreset=told[0])
    return adapter_for(env, options)


def connected_adapter(env: Any, options: Options, observers: Observers) -> Adapter:
    """An adapter that shows the steps of `env` to `observers`."""
    if any(inner.sink.observers.has_any_of(observers.members) for inner in adapters_within(env)):
        raise ValueError(
            "env already records these metrics, so each step would count twice; "
            "give them to RecordMetrics or to Driver, not to both."
        )
    adapter = adapter_around(env, options)
    adapter.connect(adapter.sink_for(observers))
    return adapter
