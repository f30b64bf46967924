"""Refusing rows that break the episode rules, and noticing streams that may surprise the user."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf
from absl import logging

from tfmetrics.core.accumulators import Edit
from tfmetrics.core.arrays import HOST
from tfmetrics.core.episodes import Counts, Rule
from tfmetrics.core.rows import Rows
from tfmetrics.engine.intake import InfoReader
from tfmetrics.engine.state import State
from tfmetrics.runtime import tracing
from tfmetrics.trajectory import StepType

# Resets have dropped nearly every episode once they are this many for each one that finished.
_MOST_DROPPED = 3

_STEP_TYPES = "which is no StepType: FIRST is 0, MID is 1 and LAST is 2."
_PAID_STEPS = (
    "from LAST to MID or LAST has a reward, which would count for nothing. If it follows a lost "
    "life, give the metrics or their set whole_games=True to score games, or whole_games=False to "
    "score lives without it. For a bandit, give every row the step_type FIRST. Give a Recorder "
    'autoreset="same_step" if the step after an end is a real one.'
)
_IN_A_GRAPH = " A graph has counted it already, so reset() the metric, or its whole set."
_BAD_TYPE_IN_A_GRAPH = f"A row holds a step type, {_STEP_TYPES}{_IN_A_GRAPH}"
_PAID_STEP_IN_A_GRAPH = f"A row {_PAID_STEPS}{_IN_A_GRAPH}"

_PAID_RESETS = (
    "%s: rows from LAST to FIRST have rewards, which count for nothing. Where the ending step also "
    'resets, give autoreset="same_step".'
)
_DROPPED = {
    Rule.LIVES: "%s: resets have dropped %d episodes, and only %d have finished. End each with a "
    "row to LAST before the reset; on Atari, turn terminal_on_life_loss off where you measure.",
    Rule.GAMES: "%s: resets have dropped %d games, and only %d have finished. With whole_games, "
    "only a row from LAST to FIRST ends one; leave whole_games out for rows that have none.",
}
_NO_KEY = (
    "Episodes have ended, and none gave the info key %r, so what reads it says nothing true. Name "
    "one of the keys that came: %s."
)


def check_rows(rows: Rows, refuses_paid: bool) -> None:
    """Raises if rows on the host break the rules."""
    for name, types in zip(Rows._fields, rows[:2], strict=False):
        if (bad := types[HOST.any_outside(int(StepType.LAST), types)]).size:
            raise ValueError(f"trajectory.{name} holds {bad[0]}, {_STEP_TYPES}")
    if refuses_paid and rows.reward is not None:
        goes_on = (rows.step_type == StepType.LAST) & (rows.next_step_type != StepType.FIRST)
        if rows.reward[goes_on].any():
            raise ValueError(f"A row {_PAID_STEPS}")


class Audit:
    """Counts rows along with the metrics, and speaks up when those are read.

    Args:
        names: those of the metrics that follow episodes.

    Attributes:
        on_host, in_graphs: for each local replica, the `Counts` of eager updates and of graphs'.
    """

    def __init__(
        self, names: Sequence[str], rule: Rule, refuses_paid: bool, is_quiet: bool, replicas: int
    ) -> None:
        self.on_host, self.in_graphs = (
            [State([np.zeros(len(Counts._fields), np.int64)]) for _ in range(replicas)]
            for _ in range(2)
        )
        self._names, self._rule = ", ".join(names), rule
        self._refuses_paid, self._is_quiet = refuses_paid, is_quiet
        self._said: set[object] = set()

    def check(self, counts: Counts, width: int, readers: Sequence[InfoReader]) -> None:
        """Raises for what a graph could not refuse, and warns. `counts` are one replica's."""
        if counts.bad_types:
            raise ValueError(_BAD_TYPE_IN_A_GRAPH)
        if counts.paid_steps and self._refuses_paid:
            raise ValueError(_PAID_STEP_IN_A_GRAPH)
        if not (self._names and width):
            return
        if counts.paid_boundaries > counts.paid_steps and not self._is_quiet:
            self.say("paid", _PAID_RESETS, self._names)
        dropped = counts.firsts - counts.episodes - width
        if dropped >= _MOST_DROPPED * max(counts.episodes, width):
            self.say("dropped", _DROPPED[self._rule], self._names, dropped, counts.episodes)
        for reader in readers if counts.episodes else ():
            if not reader.has_come:
                others = ", ".join(sorted(reader.others - {reader.info.key})) or "none"
                self.say(reader.info, _NO_KEY, reader.info.key, others)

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
        kept = np.array(Counts(1, 1, 1, 0, 0, 0), np.int64)
        return [(s, Edit(0, s.read()[0] * kept)) for s in self.in_graphs[replicas]]

    def say(self, topic: object, warning: str, *arguments: object) -> None:
        """Warns once of each topic."""
        if topic not in self._said:
            self._said.add(topic)
            logging.warning(warning, *arguments)
