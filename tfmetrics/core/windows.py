"""Accumulators that keep the newest values themselves, in a ring."""

import dataclasses
import functools
from typing import Any

import numpy as np
import tensorflow as tf

from tfmetrics.core import rules
from tfmetrics.core.accumulators import Accumulator, Edit, Parts, StepValues, apply
from tfmetrics.core.arrays import HOST, Array, Arrays, HostArrays, Operation
from tfmetrics.core.graph_arrays import ChosenRows, GraphArrays
from tfmetrics.core.statistics import Samples, count_by

ADDED, SLOTS, CLOCK, STARTS = range(4)

_FEW_ENVS = 8  # Up to here, it is quicker to put columns side by side first, and gather once.
_SHORT = 64  # Most episodes are longer, so fewer than `num_envs / _SHORT` end at a step.


@dataclasses.dataclass(frozen=True)
class Window(Accumulator):
    """A ring of the newest `size` values. Of a step that has more, it keeps a sample.

    Its parts are the number ever added, the slots, and the sample's clock: the number of steps
    that were wider than the ring. Windows merge into their union. With `groups`, each has a ring,
    and the slots interleave. The last group takes every write that has no place.

    Attributes:
        may_hold_unknown: whether an episode whose start was missed may hold a slot, where it does
            not count. That way all of a set's windows move together, and cover the same episodes.
        extremes: for each column, MAX or MIN if a sample must end with that value of its step.
    """

    size: int
    shape: tuple[int, ...] = ()
    groups: int = 0
    dtype: tf.DType = tf.float64
    may_hold_unknown: bool = False
    extremes: tuple[Operation | None, ...] = (None,)

    def describe(self) -> dict[str, Any]:
        return {"covers": "a window"}

    def init(self) -> list[np.ndarray]:
        slots = np.zeros((self.size * (self.groups or 1), *self.shape), self.dtype.as_numpy_dtype)
        return [self._none_added(), slots, np.zeros((), np.int64)]

    def clear(self, xp: Arrays, state: Parts) -> list[Edit]:
        return [Edit(ADDED, self._none_added())]

    def content(self, xp: Arrays, state: Parts) -> Parts:
        return state[ADDED], state[SLOTS]

    def add(self, xp: GraphArrays, state: Parts, incoming: StepValues) -> None:
        clock = None
        if not (isinstance(incoming.num_envs, int) and incoming.num_envs <= self.size):
            clock = xp.asarray(state[CLOCK])
            ticks = tf.cast(incoming.num_envs > self.size, tf.int64)
            apply([Edit(CLOCK, clock + ticks)], state)
        if self.groups:
            xp.with_rows(
                incoming.mask, functools.partial(self._add_by_group, xp, state, incoming, clock)
            )
            return
        kept = xp.newest(incoming.mask, self.size)

        def newest() -> tf.Tensor:
            if len(incoming.columns) > 1 and clock is None and incoming.num_envs <= _FEW_ENVS:
                return kept.take(tf.stack(incoming.columns, 1), kept.ranks)
            return _side_by_side([kept.take(column, kept.ranks) for column in incoming.columns])

        def sample() -> tf.Tensor:
            return _side_by_side(self._samples(xp, kept, incoming, clock))

        if clock is None:
            values = newest()
        else:
            is_rare = isinstance(incoming.num_envs, int) and incoming.num_envs <= _SHORT * self.size
            general = xp.as_one_op(sample) if is_rare else sample
            values = xp.either(kept.total > self.size, general, newest)
        apply(self._writing(xp, state, kept, values), state)

    def append(self, xp: Arrays, state: Parts, items: Array, mask: Array | None) -> list[Edit]:
        """The edits that add the `[n, ...]` items in the mask, of which the last ones stay."""
        if isinstance(xp, HostArrays):
            items = items if mask is None else items[mask]
            added = xp.asarray(state[ADDED])
            slots = Window.written(self, added, added + len(items))
            return [Edit(SLOTS, items[-self.size :], at=slots), Edit(ADDED, added + len(items))]
        kept = xp.last(xp.size(items), self.size) if mask is None else xp.newest(mask, self.size)
        return self._writing(xp, state, kept, kept.take(items, kept.ranks))

    def merge(self, xp: Arrays, *stacked: Array) -> Samples:
        added, slots = stacked
        positions = xp.arange(self.size)[:, None] if self.groups else xp.arange(self.size)
        shape = [added.shape[0] * self.size, *added.shape[1:]]
        valid = xp.reshape(positions < added[:, None], shape)
        values = xp.reshape(slots, [*shape, *self.shape])
        if self.may_hold_unknown:
            valid = valid & rules.is_known(xp, values[..., 0] if self.shape else values)
        return Samples(xp, values, valid)

    def view(self, state: Parts, may_hold_unknown: bool = True) -> Samples:
        held = None if self.groups else self._held(state)
        if held is None or not len(held) or (may_hold_unknown and rules.UNKNOWN in abs(held)):
            return self.merge(HOST, *(part[None] for part in self.content(HOST, state)))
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

    def reshard(self, replicas: int, *stacked: np.ndarray) -> list[np.ndarray]:
        """Deals the saved values out in turn, and drops the oldest if they do not all fit."""
        groups = self.groups or 1
        saved_added = stacked[0].reshape(-1, 1, groups)
        saved = stacked[1].reshape(len(saved_added), -1, groups, *self.shape)
        ages = (saved_added - 1 - np.arange(saved.shape[1])[:, None]) % saved.shape[1]
        added, slots = (np.stack([part] * replicas) for part in self.empty())
        for group in range(groups):
            valid = ages[..., group] < saved_added[..., group]
            oldest_first = np.argsort(-ages[..., group][valid], kind="stable")
            kept = saved[:, :, group][valid][oldest_first][-replicas * self.size :]
            for replica in range(replicas):
                share = kept[replica::replicas]
                added.reshape(replicas, groups)[replica, group] = len(share)
                slots[replica, group::groups][: len(share)] = share
        return [added, slots]

    def compact(self, content: Parts) -> Parts:
        """The number added, and the values that it holds: by group, and then oldest first."""
        added, slots = content
        return added, slots[self.written(np.zeros_like(added), added)]

    def appended(self, content: Parts, later: Parts) -> Parts:
        added, slots = content[ADDED] + later[ADDED], content[SLOTS].copy()
        slots[self.written(content[ADDED], added)] = later[SLOTS]
        return added, slots

    def _none_added(self) -> np.ndarray:
        return np.zeros((self.groups,) if self.groups else (), np.int64)

    def _held(self, state: Parts) -> np.ndarray:
        return state[SLOTS][: state[ADDED].item()]

    def _writing(self, xp: Arrays, state: Parts, kept: ChosenRows, values: tf.Tensor) -> list[Edit]:
        # At most `size` are kept, so no slot is written twice.
        added, values = xp.asarray(state[ADDED]), tf.cast(values, self.dtype)
        then = added + kept.total
        slots = (tf.range(added, then) if kept.has_all else kept.ranks + added) % self.size
        if kept.valid is not None:
            values = xp.where(kept.valid, values, tf.gather(state[SLOTS], slots))
        return [Edit(SLOTS, values, at=slots), Edit(ADDED, then)]

    def _samples(
        self, xp: GraphArrays, kept: ChosenRows, incoming: StepValues, clock: tf.Tensor
    ) -> list[tf.Tensor]:
        places = np.arange(self.size, dtype=np.int64)
        ranks = rules.sampled_rank(xp, places, kept.total, self.size, clock)
        ranks = ranks[: kept.total] if kept.valid is None else ranks
        columns = [kept.take(column, ranks) for column in incoming.columns]
        # Only the last place of a sample has this rank among all the values.
        is_last = tf.equal(kept.ranks, tf.maximum(kept.total - 1, self.size))
        for index, extreme in enumerate(self.extremes):
            if extreme is not None:
                values = tf.cast(incoming.columns[index], tf.float64)
                if kept.rows is None:
                    values = xp.where(incoming.mask, values, extreme.value)
                else:
                    values = tf.gather(values, kept.rows)
                best = xp.reduce(extreme, _known_or(xp, values, extreme))
                sample = tf.cast(columns[index], tf.float64)
                columns[index] = tf.where(is_last, _or_unknown(xp, best, extreme), sample)
        return columns

    def _add_by_group(
        self,
        xp: GraphArrays,
        state: Parts,
        incoming: StepValues,
        clock: tf.Tensor | None,
        rows: tf.Tensor,
        valid: tf.Tensor,
    ) -> None:
        groups, size = xp.where(valid, tf.gather(incoming.groups, rows), self.groups), xp.size(rows)
        # Sorted by group and then by row, a value's place tells its rank within its group.
        keys = tf.cast(xp.sort(tf.cast(groups * size + xp.arange(size), tf.float64)), tf.int64)
        groups, rows = keys // size, tf.gather(rows, keys % size)
        values = tf.cast(tf.gather(incoming.columns[0], rows), tf.float64)
        counts = count_by(xp, groups, self.groups + 1)
        count, first = tf.gather(counts, groups), tf.gather(tf.cumsum(counts) - counts, groups)
        newer = first + count - 1 - xp.arange(size)
        added, is_kept = xp.asarray(state[ADDED]) + counts[:-1], newer < self.size
        rings = xp.where(is_kept, tf.minimum(groups, self.groups - 1), self.groups - 1)
        slots = (tf.gather(added, rings) - newer - 1) % self.size * self.groups + rings
        kept = values
        if clock is not None:
            places = xp.where(is_kept, tf.minimum(count, self.size) - 1 - newer, 0)
            kept = tf.gather(
                values, first + rules.sampled_rank(xp, places, count, self.size, clock)
            )
            if extreme := self.extremes[0]:
                known = _known_or(xp, values, extreme)
                best = _or_unknown(
                    xp, xp.reduce_by(extreme, known, groups, self.groups + 1), extreme
                )
                is_last = (count > self.size) & tf.equal(newer, 0)
                kept = tf.where(is_last, tf.gather(best, groups), kept)
        apply([Edit(SLOTS, kept, at=slots), Edit(ADDED, added)], state)


def _side_by_side(columns: list[tf.Tensor]) -> tf.Tensor:
    return tf.cast(columns[0] if len(columns) == 1 else tf.stack(columns, 1), tf.float64)


def _known_or(xp: GraphArrays, values: tf.Tensor, extreme: Operation) -> tf.Tensor:
    return xp.where(rules.is_known(xp, values), values, extreme.value)


def _or_unknown(xp: GraphArrays, best: tf.Tensor, extreme: Operation) -> tf.Tensor:
    """The extreme of no known value is a gap."""
    return xp.where(tf.not_equal(best, extreme.value), best, rules.UNKNOWN)


class _View(Window):
    """A ring that lies within the state of a larger window."""

    def append(self, xp: Arrays, state: Parts, items: Array, mask: Array | None) -> list[Edit]:
        added, slots = self.content(xp, state)
        written, counted = super().append(xp, (added, slots), items, mask)
        if xp is HOST:
            slots = slots.copy()
            slots[written.at] = written.value
        else:
            slots = tf.tensor_scatter_nd_update(slots, tf.expand_dims(written.at, 1), written.value)
        return self.load(xp, state, (counted.value, slots))


@dataclasses.dataclass(frozen=True)
class TableColumn(_View):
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
class GroupRing(_View):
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
