"""One step of a batch of environments, as TensorFlow ops."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import tensorflow as tf

from tfmetrics.core import layout, reset_bias, rules
from tfmetrics.core.accumulators import StepValues
from tfmetrics.core.arrays import Array
from tfmetrics.core.graph_arrays import GraphArrays
from tfmetrics.core.reset_bias import Endings, ResetStats
from tfmetrics.core.rules import Fold, Rule
from tfmetrics.core.signals import REWARD, RunningTotal, Signal, Source
from tfmetrics.core.transitions import Transitions

_FEW_ENVS = 8  # Under XLA, a branch costs more than the work that it spares so few.


class GraphStep:
    """What `[B]` transitions do to the episodes in progress, and the values that metrics get.

    Args:
        sources: those whose values the transitions hold.
        rule: that under which the audit counts.
        carried: for each running total, its `[B, ...]` totals so far.
    """

    def __init__(
        self,
        xp: GraphArrays,
        step: Transitions,
        sources: Sequence[Source],
        rule: Rule,
        carried: Mapping[RunningTotal, tf.Tensor],
    ) -> None:
        self._xp, self._rule, self._num_envs = xp, rule, step.num_envs
        self._values = {REWARD: (step.reward, None), **dict(zip(sources, step.values, strict=True))}
        self._before, self._after, self._is_invalid = xp.step_types(*step[:2])
        self._nobody = tf.zeros_like(self._is_invalid)
        self._reward = self._nobody if step.reward is None else step.reward
        self._ends: dict[Rule, tf.Tensor] = {}
        self._totals: dict[RunningTotal, tf.Tensor] = {}
        goes_on = rules.goes_on(self._before)
        kept = {t: xp.where(goes_on, total, t.start()) for t, total in carried.items()}
        for running_total in carried:
            self._totals[running_total] = self._folded(running_total, kept[running_total])
        length = RunningTotal.length(rule)
        self._old_lengths, self._kept_lengths = carried.get(length), kept.get(length)
        self._numbers: list[tf.Tensor] = []

    def ends(self, rule: Rule) -> tf.Tensor:
        if rule not in self._ends:  # The same tensor, so that windows share their selection.
            self._ends[rule] = rules.ends(rule, self._before, self._after)
        return self._ends[rule]

    def total(self, running_total: RunningTotal) -> tf.Tensor:
        """With this step."""
        return self._totals[running_total]

    def still_open(self, running_total: RunningTotal) -> tf.Tensor:
        """The totals to carry on."""
        goes_on = ~self.ends(running_total.rule)
        return self._xp.where(goes_on, self._totals[running_total], running_total.start())

    def finished(self, so_far: tf.Tensor) -> tf.Tensor:
        """Float64 `[B]`, which is above 0 where an environment has finished an episode."""
        return so_far + tf.cast(self.ends(self._rule), tf.float64)

    def audit(self, counts: tf.Variable, reset_stats: tf.Variable, bit: int, covered: int) -> None:
        """Updates the audit's variables. Call this before `values_for`."""
        gains = self._xp.count(self._masks())
        counts.assign_add(gains, read_value=False)
        self._numbers = self._xp.unstack(gains)
        if self._old_lengths is None:
            return
        seeds = reset_stats.shape[1:].as_list()  # `[S]`, or empty.
        width = self._num_envs // math.prod(seeds)

        def update() -> None:
            old, endings = ResetStats(*tf.unstack(reset_stats)), self._endings(seeds)
            new = reset_bias.updated(self._xp, old, endings, width, bit, covered)
            reset_stats.assign(tf.stack(new), read_value=False)

        if self._xp.is_xla and self._num_envs <= _FEW_ENVS:
            update()
            return
        is_in_debt = tf.cast(tf.gather(reset_stats, 0), tf.bool)
        is_in_debt = tf.reduce_any(is_in_debt) if seeds else is_in_debt
        self._xp.run_if(is_in_debt | tf.cast(self._numbers[layout.DROPPED], tf.bool), update)

    def values_for(self, signal: Signal, columns: Sequence[RunningTotal | Source]) -> StepValues:
        """For a target that takes these columns whenever `signal` has a value."""
        xp, rule = self._xp, signal.rule
        mask = self.ends(rule) if signal.of_episodes else self._steps(rule)
        if not columns and signal.seeds:
            blocks = tf.reshape(tf.cast(mask, tf.int32), [signal.seeds, -1])
            return StepValues([tf.cast(tf.reduce_sum(blocks, 1), tf.int64)])
        if not columns:
            numbers = self._numbers if rule is self._rule else None
            count = numbers[signal.of_episodes] if numbers else xp.count([mask])[0]
            return StepValues([count])
        values = [
            self._totals[c] if isinstance(c, RunningTotal) else self._values[c][0] for c in columns
        ]
        if isinstance(signal.given, RunningTotal):
            mask &= (self._totals[signal.given] > 0) & rules.is_known(xp, values[0])
        elif signal.given is not None and self._values[signal.given][1] is not None:
            mask &= self._values[signal.given][1]
        if signal.divisor is not None:
            values = [values[0] / self._totals[signal.divisor]]
        groups: Array = np.array(signal.by, np.int64) if isinstance(signal.by, tuple) else None
        if signal.label is not None:
            labels = self._totals[signal.label]
            groups = tf.cast(rules.group_of(xp, labels, len(signal.groups)), tf.int64)
        if signal.seeds:
            own = np.resize(groups, self._num_envs) if isinstance(signal.by, tuple) else groups
            groups = signal.first_groups(self._num_envs) + (0 if own is None else own)
        unknown = columns[0].start(is_known=False) if isinstance(columns[0], RunningTotal) else None
        return StepValues(values, mask, groups, self._num_envs, unknown)

    def _steps(self, rule: Rule) -> tf.Tensor:
        return rules.is_step(rule, self._before, self._after)

    def _folded(self, running_total: RunningTotal, totals: tf.Tensor) -> tf.Tensor:
        xp, counts = self._xp, self._steps(running_total.rule)
        amounts, given = (
            (None, None) if running_total.source is None else self._values[running_total.source]
        )
        counts = counts if given is None else counts & given
        if running_total.fold is Fold.COUNT:
            return totals + tf.cast(counts, tf.float64)
        amounts = tf.cast(amounts, tf.float64)
        if running_total.gamma != 1:
            amounts *= rules.discount(
                xp, running_total.gamma, self._totals[RunningTotal.length(running_total.rule)]
            )
        return rules.folded(xp, running_total.fold, totals, amounts, counts)

    def _endings(self, seeds: list[int]) -> Endings:
        """A branch pays for each tensor that it is given, so this works from the fewest."""
        xp, rule, before, after = self._xp, self._rule, self._before, self._after
        kept = xp.where(rules.goes_on(before), self._old_lengths, 0)
        lost, lengths = self._old_lengths - kept, kept + tf.cast(self._steps(rule), tf.float64)
        ends = tf.cast(rules.ends(rule, before, after), tf.float64)
        rows = tf.nn.relu([tf.sign(lost), lost, ends * lengths, xp.divide_no_nan(ends, lengths)])
        rows = tf.reshape(rows, [4, *seeds, -1])
        # Without a matrix product, XLA would work these out at every step, needed or not.
        ones = tf.ones(rows.shape[-1], tf.float64)
        count, dropped, finished, _ = tf.unstack(tf.linalg.matvec(rows, ones))
        _, longest, _, inverse_shortest = tf.unstack(tf.reduce_max(rows, -1))
        return Endings(count, dropped, longest, finished, inverse_shortest)

    def _masks(self) -> list[tf.Tensor]:
        """Those of the audit's counts, in the order of `layout`."""
        xp, before, after, reward = self._xp, self._before, self._after, self._reward
        masks = [
            self._steps(self._rule),
            self.ends(self._rule),
            self._nobody if self._old_lengths is None else self._old_lengths > self._kept_lengths,
            self._is_invalid,
            rules.is_lost_life(xp, before, after),
            rules.is_bandit_step(xp, before, after, reward),
            rules.loses_reward(xp, self._rule, before, after, reward),
        ]
        if self._rule is Rule.GAMES:
            masks += [self.ends(Rule.LIVES), rules.is_boundary(before)]
        return masks
