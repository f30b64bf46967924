"""A run's metrics, from which it takes its counts."""

from collections.abc import Iterable
from typing import Any

from tfmetrics.config import positive_int
from tfmetrics.engine import builtins_in
from tfmetrics.metrics.counters import EnvironmentSteps, NumberOfEpisodes
from tfmetrics.metrics.metric_set import MetricSet
from tfmetrics.metrics.presets import AverageEpisodeLengthMetric, AverageReturnMetric
from tfmetrics.training.callbacks.base import Callback


def run_metrics(given: Any, seeds: int | None) -> MetricSet:
    """`given` if it is a set. Otherwise the defaults and `given`, which wins by name."""
    metrics = given if isinstance(given, MetricSet) else _with_defaults(given)
    if seeds is not None:
        metrics.split_into_seeds(positive_int("seeds", seeds))
    return metrics


def _with_defaults(given: Any) -> MetricSet:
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
        self._taken = self._shown = self._left_over = [0, 0]
        self._saved: list[int] | None = None

    def take(self) -> tuple[int, int]:
        """What they have gained since the last call."""
        with self._group.holding():
            (steps, episodes), self._taken = self._taken, self._group.counts()[:2]
            if not self._group.replicas.span_workers:
                self._shown = [counter.local_count() for counter in self._counters]
        gains = self._taken[0] - steps, self._taken[1] - episodes
        shares = [
            divmod(g + left, self._group.seeds or 1)
            for g, left in zip(gains, self._left_over, strict=True)
        ]
        self._left_over = [left for _, left in shares]
        return shares[0][0], shares[1][0]

    def resume(self) -> None:
        """To be called after a restore. The steps before it belong to no run."""
        left_over = self._left_over
        self.take()
        self._left_over = left_over
        if self._saved is not None:
            gains = (max(0, now - then) for now, then in zip(self._shown, self._saved, strict=True))
            self._taken = [count - gain for count, gain in zip(self._taken, gains, strict=True)]
            self._shown = self._saved

    def get_state(self) -> dict[str, Any]:
        return {"shown": self._shown, "left_over": self._left_over}

    def set_state(self, saved: dict[str, Any]) -> None:
        self._saved, self._left_over = saved["shown"], saved.get("left_over", [0, 0])
