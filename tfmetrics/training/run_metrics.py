"""A run's metrics, from which it takes its counts and its episode log."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

from tfmetrics.callbacks.base import Callback
from tfmetrics.collect.episode_feed import EpisodeFeed
from tfmetrics.engine import builtins_in
from tfmetrics.metrics.counters import EnvironmentSteps, NumberOfEpisodes
from tfmetrics.metrics.metric_set import MetricSet
from tfmetrics.metrics.presets import AverageEpisodeLengthMetric, AverageReturnMetric
from tfmetrics.report.writers.episode_log import EpisodeLog


def run_metrics(given: Any) -> MetricSet:
    """`given` if it is a set. Otherwise the four defaults and `given`, which wins by name."""
    if isinstance(given, MetricSet):
        return given
    listed = list(given) if isinstance(given, Iterable) else [given]
    names = {getattr(metric, "name", None) for metric in listed}
    usual = [
        EnvironmentSteps(),
        NumberOfEpisodes(),
        AverageReturnMetric(buffer_size="report"),
        AverageEpisodeLengthMetric(buffer_size="report"),
    ]
    return MetricSet([*(metric for metric in usual if metric.name not in names), *listed])


@contextlib.contextmanager
def logging_episodes(log: EpisodeLog, metrics: MetricSet) -> Iterator[None]:
    """Inside, the log gets the episodes of whatever updates the metrics eagerly."""
    feed = EpisodeFeed(log, metrics, metrics.__group__, owner=metrics, writes_a_second=2)
    metrics.__group__.list_episodes(feed.episodes)
    try:
        yield
    finally:
        metrics.__group__.list_episodes(None)


class RunCounts(Callback):
    """Hands a loop the steps and episodes that this worker's metrics have gained.

    Another thread may add more between the end of an iteration and its checkpoint. So that holds
    what the counters showed at that end, and a resumed loop gets the rest.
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
        self._taken = self._shown = [0, 0]
        self._saved: list[int] | None = None

    def take(self) -> tuple[int, int]:
        """What they have gained since the last call."""
        with self._group.holding():
            (steps, episodes), self._taken = self._taken, self._group.counts()[:2]
            if not self._group.replicas.span_workers:
                self._shown = [counter.local_count() for counter in self._counters]
        return self._taken[0] - steps, self._taken[1] - episodes

    def resume(self) -> None:
        """To be called after a restore. The steps before it belong to no run."""
        self.take()
        if self._saved is not None:
            gains = (max(0, now - then) for now, then in zip(self._shown, self._saved, strict=True))
            self._taken = [count - gain for count, gain in zip(self._taken, gains, strict=True)]
            self._shown = self._saved

    def get_state(self) -> dict[str, Any]:
        return {"shown": self._shown}

    def set_state(self, saved: dict[str, Any]) -> None:
        self._saved = saved["shown"]
