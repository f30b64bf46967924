"""Looking a key up in an environment's `info`, whichever of the usual forms that has."""

import reprlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfmetrics.collect.arrays import is_foreign_array, on_host

FINAL_INFO = "final_info"
_DEEPEST_LISTED = 6  # A dict may hold itself.
_FINAL_OBSERVATIONS = ("final_obs", "terminal_observation")


class Column(NamedTuple):
    """The `[B, ...]` values of a key, and `[B]` booleans for who gave one."""

    values: np.ndarray
    present: np.ndarray


class StepInfo:
    """The `info` of rows of a batch shape: a dict of arrays, or a dict for each row.

    In a dict of arrays, "_key" may mark who gave "key". A nested key is written "a/b".
    """

    def __init__(self, info: Any, shape: tuple[int, ...]) -> None:
        if info is not None and not isinstance(info, Mapping):
            given, info = info, _of_each_row(info, shape)
            if info is None:
                raise ValueError(
                    f"info must be a dict of arrays, or a dict for each of the {shape} rows, but "
                    f"is {reprlib.repr(given)}."
                )
        self._info = {} if info is None else info
        self._shape = shape
        self._sources: Column | None = None

    def spread(self, sources: np.ndarray, present: np.ndarray) -> None:
        """From now on, row `i` of a column is row `sources[i]` of the info, where `present`."""
        self._sources = Column(sources, present)

    def get(self, key: str) -> Column | None:
        """What the step itself gave for `key`, if anything."""
        current = self.get_current(key)
        was_reset = self._who_gave(FINAL_INFO)
        if was_reset is None:
            return current
        # Where an environment was reset within the step, `info` describes the next episode.
        current = current and Column(current.values, current.present & ~was_reset)
        return overlay(current, self.get_current(f"{FINAL_INFO}/{key}"))

    def get_next_episode(self, key: str) -> Column | None:
        """What resets within the step gave for `key`, if anything."""
        was_reset = self._who_gave(FINAL_INFO)
        current = None if was_reset is None else self.get_current(key)
        return current and Column(current.values, current.present & was_reset)

    def get_current(self, key: str) -> Column | None:
        """`key` as it stands, with no regard for `final_info`."""
        column = _find(self._info, key, self._shape)
        if column is None or self._sources is None:
            return column
        sources, present = self._sources
        return Column(column.values[sources], column.present[sources] & present)

    def final_observation(self, index: int) -> Any:
        """The observation that a reset within the step has replaced in a row, or None."""
        is_dict = isinstance(self._info, Mapping)
        info = self._info if is_dict else self._info[index]
        found = next((info[key] for key in _FINAL_OBSERVATIONS if key in info), None)
        return found[index] if is_dict and found is not None else found

    def names(self) -> list[str]:
        """Every key that `get` may find."""
        names = (name.removeprefix(f"{FINAL_INFO}/") for name in _names(self._info))
        return [name for name in dict.fromkeys(names) if name != FINAL_INFO]

    def _who_gave(self, key: str) -> np.ndarray | None:
        if not isinstance(self._info, Mapping):
            given = np.reshape([key in (each or ()) for each in self._info.flat], self._shape)
        elif key in self._info:
            mask = self._info.get(f"_{key}")
            given = _not_none(self._info[key], self._shape) if mask is None else on_host(mask)
        else:
            return None
        if self._sources is not None:
            given = given[self._sources.values] & self._sources.present
        return given if given.any() else None


def overlay(below: Column | None, above: Column | None) -> Column | None:
    """The values of `above` where it has some, and otherwise those of `below`."""
    if below is None or above is None or below.values.shape != above.values.shape:
        return above or below
    values = below.values.astype(np.result_type(below.values, above.values))
    values[above.present] = above.values[above.present]
    return Column(values, below.present | above.present)


def value_of(info: Any, key: str) -> Any:
    """`key` in the info of one environment, or None."""
    if not isinstance(info, Mapping):
        return None
    head, _, rest = key.partition("/")
    return info[key] if key in info else value_of(info.get(head), rest)


def _of_each_row(rows: Any, shape: tuple[int, ...]) -> np.ndarray | None:
    """Nested lists as objects of `shape`, or None. NumPy itself would look into the items too."""
    if isinstance(rows, np.ndarray):
        return rows if rows.shape == shape else None
    items = [rows]
    for size in shape:
        if not all(_has_length(each, size) for each in items):
            return None
        items = [item for each in items for item in each]
    return np.fromiter(items, object, len(items)).reshape(shape)


def _has_length(value: Any, size: int) -> bool:
    if isinstance(value, list | tuple):
        return len(value) == size
    return tuple(getattr(value, "shape", ()))[:1] == (size,)


def _find(info: Any, key: str, shape: tuple[int, ...]) -> Column | None:
    if not isinstance(info, Mapping):
        each = _of_each_row(info, shape)
        return None if each is None else _stack([value_of(x, key) for x in each.flat], shape)
    name, _, rest = (key, "", "") if key in info else key.partition("/")
    if name not in info:
        return None
    column = _find(info[name], rest, shape) if rest else _column(name, info[name], shape)
    mask = info.get(f"_{name}")
    if column is None or mask is None:
        return column
    return Column(column.values, column.present & on_host(mask).astype(bool, copy=False))


def _column(key: str, values: Any, shape: tuple[int, ...]) -> Column | None:
    if isinstance(values, list | tuple):
        each = _of_each_row(values, shape)
        if each is None:
            raise ValueError(f"info[{key!r}] is {reprlib.repr(values)}, for rows of shape {shape}.")
        return _stack(list(each.flat), shape)
    array = on_host(values)
    if array.shape[: len(shape)] != shape:
        raise ValueError(f"info[{key!r}] has the shape {array.shape}, for rows of {shape}.")
    if array.dtype.kind in "OU":
        return _stack(array.reshape(-1, *array.shape[len(shape) :]).tolist(), shape)
    return Column(array, np.ones(shape, bool))


def _stack(values: Sequence[Any], shape: tuple[int, ...]) -> Column | None:
    """A column of each row's value or None: of numbers if they make an array, else of objects."""
    present = np.array([value is not None for value in values])
    given = [on_host(x) if is_foreign_array(x) else x for x in values if x is not None]
    if not given:
        return None
    try:
        numbers = np.array(given)
    except ValueError:  # Ragged.
        numbers = None
    if numbers is None or numbers.dtype.kind not in "biuf":
        column = np.fromiter(values, object, len(values))
    else:
        column = np.zeros((len(values), *numbers.shape[1:]), numbers.dtype)
        column[present] = numbers
    return Column(column.reshape(shape + column.shape[1:]), present.reshape(shape))


def _not_none(infos: Any, shape: tuple[int, ...]) -> np.ndarray:
    if isinstance(infos, Mapping):
        return np.ones(shape, bool)
    return np.reshape([each is not None for each in np.array(infos, object).flat], shape)


def _names(info: Any, depth: int = 0) -> Iterator[str]:
    if not isinstance(info, Mapping):
        for each in np.array(info, object).flat:
            if isinstance(each, Mapping):
                yield from _names(each, depth)
        return
    for key, value in info.items():
        if not isinstance(key, str) or key in _FINAL_OBSERVATIONS:
            continue
        if isinstance(value, Mapping) or key == FINAL_INFO:
            if depth < _DEEPEST_LISTED:
                yield from (f"{key}/{name}" for name in _names(value, depth + 1))
        elif not (key.startswith("_") and key[1:] in info):
            yield key
