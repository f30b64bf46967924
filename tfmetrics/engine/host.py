"""Eager updates: one call of the compiled loops, on state that lies in one block of memory."""

import functools
import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import tensorflow as tf

from tfmetrics.core import layout, rules
from tfmetrics.core.accumulators import Count, Frequencies, Latest, Moments
from tfmetrics.core.arrays import HOST, Array, Operation
from tfmetrics.core.layout import NONE, ColumnRow, PlanHeader, Storage, TargetRow, TotalRow
from tfmetrics.core.nests import on_host
from tfmetrics.core.rules import Fold
from tfmetrics.core.signals import REWARD, RunningTotal, Source
from tfmetrics.core.transitions import Transitions
from tfmetrics.core.windows import Window
from tfmetrics.engine.audit import Audit, check_transitions
from tfmetrics.engine.metric_state import Target
from tfmetrics.engine.state import State, show_count
from tfmetrics.engine.stream import Stream
from tfmetrics.trajectory import TrajectoryLike

_KINDS = {
    Count: Storage.COUNT,
    Window: Storage.WINDOW,
    Moments: Storage.MOMENTS,
    Latest: Storage.LATEST,
    Frequencies: Storage.FREQUENCIES,
}
_EXTREMES = {None: Fold.SUM, Operation.MAX: Fold.MAX, Operation.MIN: Fold.MIN}
_INT32, _INT64, _FLOAT32, _FLOAT64 = map(np.dtype, ["i4", "i8", "f4", "f8"])
_CONVERTED = np.ndarray, np.generic, tf.Tensor
_contiguous = np.ascontiguousarray

# By the dtypes of the two step types and of the reward. Any others are converted to these.
_LOOPS: dict[tuple[np.dtype, ...], Callable[..., int]] = {}


class Memory:
    """One block, into which the arrays of one replica's states move.

    Attributes:
        powers: for each gamma, an array of the first discounts.
    """

    def __init__(self, targets: Sequence[Target], audit: Audit, replica: int) -> None:
        states = [
            audit.on_host[replica],
            audit.reset_stats[replica],
            *(s.states[replica] for s in targets),
        ]
        gammas = {
            getattr(column, "gamma", 1) for target in targets for column in target.columns
        } - {1}
        lengths = np.arange(1.0, layout.NUM_POWERS + 1)
        self.powers = {gamma: State([rules.discount(HOST, gamma, lengths)]) for gamma in gammas}
        for target in targets:  # A copy may hold an assignment that nothing has seen.
            if isinstance(target.accumulator, Count):
                show_count(target.accumulator, target.states[replica])
        states += self.powers.values()
        parts = [(s, i) for s in states for i, a in enumerate(s.arrays[:3]) if a.itemsize == 8]
        self.block = free = np.zeros(sum(state.arrays[index].size for state, index in parts))
        for state, index in parts:
            array = state.arrays[index]
            moved = free[: array.size].view(array.dtype).reshape(array.shape)
            moved[...] = array
            state.arrays[index], free = moved, free[array.size :]

    def at(self, array: np.ndarray) -> int:
        return (array.ctypes.data - self.block.ctypes.data) // 8


