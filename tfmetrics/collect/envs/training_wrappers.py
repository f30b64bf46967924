"""Which wrappers change rewards or episode ends for training. Any other is part of the task."""

import io
import pickle
import re
import types
from collections.abc import Callable
from typing import Any

import cloudpickle
import gymnasium as gym
import numpy as np

# By the names of their classes, since training scripts have copies of their own.
CHANGE_REWARDS = frozenset(
    {
        "ClipReward",
        "ClipRewardEnv",
        "ClipRewardParallelV1",
        "ClipRewardV1",
        "NormalizeReward",
        "NormalizeRewardsExponential",
        "VecNormalize",
    }
)
END_AT_LIVES = frozenset({"EpisodicLife", "EpisodicLifeEnv"})
KEEP_TOTALS = frozenset({"Monitor", "RecordEpisodeStatistics"})

# A name like theirs may mean anything, so it is a reason to ask, and never one to undo.
_CHANGE = r"Clip(s|ped|ping|per)?|Sign(ed)?|Normali[sz][a-z]+"
LIKE_REWARDS = re.compile(rf"({_CHANGE}|^Norm)(Vec)?Reward|Rewards?({_CHANGE}|Norm)(?![a-z])")
LIKE_LIVES = re.compile("EpisodicLife")


def class_names(wrapper: object) -> set[str]:
    """The names of its class and its bases."""
    return {kind.__name__ for kind in type(wrapper).__mro__}


def clips(wrapper: object) -> bool:
    """Whether it has a function of the reward alone which keeps 0, rises there, and levels off.

    Raises:
        pickle.PicklingError: if the function cannot be copied. It may keep statistics, which a
            trial must not change.
    """
    if _function_of(wrapper) is None:
        return False
    function = _function_of(_copy_alone(wrapper))
    assert function is not None
    shape = (wrapper.num_envs,) if isinstance(wrapper, gym.vector.VectorEnv) else ()
    try:
        with np.errstate(all="ignore"):
            lowest, low, loss, zero, gain, high, highest = (
                np.asarray(function(np.full(shape, reward)[()]), float).ravel()[0]
                for reward in (-2e9, -1e9, -1.0, 0.0, 1.0, 1e9, 2e9)
            )
    except Exception:  # It reads the environment, or knows only the task's own rewards.
        return False
    return bool(zero == 0 and loss < gain and (lowest == low or high == highest))


def _function_of(wrapper: Any) -> Callable[[np.ndarray], object] | None:
    names = class_names(wrapper)
    if names & {"aec_reward_lambda", "gym_reward_lambda"}:  # SuperSuit's `clip_reward_v0`.
        return vars(wrapper)["_change_reward_fn"]
    if "VectorRewardWrapper" in names:
        return wrapper.rewards
    return wrapper.reward if "RewardWrapper" in names else None


def _copy_alone(wrapper: object) -> object:
    """A deep copy, of closures too, with None for any other environment."""
    file, shared = io.BytesIO(), list[object]()
    own = id(wrapper), id(vars(wrapper).get("wrapper"))  # A vector wrapper may hold a single one.

    class Saver(cloudpickle.Pickler):
        def persistent_id(self, value: object) -> int | None:
            is_env = hasattr(type(value), "unwrapped") and id(value) not in own
            if not (is_env or isinstance(value, type | types.ModuleType)):
                return None
            shared.append(None if is_env else value)
            return len(shared) - 1

    class Loader(pickle.Unpickler):
        def persistent_load(self, index: int) -> object:
            return shared[index]

    try:
        Saver(file).dump(wrapper)
        return Loader(io.BytesIO(file.getvalue())).load()
    except Exception as error:  # An object may refuse in any way.
        raise pickle.PicklingError(error) from error
