"""The episode kernel: the rules of docs/episodes.md, for a step or a block of steps."""

import enum
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfmetrics.core.arrays import HOST, Array, Arrays, Operation, Runs
from tfmetrics.core.rows import Rows
from tfmetrics.core.sources import REWARD, Source
from tfmetrics.trajectory import StepType

_FIRST, _LAST = int(StepType.FIRST), int(StepType.LAST)

Values = Mapping[Source, tuple[Array, Array | None]]


class Fold(enum.Enum):
    """How the values of an episode's steps become one."""

    SUM = "sum"
    MAX = "max"
    MIN = "min"
    LAST = "last"
    COUNT = "count"

    def __init__(self, value: str) -> None:
        self.operation = {"max": Operation.MAX, "min": Operation.MIN}.get(value, Operation.SUM)


class Track(NamedTuple):
    """A float64 total that is carried for each environment. Equal tracks are carried once.

    Attributes:
        source: None stands for every step, and can only be counted.
        gamma: the k-th step of an episode, from 0, is weighted by `gamma ** k`. That needs LENGTH.
    """

    source: Source | None
    fold: Fold
    gamma: float = 1.0

    @property
    def shape(self) -> tuple[int, ...]:
        return () if self.source is None or self.fold is Fold.COUNT else self.source.shape


LENGTH = Track(None, Fold.COUNT)
_RETURN = Track(REWARD, Fold.SUM)


class Episodes:
    """What some rows do to the episodes in progress.

    Attributes:
        values: what each source has read of the rows.
        live: `[n]` booleans, the rows that are steps.
        ended: `[n]` booleans, the rows that end an episode.
        counts: float64 `[4]`: steps, episodes, FIRST rows, and boundary rows with a reward.
        num_steps, num_ended: the first two of those.
        ended_rows: the rows that `totals` are of; None for all, of which only `ended` ones count.
        totals: for each track, the totals of the episodes that ended.
        still_open: for each track in turn, the `[B, ...]` totals to carry on.
    """

    def __init__(
        self,
        xp: Arrays,
        rows: Rows,
        values: Values,
        tracks: Sequence[Track],
        carried: Sequence[Array],
        whole_games: bool,
    ) -> None:
        self.xp, self.rows, self.values = xp, rows, values
        step_type, next_step_type = rows.fields["step_type"], rows.fields["next_step_type"]
        if whole_games:
            self.ended = self.resets()
            self.live = ~self.ended
        else:
            self.live = xp.not_equal(step_type, _LAST)
            self.ended = self.live & xp.equal(next_step_type, _LAST)
        first = xp.equal(step_type, _FIRST)
        self.counts = xp.count([self.live, self.ended, first, self._paid_boundaries()])
        self.num_steps, self.num_ended, _, self._num_paid = xp.unstack(self.counts)
        self.ended_rows = xp.rows_to_keep(self.ended)
        self.totals: dict[Track, Array] = {}
        self.still_open: list[Array] = []
        if tracks:
            self._advance(dict(zip(tracks, carried, strict=True)), first)

    @property
    def has_none(self) -> bool:
        """Whether it is known that no episode ended."""
        return self.ended_rows is not None and not len(self.ended_rows)

    def resets(self) -> Array:
        """`[n]` booleans, the rows from LAST to FIRST."""
        xp, fields = self.xp, self.rows.fields
        return xp.equal(fields["step_type"], _LAST) & xp.equal(fields["next_step_type"], _FIRST)

    def environments(self) -> Array:
        """The index of the environment behind each of the `totals`."""
        rows = (
            self.xp.arange(self.xp.size(self.live)) if self.ended_rows is None else self.ended_rows
        )
        return rows % self.rows.width

    def most_at_once(self) -> Array:
        """The largest number of episodes that ended in one step."""
        xp, width = self.xp, self.rows.width
        if self.rows.is_step:
            return self.num_ended
        if self.ended_rows is None:
            return xp.reduce(Operation.MAX, xp.count(xp.reshape(self.ended, [-1, width])))
        return np.bincount(self.ended_rows // width).max(initial=0)

    def _paid_boundaries(self) -> Array:
        """`[n]` booleans. A graph looks only at the summed reward, which costs it least."""
        if REWARD in self.values:
            return self.xp.not_equal(self.values[REWARD][0], 0) & ~self.live
        paid = self.live & False
        for source, (parts, _) in self.values.items():
            if self.xp is HOST and source.key == REWARD.key:
                rows = (~self.live).nonzero()[0]
                paid[rows] |= parts[rows].any(axis=1)
        return paid

    def _advance(self, carried: Mapping[Track, Array], first: Array) -> None:
        xp, width = self.xp, self.rows.width
        restarts, ended_last = first, self.ended
        if not self.rows.is_step:
            after_an_end = xp.concat([xp.falses(width), self.ended])
            restarts, ended_last = first | after_an_end[:-width], after_an_end[-width:]
        runs, goes_on = self._runs(restarts, self.ended_rows), ~ended_last
        for track, before in carried.items():
            operation = track.fold.operation
            amounts, given = (None, None) if track.source is None else self.values[track.source]
            counted = self.live if given is None else self.live & given
            is_last = track.fold is Fold.LAST
            if is_last and not self.rows.is_step:  # Leaving out what is replaced spares many runs.
                counted = counted & ~xp.concat([counted & ~restarts, xp.falses(width)])[width:]
            if track.gamma != 1:
                amounts = xp.cast(amounts, tf.float64) * self._weights(track, carried, restarts)
            if track.fold is Fold.COUNT:
                amounts = counted
            elif not (xp is HOST and track == _RETURN and not self._num_paid):  # Else all are 0.
                amounts = xp.where(counted, amounts, operation.value)
            # The last value is the sum of a run that every value starts afresh.
            fold = self._runs(restarts | counted, self.ended_rows) if is_last else runs
            self.totals[track], latest = fold(operation, xp.asarray(before), amounts)
            self.still_open.append(xp.where(goes_on, latest, operation.value))

    def _runs(self, restarts: Array, rows: Array | None) -> Runs:
        xp = self.xp
        if not self.rows.is_step:
            return xp.runs(restarts, self.rows.width, rows)
        goes_on = ~restarts

        def add_step(operation: Operation, carried: Array, amounts: Array) -> tuple[Array, Array]:
            totals = xp.combine(operation, xp.where(goes_on, carried, operation.value), amounts)
            return totals if rows is None else xp.take(totals, rows), totals

        return add_step

    def _weights(self, track: Track, carried: Mapping[Track, Array], restarts: Array) -> Array:
        """`gamma ** k` for the k-th step of each episode."""
        xp = self.xp
        steps = xp.reshape(xp.cast(self.live, tf.float64), [-1, self.rows.width])
        earlier = xp.reshape(xp.cumsum(steps) - steps, [-1])
        start, _ = self._runs(restarts, None)(Operation.MIN, -xp.asarray(carried[LENGTH]), earlier)
        return track.gamma ** (earlier - start)
