"""The scores that become 0 and 1, so that tasks of different scales can be pooled."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tfmetrics_logs.compare import atari
from tfmetrics_logs.read.series import find_key

Bounds = tuple[float, float] | Mapping[str, tuple[float, float]] | str


def by_task(bounds: Bounds | None, tasks: Sequence[str], mode: str) -> list[tuple[float, float]]:
    """Returns each task's `(low, high)`. Without bounds these leave the scores as they are."""
    if bounds is None:
        return [(0, 1)] * len(tasks)
    if isinstance(bounds, str):
        bounds = _of_atari(tasks)
    pairs = bounds if isinstance(bounds, Mapping) else dict.fromkeys(tasks, bounds)
    found: list[Any] = [
        pairs.get(find_key(task, list(map(str, pairs))) or task, ()) for task in tasks
    ]
    for task, pair in zip(tasks, found, strict=True):
        if len(pair) != 2 or not np.isfinite(pair).all() or pair[0] == pair[1]:
            raise ValueError(f"bounds needs two different numbers for task {task!r}, got {pair}.")
        if mode == "min" and pair[0] > pair[1]:
            raise ValueError(f"The bounds {pair} already make lower better. Leave out mode.")
    return found


def normalize(
    scores: Sequence[np.ndarray], pairs: Sequence[tuple[float, float]]
) -> list[np.ndarray]:
    """Maps each task's scores, of any shape, so that its low becomes 0 and its high 1."""
    return [(task - low) / (high - low) for task, (low, high) in zip(scores, pairs, strict=True)]


def _of_atari(tasks: Sequence[str]) -> dict[str, tuple[float, float]]:
    pairs = {task: atari.RANDOM_AND_HUMAN[game] for task in tasks if (game := atari.game(task))}
    if unknown := [task for task in tasks if task not in pairs]:
        raise ValueError(
            f"The atari bounds know no game {', '.join(map(repr, unknown))}. Write {{task}} where "
            f"the path names the game. The games are: {', '.join(atari.RANDOM_AND_HUMAN)}."
        )
    return pairs
