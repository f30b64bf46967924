"""The tables of integers that tell the compiled loops what to update, and where it lies.

So one compilation serves every set of metrics. A plan is a matrix with a row of `PlanHeader`, then
one for each running total, and then one for each target, followed by one for each of its columns.
A `row` is one of the table that has a number for each environment, and `at` is a place in the
group's memory. NONE stands for neither.
"""

import enum
from typing import NamedTuple

NONE = -1
NUM_POWERS = 1024
REFUSED = -1

# The first rows of the table: after the running totals come these, and then further inputs.
FINISHED = 0
ONES, WEIGHTED, REWARDS, INPUTS = range(4)

# The rows of scratch space. The first two hold step types as bytes, with MID behind the last.
BEFORE, AFTER, UNUSUAL, STARTS, CHOSEN, ORDERED, GROUP_STARTS, LOST = WORK = range(8)

# The places in an audit's counts. Only graphs count DROPPED, and only whole games the last two.
STEPS, EPISODES, DROPPED, INVALID, LOST_LIVES, BANDIT_STEPS, REWARDED, LASTS, BOUNDARIES = range(9)


class Storage(enum.IntEnum):
    COUNT = 0
    WINDOW = 1
    MOMENTS = 2
    LATEST = 3
    FREQUENCIES = 4


class PlanHeader(NamedTuple):
    rule: int
    refuses_lives: int
    num_folds: int
    num_totals: int
    length_row: int
    counts_at: int
    reset_stats_at: int
    covered: int
    bit: int
    num_blocks: int


class TotalRow(NamedTuple):
    """If it has `powers_at`, that is where gamma's powers are, from 0 on."""

    row: int
    fold: int
    rule: int
    amount_row: int
    given_row: int
    length_row: int = NONE
    powers_at: int = NONE


class TargetRow(NamedTuple):
    """`size` is that of a window, or the number of frequencies, or whether moments have spreads."""

    kind: int
    rule: int
    of_episodes: int
    num_columns: int
    given_row: int
    label_row: int
    num_groups: int
    size: int
    seeds: int
    counts_at: int
    values_at: int = NONE
    clock_at: int = NONE


class ColumnRow(NamedTuple):
    row: int
    divisor_row: int
    extreme: int


WIDTH = len(TargetRow._fields)
