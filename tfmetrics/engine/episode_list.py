"""Every episode that ends, for a log."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfmetrics.core import layout, rules
from tfmetrics.core.accumulators import StepValues
from tfmetrics.core.arrays import HOST
from tfmetrics.core.graph_arrays import GraphArrays
from tfmetrics.core.graph_step import GraphStep
from tfmetrics.core.signals import REWARD, PerEpisode, RunningTotal, Signal, info_source
from tfmetrics.core.windows import ADDED, SLOTS, Window
from tfmetrics.engine.state import State, new_variable
from tfmetrics.runtime import tf_private

_LEAST_ROOM, _ROOM_FOR_EACH_ENV = 2**17, 64


class Episodes(NamedTuple):
    """`[N]` episodes. `steps` are those of the group's progress at the end of each.

    Attributes:
        columns: the name of each one's "group", its "seed", and info keys' last values, or None.
    """

    steps: np.ndarray
    environments: np.ndarray
    returns: np.ndarray
    lengths: np.ndarray
    columns: dict[str, list[str | float | None]]


class EpisodeList:
    """Asks a group for the episodes that end, and holds them until they are taken.

    Args:
        grouped: a signal whose groups are to be named.
        around: makes each eager update, which it gets as a function and its arguments.
        seeds: the number of blocks in a batch, or 0.
        under_xla: whether it also gets the episodes of a graph that XLA compiles.

    Attributes:
        signals: those whose totals it needs.
        num_added: all that it has been given.
        is_bypassed: whether some graph updates the group without it.
        has_overflowed: whether graphs have ended more episodes than could wait for `gather`.
    """

    def __init__(
        self,
        info_keys: Sequence[str],
        grouped: Signal | None,
        rule: rules.Rule,
        around: Callable[..., Any],
        seeds: int = 0,
        under_xla: bool = False,
    ) -> None:
        self._seeds, self._under_xla = seeds, under_xla
        self.num_added, self.is_bypassed, self.has_overflowed = 0, False, False
        self._ring: tuple[Window, State] | None = None
        self._num_gathered = 0
        games = rule is rules.Rule.GAMES
        by, groups = (grouped.by, grouped.groups) if grouped else (None, ())
        self._return = PerEpisode(REWARD, whole_games=games, by=by, groups=groups)
        self._infos = {k: PerEpisode(info_source(k), "last", whole_games=games) for k in info_keys}
        self.signals, self.around = [self._return, *self._infos.values()], around
        self._length = RunningTotal.length(rule)
        self._running_totals = [
            self._length,
            *(total for each in self.signals for total in each.running_totals),
        ]
        self._blocks: list[np.ndarray] = []

    def __bool__(self) -> bool:
        return bool(self._blocks)

    def places(self, rows: Mapping[RunningTotal, int]) -> np.ndarray:
        """The columns that `add` takes of what the loops list, given where the totals lie."""
        return np.array([0, 1, *(2 + rows[total] for total in self._running_totals)])

    @property
    def is_in_graphs(self) -> bool:
        return self._ring is not None

    def add(self, block: np.ndarray, num_envs: int) -> None:
        if self._seeds:
            block = np.insert(block, 2, num_envs, axis=1)
        self._blocks.append(block)
        self.num_added += len(block)

    def add_in_graph(self, xp: GraphArrays, step: GraphStep, counts: tf.Variable) -> None:
        """Has the episodes that end in the step wait in a ring. `counts` are the audit's."""
        if tf_private.in_export():
            return
        if tf_private.in_xla() and not self._under_xla:
            self.is_bypassed = True
            return
        ends = step.ends(self._length.rule)
        num_envs = ends.shape[0]
        columns = [tf.fill([num_envs], tf.cast(counts[layout.STEPS], tf.float64))]
        columns.append(np.arange(num_envs, dtype=float))
        if self._seeds:
            columns.append(np.full(num_envs, float(num_envs)))
        columns += [step.total(total) for total in self._running_totals]
        if self._ring is None:
            window = Window(max(_LEAST_ROOM, _ROOM_FOR_EACH_ENV * num_envs), (len(columns),))
            self._ring = window, State(variables=[new_variable(part) for part in window.init()])
        window, state = self._ring

        def add(values: list[tf.Tensor], mask: tf.Tensor) -> None:
            window.add(xp, state.variables, StepValues(values, mask, None, mask.shape[0]))

        if tf_private.in_xla():
            xp.with_rows(
                ends, lambda rows, valid: add([tf.gather(c, rows) for c in columns], valid)
            )
        else:
            add(columns, ends)

    def gather(self, other_steps: int) -> None:
        """Empties the ring, whose steps lack `other_steps`. It is only read, so no graph races."""
        assert self._ring is not None
        window, state = self._ring
        before, added = self._num_gathered, int(state.variables[ADDED].numpy())
        if added > before:
            slots = window.written(np.array(before), np.array(added))
            block = tf.gather(state.variables[SLOTS], slots).numpy()
            block[:, 0] += other_steps
            self._blocks.append(block)
            self.num_added, self._num_gathered = self.num_added + len(block), added
            self.has_overflowed |= added - before > window.size

    def take(self) -> Episodes | None:
        """Forgets and returns those that it holds. The group's lock must be held."""
        blocks, self._blocks = self._blocks, []
        if not blocks:
            return None
        table = np.concatenate(blocks).T
        totals = dict(zip(self._running_totals, table[-len(self._running_totals) :], strict=True))
        is_known = rules.is_known(HOST, totals[self._return.value]) & (totals[self._length] > 0)
        steps, environments = table[:2, is_known].astype(np.int64)
        totals = {total: column[is_known] for total, column in totals.items()}
        columns: dict[str, list[str | float | None]] = {}
        if (by := self._return.by) is not None:
            label, names = self._return.label, [*self._return.groups, None]
            labels = (
                np.take(np.array(by), environments, mode="wrap") + 1
                if label is None
                else totals[label]
            )
            columns["group"] = [names[int(i)] for i in rules.group_of(HOST, labels, len(names) - 1)]
        for key, signal in self._infos.items():
            count, value = (totals[total] for total in signal.running_totals)
            columns[key] = np.ma.array(value, mask=count <= 0).tolist()
        if self._seeds:
            seeds, environments = np.divmod(
                environments, table[2, is_known].astype(np.int64) // self._seeds
            )
            columns["seed"] = seeds.tolist()
        lengths = totals[self._length].astype(np.int64)
        return Episodes(steps, environments, totals[self._return.value], lengths, columns)
