"""Every finished episode, for an episode log."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfmetrics.core.accumulators import Accumulator, Edit, Offer
from tfmetrics.core.arrays import HOST, Array, Arrays
from tfmetrics.core.episodes import Episodes, Fold, Track
from tfmetrics.core.rows import Layout
from tfmetrics.core.signals import InGroups, PerEpisode, Signal
from tfmetrics.core.spec import Spec
from tfmetrics.metrics.counters import EnvironmentSteps
from tfmetrics.metrics.members import declared_in
from tfmetrics.metrics.quantities import info_signal
from tfmetrics.metrics.returns import RETURN
from tfmetrics.runtime.distribute import Replicas
from tfmetrics.runtime.engine import Engine
from tfmetrics.runtime.slot import Slot

Write = Callable[[np.ndarray, np.ndarray, np.ndarray, np.ndarray, dict[str, list[Any]]], object]

_LENGTH = PerEpisode(None, Fold.COUNT)


class EpisodeTap:
    """An eager observer that calls `write(steps, environments, returns, lengths, columns)`.

    It stages steps like a metric. It writes on `flush`, and before the `EnvironmentSteps` among
    `metrics` is saved, restored or reset. Call it after that counter.
    `columns` has the group in the first `GroupedMetric`, and the last value of each info key.

    Attributes:
        info_keys: those that it reads.
    """

    def __init__(self, metrics: Any, info_keys: Iterable[str], write: Write) -> None:
        declared = declared_in(metrics)
        self._counter = next((m for m in declared if isinstance(m.metric, EnvironmentSteps)), None)
        self._keys, self._write = list(info_keys), write
        self.info_keys = frozenset(self._keys)
        self._groups, groups = None, None
        for member in declared:
            if groups is None and isinstance(signal := member.slot.spec.signal, InGroups):
                self._groups = [*member.slot.spec.details["groups"], None]
                groups = dataclasses.replace(signal, signal=RETURN)
                self.info_keys |= member.group_keys
        table = _Table([RETURN, _LENGTH, *(info_signal(key, "last") for key in self._keys)], groups)
        slot = Slot("the episode log", Spec(table, _Tape()), Replicas(None))
        self._engine, self._state = Engine([slot], Replicas(None)), slot.states[0]
        self._offset, self._restores = 0, 0
        if self._counter is not None:
            self._counter.engine.watchers.add(self)

    def __call__(self, step: Any) -> None:
        if not self._engine.add_to_stage(step):
            self._engine.observe(step, Layout.STEP)

    def update_rollout(self, rollout: Any, time_major: bool = True) -> None:
        self._engine.observe(rollout, Layout.of_rollout(time_major))

    @property
    def step(self) -> int:
        """The step now: this worker's share of the counter, or else the steps seen."""
        if self._counter is None:
            with tf.init_scope(), self._engine.settled():
                return int(self._state[0]) + self._offset
        engine, slot = self._counter.engine, self._counter.slot
        with tf.init_scope(), engine.settled():
            counts = (slot.spec.keep.merge(HOST, *(a[None] for a in s)).count for s in slot.states)
            return int(sum(counts)) + self._offset

    @step.setter
    def step(self, step: int) -> None:
        self.flush()
        self._offset += step - self.step
        self.accept_restores()

    def accept_restores(self) -> None:
        """Takes note that `step` is right after the restores so far."""
        if self._counter is not None:
            self._restores = self._counter.engine.restores

    @property
    def has_jumped(self) -> bool:
        """Whether the counter has been restored since the last that was accepted."""
        return self._counter is not None and self._counter.engine.restores != self._restores

    def flush(self) -> None:
        """Writes the episodes that have ended. If that raises, they are kept for the next call."""
        now = self.step
        # A finalizer may call this while something else is being traced.
        with tf.init_scope(), self._engine.settled():
            self._engine.complain()
            seen, table = self._state
            if not len(table):
                return
            steps, environments, groups, returns, lengths, *infos = table.T
            columns = {}
            if self._groups is not None:
                columns["group"] = [self._groups[index] for index in groups.astype(int)]
            for key, values, given in zip(self._keys, infos[::2], infos[1::2], strict=True):
                columns[key] = np.ma.array(values, mask=given == 0).tolist()
            integers = [a.astype(np.int64) for a in (steps + now - seen, environments, lengths)]
            self._write(integers[0], integers[1], returns, integers[2], columns)
            self._state.apply(Edit(1, table[:0]))


@dataclasses.dataclass(frozen=True)
class _Table(Signal):
    """Offers the number of steps, and a row for each episode.

    A row has the steps up to its end, its environment, its group and its values. One that may be
    missing is followed by whether it is there.
    """

    values: Sequence[PerEpisode]
    groups: InGroups | None

    @functools.cached_property
    def tracks(self) -> tuple[Track, ...]:
        signals = [*self.values, *filter(None, [self.groups])]
        return tuple(track for signal in signals for track in signal.tracks)

    def offer(self, episodes: Episodes) -> Offer:
        if episodes.has_none:
            return Offer((episodes.num_steps, None))
        width, environments = episodes.rows.width, episodes.environments()
        steps = HOST.count(episodes.live.reshape(-1, width)).cumsum()[episodes.ended_rows // width]
        grouped = self.groups and self.groups.offer(episodes)
        offers: list[Any] = [signal.offer(episodes) for signal in self.values]
        columns: list[Any] = [steps, environments, grouped.groups if grouped else environments]
        columns += [column for offer in offers for column in offer[:2] if column is not None]
        return Offer((episodes.num_steps, np.stack(columns, axis=1)))


class _Tape(Accumulator):
    """The number of steps, and the rows not yet written, whose steps count from the start."""

    def init(self) -> list[np.ndarray]:
        return [np.zeros((), np.int64), np.zeros((0, 0))]

    def add(self, xp: Arrays, state: Sequence[Array], offer: Offer) -> list[Edit]:
        steps, rows = offer.values
        if rows is None:
            return [Edit(0, steps, adds=True)]
        rows[:, 0] += state[0]
        earlier = state[1].reshape(-1, rows.shape[1])
        return [Edit(0, steps, adds=True), Edit(1, np.concatenate([earlier, rows]))]
