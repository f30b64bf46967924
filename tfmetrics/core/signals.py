"""What a metric is offered: a value for each episode, a value for each step, or a count."""

import dataclasses
import functools
from typing import Any, ClassVar

import tensorflow as tf

from tfmetrics.core.accumulators import Offer
from tfmetrics.core.episodes import LENGTH, Episodes, Fold, Track
from tfmetrics.core.sources import Source


class Signal:
    keeps_order: ClassVar[bool] = True  # Whether it must tell time from environments.

    @property
    def waits_for_ends(self) -> bool:
        """Whether it offers nothing until an episode ends."""
        return False

    @functools.cached_property
    def tracks(self) -> tuple[Track, ...]:
        """The totals that must be carried for it, in the order in which checkpoints hold them."""
        return ()

    def sources(self) -> tuple[Source, ...]:
        return tuple(track.source for track in self.tracks if track.source is not None)

    def offer(self, episodes: Episodes) -> Offer | None:
        """None if it is known that there is nothing to add."""
        raise NotImplementedError

    def describe(self) -> dict[str, Any]:
        """What the values mean, as JSON. A checkpoint must agree with it."""
        return {}


@dataclasses.dataclass(frozen=True)
class Counted(Signal):
    """The number of episodes that end, or else of steps."""

    keeps_order = False

    of_episodes: bool

    @property
    def waits_for_ends(self) -> bool:
        return self.of_episodes

    def offer(self, episodes: Episodes) -> Offer | None:
        if not self.of_episodes:
            return Offer(episodes.num_steps)
        return None if episodes.has_none else Offer(episodes.num_ended)


@dataclasses.dataclass(frozen=True)
class PerEpisode(Signal):
    """A source folded over each episode; without one, its length.

    An episode in which an optional source gave nothing is left out.

    Attributes:
        is_mean: whether the fold is divided by the number of values.
    """

    waits_for_ends = True

    source: Source | None
    fold: Fold = Fold.SUM
    gamma: float = 1.0
    is_mean: bool = False

    @functools.cached_property
    def tracks(self) -> tuple[Track, ...]:
        own = Track(self.source, self.fold, self.gamma)
        if self.is_mean or (self.source is not None and self.source.is_optional):
            return Track(self.source, Fold.COUNT), own
        return (own,) if self.gamma == 1 else (LENGTH, own)

    def offer(self, episodes: Episodes) -> Offer | None:
        if episodes.has_none:
            return None
        *counts, totals = (episodes.totals[track] for track in self.tracks)
        mask = episodes.ended if episodes.ended_rows is None else None
        if self.source is not None and self.source.is_optional:
            mask = counts[0] > 0 if mask is None else mask & (counts[0] > 0)
        return Offer(totals / counts[0] if self.is_mean else totals, mask)

    def describe(self) -> dict[str, Any]:
        label = "length" if self.source is None else self.source.label
        return {"quantity": label, "gamma": self.gamma}


@dataclasses.dataclass(frozen=True)
class InGroups(Signal):
    """The values of `signal`, each with its episode's group. One without is in the group `size`.

    Attributes:
        by: the group of each environment, or a source of 1 + the group, whose last value counts.
    """

    waits_for_ends = True

    signal: PerEpisode
    by: tuple[int, ...] | Source
    size: int

    @functools.cached_property
    def tracks(self) -> tuple[Track, ...]:
        own = (Track(self.by, Fold.LAST),) if isinstance(self.by, Source) else ()
        return *self.signal.tracks, *own

    def offer(self, episodes: Episodes) -> Offer | None:
        xp, offer = episodes.xp, self.signal.offer(episodes)
        if offer is None:
            return None
        if isinstance(self.by, Source):
            given = episodes.totals[self.tracks[-1]] - 1
            is_known = (given >= 0) & (given < self.size) & xp.equal(given, xp.floor(given))
            groups = xp.where(is_known, given, self.size)
        else:
            groups = xp.take(xp.asarray(self.by), episodes.environments())
        return offer._replace(groups=xp.cast(groups, tf.int64))

    def describe(self) -> dict[str, Any]:
        return self.signal.describe()


@dataclasses.dataclass(frozen=True)
class PerStep(Signal):
    """A source at every row.

    Attributes:
        skips: "boundaries", "resets" (only those from LAST to FIRST) or "nothing".
        last_only: whether only the rows of the newest step are offered.
    """

    source: Source
    skips: str = "boundaries"
    last_only: bool = False

    def sources(self) -> tuple[Source, ...]:
        return (self.source,)

    def offer(self, episodes: Episodes) -> Offer:
        values, mask = episodes.values[self.source][0], None
        if self.skips != "nothing":
            mask = episodes.live if self.skips == "boundaries" else ~episodes.resets()
        if not self.last_only or episodes.rows.is_step:
            return Offer(values, mask)
        newest = slice(-episodes.rows.width, None)
        return Offer(values[newest], None if mask is None else mask[newest])

    def describe(self) -> dict[str, Any]:
        return {"quantity": self.source.label}
