"""What a metric remembers. State is a few arrays that start at zero, and `add` returns edits.

Stacked along a new first axis, the states of replicas or of actors are what `merge` reads and what
a checkpoint holds.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfmetrics.core.arrays import HOST, Array, Arrays, Operation
from tfmetrics.core.statistics import Samples, Summary, count_by

SUM = Operation.SUM


class Offer(NamedTuple):
    """Values to add, oldest first.

    Attributes:
        values: `[n, ...]`; for a `Count`, the number to add.
        mask: `[n]` booleans for those that count; None if all do.
        groups: int64 `[n]`, for an accumulator with groups.
    """

    values: Array
    mask: Array | None = None
    groups: Array | None = None


class Edit(NamedTuple):
    """A part of the state becomes `value`, or gains it if `adds`, or gets it in the rows `at`."""

    part: int
    value: Array
    at: Array | None = None
    adds: bool = False


class Accumulator:
    until_report = False  # Whether each report empties it.

    @property
    def covers(self) -> str:
        """What checkpoints call it."""
        return "a report" if self.until_report else "everything"

    def init(self) -> list[np.ndarray]:
        """The state with nothing in it."""
        raise NotImplementedError

    def add(self, xp: Arrays, state: Sequence[Array], offer: Offer) -> list[Edit]:
        raise NotImplementedError

    def merge(self, xp: Arrays, *stacked: Array) -> Any:
        """One view of several states, with the attribute `count`."""
        raise NotImplementedError

    def clear(self) -> list[Edit]:
        return [Edit(part, zeros) for part, zeros in enumerate(self.init())]

    def refit(self, replicas: int, *stacked: np.ndarray) -> list[np.ndarray]:
        """Saved states, laid out anew for this many replicas."""
        return [np.stack([a] + [np.zeros_like(a)] * (replicas - 1)) for a in self._as_one(*stacked)]

    def _as_one(self, *stacked: np.ndarray) -> Sequence[np.ndarray]:
        return [part.sum(axis=0, dtype=part.dtype) for part in stacked]


class Counts(NamedTuple):
    count: Array
    by_value: Array = None


@dataclasses.dataclass(frozen=True)
class Count(Accumulator):
    """An exact count. Its first part is in `dtype`; what that cannot hold is in a second."""

    dtype: tf.DType

    def init(self) -> list[np.ndarray]:
        shown = np.zeros((), self.dtype.as_numpy_dtype)
        return [shown] if self.dtype == tf.int64 else [shown, np.zeros((), np.int64)]

    def add(self, xp: Arrays, state: Sequence[Array], offer: Offer) -> list[Edit]:
        amount = xp.cast(offer.values, tf.int64)
        if len(state) == 1:
            return [Edit(0, amount, adds=True)]
        return [Edit(*part) for part in enumerate(self.split(xp, self._exact(xp, *state) + amount))]

    def merge(self, xp: Arrays, *stacked: Array) -> Counts:
        return Counts(
            xp.reduce(SUM, stacked[0] if len(stacked) == 1 else self._exact(xp, *stacked))
        )

    def split(self, xp: Arrays, count: Array) -> tuple[Array, Array]:
        """The nearest number in `dtype`, and the int64 remainder."""
        shown = xp.cast(xp.minimum(count, min(int(self.dtype.max), tf.int64.max)), self.dtype)
        return shown, count - xp.cast(shown, tf.int64)

    def _exact(self, xp: Arrays, shown: Array, remainder: Array) -> Array:
        rounded = xp.cast(xp.asarray(shown), tf.int64)
        exact = rounded + remainder
        # A user who assigns to the first part leaves a remainder that no longer belongs to it.
        return xp.where(xp.equal(self.split(xp, exact)[1], remainder), exact, rounded)


@dataclasses.dataclass(frozen=True)
class Tally(Accumulator):
    """How many values there were, and how many of them were each of 0 to `size - 1`."""

    size: int
    until_report: bool = False

    def init(self) -> list[np.ndarray]:
        return [np.zeros((), np.int64), np.zeros(self.size)]

    def add(self, xp: Arrays, state: Sequence[Array], offer: Offer) -> list[Edit]:
        counts = self.of(Samples(xp, offer.values, offer.mask))
        return [Edit(part, amount, adds=True) for part, amount in enumerate(counts)]

    def merge(self, xp: Arrays, *stacked: Array) -> Counts:
        return Counts(*(xp.reduce(SUM, part) for part in stacked))

    def of(self, samples: Samples) -> Counts:
        xp, values = samples.xp, samples.xp.cast(samples.values, tf.int64)
        values = samples.padded(values, -1)
        counted = (values >= 0) & (values < self.size)
        by_value = count_by(xp, xp.where(counted, values, self.size), self.size + 1)[:-1]
        return Counts(samples.count, xp.cast(by_value, tf.float64))


@dataclasses.dataclass(frozen=True)
class Moments(Accumulator):
    """The `Summary` of every value, each of the given shape, in constant memory.

    Attributes:
        groups: the number of groups kept apart, or 0.
    """

    shape: tuple[int, ...] = ()
    groups: int = 0
    until_report: bool = False

    def init(self) -> list[np.ndarray]:
        groups = (self.groups,) if self.groups else ()
        return [np.zeros(groups, np.int64), np.zeros((4, *groups, *self.shape))]

    def add(self, xp: Arrays, state: Sequence[Array], offer: Offer) -> list[Edit]:
        new = self._summary(xp, offer)
        both = self.merge(xp, xp.stack([state[0], new.count]), xp.stack([state[1], new.sums]))
        return [Edit(0, both.count), Edit(1, both.sums)]

    def merge(self, xp: Arrays, *stacked: Array) -> Summary:
        return Summary.of_parts(xp, *stacked)

    def _summary(self, xp: Arrays, offer: Offer) -> Summary:
        values = xp.cast(offer.values, tf.float64)
        mask = ~xp.falses(len(values)) if offer.mask is None else offer.mask
        if not self.groups:
            return Samples(xp, values, mask).summary()
        return Summary.by_group(xp, values, xp.where(mask, offer.groups, self.groups), self.groups)

    def _as_one(self, *stacked: np.ndarray) -> Sequence[np.ndarray]:
        merged = self.merge(HOST, *stacked)
        return merged.count, merged.sums


class Latest(Moments):
    """The `Summary` of the last offer alone."""

    @property
    def covers(self) -> str:
        return "the last step"

    def add(self, xp: Arrays, state: Sequence[Array], offer: Offer) -> list[Edit]:
        new = self._summary(xp, offer)
        return [Edit(0, new.count), Edit(1, new.sums)]


@dataclasses.dataclass(frozen=True)
class Window(Accumulator):
    """A ring of the newest `size` values: the number ever added, and the slots.

    Windows merge into their union. With `groups`, each has a ring, and the slots interleave. The
    last group takes every write that has no place, so its values mean nothing.
    """

    size: int
    shape: tuple[int, ...] = ()
    groups: int = 0
    dtype: tf.DType = tf.float64

    @property
    def covers(self) -> str:
        return "a window"

    def init(self) -> list[np.ndarray]:
        slots = np.zeros((self.size * (self.groups or 1), *self.shape), self.dtype.as_numpy_dtype)
        return [self.clear()[0].value, slots]

    def clear(self) -> list[Edit]:
        return [Edit(0, np.zeros((self.groups,) if self.groups else (), np.int64))]

    def add(self, xp: Arrays, state: Sequence[Array], offer: Offer) -> list[Edit]:
        if self.groups:
            return self._add_by_group(xp, xp.asarray(state[0]), offer)
        # At most `size` are kept, so no slot is written twice.
        kept = xp.newest(xp.size(offer.values), offer.mask, self.size)
        slots = (kept.ranks + state[0]) % self.size
        values = xp.cast(xp.take(offer.values, kept.rows), self.dtype)
        if kept.valid is not None:
            values = xp.where(kept.valid, values, xp.take(state[1], slots))
        return [Edit(1, values, at=slots), Edit(0, kept.total, adds=True)]

    def merge(self, xp: Arrays, *stacked: Array) -> Samples:
        added, slots = stacked
        if xp is HOST and added.shape == (1,) and added[0]:
            return Samples(xp, slots[0, : added[0]], None)
        positions = xp.arange(self.size)[:, None] if self.groups else xp.arange(self.size)
        shape = [added.shape[0] * self.size, *added.shape[1:]]
        valid = xp.reshape(positions < added[:, None], shape)
        return Samples(xp, xp.reshape(slots, [*shape, *self.shape]), valid)

    def refit(self, replicas: int, *stacked: np.ndarray) -> list[np.ndarray]:
        """Deals the saved values out in turn, and drops the oldest if they do not all fit."""
        groups = self.groups or 1
        saved_added = stacked[0].reshape(-1, 1, groups)
        saved = stacked[1].reshape(len(saved_added), -1, groups, *self.shape)
        ages = (saved_added - 1 - np.arange(saved.shape[1])[:, None]) % saved.shape[1]
        added, slots = (np.stack([part] * replicas) for part in self.init())
        for group in range(groups):
            valid = ages[..., group] < saved_added[..., group]
            oldest_first = np.argsort(-ages[..., group][valid], kind="stable")
            kept = saved[:, :, group][valid][oldest_first][-replicas * self.size :]
            for replica in range(replicas):
                share = kept[replica::replicas]
                added.reshape(replicas, groups)[replica, group] = len(share)
                slots[replica, group::groups][: len(share)] = share
        return [added, slots]

    def _add_by_group(self, xp: Arrays, added: Array, offer: Offer) -> list[Edit]:
        chosen, spare = xp.newest(xp.size(offer.values), offer.mask, None), self.groups - 1
        groups, size = xp.take(offer.groups, chosen.rows), xp.size(chosen.rows)
        if chosen.valid is not None:
            groups = xp.where(chosen.valid, groups, self.groups)
        # Sorted by group and then by time, a value's place tells its rank within its group.
        places = xp.arange(size)
        keys = xp.cast(xp.sort(xp.cast(groups * size + places, tf.float64)), tf.int64)
        groups, rows = keys // size, xp.take(chosen.rows, keys % size)
        counts = count_by(xp, groups, self.groups + 1)
        newer = xp.take(xp.cumsum(counts), groups) - places - 1
        added = added + counts[:-1]
        rings = xp.where(newer < self.size, xp.minimum(groups, spare), spare)
        slots = (xp.take(added, rings) - newer - 1) % self.size * self.groups + rings
        return [Edit(1, xp.take(offer.values, rows), at=slots), Edit(0, added)]
