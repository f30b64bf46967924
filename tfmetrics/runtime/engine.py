"""Deciding when and where an update or a read runs, for one metric or for a whole set."""

import contextlib
import itertools
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfmetrics.core.accumulators import Edit
from tfmetrics.core.arrays import HOST, Array, Arrays
from tfmetrics.core.episodes import Episodes
from tfmetrics.core.rows import Layout, Rows, check_step_types
from tfmetrics.core.spec import Value
from tfmetrics.runtime import fork, tracing
from tfmetrics.runtime.audit import Audit
from tfmetrics.runtime.distribute import Replicas, replica_context
from tfmetrics.runtime.fields import after
from tfmetrics.runtime.intake import Intake, batch_of
from tfmetrics.runtime.open_episodes import OpenEpisodes
from tfmetrics.runtime.slot import Slot
from tfmetrics.runtime.staging import Stage
from tfmetrics.runtime.state import State

Follower = Callable[[Any, Layout], object]
_Changes = list[tuple[State, Edit]]

_unconverted = tf.autograph.experimental.do_not_convert


class Engine:
    """Updates, reads and resets some slots, and hands every trajectory on to its `followers`.

    Eager code runs on NumPy, and its steps are staged until something looks at the state. That
    holds only while every look passes through here. So once a caller's graph, or the caller, needs
    the state, it moves into variables for good, and each step is applied at once. No read lags.

    Attributes:
        is_exposed: whether the state has moved.
        has_traced_update: whether a caller's graph holds the update as it now is.
        recorder: a token of the recorder that fed it last.
        watchers: objects to `flush()` before a save, a restore or a reset.
    """

    def __init__(
        self,
        slots: Sequence[Slot],
        replicas: Replicas,
        batch_size: int | None = None,
        followers: Sequence[Follower] = (),
        whole_games: bool = False,
    ) -> None:
        self.slots, self.replicas, self.whole_games = list(slots), replicas, whole_games
        signals = [slot.spec.signal for slot in slots]
        tracks = [track for signal in signals for track in signal.tracks()]
        self.open_episodes = OpenEpisodes(tracks, batch_size, replicas)
        self.follows_episodes = bool(tracks)
        self._sources = list(dict.fromkeys(s for signal in signals for s in signal.sources()))
        self._intake = Intake(source.key for source in self._sources)
        self._audit = Audit({slot.name: slot.spec for slot in slots}, len(replicas.ids), whole_games)
        self._followers = followers
        self._begin()
        if tracing.in_v1_graph() and tracks:  # Nothing can be learnt there, nor be made later.
            self.open_episodes.fix_batch_size(batch_size or 1)
        if tracing.in_v1_graph() or any(slot.states[0].variables for slot in slots):
            self.expose()

    def _begin(self) -> None:
        """Sets all that a copy does not take over."""
        self.is_exposed = self.has_traced_update = self._is_inherited = self._is_following = False
        self.recorder: object = None
        self.watchers: weakref.WeakSet[Any] = weakref.WeakSet()
        self._lock = threading.RLock()
        self._stage: Stage | None = None
        self._unapplied: _Changes | None = None
        self._late_error: ValueError | None = None
        fork.watchers.add(self)

    def __getstate__(self) -> dict[str, Any]:
        with self.settled():
            unpicklable = ("recorder", "watchers", "_lock", "_stage")
            return {name: value for name, value in vars(self).items() if name not in unpicklable}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes)
        self._begin()

    def after_fork(self) -> None:
        self._lock, self._is_inherited = threading.RLock(), True

    def observe(self, trajectory: Any, layout: Layout) -> Any:
        """Returns `trajectory`, in a v1 graph as tensors that run the update."""
        may_stage = layout is Layout.STEP and tf.executing_eagerly() and replica_context() is None
        if may_stage and self.add_to_stage(trajectory):
            return trajectory
        return self._observe_now(trajectory, layout, may_stage)

    @_unconverted
    def read(self, slots: Sequence[Slot]) -> list[Value]:
        """The values over all replicas: NumPy arrays in eager code, and else tensors."""
        if context := self.replicas.own_context():
            return context.merge_call(lambda _: self.read(slots))
        with self.settled():
            self.complain()
            xp = tracing.arrays()
            stale = [slot for slot in slots if slot.value is None]
            if xp is not HOST:
                for slot in slots:
                    slot.adopt(slot.spec.fitted(None))
            states = zip(stale, self.stacked(xp, stale), strict=True)
            with np.errstate(all="ignore"):
                fresh = {slot: self._value(xp, slot, stacked) for slot, stacked in states}
            return [fresh.get(slot) or slot.value for slot in slots]  # type: ignore[misc]

    @_unconverted
    def results(self, slots: Sequence[Slot]) -> list[Any]:
        """The results that `read` gives, as tensors."""
        if context := self.replicas.own_context():
            return context.merge_call(lambda _: self.results(slots))
        with self._lock:
            results = []
            for slot, value in zip(slots, self.read(slots), strict=True):
                result = tracing.as_tensors(value.result) if slot.tensor is None else slot.tensor
                if slot.value is value and isinstance(result, tf.Tensor):
                    slot.tensor = result
                results.append(result)
            return results

    def stacked(self, xp: Arrays, slots: Sequence[Slot]) -> list[list[Array]]:
        """The parts of each slot, from every replica along a new first axis; one exchange."""
        replicas = range(len(self.replicas.ids))
        local = [[part for slot in slots for part in slot.states[index]] for index in replicas]
        parts = iter(self.replicas.stack(xp, local))
        return [list(itertools.islice(parts, len(slot.states[0]))) for slot in slots]

    @_unconverted
    def reset(self, slots: Sequence[Slot]) -> tf.Operation | None:
        """Empties the slots: on the calling replica, or else on all local ones."""
        replica = self.replicas.calling()
        chosen = slice(None) if replica is None else slice(replica, replica + 1)
        self.tell_watchers()
        with self.settled():
            states = [(slot, state) for slot in slots for state in slot.states[chosen]]
            changes = [(state, edit) for slot, state in states for edit in slot.spec.keep.clear()]
            return tracing.in_order(lambda: self._commit(changes, slots))

    def tell_watchers(self) -> None:
        for watcher in list(self.watchers):
            watcher.flush()

    @contextlib.contextmanager
    def settled(self) -> Iterator[None]:
        """Inside, the state holds every step so far and no other thread changes it."""
        with self._lock:
            if tf.executing_eagerly():
                self._flush()
            else:
                self.expose()
            yield

    def expose(self) -> None:
        """Moves the state into variables, because it is about to be seen from outside."""
        with self._lock, tf.init_scope():
            if not self.is_exposed:
                self._flush()
                for slot in self.slots:
                    slot.expose()
                    slot.value = slot.tensor = None
                if self.follows_episodes:
                    self.replicas.each(lambda replica: self._audit.states[replica].expose())
                self.is_exposed = True
            self.open_episodes.expose()

    def variables(self, slot: Slot) -> list[tf.Variable]:
        """Exposes the state, and gives the slot's own variables and then the shared ones."""
        self.expose()
        states = [*slot.states, *self.open_episodes.states, *self._audit.states]
        return [variable for state in states for variable in state.variables]

    def add(self, slot: Slot) -> None:
        """Takes in a slot whose tracks it carries already."""
        with self.settled():
            if self.is_exposed:
                slot.expose()
            self.slots = [*self.slots, slot]

    def remove(self, slot: Slot) -> None:
        with self.settled():
            self.slots = [other for other in self.slots if other is not slot]

    def add_to_stage(self, step: Any) -> bool:
        """Takes an eager step from outside any replica if it is like the last, and says so."""
        with self._lock:
            stage = self._stage
            if stage is None or self._unapplied is not None or self._is_inherited:
                return False
            if not stage.copy_in(step):
                return False
            if self._followers:
                self._hand_on(step, Layout.STEP)
            stage.length += 1
            if stage.length == stage.capacity or self.is_exposed:
                self._flush()
                self._raise_late_error()
            return True

    @_unconverted
    def _observe_now(self, trajectory: Any, layout: Layout, may_stage: bool) -> Any:
        if self._is_inherited:
            fork.refuse_update()
        replica = self.replicas.calling() or 0

        def update() -> None:
            xp = tracing.arrays()
            batch = batch_of(xp, trajectory, layout, self.open_episodes.batch_size)
            ordered = [slot.name for slot in self.slots if slot.spec.signal.keeps_order]
            if ordered and layout is Layout.STEP and len(batch.shape) > 1:
                raise ValueError(
                    f"{ordered[0]} got a step_type of shape {batch.shape} as one step, which has "
                    "the shape [B] or []. Pass a [T, B] or [B, T] block to update_rollout."
                )
            if self.follows_episodes:
                self.open_episodes.check_batch_size(batch.width)
            rows = self._intake.rows(xp, trajectory, batch)
            if xp is HOST:
                check_step_types(rows)
            self._update(xp, rows, replica, lambda: self._hand_on(trajectory, layout))
            if may_stage:  # Steps like one that has passed can only fail by their data.
                self._stage = Stage(self._intake, trajectory, batch, rows)

        with self.settled():
            operation = tracing.in_order(update)
            self.has_traced_update |= not tf.executing_eagerly()
        return trajectory if operation is None else after(operation, trajectory)

    def _update(self, xp: Arrays, rows: Rows, replica: int, hand_on: Callable[[], None]) -> None:
        # All that can fail comes first, so that a refused trajectory fixes no size or dtype.
        specs = [slot.spec.fitted(rows) for slot in self.slots]
        values = {source: source.read(xp, rows) for source in self._sources}
        hand_on()
        for slot, spec in zip(self.slots, specs, strict=True):
            if spec is not slot.spec:
                slot.adopt(spec)
        if xp is HOST and not len(rows.fields["step_type"]):
            return self._commit([], ())
        carried = self.open_episodes
        if self.follows_episodes:
            carried.fix_batch_size(rows.width)
            if self.is_exposed:
                carried.expose()

        with np.errstate(all="ignore"):
            totals, audit = carried.states[replica], self._audit.states[replica]
            episodes = Episodes(xp, rows, values, carried.tracks, totals, self.whole_games)
            changes = [(totals, Edit(*part)) for part in enumerate(episodes.still_open)]
            if self.follows_episodes:
                changes += [(audit, edit) for edit in self._audit.edits(episodes, audit)]
            changed = []
            for slot in self.slots:
                if (offer := slot.spec.signal.offer(episodes)) is not None:
                    state = slot.states[replica]
                    changes += [(state, edit) for edit in slot.spec.keep.add(xp, state, offer)]
                    changed.append(slot)
        return self._commit(changes, changed)

    def _commit(self, changes: _Changes, slots: Sequence[Slot]) -> None:
        """Applies the changes, and empties the stage, which they include."""
        if not tf.executing_eagerly():
            for state, edit in changes:
                state.apply(edit)
            return
        for slot in slots:
            slot.value = slot.tensor = None
        # Ctrl-C before this line has changed nothing. After it, the next call finishes the job.
        self._unapplied = [(state, state.repeatable(edit)) for state, edit in changes]
        self._flush()

    def _flush(self) -> None:
        stage = self._stage
        if self._unapplied is not None:
            for state, edit in self._unapplied:
                state.apply(edit)
            if stage is not None:
                stage.length = 0
            self._unapplied = None
        elif stage is not None and stage.length:
            rows, error = stage.rows()
            self._late_error = self._late_error or error
            if rows is None:
                stage.length = 0
            else:
                self._update(HOST, rows, 0, lambda: None)

    def _hand_on(self, trajectory: Any, layout: Layout) -> None:
        self._is_following = True
        try:
            for follower in self._followers:
                follower(trajectory, layout)
        finally:
            self._is_following = False

    def complain(self) -> None:
        """Raises or warns of what the steps so far have shown. The engine must be settled."""
        if self._is_following:
            raise ValueError(
                "A metric's call() reads a member of its own set, whose value would depend on "
                "how the steps are cut into rollouts. Read the member in result() instead."
            )
        self._raise_late_error()
        if self.follows_episodes and self.open_episodes.batch_size and tf.executing_eagerly():
            self._audit.check(self.open_episodes.batch_size, self._intake.readers)

    def _raise_late_error(self) -> None:
        error, self._late_error = self._late_error, None
        if error is not None:
            raise error

    def _value(self, xp: Arrays, slot: Slot, stacked: Sequence[Array]) -> Value:
        view = slot.spec.keep.merge(xp, *stacked)
        value = slot.spec.value(xp, view)
        if xp is HOST and (doubt := slot.spec.doubt(view)):
            self._audit.say(slot, "%s %s", slot.name, doubt)
        if not (self.is_exposed or self.replicas.span_workers):  # Else it can change unseen.
            slot.value = value
        return value
