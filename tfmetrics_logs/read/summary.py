"""A few numbers for each series."""

import math

import numpy as np

from tfmetrics_logs.files import printable
from tfmetrics_logs.read.loading import load
from tfmetrics_logs.read.series import PathLike


def summarize(path: PathLike) -> dict[str, dict[str, float]]:
    """Returns `{key: {count, mean, std, min, max, last}}` for a log file or a run's folder.

    `std` is that of the population. `last` is the last value, whatever it is. The others are over
    the finite values, with a warning if there are more; without any, they are NaN and count is 0.
    """
    summary = {}
    for key, series in load(path).items():
        finite = series.values[np.isfinite(series.values)]
        if left_out := len(series.values) - len(finite):
            printable.warn(
                f"{path}: {left_out} of the {len(series.values)} values of {key!r} are NaN or "
                "infinite, and are left out of all but `last`.",
                stacklevel=2,
            )
        last = float(series.values[-1])
        summary[key] = {"count": len(finite), **_statistics(finite), "last": last}
    return summary


def _statistics(finite: np.ndarray) -> dict[str, float]:
    if not len(finite):
        return dict.fromkeys(("mean", "std", "min", "max"), np.nan)
    low, high = float(finite.min()), float(finite.max())
    # Dividing by a power of two is exact, and keeps sums and squares from overflowing.
    unit = math.ldexp(0.5, math.frexp(max(-low, high))[1])
    scaled = finite / unit
    mean, std = float(scaled.mean()) * unit, float(scaled.std()) * unit
    return {"mean": mean, "std": std, "min": low, "max": high}
