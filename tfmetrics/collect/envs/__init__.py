"""An adapter for each kind of environment. None imports the package that it adapts."""

import gymnasium as gym

from tfmetrics.collect.envs.base import Adapter
from tfmetrics.collect.envs.gymnasium import SingleAdapter, VectorAdapter
from tfmetrics.collect.envs.inspection import is_from, is_vec_env
from tfmetrics.collect.envs.pettingzoo import ParallelAdapter, TurnsAdapter
from tfmetrics.collect.envs.time_steps import DmEnvAdapter, TfAgentsAdapter
from tfmetrics.collect.envs.vectors import (
    AleAdapter,
    EnvPoolAdapter,
    SuperSuitAdapter,
    VecEnvAdapter,
)

_VECTOR_ADAPTERS = {"ale_py": AleAdapter, "envpool": EnvPoolAdapter, "supersuit": SuperSuitAdapter}


def adapter_class(env: object) -> type[Adapter]:
    """The kind of adapter that `env` needs."""
    if is_from(env, "pettingzoo"):
        return TurnsAdapter if hasattr(env, "agent_iter") else ParallelAdapter
    if isinstance(env, gym.vector.VectorEnv):
        kinds = [kind for name, kind in _VECTOR_ADAPTERS.items() if is_from(env.unwrapped, name)]
        return kinds[0] if kinds else VectorAdapter
    if is_from(env, "envpool"):
        raise ValueError(
            "env must be a pool from envpool.make_gymnasium, of EnvPool 1.2 or later, but is a "
            f"{type(env).__name__}."
        )
    if isinstance(env, gym.Env):
        return SingleAdapter
    if is_vec_env(env):
        return VecEnvAdapter
    if is_from(env, "tf_agents") and hasattr(env, "batched"):
        return TfAgentsAdapter
    if is_from(env, "dm_env"):
        return DmEnvAdapter
    raise ValueError(
        "env must be an environment of Gymnasium, EnvPool, Stable-Baselines3, PettingZoo, dm_env "
        f"or TF-Agents, but is {env!r}. For any other, pass the rewards and done flags to a "
        "Recorder."
    )
