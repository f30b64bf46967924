"""From a caller's trajectory to the checked, flat transitions that an update reads."""

import functools
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import tensorflow as tf

from tfmetrics.core import info
from tfmetrics.core.accumulators import CountView, View
from tfmetrics.core.arrays import HOST, Array, Arrays, Operation
from tfmetrics.core.nests import DENSE, Nest, as_arrays
from tfmetrics.core.signals import REWARD, Info, Signal, Source, UserFunction, summed
from tfmetrics.core.spec import Spec
from tfmetrics.core.transitions import (
    Axes,
    Batch,
    Transitions,
    as_numbers,
    covers,
    field_of,
    step_type_of,
)
from tfmetrics.engine import functions
from tfmetrics.trajectory import TrajectoryLike

_Values = tuple[Array, Array | None]  # `[n, ...]` numbers, and booleans for the rows that have one.
_Read = Callable[[Arrays, TrajectoryLike, Batch], _Values]


_MOST_LISTED = 30


class InfoKey:
    """Whether the info key of a metric has come. Copies for an evaluation share it.

    Attributes:
        others: the keys seen until then; None before any step.
    """

    def __init__(self, key: Info) -> None:
        self.info, self.was_seen = key, False
        self.others: set[str] | None = None

    def is_missing(self, xp: Arrays, view: View) -> Array:
        """Whether the values in a view only stand for steps without the key."""
        if self.was_seen or (xp is HOST and self.others is None and not np.any(view.count)):
            return False
        assert not isinstance(view, CountView)
        total = xp.reduce(Operation.SUM, xp.reshape(abs(view.sum()), [-1]))
        count = xp.reduce(Operation.SUM, xp.reshape(xp.asarray(view.count), [-1]))
        # In a graph, the key may yet come. A success shows that, and so does any other value.
        return (count > 0) & (total <= 0) if self.info.is_flag else xp is HOST and not count

    def reason(self) -> str:
        others = sorted(self.others or ())
        listed = f"{others[:_MOST_LISTED]}{' and more' * (len(others) > _MOST_LISTED)}"
        return f"no step has had the info key {self.info.key!r}. The keys so far are {listed}"


class InputReader:
    """Reads the step types, the reward and the other sources of some signals, and nothing else.

    Attributes:
        sources: those other than the reward, without repeats.
        reads_reward: whether a source needs it or, where there is one, the audit.
    """

    def __init__(self, signals: Sequence[Signal], keys: Sequence[InfoKey]) -> None:
        every = dict.fromkeys(source for signal in signals for source in signal.sources())
        self.sources = [source for source in every if source != REWARD]
        self._needs_reward = REWARD in every
        self.reads_reward = self._needs_reward or any(each.refuses_lives for each in signals)
        self.has_functions = any(isinstance(source.key, UserFunction) for source in self.sources)
        self._reads: list[_Read] = []
        for source in self.sources:
            read = functions.read if isinstance(source.key, UserFunction) else _read_field
            if isinstance(source.key, Info):
                read = _InfoReader(source.key, [k for k in keys if k.info == source.key]).read
            self._reads.append(functools.partial(read, source))

    def values(self, xp: Arrays, trajectory: TrajectoryLike, batch: Batch) -> list[_Values]:
        return [read(xp, trajectory, batch) for read in self._reads]

    def transitions(
        self,
        xp: Arrays,
        trajectory: TrajectoryLike,
        batch: Batch,
        values: list[_Values] | None = None,
    ) -> Transitions:
        """`values` are what the method of that name gave, if it has been called."""
        before, after = (step_type_of(xp, trajectory, name) for name in Transitions._fields[:2])
        _check_shape("next_step_type", after, batch, exactly=True)
        reward = None
        try:
            if self.reads_reward:
                reward = summed(xp, flat_field(xp, trajectory, "reward", batch))
        except ValueError:
            if self._needs_reward:
                raise
        values = self.values(xp, trajectory, batch) if values is None else values
        return Transitions(batch.flat(before), batch.flat(after), reward, values, batch.num_envs)


def check_batch(batch: Batch, specs: Mapping[str, Spec], seeds: int) -> None:
    """Raises unless the metrics of these names, and so many seeds, can take the batch's shape."""
    size, has_axes = batch.num_envs, batch.axes is Axes.STEP and len(batch.shape) > 1
    if seeds and (
        not isinstance(size, int) or size % seeds or (has_axes and batch.shape[0] != seeds)
    ):
        raise ValueError(
            f"The run has seeds={seeds}, so a step needs the static shape [{seeds}, B], or "
            f"[{seeds} * B] with a block for each seed. But the batch has the shape {batch.shape}."
        )
    for name, spec in specs.items():
        if has_axes and spec.signal.keeps_order and not seeds:
            raise ValueError(
                f"{name} got a step_type of shape {batch.shape}, but one step has the "
                "shape [B] or []. Pass [T, B] or [B, T] steps to update_rollout."
            )


def flat_field(xp: Arrays, trajectory: TrajectoryLike, name: str, batch: Batch) -> Nest:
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


def _read_field(
    source: Source, xp: Arrays, trajectory: TrajectoryLike, batch: Batch
) -> tuple[Array, None]:
    return source.convert(xp, flat_field(xp, trajectory, str(source.key), batch)), None


class _InfoReader:
    """Reads one key of `policy_info`, and tells those `waiting` for it when it has come."""

    def __init__(self, key: Info, waiting: Sequence[InfoKey]) -> None:
        self.info, self._waiting = key, waiting
        self._seen: set[tuple[str, ...] | None] = set()
        self._what = f"policy_info[{key.key!r}]"
        self._indices = {name: index for index, name in enumerate(key.names)}

    def read(
        self, source: Source, xp: Arrays, trajectory: TrajectoryLike, batch: Batch
    ) -> tuple[Array, Array | None]:
        """The source's `[n]` values, and if it is optional, booleans for who gave one."""
        policy_info = field_of(trajectory, "policy_info")
        column = info.find(xp, policy_info, self.info.key, batch.shape)
        if self._waiting:
            self._note(policy_info, column)
        if column is None:
            nobody = xp.falses(xp.size(batch.flat(step_type_of(xp, trajectory))))
            column = info.InfoValues(nobody, nobody)
        elif not (
            xp is HOST
            and column.values.ndim == len(batch.shape) == 1
            and column.values.dtype.kind in "biuf"
        ):
            present = None if column.present is None else batch.flat(column.present)
            column = info.InfoValues(self._numbers(xp, column.values, batch), present)
        return source.convert(xp, column), column.present if source.is_optional else None

    def _note(self, policy_info: Nest, column: info.InfoValues | None) -> None:
        # Listing the keys takes as long as several steps, and a rare key may be long in coming.
        outermost = tuple(policy_info) if type(policy_info) is dict else None
        others = set() if outermost in self._seen else set(info.keys_in(policy_info))
        self._seen.add(outermost)
        was_seen = column is not None or self.info.key in others
        for each in self._waiting:
            each.was_seen, each.others = each.was_seen or was_seen, others | (each.others or set())
        self._waiting = [] if was_seen else self._waiting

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
                f"{values.shape[1:]} for each. Give EpisodeMetric a function that computes one "
                "number from several."
            )
        return values[(..., *[0] * (len(values.shape) - 1))]
