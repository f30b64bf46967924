"""Refusing rows that break the episode rules, and streams that would give a wrong number."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf
from absl import logging

from tfmetrics.core.accumulators import Edit
from tfmetrics.core.arrays import HOST
from tfmetrics.core.episodes import Counts, Rule
from tfmetrics.core.info import missing_key
from tfmetrics.core.rows import Rows
from tfmetrics.engine.intake import InfoReader
from tfmetrics.engine.state import State
from tfmetrics.runtime import tracing
from tfmetrics.trajectory import StepType

# Resets have dropped nearly every episode once they are this many for each one that finished.
_MOST_DROPPED = 3
_FEWEST_TO_JUDGE = 10  # For each environment. Checkers of environments reset them several times.

_STEP_TYPES = "FIRST is 0, MID is 1 and LAST is 2."
_PAID_STEPS = (
    "A transition from LAST to MID or LAST has a reward, which would be lost. If it follows a lost "
    "life, set whole_games=True on the metrics or their set to count full games, or "
    "whole_games=False to count lives and ignore that reward. For a bandit, set every step_type to "
    'FIRST. For a Recorder, pass autoreset="same_step" if the step after an episode\'s end is a '
    "real step."
)
_IN_A_GRAPH = " A graph has already counted it, so reset() the metric, or its entire set."
_BAD_TYPE_IN_A_GRAPH = (
    f"A transition has a step type that is not a StepType: {_STEP_TYPES} A Recorder also marks a "
    "transition this way if it does not fit the autoreset mode; run it eagerly to see why."
    f"{_IN_A_GRAPH}"
)
_PAID_STEP_IN_A_GRAPH = _PAID_STEPS + _IN_A_GRAPH

_PAID_RESETS = (
    "%s: transitions from LAST to FIRST have rewards. Such a transition only resets its "
    "environment, so its reward is part of no episode."
)
_NO_GAMES = (
    "With whole_games=True only a transition from LAST to FIRST ends a game, but {} transitions "
    "have reached LAST and none has started there. Leave whole_games out if the step types are "
    "made from done flags."
)
_DROPPED = (
    "{}: resets have cut off {} episodes and only {} have finished, so the long ones are missing. "
    "End each episode with a transition to LAST before the reset, and mark a time limit as "
    "truncated. On Atari, turn terminal_on_life_loss off."
)


def check_rows(rows: Rows, refuses_paid: bool) -> None:
    """Raises if rows on the host break the rules."""
    for name, types in zip(Rows._fields, rows[:2], strict=False):
        if (bad := types[HOST.any_outside(int(StepType.LAST), types)]).size:
            raise ValueError(
                f"trajectory.{name} holds {bad[0]}, which is not a StepType: {_STEP_TYPES}"
            )
    if refuses_paid and rows.reward is not None:
        goes_on = (rows.step_type == StepType.LAST) & (rows.next_step_type != StepType.FIRST)
        if rows.reward[goes_on].any():
            raise ValueError(_PAID_STEPS)


class Audit:
    """Counts rows along with the metrics, and raises or warns when the metrics are read.

    Args:
        names: those of the metrics that follow episodes.

    Attributes:
        on_host, in_graphs: for each local replica, the `Counts` of eager updates and of graphs'.
    """

    def __init__(
        self, names: Sequence[str], rule: Rule, refuses_paid: bool, is_quiet: bool, replicas: int
    ) -> None:
        self.on_host, self.in_graphs = (
            [State([Counts.zeros(rule)]) for _ in range(replicas)] for _ in range(2)
        )
        self._names = ", ".join(names)
        self._refuses_paid, self._is_quiet = refuses_paid, is_quiet
        self._said: set[object] = set()

    def check(self, counts: Counts, width: int, readers: Sequence[InfoReader]) -> None:
        """Raises for one replica's problems that show only over time, or that a graph let in."""
        if counts.bad_types:
            raise ValueError(_BAD_TYPE_IN_A_GRAPH)
        if counts.paid_steps and self._refuses_paid:
            raise ValueError(_PAID_STEP_IN_A_GRAPH)
        if counts.lasts > width > 0 and not counts.boundaries:
            raise ValueError(_NO_GAMES.format(counts.lasts))
        if not (self._names and width):
            return
        if counts.paid_boundaries > counts.paid_steps and not self._is_quiet:
            self.say("reward at a reset", _PAID_RESETS, self._names)
        dropped = counts.firsts - counts.episodes - width
        if dropped >= _MOST_DROPPED * max(counts.episodes, _FEWEST_TO_JUDGE * width):
            raise ValueError(_DROPPED.format(self._names, dropped, counts.episodes))
        for reader in readers if counts.episodes else ():
            if not reader.has_come:
                raise missing_key(reader.info.key, reader.others)

    def assertions(self) -> list[tf.Operation]:
        """Ops that raise as `check` does, for a read in a graph."""
        operations = []
        # XLA ignores an assertion, and a GPU would wait for it.
        for state in () if tracing.needs_static_shapes() else self.in_graphs:
            is_zero = Counts(*tf.unstack(tf.equal(state.variables[0], 0)))
            checks = [(is_zero.bad_types, _BAD_TYPE_IN_A_GRAPH)]
            checks += [(is_zero.paid_steps, _PAID_STEP_IN_A_GRAPH)] * self._refuses_paid
            operations += [
                tf.raw_ops.Assert(condition=holds, data=[text]) for holds, text in checks
            ]
        return operations

    def pardon(self, replicas: slice) -> list[tuple[State, Edit]]:
        """The edits that forget the rows which `check` raises for."""
        states = [state for state in self.in_graphs[replicas] if state.variables]
        if tf.executing_eagerly():
            states = [*self.on_host[replicas], *self.in_graphs[replicas]]
        kept = np.array(Counts(1, 1, 0, 0, 0, 0, lasts=0, boundaries=1), np.int64)
        counts = [(state, state.read()[0]) for state in states]
        return [(state, Edit(0, each * kept[: each.shape[0]])) for state, each in counts]

    def say(self, topic: object, warning: str, *arguments: object) -> None:
        """Warns once of each topic."""
        if topic not in self._said:
            self._said.add(topic)
            logging.warning(warning, *arguments)
