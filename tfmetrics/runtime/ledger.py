"""All the state of one engine, and what some rows would do to it."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfmetrics.core.accumulators import Edit
from tfmetrics.core.arrays import HOST, Array, Arrays
from tfmetrics.core.episodes import Episodes
from tfmetrics.core.rows import Batch, Layout, Rows, check_step_types
from tfmetrics.core.spec import Value
from tfmetrics.runtime import tf_private, tracing
from tfmetrics.runtime.audit import Audit
from tfmetrics.runtime.distribute import Replicas
from tfmetrics.runtime.intake import Intake, batch_of
from tfmetrics.runtime.open_episodes import OpenEpisodes
from tfmetrics.runtime.slot import Slot
from tfmetrics.runtime.state import State


class Changes(NamedTuple):
    """Edits of states, and the slots whose values they change."""

    edits: Sequence[tuple[State, Edit]] = ()
    slots: Sequence[Slot] = ()

    def repeatable(self) -> "Changes":
        return Changes([(state, state.repeatable(edit)) for state, edit in self.edits], self.slots)

    def apply(self) -> None:
        for state, edit in self.edits:
            state.apply(edit)
        for slot in self.slots:
            slot.forget_value()


class Ledger:
    """Slots, the episodes in progress that they share, and their audit. It takes no lock.

    Attributes:
        is_exposed: whether the state is in variables, where it can change unseen.
    """

    def __init__(
        self, slots: Sequence[Slot], replicas: Replicas, batch_size: int | None, whole_games: bool
    ) -> None:
        self.replicas, self.whole_games = replicas, whole_games
        signals = [slot.spec.signal for slot in slots]
        tracks = [track for signal in signals for track in signal.tracks]
        self.open_episodes = OpenEpisodes(tracks, batch_size, replicas)
        self.follows_episodes = bool(tracks)
        self._sources = list(dict.fromkeys(s for signal in signals for s in signal.sources()))
        self.intake = Intake(source.key for source in self._sources)
        self._audit = Audit({s.name: s.spec for s in slots}, len(replicas.ids))
        self.is_exposed = False
        self.hold(slots)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "is_exposed": False, "_traces": {}}

    def hold(self, slots: Sequence[Slot]) -> None:
        """Changes the slots to others, whose tracks it carries already."""
        self.slots = list(slots)
        self._traces: dict[Any, Callable[..., object]] = {}
        if self.is_exposed:
            self.expose()

    def expose(self) -> None:
        """Moves into variables whatever is not there yet."""
        for slot in self.slots:
            slot.expose()
        if self.follows_episodes and not self.is_exposed:
            self.replicas.each(lambda replica: self._audit.states[replica].expose())
        self.open_episodes.expose()
        self.is_exposed = True

    def variables(self, slot: Slot) -> list[tf.Variable]:
        """The slot's own and then the shared ones."""
        states = [*slot.states, *self.open_episodes.states, *self._audit.states]
        return [variable for state in states for variable in state.variables]

    def rows_of(self, xp: Arrays, trajectory: Any, layout: Layout) -> tuple[Batch, Rows]:
        """Reads and checks a caller's trajectory."""
        batch = batch_of(xp, trajectory, layout, self.open_episodes.batch_size)
        if layout is Layout.STEP and len(batch.shape) > 1:
            for slot in self.slots:
                if slot.spec.signal.keeps_order:
                    raise ValueError(
                        f"{slot.name} got a step_type of shape {batch.shape} as one step, which "
                        "has the shape [B] or []. Pass a [T, B] or [B, T] block to update_rollout."
                    )
        if self.follows_episodes:
            self.open_episodes.check_batch_size(batch.width)
        rows = self.intake.rows(xp, trajectory, batch)
        if xp is HOST:
            check_step_types(rows)
        return batch, rows

    def changes(
        self, xp: Arrays, rows: Rows, replica: int = 0, hand_on: Callable[[], None] | None = None
    ) -> Changes:
        """What the rows do to a replica's state. `hand_on` is the last that can refuse them."""
        # All that can fail comes first, so that a refused trajectory fixes no size or dtype.
        specs = [slot.spec.fitted(rows) for slot in self.slots]
        values = {source: source.read(xp, rows) for source in self._sources}
        if hand_on is not None:
            hand_on()
        for slot, spec in zip(self.slots, specs, strict=True):
            if spec is not slot.spec:
                slot.adopt(spec)
        if xp is HOST and not len(rows.fields["step_type"]):
            return Changes()
        carried = self.open_episodes
        if self.follows_episodes:
            carried.fix_batch_size(rows.width)
            if self.is_exposed:
                carried.expose()

        with np.errstate(all="ignore"):
            totals, audit = carried.states[replica], self._audit.states[replica]
            episodes = Episodes(xp, rows, values, carried.tracks, totals, self.whole_games)
            edits = [(totals, Edit(*part)) for part in enumerate(episodes.still_open)]
            if self.follows_episodes:
                edits += [(audit, edit) for edit in self._audit.edits(episodes, audit)]
            changed = []
            for slot in self.slots:
                if (offer := slot.spec.signal.offer(episodes)) is not None:
                    state = slot.states[replica]
                    edits += [(state, edit) for edit in slot.spec.keep.add(xp, state, offer)]
                    changed.append(slot)
        return Changes(edits, changed)

    def apply_in_graph(self, rows: Rows) -> None:
        """Applies a host step to variables in one call, where an op for each would take thrice."""
        arrays = tf.nest.flatten(list(rows.fields.values()))
        kind = tuple((array.shape, array.dtype) for array in arrays)

        def update(*leaves: tf.Tensor) -> None:
            nests = tf.nest.pack_sequence_as(list(rows.fields.values()), leaves)
            fields = dict(zip(rows.fields, nests, strict=True))
            self.changes(tracing.arrays(), rows._replace(fields=fields)).apply()

        if kind not in self._traces:
            specs = [tf.TensorSpec(*each) for each in kind]
            concrete = tf.function(update, autograph=False).get_concrete_function(*specs)
            self._traces[kind] = tf_private.shared_call(concrete)
        # A tensor may share an array's memory, and the stage's is used again.
        self._traces[kind]([array.copy() for array in arrays])

    def stacked(self, xp: Arrays, slots: Sequence[Slot]) -> list[list[Array]]:
        """The parts of each slot, from every replica along a new first axis; one exchange."""
        replicas = range(len(self.replicas.ids))
        local = [[part for slot in slots for part in slot.states[index]] for index in replicas]
        parts = iter(self.replicas.stack(xp, local))
        return [list(itertools.islice(parts, len(slot.states[0]))) for slot in slots]

    def values(self, xp: Arrays, slots: Sequence[Slot]) -> list[Value]:
        """The values over all replicas."""
        if xp is not HOST:
            for slot in slots:
                slot.adopt(slot.spec.fitted(None))
        values = {slot: slot.value for slot in slots if slot.value is not None}
        if stale := [slot for slot in slots if slot not in values]:
            with np.errstate(all="ignore"):
                for slot, stacked in zip(stale, self.stacked(xp, stale), strict=True):
                    values[slot] = self._value(xp, slot, stacked)
        return [values[slot] for slot in slots]

    def warn(self) -> None:
        """Gives the audit's warnings, in eager code."""
        if self.follows_episodes and self.open_episodes.batch_size:
            self._audit.check(self.open_episodes.batch_size, self.intake.readers, self.whole_games)

    def _value(self, xp: Arrays, slot: Slot, stacked: Sequence[Array]) -> Value:
        view = slot.spec.keep.merge(xp, *stacked)
        value = slot.spec.value(xp, view)
        if xp is HOST and (doubt := slot.spec.doubt(view)):
            self._audit.say(slot, "%s %s", slot.name, doubt)
        if not (self.is_exposed or self.replicas.span_workers):  # Else it can change unseen.
            slot.value = value
        return value
