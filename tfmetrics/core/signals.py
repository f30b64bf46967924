"""What a metric reads (a source), and when that gives it a value (a signal)."""

import dataclasses
import math
from collections.abc import Callable, Hashable, Iterable
from typing import Any, ClassVar, NamedTuple

import numpy as np
import tensorflow as tf

from tfmetrics.core.arrays import Array, Arrays, Operation
from tfmetrics.core.info import InfoValues
from tfmetrics.core.nests import DENSE, Nest
from tfmetrics.core.rules import UNKNOWN, Fold, Rule, empty_total
from tfmetrics.trajectory import Trajectory


@dataclasses.dataclass(frozen=True)
class Info:
    """A key of `policy_info`. It is read as `InfoValues` of `[n]` numbers.

    Attributes:
        key: "a/b" also names the key "b" within "a".
        is_flag: whether a step without it counts as false, once any step has had it.
        names: texts that stand for their own indices.
    """

    key: str
    is_flag: bool = False
    names: tuple[str, ...] = ()


@dataclasses.dataclass(frozen=True, eq=False)
class UserFunction:
    """TensorFlow code from the `[B]` rows of one step to `[B, ...]` values.

    Attributes:
        argument: what errors call it.
    """

    argument: str
    function: Callable[[Trajectory], Nest]

    def __deepcopy__(self, memo: dict[int, object]) -> "UserFunction":
        return self  # A copy of a metric goes on reading the user's own variables.


@dataclasses.dataclass(frozen=True)
class Source:
    """A number for each row. Metrics of equal sources share their work.

    Attributes:
        label: what checkpoints call it.
        key: what it reads: the name of a field, an `Info` or a `UserFunction`.
        convert: maps `xp` and what was read of `key` to `[n, *shape]`, or raises.
        is_optional: whether only the rows that gave the `Info` have a value.
    """

    label: str
    key: Hashable
    convert: Callable[[Arrays, Nest], Array]
    shape: tuple[int, ...] = ()
    is_optional: bool = False


def info_keys_of(sources: Iterable[Source]) -> frozenset[str]:
    return frozenset(source.key.key for source in sources if isinstance(source.key, Info))


def as_matrix(xp: Arrays, leaf: Array) -> Array:
    """`[n, ...]` as float64 `[n, components]`."""
    if len(leaf.shape) == 1:
        return xp.cast(leaf, tf.float64)[:, None]
    components = math.prod(xp.size(leaf, axis) for axis in range(1, len(leaf.shape)))
    return xp.reshape(xp.cast(leaf, tf.float64), [xp.size(leaf), components])


def summed(xp: Arrays, nest: Nest) -> Array:
    """The sum of each row's components, in float64 if there is anything to add."""
    if isinstance(nest, DENSE) and len(nest.shape) == 1:
        return nest
    leaves = [as_matrix(xp, leaf) for leaf in tf.nest.flatten(nest)]
    return xp.reduce(Operation.SUM, xp.concat(leaves, 1), 1)


def any_nonzero(xp: Arrays, values: Array) -> Array:
    """Booleans for the rows with a component other than 0."""
    flags = xp.cast(values, tf.bool)
    return flags if len(flags.shape) == 1 else xp.reduce(Operation.SUM, as_matrix(xp, flags), 1) > 0


def info_source(key: str) -> Source:
    """An info key's numbers, in the rows that gave it."""
    return Source(f"info {key}", Info(key), _info_values, is_optional=True)


def _info_values(xp: Arrays, info: InfoValues) -> Array:
    return info.values


REWARD = Source("return", "reward", summed)


FOLDS = {"sum": Fold.SUM, "mean": Fold.SUM, "max": Fold.MAX, "min": Fold.MIN, "last": Fold.LAST}


class RunningTotal(NamedTuple):
    """A float64 total that is carried for each environment. Equal ones are carried once.

    Attributes:
        source: None stands for every step, and can only be counted.
        gamma: the k-th step of an episode, from 0, is weighted by `gamma ** k`.
    """

    source: Source | None
    fold: Fold
    rule: Rule
    gamma: float = 1.0

    @classmethod
    def length(cls, rule: Rule) -> "RunningTotal":
        return cls(None, Fold.COUNT, rule)

    @property
    def shape(self) -> tuple[int, ...]:
        return () if self.source is None or self.fold is Fold.COUNT else self.source.shape

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def start(self, is_known: bool = True) -> float:
        """The total of an episode that has had no step, or whose steps so far were not seen."""
        if is_known:
            return empty_total(self.fold)
        return UNKNOWN if self.fold is Fold.MAX else -UNKNOWN


@dataclasses.dataclass(frozen=True, kw_only=True)
class Signal:
    """When a metric gets a value, and which: for each episode that ends, or for each step.

    Attributes:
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
        """Whether it has a value for each episode that ends, or else for each step."""
        return False

    @property
    def value(self) -> RunningTotal | Source | None:
        """Where its values come from; None if it is only counted."""
        return None

    @property
    def given(self) -> RunningTotal | Source | None:
        """If only some episodes or steps have a value, what is above 0 for those."""
        return None

    @property
    def divisor(self) -> RunningTotal | None:
        """What the value is divided by, for a mean over an episode."""
        return None

    @property
    def label(self) -> RunningTotal | None:
        """The total that ends as 1 + the episode's group, if steps say which that is."""
        return RunningTotal(self.by, Fold.LAST, self.rule) if isinstance(self.by, Source) else None

    @property
    def running_totals(self) -> tuple[RunningTotal, ...]:
        """The totals that must be carried for it, in the order in which checkpoints hold them."""
        return tuple(
            each for each in (self.given, self.value, self.label) if type(each) is RunningTotal
        )

    def first_groups(self, num_envs: int) -> np.ndarray:
        """Int64 `[B]`: where the groups of each environment's seed begin."""
        return np.arange(num_envs) * self.seeds // num_envs * (len(self.groups) + 1)

    def sources(self) -> tuple[Source, ...]:
        read = [self.value, *(running_total.source for running_total in self.running_totals)]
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
    def value(self) -> RunningTotal:
        fold = Fold.COUNT if self.source is None else FOLDS[self.over]
        return RunningTotal(self.source, fold, self.rule, self.gamma)

    @property
    def given(self) -> RunningTotal | None:
        if self.source is not None and self.source.is_optional:
            return RunningTotal(self.source, Fold.COUNT, self.rule)
        return RunningTotal.length(self.rule) if self.over == "mean" else None

    @property
    def divisor(self) -> RunningTotal | None:
        return self.given if self.over == "mean" else None

    @property
    def running_totals(self) -> tuple[RunningTotal, ...]:
        totals = super().running_totals
        return totals if self.gamma == 1 else (RunningTotal.length(self.rule), *totals)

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
