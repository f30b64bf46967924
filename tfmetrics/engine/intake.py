"""From a caller's trajectory to the checked, flat rows that an update reads."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import tensorflow as tf

from tfmetrics.core import info
from tfmetrics.core.arrays import HOST, Array, Arrays
from tfmetrics.core.fields import as_numbers, field_of, step_type_of
from tfmetrics.core.nests import DENSE, as_arrays
from tfmetrics.core.rows import Batch, Rows, covers
from tfmetrics.core.sources import REWARD, Info, Source, UserFunction, summed
from tfmetrics.engine import functions

_Read = Callable[[Arrays, Any, Batch], tuple[Array, Array | None]]


class Intake:
    """Reads the step types and some sources, and nothing else.

    Args:
        wants_reward: whether rows get the reward even if no source needs it, where there is one.

    Attributes:
        sources: those that it reads, without repeats.
        readers: those of the info keys among them.
    """

    def __init__(self, sources: Iterable[Source], wants_reward: bool) -> None:
        self.sources = list(dict.fromkeys(sources))
        keys = dict.fromkeys(source.key for source in self.sources)
        readers = {key: InfoReader(key) for key in keys if isinstance(key, Info)}
        self.readers = list(readers.values())
        self.has_functions = any(isinstance(key, UserFunction) for key in keys)
        self._reads: list[_Read] = []
        for source in self.sources:
            read = readers[source.key].read if isinstance(source.key, Info) else _read_field
            read = functions.read if isinstance(source.key, UserFunction) else read
            self._reads.append(functools.partial(read, source))
        self._reward_index = self.sources.index(REWARD) if REWARD in self.sources else None
        self._wants_reward = wants_reward

    def rows(self, xp: Arrays, trajectory: Any, step_type: Array, batch: Batch) -> Rows:
        """`step_type` is the trajectory's, as `step_type_of` gave it."""
        next_step_type = step_type_of(xp, trajectory, "next_step_type")
        if xp is not HOST or step_type.ndim != 1 or next_step_type.shape != batch.shape:
            _check_shape("next_step_type", next_step_type, batch, exactly=True)
            step_type, next_step_type = batch.flat(step_type), batch.flat(next_step_type)
        values = [read(xp, trajectory, batch) for read in self._reads]
        if self._reward_index is not None:
            reward = values[self._reward_index][0]
        else:
            reward = _reward_if_any(xp, trajectory, batch) if self._wants_reward else None
        return Rows(step_type, next_step_type, reward, values, batch.width)


def flat_field(xp: Arrays, trajectory: Any, name: str, batch: Batch) -> Any:
    """A nest of `[n, ...]` numbers."""
    value = getattr(trajectory, name, None)
    if xp is HOST and isinstance(value, DENSE):
        array = value if type(value) is np.ndarray else HOST.asarray(value)
        if array.shape == batch.shape and array.dtype.kind in "biuf":
            return array if array.ndim == 1 else batch.flat(array)
    nest = as_arrays(field_of(trajectory, name))
    leaves = tf.nest.flatten(nest)
    if value is None or not leaves:
        raise ValueError(f"trajectory.{name} is empty, but a metric reads it; fill it in.")
    leaves = [as_numbers(xp, leaf, f"trajectory.{name}") for leaf in leaves]
    for leaf in leaves:
        _check_shape(name, leaf, batch, exactly=False)
    return tf.nest.pack_sequence_as(nest, [batch.flat(leaf) for leaf in leaves])


def _check_shape(name: str, leaf: Array, batch: Batch, exactly: bool) -> None:
    if not covers(batch.shape, leaf, exactly):
        raise ValueError(
            f"trajectory.{name} has shape {leaf.shape}, which does not fit the batch shape "
            f"{batch.shape} of step_type; give every field the same leading axes."
        )


def _read_field(source: Source, xp: Arrays, trajectory: Any, batch: Batch) -> tuple[Array, None]:
    return source.convert(xp, flat_field(xp, trajectory, source.key, batch)), None


def _reward_if_any(xp: Arrays, trajectory: Any, batch: Batch) -> Array | None:
    """No result needs it, so a trajectory need not have one that fits."""
    try:
        return summed(xp, flat_field(xp, trajectory, "reward", batch))
    except ValueError:
        return None


class InfoReader:
    """Reads one key of `policy_info`.

    Attributes:
        has_come: whether any row has given the key; in a graph, whether any may.
        others: the keys that came before it did.
    """

    def __init__(self, key: Info) -> None:
        self.info = key
        self.has_come = False
        self.others: set[str] = set()
        self._what = f"policy_info[{key.key!r}]"
        self._indices = {name: index for index, name in enumerate(key.names)}

    def read(self, source: Source, xp: Arrays, trajectory: Any, batch: Batch) -> tuple[Array, Any]:
        """The source's `[n]` values, and if it is optional, booleans for who gave one."""
        policy_info = field_of(trajectory, "policy_info")
        column = info.find(xp, policy_info, self.info.key, batch.shape)
        if not self.has_come:
            self.others.update(info.keys_in(policy_info))
            is_in_any = column and (
                xp is not HOST or column.present is None or column.present.any()
            )
            self.has_come = bool(is_in_any)
        if column is None:
            column = self._absent(xp, trajectory, batch)
        else:
            present = None if column.present is None else batch.flat(column.present)
            column = info.Column(self._numbers(xp, column.values, batch), present)
        return source.convert(xp, column), column.present if source.is_optional else None

    def _absent(self, xp: Arrays, trajectory: Any, batch: Batch) -> info.Column:
        if self.info.is_required:
            raise ValueError(
                f"trajectory.policy_info has no {self.info.key!r}; supply it, as RecordMetrics "
                "and Driver do, or give the metric another key or a predicate."
            )
        nobody = xp.falses(xp.size(batch.flat(step_type_of(xp, trajectory))))
        return info.Column(nobody, nobody)

    def _numbers(self, xp: Arrays, values: Array, batch: Batch) -> Array:
        if xp is HOST and values.shape == batch.shape and values.dtype.kind in "biuf":
            return batch.flat(values)
        if self._indices and values.dtype is np.dtype(object):
            numbers = (
                -1 if name is None or isinstance(name, str) else name for name in values.flat
            )
            values = np.reshape([*map(self._indices.get, values.flat, numbers)], values.shape)
        values = batch.flat(as_numbers(xp, values, self._what))
        if set(values.shape[1:]) - {1}:
            raise ValueError(
                f"{self._what} must have one value for each row, but has the shape "
                f"{values.shape[1:]} for each; use EpisodeSumMetric for a function of several."
            )
        return values[(..., *[0] * (len(values.shape) - 1))]
