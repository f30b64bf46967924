"""The episode kernel: sums per-step quantities over episodes, for a step or a block of steps."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from tfmetrics.selection import Selection, select
from tfmetrics.trajectory import StepType, Trajectory


@dataclasses.dataclass(frozen=True)
class Quantity:
    """Something to sum over each episode. Metrics of equal quantities share their totals.

    Attributes:
        label: what checkpoints call it.
        per_step: maps `[n]` rows to `[n, *shape]` numbers; None counts the rows.
        fields: the fields that `per_step` reads; None if it is a user's, and may read anything.
        shape: the shape of one total.
        gamma: the k-th step of an episode, from 0, is weighted by `gamma ** k`.
    """

    label: str
    per_step: Callable[[Trajectory], tf.Tensor] | None
    fields: tuple[str, ...] | None
    shape: tuple[int, ...] = ()
    gamma: float = 1.0

    def __deepcopy__(self, memo: dict[int, Any]) -> "Quantity":
        return self  # A copy of `per_step` would not equal it.

    def with_dependencies(self) -> tuple["Quantity", ...]:
        """The totals that must be carried for this one, in the order they are computed."""
        return (self,) if self.gamma == 1 else (LENGTH, self)


LENGTH = Quantity("length", None, ())


class Term(NamedTuple):
    """One quantity in the kernel: its `[B, ...]` totals so far, and the amounts that rows add."""

    carried: tf.Tensor
    amounts: tf.Tensor | None
    gamma: float


class Block(NamedTuple):
    """What the kernel reads of `[B]` or `[T, B]` rows."""

    step_type: tf.Tensor
    next_step_type: tf.Tensor
    terms: Sequence[Term]


class Sums(NamedTuple):
    """What the kernel makes of a block, whose rows it flattens to `[n]`.

    Attributes:
        steps: how many rows are no boundaries.
        episodes: how many end an episode; None for a step, where `select` finds that for free.
        ended: `[n]` booleans, whether a row ends an episode.
        totals: for each term, float64 `[n, ...]`: the totals of each row's episode up to that row.
        still_open: for each term, the totals to carry on.
    """

    steps: tf.Tensor
    episodes: tf.Tensor | None
    ended: tf.Tensor
    totals: Sequence[tf.Tensor]
    still_open: Sequence[tf.Tensor]


def running_sums(block: Block, keep_totals: bool = True) -> Sums:
    """The rules of docs/episodes.md. Without `keep_totals`, a rollout's `totals` are left empty."""
    live = tf.not_equal(block.step_type, int(StepType.LAST))
    ended = live & tf.equal(block.next_step_type, int(StepType.LAST))
    goes_on = tf.not_equal(block.step_type, int(StepType.FIRST))
    carried = [term.carried for term in block.terms]
    amounts = [live if term.amounts is None else term.amounts for term in block.terms]

    def add_row(before: Sequence[tf.Tensor], row: Sequence[Any]) -> list[tf.Tensor]:
        goes_on, live, amounts = row
        totals = []
        for term, total, amount in zip(block.terms, before, amounts, strict=True):
            total = _only(goes_on, total)
            # In float32, a million rewards of 0.1 sum to 100958.
            amount = tf.cast(amount, tf.float64)
            if term.amounts is None:
                earlier_steps = total
            else:
                amount = _only(live, amount)
            if term.gamma != 1:
                amount *= tf.constant(term.gamma, tf.float64) ** earlier_steps
            totals.append(total + amount)
        return totals

    if block.step_type.shape.rank == 1:
        totals = add_row(carried, (goes_on, live, amounts))
        still_open = [_only(~ended, total) for total in totals]
        return Sums(tf.reduce_sum(tf.cast(live, tf.float64)), None, ended, totals, still_open)

    rows = (goes_on & ~tf.pad(ended[:-1], [[1, 0], [0, 0]]), live, amounts)
    if keep_totals:
        by_step = tf.scan(add_row, rows, carried)
        last = [total[-1] for total in by_step]
        totals = [tf.reshape(total, [-1, *total.shape[2:]]) for total in by_step]
    else:
        last, totals = tf.foldl(add_row, rows, carried), []
    still_open = [_only(~ended[-1], total) for total in last]
    return Sums(_count(live), _count(ended), tf.reshape(ended, [-1]), totals, still_open)


def _only(mask: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    """`values` where `mask`, else 0, even for NaN. It takes a quarter of the time of `tf.where`."""
    factor = tf.cast(mask, values.dtype)
    for _ in range(values.shape.rank - 1):
        factor = factor[..., tf.newaxis]
    return tf.math.multiply_no_nan(values, factor)


def _count(mask: tf.Tensor) -> tf.Tensor:
    # XLA sums float32 fastest, which counts exactly up to 2**24.
    dtype = tf.float32 if mask.shape.num_elements() <= 2**24 else tf.int64
    return tf.cast(tf.reduce_sum(tf.cast(mask, dtype)), tf.int64)


class Progress:
    """What a block did: how many steps it took, and which episodes it finished."""

    def __init__(
        self,
        quantities: Sequence[Quantity],
        sums: Sums,
        totals_at: Callable[[tf.Tensor, int], Sequence[tf.Tensor]] | None = None,
    ) -> None:
        """`totals_at(rows, limit)` stands in for `sums.totals`, at up to `limit` rows."""
        self.steps = sums.steps
        self._quantities = quantities
        self._sums = sums
        self._totals_at = totals_at
        self._newest = functools.cache(self._find_newest)

    def episodes(self) -> tf.Tensor:
        """The number of episodes finished, an int64 scalar."""
        # Windows need the indices anyway, and TensorFlow merges the equal ops.
        return select(self._sums.ended, 1, self._sums.episodes).total

    def finished(self, quantity: Quantity, limit: int | None) -> tuple[tf.Tensor, Selection]:
        """The float64 totals of the last `limit` finished episodes, or of all for None."""
        totals, selection = self._newest(limit)
        return totals[self._quantities.index(quantity)], selection

    def _find_newest(self, limit: int | None) -> tuple[Sequence[tf.Tensor], Selection]:
        selection = select(self._sums.ended, limit, self._sums.episodes)
        if self._totals_at is None:
            return [tf.gather(total, selection.rows) for total in self._sums.totals], selection
        assert limit is not None
        return self._totals_at(selection.rows, limit), selection


def block_of(
    carried: Mapping[Quantity, tf.Variable],
    step_type: tf.Tensor,
    next_step_type: tf.Tensor,
    amounts: Mapping[Quantity, tf.Tensor | None],
) -> Block:
    terms = [Term(variable.value(), amounts[q], q.gamma) for q, variable in carried.items()]
    return Block(step_type, next_step_type, terms)


def carry_on(carried: Mapping[Quantity, tf.Variable], sums: Sums) -> None:
    for variable, value in zip(carried.values(), sums.still_open, strict=True):
        variable.assign(value, read_value=False)


def advance_step(
    carried: Mapping[Quantity, tf.Variable],
    rows: Trajectory,
    amounts: Mapping[Quantity, tf.Tensor | None],
) -> Progress:
    """Adds one `[B]` step of `amounts` to the totals `carried`."""
    sums = running_sums(block_of(carried, rows.step_type, rows.next_step_type, amounts))
    carry_on(carried, sums)
    return Progress(list(carried), sums)
