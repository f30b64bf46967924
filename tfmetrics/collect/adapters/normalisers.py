"""Keeping an evaluation out of the running statistics of an environment's normalisers."""

import contextlib
import copy
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from tfmetrics.collect.adapters.stack import WorkerProcesses, layers
from tfmetrics.core.nests import on_host

# Where Gymnasium and Stable-Baselines3 keep them, and the wrapper that shows it in a worker.
_STATISTICS = {"obs_rms": "NormalizeObservation", "return_rms": "NormalizeReward", "ret_rms": ""}


@contextlib.contextmanager
def normalisers_kept(env: Any) -> Iterator[None]:
    """Inside, the normalisers in `env` work on copies, which stand still if they are trained."""
    workers = WorkerProcesses.of(env)
    with contextlib.ExitStack() as afterwards:
        for name, wrapper in _STATISTICS.items():
            for layer in layers(env):
                if (own := getattr(layer, "__dict__", {}).get(name)) is not None:
                    afterwards.callback(setattr, layer, name, own)
                    setattr(layer, name, _stand_in(getattr(layer, "num_envs", 1), own))
            if workers is not None and workers.all_have(wrapper, name):
                theirs = workers.get(name)
                workers.set(name, list(map(functools.partial(_stand_in, 1), theirs)))
                afterwards.callback(workers.set, name, theirs)
        yield


def _stand_in(num_envs: int, statistics: Any) -> Any:
    if isinstance(statistics, dict):
        return {key: _stand_in(num_envs, each) for key, each in statistics.items()}
    stand_in = copy.deepcopy(statistics)
    count = getattr(statistics, "count", 0)  # A script's own class may have none.
    if np.all(on_host(count) >= num_envs + 1):  # It has seen more than one reset.
        stand_in.update = id  # That does nothing, and a worker needs no import to load it.
    return stand_in
