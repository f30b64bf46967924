"""The record that every hook gets."""

import time
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from tfmetrics.report.arguments import as_floats, as_index


class Position(NamedTuple):
    """How far a run has come, in each unit of a schedule."""

    steps: int
    episodes: int
    seconds: float


class RunState:
    """Where a run stands. The counts go on across restarts.

    Attributes:
        step: the environment steps so far.
        episodes: the episodes finished so far.
        iterations: the iterations ended so far.
        seconds: how long the run had been going when the last of them ended.
        values: that iteration's losses and rewards by key, as float64 arrays of any shape.
        scores: the numbers measured since it ended, by key. A callback may add its own.
        stop_reason: why the run is to stop, or None.
    """

    def __init__(self) -> None:
        self.values: dict[str, np.ndarray] = {}
        self.scores: dict[str, float] = {}
        self.stop_reason: str | None = None
        self._move_to(step=0, episodes=0, iterations=0, seconds=0.0)

    def advance(self, steps: Any, episodes: Any, *, loss: Any = None, reward: Any = None) -> None:
        """Ends an iteration that took `steps` steps and finished `episodes` episodes.

        `loss` and `reward` are each a number, an array or an eager tensor, or a dict, list or tuple
        of those. Several get keys such as "loss/critic" and "loss/0".
        """
        steps, episodes = as_index(steps, "steps"), as_index(episodes, "episodes")
        self.values = dict([*_flatten("loss", loss), *_flatten("reward", reward)])
        self.scores = {}
        self._previous = self._position()
        self.step += steps
        self.episodes += episodes
        self.iterations += 1
        self.seconds = self._clock()

    def request_stop(self, reason: str) -> None:
        """Asks that no further iteration begin. The first reason stands."""
        if not isinstance(reason, str) or not reason:
            raise ValueError(f"reason must be a text that says why, but is {reason!r}.")
        self.stop_reason = self.stop_reason or reason

    def _clock(self) -> float:
        return time.monotonic() - self._start_time

    def _position(self) -> Position:
        return Position(self.step, self.episodes, self.seconds)

    def _counts(self) -> dict[str, Any]:
        """The arguments with which `_move_to` comes back here."""
        return {name: getattr(self, name) for name in ("step", "episodes", "iterations", "seconds")}

    def _move_to(self, step: int, episodes: int, iterations: int, seconds: float) -> None:
        self.step = step
        self.episodes = episodes
        self.iterations = iterations
        self.seconds = seconds
        self._previous = self._position()
        self._start_time = time.monotonic() - seconds


def _flatten(key: str, value: Any) -> Iterator[tuple[str, np.ndarray]]:
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, Mapping | list | tuple):
        for name, part in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _flatten(f"{key}/{name}", part)
    elif value is not None:
        yield key, as_floats(value, key)
