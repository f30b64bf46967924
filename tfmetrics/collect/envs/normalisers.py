"""The running statistics of an environment's normalisers: reading, setting and freezing them."""

import contextlib
import copy
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.wrappers.utils import RunningMeanStd

from tfmetrics.collect.envs.inspection import WorkerProcesses, layers
from tfmetrics.collect.envs.policies import Policy, reset_method
from tfmetrics.core.arrays import Array
from tfmetrics.core.nests import on_host

# Where Gymnasium and Stable-Baselines3 keep them.
_OF_OBSERVATIONS = "obs_rms"
_NAMES = _OF_OBSERVATIONS, "return_rms", "ret_rms"
_GYMNASIUMS = gym.wrappers.NormalizeObservation, gym.wrappers.vector.NormalizeObservation

# Stable-Baselines3 has a dict of them for a dict of observations.
_Statistics = RunningMeanStd | dict[str, RunningMeanStd]


class _Normaliser(NamedTuple):
    """A normaliser in this process, or one in each worker, whose statistics are then copies."""

    name: str
    statistics: Sequence[_Statistics]
    put: Callable[[Sequence[_Statistics]], None]
    num_envs: int


def statistics_in(env: object) -> list[dict[str, object]]:
    """The attributes of every normaliser's statistics, from the outside in."""
    return [
        {k: v for k, v in vars(each).items() if k != "update"}
        for each in _flat(_normalisers_in(env))
    ]


def set_statistics(env: object, saved: Sequence[Mapping[str, Array]]) -> None:
    """Takes back what `statistics_in` gave."""
    normalisers = _normalisers_in(env)
    own = _flat(normalisers)
    ours, theirs = _shapes(map(vars, own)), _shapes(saved)
    if ours != theirs:
        raise ValueError(
            f"The environment's normalisers have the shapes {ours}, but the saved ones have "
            f"{theirs}"
        )
    for statistics, attributes in zip(own, saved, strict=True):
        vars(statistics).update(attributes)
    for normaliser in normalisers:
        normaliser.put(normaliser.statistics)


def freeze_with(env: object, saved: Sequence[Mapping[str, Array]]) -> None:
    """Gives `env` for good what `statistics_in` gave, perhaps for a vector of another size."""
    normalisers = _normalisers_in(env)
    own = _flat(normalisers)
    ours, theirs = _shapes(map(vars, own)), _shapes(saved)
    # Those of rewards, which have no shape, do not change what a policy sees.
    if set(filter(None, ours)) != set(filter(None, theirs)) or (own and not saved):
        raise ValueError(
            f"env has normalisers of the shapes {ours}, but the run has saved {theirs}. Give env "
            "the wrappers of the training environment."
        )
    for index, (statistics, shape) in enumerate(zip(own, ours, strict=True)):
        alike = [each for each, other in zip(saved, theirs, strict=True) if other == shape]
        first, *others = [saved[index]] if ours == theirs else alike or [{}]
        vars(statistics).update(copy.deepcopy(first))
        for other in others:
            statistics.update_from_moments(other["mean"], other["var"], other["count"])
        _freeze(statistics)
    for normaliser in normalisers:
        normaliser.put(normaliser.statistics)


@contextlib.contextmanager
def frozen_normalisers(env: object, like: object = None) -> Iterator[None]:
    """Inside, the normalisers in `env` work on copies, which are frozen if they are trained.

    Those of observations have the statistics of the environment `like`, if there is one.
    """
    lent = None if like is None else _observation_statistics(like)
    with contextlib.ExitStack() as afterwards:
        for name, statistics, put, num_envs in _normalisers_in(env):
            given = lent if name == _OF_OBSERVATIONS else None
            put([given or _stand_in(num_envs, each) for each in statistics])
            afterwards.callback(put, statistics)
        yield


def normalises_observations(env: object) -> bool:
    return any(each.name == _OF_OBSERVATIONS for each in _normalisers_in(env))


