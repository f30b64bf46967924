"""The rules of docs/episodes.md, each written once.

Graphs call these functions with tensors, and the loops of `loops.py` with single numbers. So they
use only operators and the few functions of `xp` that `numba_ops.py` has. `before` and `after` are a
transition's two step types. They are compared by order, since `==` is no op in a v1 graph.
"""

import enum

import numpy as np

from tfmetrics.core.arrays import Array, Ops

FIRST, MID, LAST = 0, 1, 2

# The size of a total whose episode's start was not seen. No finite amount changes it.
UNKNOWN = 1.7e308

_PRIME = 2**31 - 1
_JITTER = 1024


class Rule(enum.IntEnum):
    """Which transitions are steps, and which end an episode."""

    LIVES = 0
    GAMES = 1
    EVERY_TRANSITION = 2


class Fold(enum.IntEnum):
    """How the values of an episode's steps become one."""

    SUM = 0
    MAX = 1
    MIN = 2
    LAST = 3
    COUNT = 4


class Autoreset(enum.IntEnum):
    """What follows the step that ends an episode. `Recorder` has the meanings."""

    NEXT_STEP = 0
    SAME_STEP = 1
    DISABLED = 2
    NEVER = 3


def is_boundary(before: Array) -> Array:
    return ~(before < LAST)


def goes_on(step_type: Array) -> Array:
    """Whether it is not FIRST, at which an episode starts afresh."""
    return step_type > FIRST


def is_step(rule: int, before: Array, after: Array) -> Array:
    if rule == Rule.LIVES:
        return before < LAST
    if rule == Rule.GAMES:
        return (before < LAST) | goes_on(after)
    return before >= FIRST


def ends(rule: int, before: Array, after: Array) -> Array:
    """A life ends with its last step. A game goes on across boundaries, until one resets it."""
    if rule == Rule.LIVES:
        return (before < LAST) & (after > MID)
    return ~is_step(Rule.GAMES, before, after)


def is_lost_life(xp: Ops, before: Array, after: Array) -> Array:
    return is_boundary(before) & xp.equal(after, MID)


def loses_reward(xp: Ops, rule: int, before: Array, after: Array, reward: Array) -> Array:
    return ~is_step(rule, before, after) & xp.not_equal(reward, 0)


def is_bandit_step(xp: Ops, before: Array, after: Array, reward: Array) -> Array:
    """TF-Agents' bandits go from LAST to LAST. With no reward, that is padding."""
    return loses_reward(xp, Rule.LIVES, before, after, reward) & (after > MID)


def empty_total(fold: int) -> float:
    return -np.inf if fold == Fold.MAX else np.inf if fold == Fold.MIN else 0.0


def highest(xp: Ops, first: Array, second: Array) -> Array:
    """NaN wins, which XLA's own maximum does not promise."""
    return xp.where((second > first) | xp.isnan(second), second, first)


def lowest(xp: Ops, first: Array, second: Array) -> Array:
    return xp.where((second < first) | xp.isnan(second), second, first)


def folded(xp: Ops, fold: int, total: Array, amount: Array, counts: Array) -> Array:
    """`total` with `amount` folded in, where that `counts`."""
    if fold == Fold.MAX:
        return xp.where(counts, highest(xp, total, amount), total)
    if fold == Fold.MIN:
        return xp.where(counts, lowest(xp, total, amount), total)
    if fold == Fold.LAST:
        return xp.where(counts, amount, total)
    return total + xp.where(counts, amount, 0.0)


def discount(xp: Ops, gamma: float, length: Array) -> Array:
    """The weight of the step that has brought its episode to `length`."""
    return gamma ** xp.maximum(length - 1, 0.0)


def is_known(xp: Ops, total: Array) -> Array:
    return xp.not_equal(abs(total), UNKNOWN)


def group_of(xp: Ops, label: Array, num_groups: int) -> Array:
    """The group for a label, which is 1 + the group. Any other label gives `num_groups`."""
    is_group = (label >= 1) & (label <= num_groups) & xp.equal(label, xp.floor(label))
    return xp.where(is_group, label - 1, float(num_groups))


def deviations_between(
    xp: Ops, count: Array, total: Array, other_count: Array, other_total: Array
) -> Array:
    """What merging two sets of values adds to the sums of their squared deviations.

    A sum of squares would lose the variance to cancellation.
    """
    shift = other_count * total - count * other_total
    return xp.divide_no_nan(shift * shift, count * other_count * (count + other_count))


def sampled_rank(xp: Ops, place: Array, count: Array, size: int, clock: Array) -> Array:
    """Which of the `count` values of one step takes a `place`, from 0, in a window of `size`.

    The values are cut into equal stretches, and one is taken from each, so the sample spans the
    batch. Where in its stretch depends on the clock, which gives every value the same chance over
    time, and on the place, so that tasks which repeat along the batch do not line up with it.
    Ranks rise strictly with the places, and are the places if all the values fit.
    """
    count = xp.maximum(count, size)
    # From one place to the next this grows by at most `count - size`, so none is taken twice.
    drift = (count - size) * (place * _JITTER + scrambled(place) % _JITTER) // (2 * _JITTER)
    return (place * count + (scrambled(clock) - drift) % count) // size


def scrambled(number: Array) -> Array:
    shifted = (number + 1234567) % _PRIME
    return shifted * shifted % _PRIME * 48271 % _PRIME


def step_types(xp: Ops, mode: int, at: Array, done: Array) -> tuple[Array, Array, Array]:
    """A step's two step types from its flag, and where its environment is `at` after it."""
    ended = xp.as_step_type(done)
    if mode == Autoreset.SAME_STEP:
        return at, MID + ended, MID - ended
    if mode == Autoreset.DISABLED:  # LAST is kept, since it matters whether a reset comes next.
        return at % LAST, MID + ended, MID + ended
    # A boundary leads to FIRST, unless it is done again: then there was no reset.
    after = ended + xp.as_step_type(done | (at < LAST))
    return at, after, after


def step_types_if(
    xp: Ops, mode: int, at: Array, done: Array, alive: Array
) -> tuple[Array, Array, Array]:
    """`step_types` where the step is `alive`. Elsewhere it is a boundary."""
    before, after, then = step_types(xp, mode, at, done)
    idle = at % LAST
    if mode == Autoreset.NEVER:
        alive, idle = alive & (at < LAST), at
    return xp.where(alive, before, LAST), xp.where(alive, after, FIRST), xp.where(alive, then, idle)


def misfits(mode: int, at: Array, after: Array, is_rewarded: Array) -> Array:
    """Whether a step that follows an end shows that the mode is wrong."""
    return is_boundary(at) & ((after > MID) if mode == Autoreset.DISABLED else is_rewarded)