class HostUpdate:
    """Applies one stream's transitions to the state of one replica: all of them, or none.

    Args:
        other_steps: gives the steps that graphs and other replicas have counted.
    """

    def __init__(
        self,
        targets: Sequence[Target],
        audit: Audit,
        memory: Memory,
        stream: Stream,
        replica: int,
        num_envs: int,
        other_steps: Callable[[], int],
    ) -> None:
        self.num_envs, self._refuses_lives = num_envs, audit.refuses_lives
        self._other_steps, self._reads_reward = other_steps, stream.reader.reads_reward
        self._lists = [(each, each.places(stream.rows)) for each in stream.lists]
        (totals,) = stream.states[replica].arrays
        plan = _Plan(targets, audit, memory, stream, replica)
        table = np.zeros((plan.num_rows, num_envs))
        table[len(totals) + layout.ONES] = 1
        for groups, row in plan.label_rows.items():
            table[row] = np.resize(groups, num_envs) + 1  # Those of one seed serve for each.
        self._input_rows = plan.input_rows
        self._inputs = np.zeros((plan.num_inputs, num_envs))
        self._listed = np.zeros((num_envs if self._lists else 0, 2 + len(totals)))
        self._no_reward = np.zeros(num_envs, _FLOAT32)
        most_groups = max(
            (getattr(target.accumulator, "groups", 0) for target in targets), default=0
        )
        work = np.zeros((len(layout.WORK), max(num_envs, most_groups) + 8), np.int64)
        work[:2].view(np.uint8)[...] = rules.MID  # The loops read the step types eight at a time.
        self._state = plan.rows, memory.block, table, work
        self._take_totals(stream.states[replica], table[: len(totals)])

    def bound_loops(self) -> dict[np.dtype, Callable[..., int]]:
        """For each dtype of rewards, the loops as a function of int32 step types and a reward."""
        return {
            reward: functools.partial(self._run, loops, self._listed, self._inputs)
            if self._lists
            else functools.partial(loops, *self._state, self._listed, self._inputs)
            for (step_type, _, reward), loops in _LOOPS.items()
            if step_type == _INT32
        }

    def attempt(
        self, step: TrajectoryLike, values: Sequence[tuple[Array, Array | None]] = ()
    ) -> bool:
        """Applies a step and says so, if the loops can take its fields as they are."""
        try:
            before, after = step.step_type, step.next_step_type
            reward = step.reward if self._reads_reward else self._no_reward
        except AttributeError:
            return False
        if not type(before) is type(after) is type(reward) is np.ndarray:
            if not all(isinstance(each, _CONVERTED) for each in (before, after, reward)):
                return False
            before, after, reward = on_host(before), on_host(after), on_host(reward)
        loops, shape = _LOOPS.get((before.dtype, after.dtype, reward.dtype)), before.shape
        if loops is None or not shape == after.shape == reward.shape:
            return False
        if len(shape) > 1 or before.size != self.num_envs:
            return False
        if values:
            self._fill(self._inputs, values)
        fields = _contiguous(before), _contiguous(after), _contiguous(reward)
        return self._run(loops, self._listed, self._inputs, *fields) != layout.REFUSED

    def apply(self, transitions: Transitions) -> None:
        """Raises if they break the rules."""
        before, after, reward, values, _ = transitions
        dtype = _INT64 if before.dtype == after.dtype == _INT64 else _INT32
        if not before.dtype == after.dtype == dtype:  # The cast could make a step type of any.
            check_transitions(transitions, self._refuses_lives)
        reward = np.zeros(len(before), _FLOAT32) if reward is None else reward
        dtypes = dtype, dtype, _FLOAT32 if reward.dtype == _FLOAT32 else _FLOAT64
        if dtypes not in _LOOPS:
            from tfmetrics.core import compiled

            _LOOPS[dtypes] = compiled.update(*dtypes[1:])
        inputs = np.empty((len(self._inputs), len(before)))
        self._fill(inputs, values)
        listed = np.empty((len(before) if self._lists else 0, self._listed.shape[1]))
        fields = map(_contiguous, (before, after, reward), dtypes)
        if self._run(_LOOPS[dtypes], listed, inputs, *fields) == layout.REFUSED:
            check_transitions(transitions, self._refuses_lives)

    def _take_totals(self, state: State, rows: np.ndarray) -> None:
        if len(rows):
            rows[...] = state.arrays[0]
            state.arrays[0] = rows

    def _fill(self, inputs: np.ndarray, values: Sequence[tuple[Array, Array | None]]) -> None:
        for (rows, given_row), (numbers, given) in zip(self._input_rows, values, strict=True):
            inputs[rows] = numbers.T
            if given_row is not None:
                inputs[given_row] = 1 if given is None else given

    def _run(self, loops: Callable[..., int], listed: np.ndarray, *arrays: np.ndarray) -> int:
        count = loops(*self._state, listed, *arrays)
        if count > 0:
            for each, places in self._lists:
                block = listed[:count, places]
                block[:, 0] += self._other_steps()
                each.add(block, self.num_envs)
        return count


