"""The rule that tells when resets have dropped so many episodes that the rest mislead.

A reset in mid-episode drops long episodes more often than short ones. So a group keeps a debt: the
dropped steps, less a twentieth of the steps of finished episodes. Metrics of episodes are absent
while the debt exceeds what one reset of all environments drops, unless every finished episode was
at least as long as every dropped one. As in `rules.py`, these functions take numbers or tensors.
With many seeds, each has a debt of its own.
"""

from typing import NamedTuple

from tfmetrics.core.arrays import Array, Ops

_FINISHED_PER_DROPPED = 20
_ROUNDING = 1e-3  # Far less than any step adds to a debt, or takes from it.
NUM_BITS = 52  # A float64 holds so many.


class ResetStats(NamedTuple):
    """What has happened since the debt began. All but `num_dropped` are 0 while there is none.

    Attributes:
        per_reset: the most steps that a reset would have dropped, had it hit every environment.
        inverse_shortest: 1 over the length of the shortest finished episode, or 0 if there is none.
        streams: a bit for each stream that has dropped an episode, and so is part of `per_reset`.
        num_dropped: all the episodes that were ever dropped.
    """

    debt: Array
    per_reset: Array
    longest_dropped: Array
    inverse_shortest: Array
    streams: Array
    num_dropped: Array


NUM_SHARED = ResetStats._fields.index("streams")  # Checkpoints and snapshots have those before it.


class Endings(NamedTuple):
    """The episodes that one step has dropped, and those that it has finished."""

    num_dropped: Array
    dropped_steps: Array
    longest_dropped: Array
    finished_steps: Array
    inverse_shortest: Array


def updated(
    xp: Ops, old: ResetStats, new: Endings, num_envs: int, bit: int, covered: int
) -> ResetStats:
    """The stats after a step of the stream that has this `bit`, a power of 2.

    Results of at most `covered` episodes forget the resets before.
    """
    own = new.dropped_steps * num_envs / xp.maximum(new.num_dropped, 1.0)
    is_first = (own > 0) & (xp.floor(old.streams / bit) <= 2 * xp.floor(old.streams / bit / 2))
    per_reset = xp.where(is_first, old.per_reset + own, xp.maximum(old.per_reset, own))
    debt = old.debt + new.dropped_steps - new.finished_steps / _FINISHED_PER_DROPPED
    debt = xp.minimum(debt, per_reset * (2 + covered / _FINISHED_PER_DROPPED / num_envs))
    is_owed = debt > _ROUNDING
    return ResetStats(
        xp.where(is_owed, debt, 0.0),
        xp.where(is_owed, per_reset, 0.0),
        xp.where(is_owed, xp.maximum(old.longest_dropped, new.longest_dropped), 0.0),
        xp.where(is_owed, xp.maximum(old.inverse_shortest, new.inverse_shortest), 0.0),
        xp.where(is_owed, xp.where(is_first, old.streams + bit, old.streams), 0.0),
        old.num_dropped + new.num_dropped,
    )


def is_biased(stats: ResetStats) -> Array:
    spared_short_ones = stats.longest_dropped * stats.inverse_shortest > 1 + 1e-9
    none_finished = stats.inverse_shortest <= 0
    return (stats.debt > stats.per_reset + _ROUNDING) & (spared_short_ones | none_finished)
