"""TensorBoard's scalars. Within a file every value counts; a START or a later file is a resume."""

import collections
from collections.abc import Sequence

import numpy as np
import pandas as pd

from tfmetrics_logs.read import repeats
from tfmetrics_logs.read.layouts.rows import with_episodes
from tfmetrics_logs.read.parsers.events import EventLog
from tfmetrics_logs.read.series import Categorized, Series, elapsed_seconds

_RECORD = np.array([0, 0, 0, 1])


def event_series(logs: Sequence[EventLog], category: str) -> Categorized:
    """Returns the series of one folder's event files, which are oldest first."""
    parts: dict[str, list[np.ndarray]] = collections.defaultdict(list)
    resumes: dict[int, int] = {}
    offsets = np.cumsum([0, *(log.record_count for log in logs)])  # Records are numbered on.
    for log, offset in zip(logs, offsets, strict=False):
        resumes |= {offset + record: step - 1 for record, step in log.starts}
        for tag, rows in log.scalars.items():
            parts[tag].append(np.reshape(rows, (-1, 4)) + offset * _RECORD)
    firsts = np.array([pieces[0][0, 1] for pieces in parts.values()])
    markers, boundaries = pd.Series(resumes, dtype=float), [*offsets, *resumes]
    found = {}
    for tag, pieces in parts.items():
        table = np.concatenate(pieces)
        kept = repeats.not_abandoned(table[:, 3], table[:, 0], markers)
        steps, times, values, records = table[kept].T
        if not len(steps):
            continue
        starts = [row for row in np.searchsorted(records, boundaries) if 0 < row < len(steps)]
        # Files that were written at the same time are those of several programs.
        are_resumes = all(times[row - 1] <= times[row] for row in starts)
        attempts = repeats.numbered(len(steps), [*starts, *_restarts(steps)])
        axes = {"steps": steps, "time": elapsed_seconds(times, among=firsts)}
        found[tag] = repeats.history(Series(values, axes, attempts=attempts), are_resumes)
    return {(category, tag): series for tag, series in with_episodes(found).items()}


def _restarts(steps: np.ndarray) -> np.ndarray:
    """Returns where steps fall from late in a run to its start, further than workers differ."""
    falls = repeats.falls(steps)
    falls = falls[2 * steps[falls - 1] > steps[0] + steps.max()]
    return falls[repeats.starts_over(steps[0], steps[falls - 1], steps[falls])]
