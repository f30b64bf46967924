"""Which adapter an environment needs."""

from typing import Any

import gymnasium as gym

from tfmetrics.collect.adapters.ale import AleAdapter
from tfmetrics.collect.adapters.base import Adapter, Options, is_from
from tfmetrics.collect.adapters.dm_env import DmEnvAdapter
from tfmetrics.collect.adapters.envpool import EnvPoolAdapter
from tfmetrics.collect.adapters.gymnasium import SingleAdapter
from tfmetrics.collect.adapters.pettingzoo import AgentsAdapter, TeamAdapter
from tfmetrics.collect.adapters.supersuit import SuperSuitAdapter
from tfmetrics.collect.adapters.tf_agents import TfAgentsAdapter
from tfmetrics.collect.adapters.vector import VectorAdapter

_VECTOR_ADAPTERS = {"ale_py": AleAdapter, "envpool": EnvPoolAdapter, "supersuit": SuperSuitAdapter}
_AGENT_ADAPTERS = {"each": AgentsAdapter, "team": TeamAdapter}


def adapter_for(env: Any, options: Options) -> Adapter:
    """An adapter of `env`, yet to be connected."""
    if options.agents not in list(_AGENT_ADAPTERS):
        raise ValueError(f'agents must be "each" or "team", but is {options.agents!r}.')
    if is_from(env, "pettingzoo"):
        if hasattr(env, "agent_iter"):
            raise ValueError(
                "env must have PettingZoo's parallel API; make it with parallel_env(), or convert "
                "it with pettingzoo.utils.aec_to_parallel."
            )
        return _AGENT_ADAPTERS[options.agents](env, options)
    if options.agents != "each":
        raise ValueError(f'agents="team" is for a PettingZoo environment, but env is {env!r}.')
    if isinstance(env, gym.vector.VectorEnv):
        kinds = [kind for name, kind in _VECTOR_ADAPTERS.items() if is_from(env.unwrapped, name)]
        return (kinds[0] if kinds else VectorAdapter)(env, options)
    if is_from(env, "envpool"):
        raise ValueError("env must be a pool from envpool.make_gymnasium, of EnvPool 1.2 or later.")
    if isinstance(env, gym.Env):
        return SingleAdapter(env, options)
    if is_from(env, "tf_agents") and hasattr(env, "batched"):
        return TfAgentsAdapter(env, options)
    if is_from(env, "dm_env"):
        return DmEnvAdapter(env, options)
    raise ValueError(
        f"env must be an environment of Gymnasium, EnvPool, PettingZoo, dm_env or TF-Agents, but "
        f"is {env!r}. Give the rewards and done flags of any other to a Recorder."
    )
