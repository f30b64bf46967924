"""What the built-in callbacks need of the list in which they stand."""

import itertools
from collections.abc import Iterable
from typing import Any

from tfmetrics.callbacks.base import Callback
from tfmetrics.callbacks.best_reward import BestRewardCallback
from tfmetrics.callbacks.checkpoints.callback import CheckpointCallback
from tfmetrics.callbacks.evaluation import EvaluationCallback
from tfmetrics.callbacks.guards import EarlyStoppingCallback
from tfmetrics.callbacks.progress import ProgressCallback
from tfmetrics.callbacks.recording import LossCallback, TimeCallback
from tfmetrics.callbacks.reporting import ReportCallback

# Each acts on what those of the rows above it have given.
_STAGES = (
    (LossCallback, TimeCallback, BestRewardCallback),
    (EvaluationCallback,),
    (ReportCallback,),
    (EarlyStoppingCallback, ProgressCallback),
)


def checked(callbacks: Any) -> tuple[Callback, ...]:
    """`callbacks` as a tuple, or a ValueError if they would act on wrong numbers."""
    listed = tuple(callbacks) if isinstance(callbacks, Iterable) else None
    if listed is None or not all(isinstance(callback, Callback) for callback in listed):
        raise ValueError(f"callbacks must be a list of tfmetrics.Callback, but is {callbacks!r}.")
    if len(set(map(id, listed))) < len(listed):
        raise ValueError("callbacks holds the same callback twice.")
    for earlier, later in itertools.combinations(listed, 2):
        _check_order(earlier, later)
        _check_modes(earlier, later)
    return listed


def _check_order(earlier: Callback, later: Callback) -> None:
    first, second = type(earlier).__name__, type(later).__name__
    if isinstance(earlier, CheckpointCallback):
        raise ValueError(f"callbacks must end with {first}, or it would not save {second}.")
    for sources, users in itertools.combinations(_STAGES, 2):
        if isinstance(earlier, users) and isinstance(later, sources):
            raise ValueError(f"In callbacks, {second} must come before {first}.")


def _check_modes(source: Callback, follower: Callback) -> None:
    if isinstance(source, BestRewardCallback) and isinstance(
        follower, EarlyStoppingCallback | CheckpointCallback
    ):
        given, followed = source.objective, follower.objective
        if followed and followed.key == given.key and followed.mode != given.mode:
            raise ValueError(
                f"{given.key} is a {given.mode}, so give {type(follower).__name__} "
                f'mode="{given.mode}" too, or it would take the worst for the best.'
            )
