"""What a metric is offered: a value for each episode, a value for each step, or a count."""

import dataclasses
import math
from typing import Any, ClassVar, NamedTuple

import numpy as np

from tfmetrics.core.rules import UNKNOWN, Fold, Rule, empty_total
from tfmetrics.core.sources import Source

FOLDS = {"sum": Fold.SUM, "mean": Fold.SUM, "max": Fold.MAX, "min": Fold.MIN, "last": Fold.LAST}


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

    @classmethod
    def length(cls, rule: Rule) -> "Track":
        return cls(None, Fold.COUNT, rule)

    @property
    def shape(self) -> tuple[int, ...]:
        return () if self.source is None or self.fold is Fold.COUNT else self.source.shape

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def start(self, is_known: bool = True) -> float:
        """The total of an episode that has had no step, or whose steps so far were not seen."""
        return (
            empty_total(self.fold) if is_known else UNKNOWN if self.fold is Fold.MAX else -UNKNOWN
        )


@dataclasses.dataclass(frozen=True, kw_only=True)
class Signal:
    """Attributes:
    whole_games: as the user gave it. With None, transitions that show lost lives are refused.
    by: the group of each environment, or a source of 1 + the group, whose last value counts.
    groups: their names. Values of no group go into a further one.
    seeds: if not 0, the batch is so many equal blocks, each with groups of its own.
    """

    keeps_order: ClassVar[bool] = True  # Whether it must tell time from environments.

    whole_games: bool | None = None
    by: tuple[int, ...] | Source | None = None
    groups: tuple[str, ...] = ()
    seeds: int = 0

    @property
    def rule(self) -> Rule:
        return Rule.GAMES if self.whole_games else Rule.LIVES

    @property
    def refuses_lives(self) -> bool:
        return self.whole_games is None and self.rule is Rule.LIVES

    @property
    def of_episodes(self) -> bool:
        """Whether it offers something for each episode that ends, or else for each step."""
        return False

    @property
    def value(self) -> Track | Source | None:
        """What it offers; None if it is only counted."""
        return None

    @property
    def given(self) -> Track | Source | None:
        """If only some have a value: the number of an episode's values, or a step's source."""
        return None

    @property
    def divisor(self) -> Track | None:
        return None

    @property
    def label(self) -> Track | None:
        return Track(self.by, Fold.LAST, self.rule) if isinstance(self.by, Source) else None

    @property
    def tracks(self) -> tuple[Track, ...]:
        """The totals that must be carried for it, in the order in which checkpoints hold them."""
        return tuple(each for each in (self.given, self.value, self.label) if type(each) is Track)

    def first_groups(self, num_envs: int) -> np.ndarray:
        """Int64 `[B]`: where the groups of each environment's seed begin."""
        return np.arange(num_envs) * self.seeds // num_envs * (len(self.groups) + 1)

    def sources(self) -> tuple[Source, ...]:
        read = [self.value, *(track.source for track in self.tracks)]
        return tuple(each for each in read if isinstance(each, Source))

    def describe(self) -> dict[str, Any]:
        """What the values mean, as JSON. A checkpoint must agree with it."""
        facts = {"groups": list(self.groups), "seeds": self.seeds}
        return {key: fact for key, fact in facts.items() if fact}


@dataclasses.dataclass(frozen=True)
class Counted(Signal):
    """The number of episodes that end, or else of steps."""

    keeps_order = False

    counts_episodes: bool

    @property
    def of_episodes(self) -> bool:
        return self.counts_episodes


@dataclasses.dataclass(frozen=True)
class PerEpisode(Signal):
    """A source folded `over` each episode; without one, its length.

    An episode in which an optional source gave nothing is left out.
    """

    source: Source | None
    over: str = "sum"
    gamma: float = 1.0

    @property
    def of_episodes(self) -> bool:
        return True

    @property
    def value(self) -> Track:
        fold = Fold.COUNT if self.source is None else FOLDS[self.over]
        return Track(self.source, fold, self.rule, self.gamma)

    @property
    def given(self) -> Track | None:
        if self.source is not None and self.source.is_optional:
            return Track(self.source, Fold.COUNT, self.rule)
        return Track.length(self.rule) if self.over == "mean" else None

    @property
    def divisor(self) -> Track | None:
        return self.given if self.over == "mean" else None

    @property
    def tracks(self) -> tuple[Track, ...]:
        return super().tracks if self.gamma == 1 else (Track.length(self.rule), *super().tracks)

    def describe(self) -> dict[str, Any]:
        label = "length" if self.source is None else self.source.label
        return {"quantity": label, "over": self.over, "gamma": self.gamma, **super().describe()}


@dataclasses.dataclass(frozen=True)
class PerStep(Signal):
    """A source at each step that gives it.

    Attributes:
        own_rule: says which transitions are steps, whatever `whole_games` is.
    """

    source: Source
    own_rule: Rule | None = None

    @property
    def rule(self) -> Rule:
        return super().rule if self.own_rule is None else self.own_rule

    @property
    def value(self) -> Source:
        return self.source

    @property
    def given(self) -> Source | None:
        return self.source if self.source.is_optional else None

    def describe(self) -> dict[str, Any]:
        return {"quantity": self.source.label, "over": None, **super().describe()}
