"""What a metric is offered: a value for each episode, a value for each step, or a count."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar

import tensorflow as tf

from tfmetrics.core.accumulators import Offer
from tfmetrics.core.arrays import Array, Arrays
from tfmetrics.core.episodes import UNKNOWN, Episodes, Fold, Rule, Track
from tfmetrics.core.sources import Source


@dataclasses.dataclass(frozen=True)
class Signal:
    """Attributes:
    whole_games: as the user gave it. With None, rows that show lost lives are refused.
    """

    keeps_order: ClassVar[bool] = True  # Whether it must tell time from environments.
    whole_games: bool | None = dataclasses.field(default=None, kw_only=True)

    @property
    def rule(self) -> Rule:
        return Rule.GAMES if self.whole_games else Rule.LIVES

    @property
    def refuses_paid_boundaries(self) -> bool:
        return self.whole_games is None and self.rule is Rule.LIVES

    @property
    def of_episodes(self) -> bool:
        """Whether it offers something for each episode that ends, or else for each step."""
        return True

    @property
    def tracks(self) -> tuple[Track, ...]:
        """The totals that must be carried for it, in the order in which checkpoints hold them."""
        return ()

    def sources(self) -> tuple[Source, ...]:
        return tuple(track.source for track in self.tracks if track.source is not None)

    def offer(self, episodes: Episodes) -> Offer:
        raise NotImplementedError

    def describe(self) -> dict[str, Any]:
        """What the values mean, as JSON. A checkpoint must agree with it."""
        return {}


@dataclasses.dataclass(frozen=True)
class Counted(Signal):
    """The number of episodes that end, or else of steps."""

    keeps_order = False

    counts_episodes: bool

    @property
    def of_episodes(self) -> bool:
        return self.counts_episodes

    def offer(self, episodes: Episodes) -> Offer:
        return Offer(episodes.number(self.rule, self.of_episodes))


@dataclasses.dataclass(frozen=True)
class PerEpisode(Signal):
    """A source folded over each episode; without one, its length.

    An episode in which an optional source gave nothing is left out.

    Attributes:
        is_mean: whether the fold of an optional source is divided by the number of its values.
    """

    source: Source | None
    fold: Fold = Fold.SUM
    gamma: float = 1.0
    is_mean: bool = False

    @property
    def total(self) -> Track:
        return Track(self.source, self.fold, self.rule, self.gamma)

    @property
    def given(self) -> Track | None:
        """For an optional source, the number of its values."""
        is_optional = self.source is not None and self.source.is_optional
        return Track(self.source, Fold.COUNT, self.rule) if is_optional else None

    @property
    def tracks(self) -> tuple[Track, ...]:
        first = self.given or (None if self.gamma == 1 else self.total.lengths)
        return (self.total,) if first is None else (first, self.total)

    def in_groups(self, by: tuple[int, ...] | Source, size: int) -> "InGroups":
        fields = {field.name: getattr(self, field.name) for field in dataclasses.fields(PerEpisode)}
        return InGroups(**fields, by=by, size=size)

    def offer(self, episodes: Episodes) -> Offer:
        values, mask = episodes.totals[self.total], episodes.ends(self.rule)
        if self.given is not None:
            count = episodes.totals[self.given]
            mask = mask & (count > 0) & episodes.xp.not_equal(abs(values), UNKNOWN)
            values = values / count if self.is_mean else values
        return Offer(values, mask, width=episodes.rows.width)

    def describe(self) -> dict[str, Any]:
        label = "length" if self.source is None else self.source.label
        return {"quantity": label, "gamma": self.gamma}


@dataclasses.dataclass(frozen=True)
class InGroups(PerEpisode):
    """Each value comes with its episode's group. One without is in the group `size`.

    Attributes:
        by: the group of each environment, or a source of 1 + the group, whose last value counts.
    """

    by: tuple[int, ...] | Source = ()
    size: int = 0

    @property
    def label(self) -> Track | None:
        return Track(self.by, Fold.LAST, self.rule) if isinstance(self.by, Source) else None

    @property
    def tracks(self) -> tuple[Track, ...]:
        return *super().tracks, *filter(None, [self.label])

    def groups(self, xp: Arrays, totals: Mapping[Track, Array], environments: Array) -> Array:
        """Int64 `[n]`, the groups of episodes with these totals in these environments."""
        if self.label is None:
            return xp.cast(xp.take(xp.asarray(self.by), environments), tf.int64)
        given = totals[self.label] - 1
        is_known = (given >= 0) & (given < self.size) & xp.equal(given, xp.floor(given))
        return xp.cast(xp.where(is_known, given, self.size), tf.int64)

    def offer(self, episodes: Episodes) -> Offer:
        groups = self.groups(episodes.xp, episodes.totals, episodes.environments())
        return super().offer(episodes)._replace(groups=groups)


@dataclasses.dataclass(frozen=True)
class SideBySide(Signal):
    """Several scalar totals of each episode, as one row of a table."""

    columns: tuple[Track, ...]

    def offer(self, episodes: Episodes) -> Offer:
        columns = [episodes.totals[track] for track in self.columns]
        return Offer(columns, episodes.ends(self.rule), width=episodes.rows.width)


@dataclasses.dataclass(frozen=True)
class PerStep(Signal):
    """A source at each step.

    Attributes:
        own_rule: says which rows are steps, whatever `whole_games` is.
    """

    source: Source
    own_rule: Rule | None = None

    @property
    def rule(self) -> Rule:
        return super().rule if self.own_rule is None else self.own_rule

    @property
    def of_episodes(self) -> bool:
        return False

    def sources(self) -> tuple[Source, ...]:
        return (self.source,)

    def offer(self, episodes: Episodes) -> Offer:
        values = episodes.values[self.source][0]
        return Offer(values, episodes.steps(self.rule), width=episodes.rows.width)

    def describe(self) -> dict[str, Any]:
        return {"quantity": self.source.label}
