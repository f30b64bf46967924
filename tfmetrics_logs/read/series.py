"""The values of one key, and how a key is picked."""

import dataclasses
import functools
import os
import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from typing import TypeVar, cast

import numpy as np

PathLike = str | os.PathLike[str]
_Name = TypeVar("_Name", bound=PathLike)

AXES = ("steps", "episodes", "time")
EARLIEST_UNIX_TIME = 1e9  # September 2001. No run lasts that many seconds.


@dataclasses.dataclass(frozen=True, eq=False)
class Series:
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

    def take(self, rows: np.ndarray) -> "Series":
        """Returns the rows that an index or a mask picks."""
        axes = {axis: x[rows] for axis, x in self.axes.items()}
        attempts = None if self.attempts is None else self.attempts[rows]
        return Series(self.values[rows], axes, self.is_axis, self.doubt, attempts)


# Series by (category, key). A log without categories has the category "".
Categorized = dict[tuple[str, str], Series]


def elapsed_seconds(times: np.ndarray, among: np.ndarray) -> np.ndarray:
    """Counts Unix times from the earliest `among` a log's times. Smaller ones are left as is."""
    earliest = np.fmin.reduce(among, initial=np.inf)
    if not EARLIEST_UNIX_TIME < earliest < np.inf:
        return times
    # Clocks also count in milli-, micro- and nanoseconds.
    per_second = 1000.0 ** (np.log10(earliest / EARLIEST_UNIX_TIME) // 3)
    return (times - earliest) / per_second if per_second > 1 else times - earliest


@functools.lru_cache(1 << 14)
def canonical(name: str) -> str:
    """Folds the letter case and the spacing that people change in a name."""
    name = unicodedata.normalize("NFKC", name).casefold().strip().rstrip(".")
    # Before a digit it counts: "1-11" is not "11-1", and "x=-1" is not "x=1".
    return re.sub(r"(?<=\w)[\s_-]+", "_", re.sub(r"[\s_-]+(?![\s\d_-])", "", name))


def is_among(name: str, names: Iterable[str]) -> bool:
    """Whether one of `names` is `name`, in any case and spacing."""
    return canonical(name) in map(canonical, names)


def find_key(key: str, known: Collection[str]) -> str | None:
    """Returns `key` if it is known, or else the only known key that differs in case or spacing."""
    if key in known:
        return key
    alike = [name for name in known if canonical(name) == canonical(key)]
    return alike[0] if len(alike) == 1 else None


def ending_in(name: str, keys: Iterable[str]) -> list[str]:
    """Returns the nested keys whose last part is `name`."""
    return [key for key in keys if key.endswith((f"/{name}", f".{name}"))]


def unknown_key(key: str, known: Iterable[str], where: object) -> ValueError:
    """Returns the error for a key that is not there, which lists those that are."""
    return ValueError(f"No key {key!r} in {where}. The keys are: {', '.join(map(repr, known))}.")


def listed(given: _Name | Sequence[_Name] | None) -> list[_Name]:
    """Returns an argument that is one name or path, several, or None, as a list."""
    return [cast(_Name, given)] if isinstance(given, str | os.PathLike) else list(given or ())


def hashable(value: object) -> object:
    """Returns a setting with tuples for its lists and dicts, so that a frame can group by it."""
    if isinstance(value, dict):
        value = [list(item) for item in value.items()]
    return tuple(map(hashable, value)) if isinstance(value, list) else value