def check_normalises_alike(env: object, like: object) -> None:
    """Raises unless the statistics of the observations in `like` fit the normaliser in `env`."""
    ours, theirs = (
        [np.shape(part.mean) for part in _parts(_observation_statistics(each))]
        for each in (env, like)
    )
    if ours != theirs:
        raise ValueError(
            f"The evaluation environment normalises observations of the shape {ours}, but the "
            f"training environment those of the shape {theirs}. Give both the same wrappers."
        )


class NormalisingPolicy:
    """Gives `policy` observations as the normaliser in the environment `like` now would."""

    def __init__(self, policy: Policy, like: object) -> None:
        wrapper = next(filter(_changes_observations, layers(like)), None)
        if not isinstance(wrapper, _GYMNASIUMS):
            raise ValueError(
                "The training environment normalises observations, but the evaluation environment "
                "does not. Give it the same wrappers; it will use the statistics from training."
            )
        (statistics,) = _parts(_observation_statistics(like))
        self._mean, self._scale = statistics.mean, np.sqrt(statistics.var + wrapper.epsilon)
        self._policy, self.reset = policy, reset_method(policy)

    def __call__(self, observation: np.ndarray) -> object:
        return self._policy(((observation - self._mean) / self._scale).astype(np.float32))


def _changes_observations(layer: object) -> bool:
    kinds = gym.ObservationWrapper, gym.vector.VectorObservationWrapper
    return isinstance(layer, kinds) or "Observation" in type(layer).__name__


def _normalisers_in(env: object) -> list[_Normaliser]:
    found = [
        _Normaliser(
            name, [own], functools.partial(_put, layer, name), getattr(layer, "num_envs", 1)
        )
        for layer in layers(env)
        for name, own in getattr(layer, "__dict__", {}).items()
        if isinstance(own, RunningMeanStd) or (name in _NAMES and own is not None)
    ]
    if (workers := WorkerProcesses.of(env)) is not None:
        found += [
            _Normaliser(name, workers.get(name), functools.partial(workers.set, name), 1)
            for name in _NAMES
            if workers.all_have(name)
        ]
    return found


def _shapes(statistics: Iterable[Mapping[str, Array]]) -> list[tuple[int, ...]]:
    return [np.shape(each.get("mean", 0)) for each in statistics]


def _put(layer: object, name: str, statistics: Sequence[_Statistics]) -> None:
    setattr(layer, name, statistics[0])


def _flat(normalisers: Sequence[_Normaliser]) -> list[RunningMeanStd]:
    return [part for each in normalisers for own in each.statistics for part in _parts(own)]


def _parts(statistics: _Statistics) -> list[RunningMeanStd]:
    return list(statistics.values()) if isinstance(statistics, dict) else [statistics]


def _observation_statistics(env: object) -> _Statistics:
    """A frozen copy, over all the members of a vector if each has a normaliser of its own."""
    normalisers = (each for each in _normalisers_in(env) if each.name == _OF_OBSERVATIONS)
    first, *others = (statistics for each in normalisers for statistics in each.statistics)
    pooled = copy.deepcopy(first)
    for other in others:
        for part, more in zip(_parts(pooled), _parts(other), strict=True):
            part.update_from_moments(more.mean, more.var, more.count)
    for part in _parts(pooled):
        _freeze(part)
    return pooled


def _stand_in(num_envs: int, statistics: _Statistics) -> _Statistics:
    stand_in = copy.deepcopy(statistics)
    for part in _parts(stand_in):
        count = getattr(part, "count", 0)  # A script's own class may have none.
        if np.all(on_host(count) >= num_envs + 1):  # It has seen more than one reset.
            _freeze(part)
    return stand_in


def _freeze(statistics: object) -> None:
    """Makes `update(batch)` do nothing. It is a built-in, so a worker can unpickle it as it is."""
    vars(statistics)["update"] = id
