"""A run's metrics, and what it takes from them: its counts and its list of episodes."""

import time
from collections.abc import Callable, Iterable
from typing import TypeVar

from absl import logging

from tfmetrics.collect.episode_feed import EpisodeFeed
from tfmetrics.config import positive_int
from tfmetrics.engine import builtins_in
from tfmetrics.metrics.counters import EnvironmentSteps, NumberOfEpisodes
from tfmetrics.metrics.metric_set import MetricSet, split_into_seeds
from tfmetrics.metrics.presets import AverageEpisodeLengthMetric, AverageReturnMetric
from tfmetrics.report.writers.episode_log import EpisodeLog
from tfmetrics.training.callbacks.base import Callback

_T = TypeVar("_T")

_SECONDS_BETWEEN_READS = 0.1
_MOST_WAITING = 1024  # A small part of the ring, whose rest is for the next iteration.


def run_metrics(given: object, seeds: int | None) -> MetricSet:
    """`given` if it is a set. Otherwise the defaults and `given`, which wins by name."""
    metrics = given if isinstance(given, MetricSet) else _with_defaults(given)
    if seeds is not None:
        split_into_seeds(metrics, positive_int("seeds", seeds))
    return metrics


def _with_defaults(given: object) -> MetricSet:
    listed = list(given) if isinstance(given, Iterable) else [given]
    names = {getattr(metric, "name", None) for metric in listed}
    usual = [
        EnvironmentSteps(),
        NumberOfEpisodes(),
        AverageReturnMetric(buffer_size="report"),
        AverageEpisodeLengthMetric(buffer_size="report"),
    ]
    return MetricSet([*(metric for metric in usual if metric.name not in names), *listed])


class RunCounts(Callback):
    """Hands a loop the steps and episodes that this worker's metrics have gained, for each seed.

    Steps that other threads add between an iteration's end and its save count for the next
    iteration, after a resume too.
    """

    def __init__(self, metrics: MetricSet) -> None:
        self._counters = []
        for kind in (EnvironmentSteps, NumberOfEpisodes):
            counters = [metric for metric in metrics if isinstance(metric, kind)]
            if not counters:
                raise ValueError(
                    f"metrics has no {kind.__name__}, which a Run needs for its counts. Add one, "
                    "or give a list of metrics in place of a MetricSet."
                )
            self._counters += builtins_in(counters[:1])
        self._group = self._counters[0].group
        self._taken = self._left_over = [0, 0]  # The second is too few to give each seed one.
        self._saved: list[int] | None = None

    def take(self) -> tuple[int, int]:
        """What they have gained since the last call. It is an iteration's only read of a count."""
        before, self._taken = self._taken, self._group.counts()
        (steps, steps_left), (episodes, episodes_left) = (
            divmod(now - then + left, self._group.seeds or 1)
            for now, then, left in zip(self._taken, before, self._left_over, strict=True)
        )
        self._left_over = [steps_left, episodes_left]
        return steps, episodes

    def resume(self) -> None:
        """To be called after a restore. The steps before it belong to no run."""
        self._taken = self._group.counts()
        if self._saved is not None:
            rows = zip(self._taken, self._shown(), self._saved, strict=True)
            self._taken = [taken - max(0, now - then) for taken, now, then in rows]

    def episodes_taken(self) -> int:
        """The metrics' own count of all seeds' episodes, at the last `take`."""
        return self._taken[1]

    def steps_ahead(self) -> int:
        """The run's steps of all seeds less the metrics' own, up to a multiple of the seeds."""
        return self._left_over[0] - self._taken[0]

    def get_state(self) -> dict[str, list[int]]:
        return {"shown": self._shown(), "left_over": self._left_over}

    def set_state(self, saved: dict[str, list[int]]) -> None:
        self._saved, self._left_over = saved["shown"], saved.get("left_over", [0, 0])

    def _shown(self) -> list[int]:
        """What the counters show, less what the loop has yet to take."""
        if self._group.replicas.span_workers:  # A checkpoint has no worker's own share.
            return [0, 0]
        with self._group.holding():
            rows = zip(self._counters, self._group.counts(), self._taken, strict=True)
            return [counter.local_count() - (now - taken) for counter, now, taken in rows]


