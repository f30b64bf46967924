"""The members of a set that have code of their own for trajectories."""

import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import tensorflow as tf

from tfmetrics.core.transitions import Axes, Transitions
from tfmetrics.engine.stream import Stream
from tfmetrics.trajectory import StepType, TrajectoryLike

UserUpdate = Callable[[TrajectoryLike, Axes], Any]
_T = TypeVar("_T")


class UserUpdates:
    """Calls users' code during an update, and keeps it from reading the half-updated metrics."""

    def __init__(self, calls: Sequence[UserUpdate]) -> None:
        self.calls = calls
        self._last_stream: int | None = None
        self._threads_within: set[int] = set()

    def update(
        self, trajectory: TrajectoryLike, axes: Axes, stream: Stream, transitions: Transitions
    ) -> None:
        is_other = self._last_stream not in (None, id(stream)) and tf.executing_eagerly()
        if (
            is_other
            and stream.rows
            and StepType.MID in transitions.step_type[: transitions.num_envs]
        ):
            raise ValueError(
                "Two recorders take turns within an episode, and the set has a metric class of "
                "your own or of another library, whose episodes would mix. Declare that metric "
                "with EpisodeMetric or StepMetric, or give each recorder one of its own."
            )
        self.without_reads(lambda: [call(trajectory, axes) for call in self.calls])
        self._last_stream = id(stream)

    def without_reads(self, function: Callable[[], _T]) -> _T:
        thread = threading.get_ident()
        try:
            self._threads_within.add(thread)
            return function()
        finally:
            self._threads_within.discard(thread)

    def check_may_read(self) -> None:
        if self._threads_within and threading.get_ident() in self._threads_within:
            raise ValueError(
                "A metric reads a member of its own set during an update. The value would depend "
                "on how the steps are split into rollouts. Read the member in result() instead."
            )
