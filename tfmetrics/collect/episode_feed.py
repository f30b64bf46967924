"""Getting finished episodes into an episode log soon, without a write for each."""

import functools
import time
import weakref
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from tfmetrics.metrics.tap import EpisodeTap
from tfmetrics.trajectory import StepType, Trajectory

_WRITES_A_SECOND = 20
_LAST = int(StepType.LAST)


class EpisodeWriter(Protocol):
    def write_episodes(
        self, steps: np.ndarray, environments: np.ndarray, returns: np.ndarray, lengths: np.ndarray
    ) -> None: ...


class EpisodeFeed:
    """Writes the episodes of the rows that `metrics` get to `log`, at the steps that they count.

    Attributes:
        info_keys: those that it reads.
        flush: writes the episodes that it holds back.
    """

    def __init__(self, log: Any, metrics: Sequence[Any]) -> None:
        if not hasattr(log, "write_episodes"):
            raise ValueError(f"episode_log must be an EpisodeLog, but is {log!r}.")
        self._log = log
        # A user's own writer takes four arrays, and follows nothing.
        self._can_follow = self._is_yet_to_follow = hasattr(log, "follow")
        if self._can_follow:
            # The log will keep the tap. A cycle would keep its file locked once it is dropped.
            write = functools.partial(_write_with_columns, weakref.ref(log))
            self._tap = EpisodeTap(metrics, log.info, write)
        else:
            self._tap = EpisodeTap(metrics, (), lambda *parts: log.write_episodes(*parts[:4]))
        self.info_keys, self.flush = self._tap.info_keys, self._tap.flush
        self._has_episodes = False
        self._next_write = -np.inf
        weakref.finalize(self, _flush_into, self._tap, log)  # It also runs at exit.

    def before_rows(self, rows: Trajectory) -> None:
        """Call this before the metrics get `rows`: the log must learn where feeding began."""
        if not isinstance(rows.step_type, np.ndarray):
            raise ValueError(
                "A graph or a replica cannot write to episode_log. Return the rewards and flags "
                "from the tf.function, and give them to Recorder.rollout outside it."
            )
        if self._is_yet_to_follow:
            get_step = functools.partial(getattr, self._tap, "step")
            set_step = functools.partial(setattr, self._tap, "step")
            self._log.follow(get_step, set_step, self.flush)
            self._is_yet_to_follow = False
            self._tap.accept_restores()  # Following has seen to them.
        elif self._can_follow and self._tap.has_jumped:
            self._log.resume(self._tap.step)

    def after_rows(self, rows: Trajectory) -> None:
        """Call this with a `[B]` step or a `[T, B]` rollout, once the metrics have got it."""
        (self._tap if rows.step_type.ndim == 1 else self._tap.update_rollout)(rows)
        # Looking for the byte is far quicker than NumPy's comparison.
        self._has_episodes = self._has_episodes or _LAST in rows.next_step_type.tobytes()
        if self._has_episodes and (now := time.monotonic()) >= self._next_write:
            self._has_episodes = False
            self.flush()
            # Up to a second's worth of writes that were not needed can be made at once.
            self._next_write = max(self._next_write, now - 1) + 1 / _WRITES_A_SECOND


def _write_with_columns(reference: "weakref.ref[Any]", *parts: Any) -> None:
    if (log := reference()) is not None:
        log.write_episodes(*parts[:4], columns=parts[4])


def _flush_into(tap: EpisodeTap, log: Any) -> None:
    """`log` is an argument only to keep it alive until now."""
    tap.flush()
