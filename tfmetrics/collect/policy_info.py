"""An environment's `info` as the `policy_info` of rows, with the same keys at every step."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from tfmetrics.collect.info import StepInfo, overlay
from tfmetrics.collect.reads import Reads
from tfmetrics.collect.step_types import GRAPH
from tfmetrics.core.arrays import HOST
from tfmetrics.core.info import Column
from tfmetrics.core.nests import map_arrays
from tfmetrics.trajectory import Trajectory

SUCCESS_KEY, NEXT_OBSERVATION = "is_success", "next_observation"
_TENSOR_DTYPES = frozenset(np.dtype(code) for code in "?bhilqBHILQefd")


class InfoColumns:
    """Gives `{key: values, "_" + key: who gave it}`, with zeros for one that has come before.

    A key that names a group holds for a whole episode once given, even by its reset. A user's code
    gets every numeric key too, to choose from.
    """

    def __init__(self, reads: Reads) -> None:
        self._keys, self._takes_all = sorted(reads.info_keys), reads.anything
        self._groups: dict[str, Column | None] = dict.fromkeys(reads.group_keys)
        self._examples: dict[str, np.ndarray] = {}  # No rows, but the dtype and shape of a key.
        self._others: dict[str, None] = {}
        self._is_new = True
        self._yet_to_come = set(self._keys)

    def restart(self, mask: np.ndarray, info: StepInfo) -> None:
        """Takes the groups of the `[B]` environments in `mask` from the info of their reset."""
        if self._yet_to_come:
            self._note_keys(info)
        for key, old in self._groups.items():
            self._groups[key] = overlay(_only(old, ~mask), _only(info.get_current(key), mask))

    def read(self, info: StepInfo, ends: np.ndarray) -> dict[str, Any]:
        """The columns of rows whose `[B]` or `[T, B]` booleans `ends` say where episodes end."""
        if self._takes_all or (self._yet_to_come and (self._is_new or ends.any())):
            self._note_keys(info)
            self._is_new = False
        # Until its key has come, a metric lists those that have.
        is_listed = self._yet_to_come and not self._takes_all
        columns: dict[str, Any] = dict.fromkeys(self._others) if is_listed else {}
        for key in self._keys:
            column = self._group(key, info, ends) if key in self._groups else info.get(key)
            if column and (column.values.ndim > ends.ndim or column.values.dtype.kind in "OSUc"):
                self._check_scalar(key, column.values, ends.size)
            if column is None and key in self._yet_to_come:
                continue
            self._yet_to_come.discard(key)
            if column is None or self._takes_all or key not in self._examples:
                column = self._steady(key, column, ends.shape)
            columns[key], columns["_" + key] = column
        if self._takes_all:
            for key in [key for key in self._others if key not in columns]:
                column = self._if_usable(key, info, ends.ndim)
                if column is not None or key in self._examples:
                    columns[key], columns[f"_{key}"] = self._steady(key, column, ends.shape)
        return columns

    def _note_keys(self, info: StepInfo) -> None:
        self._others.update(dict.fromkeys(info.names()))
        self._yet_to_come = {
            key for key in self._yet_to_come if key not in self._others and not info.get(key)
        }

    def _check_scalar(self, key: str, values: np.ndarray, num_rows: int) -> None:
        """Refuses now what one observer would refuse after another has counted the step."""
        is_number = values.dtype.kind not in "OSUc" or key in self._groups
        if not (is_number and values.size == num_rows):
            raise ValueError(
                f"info[{key!r}] must hold one real number for each environment, but is {values!r}. "
                "Name a key within it, or compute a number from it with EpisodeMetric."
            )

    def _group(self, key: str, info: StepInfo, ends: np.ndarray) -> Column | None:
        given, upcoming = info.get(key), info.get_next_episode(key)
        if ends.ndim == 1:
            return self._carry(key, given, upcoming, ends)
        rows = [self._carry(key, _at(given, t), _at(upcoming, t), e) for t, e in enumerate(ends)]
        example = next((row for row in rows if row is not None), None)
        if example is None:
            return None
        absent = Column(example.values, np.zeros_like(example.present))
        return Column(*map(np.stack, zip(*(row or absent for row in rows), strict=True)))

    def _carry(
        self, key: str, given: Column | None, upcoming: Column | None, ends: np.ndarray
    ) -> Column | None:
        """The groups of a `[B]` step. It keeps those of the episodes that go on or now start."""
        column = overlay(self._groups[key], given)
        going_on = column and Column(column.values.copy(), column.present > ends)
        self._groups[key] = overlay(going_on, _only(upcoming, True)) if upcoming else going_on
        return column

    def _if_usable(self, key: str, info: StepInfo, rank: int) -> Column | None:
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

    def _steady(self, key: str, column: Column | None, shape: tuple[int, ...]) -> Column:
        """A copy of `column`, in a dtype that only ever widens: each new one costs a trace."""
        example = self._examples.get(key)
        if column is None:
            example = np.zeros(0, np.float32) if example is None else example
            return Column(np.zeros(shape + example.shape[1:], example.dtype), np.zeros(shape, bool))
        values, present = column
        if example is None or example.dtype != values.dtype:
            dtype = values.dtype if example is None else np.result_type(example, values)
            example = self._examples[key] = np.zeros((0, *values.shape[len(shape) :]), dtype)
        values = values.astype(example.dtype)
        values[~present] = 0
        return Column(values, present.copy())


def for_users(rows: Trajectory, withheld: Collection[str]) -> Trajectory:
    """Copies in the dtypes that users' code is promised, with successes as `[B]` booleans."""
    xp = HOST if isinstance(rows.step_type, np.ndarray) else GRAPH
    info, nobody = rows.policy_info, rows.step_type < 0
    successes = info.get(SUCCESS_KEY, nobody)
    if xp is HOST:
        successes = successes.astype(bool).reshape(*nobody.shape, -1).all(axis=-1)
    if withheld:
        info = {key: value for key, value in info.items() if key not in withheld}
    return Trajectory(*rows).replace(
        step_type=xp.copy(rows.step_type, np.int32),
        policy_info={**info, SUCCESS_KEY: successes},
        next_step_type=xp.copy(rows.next_step_type, np.int32),
        reward=map_arrays(lambda part: xp.copy(part, np.float64), rows.reward),
    )


class InfoOnRequest(dict[str, Any]):
    """The `policy_info` for a plain function. It gives any key when asked, but lists only one.

    So rows keep one structure whatever the environment gives, and fit a replay buffer's spec.
    """

    everything: Mapping[str, Any] = {}

    @classmethod
    def of(cls, columns: Mapping[str, Any]) -> "InfoOnRequest":
        info = cls({SUCCESS_KEY: columns[SUCCESS_KEY]})
        info.everything = columns
        return info

    def __missing__(self, key: str) -> Any:
        return self.everything[key]

    def __contains__(self, key: object) -> bool:
        return super().__contains__(key) or key in self.everything

    def get(self, key: str, default: Any = None) -> Any:
        return super().get(key, self.everything.get(key, default))


def _only(column: Column | None, mask: np.ndarray | bool) -> Column | None:
    return column and Column(column.values.copy(), column.present & mask)


def _at(column: Column | None, step: int) -> Column | None:
    return column and Column(column.values[step], column.present[step])
