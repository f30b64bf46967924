"""From an environment's `info`, in any of its forms, to the `policy_info` of a trajectory."""

import functools
import reprlib
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from tfmetrics.collect.step_types import GRAPH
from tfmetrics.core.arrays import HOST
from tfmetrics.core.info import InfoValues, find, keys_in, of_each_row
from tfmetrics.core.nests import map_arrays, on_host
from tfmetrics.metrics.presets import SUCCESS_KEY
from tfmetrics.trajectory import Trajectory

Info = Any  # As an environment gives it.

FINAL_INFO, NEXT_OBSERVATION = "final_info", "next_observation"
_MAPPINGS = dict, Mapping  # The first is quicker to check.
_FINAL_OBSERVATIONS = ("final_obs", "final_observation", "terminal_observation")
_FINAL_KEYS = FINAL_INFO, *_FINAL_OBSERVATIONS
_TENSOR_DTYPES = frozenset(np.dtype(code) for code in "?bhilqBHILQefd")


class StepInfo:
    """The `info` of a step or a rollout: a dict of arrays, or a dict for each transition.

    If an environment was reset within the step, its entries describe the new episode, and those of
    the step itself are under "final_info". Values come with booleans for who gave one.

    Attributes:
        shape: the batch shape.
    """

    def __init__(self, info: object, shape: tuple[int, ...]) -> None:
        if info is not None and not isinstance(info, _MAPPINGS):
            given, info = info, of_each_row(info, shape)
            if info is None:
                raise ValueError(
                    "info must be a dict of arrays, or a list of dicts that fits the batch shape "
                    f"{shape}, but is {reprlib.repr(given)}."
                )
        self._info: Info = {} if info is None else info
        self.shape = shape
        self._sources: InfoValues | None = None
        self._was_reset = (
            self._who_was_reset() if type(info) is not dict or FINAL_INFO in info else None
        )

    def spread(self, sources: np.ndarray, present: np.ndarray) -> None:
        """From now on, environment `i` has entry `sources[i]` of the info, where `present`."""
        self._sources = InfoValues(sources, present)
        self._was_reset = None if self._was_reset is None else self._was_reset[sources] & present

    def get(self, key: str) -> InfoValues | None:
        """What the step itself gave for `key`, if anything."""
        current, was_reset = self.get_current(key), self._was_reset
        if was_reset is None:
            return current
        # Where an environment was reset within the step, `info` describes the next episode.
        current = current and InfoValues(current.values, current.present & ~was_reset)
        return _overlay(current, self.get_current(f"{FINAL_INFO}/{key}"))

    def get_next_episode(self, key: str) -> InfoValues | None:
        """What resets within the step gave for `key`, if anything."""
        was_reset = self._was_reset
        current = None if was_reset is None else self.get_current(key)
        return current and InfoValues(current.values, current.present & was_reset)

    def get_current(self, key: str) -> InfoValues | None:
        """The top-level value of `key`, ignoring `final_info`."""
        column = find(HOST, self._info, key, self.shape)
        if column is not None and column.present is None:
            column = InfoValues(column.values, _everyone(self.shape))
        if column is None or self._sources is None:
            return column
        sources, present = self._sources
        return InfoValues(column.values[sources], column.present[sources] & present)

    def final_observation(self, index: int) -> object:
        """The observation that a reset within the step has replaced for one environment."""
        is_dict = isinstance(self._info, Mapping)
        info = self._info if is_dict else self._info[index]
        found = next((info[key] for key in _FINAL_OBSERVATIONS if key in info), None)
        if is_dict and isinstance(found, Mapping):  # A batch of dicts, as ManiSkill gives it.
            return map_arrays(lambda array: array[index], found)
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
            given = np.reshape([FINAL_INFO in (each or ()) for each in info.flat], self.shape)
        elif FINAL_INFO in info:
            mask = info.get(f"_{FINAL_INFO}")
            given = _not_none(info[FINAL_INFO], self.shape) if mask is None else on_host(mask)
        else:
            return None
        return given if given.any() else None


