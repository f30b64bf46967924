"""Which environments have finished an episode. Until all have, short episodes are favoured."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfmetrics.core.accumulators import Edit
from tfmetrics.core.arrays import HOST
from tfmetrics.core.episodes import Episodes, Rule
from tfmetrics.core.rows import Rows
from tfmetrics.engine.intake import Path
from tfmetrics.engine.open_episodes import Changes
from tfmetrics.engine.state import State, write
from tfmetrics.runtime.distribute import Replicas
from tfmetrics.trajectory import StepType

_LAST = int(StepType.LAST)


class Finishers:
    """Counts each environment's episodes in graphs, and on the host notes which have had one.

    Args:
        misses_a_graph: whether a graph that does not count them has been traced already.
        restores: how many the engine has had.
    """

    def __init__(self, rule: Rule, replicas: Replicas, misses_a_graph: bool, restores: int) -> None:
        self._rule, self._replicas, self._misses_a_graph = rule, replicas, misses_a_graph
        self._on_host: dict[int, np.ndarray] = {}
        self._in_graphs: list[State] = []
        self._are_all, self._restores = False, restores

    def start_from(self, restores: int) -> None:
        """Forgets all if there has been a further restore."""
        if restores != self._restores:
            self._on_host, self._are_all, self._restores = {}, False, restores
            write((state, Edit(0, np.zeros_like(state.arrays[0]))) for state in self._in_graphs)

    def are_all(self, width: int | None) -> bool | None:
        """Whether all have finished one; None if that is unknown. Every worker must call this."""
        if not self._are_all:
            local = [
                [np.int64(self._are_all_of(index))] for index in range(len(self._replicas.ids))
            ]
            self._are_all = bool(self._replicas.stack(HOST, local)[0].all())
        if self._are_all or not self._misses_a_graph:
            return self._are_all
        return True if width == self._replicas.count == 1 else None  # One alone skews nothing.

    def around(self, path: Path, replica: int) -> Path:
        """`path`, or for as long as there is anything to learn from its rows, one that looks."""
        return path if self._are_all or self._are_all_of(replica) else _Noting(path, self, replica)

    def note(self, replica: int, rows: Rows) -> bool:
        """Takes eager rows. Returns whether all the replica's environments have finished."""
        types = rows.step_type if self._rule is Rule.GAMES else rows.next_step_type
        lasts = (types == _LAST).reshape(-1, rows.width)
        finished = self._on_host.get(replica, False)
        if not np.count_nonzero(lasts > finished):  # No environment may be at its first end.
            return False
        ends = Episodes(HOST, rows, {}, {}, self._rule).ends(self._rule).reshape(-1, rows.width)
        self._on_host[replica] = finished | ends.any(axis=0)
        return bool(self._on_host[replica].all())

    def changes(self, replica: int, episodes: Episodes) -> Changes:
        """The edit that counts the ends in a graph."""
        width = episodes.rows.width
        if not self._in_graphs:
            self._in_graphs = [State([np.zeros(width, np.int64)]) for _ in self._replicas.ids]
            self._replicas.each(lambda index: self._in_graphs[index].expose())
        ends = tf.cast(episodes.ends(self._rule), tf.int64)
        if not episodes.rows.is_step:
            ends = tf.reduce_sum(tf.reshape(ends, [-1, width]), axis=0)
        return [(self._in_graphs[replica], Edit(0, ends, adds=True))]

    def _are_all_of(self, replica: int) -> bool:
        in_graphs = self._in_graphs[replica].read()[0] if self._in_graphs else 0
        return bool(np.all(self._on_host.get(replica, 0) + in_graphs))


class _Noting:
    def __init__(self, path: Path, finishers: Finishers, replica: int) -> None:
        self._path, self._finishers, self._replica = path, finishers, replica
        self._is_done = False

    def attempt(self, *fields: Any) -> bool:
        is_applied = self._path.attempt(*fields)
        if is_applied and not self._is_done:
            self._note(Rows(np.asarray(fields[0]), np.asarray(fields[1]), *fields[2:]))
        return is_applied

    def apply(self, rows: Rows) -> None:
        self._path.apply(rows)
        self._note(rows)

    def _note(self, rows: Rows) -> None:
        self._is_done = self._is_done or self._finishers.note(self._replica, rows)
