"""All the state of one engine, and how it is laid out."""

import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfmetrics.core.accumulators import Count, Parts
from tfmetrics.core.arrays import HOST, Array, Arrays
from tfmetrics.core.episodes import Counts, Rule
from tfmetrics.core.rows import Batch, Layout
from tfmetrics.core.spec import Spec, Value
from tfmetrics.core.windows import Column
from tfmetrics.engine.audit import Audit
from tfmetrics.engine.finishers import Finishers
from tfmetrics.engine.intake import Intake, Path, flat_field
from tfmetrics.engine.open_episodes import OpenEpisodes
from tfmetrics.engine.plan import Plan, Sink
from tfmetrics.engine.slot import Slot, make_tables
from tfmetrics.engine.state import State, read
from tfmetrics.runtime import tracing
from tfmetrics.runtime.distribute import Replicas


class Restore(NamedTuple):
    """The slots that a checkpoint has for certain, and those of them that are loaded.

    TensorFlow may restore them one by one, so it lasts until a row comes or a slot comes again.
    """

    rows_seen: int
    matched: set[Slot]
    loaded: set[Slot]


class Ledger:
    """Slots, the episodes in progress that they share, and their audit. It takes no lock.

    Attributes:
        is_exposed: whether the state is in variables, where it can change unseen.
        rule: that under which the audit counts.
        waiting: the slots that updates leave as they are while the audit counts no episode.
        has_graph_counts: whether a graph may have counted rows, also for the original of a copy.
        was_loaded: whether any of the state came from elsewhere, as by a restore.
        restore: the latest.
        merged_steps: how many steps actors have added to its counter.
        finishers: None unless a slot is reported.
    """

    def __init__(self, slots: Sequence[Slot], replicas: Replicas) -> None:
        self.slots, self.replicas = list(slots), replicas
        batch_size = next(filter(None, (slot.batch_size for slot in slots)), None)
        self._tables = make_tables(slots)
        signals = [slot.spec.signal for slot in slots]
        tracks = [track for signal in signals for track in signal.tracks]
        self.open_episodes = OpenEpisodes(tracks, batch_size, replicas)
        if tracks and tracing.in_v1_graph():  # Nothing can be learnt there, nor be made later.
            self.open_episodes.fix_batch_size(batch_size or 1)
        rules = {slot: slot.spec.signal.rule for slot in slots if slot.spec.signal.of_episodes}
        self.rule = Rule.GAMES if Rule.GAMES in rules.values() else Rule.LIVES
        self.waiting = {slot for slot, rule in rules.items() if rule is self.rule}
        self.refuses_paid = any(signal.refuses_paid_boundaries for signal in signals)
        self.intake = Intake((s for signal in signals for s in signal.sources()), self.refuses_paid)
        names = [slot.name for slot in slots if slot.spec.signal.tracks]
        is_quiet = all(signal.whole_games is False for signal in signals if signal.tracks)
        self.audit = Audit(names, self.rule, self.refuses_paid, is_quiet, len(replicas.ids))
        self.is_exposed = self.has_graph_counts = self.was_loaded = False
        self._counts = list(zip(self.audit.on_host, self.audit.in_graphs, strict=True))
        self._checked: list[int] = []
        self.restore = Restore(0, set(), set())
        self.merged_steps = 0
        self.finishers: Finishers | None = None
        self.watch_finishers(misses_a_graph=False, restores=0)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "is_exposed": False, "finishers": None}

    def watch_finishers(self, misses_a_graph: bool, restores: int) -> None:
        if self.finishers is None and any(slot.is_reported for slot in self.slots):
            rule = max(track.rule for track in self.open_episodes.tracks)  # Games outlast lives.
            self.finishers = Finishers(rule, self.replicas, misses_a_graph, restores)

    def expose(self, with_totals: bool) -> None:
        """Moves into variables whatever is not there yet."""
        for slot in self.slots:
            slot.expose()
        if not self.is_exposed:
            self.replicas.each(lambda replica: self.audit.in_graphs[replica].expose())
        if with_totals:
            self.open_episodes.expose()
        self.is_exposed = True

    def variables(self, slot: Slot) -> list[tf.Variable]:
        """The slot's own and then the shared ones."""
        every = [*slot.states, *self.open_episodes.states, *self.audit.in_graphs]
        return [variable for state in every for variable in state.variables]

    def add_rider(self, slot: Slot) -> None:
        self.slots.append(slot)
        if self.is_exposed:
            slot.expose()

    def is_all(self, slots: Collection[Slot]) -> bool:
        return all(slot in slots or slot.is_rider for slot in self.slots)

    def rows_seen(self) -> int:
        """A number that grows with every step, of its own or of an actor's, in eager code."""
        return self.own_steps() + self.merged_steps

    def own_steps(self) -> int:
        """How many steps it has been fed, whatever was reset or restored, in eager code."""
        states = itertools.chain(*self._counts)
        return sum(Counts(*state.read()[0].tolist()).steps for state in states)

    def checked_batch(self, xp: Arrays, step_type: Array, layout: Layout) -> Batch:
        """Raises unless every slot can take rows with step types of this shape."""
        batch = Batch(xp, step_type, layout, self.open_episodes.batch_size)
        is_block_as_step = layout is Layout.STEP and len(batch.shape) > 1
        for slot in self.slots:
            if is_block_as_step and slot.spec.signal.keeps_order:
                raise ValueError(
                    f"{slot.name} got a step_type of shape {batch.shape}, but one step has the "
                    "shape [B] or []. Pass [T, B] or [B, T] steps to update_rollout."
                )
        if self.open_episodes.tracks:
            self.open_episodes.check_batch_size(batch.width)
        for slot in self.slots:
            slot.spec.check_width(batch.width)
        return batch

    def fitted_specs(self, xp: Arrays, trajectory: Any, batch: Batch) -> dict[Slot, Spec]:
        """The specs that must change for this trajectory. Raises if one cannot take it."""
        specs = {}
        for slot in self.slots:
            if (name := slot.spec.learns_from) is not None:
                spec = slot.spec.fitted(flat_field(xp, trajectory, name, batch))
                specs.update({} if spec is slot.spec else {slot: spec})
        return specs

    def stepper(self, path_now: Callable[[], Path], batch: Batch) -> Callable[[Any], None]:
        """`Intake.stepper`, for after a step has been applied, when every spec has its shape."""
        step = self.intake.stepper(path_now, batch)

        def checked_step(rows: Any) -> None:
            self.fitted_specs(HOST, rows, batch)
            step(rows)

        return checked_step if any(slot.spec.learns_from for slot in self.slots) else step

    def has_room_for(self, batch: Batch) -> bool:
        return not self.open_episodes.tracks or self.open_episodes.is_fixed_at(batch.width)

    def make_room(self, specs: Mapping[Slot, Spec], batch: Batch) -> None:
        for slot, spec in specs.items():
            slot.adopt(spec)
        if self.open_episodes.tracks:
            self.open_episodes.fix_batch_size(batch.width)

    def plan(self, replica: int, xp: Arrays) -> Plan:
        own = [slot for slot in self.slots if not isinstance(slot.store, Column)]
        sinks = [Sink(slot.spec.signal, slot.spec.keep, slot.states[replica]) for slot in own]
        sinks += [Sink(table.signal, table.keep, table.states[replica]) for table in self._tables]
        counts = self.audit.on_host if xp is HOST else self.audit.in_graphs
        carried = self.open_episodes.tracks, self.open_episodes.states[replica]
        return Plan(
            self.intake.sources, *carried, sinks, counts[replica], self.rule, self.refuses_paid
        )

    def contents(self, xp: Arrays, slots: Sequence[Slot]) -> list[list[Parts]]:
        """For each local replica, the content of each slot."""
        parts = self._read(slots)
        return [
            [slot.store.content(xp, parts[slot.states[replica]]) for slot in slots]
            for replica in range(len(self.replicas.ids))
        ]

    def stacked(self, xp: Arrays, slots: Sequence[Slot]) -> list[list[Array]]:
        """The content of each slot, from every replica along a new first axis; one exchange."""
        local = self.contents(xp, slots)
        parts = iter(self.replicas.stack(xp, [[*itertools.chain(*each)] for each in local]))
        return [list(itertools.islice(parts, len(content))) for content in local[0]]

    def values(self, xp: Arrays, slots: Sequence[Slot]) -> list[Value]:
        """The values over all replicas."""
        for slot in slots if xp is not HOST else ():
            slot.adopt(slot.spec.fitted(None))
        if xp is HOST and self.replicas.count == 1:
            parts = self._read(slots)
            return [self.value(slot, parts[slot.states[0]]) for slot in slots]
        with np.errstate(all="ignore"):
            stacked = zip(slots, self.stacked(xp, slots), strict=True)
            return [self._value(xp, slot, slot.store.merge(xp, *each)) for slot, each in stacked]

    def value(self, slot: Slot, parts: Parts) -> Value:
        """That of the only replica, whose state has these parts on the host."""
        if isinstance(slot.store, Count):  # Read at every step, and with no floats to warn of.
            return self._value(HOST, slot, slot.store.view(parts))
        with np.errstate(all="ignore"):
            return self._value(HOST, slot, slot.store.view(parts, self.was_loaded))

    def check(self) -> int:
        """Raises or warns of what the rows so far have shown. Returns the episodes among them."""
        for on_host, in_graphs in self._counts:
            counts = on_host.arrays[0]
            counts = (counts + in_graphs.read()[0] if self.has_graph_counts else counts).tolist()
            if counts[1:] != self._checked:  # Steps alone show nothing.
                width = self.open_episodes.batch_size or 0
                self.audit.check(Counts(*counts), width, self.intake.readers)
                self._checked = counts[1:]
        return counts[1]

    def _read(self, slots: Sequence[Slot]) -> dict[State, Parts]:
        if not self.is_exposed:
            return {state: state.arrays for slot in slots for state in slot.states}
        distinct = list({state: None for slot in slots for state in slot.states})
        return dict(zip(distinct, read(distinct), strict=True))

    def _value(self, xp: Arrays, slot: Slot, view: Any) -> Value:
        if xp is HOST and (doubt := slot.spec.doubt(view)):
            self.audit.say(slot, "%s %s", slot.name, doubt)
        return slot.spec.value(xp, view)
