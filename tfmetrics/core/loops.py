"""Eager updates, as loops for Numba over the tables of `layout.py`.

Nearly every transition goes from MID to MID. So each total takes one dense pass over the
environments, and only a short list of the other transitions is looked at one by one. Nothing here
allocates, and nothing checks bounds: the callers size the arrays.
"""

from typing import TypeAlias

import numpy as np
from numba.extending import register_jitable

from tfmetrics.core import layout, reset_bias, rules
from tfmetrics.core import numba_ops as xp
from tfmetrics.core.layout import (
    AFTER,
    BEFORE,
    CHOSEN,
    GROUP_STARTS,
    LOST,
    NONE,
    ORDERED,
    STARTS,
    UNUSUAL,
    ColumnRow,
    PlanHeader,
    Storage,
    TargetRow,
    TotalRow,
)
from tfmetrics.core.reset_bias import Endings, ResetStats
from tfmetrics.core.rules import LAST, MID, Fold, Rule

Vector: TypeAlias = np.ndarray
Matrix: TypeAlias = np.ndarray

_EIGHT_MIDS = 0x0101010101010101

jitted = register_jitable(_nrt=False, error_model="numpy")


def update(
    plan: Matrix,
    memory: Vector,
    table: Matrix,
    work: Matrix,
    listed: Matrix,
    inputs: Matrix,
    before: Vector,
    after: Vector,
    reward: Vector,
) -> int:
    """Applies `[T * B]` transitions, or if one breaks the rules none, and returns REFUSED.

    Each episode that ends gets a row of `listed`, if that has any, with the steps so far, its
    environment and its totals. The result is the number of those rows.
    """
    header, num_envs = _header(plan[0]), table.shape[1]
    is_refused = False
    for i in range(len(before)):
        is_refused |= (before[i] < 0) | (before[i] > LAST) | (after[i] < 0) | (after[i] > LAST)
    if header.refuses_lives:
        for i in range(len(before)):
            is_refused |= rules.is_lost_life(xp, before[i], after[i])
            is_refused |= rules.is_bandit_step(xp, before[i], after[i], reward[i])
    if is_refused:
        return layout.REFUSED
    count, first = 0, 0
    while first < len(before):
        _copy(before[first:], work[BEFORE].view(np.uint8), num_envs)
        _copy(after[first:], work[AFTER].view(np.uint8), num_envs)
        _copy(reward[first:], table[header.num_totals + layout.REWARDS], num_envs)
        for row in range(len(inputs)):
            _copy(inputs[row, first:], table[header.num_totals + layout.INPUTS + row], num_envs)
        count += _step(plan, memory, table, work, listed[count:])
        first += num_envs
    return count


def advance(
    mode: int, at: Vector, done: Vector, also_done: Vector, alive: Vector, out: Matrix
) -> bool:
    """Fills `out` with the two step types of `[T * B]` flags, and where each environment then is.

    `at` is where the `[B]` environments are, and `alive` may be empty. Returns whether any step
    follows an end.
    """
    num_envs, follows = len(at), False
    for first in range(0, len(done), num_envs):
        ended, cut, counts = done[first:], also_done[first:], alive[first:]
        before, after, then = out[0, first:], out[1, first:], out[2, first:]
        earlier = out[2, first - num_envs :] if first else at
        for env in range(num_envs):
            follows |= rules.is_boundary(earlier[env])
        if len(alive):
            for env in range(num_envs):
                before[env], after[env], then[env] = rules.step_types_if(
                    xp, mode, earlier[env], ended[env] | cut[env], counts[env]
                )
        else:
            for env in range(num_envs):
                before[env], after[env], then[env] = rules.step_types(
                    xp, mode, earlier[env], ended[env] | cut[env]
                )
    return follows


@jitted
def _copy(source: Vector, target: Vector, count: int) -> None:
    for i in range(count):
        target[i] = source[i]


@jitted
def _header(r: Vector) -> PlanHeader:
    return PlanHeader(r[0], r[1], r[2], r[3], r[4], r[5], r[6], r[7], r[8], r[9])


@jitted
def _total_row(row: Vector) -> TotalRow:
    return TotalRow(row[0], row[1], row[2], row[3], row[4], row[5], row[6])


@jitted
def _target_row(r: Vector) -> TargetRow:
    return TargetRow(r[0], r[1], r[2], r[3], r[4], r[5], r[6], r[7], r[8], r[9], r[10], r[11])