class _Plan:
    """The table of integers, `rows`, that tells the loops what to do. `layout.py` describes it.

    Attributes:
        input_rows: for each source, those of its values and of who gave one, among the inputs.
        label_rows: the row for each way to group environments.
    """

    def __init__(
        self, targets: Sequence[Target], audit: Audit, memory: Memory, stream: Stream, replica: int
    ) -> None:
        self._memory, self._replica = memory, replica
        num_totals = len(stream.states[replica].arrays[0])
        self._ones, first = num_totals + layout.ONES, num_totals + layout.INPUTS
        self._first: dict[Source | RunningTotal | None, int] = {
            None: NONE,
            REWARD: num_totals + layout.REWARDS,
        }
        self._first.update(stream.rows.items())
        self._given: dict[Source | RunningTotal | None, int] = {}
        # Actions have the shape that their window has learnt.
        shapes = {
            s.columns[0]: s.accumulator.shape
            for s in targets
            if hasattr(s.accumulator, "shape") and len(s.columns) == 1
        }
        self.input_rows, count = [], 0
        for source in stream.reader.sources:
            shape = shapes.get(source, source.shape)
            self._first[source], size = first + count, math.prod(shape)
            own = slice(count, count + size) if shape else count
            self.input_rows.append((own, count + size if source.is_optional else None))
            if source.is_optional:
                self._given[source] = first + count + size
            count += size + source.is_optional
        groupings = {s.signal.by for s in targets if isinstance(s.signal.by, tuple)}
        self.label_rows = {by: row for row, by in enumerate(groupings, first + count)}
        self.num_inputs, self.num_rows = count, first + count + len(groupings)

        totals = [row for total in stream.rows for row in self._of_total(total)]
        counts, reset_stats = (
            memory.at(each[replica].arrays[0]) for each in (audit.on_host, audit.reset_stats)
        )
        length = stream.rows.get(RunningTotal.length(audit.rule), NONE)
        places = num_totals, length, counts, reset_stats
        of_resets = audit.covered, stream.bit, audit.num_blocks
        header = PlanHeader(audit.rule, audit.refuses_lives, len(totals), *places, *of_resets)
        rows = [header, *totals, *(row for target in targets for row in self._of_target(target))]
        self.rows = np.array([[*row] + [0] * (layout.WIDTH - len(row)) for row in rows], np.int64)

    def _of_total(self, total: RunningTotal) -> Iterable[TotalRow]:
        row_of, is_count = self._first, total.fold is Fold.COUNT
        amounts = self._ones if is_count else row_of[total.source]
        given, discount = self._given.get(total.source, self._ones), (NONE, NONE)
        if total.gamma != 1:
            (powers,) = self._memory.powers[total.gamma].arrays
            discount = row_of[RunningTotal.length(total.rule)], self._memory.at(powers)
        for i in range(total.size):
            yield TotalRow(row_of[total] + i, total.fold, total.rule, amounts + i, given, *discount)

    def _of_target(self, target: Target) -> Iterable[tuple[int, ...]]:
        signal, columns, accumulator, states = target
        row_of, arrays = self._first, states[self._replica].arrays
        rows = [row_of[column] for column in columns]
        if signal.seeds and not rows:  # Each seed's count is a sum of ones.
            rows = [self._ones]
        if len(rows) == 1:
            rows = [rows[0] + i for i in range(math.prod(getattr(accumulator, "shape", ())))]
        extremes = getattr(accumulator, "extremes", ()) if len(rows) == len(columns) else ()
        is_narrow = isinstance(accumulator, Count) and len(arrays) > 1
        yield TargetRow(
            _KINDS[type(accumulator)],
            signal.rule,
            signal.of_episodes,
            len(rows),
            self._given[signal.given] if signal.given in self._given else row_of[signal.given],
            self.label_rows[signal.by] if signal.by in self.label_rows else row_of[signal.label],
            getattr(accumulator, "groups", 0) or 1,
            accumulator.has_spread
            if isinstance(accumulator, Moments)
            else getattr(accumulator, "size", 0),
            signal.seeds,
            *map(self._memory.at, arrays[1:2] if is_narrow else arrays[:3]),
        )
        for row, extreme in zip(rows, [*extremes, *[None] * len(rows)], strict=False):
            yield ColumnRow(row, row_of[signal.divisor], _EXTREMES[extreme])
