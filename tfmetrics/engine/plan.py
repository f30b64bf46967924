"""What one replica's update reads and changes, and that update in array operations."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tfmetrics.core.accumulators import Accumulator, Edit, Parts
from tfmetrics.core.arrays import Arrays
from tfmetrics.core.episodes import Episodes, Rule, Track
from tfmetrics.core.rows import Rows
from tfmetrics.core.signals import Signal
from tfmetrics.core.sources import REWARD, Source
from tfmetrics.engine.state import State


class Sink(NamedTuple):
    """A state, and what is added to it."""

    signal: Signal
    keep: Accumulator
    state: State


class Plan(NamedTuple):
    """Attributes:
    sources: those whose `values` the rows hold, in order.
    totals: a part for each of the `tracks`.
    counts: one part, the sum of the rows' `Counts` under `rule`.
    refuses_paid: whether a reward in a row from LAST to MID or LAST is an error.
    """

    sources: Sequence[Source]
    tracks: Sequence[Track]
    totals: State
    sinks: Sequence[Sink]
    counts: State
    rule: Rule
    refuses_paid: bool

    def update(self, xp: Arrays, rows: Rows) -> tuple[Episodes, list[tuple[State, Edit]]]:
        """What the rows do: to the variables in a graph, and to the arrays on the host."""

        def parts(state: State) -> Parts:
            return state.arrays if isinstance(rows.step_type, np.ndarray) else state.variables

        values = {REWARD: (rows.reward, None), **dict(zip(self.sources, rows.values, strict=True))}
        carried = dict(zip(self.tracks, parts(self.totals), strict=True))
        with np.errstate(all="ignore"):
            episodes = Episodes(xp, rows, values, carried, self.rule)
            changes = [(self.totals, Edit(*part)) for part in enumerate(episodes.still_open)]
            changes.append((self.counts, Edit(0, episodes.counts, adds=True)))
            for signal, keep, state in self.sinks:
                changes += [(state, e) for e in keep.add(xp, parts(state), signal.offer(episodes))]
        return episodes, changes
