"""Accumulators that keep the newest values themselves, in a ring."""

import dataclasses
from typing import Any

import numpy as np
import tensorflow as tf

from tfmetrics.core.accumulators import Accumulator, Edit, Offer, Parts, is_known
from tfmetrics.core.arrays import HOST, Array, Arrays, Selection
from tfmetrics.core.episodes import UNKNOWN
from tfmetrics.core.sampling import sampled_ranks
from tfmetrics.core.statistics import Samples, count_by

ADDED, SLOTS, CLOCK, STARTS = range(4)


@dataclasses.dataclass(frozen=True)
class Window(Accumulator):
    """A ring of the newest `size` values. Of a step that offers more, it keeps a sample.

    Its parts are the number ever added, the slots, and the sample's clock: the number of steps
    that were wider than the ring. Windows merge into their union. With `groups`, each has a ring,
    and the slots interleave. The last group takes every write that has no place.

    Attributes:
        has_gaps: whether an episode whose start was missed may hold a slot, in which it counts for
            nothing. That way all of a set's windows move together, and cover the same episodes.
    """

    size: int
    shape: tuple[int, ...] = ()
    groups: int = 0
    dtype: tf.DType = tf.float64
    has_gaps: bool = False

    @property
    def covers(self) -> str:
        return "a window"

    def init(self) -> list[np.ndarray]:
        slots = np.zeros((self.size * (self.groups or 1), *self.shape), self.dtype.as_numpy_dtype)
        return [self._none_added(), slots, np.zeros((), np.int64)]

    def clear(self, xp: Arrays, state: Parts) -> list[Edit]:
        return [Edit(ADDED, self._none_added())]

    def content(self, xp: Arrays, state: Parts) -> Parts:
        return state[ADDED], state[SLOTS]

    def add(self, xp: Arrays, state: Parts, offer: Offer) -> list[Edit]:
        width = offer.width
        may_overflow = width is not None and not (isinstance(width, int) and width <= self.size)
        clock = xp.asarray(state[CLOCK]) if may_overflow else None
        first = offer.values[0] if isinstance(offer.values, list) else offer.values
        add = self._add_by_group if self.groups else self._add
        edits = add(xp, state, offer, xp.size(first), clock)
        if clock is None:
            return edits
        if isinstance(width, int):
            return [*edits, Edit(CLOCK, clock + xp.size(first) // width)]
        ticks = xp.size(first) // xp.maximum(width, 1) * xp.cast(width > self.size, tf.int64)
        return [*edits, Edit(CLOCK, clock + ticks)]

    def merge(self, xp: Arrays, *stacked: Array) -> Samples:
        added, slots = stacked
        positions = xp.arange(self.size)[:, None] if self.groups else xp.arange(self.size)
        shape = [added.shape[0] * self.size, *added.shape[1:]]
        valid = xp.reshape(positions < added[:, None], shape)
        values = xp.reshape(slots, [*shape, *self.shape])
        if self.has_gaps:
            valid = valid & is_known(xp, values, len(self.shape))
        return Samples(xp, values, valid)

    def view(self, state: Parts, was_loaded: bool = True) -> Samples:
        held = None if self.groups else self._held(state)
        if held is None or not len(held) or (was_loaded and UNKNOWN in abs(held)):
            return super().view(state)
        return Samples(HOST, held, None)

    def oldest_first(self, xp: Arrays, added: Array, slots: Array) -> Array:
        """The slots of one ring, turned so that the oldest value is in the first."""
        return xp.take(slots, (xp.maximum(added, self.size) + xp.arange(self.size)) % self.size)

    def written(self, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        """The slots that were written while the number added went from `before` to `after`."""
        if not self.groups:
            start, stop = before.item(), after.item()
            return np.arange(max(start, stop - self.size), stop) % self.size
        counts = np.minimum(after - before, self.size)
        groups = np.repeat(np.arange(self.groups), counts)
        newer = counts.cumsum()[groups] - np.arange(len(groups))
        return (after[groups] - newer) % self.size * self.groups + groups

    def refit(self, replicas: int, *stacked: np.ndarray) -> list[np.ndarray]:
        """Deals the saved values out in turn, and drops the oldest if they do not all fit."""
        groups = self.groups or 1
        saved_added = stacked[0].reshape(-1, 1, groups)
        saved = stacked[1].reshape(len(saved_added), -1, groups, *self.shape)
        ages = (saved_added - 1 - np.arange(saved.shape[1])[:, None]) % saved.shape[1]
        added, slots = (np.stack([part] * replicas) for part in self.content(HOST, self.init()))
        for group in range(groups):
            valid = ages[..., group] < saved_added[..., group]
            oldest_first = np.argsort(-ages[..., group][valid], kind="stable")
            kept = saved[:, :, group][valid][oldest_first][-replicas * self.size :]
            for replica in range(replicas):
                share = kept[replica::replicas]
                added.reshape(replicas, groups)[replica, group] = len(share)
                slots[replica, group::groups][: len(share)] = share
        return [added, slots]

    def condensed(self, content: Parts) -> Parts:
        """The number added, and the values that it holds: by group, and then oldest first."""
        added, slots = content
        return added, slots[self.written(np.zeros_like(added), added)]

    def extended(self, content: Parts, later: Parts) -> Parts:
        added, slots = content[ADDED] + later[ADDED], content[SLOTS].copy()
        slots[self.written(content[ADDED], added)] = later[SLOTS]
        return added, slots

    def _none_added(self) -> np.ndarray:
        return np.zeros((self.groups,) if self.groups else (), np.int64)

    def _held(self, state: Parts) -> np.ndarray:
        return state[SLOTS][: state[ADDED].item()]

    def _add(self, xp: Arrays, state: Parts, offer: Offer, count: Any, clock: Any) -> list[Edit]:
        # At most `size` are kept, so no slot is written twice.
        kept, added = xp.newest(count, offer.mask, self.size), xp.asarray(state[ADDED])
        ranks = kept.ranks if clock is None else self._sample(xp, kept, offer, count, clock)
        rows = kept.rows_at and kept.rows_at(ranks)

        def at_rows(values: Array) -> Array:
            return xp.cast(values if rows is None else xp.take(values, rows), self.dtype)

        if isinstance(offer.values, list):
            values = xp.stack([at_rows(column) for column in offer.values], 1)
        else:
            values = at_rows(offer.values)
        slots = (kept.ranks + added) % self.size
        if kept.valid is not None:
            values = xp.where(kept.valid, values, xp.take(state[SLOTS], slots))
        return [Edit(SLOTS, values, at=slots), Edit(ADDED, added + kept.total)]

    def _sample(self, xp: Arrays, kept: Selection, offer: Offer, count: Any, clock: Array) -> Array:
        """The ranks of the values that take the places of the newest."""
        if isinstance(count, int) and count == offer.width:
            ranks = sampled_ranks(xp, np.arange(self.size), kept.total, self.size, clock)
            return ranks[: kept.total] if kept.valid is None else ranks
        mask = ~xp.falses(count) if offer.mask is None else offer.mask
        counts = xp.count(xp.reshape(mask, [-1, offer.width]))
        assert kept.rows_at is not None
        times = kept.rows_at(kept.ranks) // offer.width
        newer = xp.take(xp.cumsum(counts), times) - kept.ranks - 1
        return kept.ranks + self._shifts(xp, newer, xp.take(counts, times), clock + times)

    def _shifts(self, xp: Arrays, newer: Array, counts: Array, clock: Array) -> Array:
        """How far it is from a value to the one that is kept in its place.

        Its step has `counts` values, of which so many are `newer` than it.
        """
        places = xp.minimum(counts, self.size) - 1 - newer
        return sampled_ranks(xp, places, counts, self.size, clock) - (counts - 1 - newer)

    def _add_by_group(
        self, xp: Arrays, state: Parts, offer: Offer, count: int, clock: Any
    ) -> list[Edit]:
        chosen, spare = xp.newest(count, offer.mask, 2**62), self.groups - 1
        rows = xp.arange(count) if chosen.rows_at is None else chosen.rows_at(chosen.ranks)
        groups, size = xp.take(offer.groups, rows), xp.size(rows)
        if chosen.valid is not None:
            groups = xp.where(chosen.valid, groups, self.groups)
        # Sorted by group and then by time, a value's place tells its rank within its group.
        places = xp.arange(size)
        keys = xp.cast(xp.sort(xp.cast(groups * size + places, tf.float64)), tf.int64)
        groups, rows = keys // size, xp.take(rows, keys % size)
        counts, newer = _counts_and_newer(xp, groups, self.groups + 1)
        added, is_kept = xp.asarray(state[ADDED]) + counts[:-1], newer < self.size
        rings = xp.where(is_kept, xp.minimum(groups, spare), spare)
        slots = (xp.take(added, rings) - newer - 1) % self.size * self.groups + rings
        if clock is not None:
            times = rows // offer.width
            pairs = groups * count + times  # The values of one group and one step are a crowd.
            crowds = xp.cumsum(xp.cast(pairs > xp.concat([pairs[:1], pairs[:-1]]), tf.int64))
            sizes, newer_in_crowd = _counts_and_newer(xp, crowds, size)
            shifts = self._shifts(xp, newer_in_crowd, xp.take(sizes, crowds), clock + times)
            rows = xp.take(rows, xp.where(is_kept, places + shifts, 0))
        return [Edit(SLOTS, xp.take(offer.values, rows), at=slots), Edit(ADDED, added)]


def _counts_and_newer(xp: Arrays, groups: Array, size: Any) -> tuple[Array, Array]:
    """Of sorted groups: how many each has, and how many of its own come after each."""
    counts = count_by(xp, groups, size)
    return counts, xp.take(xp.cumsum(counts), groups) - xp.arange(xp.size(groups)) - 1


@dataclasses.dataclass(frozen=True)
class Column(Window):
    """A window of scalars that is a column of a table, so that one write serves several metrics.

    The table is a `Window` of rows. A further part has the number of rows that it had been given
    when each column began, so that each can be cleared or loaded by itself.
    """

    index: int = 0

    def clear(self, xp: Arrays, state: Parts) -> list[Edit]:
        return [self._begin_at(xp, xp.asarray(state[ADDED]))]

    def content(self, xp: Arrays, state: Parts) -> Parts:
        start = state[STARTS][self.index]
        slots = xp.take(state[SLOTS][:, self.index], (start + xp.arange(self.size)) % self.size)
        return xp.asarray(state[ADDED] - start), slots

    def load(self, xp: Arrays, state: Parts, content: Parts) -> list[Edit]:
        start = state[ADDED] - content[ADDED]
        rows = (start + xp.arange(self.size)) % self.size
        cells = xp.stack([rows, 0 * rows + self.index], 1)
        return [Edit(SLOTS, content[SLOTS], at=cells), self._begin_at(xp, start)]

    def _begin_at(self, xp: Arrays, start: Array) -> Edit:
        return Edit(STARTS, xp.reshape(start, [1]), at=np.array([self.index], np.int64))

    def _held(self, state: Parts) -> np.ndarray:
        column, start = state[SLOTS][:, self.index], state[STARTS].item(self.index)
        count, first = state[ADDED].item() - start, start % self.size
        if count >= self.size:
            return column
        wrapped = first + count - self.size
        return (
            column[first:][:count] if wrapped <= 0 else np.append(column[first:], column[:wrapped])
        )


@dataclasses.dataclass(frozen=True)
class Group(Window):
    """The ring of one group, in the state of a `Window` that has so many."""

    index: int = 0
    of: int = 1

    def clear(self, xp: Arrays, state: Parts) -> list[Edit]:
        return [Edit(ADDED, np.zeros(1, np.int64), at=np.array([self.index], np.int64))]

    def content(self, xp: Arrays, state: Parts) -> Parts:
        return xp.asarray(state[ADDED][self.index]), state[SLOTS][self.index :: self.of]

    def load(self, xp: Arrays, state: Parts, content: Parts) -> list[Edit]:
        rows = np.arange(self.index, self.size * self.of, self.of, dtype=np.int64)
        added = Edit(ADDED, xp.reshape(content[ADDED], [1]), at=rows[:1])
        return [added, Edit(SLOTS, content[SLOTS], at=rows)]
