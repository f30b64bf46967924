"""Statistics of scores over seeds and tasks, with stratified bootstrap intervals.

The definitions are those of Agarwal et al., "Deep Reinforcement Learning at the Edge of the
Statistical Precipice" (2021). Scores are float64 `[seeds, tasks]`. Each function returns a last
axis of three: the estimate, and the low and high end of its percentile interval.
"""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np
import scipy.stats

AGGREGATES = ("iqm", "mean", "median", "optimality_gap")
_NUMBERS_PER_BATCH = 1_000_000


@dataclasses.dataclass(frozen=True)
class Bootstrap:
    """Resamples the seeds of each task on their own. Equal input gives equal intervals."""

    resamples: int
    confidence: float
    seed: int

    def aggregates(self, scores: np.ndarray, target: float) -> np.ndarray:
        """Returns `[4, 3]`, for the `AGGREGATES`. The gap is the mean shortfall from `target`."""

        def statistic(tasks: np.ndarray) -> np.ndarray:
            pooled = tasks.reshape(*tasks.shape[:-2], -1)
            task_means = tasks.mean(axis=-1)
            gap = np.maximum(target - pooled, 0).mean(axis=-1)
            return np.stack([_iqm(pooled), task_means.mean(-1), np.median(task_means, -1), gap])

        return self._estimate(statistic, [scores], scores.size)

    def improvement(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """Returns `[3]`: the chance that a run of `a` beats one of `b` on a task. A tie is half."""

        def statistic(a: np.ndarray, b: np.ndarray) -> np.ndarray:
            # For the usual few seeds, comparing all pairs is faster than SciPy's ranking.
            a, b, pairs = a[..., :, None], b[..., None, :], (-3, -2, -1)
            return ((a > b).mean(axis=pairs) + (a >= b).mean(axis=pairs)) / 2

        return self._estimate(statistic, [a, b], a.size * len(b))

    def curve(self, curves: np.ndarray) -> np.ndarray:
        """Returns `[points, 3]`: the interquartile mean of float64 `[seeds, points]` curves."""

        def statistic(picks: np.ndarray) -> np.ndarray:
            return _iqm(curves.T[:, picks[..., 0, :].astype(int)])

        # Resampling the seeds' numbers keeps each curve whole.
        return self._estimate(statistic, [np.arange(len(curves))[:, None]], curves.size)

    def _estimate(
        self, statistic: Callable[..., np.ndarray], groups: Sequence[np.ndarray], cost: int
    ) -> np.ndarray:
        """`statistic` takes `[..., tasks, seeds]` for each group, and uses `cost` numbers."""
        estimate = statistic(*(group.T for group in groups))
        if min(map(len, groups)) < 2:  # One seed has no spread to resample.
            return np.stack([estimate, *np.full((2, *np.shape(estimate)), np.nan)], axis=-1)
        tasks = groups[0].shape[1]

        def of_samples(*samples: np.ndarray, axis: int) -> np.ndarray:
            starts = range(0, len(samples), tasks)
            return statistic(*(np.stack(samples[i : i + tasks], axis=-2) for i in starts))

        # SciPy resamples each sample on its own, so a sample for each task is a stratum.
        interval = scipy.stats.bootstrap(
            [task for group in groups for task in group.T],
            of_samples,
            n_resamples=self.resamples,
            batch=_NUMBERS_PER_BATCH // cost + 1,
            vectorized=True,
            confidence_level=self.confidence,
            method="percentile",
            rng=np.random.default_rng(self.seed),
        ).confidence_interval
        return np.stack([estimate, interval.low, interval.high], axis=-1)


def _iqm(values: np.ndarray) -> np.ndarray:
    return scipy.stats.trim_mean(values, 0.25, axis=-1)
