"""Getting finished episodes into an episode log soon, without a write for each."""

import time
import weakref
from collections.abc import Callable, Hashable
from typing import Any, Protocol

import numpy as np

from tfmetrics.engine import EpisodeList, Episodes, MetricGroup, builtins_in, step_counter_in


class EpisodeWriter(Protocol):
    """An `EpisodeLog`, whose package this one may not import."""

    @property
    def __episodes__(self) -> Any: ...


class EpisodeFeed:
    """Writes the episodes that `group` lists to `log`, at steps that follow the group's progress.

    Its columns are the group in the first `GroupedMetric`, and the info keys' last values.

    Args:
        owner: keeps the log open. When it is gone or the program ends, the rest is written.

    Attributes:
        episodes: the list to give to the group, or to one of its streams.
    """

    def __init__(
        self,
        log: Any,
        metrics: Any,
        group: MetricGroup,
        owner: object,
        writes_a_second: int = 20,
        under_xla: bool = False,
    ) -> None:
        # The log keeps its feed. A cycle would keep its file locked once it is dropped.
        self._log, self._group = weakref.proxy(_checked(log)), group
        builtins, self._counter = builtins_in(metrics), step_counter_in(metrics)
        self._groups = [builtin.group for builtin in builtins]
        grouped = (each.state.spec.signal for each in builtins if each.state.spec.signal.groups)
        self.episodes = EpisodeList(
            log.info, next(grouped, None), group.audit.rule, self._update, group.seeds, under_xla
        )
        self._unwritten: list[Episodes] = []
        self._offset, self._restore = 0, object()  # The log's step less the group's, since then.
        self._is_followed = False  # Whether the offset is known to hold.
        self._next_write, self._seconds_a_write = -np.inf, 1 / writes_a_second
        weakref.finalize(owner, lambda log: self.flush(), log)

    def count(self) -> int:
        """This worker's share of the counter."""
        return (
            0 if self._counter is None else self._counter.local_count() // (self._group.seeds or 1)
        )

    def steps(self) -> int:
        return self._group.counts()[0] // (self._group.seeds or 1)

    def last_restore(self) -> Hashable:
        group = self._counter and self._counter.group
        return (id(group), group.restores) if group and group.restores else None

    def has_lost_count(self) -> bool:
        # A checkpoint has the sum of all workers' steps, and not each one's share.
        is_exact = self._counter is not None and not self._counter.replicas.span_workers
        return not is_exact and any(group.restores for group in self._groups)

    def go_on_from(self, step: int, or_later: bool) -> None:
        steps, restore = self.steps(), self.last_restore()
        if or_later and self._counter is not None:  # Others may have fed the counter meanwhile.
            step = max(step, steps + self._offset if restore == self._restore else self.count())
        self._offset, self._restore, self._is_followed = step - steps, restore, True

    def flush(self) -> int:
        """Writes the episodes, and returns the step. If that raises, they are kept for later."""
        with self._group.holding():
            self._is_followed = False
            self._unwritten += filter(None, [self._group.take_episodes(self.episodes)])
            while self._unwritten:
                steps, *others, columns = self._unwritten[0]
                self._log.write_episodes(steps + self._offset, *others, columns=columns)
                del self._unwritten[0]
            return self.steps() + self._offset

    def _update(self, update: Callable[[], Any]) -> Any:
        if not self._is_followed or self._restore != self.last_restore():
            self._log.__episodes__.take_feed(self)  # The log must learn where these steps begin.
        outcome = update()
        if (self.episodes or self._unwritten) and (now := time.monotonic()) >= self._next_write:
            self.flush()
            # Up to a second's worth of writes that were not needed can be made at once.
            self._next_write = max(self._next_write, now - 1) + self._seconds_a_write
        return outcome


class EvaluationLog:
    """Wraps `log` during one evaluation, whose own step count says nothing about the run's.

    Every row gets `step`. Without one, the rows' steps go on from the log's last.
    """

    def __init__(self, log: Any, step: int | None) -> None:
        self._log, self._step = _checked(log), step
        self._start: int | None = None
        self.info = log.info

    @property
    def __episodes__(self) -> "EvaluationLog":
        return self

    def take_feed(self, feed: EpisodeFeed) -> None:
        if self._start is None:
            self._start = self._log.__episodes__.last_step() - feed.steps()
        feed.go_on_from(feed.steps(), or_later=False)

    def write_episodes(self, steps: np.ndarray, *parts: np.ndarray, **columns: Any) -> None:
        steps = steps + self._start if self._step is None else np.full_like(steps, self._step)
        self._log.write_episodes(steps, *parts, **columns)


def _checked(log: Any) -> Any:
    if not hasattr(log, "__episodes__"):
        raise ValueError(f"episode_log must be an EpisodeLog, but is {log!r}.")
    return log
