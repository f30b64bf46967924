"""Which rows stand after a run has gone back to a checkpoint and logged some steps again.

Each rule takes float64 `[N]` columns in the order written, and returns an index into them.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

Index = np.ndarray | slice
ALL_ROWS = slice(None)  # Indexing with it copies nothing.
_NEAR_THE_START = 0.05


class Marker(NamedTuple):
    """A resume that a log records: it abandons the rows above `position` that are past `step`."""

    position: int
    step: float


def attempts(positions: Any, markers: Sequence[Marker]) -> np.ndarray:
    """Returns, for each row, how many of the markers, which are in order, stand above it."""
    return np.searchsorted([marker.position for marker in markers], positions, side="right")


def not_abandoned(positions: Any, steps: np.ndarray, markers: Sequence[Marker]) -> np.ndarray:
    """Keeps the rows that are not past the step of any marker below them."""
    limits = np.minimum.accumulate([np.inf, *(marker.step for marker in reversed(markers))])[::-1]
    return ~(steps > limits[attempts(positions, markers)])


def falls(steps: np.ndarray) -> np.ndarray:
    """Returns the rows whose step is below that of the row above."""
    return np.flatnonzero(steps[1:] < steps[:-1]) + 1


def starts_over(first: Any, reached: Any, again: Any) -> Any:
    """Whether going back from `reached` to `again` looks more like a second run than a resume."""
    return again <= first + _NEAR_THE_START * (reached - first)


def latest_per_step(steps: np.ndarray, attempt_of: np.ndarray | None = None) -> Index:
    """Keeps each step's last row, or all rows of its last attempt, in the order of the steps."""
    if np.all(np.diff(steps) > 0):
        return ALL_ROWS
    attempt = pd.Series(np.arange(len(steps)) if attempt_of is None else attempt_of)
    superseded = attempt < attempt.groupby(steps).transform("max")
    return _in_step_order(steps, ~superseded.to_numpy())


def latest_reports(steps: np.ndarray, times: np.ndarray) -> Index:
    """Keeps each step's last report, unless a later attempt passed that step without one.

    Batches vary in size, so a resumed run seldom reports at the very steps of the killed one.
    """
    starts = falls(steps)
    # Where time goes back as well, the rows have been sorted, and their order tells nothing.
    if not starts.size or not np.all(times[starts] > times[starts - 1]):
        return latest_per_step(steps)
    rows = np.arange(len(steps))[latest_per_range(steps, starts.tolist())]
    return rows[latest_per_step(steps[rows])]


def resume_rows(steps: np.ndarray, environments: np.ndarray) -> list[int]:
    """Returns the rows of an episode log at which a resumed run starts."""
    change = np.diff(steps, prepend=-np.inf)
    if np.all((change[1:] > 0) | ((change[1:] == 0) & (np.diff(environments) > 0))):
        return []
    same_step = np.cumsum(change != 0)
    rows = pd.Series(np.arange(len(steps)))
    earlier_twin = rows.groupby([same_step, environments]).shift(fill_value=-1).to_numpy()
    starts: list[int] = []
    for row in np.flatnonzero((change < 0) | (earlier_twin >= 0)):
        # A twin from before the latest resume is only a row that this resume replays.
        if change[row] < 0 or not starts or earlier_twin[row] >= starts[-1]:
            starts.append(int(row))
    return starts


def latest_per_range(steps: np.ndarray, starts: list[int]) -> Index:
    """Drops the rows within the range of steps that a later attempt covers."""
    if not starts:
        return ALL_ROWS
    _, rank = np.unique(steps, return_inverse=True)
    covered = np.zeros(len(steps), bool)
    keep = np.empty(len(steps), bool)
    for start, end in reversed(list(zip([0, *starts], [*starts, len(steps)], strict=True))):
        keep[start:end] = ~covered[rank[start:end]]
        covered[rank[start] : rank[end - 1] + 1] = True
    return _in_step_order(steps, keep)


def _in_step_order(steps: np.ndarray, keep: np.ndarray) -> np.ndarray:
    rows = np.flatnonzero(keep)
    # A row without a step stays behind the row above it.
    position = pd.Series(steps).ffill().fillna(-np.inf).to_numpy()
    return rows[np.argsort(position[rows], kind="stable")]
