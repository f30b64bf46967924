"""Statistics of scores over seeds and tasks, with stratified bootstrap intervals.

The definitions are those of Agarwal et al., "Deep Reinforcement Learning at the Edge of the
Statistical Precipice" (2021).
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Literal, TypedDict

import numpy as np
import scipy  # It loads scipy.stats on first use, which spares the other commands half a second.

Aggregate = Literal["iqm", "mean", "median", "optimality_gap"]
AGGREGATES: dict[Aggregate, str] = {
    "iqm": "IQM",
    "mean": "Mean",
    "median": "Median",
    "optimality_gap": "Optimality gap",
}
CENTRES = ("iqm", "mean")
SIGNS = {"max": 1, "min": -1}
_NUMBERS_PER_BATCH = 1_000_000
_MAX_BAND_RESAMPLES = 2_000

# A float64 `[seeds]` for each task. Tasks may differ in their number of seeds.
Scores = Sequence[np.ndarray]
Band = dict[str, list[float]]  # The fields of an `Interval` at each of several points.


class Interval(TypedDict):
    estimate: float
    low: float
    high: float


@dataclasses.dataclass(frozen=True)
class Bootstrap:
    """Resamples the seeds of each task on their own. Equal input gives equal intervals."""

    resamples: int
    confidence: float
    seed: int
    sign: int  # 1 where higher is better, and -1 where lower is.

    def aggregates(self, scores: Scores, target: float) -> list[Interval]:
        """Returns the `AGGREGATES`, in order. The gap is the mean shortfall from `target`."""

        def statistic(tasks: Scores) -> np.ndarray:
            pooled = np.concatenate(tasks, axis=-1)
            task_means = np.stack([task.mean(axis=-1) for task in tasks], axis=-1)
            gap = np.maximum(self.sign * (target - pooled), 0).mean(axis=-1)
            return np.stack([_iqm(pooled), task_means.mean(-1), np.median(task_means, -1), gap])

        found = self._estimate(statistic, scores, sum(map(len, scores)), self.resamples)
        return [_interval(*column) for column in found.T.tolist()]

    def improvement(self, a: Scores, b: Scores) -> Interval:
        """Returns the chance that a run of `a` beats one of `b` on a task. A tie is half."""

        def statistic(tasks: Scores) -> np.ndarray:
            # For the usual few seeds, comparing all pairs is faster than SciPy's ranking.
            leads = [
                np.sign(x[..., :, None] - y[..., None, :]).mean(axis=(-2, -1))
                for x, y in zip(tasks[: len(a)], tasks[len(a) :], strict=True)
            ]
            return (1 + self.sign * np.mean(leads, axis=0)) / 2

        pairs = sum(len(x) * len(y) for x, y in zip(a, b, strict=True))
        return _interval(*self._estimate(statistic, [*a, *b], pairs, self.resamples).tolist())

    def profile(self, scores: Scores, thresholds: np.ndarray) -> Band:
        """Returns the share of all runs that are better than each threshold."""
        beaten = [self.sign * (task[:, None] - thresholds) > 0 for task in scores]
        return self._band(lambda runs: runs.mean(axis=-1), beaten)

    def curve(self, curves: Sequence[np.ndarray], centre: str) -> Band:
        """Returns one of the `CENTRES` at each point, given each task's `[seeds, points]`."""
        # As among the aggregates, the mean is that of the tasks' means.
        seeds = np.array([len(task) for task in curves])
        weights = np.repeat(1 / seeds / len(curves), seeds)
        return self._band(_iqm if centre == "iqm" else lambda runs: runs @ weights, curves)

    def _band(self, over_runs: Callable[[np.ndarray], np.ndarray], curves: Scores) -> Band:
        pooled = np.concatenate(curves).T

        def statistic(picks: Scores) -> np.ndarray:
            return over_runs(pooled[:, np.concatenate(picks, axis=-1).astype(int)])

        # Resampling the runs' numbers keeps each curve's points together.
        numbers = np.split(np.arange(pooled.shape[1]), np.cumsum([len(c) for c in curves])[:-1])
        resamples = min(self.resamples, _MAX_BAND_RESAMPLES)
        estimate, low, high = self._estimate(statistic, numbers, pooled.size, resamples).tolist()
        return {"estimate": estimate, "low": low, "high": high}

    def _estimate(
        self, statistic: Callable[[Scores], np.ndarray], strata: Scores, cost: int, resamples: int
    ) -> np.ndarray:
        """Returns `[3, ...]`: the estimate, the low end and the high end.

        `statistic` takes a `[..., seeds]` for each stratum, and uses `cost` numbers.
        """
        estimate = statistic(strata)
        if min(map(len, strata)) < 2:  # One seed has no spread to resample.
            return np.stack([estimate, estimate * np.nan, estimate * np.nan])
        # SciPy resamples each sample on its own, so a sample for each task is a stratum.
        interval = scipy.stats.bootstrap(
            strata,
            lambda *samples, axis: statistic(samples),
            n_resamples=resamples,
            batch=_NUMBERS_PER_BATCH // cost + 1,
            vectorized=True,
            confidence_level=self.confidence,
            method="percentile",
            rng=np.random.default_rng(self.seed),
        ).confidence_interval
        return np.stack([estimate, *interval])


def _interval(estimate: float, low: float, high: float) -> Interval:
    return {"estimate": estimate, "low": low, "high": high}


def _iqm(values: np.ndarray) -> np.ndarray:
    return scipy.stats.trim_mean(values, 0.25, axis=-1)
