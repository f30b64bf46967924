"""Which adapter an environment needs."""

from typing import Any

import gymnasium as gym

from tfmetrics.collect.envs.ale import AleAdapter
from tfmetrics.collect.envs.base import Adapter, Options
from tfmetrics.collect.envs.dm_env import DmEnvAdapter
from tfmetrics.collect.envs.envpool import EnvPoolAdapter
from tfmetrics.collect.envs.gymnasium import SingleAdapter
from tfmetrics.collect.envs.pettingzoo import ParallelAdapter
from tfmetrics.collect.envs.stable_baselines import VecEnvAdapter
from tfmetrics.collect.envs.stack import is_from, is_vec_env
from tfmetrics.collect.envs.supersuit import SuperSuitAdapter
from tfmetrics.collect.envs.tf_agents import TfAgentsAdapter
from tfmetrics.collect.envs.turns import TurnsAdapter
from tfmetrics.collect.envs.vector import VectorAdapter

_VECTOR_ADAPTERS = {"ale_py": AleAdapter, "envpool": EnvPoolAdapter, "supersuit": SuperSuitAdapter}


def adapter_for(env: Any, options: Options) -> Adapter:
    """An adapter of `env`, yet to be connected."""
    if options.agents not in ("each", "team"):
        raise ValueError(f'agents must be "each" or "team", but is {options.agents!r}.')
    if is_from(env, "pettingzoo"):
        return (TurnsAdapter if hasattr(env, "agent_iter") else ParallelAdapter)(env, options)
    if options.agents != "each":
        raise ValueError(f'agents="team" is for a PettingZoo environment, but env is {env!r}.')
    if isinstance(env, gym.vector.VectorEnv):
        kinds = [kind for name, kind in _VECTOR_ADAPTERS.items() if is_from(env.unwrapped, name)]
        return (kinds[0] if kinds else VectorAdapter)(env, options)
    if is_from(env, "envpool"):
        raise ValueError(
            "env must be a pool from envpool.make_gymnasium, of EnvPool 1.2 or later, but is a "
            f"{type(env).__name__}."
        )
    if isinstance(env, gym.Env):
        return SingleAdapter(env, options)
    if is_vec_env(env):
        return VecEnvAdapter(env, options)
    if is_from(env, "tf_agents") and hasattr(env, "batched"):
        return TfAgentsAdapter(env, options)
    if is_from(env, "dm_env"):
        return DmEnvAdapter(env, options)
    raise ValueError(
        "env must be an environment of Gymnasium, EnvPool, Stable-Baselines3, PettingZoo, dm_env "
        f"or TF-Agents, but is {env!r}. For any other, pass the rewards and done flags to a "
        "Recorder."
    )
