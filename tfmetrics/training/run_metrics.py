"""A run's metrics, from which it takes its counts and its episode log."""

from collections.abc import Iterable
from typing import Any

from tfmetrics.engine import Slot, slots_in
from tfmetrics.metrics.counters import EnvironmentSteps, NumberOfEpisodes
from tfmetrics.metrics.metric_set import MetricSet
from tfmetrics.metrics.outcomes import AverageEpisodeLengthMetric
from tfmetrics.metrics.returns import AverageReturnMetric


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


class Tally:
    """What this worker adds to the first counter of a kind in `metrics`, across resets."""

    def __init__(self, metrics: MetricSet, kind: type) -> None:
        counters = [metric for metric in metrics if isinstance(metric, kind)]
        if not counters:
            raise ValueError(
                f"metrics has no {kind.__name__}, which a Run needs for its counts. Add one, or "
                "give a list of metrics in place of a MetricSet."
            )
        self._slot: Slot = slots_in(counters)[0]
        self._added, self._count, self._resets = 0, 0, self._slot.resets
        self._slot.engine.watchers.add(self)

    def flush(self) -> None:
        """Catches up with the counter. Its engine calls this before a reset."""
        before = self._count if self._resets == self._slot.resets else 0
        self._count, self._resets = self._slot.local_count(), self._slot.resets
        self._added += self._count - before

    def take(self) -> int:
        """What has been added since the last call."""
        self.flush()
        added, self._added = self._added, 0
        return added
