"""The order in which callbacks act."""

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

# Each stage uses the results of the stages above it.
_STAGES = (
    (LossCallback, TimeCallback, BestRewardCallback),
    (EvaluationCallback,),
    (ReportCallback,),
    (ProgressCallback,),
    (EarlyStoppingCallback,),
    (CheckpointCallback,),
)
_FIRST_TO_DECIDE = _STAGES.index((EarlyStoppingCallback,))


def in_order(callbacks: Any) -> tuple[Callback, ...]:
    """Sorts by stage. A callback with none joins the latest measuring stage listed before it."""
    listed = tuple(callbacks) if isinstance(callbacks, Iterable) else None
    if listed is None or not all(isinstance(callback, Callback) for callback in listed):
        raise ValueError(f"callbacks must be a list of tfmetrics.Callback, but is {callbacks!r}.")
    if len(set(map(id, listed))) < len(listed):
        raise ValueError("callbacks holds the same callback twice. List it once.")
    if sum(isinstance(callback, CheckpointCallback) for callback in listed) > 1:
        raise ValueError("callbacks holds two CheckpointCallbacks; give one all the trackables.")
    stages, reached = {}, 0
    for callback in listed:
        stage = next((i for i, kinds in enumerate(_STAGES) if isinstance(callback, kinds)), reached)
        stages[id(callback)] = stage
        reached = max(reached, stage) if stage < _FIRST_TO_DECIDE else reached
    return tuple(sorted(listed, key=lambda callback: stages[id(callback)]))


def acts_on_scores(callback: Callback) -> bool:
    """Whether it is a built-in callback that acts on `scores` even without an iteration."""
    return isinstance(callback, ReportCallback | EarlyStoppingCallback | CheckpointCallback)
