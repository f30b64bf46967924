"""From a caller's trajectory to the checked, flat rows that an update reads."""

import functools
from collections.abc import Callable, Iterable
from typing import Any, Protocol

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


class Path(Protocol):
    """A way to apply rows in eager code. `HostPath` has the meanings."""

    def attempt(self, *fields: Any) -> bool: ...
    def apply(self, rows: Rows) -> None: ...


class Intake:
    """Reads the step types, the reward and some other sources, and nothing else.

    Args:
        wants_reward: whether rows get the reward even if no source needs it, where there is one.

    Attributes:
        sources: those other than the reward, without repeats.
        readers: those of the info keys among them.
    """

    def __init__(self, sources: Iterable[Source], wants_reward: bool) -> None:
        every = dict.fromkeys(sources)
        self.sources = [source for source in every if source != REWARD]
        self._needs_reward, self._wants_reward = REWARD in every, wants_reward
        readers = {s.key: InfoReader(s.key) for s in self.sources if isinstance(s.key, Info)}
        self.readers = list(readers.values())
        self.has_functions = any(isinstance(source.key, UserFunction) for source in self.sources)
        self._reads: list[_Read] = []
        for source in self.sources:
            read = readers[source.key].read if isinstance(source.key, Info) else _read_field
            read = functions.read if isinstance(source.key, UserFunction) else read
            self._reads.append(functools.partial(read, source))

    def values(self, xp: Arrays, trajectory: Any, batch: Batch) -> list[tuple[Array, Any]]:
        return [read(xp, trajectory, batch) for read in self._reads]

    def rows(self, xp: Arrays, trajectory: Any, batch: Batch, values: Any = None) -> Rows:
        """`values` are what the method of that name gave, if it has been called."""
        types = [step_type_of(xp, trajectory, name) for name in Rows._fields[:2]]
        _check_shape("next_step_type", types[1], batch, exactly=True)
        reward = None
        try:
            if self._needs_reward or self._wants_reward:
                reward = summed(xp, flat_field(xp, trajectory, "reward", batch))
        except ValueError:
            if self._needs_reward:
                raise
        values = self.values(xp, trajectory, batch) if values is None else values
        return Rows(batch.flat(types[0]), batch.flat(types[1]), reward, values, batch.width)

    def stepper(self, path_now: Callable[[], Path], batch: Batch) -> Callable[[Any], None]:
        """A function that applies eager steps whose `step_type` has the shape of the batch.

        Nearly always the kernel can take the fields as they are, and checks them itself.
        """
        reads, width, first_path = self._reads, batch.width, path_now()
        reads_reward = self._needs_reward or self._wants_reward

        def step(rows: Any) -> None:
            values = [read(HOST, rows, batch) for read in reads] if reads else reads
            reward = getattr(rows, "reward", None) if reads_reward else None
            next_step_type = getattr(rows, "next_step_type", None)
            path = path_now() if reads else first_path  # A user's function may move the state.
            if not path.attempt(rows.step_type, next_step_type, reward, values, width):
                path.apply(self.rows(HOST, rows, batch, values))

        return step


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
    return source.convert(xp, flat_field(xp, trajectory, str(source.key), batch)), None


class InfoReader:
    """Reads one key of `policy_info`.

    Attributes:
        has_come: whether any rows have had the key, even with the value None.
        others: the keys seen until then.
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
            self.has_come = column is not None or self.info.key in self.others
        if column is None:
            column = self._absent(xp, trajectory, batch)
        elif not (
            xp is HOST
            and column.values.ndim == len(batch.shape) == 1
            and column.values.dtype.kind in "biuf"
        ):
            present = None if column.present is None else batch.flat(column.present)
            column = info.Column(self._numbers(xp, column.values, batch), present)
        return source.convert(xp, column), column.present if source.is_optional else None

    def _absent(self, xp: Arrays, trajectory: Any, batch: Batch) -> info.Column:
        if self.info.is_required:
            raise ValueError(
                f"trajectory.policy_info has no {self.info.key!r}. Add that key, as RecordMetrics "
                "and Driver do, or give the metric another key or a predicate."
            )
        nobody = xp.falses(xp.size(batch.flat(step_type_of(xp, trajectory))))
        return info.Column(nobody, nobody)

    def _numbers(self, xp: Arrays, values: Array, batch: Batch) -> Array:
        if self._indices and values.dtype is np.dtype(object):
            numbers = (
                -1 if name is None or isinstance(name, str) else name for name in values.flat
            )
            values = np.reshape([*map(self._indices.get, values.flat, numbers)], values.shape)
        values = batch.flat(as_numbers(xp, values, self._what))
        if set(values.shape[1:]) - {1}:
            raise ValueError(
                f"{self._what} must have one value for each environment, but has the shape "
                f"{values.shape[1:]} for each. Use EpisodeSumMetric to compute one number from "
                "several."
            )
        return values[(..., *[0] * (len(values.shape) - 1))]