@jitted
def _column(row: Vector) -> ColumnRow:
    return ColumnRow(row[0], row[1], row[2])


@jitted
def _step(plan: Matrix, memory: Vector, table: Matrix, work: Matrix, listed: Matrix) -> int:
    header, chosen = _header(plan[0]), work[CHOSEN].view(np.uint64)
    unusual = work[UNUSUAL].view(np.uint64)[: _list_unusual(work, table.shape[1])]
    before, after, count = work[BEFORE].view(np.uint8), work[AFTER].view(np.uint8), 0
    for env in unusual:
        work[STARTS, count] = env
        count += not rules.goes_on(before[env])
    starts = work[STARTS, :count].view(np.uint64)
    _audit(header, memory, table, before, after, unusual)
    lost = work[LOST].view(np.float64)  # The lengths of the episodes that the new ones replace.
    for index in range(0 if header.length_row == NONE else len(starts)):
        lost[index] = max(table[header.length_row, starts[index]], 0.0)
    for index in range(1, 1 + header.num_folds):
        _fold(_total_row(plan[index]), header, memory, table, before, after, starts)
    index = 1 + header.num_folds
    while index < len(plan):
        target = _target_row(plan[index])
        _accumulate(target, plan[index + 1 :], memory, table, work, unusual)
        index += 1 + target.num_columns
    if header.length_row == NONE:
        return 0

    ended = chosen[: _list_ended(header.rule, work, unusual)]
    _note_endings(header, memory, table, starts, lost, ended)
    count = len(ended) if len(listed) else 0
    for index in range(count):
        listed[index, 0] = memory.view(np.int64)[header.counts_at + layout.STEPS]
        listed[index, 1] = ended[index]
        for row in range(header.num_totals):
            listed[index, 2 + row] = table[row, ended[index]]
    rule = header.rule
    for index in range(1, 1 + header.num_folds):
        running_total = _total_row(plan[index])
        if running_total.rule != rule:
            ended, rule = (
                chosen[: _list_ended(running_total.rule, work, unusual)],
                running_total.rule,
            )
        _restart(running_total, table, ended)
    return count


# These fill a row of `work` and return its length. They write every candidate and count only some,
# since a branch would be mispredicted.


