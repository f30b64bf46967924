"""The values of one key, and which of them count when a log has some steps more than once.

An attempt is the part of a log that one process wrote. Rows that a resume replayed are dropped.
If the attempts could be separate runs, every row is kept, and the series gets a `doubt`.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np
import numpy.typing as npt
import pandas as pd

AXES = ("steps", "episodes", "time")
EARLIEST_UNIX_TIME = 1e9  # September 2001. No run lasts that many seconds.

STARTS_OVER, TIED = "its steps start over", "it has several values at each step"
MANY_TIES = 1 / 3  # A few episodes may end together, but not this share.
_NEAR_THE_START = 0.05
_MAX_RESUMES = 10_000


@dataclasses.dataclass(frozen=True, eq=False)
class LoggedSeries:
    """The values logged under one key.

    Attributes:
        values: float64 `[N]`, N > 0. An empty cell has no entry; a logged NaN has one.
        axes: those of "steps", "episodes" and "time" (seconds) that the log gives, each float64
            `[N]`, NaN where a row lacks it. Series of one log may share these arrays.
        is_axis: whether this is a column that positions the others, such as a step counter.
        doubt: why the values may belong to several runs, or "".
        attempts: None, or int `[N]`: which process logged each value, counting restarts.
    """

    values: np.ndarray
    axes: dict[str, np.ndarray]
    is_axis: bool = False
    doubt: str = ""
    attempts: np.ndarray | None = None

    def take(self, rows: np.ndarray) -> "LoggedSeries":
        """Returns the rows that an index or a mask picks."""
        axes = {axis: x[rows] for axis, x in self.axes.items()}
        attempts = None if self.attempts is None else self.attempts[rows]
        return LoggedSeries(self.values[rows], axes, self.is_axis, self.doubt, attempts)


# Series by (category, key). A log without categories has the category "".
Categorized = dict[tuple[str, str], LoggedSeries]


def elapsed_seconds(times: np.ndarray, among: np.ndarray) -> np.ndarray:
    """Counts Unix times from the earliest `among` a log's times. Smaller ones are left as is."""
    earliest = np.fmin.reduce(among, initial=np.inf)
    if not EARLIEST_UNIX_TIME < earliest < np.inf:
        return times
    # Clocks also count in milli-, micro- and nanoseconds.
    per_second = 1000.0 ** (np.log10(earliest / EARLIEST_UNIX_TIME) // 3)
    return (times - earliest) / per_second if per_second > 1 else times - earliest


def not_abandoned(positions: npt.ArrayLike, steps: np.ndarray, markers: pd.Series) -> np.ndarray:
    """Returns bool `[N]`: the rows that are not past the step of any marker below them.

    A marker is a resume that a log records. `markers` has the step of each, by its position.
    """
    limits = np.minimum.accumulate(np.append(markers, np.inf)[::-1])[::-1]
    return ~(steps > limits[np.searchsorted(markers.index, positions, "right")])


def step_decreases(steps: np.ndarray) -> np.ndarray:
    """Returns the rows whose step is below that of the row above."""
    return np.flatnonzero(steps[1:] < steps[:-1]) + 1


def attempt_ids(count: int, starts: Sequence[int] | np.ndarray) -> np.ndarray | None:
    """Returns the attempt of each of `count` rows, given the rows at which a new one starts."""
    return np.bincount(starts, minlength=count).cumsum() if len(starts) else None


def starts_over(first: float, reached: np.ndarray, again: np.ndarray) -> np.ndarray:
    """Whether each fall from step `reached` to `again` looks like a second run, not a resume."""
    return (again < reached) & (again <= first + _NEAR_THE_START * (reached - first))


def forward_fill(steps: np.ndarray) -> np.ndarray:
    """Gives a row without a step that of the row above."""
    known = np.isfinite(steps)
    return steps if known.all() else pd.Series(steps).where(known).ffill().bfill().to_numpy()


def drop_replayed(series: LoggedSeries, are_resumes: bool | None) -> LoggedSeries:
    """Returns a series, given as written, in order of step and without what was replayed.

    Steps 0 to 5 and then 3 to 8 become 0 to 8, with the later values of 3, 4 and 5. Steps 0 to 5
    and then 0 to 8 may be two runs, so the series gets a `doubt`.

    Args:
        are_resumes: Whether an attempt that begins mid-run replaces the range of steps that it
            covers. With None, it does so only if it logs each of those steps again.
    """
    steps = forward_fill(series.axes["steps"])
    if series.attempts is None:
        is_sorted = not len(step_decreases(steps))
        return series if is_sorted else series.take(np.argsort(steps, kind="stable"))
    is_first = np.diff(series.attempts, prepend=-1) > 0
    starts, attempts = np.flatnonzero(is_first), np.cumsum(is_first) - 1
    lows, highs = np.minimum.reduceat(steps, starts), np.maximum.reduceat(steps, starts)
    # An attempt that starts over begins another run.
    runs = np.cumsum(np.append(0, starts_over(lows[0], highs[:-1], lows[1:])))[attempts]
    order, replayed = np.lexsort((steps, runs)), None
    if (not runs[-1] if are_resumes is None else are_resumes) and len(starts) < _MAX_RESUMES:
        replayed = _replayed(_ranks(steps, runs, order), starts, attempts, not are_resumes)
    if replayed is not None:
        order = order[~replayed[order]]
    if runs[-1]:
        return dataclasses.replace(series, doubt=STARTS_OVER, attempts=runs).take(order)
    newest_is_last = attempts[order[-1]] == attempts[-1]
    if newest_is_last if replayed is not None else np.all(lows[1:] > highs[:-1]):
        return dataclasses.replace(series, attempts=None).take(order)
    return dataclasses.replace(series, doubt="its steps go back", attempts=attempts).take(order)


def _ranks(steps: np.ndarray, runs: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Numbers the distinct steps from 0, each run's on from those of the run before it."""
    ranks = np.empty(len(steps), int)
    moves = (np.diff(steps[order]) != 0) | (np.diff(runs[order]) > 0)
    ranks[order] = np.append(0, np.cumsum(moves))
    return ranks


def _replayed(
    ranks: np.ndarray, starts: np.ndarray, attempts: np.ndarray, must_be_logged_again: bool
) -> np.ndarray | None:
    """Returns bool `[N]`: the rows within the range that a later attempt covers.

    Returns None if the step of each of those must have been logged again, and one was not.
    """
    taken, parts = np.zeros(len(ranks), bool), []
    for own in reversed(np.split(ranks, starts[1:])):
        parts.append(taken[own])
        taken[own.min() : own.max() + 1] = True
    covered = np.concatenate(parts[::-1])
    if must_be_logged_again:
        newest = pd.Series(attempts).groupby(ranks).transform("max").to_numpy()
        return covered if np.array_equal(covered, attempts < newest) else None
    return covered


def split_repeats(series: LoggedSeries, repeats: str | None) -> list[LoggedSeries]:
    """Splits a series that has a `doubt` into runs, as `repeats` says. None is "pool"."""
    if not series.doubt or repeats in (None, "pool"):
        return [series]
    steps = pd.Series(forward_fill(series.axes.get("steps", np.zeros(len(series.values)))))
    attempts = steps.groupby(steps).cumcount() if series.attempts is None else series.attempts
    if repeats == "seeds":
        return [series.take(rows) for rows in steps.groupby(attempts).indices.values()]
    if repeats == "append":
        return [_appended(series, steps, attempts)]
    if series.attempts is None:
        return [series.take(~steps.duplicated(keep="last").to_numpy())]
    next_start = steps.groupby(attempts).min()[::-1].cummin().shift(fill_value=np.inf)
    return [series.take(steps.to_numpy() < next_start.loc[attempts].to_numpy())]


def latest_attempt(series: LoggedSeries, repeats: str | None = None) -> LoggedSeries:
    """Returns what a live view shows: by default, the history of the newest attempt."""
    return series if series.attempts is None else split_repeats(series, repeats or "last")[-1]


def _appended(series: LoggedSeries, steps: pd.Series, attempts: np.ndarray) -> LoggedSeries:
    """Returns one run, in which each attempt counts on from where the one before it ended."""
    axes = dict(series.axes)
    for axis, x in axes.items():
        spans = pd.Series(x).groupby(attempts).agg(["min", "max"])
        # A clock may have gone on by itself.
        lost = spans["max"].shift().where(spans["min"] < spans["max"].shift(), 0).cumsum()
        axes[axis] = x + lost.loc[attempts].to_numpy()
    return LoggedSeries(series.values, axes, series.is_axis).take(np.lexsort((steps, attempts)))
