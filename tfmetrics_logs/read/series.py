"""What every log is read into, and how a series is picked by its key."""

import dataclasses
import os
from collections.abc import Collection, Iterable

import numpy as np

PathLike = str | os.PathLike[str]

AXES = ("steps", "episodes", "time")
_EARLIEST_UNIX_TIME = 1e9  # September 2001. No run lasts that many seconds.


@dataclasses.dataclass(frozen=True, eq=False)
class Series:
    """The values logged under one key.

    Attributes:
        values: float64 `[N]`, N > 0. An empty cell has no entry; a logged NaN has one.
        axes: those of "steps", "episodes" and "time" (seconds) that the log gives, each float64
            `[N]`, NaN where a row lacks it. Series of one log may share these arrays.
        is_axis: whether this is a column that positions the others, such as a step counter.
    """

    values: np.ndarray
    axes: dict[str, np.ndarray]
    is_axis: bool = False


# Series by (category, key). A log without categories has the category "".
Categorized = dict[tuple[str, str], Series]


def elapsed_seconds(times: np.ndarray, among: np.ndarray) -> np.ndarray:
    """Counts Unix times from the earliest `among` a log's times. Smaller ones are left as is."""
    earliest = np.fmin.reduce(among, initial=np.inf)
    if not _EARLIEST_UNIX_TIME < earliest < np.inf:
        return times
    # Clocks also count in milli-, micro- and nanoseconds.
    per_second = 1000.0 ** (np.log10(earliest / _EARLIEST_UNIX_TIME) // 3)
    return (times - earliest) / per_second if per_second > 1 else times - earliest


def canonical(name: str) -> str:
    """Folds the letter case and the spacing that people change in a header."""
    return "_".join(name.casefold().replace("-", " ").split())


def find_key(key: str, known: Collection[str]) -> str | None:
    """Returns `key` if it is known, or else the only known key that differs in case or spacing."""
    if key in known:
        return key
    alike = [name for name in known if canonical(name) == canonical(key)]
    return alike[0] if len(alike) == 1 else None


def unknown_key(key: str, known: Iterable[str], where: object) -> ValueError:
    """Returns the error for a key that is not there, which lists those that are."""
    return ValueError(f"No key {key!r} in {where}. The keys are: {', '.join(map(repr, known))}.")