class InfoColumns:
    """Makes a `policy_info` of each step's info, as `{key: values, "_" + key: who gave it}`.

    A key seen earlier but missing now is filled with zeros. A key that names a group holds for a
    whole episode once given, even by its reset.

    Args:
        keys: those that built-in metrics read, which include the `group_keys`.
        takes_all: whether to add every other key that holds numbers, for a user's code.
    """

    def __init__(self, keys: Collection[str], group_keys: Collection[str], takes_all: bool) -> None:
        self._keys, self._takes_all = sorted(keys), takes_all
        self._groups: dict[str, InfoValues | None] = dict.fromkeys(group_keys)
        self._examples: dict[str, np.ndarray] = {}  # Empty arrays with each key's dtype and shape.
        self._seen: dict[str, None] = {}  # The keys so far, as an ordered set.
        self._is_first_step = True
        self._awaited = set(self._keys)  # Those that no step has had.

    def restart(self, mask: np.ndarray, info: StepInfo) -> None:
        """Takes the groups of the `[B]` environments in `mask` from the info of their reset."""
        if self._awaited:
            self._note_keys(info)
        for key, old in self._groups.items():
            self._groups[key] = _overlay(_only(old, ~mask), _only(info.get_current(key), mask))

    def read(self, info: StepInfo, ends: np.ndarray) -> dict[str, object]:
        """The `policy_info`, given the `[B]` or `[T, B]` booleans for where episodes end."""
        if self._takes_all or (self._awaited and (self._is_first_step or ends.any())):
            self._note_keys(info)
            self._is_first_step = False
        # A metric whose key has not come reports which keys have, so pass on their names.
        is_listed = self._awaited and not self._takes_all
        columns: dict[str, object] = dict.fromkeys(self._seen) if is_listed else {}
        for key in self._keys:
            column = self._group(key, info, ends) if key in self._groups else info.get(key)
            if column and (column.values.ndim > ends.ndim or column.values.dtype.kind in "OSUc"):
                self._check_scalar(key, column.values, ends.size)
            if column is None and key in self._awaited:
                continue
            self._awaited.discard(key)
            if column is None or self._takes_all or key not in self._examples:
                column = self._with_stable_dtype(key, column, ends.shape)
            columns[key], columns["_" + key] = column
        if self._takes_all:
            for key in [key for key in self._seen if key not in columns]:
                column = self._if_usable(key, info, ends.ndim)
                if column is not None or key in self._examples:
                    column = self._with_stable_dtype(key, column, ends.shape)
                    columns[key], columns["_" + key] = column
        return columns

    def _note_keys(self, info: StepInfo) -> None:
        self._seen.update(dict.fromkeys(info.names()))
        self._awaited = {
            key for key in self._awaited if key not in self._seen and not info.get(key)
        }

    def _check_scalar(self, key: str, values: np.ndarray, size: int) -> None:
        """Raises now, or else a metric would raise after others have counted the step."""
        is_number = values.dtype.kind not in "OSUc" or key in self._groups
        if not (is_number and values.size == size):
            raise ValueError(
                f"info[{key!r}] must hold one real number for each environment, but is {values!r}. "
                "Name a key within it, or compute a number from it with EpisodeMetric."
            )

    def _group(self, key: str, info: StepInfo, ends: np.ndarray) -> InfoValues | None:
        """The group of each transition: the last value of `key` that its episode has given."""
        given, upcoming = info.get(key), info.get_next_episode(key)
        if ends.ndim == 1:
            return self._carry(key, given, upcoming, ends)
        steps = [self._carry(key, _at(given, t), _at(upcoming, t), e) for t, e in enumerate(ends)]
        example = next(filter(None, steps), None)
        if example is None:
            return None
        absent = InfoValues(example.values, np.zeros_like(example.present))
        return InfoValues(*map(np.stack, zip(*(step or absent for step in steps), strict=True)))

    def _carry(
        self, key: str, given: InfoValues | None, upcoming: InfoValues | None, ends: np.ndarray
    ) -> InfoValues | None:
        """The groups of a `[B]` step. It keeps those of the episodes that go on or now start."""
        column = _overlay(self._groups[key], given)
        going_on = column and InfoValues(column.values.copy(), column.present & ~ends)
        self._groups[key] = _overlay(going_on, _only(upcoming, True)) if upcoming else going_on
        return column

    def _if_usable(self, key: str, info: StepInfo, rank: int) -> InfoValues | None:
        """The key's column if it holds numbers fit for a tensor, in the shape that it has had."""
        try:
            column = info.get(key)
        except Exception:  # Nobody is known to read this key, and it may hold any object.
            return None
        if column is None or column.values.dtype not in _TENSOR_DTYPES:
            return None
        example = self._examples.get(key)
        fits = example is None or example.shape[1:] == column.values.shape[rank:]
        return column if fits else None

    def _with_stable_dtype(
        self, key: str, column: InfoValues | None, shape: tuple[int, ...]
    ) -> InfoValues:
        """A copy of `column`, in a dtype that only ever widens: each new one costs a trace."""
        example = self._examples.get(key)
        if column is None:
            example = np.zeros(0, np.float32) if example is None else example
            return InfoValues(
                np.zeros(shape + example.shape[1:], example.dtype), np.zeros(shape, bool)
            )
        values, present = column
        if example is None or example.dtype != values.dtype:
            dtype = values.dtype if example is None else np.result_type(example, values)
            example = self._examples[key] = np.zeros((0, *values.shape[len(shape) :]), dtype)
        values = values.astype(example.dtype)
        values[~present] = 0
        return InfoValues(values, present.copy())


