"""An environment's `info` at one step, which may also describe a reset within that step."""

import functools
import reprlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from tfmetrics.core.arrays import HOST
from tfmetrics.core.info import Column, find, keys_in, of_each_row
from tfmetrics.core.nests import map_arrays, on_host

FINAL_INFO = "final_info"
_MAPPINGS = dict, Mapping  # The first is quicker to check.
_FINAL_OBSERVATIONS = ("final_obs", "final_observation", "terminal_observation")
_FINAL_KEYS = FINAL_INFO, *_FINAL_OBSERVATIONS


class StepInfo:
    """The `info` of rows of a batch shape: a dict of arrays, or a dict for each row.

    Its columns always say who gave a value.
    """

    def __init__(self, info: Any, shape: tuple[int, ...]) -> None:
        if info is not None and not isinstance(info, _MAPPINGS):
            given, info = info, of_each_row(info, shape)
            if info is None:
                raise ValueError(
                    "info must be a dict of arrays, or a list of dicts that fits the batch shape "
                    f"{shape}, but is {reprlib.repr(given)}."
                )
        self._info = {} if info is None else info
        self._shape = shape
        self._sources: Column | None = None
        self._was_reset = (
            self._who_was_reset() if type(info) is not dict or FINAL_INFO in info else None
        )

    def spread(self, sources: np.ndarray, present: np.ndarray) -> None:
        """From now on, row `i` of a column is row `sources[i]` of the info, where `present`."""
        self._sources = Column(sources, present)
        self._was_reset = None if self._was_reset is None else self._was_reset[sources] & present

    def get(self, key: str) -> Column | None:
        """What the step itself gave for `key`, if anything."""
        current, was_reset = self.get_current(key), self._was_reset
        if was_reset is None:
            return current
        # Where an environment was reset within the step, `info` describes the next episode.
        current = current and Column(current.values, current.present & ~was_reset)
        return overlay(current, self.get_current(f"{FINAL_INFO}/{key}"))

    def get_next_episode(self, key: str) -> Column | None:
        """What resets within the step gave for `key`, if anything."""
        was_reset = self._was_reset
        current = None if was_reset is None else self.get_current(key)
        return current and Column(current.values, current.present & was_reset)

    def get_current(self, key: str) -> Column | None:
        """The top-level value of `key`, ignoring `final_info`."""
        column = find(HOST, self._info, key, self._shape)
        if column is not None and column.present is None:
            column = Column(column.values, _everyone(self._shape))
        if column is None or self._sources is None:
            return column
        sources, present = self._sources
        return Column(column.values[sources], column.present[sources] & present)

    def final_observation(self, index: int) -> Any:
        """The observation that a reset within the step has replaced in a row, or None."""
        is_dict = isinstance(self._info, Mapping)
        info = self._info if is_dict else self._info[index]
        found = next((info[key] for key in _FINAL_OBSERVATIONS if key in info), None)
        if is_dict and isinstance(found, Mapping):  # A batch of dicts, as ManiSkill gives it.
            return map_arrays(lambda rows: rows[index], found)
        return found[index] if is_dict and found is not None else found

    def has_final_entries(self) -> bool:
        """Whether it keeps a last observation or info apart, which shows a reset in the step."""
        infos = [self._info] if isinstance(self._info, Mapping) else self._info.flat
        return any(key in (each or ()) for each in infos for key in _FINAL_KEYS)

    def names(self) -> list[str]:
        """Every key that `get` may find."""
        names = dict.fromkeys(name.removeprefix(f"{FINAL_INFO}/") for name in keys_in(self._info))
        return [n for n in names if n.partition("/")[0] not in _FINAL_KEYS]

    def _who_was_reset(self) -> np.ndarray | None:
        info = self._info
        if type(info) is np.ndarray:
            given = np.reshape([FINAL_INFO in (each or ()) for each in info.flat], self._shape)
        elif FINAL_INFO in info:
            mask = info.get(f"_{FINAL_INFO}")
            given = _not_none(info[FINAL_INFO], self._shape) if mask is None else on_host(mask)
        else:
            return None
        return given if given.any() else None


def overlay(below: Column | None, above: Column | None) -> Column | None:
    """The values of `above` where it has some, and otherwise those of `below`."""
    if below is None or above is None or below.values.shape != above.values.shape:
        return above or below
    if b"\0" not in above.present.tobytes():  # Far quicker than `all`.
        return above
    values = HOST.where(above.present, above.values, below.values)
    return Column(values, below.present | above.present)


@functools.lru_cache(maxsize=16)
def _everyone(shape: tuple[int, ...]) -> np.ndarray:
    present = np.ones(shape, bool)
    present.flags.writeable = False
    return present


def _not_none(infos: Any, shape: tuple[int, ...]) -> np.ndarray:
    if isinstance(infos, Mapping):
        return np.ones(shape, bool)
    return np.reshape([each is not None for each in np.array(infos, object).flat], shape)
