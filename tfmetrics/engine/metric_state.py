"""What one built-in metric has gathered, and the tables in which windows share storage."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfmetrics.core.accumulators import LANES, Accumulator, Count, Moments, Parts
from tfmetrics.core.arrays import Arrays, Size
from tfmetrics.core.signals import Info, RunningTotal, Signal, Source
from tfmetrics.core.spec import Spec
from tfmetrics.core.windows import ADDED, TableColumn, Window
from tfmetrics.engine.inputs import InfoKey
from tfmetrics.engine.state import Changes, State, show_count
from tfmetrics.runtime.distribute import Replicas


class Target(NamedTuple):
    """Whenever `signal` has a value, the `columns` are added to a state of each local replica."""

    signal: Signal
    columns: Sequence[RunningTotal | Source]
    accumulator: Accumulator
    states: Sequence[State]


class MetricState:
    """A spec with its state. It takes no lock, and knows no group.

    Attributes:
        name: what warnings and errors call it.
        batch_size: the one that the user gave, if any.
        states: one for each local replica. The windows of a table share theirs.
        store: how its content lies in those.
        key: the info key that it reads, if any.
        why_absent: the reason, if the last eager read left its value out.
    """

    def __init__(self, name: str, spec: Spec, replicas: Replicas, batch_size: int | None = None):
        self.name, self.spec, self.replicas, self.batch_size = name, spec, replicas, batch_size
        self.states = [State(spec.accumulator.init()) for _ in replicas.ids]
        self.store: Accumulator = _stored_as(spec)
        info = getattr(getattr(spec.signal, "source", None), "key", None)
        self.key = InfoKey(info) if isinstance(info, Info) else None
        self.why_absent: str | None = None
        self._sum: tuple[tf.Variable, Sequence[tf.Variable]] | None = None
        self._prepare_sum()  # Workers must make it together, which they cannot later.

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_sum": None}

    @property
    def first_variable(self) -> tf.Variable:
        """The first part, which for a count reads as the sum over replicas."""
        return self.states[0].variables[0] if self._sum is None else self._sum[0]

    def move_to_variables(self) -> None:
        """Moves its state into variables."""
        if self.states[-1].variables:
            return
        self._prepare_sum()
        if isinstance(self.store, Count):  # On the host, the loops keep up only the exact part.
            show_count(self.store, *self.states)
        firsts = [None] * len(self.states) if self._sum is None else self._sum[1]
        self.replicas.each(lambda replica: self.states[replica].move_to_variables(firsts[replica]))

    def make_lanes(self, num_envs: Size) -> None:
        """Gives moments that are in variables a lane for each environment, if they have none."""
        accumulator = self.store
        if isinstance(accumulator, Moments) and accumulator.has_lanes and isinstance(num_envs, int):
            lanes = accumulator.empty_lanes(num_envs)
            self.replicas.each(lambda replica: self.states[replica].fill_once(LANES, lanes))

    def adopt(self, spec: Spec) -> bool:
        """Takes on the spec that its own has become. Says whether its empty state was reshaped."""
        is_reshaped = spec.accumulator != self.spec.accumulator
        if is_reshaped:
            states = [State(spec.accumulator.init()) for _ in self.states]
            if self.states[0].variables:  # A `reset` that was traced earlier holds the first part.
                self.replicas.each(
                    lambda i: states[i].move_to_variables(self.states[i].variables[0])
                )
            self.states, self.store = states, _stored_as(spec)
        self.spec = spec
        return is_reshaped

    def loading(self, xp: Arrays, contents: Sequence[Parts]) -> Changes:
        """The edits that give each local replica its content."""
        pairs = zip(self.states, contents, strict=True)
        return [(s, edit) for s, each in pairs for edit in self.store.load(xp, s.read(), each)]

    def clearing(self, xp: Arrays, replicas: slice) -> Changes:
        return [(s, edit) for s in self.states[replicas] for edit in self.store.clear(xp, s.read())]

    def target(self) -> Target:
        signal = self.spec.signal
        return Target(
            signal, [signal.value] if signal.value else [], self.spec.accumulator, self.states
        )

    def _prepare_sum(self) -> None:
        accumulator = self.spec.accumulator
        if (
            self._sum is None
            and self.replicas.strategy is not None
            and isinstance(accumulator, Count)
        ):
            self._sum = self.replicas.summed_variable(accumulator.dtype)


def _stored_as(spec: Spec) -> Accumulator:
    if isinstance(spec.accumulator, Window) and spec.signal.of_episodes:
        return dataclasses.replace(spec.accumulator, may_hold_unknown=True)
    return spec.accumulator


def make_tables(metrics: Sequence[MetricState]) -> list[Target]:
    """Moves windows of one size that get a number for every episode into the columns of one.

    In a graph that takes a quarter fewer ops. They must be empty, and in no graph.
    """
    alike: dict[tuple[int, bool], list[MetricState]] = {}
    for metric in metrics:
        signal, accumulator = metric.spec.signal, metric.spec.accumulator
        if isinstance(accumulator, Window) and signal.of_episodes and signal.given is None:
            is_used = any(state.variables or state.arrays[ADDED].any() for state in metric.states)
            if not (is_used or accumulator.shape or accumulator.groups):
                alike.setdefault((accumulator.size, bool(signal.whole_games)), []).append(metric)
    tables = []
    for (size, _), members in alike.items():
        if len(members) > 1:
            targets: list[Any] = [member.target() for member in members]
            extremes = tuple(target.accumulator.extremes[0] for target in targets)
            accumulator = Window(size, (len(members),), extremes=extremes)
            states = [
                State([*accumulator.init(), np.zeros(len(members), np.int64)])
                for _ in targets[0].states
            ]
            for index, member in enumerate(members):
                member.states, member.store = (
                    states,
                    TableColumn(size, may_hold_unknown=True, index=index),
                )
            tables.append(
                Target(targets[0].signal, [s.columns[0] for s in targets], accumulator, states)
            )
    return tables
