"""A few numbers for each series."""

import warnings

import numpy as np

from tfmetrics.analysis.loading import load
from tfmetrics.analysis.series import PathLike

_STATISTICS = ("mean", "std", "min", "max")


def summarize(path: PathLike) -> dict[str, dict[str, float]]:
    """Returns `{key: {count, mean, std, min, max, last}}` for a log file or a run's folder.

    `std` is that of the population. `last` is the last value, whatever it is. The others are over
    the finite values, with a warning if there are more; without any, they are NaN and count is 0.
    """
    summary = {}
    for key, series in load(path).items():
        finite = series.values[np.isfinite(series.values)]
        if left_out := len(series.values) - len(finite):
            warnings.warn(
                f"{path}: {left_out} of the {len(series.values)} values of {key!r} are NaN or "
                "infinite, and are left out of all but `last`.",
                stacklevel=2,
            )
        statistics = {
            name: float(getattr(finite, name)()) if len(finite) else np.nan for name in _STATISTICS
        }
        summary[key] = {"count": len(finite), **statistics, "last": float(series.values[-1])}
    return summary
