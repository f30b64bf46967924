"""A recorder's episodes in progress, and which of them the metrics must not count."""

import contextlib
from collections.abc import Iterator
from typing import TypedDict

import numpy as np
from absl import logging

from tfmetrics.collect.info import StepInfo
from tfmetrics.collect.observers import Observers
from tfmetrics.collect.step_types import StepTypes
from tfmetrics.engine import SavedStream
from tfmetrics.runtime.tracing import declare_state
from tfmetrics.trajectory import StepType, Trajectory

_LEFT_OUT = (
    "Episodes were in progress at the checkpoint. Each environment's current episode is left out "
    "of the metrics, unless the Recorder's reset() is called first. If the environments are "
    "restored, put the Recorder beside them in the Run's save, and the episodes go on."
)


class SavedEpisodes(TypedDict, total=False):
    """The unfinished episodes in a checkpoint. It is empty under a distribution strategy."""

    places: np.ndarray | None  # The step types.
    unseen: np.ndarray | None
    streams: list[SavedStream]


class OpenEpisodes:
    """Shows steps to `observers`, and keeps track of the episodes that they have not seen whole.

    Attributes:
        types: the step type of each environment. Its batch is empty until `begin`.
        restored: the step types that a checkpoint has given: a scalar for all, or `[B]`.
        unseen: `[B]` booleans for the episodes whose next end is hidden, or None for none.
        is_muted: whether steps are kept from the observers, as during an evaluation.
        num_muted: how many steps have been kept from them.
    """

    def __init__(self, observers: Observers, mode: str) -> None:
        self._observers, self._mode = observers, mode
        self.types = StepTypes(0, mode, None)
        self.restored: np.ndarray | None = None
        self.is_muted = False
        self.num_muted = 0
        self.unseen: np.ndarray | None = None
        self._restores: int | None = None  # How many the metrics had had at the last step.
        self._has_logged = False

    def begin(self, num_envs: int, num_agents: int | None) -> None:
        """Sets the batch size. It is set again if the first flags have axes for agents."""
        if self.types.variables:  # This trace may hold a reset of the old ones.
            declare_state()
        self.types = StepTypes(num_envs, self._mode, num_agents)
        if not self._observers.reads.has_metric:
            self.types.trust_mode()
        if self.restored is not None:
            self._move_to(self.restored)

    @property
    def was_restored(self) -> bool:
        """Whether a checkpoint has been restored into the metrics since the last step."""
        return self._restores not in (None, self._count_restores())

    def get_state(self) -> SavedEpisodes:
        """The totals and step types of unfinished episodes, to be saved with the environments."""
        streams = self._observers.streams
        if any(group.replicas.strategy for group, _ in streams):
            return {}
        places = self.types.current if self.types.num_envs else self.restored
        return {"places": places, "unseen": self.unseen, "streams": [s.copy() for _, s in streams]}

    def set_state(self, saved: SavedEpisodes) -> None:
        """Continues the saved episodes, although the metrics are restored."""
        if saved:
            self.unseen, self._restores = saved["unseen"], None
            for (group, stream), own in zip(self._observers.streams, saved["streams"], strict=True):
                group.load_stream(stream, own)
            self._move_to(np.array(StepType.FIRST) if saved["places"] is None else saved["places"])

    def follow_restores(self) -> None:
        """For unseen environments, which a checkpoint may put in the middle of episodes."""
        for group, stream in self._observers.streams:
            group.streams.on_unknown_starts(stream, self._doubt_starts)

    @contextlib.contextmanager
    def muted(self) -> Iterator[None]:
        """Hides steps from the observers, which then leave out the episodes under way."""
        self.is_muted, self.num_muted = True, 0
        try:
            yield
        finally:
            self.is_muted = False
            self.leave_out(self.types.under_way())

    def leave_out(self, mask: np.ndarray) -> None:
        """Hides the next end of the `[B]` environments in `mask` from the metrics.

        So the steps of their episodes count, and the episodes are dropped at the next start.
        """
        unseen = mask if self.unseen is None else mask | self.unseen
        self.unseen = unseen if unseen.any() else None

    def restart(self, mask: np.ndarray) -> None:
        """Takes note that the `[B]` environments in `mask` begin new episodes."""
        if self.unseen is not None:
            unseen, self.unseen = self.unseen, None
            self.leave_out(unseen & ~mask)

    def show(self, steps: Trajectory, info: StepInfo | None, is_rollout: bool) -> Trajectory:
        """`Observers.show` for eager code.

        If it raises before any observer has taken the steps, the caller may send them again.
        """
        if self.is_muted:
            self.num_muted += 1
            return steps
        if (restores := self._count_restores()) != self._restores:
            if self._restores is not None:
                self.leave_out(self.types.under_way(before_last_steps=True))
            self._restores = restores
        if self.unseen is not None and self.types.variables:
            self._follow_graphs()
        try:
            shown = self._observers.show(steps, info, is_rollout, self.unseen)
        except Exception:
            if not self._observers.was_taken:
                self.types.undo()
            raise
        if self.unseen is not None:
            self.restart(steps.is_last().any(axis=0) if is_rollout else steps.is_last())
        return shown

    def show_in_graph(self, steps: Trajectory, is_rollout: bool) -> Trajectory:
        """`Observers.show` for a graph or a replica. There the engine leaves episodes out."""
        self._restores = self._count_restores()
        return self._observers.show(steps, None, is_rollout, None)

    def _follow_graphs(self) -> None:
        """A graph does not say which episodes it has ended or reset, but the streams show it."""
        self.restart(~self.types.under_way(before_last_steps=True))
        if known := [each.known_episodes() for _, each in self._observers.streams if each.num_envs]:
            self.restart(np.all(known, axis=0))

    def _doubt_starts(self) -> None:
        if not self._has_logged:  # Each metric of a set restores by itself.
            logging.info(_LEFT_OUT)
        self._has_logged = True
        self._move_to(np.array(StepType.MID))

    def _count_restores(self) -> int:
        return sum(group.restores for group in self._observers.episode_groups)

    def _move_to(self, step_types: np.ndarray) -> None:
        self.restored, shape = step_types, (self.types.num_envs,)
        fits = step_types.shape in ((), shape)
        self.types.current = np.broadcast_to(step_types if fits else StepType.MID, shape)
