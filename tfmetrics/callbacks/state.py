"""The record that every hook gets."""

import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfmetrics.report.arguments import as_floats, as_index


class Counts(NamedTuple):
    """How far a run has come. `RunState` has the meanings."""

    step: int = 0
    episodes: int = 0
    iterations: int = 0
    seconds: float = 0.0


class RunState:
    """Where a run stands. The counts go on across restarts.

    Attributes:
        step: the environment steps so far.
        episodes: the episodes finished so far.
        iterations: the iterations ended so far.
        seconds: how long the run had been going when the last of them ended.
        previous: those four counts, as they were before that iteration.
        values: that iteration's losses and rewards by key, as float64 arrays of any shape.
        scores: the numbers measured since it ended, by key. A callback may add its own.
        is_fair: for those of training metrics, whether every environment has finished an episode
            since the start or the restore; None if that is unknown.
        num_steps: the step at which the run is to stop, or None.
        stop_reason: why the run is to stop, or None.
        callbacks: those of the manager, in the order in which they act.
    """

    def __init__(self) -> None:
        self.values: dict[str, np.ndarray] = {}
        self.scores: dict[str, float] = {}
        self.is_fair: dict[str, bool | None] = {}
        self.num_steps: int | None = None
        self.stop_reason: str | None = None
        self.callbacks: Sequence[Any] = ()
        self.step, self.episodes, self.iterations, self.seconds = self.previous = Counts()
        self._last_tick = time.monotonic()

    def advance(self, steps: Any, episodes: Any, *, loss: Any = None, reward: Any = None) -> None:
        """Ends an iteration that took `steps` steps and finished `episodes` episodes.

        `loss` and `reward` are each a number, an array or an eager tensor, or a dict, list or tuple
        of those. Several get keys such as "loss/critic" and "loss/0".
        """
        steps, episodes = as_index(steps, "steps"), as_index(episodes, "episodes")
        self.values = dict([*_flatten("loss", loss), *_flatten("reward", reward)])
        self.scores, self.is_fair = {}, {}
        self.previous = counts_of(self)
        self.step += steps
        self.episodes += episodes
        self.iterations += 1
        now = time.monotonic()
        self.seconds += now - self._last_tick
        self._last_tick = now

    def request_stop(self, reason: str) -> None:
        """Asks that no further iteration begin. The first reason stands."""
        if not isinstance(reason, str) or not reason:
            raise ValueError(f"reason must be a text that says why, but is {reason!r}.")
        self.stop_reason = self.stop_reason or reason


def counts_of(state: RunState) -> Counts:
    return Counts(state.step, state.episodes, state.iterations, state.seconds)


def move_to(state: RunState, counts: Counts) -> None:
    """Sets the counts, so that no schedule is due."""
    state.step, state.episodes, state.iterations, state.seconds = state.previous = counts


def _flatten(key: str, value: Any) -> Iterator[tuple[str, np.ndarray]]:
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, Mapping | list | tuple):
        for name, part in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _flatten(f"{key}/{name}", part)
    elif value is not None:
        yield key, as_floats(value, key)
