"""Counting transitions: for a group's progress, and to tell whether its numbers can be trusted."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf
from absl import logging

from tfmetrics.core import layout, reset_bias, rules
from tfmetrics.core.accumulators import Count, Edit
from tfmetrics.core.arrays import HOST, Array, Arrays, Operation
from tfmetrics.core.reset_bias import NUM_BITS, NUM_SHARED, Endings, ResetStats
from tfmetrics.core.rules import Rule
from tfmetrics.core.spec import Spec
from tfmetrics.core.transitions import Transitions
from tfmetrics.core.windows import Window
from tfmetrics.engine.state import Changes, State
from tfmetrics.runtime import tracing

_NUM_STATS = len(ResetStats._fields)
_STEP_TYPES = "FIRST is 0, MID is 1 and LAST is 2."
_LIVES = (
    "A transition goes from LAST to MID, or with a reward from LAST to LAST. If it follows a lost "
    "life, set whole_games=True on the metrics or their set to count full games. If it is no step, "
    "or to count lives, set whole_games=False. For a bandit, set every step_type to FIRST."
)
_IN_A_GRAPH = " A graph has already counted it, so reset() the metric, or its entire set."
_INVALID_IN_A_GRAPH = (
    f"A transition has a step type that is not a StepType: {_STEP_TYPES} A Recorder also marks a "
    "transition this way if it does not fit the autoreset mode; run it eagerly to see why."
    f"{_IN_A_GRAPH}"
)
_REWARDED_RESETS = (
    "Transitions from LAST to FIRST have rewards. Such a transition only resets its environment, "
    "so its reward is part of no episode."
)
_NO_GAMES = (
    "With whole_games=True only a transition from LAST to FIRST ends a game, but {} transitions "
    "have reached LAST and none has started there. Leave whole_games out if the step types are "
    "made from done flags."
)
BIASED = (
    "resets keep cutting episodes off, so the long ones would be missing. Mark the time limit: end "
    "each episode as truncated before the reset, as gymnasium.wrappers.TimeLimit does. Or keep one "
    "recorder and do not reset. To score a policy, use tfmetrics.evaluate"
)


def check_transitions(transitions: Transitions, refuses_lives: bool) -> None:
    """Raises if transitions on the host break the rules."""
    before, after, reward = transitions[:3]
    for name, types in [("step_type", before), ("next_step_type", after)]:
        if (bad := types[~np.isin(types, range(rules.LAST + 1))]).size:
            raise ValueError(
                f"trajectory.{name} holds {bad[0]}, which is not a StepType: {_STEP_TYPES}"
            )
    is_bandit = reward is not None and rules.is_bandit_step(HOST, before, after, reward)
    if refuses_lives and (rules.is_lost_life(HOST, before, after) | is_bandit).any():
        raise ValueError(_LIVES)


class Audit:
    """A group's counts of steps, episodes and suspect transitions, in the order of `layout`.

    Attributes:
        rule: says which transitions it counts as steps, and as ends.
        covered: the most episodes that any result covers.
        on_host, in_graphs: for each local replica, the counts of eager updates and of graphs'.
        reset_stats: for each local replica, its `ResetStats`. After a `split`, each is `[seeds]`.
    """

    def __init__(self, specs: Sequence[Spec], replicas: int) -> None:
        signals = [spec.signal for spec in specs]
        self.covered = max((_covered(spec) for spec in specs if spec.signal.of_episodes), default=0)
        self.rule = Rule.GAMES if any(signal.whole_games for signal in signals) else Rule.LIVES
        self.refuses_lives = any(signal.refuses_lives for signal in signals)
        size = layout.BOUNDARIES + 1 if self.rule is Rule.GAMES else layout.LASTS
        self.on_host, self.in_graphs, self.reset_stats = (
            [State([np.zeros(*form)]) for _ in range(replicas)]
            for form in [(size, np.int64), (size, np.int64), (_NUM_STATS, np.float64)]
        )
        self._is_quiet = all(each.whole_games is False for each in signals if each.running_totals)
        self._faults = {layout.INVALID: _INVALID_IN_A_GRAPH}
        if self.refuses_lives:
            self._faults |= dict.fromkeys(
                [layout.LOST_LIVES, layout.BANDIT_STEPS], _LIVES + _IN_A_GRAPH
            )
        self._warned: set[str] = set()

    @property
    def num_blocks(self) -> int:
        """How many `ResetStats` each replica has: one for each seed."""
        return self.reset_stats[0].arrays[0].size // _NUM_STATS

    def split(self, seeds: int) -> None:
        """From now on, a batch is so many blocks, and each has its own `ResetStats`."""
        self.reset_stats = [State([np.zeros((_NUM_STATS, seeds))]) for _ in self.reset_stats]

    def move_to_variables(self, replica: int) -> None:
        self.in_graphs[replica].move_to_variables()
        self.reset_stats[replica].move_to_variables()

    def check(self, replica: int, in_graphs: np.ndarray | int, num_envs: int) -> None:
        """Raises for a replica's problems that show only over time, or that a graph let in."""
        counts = (self.on_host[replica].arrays[0] + in_graphs).tolist()
        for index, message in self._faults.items():
            if counts[index]:
                raise ValueError(message)
        is_games = self.rule is Rule.GAMES
        if is_games and counts[layout.LASTS] > num_envs > 0 and not counts[layout.BOUNDARIES]:
            raise ValueError(_NO_GAMES.format(counts[layout.LASTS]))
        if counts[layout.REWARDED] and not self._is_quiet:
            self.warn_once(_REWARDED_RESETS)

    def assertions(self) -> list[tf.Operation]:
        """Ops that raise as `check` does, for a read in a graph."""
        return [
            tf.raw_ops.Assert(condition=tf.equal(state.variables[0][index], 0), data=[message])
            for state in self.in_graphs
            for index, message in self._faults.items()
        ]

    def has_fault(self) -> Array:
        """A boolean in place of `assertions`, where XLA ignores those or a GPU would wait."""
        if tf.executing_eagerly() or not tracing.needs_static_shapes():
            return False
        places = np.array(list(self._faults), np.int64)
        return tf.reduce_sum([tf.gather(each.variables[0], places) for each in self.in_graphs]) > 0

    def dropped(self) -> np.ndarray:
        """Int64, a scalar or `[seeds]`: the episodes ever dropped. For eager code."""
        counts = [ResetStats(*state.read()[0]).num_dropped for state in self.reset_stats]
        return np.sum(counts, axis=0).astype(np.int64)

    def dropping(self, replica: int, lengths: np.ndarray) -> Changes:
        """The edits for an abandoned stream's episodes in progress, of these `[B]` lengths.

        All such streams count as one, or many replacements of a recorder would pass for one reset.
        """
        (old,) = self.reset_stats[replica].read()
        cut = lengths.clip(0).reshape(*old.shape[1:], -1)
        endings = Endings((cut > 0).sum(-1), cut.sum(-1), cut.max(-1), 0, 0)
        new = reset_bias.updated(HOST, ResetStats(*old), endings, cut.shape[-1], 1, self.covered)
        return [(self.reset_stats[replica], Edit(0, np.array(new)))]

    def loading(self, shared: Array) -> Changes:
        """The edits that restore the shared `ResetStats`, whose `per_reset` covers all streams."""
        rows = np.zeros((NUM_SHARED + 1, *self.reset_stats[0].arrays[0].shape[1:]))
        rows.T[..., :-1] = np.transpose(shared)
        rows[-1] = (rows[0] > 0) * (2.0**NUM_BITS - 1)
        return [(state, Edit(0, rows, at=np.arange(len(rows)))) for state in self.reset_stats]

    def merging(self, steps: int, episodes: int, dropped: Array, shared: Array) -> Changes:
        """The edits for an actor's gains. A learner is as doubtful as any actor lately heard."""
        gained = np.zeros_like(self.on_host[0].arrays[0])
        gained[[layout.STEPS, layout.EPISODES]] = steps, episodes
        (old,) = self.reset_stats[0].read()
        dropped = np.array(dropped) if old.ndim > 1 else np.sum(dropped)
        finished = Endings(dropped, 0, 0, steps / self.num_blocks, 0)
        new = np.array(reset_bias.updated(HOST, ResetStats(*old), finished, 1, 1, 2**62))
        new[:NUM_SHARED] = np.maximum(new[:NUM_SHARED], shared)
        changes = [(self.on_host[0], Edit(0, gained, adds=True))]
        if (new != old).any():
            changes.append((self.reset_stats[0], Edit(0, new)))
        return changes

    def clear_errors(self, xp: Arrays, replicas: slice, keeps_a_reset: bool) -> Changes:
        """The edits that forget invalid transitions and resets. The progress stays."""
        states = self.in_graphs[replicas] + (self.on_host[replicas] if xp is HOST else [])
        stays = [layout.STEPS, layout.EPISODES, layout.BOUNDARIES]
        kept = np.isin(np.arange(len(states[0].arrays[0])), stays).astype(np.int64)
        changes = [(state, Edit(0, state.read()[0] * kept)) for state in states]
        for state in self.reset_stats[replicas]:
            stats = xp.asarray(state.read()[0])
            debt, one_reset, *rest, _ = xp.unstack(stats * float(keeps_a_reset))
            new = [xp.minimum(debt, one_reset), one_reset, *rest, stats[-1]]
            changes.append((state, Edit(0, xp.stack(new))))
        return changes

    def warn_once(self, warning: str) -> None:
        if warning not in self._warned:
            self._warned.add(warning)
            logging.warning("%s", warning)


def _covered(spec: Spec) -> int:
    if isinstance(spec.accumulator, Window):
        return spec.accumulator.size * (spec.accumulator.groups or 1)
    return 0 if spec.accumulator.until_report or isinstance(spec.accumulator, Count) else 2**62


def are_biased(xp: Arrays, reset_stats: Array) -> Array:
    """Whether results of episodes are biased, given each replica's `ResetStats` along a first axis.

    One seed's bias counts for all, since a mean of the other seeds would mislead too.
    """
    verdicts = reset_bias.is_biased(ResetStats(*xp.unstack(xp.reduce(Operation.MAX, reset_stats))))
    return verdicts.any() if xp is HOST else tf.reduce_any(verdicts)
