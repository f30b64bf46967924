"""What a report shows of a task in which no episode has finished."""

from typing import Any

import numpy as np

from tfmetrics.core.accumulators import Count
from tfmetrics.core.signals import Track
from tfmetrics.engine import builtins_in
from tfmetrics.report.reading import Reading
from tfmetrics.report.workers import Workers

KEY = "RewardPerStep"


class RewardPerStep:
    """The mean reward since `mark`, from what the episodes in progress have gained.

    Unlike a `StepMetric`, it adds nothing to a step. All workers make each call together.
    """

    def __init__(self, metrics: Any, workers: Workers) -> None:
        self._returns = [each for each in builtins_in(metrics) if each.is_mean_return][:1]
        counters = (each for each in builtins_in(metrics) if isinstance(each.state.store, Count))
        self._episodes = [each for each in counters if each.state.spec.signal.of_episodes]
        self._workers = workers
        self.mark()

    def mark(self) -> None:
        self._steps, self._totals = self._now()

    def readings(self) -> list[Reading]:
        """None if an episode has ever finished, or if a step since `mark` is unaccounted for."""
        if any(self._workers.gather(sum(each.local_count() for each in self._episodes))):
            return []
        steps, totals = self._now()
        with np.errstate(all="ignore"):
            gains = self._workers.gather([steps - self._steps, (totals - self._totals).tolist()])
            lengths, rewards = np.sum([np.array(each, float) for _, each in gains], axis=0)
            if lengths.sum() != sum(steps for steps, _ in gains) or not lengths.all():
                return []
            means = rewards / lengths
        by_seed = list(means) if self._returns[0].group.seeds else ()
        return [Reading(KEY, f"Metrics/{KEY}", means.mean(), False, by_seed=by_seed)]

    def _now(self) -> tuple[int, np.ndarray]:
        for each in self._returns:
            track = each.state.spec.signal.value
            assert isinstance(track, Track)
            return each.group.counts()[0], each.group.open_totals(track)
        return 0, np.zeros((2, 1))
