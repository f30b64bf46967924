"""The rules of docs/episodes.md in array operations, for a step or a block of steps."""

import enum
import functools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfmetrics.core.arrays import Array, Arrays, Operation
from tfmetrics.core.rows import Rows
from tfmetrics.core.sources import Source
from tfmetrics.trajectory import StepType

_FIRST, _LAST = int(StepType.FIRST), int(StepType.LAST)

# The size of a total whose episode's start was not seen. No finite amount changes it.
UNKNOWN = 1.7e308


class Rule(enum.IntEnum):
    """Which rows are steps, and which end an episode. The numbers are the kernel's, as below."""

    LIVES = 0
    GAMES = 1
    EVERY_ROW = 2


class Fold(enum.IntEnum):
    """How the values of an episode's steps become one."""

    SUM = 0
    MAX = 1
    MIN = 2
    LAST = 3
    COUNT = 4

    @property
    def operation(self) -> Operation:
        return {Fold.MAX: Operation.MAX, Fold.MIN: Operation.MIN}.get(self, Operation.SUM)


class Counts(NamedTuple):
    """How many rows there were of each kind.

    A row from LAST with a reward is a paid boundary, and also a paid step unless it leads to FIRST.
    The last two, the rows that enter LAST and those that start there, are counted only for games.
    """

    steps: Array
    episodes: Array
    firsts: Array
    paid_boundaries: Array
    paid_steps: Array
    bad_types: Array
    lasts: Array = 0
    boundaries: Array = 0

    @classmethod
    def zeros(cls, rule: Rule) -> np.ndarray:
        """The int64 vector that holds those of `rule`."""
        return np.zeros(len(cls._fields) - 2 * (rule is not Rule.GAMES), np.int64)


class Track(NamedTuple):
    """A float64 total that is carried for each environment. Equal tracks are carried once.

    Attributes:
        source: None stands for every step, and can only be counted.
        gamma: the k-th step of an episode, from 0, is weighted by `gamma ** k`.
    """

    source: Source | None
    fold: Fold
    rule: Rule
    gamma: float = 1.0

    @property
    def shape(self) -> tuple[int, ...]:
        return () if self.source is None or self.fold is Fold.COUNT else self.source.shape

    @property
    def lengths(self) -> "Track":
        """The track that `gamma` needs."""
        return Track(None, Fold.COUNT, self.rule)

    def start(self, width: int, is_known: bool = True) -> np.ndarray:
        """The totals of episodes that have had no step, or whose steps so far were not seen."""
        unknown = UNKNOWN if self.fold is Fold.MAX else -UNKNOWN
        return np.full((width, *self.shape), self.fold.operation.value if is_known else unknown)


