"""What a metric remembers. Its state is a few arrays that start at zero, and changes by edits.

The content of a state is what says something about the values. Stacked along a new first axis, the
contents of replicas or of actors are what `merge` reads and what a checkpoint holds.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfmetrics.core.arrays import HOST, Array, Arrays, Operation
from tfmetrics.core.episodes import UNKNOWN
from tfmetrics.core.statistics import Samples, Summary, count_by

SUM = Operation.SUM

Parts = Sequence[Array]


class Offer(NamedTuple):
    """Values to add, oldest first.

    Attributes:
        values: `[n, ...]`, or a list of `[n]` columns; for a `Count`, the number to add.
        mask: `[n]` booleans for those that count; None if all do.
        groups: int64 `[n]`, for an accumulator with groups.
        width: how many of the rows make up each step; None if they are not of steps.
    """

    values: Array
    mask: Array | None = None
    groups: Array | None = None
    width: Any = None


class Edit(NamedTuple):
    """A part of the state becomes `value`, or gains it if `adds`, or gets it `at` some places.

    Those are int64 `[k]` rows, or `[k, 2]` pairs of a row and a column.
    """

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

    def add(self, xp: Arrays, state: Parts, offer: Offer) -> list[Edit]:
        raise NotImplementedError

    def clear(self, xp: Arrays, state: Parts) -> list[Edit]:
        return self.load(xp, state, self.content(HOST, self.init()))

    def content(self, xp: Arrays, state: Parts) -> Parts:
        return state

    def load(self, xp: Arrays, state: Parts, content: Parts) -> list[Edit]:
        """The edits that give the state this content."""
        return [Edit(*part) for part in enumerate(content)]

    def merge(self, xp: Arrays, *stacked: Array) -> Any:
        """One view of several contents, with the attribute `count`."""
        raise NotImplementedError

    def view(self, state: Parts, was_loaded: bool = True) -> Any:
        """What `merge` gives for one state on the host. Only a loaded state can have gaps."""
        return self.merge(HOST, *(part[None] for part in self.content(HOST, state)))

    def refit(self, replicas: int, *stacked: np.ndarray) -> list[np.ndarray]:
        """Saved contents, laid out anew for this many replicas."""
        return [np.stack([a] + [np.zeros_like(a)] * (replicas - 1)) for a in self._as_one(*stacked)]

    def condensed(self, content: Parts) -> Parts:
        """A content on the host in as few numbers as will do, for `extended`. Counts come first."""
        return content

    def extended(self, content: Parts, later: Parts) -> Parts:
        """The content, on the host, once the values of another that was `condensed` have come."""
        return self._as_one(*map(np.stack, zip(content, later, strict=True)))

    def _as_one(self, *stacked: np.ndarray) -> Sequence[np.ndarray]:
        return [part.sum(axis=0, dtype=part.dtype) for part in stacked]


class Tallied(NamedTuple):
    count: Array
    by_value: Array = None


@dataclasses.dataclass(frozen=True)
class Count(Accumulator):
    """An exact count, whose first part users may read and assign.

    In another `dtype` than int64, that part only shows the count. The exact one comes next, and
    then what was shown last, by which an assignment is noticed.
    """

    dtype: tf.DType

    def init(self) -> list[np.ndarray]:
        dtypes = [self.dtype] if self.dtype == tf.int64 else [self.dtype, tf.int64, self.dtype]
        return [np.zeros((), dtype.as_numpy_dtype) for dtype in dtypes]

    def add(self, xp: Arrays, state: Parts, offer: Offer) -> list[Edit]:
        if len(state) == 1:
            return [Edit(0, offer.values, adds=True)]
        return self.load(xp, state, [self.content(xp, state)[0] + offer.values])

    def content(self, xp: Arrays, state: Parts) -> Parts:
        if len(state) == 1:
            return state
        shown, exact, last_shown = map(xp.asarray, state)
        return [xp.where(xp.equal(shown, last_shown), exact, xp.cast(shown, tf.int64))]

    def load(self, xp: Arrays, state: Parts, content: Parts) -> list[Edit]:
        if len(state) == 1:
            return [Edit(0, content[0])]
        shown = self.split(xp, content[0])[0]
        return [Edit(0, shown), Edit(1, content[0]), Edit(2, shown)]

    def merge(self, xp: Arrays, *stacked: Array) -> Tallied:
        return Tallied(xp.reduce(SUM, stacked[0]))

    def view(self, state: Parts, was_loaded: bool = True) -> Tallied:
        return Tallied(self.content(HOST, state)[0][()])

    def split(self, xp: Arrays, count: Array) -> tuple[Array, Array]:
        """The nearest number in `dtype`, and the int64 remainder."""
        shown = xp.cast(xp.minimum(count, min(int(self.dtype.max), tf.int64.max)), self.dtype)
        return shown, count - xp.cast(shown, tf.int64)


@dataclasses.dataclass(frozen=True)
class Tally(Accumulator):
    """How many values there were, and how many of them were each of 0 to `size - 1`."""

    size: int
    until_report: bool = False

    def init(self) -> list[np.ndarray]:
        return [np.zeros((), np.int64), np.zeros(self.size)]

    def add(self, xp: Arrays, state: Parts, offer: Offer) -> list[Edit]:
        counts = self.of(Samples(xp, offer.values, offer.mask))
        return [Edit(part, amount, adds=True) for part, amount in enumerate(counts)]

    def merge(self, xp: Arrays, *stacked: Array) -> Tallied:
        return Tallied(*(xp.reduce(SUM, part) for part in stacked))

    def of(self, samples: Samples) -> Tallied:
        xp, values = samples.xp, samples.xp.cast(samples.values, tf.int64)
        values = samples.padded(values, -1)
        counted = (values >= 0) & (values < self.size)
        by_value = count_by(xp, xp.where(counted, values, self.size), self.size + 1)[:-1]
        return Tallied(samples.count, xp.cast(by_value, tf.float64))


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

    def add(self, xp: Arrays, state: Parts, offer: Offer) -> list[Edit]:
        both = Summary.stored(xp, *map(xp.asarray, state)).merged(self._summary(xp, offer))
        return self.load(xp, state, both.to_store())

    def merge(self, xp: Arrays, *stacked: Array) -> Summary:
        return Summary.stored(xp, stacked[0], xp.swap_axes(stacked[1])).of_all_parts()

    def view(self, state: Parts, was_loaded: bool = True) -> Summary:
        return Summary.stored(HOST, state[0].copy(), state[1].copy())

    def _summary(self, xp: Arrays, offer: Offer) -> Summary:
        values = xp.cast(offer.values, tf.float64)
        mask = is_known(xp, values, len(self.shape))
        mask = mask if offer.mask is None else mask & offer.mask
        if not self.groups:
            return Samples(xp, values, mask).summary()
        return Summary.by_group(xp, values, xp.where(mask, offer.groups, self.groups), self.groups)

    def _as_one(self, *stacked: np.ndarray) -> Sequence[np.ndarray]:
        return self.merge(HOST, *stacked).to_store()


class Latest(Moments):
    """The `Summary` of the last step alone."""

    @property
    def covers(self) -> str:
        return "the last step"

    def add(self, xp: Arrays, state: Parts, offer: Offer) -> list[Edit]:
        newest = (None if a is None else a[-offer.width :] for a in (offer.values, offer.mask))
        return self.load(xp, state, self._summary(xp, Offer(*newest)).to_store())

    def extended(self, content: Parts, later: Parts) -> Parts:
        return later


def is_known(xp: Arrays, values: Array, item_rank: int) -> Array:
    """Booleans for the items that are not of an episode whose start was missed."""
    unknown = xp.cast(xp.equal(abs(values), UNKNOWN), tf.float32)
    for _ in range(item_rank):
        unknown = xp.reduce(SUM, unknown, -1)
    return xp.equal(unknown, 0)
