"""One spec with its state: what a built-in metric is to the engine."""

import contextlib
import dataclasses
import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import tensorflow as tf

from tfmetrics.core.accumulators import Accumulator, Count, Edit, Parts
from tfmetrics.core.arrays import HOST, Arrays
from tfmetrics.core.signals import PerEpisode, SideBySide
from tfmetrics.core.spec import Spec, Value
from tfmetrics.core.windows import ADDED, Column, Window
from tfmetrics.engine.state import State, show_count, write
from tfmetrics.runtime.distribute import Replicas

if TYPE_CHECKING:
    from tfmetrics.engine.engine import Engine


class Slot:
    """Attributes:
    name: what warnings and errors call it.
    batch_size: the one that the user gave, if any.
    engine: the one that runs it: its own, until a set takes it over.
    is_rider: whether it belongs to no metric, and only runs beside one.
    is_reported: whether a reporter asks which environments have finished an episode.
    emptied_by: for one that each report empties, a weak reference to what does so.
    stays_apart: whether it must not join a table, since it may move on to another engine.
    resets: how often it has been reset in eager code.
    states: one for each local replica. The slots of a table share theirs.
    store: how its content lies in those.
    """

    engine: "Engine"
    resets = 0
    is_rider = is_reported = stays_apart = False
    emptied_by: "weakref.ref[Any] | None" = None

    def __init__(self, name: str, spec: Spec, replicas: Replicas, batch_size: int | None = None):
        self.name, self.spec, self.replicas, self.batch_size = name, spec, replicas, batch_size
        self.states = [State(spec.keep.init()) for _ in replicas.ids]
        self.store: Accumulator = _with_gaps(spec)
        self._sum: tuple[tf.Variable, Sequence[tf.Variable]] | None = None
        self._prepare_sum()  # Workers must make it together, which they cannot later.

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_sum": None, "is_reported": False, "emptied_by": None}

    @property
    def first_variable(self) -> tf.Variable:
        """The first part, which for a count reads as the sum over replicas."""
        self.engine.expose()
        return self.states[0].variables[0] if self._sum is None else self._sum[0]

    @property
    def variables(self) -> list[tf.Variable]:
        """Its own, and then those that it shares with the others of its engine."""
        self.engine.expose(with_totals=True)
        with self.engine.holding() as ledger:
            return ledger.variables(self)

    def value(self) -> Value:
        return self.engine.read([self])[0]

    def reset(self) -> tf.Operation | None:
        return self.engine.reset([self])

    def local_count(self) -> int:
        """This worker's share of the count, which it can read by itself."""
        outside_graphs = contextlib.nullcontext() if tf.executing_eagerly() else tf.init_scope()
        with outside_graphs, self.engine.holding():
            return sum(int(self.store.view(state.read()).count.sum()) for state in self.states)

    def copy_from(self, other: "Slot") -> None:
        """Takes on the content of a slot that is kept alike."""
        with other.engine.holding(), self.engine.changing() as ledger:
            ledger.was_loaded = True
            contents = [other.store.content(HOST, state.read()) for state in other.states]
            write(self.loading(HOST, contents))

    def ride(self, name: str, spec: Spec) -> "Slot":
        """A slot that its engine runs too, until `leave`. It needs no further track or source."""
        rider = Slot(name, spec.under(self.spec.signal.whole_games), self.replicas)
        rider.engine, rider.is_rider = self.engine, True
        with self.engine.changing() as ledger:
            ledger.add_rider(rider)
        return rider

    def watch_finishers(self) -> None:
        """Lets its engine answer `all_have_finished` from now on. It must have a track."""
        self.is_reported = True
        with self.engine.changing() as ledger:
            ledger.watch_finishers(self.engine.has_traced_update, self.engine.restores)

    def leave(self) -> None:
        with self.engine.changing() as ledger:
            ledger.slots.remove(self)

    def expose(self) -> None:
        """Moves its state into variables. For the engine to call."""
        if self.states[-1].variables:
            return
        self._prepare_sum()
        if isinstance(self.store, Count):  # On the host, the kernel keeps up only the exact part.
            show_count(self.store, *self.states)
        firsts = [None] * len(self.states) if self._sum is None else self._sum[1]
        self.replicas.each(lambda replica: self.states[replica].expose(firsts[replica]))

    def adopt(self, spec: Spec) -> None:
        """Takes on the spec that its own has become. Only an empty state changes its shape."""
        if spec.keep != self.spec.keep:
            states = [State(spec.keep.init()) for _ in self.states]
            if self.states[0].variables:  # A `reset` that was traced earlier holds the first part.
                self.replicas.each(lambda i: states[i].expose(self.states[i].variables[0]))
            self.states, self.store = states, _with_gaps(spec)
        self.spec = spec

    def loading(self, xp: Arrays, contents: Sequence[Parts]) -> list[tuple[State, Edit]]:
        """The edits that give each local replica its content."""
        pairs = zip(self.states, contents, strict=True)
        return [
            (s, edit) for s, content in pairs for edit in self.store.load(xp, s.read(), content)
        ]

    def _prepare_sum(self) -> None:
        keep = self.spec.keep
        if self._sum is None and self.replicas.strategy is not None and isinstance(keep, Count):
            self._sum = self.replicas.summed_variable(keep.dtype)


def _with_gaps(spec: Spec) -> Accumulator:
    has_gaps = isinstance(spec.keep, Window) and spec.signal.of_episodes
    return dataclasses.replace(spec.keep, has_gaps=True) if has_gaps else spec.keep  # type: ignore[type-var]


@dataclasses.dataclass
class Table:
    """Windows of one size that get a number for every episode, as the columns of one window.

    In a graph that takes a quarter fewer ops than separate windows.
    """

    signal: SideBySide
    keep: Window
    states: list[State]


def make_tables(slots: Sequence[Slot]) -> list[Table]:
    """Moves the slots that can share a table into one. They must be empty and in no graph."""
    alike: dict[tuple[int, bool], list[tuple[Slot, PerEpisode]]] = {}
    for slot in slots:
        signal, keep = slot.spec.signal, slot.spec.keep
        if not (type(signal) is PerEpisode and isinstance(keep, Window)):
            continue
        is_free = not any(state.variables or state.arrays[ADDED].any() for state in slot.states)
        if is_free and not slot.stays_apart and signal.given is None and not keep.shape:
            alike.setdefault((keep.size, bool(signal.whole_games)), []).append((slot, signal))
    tables = []
    for (size, whole_games), members in alike.items():
        if len(members) > 1:
            keep, starts = Window(size, (len(members),)), np.zeros(len(members), np.int64)
            states = [State([*keep.init(), starts.copy()]) for _ in members[0][0].states]
            for index, (slot, _) in enumerate(members):
                slot.states, slot.store = states, Column(size, has_gaps=True, index=index)
            columns = tuple(signal.total for _, signal in members)
            tables.append(Table(SideBySide(columns, whole_games=whole_games), keep, states))
    return tables