class Episodes:
    """What some rows do to the episodes in progress.

    Attributes:
        values: what each source has read of the rows.
        totals: for each track, `[n, ...]`. Only the rows that end an episode have a true one.
        still_open: for each track in turn, the `[B, ...]` totals to carry on.
    """

    def __init__(
        self,
        xp: Arrays,
        rows: Rows,
        values: Mapping[Source, tuple[Array, Array | None]],
        carried: Mapping[Track, Array],
        rule: Rule,
    ) -> None:
        self.xp, self.rows, self.values, self._carried, self._rule = xp, rows, values, carried, rule
        self._goes_on = xp.not_equal(rows.step_type, _FIRST)
        self._is_live = xp.not_equal(rows.step_type, _LAST)
        self._may_go_on = xp.not_equal(rows.next_step_type, _FIRST)
        self._masks: dict[Rule, tuple[Array | None, Array]] = {}
        self.totals = {track: self._totals(track) for track in carried}
        self.still_open = [self._still_open(track) for track in carried]

    def steps(self, rule: Rule) -> Array:
        """`[n]` booleans, the rows that are steps; None for all."""
        return self._steps_and_ends(rule)[0]

    def ends(self, rule: Rule) -> Array:
        """`[n]` booleans, the rows that end an episode."""
        return self._steps_and_ends(rule)[1]

    @functools.cached_property
    def counts(self) -> Array:
        """The `Counts`, as an int64 vector."""
        xp, rows = self.xp, self.rows
        paid = ~self._is_live & (rows.reward is not None and xp.cast(rows.reward, tf.bool))
        bad = xp.any_outside(_LAST, rows.step_type, rows.next_step_type)
        steps, ends = self._steps_and_ends(self._rule)
        masks = [steps, ends, ~self._goes_on, paid, paid & self._may_go_on, bad]
        if self._rule is Rule.GAMES:
            masks += [self.ends(Rule.LIVES), ~self._is_live]
        return xp.count(masks)

    def number(self, rule: Rule, of_episodes: bool) -> Array:
        """How many episodes end, or else how many steps there are."""
        counts = self.counts if rule is self._rule else self.xp.count(self._steps_and_ends(rule))
        return self.xp.unstack(counts)[of_episodes]

    def environments(self) -> Array:
        """The index of the environment behind each row."""
        return self.xp.arange(self.xp.size(self._is_live)) % self.rows.width

    def _steps_and_ends(self, rule: Rule) -> tuple[Array | None, Array]:
        if rule not in self._masks:
            if rule is Rule.LIVES:
                steps = self._is_live
                self._masks[rule] = steps, steps & self.xp.equal(self.rows.next_step_type, _LAST)
            else:
                steps = self._is_live | self._may_go_on
                self._masks[rule] = steps if rule is Rule.GAMES else None, ~steps
        return self._masks[rule]

    def _totals(self, track: Track) -> Array:
        xp, operation, width = self.xp, track.fold.operation, self.rows.width
        counted, goes_on = self.steps(track.rule), self._goes_on
        if not self.rows.is_step:
            goes_on = goes_on & ~xp.concat([xp.falses(width), self.ends(track.rule)])[:-width]
        amounts, given = (None, None) if track.source is None else self.values[track.source]
        counted = counted if given is None else counted & given
        if track.fold is Fold.COUNT:
            amounts = xp.cast(counted, tf.float64)
        else:
            amounts = xp.cast(amounts, tf.float64)
            amounts = amounts if track.gamma == 1 else amounts * self._weights(track, goes_on)
            amounts = xp.where(counted, amounts, operation.value)
        # The last value is the sum of a run that every value starts afresh.
        goes_on = goes_on & ~counted if track.fold is Fold.LAST else goes_on
        return self._fold(operation, goes_on, xp.asarray(self._carried[track]), amounts)

    def _still_open(self, track: Track) -> Array:
        xp, width = self.xp, self.rows.width
        totals, ends = self.totals[track], self.ends(track.rule)
        if not self.rows.is_step:  # There may be no step at all.
            carried = xp.asarray(self._carried[track])
            totals = xp.reshape(xp.concat([carried, totals])[-width:], carried.shape)
            ends = xp.concat([xp.falses(width), ends])[-width:]
        return xp.where(~ends, totals, track.fold.operation.value)

    def _fold(self, operation: Operation, goes_on: Array, carried: Array, amounts: Array) -> Array:
        """Gives each row the total of its run, which is the rows up to the next fresh start."""
        xp, width = self.xp, self.rows.width
        if self.rows.is_step:
            return xp.combine(operation, xp.where(goes_on, carried, operation.value), amounts)
        environments = xp.arange(width)
        earlier_runs = xp.cumsum(xp.reshape(xp.cast(~goes_on, tf.int64), [-1, width]))
        runs = xp.reshape(earlier_runs * width + environments, [-1])
        values, groups = xp.concat([carried, amounts]), xp.concat([environments, runs])
        return xp.take(xp.reduce_by(operation, values, groups, xp.size(groups)), runs)

    def _weights(self, track: Track, goes_on: Array) -> Array:
        """`gamma ** k` for the k-th step of each episode."""
        xp = self.xp
        steps = xp.reshape(xp.cast(self.steps(track.rule), tf.float64), [-1, self.rows.width])
        earlier = xp.reshape(xp.cumsum(steps) - steps, [-1])
        carried = -xp.asarray(self._carried[track.lengths])
        return track.gamma ** (earlier - self._fold(Operation.MIN, goes_on, carried, earlier))