@jitted
def _list_unusual(work: Matrix, num_envs: int) -> int:
    """The environments that do not go from MID to MID, which are looked for eight at a time."""
    before, after = work[BEFORE].view(np.uint8), work[AFTER].view(np.uint8)
    words, envs, num_words, count = work[CHOSEN], work[UNUSUAL], 0, 0
    for word in range((num_envs + 7) // 8):
        words[np.uint64(num_words)] = word
        num_words += (work[BEFORE, word] != _EIGHT_MIDS) | (work[AFTER, word] != _EIGHT_MIDS)
    for word in words[:num_words]:
        for offset in range(8):
            env = np.uint64(8 * word + offset)  # A signed index would be checked for wrapping.
            envs[np.uint64(count)] = env
            count += (before[env] != MID) | (after[env] != MID)
    return count


@jitted
def _list_ended(rule: int, work: Matrix, unusual: Vector) -> int:
    before, after = work[BEFORE].view(np.uint8), work[AFTER].view(np.uint8)
    envs, count = work[CHOSEN].view(np.uint64), 0
    for env in unusual:
        envs[np.uint64(count)] = env
        count += rules.ends(rule, before[env], after[env])
    return count


@jitted
def _restart(running_total: TotalRow, table: Matrix, envs: Vector) -> None:
    totals, empty = table[running_total.row], rules.empty_total(running_total.fold)
    for env in envs:
        totals[env] = empty


@jitted
def _audit(
    header: PlanHeader,
    memory: Vector,
    table: Matrix,
    before: Vector,
    after: Vector,
    unusual: Vector,
) -> None:
    counts = memory.view(np.int64)[header.counts_at :]
    rewards, rule = table[header.num_totals + layout.REWARDS], header.rule
    num_steps, num_ends, num_losses = table.shape[1], 0, 0
    for env in unusual:
        num_steps -= not rules.is_step(rule, before[env], after[env])
        num_ends += rules.ends(rule, before[env], after[env])
        num_losses += rules.loses_reward(xp, rule, before[env], after[env], rewards[env])
        if rule == Rule.GAMES:
            counts[layout.LASTS] += rules.ends(Rule.LIVES, before[env], after[env])
            counts[layout.BOUNDARIES] += rules.is_boundary(before[env])
    counts[layout.STEPS] += num_steps
    counts[layout.EPISODES] += num_ends
    counts[layout.REWARDED] += num_losses


@jitted
def _note_endings(
    header: PlanHeader, memory: Vector, table: Matrix, starts: Vector, lost: Vector, ended: Vector
) -> None:
    width, start, end = table.shape[1] // header.num_blocks, 0, 0
    for block in range(header.num_blocks):
        stop = np.uint64((block + 1) * width)
        count, dropped, longest, finished, shortest = 0, 0.0, 0.0, 0.0, np.inf
        while start < len(starts) and starts[start] < stop:
            length, start = lost[start], start + 1
            count, dropped, longest = count + (length > 0), dropped + length, max(longest, length)
        while end < len(ended) and ended[end] < stop:
            table[layout.FINISHED, ended[end]] = 1
            length, end = table[header.length_row, ended[end]], end + 1
            finished += max(length, 0)
            shortest = min(shortest, length if length > 0 else np.inf)
        if not (count or memory[header.reset_stats_at + block]):  # There is no debt, old or new.
            continue
        s = memory[header.reset_stats_at + block :: header.num_blocks]
        old = ResetStats(s[0], s[1], s[2], s[3], s[4], s[5])
        new = Endings(count, dropped, longest, finished, 1 / shortest)
        s[0], s[1], s[2], s[3], s[4], s[5] = reset_bias.updated(
            xp, old, new, width, header.bit, header.covered
        )


@jitted
def _fold(
    running_total: TotalRow,
    header: PlanHeader,
    memory: Vector,
    table: Matrix,
    before: Vector,
    after: Vector,
    starts: Vector,
) -> None:
    totals, amounts, given = (
        table[running_total.row],
        table[running_total.amount_row],
        table[running_total.given_row],
    )
    _restart(running_total, table, starts)
    if running_total.powers_at != NONE:  # The lengths include this step already.
        powers, weighted = (
            memory[running_total.powers_at :],
            table[header.num_totals + layout.WEIGHTED],
        )
        for env in range(len(totals)):
            length = table[running_total.length_row, env]
            if 0 < length <= layout.NUM_POWERS:
                weighted[env] = amounts[env] * powers[int(length) - 1]
            else:
                weighted[env] = amounts[env] * rules.discount(xp, powers[1], length)
        amounts = weighted
    if running_total.rule == Rule.LIVES and (
        running_total.fold == Fold.SUM or running_total.fold == Fold.COUNT
    ):
        for env in range(len(totals)):  # With constants, the compiler vectorises this copy.
            counts = rules.is_step(0, before[env], after[env]) & (given[env] != 0)
            totals[env] = rules.folded(xp, 0, totals[env], amounts[env], counts)
    else:
        for env in range(len(totals)):
            counts = rules.is_step(running_total.rule, before[env], after[env]) & (given[env] != 0)
            totals[env] = rules.folded(xp, running_total.fold, totals[env], amounts[env], counts)


@jitted
def _accumulate(
    target: TargetRow, columns: Matrix, memory: Vector, table: Matrix, work: Matrix, unusual: Vector
) -> None:
    before, after, num_envs = (
        work[BEFORE].view(np.uint8),
        work[AFTER].view(np.uint8),
        table.shape[1],
    )
    counts, envs, count = memory.view(np.int64), work[CHOSEN].view(np.uint64), 0
    if target.of_episodes:
        count = _list_ended(target.rule, work, unusual)
    elif target.kind == Storage.COUNT:
        count = num_envs
        for env in unusual:
            count -= not rules.is_step(target.rule, before[env], after[env])
    else:
        for env in range(num_envs):
            envs[count] = env
            count += rules.is_step(target.rule, before[env], after[env])
    if target.given_row != NONE:
        candidates, count = envs[:count], 0
        for env in candidates:
            envs[count] = env
            count += (table[target.given_row, env] > 0) & rules.is_known(
                xp, table[columns[0, 0], env]
            )

    if target.kind == Storage.COUNT:
        counts[target.counts_at] += count
    elif target.kind == Storage.WINDOW:
        _add_to_windows(target, columns, memory, table, work, envs[:count])
        counts[target.clock_at] += num_envs > target.size
    elif target.kind == Storage.FREQUENCIES:
        counts[target.counts_at] += count
        for env in envs[:count]:
            if 0 <= table[columns[0, 0], env] < target.size:
                memory[target.values_at + int(table[columns[0, 0], env])] += 1
    else:
        if target.kind == Storage.LATEST:
            counts[target.counts_at], memory[target.values_at] = 0, 0.0
        _add_to_moments(target, columns, memory, table, envs[:count])


@jitted
def _value(column: ColumnRow, table: Matrix, env: int) -> float:
    if column.divisor_row == NONE:
        return table[column.row, env]
    return table[column.row, env] / table[column.divisor_row, env]


@jitted
def _group(target: TargetRow, table: Matrix, env: int) -> int:
    first, width = 0, target.num_groups
    if target.seeds:
        width = (target.num_groups - 1) // target.seeds
        first = np.int64(env) * target.seeds // table.shape[1] * width
    if target.label_row == NONE:
        return first
    return first + int(rules.group_of(xp, table[target.label_row, env], width - 1))


@jitted
def _add_to_windows(
    target: TargetRow, columns: Matrix, memory: Vector, table: Matrix, work: Matrix, envs: Vector
) -> None:
    if target.num_groups > 1 and len(envs) > target.size:  # A group may overflow, so sort by group.
        ordered, starts = work[ORDERED].view(np.uint64), work[GROUP_STARTS]
        for group in range(target.num_groups + 1):
            starts[group] = 0
        for env in envs:
            starts[_group(target, table, env) + 1] += 1
        for group in range(target.num_groups):
            starts[group + 1] += starts[group]
        for env in envs:
            group = _group(target, table, env)
            ordered[starts[group]] = env
            starts[group] += 1
        envs = ordered[: len(envs)]
    start = 0
    while start < len(envs):
        group, stop = _group(target, table, envs[start]), start + 1
        stop = stop if target.num_groups > 1 else len(envs)
        while stop < len(envs) and _group(target, table, envs[stop]) == group:
            stop += 1
        _push(target, columns, memory, table, envs[start:stop], group)
        start = stop


@jitted
def _push(
    target: TargetRow, columns: Matrix, memory: Vector, table: Matrix, envs: Vector, group: int
) -> None:
    """Adds the values of one group: all of them, or a sample of as many as the window holds."""
    counts, count, kept = memory.view(np.int64), len(envs), min(len(envs), target.size)
    slot, at = (counts[target.counts_at + group] + count - kept) % target.size, 0
    for place in range(kept):
        rank = place
        if count > kept:
            rank = rules.sampled_rank(xp, place, count, target.size, counts[target.clock_at])
        at = target.values_at + (slot * target.num_groups + group) * target.num_columns
        for index in range(target.num_columns):
            memory[at + index] = _value(_column(columns[index]), table, envs[rank])
        slot = slot + 1 if slot + 1 < target.size else 0
    for index in range(target.num_columns):
        column = _column(columns[index])
        if count > kept and column.extreme != Fold.SUM:
            memory[at + index] = _extreme(column, table, envs, memory[at + index])
    counts[target.counts_at + group] += count


@jitted
def _extreme(column: ColumnRow, table: Matrix, envs: Vector, best: float) -> float:
    """The highest or lowest of `best` and the known values, which a sample must not miss."""
    for env in envs:
        value = _value(column, table, env)
        is_known = rules.is_known(xp, value)
        best = value if is_known and not rules.is_known(xp, best) else best
        best = rules.folded(xp, column.extreme, best, value, is_known)
    return best


@jitted
def _add_to_moments(
    target: TargetRow, columns: Matrix, memory: Vector, table: Matrix, envs: Vector
) -> None:
    counts, stride = memory.view(np.int64), target.num_groups * target.num_columns
    for env in envs:
        if not rules.is_known(xp, table[columns[0, 0], env]):
            continue
        group = _group(target, table, env)
        count = float(counts[target.counts_at + group])
        for index in range(target.num_columns):
            value = _value(_column(columns[index]), table, env)
            total = target.values_at + group * target.num_columns + index
            if target.size:
                deviations, low, high = total + stride, total + 2 * stride, total + 3 * stride
                memory[deviations] += rules.deviations_between(xp, count, memory[total], 1.0, value)
                memory[low] = rules.lowest(xp, memory[low], value) if count else value
                memory[high] = rules.highest(xp, memory[high], value) if count else value
            memory[total] += value
        counts[target.counts_at + group] += 1
