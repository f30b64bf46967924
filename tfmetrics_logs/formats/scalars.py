"""TensorBoard's scalars."""

from collections.abc import Mapping

import numpy as np

from tfmetrics_logs import resume
from tfmetrics_logs.formats.rows import with_episodes
from tfmetrics_logs.series import Categorized, Series, elapsed_seconds


def event_series(scalars: Mapping[str, np.ndarray], category: str = "") -> Categorized:
    """Returns the series of what `events.read_scalars` gave."""
    starts = np.array([rows[:, 1].min() for rows in scalars.values()])
    found = {}
    for tag, rows in scalars.items():
        steps, times, values = rows[resume.latest_reports(rows[:, 0], rows[:, 1])].T
        found[tag] = Series(values, {"steps": steps, "time": elapsed_seconds(times, among=starts)})
    return {(category, tag): series for tag, series in with_episodes(found).items()}
