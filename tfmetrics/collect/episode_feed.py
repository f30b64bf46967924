"""Getting finished episodes into an episode log soon, without a write for each."""

import time
import weakref
from collections.abc import Callable, Hashable, Mapping
from typing import Protocol, TypeVar

import numpy as np

from tfmetrics.engine import EpisodeList, Episodes, MetricGroup, builtins_in, step_counter_in

_T = TypeVar("_T")


class _EpisodeFile(Protocol):
    def take_feed(self, feed: "EpisodeFeed") -> None: ...
    def last_step(self) -> int: ...


class EpisodeWriter(Protocol):
    """An `EpisodeLog`, whose package this one may not import."""

    info: tuple[str, ...]

    @property
    def __episodes__(self) -> _EpisodeFile: ...

    def write_episodes(
        self,
        steps: np.ndarray,
        environments: np.ndarray,
        returns: np.ndarray,
        lengths: np.ndarray,
        *,
        columns: Mapping[str, list],
    ) -> None: ...


class EpisodeFeed:
    """Writes the episodes that `group` lists to `log`.

    A row's step is the group's count of steps plus an offset, which the log sets through
    `go_on_from`. Further columns are the episode's group in the first `GroupedMetric`, and the last
    values of the log's info keys. The log's `EpisodeSource` describes the methods that it calls.

    Args:
        metrics: the observers, among which it looks for a step counter and a `GroupedMetric`.
        owner: keeps the log open. When it is gone or the program ends, the rest is written.
        under_xla: whether graphs list their episodes even when XLA compiles them.

    Attributes:
        episodes: the list to give to the group, or to one of its streams.
    """

    def __init__(
        self,
        log: EpisodeWriter,
        metrics: object,
        group: MetricGroup,
        owner: object,
        writes_a_second: int = 20,
        under_xla: bool = False,
    ) -> None:
        if not hasattr(log, "__episodes__"):
            raise ValueError(f"episode_log must be an EpisodeLog, but is {log!r}.")
        # The log keeps its feed. A cycle would keep its file locked once it is dropped.
        self._log, self._group = weakref.proxy(log), group
        builtins, self._counter = builtins_in(metrics), step_counter_in(metrics)
        self._groups = [builtin.group for builtin in builtins]
        grouped = (each.state.spec.signal for each in builtins if each.state.spec.signal.groups)
        self.episodes = EpisodeList(
            log.info, next(grouped, None), group.audit.rule, self._update, group.seeds, under_xla
        )
        self._unwritten: list[Episodes] = []
        self._offset = 0  # The log's step minus the group's.
        self._spare = 0  # Restored steps that were too few to give each seed one.
        self._restore = object()  # What `last_restore` gave when the offset was set.
        self._is_followed = False  # Whether the log knows of this feed, so that the offset holds.
        self._next_write, self._seconds_a_write = -np.inf, 1 / writes_a_second
        weakref.finalize(owner, lambda log: self.flush(), log)

    def count(self) -> int:
        """This worker's share of the counter."""
        return self._counter.local_count() // (self._group.seeds or 1) if self._counter else 0

    def steps(self) -> int:
        return (self._group.counts()[0] + self._spare) // (self._group.seeds or 1)

    def last_restore(self) -> Hashable:
        group = self._counter and self._counter.group
        return (id(group), group.restores) if group and group.restores else None

    def has_lost_count(self) -> bool:
        # A checkpoint has the sum of all workers' steps, and not each one's share.
        is_exact = self._counter is not None and not self._counter.replicas.span_workers
        return not is_exact and any(group.restores for group in self._groups)

    def go_on_from(self, step: int, or_later: bool) -> None:
        if (restore := self.last_restore()) != self._restore:
            self._spare = self._steps_ahead() % (self._group.seeds or 1) if restore else 0
        steps = self.steps()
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
                steps = (steps + self._spare) // (self._group.seeds or 1)
                self._log.write_episodes(self._log_steps(steps), *others, columns=columns)
                del self._unwritten[0]
            return self.steps() + self._offset

    def _update(self, update: Callable[..., _T], *arguments: object) -> _T:
        """Wraps each eager update of the group, and then writes if a write is due."""
        if not self._is_followed or self._restore != self.last_restore():
            self._find_offset()
        outcome = update(*arguments)
        if (self.episodes or self._unwritten) and (now := time.monotonic()) >= self._next_write:
            self.flush()
            # Up to a second's worth of writes that were not needed can be made at once.
            self._next_write = max(self._next_write, now - 1) + self._seconds_a_write
        return outcome

    def _steps_ahead(self) -> int:
        """The steps of all seeds that a restore has added. Only their remainder matters."""
        return self._counter.local_count() - self._group.counts()[0] if self._counter else 0

    def _find_offset(self) -> None:
        self._log.__episodes__.take_feed(self)

    def _log_steps(self, steps: np.ndarray) -> np.ndarray:
        return steps + self._offset


class EvaluationFeed(EpisodeFeed):
    """For one evaluation, whose own count of steps says nothing about the run's.

    Every row gets `step`. Without one, the rows' steps go on from the log's last.
    """

    def __init__(
        self,
        log: EpisodeWriter,
        metrics: object,
        group: MetricGroup,
        owner: object,
        step: int | None,
    ) -> None:
        super().__init__(log, metrics, group, owner)
        self._step, self._has_offset = step, False

    def _find_offset(self) -> None:
        if not self._has_offset:
            self._offset, self._has_offset = self._log.__episodes__.last_step() - self.steps(), True

    def _log_steps(self, steps: np.ndarray) -> np.ndarray:
        return steps + self._offset if self._step is None else np.full_like(steps, self._step)