class RunEpisodes(EpisodeFeed):
    """Feeds `log` from the start or, if the run is to resume, from `begin`. Marks any gap in it.

    Args:
        wanted: True for all episodes, False for none, and None for all but those under XLA.
    """

    def __init__(
        self,
        log: EpisodeLog,
        metrics: MetricSet,
        counts: RunCounts,
        wanted: bool | None,
        will_resume: bool,
    ) -> None:
        super().__init__(
            log, metrics, metrics.__group__, metrics, writes_a_second=2, under_xla=bool(wanted)
        )
        self._group.list_episodes(None if wanted is False else self.episodes)
        self._counts = counts
        self._is_muted = will_resume  # A resume discards any steps before the loop.
        self._has_begun = self._has_gap = False
        self._next_read, self._num_waiting = 0.0, 0
        self._unlisted = self._count_unlisted()

    def begin(self) -> None:
        """To be called when the loop begins, after any restore."""
        if self._is_muted:
            self._group.take_episodes(self.episodes)
            self._is_muted, self.episodes.has_overflowed = False, False
            self._unlisted = self._count_unlisted()
        self.end_iteration(0)

    def end_iteration(self, episodes: int) -> None:
        """Takes in the episodes that graphs have ended, unless they are few and can wait."""
        self._num_waiting += episodes * (self._group.seeds or 1)
        is_due = (now := time.monotonic()) >= self._next_read or self._num_waiting >= _MOST_WAITING
        if is_due or not self._is_followed:  # Or else a save would not ask for those that wait.
            self._next_read, self._num_waiting = now + _SECONDS_BETWEEN_READS, 0
            with self._group.holding():
                self._update(lambda: None)
        if not self._has_gap and self._lacks_some_of(self._counts.episodes_taken()):
            self.flush()

    def count(self) -> int:
        """A reset lowers the counter, but not the run's step."""
        return super().count() if self._group.restores else self.steps()

    def close(self) -> None:
        """Writes the rest. A graph may go on listing episodes, which nobody takes."""
        try:
            if not self._has_begun and self.steps():  # Graphs took them all, with no loop.
                self.end_iteration(0)
            self.flush()
        finally:
            self._is_muted = True
            self._group.list_episodes(None)

    def flush(self) -> int:
        with self._group.holding():
            if self._is_muted or not self._has_begun:
                return 0
            step = super().flush()
            if not self._has_gap and self._lacks_some_of(self._group.counts()[1]):
                self._log.__episodes__.mark_gap()
                self._has_gap = True
                if self.episodes.has_overflowed:
                    logging.warning(
                        "%s lacks episodes, since one iteration has ended too many. The reports "
                        "cover them all. Make iterations shorter, or pass episodes=False.",
                        self._log.path,
                    )
            return step

    def _lacks_some_of(self, num_episodes: int) -> bool:
        listed = self.episodes
        # A graph that lists them all may be in the middle of a step, in another thread.
        can_miss = listed.is_bypassed or not listed.is_in_graphs
        is_short = num_episodes - listed.num_added > self._unlisted
        return listed.has_overflowed or (can_miss and is_short)

    def _steps_ahead(self) -> int:
        return self._counts.steps_ahead()

    def _count_unlisted(self) -> int:
        return self._group.counts()[1] - self.episodes.num_added

    def _update(self, update: Callable[..., _T], *arguments: object) -> _T:
        if self.episodes.is_in_graphs:  # Now, while it is known how many eager steps came before.
            self._group.gather_episodes(self.episodes)
        self._has_begun = True
        return update(*arguments) if self._is_muted else super()._update(update, *arguments)