def for_users(steps: Trajectory, withheld: Collection[str]) -> Trajectory:
    """Copies in the dtypes that users' code is promised, with successes as `[B]` booleans."""
    xp = HOST if isinstance(steps.step_type, np.ndarray) else GRAPH
    info, nobody = steps.policy_info, steps.step_type < 0
    successes = info.get(SUCCESS_KEY, nobody)
    if xp is HOST:
        successes = successes.astype(bool).reshape(*nobody.shape, -1).all(axis=-1)
    if withheld:
        info = {key: value for key, value in info.items() if key not in withheld}
    return Trajectory(*steps).replace(
        step_type=xp.copy(steps.step_type, np.int32),
        policy_info={**info, SUCCESS_KEY: successes},
        next_step_type=xp.copy(steps.next_step_type, np.int32),
        reward=map_arrays(lambda part: xp.copy(part, np.float64), steps.reward),
    )


class InfoOnRequest(dict[str, object]):
    """The `policy_info` for a plain function. It gives any key when asked, but lists only one.

    So trajectories keep one structure whatever the environment gives, to fit a replay buffer.
    """

    everything: Mapping[str, object] = {}

    @classmethod
    def of(cls, columns: Mapping[str, object]) -> "InfoOnRequest":
        info = cls({SUCCESS_KEY: columns[SUCCESS_KEY]})
        info.everything = columns
        return info

    def __missing__(self, key: str) -> object:
        return self.everything[key]

    def __contains__(self, key: object) -> bool:
        return super().__contains__(key) or key in self.everything

    def get(self, key: str, default: object = None) -> object:
        return super().get(key, self.everything.get(key, default))


def _only(column: InfoValues | None, mask: np.ndarray | bool) -> InfoValues | None:
    return column and InfoValues(column.values.copy(), column.present & mask)


def _at(column: InfoValues | None, step: int) -> InfoValues | None:
    return column and InfoValues(column.values[step], column.present[step])


def _overlay(below: InfoValues | None, above: InfoValues | None) -> InfoValues | None:
    """The values of `above` where it has some, and otherwise those of `below`."""
    if below is None or above is None or below.values.shape != above.values.shape:
        return above or below
    if b"\0" not in above.present.tobytes():  # Far quicker than `all`.
        return above
    values = HOST.where(above.present, above.values, below.values)
    return InfoValues(values, below.present | above.present)


@functools.lru_cache(maxsize=16)
def _everyone(shape: tuple[int, ...]) -> np.ndarray:
    present = np.ones(shape, bool)
    present.flags.writeable = False
    return present


def _not_none(infos: object, shape: tuple[int, ...]) -> np.ndarray:
    if isinstance(infos, Mapping):
        return np.ones(shape, bool)
    return np.reshape([each is not None for each in np.array(infos, object).flat], shape)
