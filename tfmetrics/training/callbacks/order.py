"""Checks that a run's callbacks fit together, and puts them in the order in which they act."""

from collections.abc import Iterable, Sequence

from tfmetrics.training.callbacks.base import Callback, Stage
from tfmetrics.training.callbacks.state import RunState

Staged = tuple[Stage, Callback]


def in_order(callbacks: Iterable[Callback]) -> list[Staged]:
    """Sorts by stage. A callback with none joins the latest measuring stage listed before it."""
    listed = tuple(callbacks) if isinstance(callbacks, Iterable) else None
    if listed is None or not all(isinstance(callback, Callback) for callback in listed):
        raise ValueError(f"callbacks must be a list of tfmetrics.Callback, but is {callbacks!r}.")
    if len(set(map(id, listed))) < len(listed):
        raise ValueError("callbacks holds the same callback twice. List it once.")
    if sum(callback.hook_stage is Stage.SAVE for callback in listed) > 1:
        raise ValueError("callbacks holds two CheckpointCallbacks; give one all the trackables.")
    staged, reached = [], Stage.RECORD
    for callback in listed:
        stage = callback.hook_stage or reached
        staged.append((stage, callback))
        reached = max(reached, stage) if stage < Stage.DECIDE else reached
    return sorted(staged, key=lambda pair: pair[0])


def introduce(callbacks: Sequence[Callback], state: RunState) -> None:
    """Tells each objective which keys to expect. Raises at a clash of keys or of modes."""
    objectives = [(c, o) for c in callbacks if (o := c.followed_objective()) is not None]
    evaluated: set[str] = set()
    for source in callbacks:
        modes, is_evaluation = source.expected_scores(state), source.hook_stage is Stage.EVALUATE
        if is_evaluation and (twice := evaluated & modes.keys()):
            raise ValueError(f"Two evaluations give {min(twice)!r}; give one another prefix.")
        evaluated.update(modes if is_evaluation else ())
        for follower, objective in objectives:
            if (mode := modes.get(objective.key)) not in (None, objective.mode):
                raise ValueError(
                    f"{objective.key} is a {mode}, so give {type(follower).__name__} "
                    f'mode="{mode}" too, or it would take the worst for the best.'
                )
            objective.expect_among(modes, is_evaluation)
