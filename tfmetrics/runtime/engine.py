"""Deciding when and where an update or a read runs, for one metric or for a whole set."""

import contextlib
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import tensorflow as tf

from tfmetrics.core.arrays import HOST
from tfmetrics.core.rows import Layout
from tfmetrics.core.spec import Value
from tfmetrics.runtime import fork, tracing
from tfmetrics.runtime.distribute import Replicas, replica_context
from tfmetrics.runtime.fields import after
from tfmetrics.runtime.ledger import Changes, Ledger
from tfmetrics.runtime.slot import Slot
from tfmetrics.runtime.staging import Stage

Follower = Callable[[Any, Layout], object]

_unconverted = tf.autograph.experimental.do_not_convert


class Engine:
    """Updates, reads and resets some slots, and hands every trajectory on to its `followers`.

    Eager code runs on NumPy, and its steps are staged until something looks at the state. That
    holds only while every look passes through here. So once a caller's graph, or the caller, needs
    the state, it moves into variables for good, and each step is applied at once. No read lags.

    Attributes:
        ledger: the state. Look at it only while the engine is `settled`.
        has_traced_update: whether a caller's graph holds the update as it now is.
        recorder: a token of the recorder that has fed it last, since any restore.
        restores: grows with each restore.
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
        self.ledger, self.replicas = Ledger(slots, replicas, batch_size, whole_games), replicas
        self._followers = followers
        self._begin()
        if tracing.in_v1_graph() and self.ledger.follows_episodes:
            # Nothing can be learnt there, nor be made later.
            self.ledger.open_episodes.fix_batch_size(batch_size or 1)
        if tracing.in_v1_graph() or any(slot.states[0].variables for slot in slots):
            self.expose()

    def _begin(self) -> None:
        """Sets all that a copy does not take over."""
        self.has_traced_update = self._is_inherited = self._is_following = False
        self.recorder: object = None
        self.restores = 0
        self.watchers: weakref.WeakSet[Any] = weakref.WeakSet()
        self._lock = threading.RLock()
        self._stage: Stage | None = None
        self._unapplied: Changes | None = None
        self._late_error: ValueError | None = None
        fork.watchers.add(self)

    def __getstate__(self) -> dict[str, Any]:
        with self.settled():
            return {name: vars(self)[name] for name in ("ledger", "replicas", "_followers")}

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
            stage.stop += 1
            if self.ledger.is_exposed:
                self._flush()
                self._raise_late_error()
            elif stage.stop == stage.capacity:
                self._flush()
                self.complain()
            return True

    @_unconverted
    def read(self, slots: Sequence[Slot]) -> list[Value]:
        """The values over all replicas: NumPy arrays in eager code, and else tensors."""
        if context := self.replicas.own_context():
            return context.merge_call(lambda _: self.read(slots))
        with self._lock:
            return self._read(slots)

    @_unconverted
    def results(self, slots: Sequence[Slot]) -> list[Any]:
        """The results that `read` gives, as tensors."""
        if context := self.replicas.own_context():
            return context.merge_call(lambda _: self.results(slots))
        with self._lock:
            results = []
            for slot, value in zip(slots, self._read(slots), strict=True):
                result = tracing.as_tensors(value.result) if slot.tensor is None else slot.tensor
                if slot.value is value and isinstance(result, tf.Tensor):
                    slot.tensor = result
                results.append(result)
            return results

    @_unconverted
    def reset(self, slots: Sequence[Slot]) -> tf.Operation | None:
        """Empties the slots: on the calling replica, or else on all local ones."""
        replica = self.replicas.calling()
        chosen = slice(None) if replica is None else slice(replica, replica + 1)
        self.tell_watchers()
        with self.settled():
            states = [(slot, state) for slot in slots for state in slot.states[chosen]]
            edits = [(state, edit) for slot, state in states for edit in slot.spec.keep.clear()]
            return tracing.in_order(lambda: self._commit(Changes(edits, slots)))

    def begin_restore(self) -> None:
        self.tell_watchers()
        self.recorder, self.restores = None, self.restores + 1

    def tell_watchers(self) -> None:
        for watcher in list(self.watchers):
            watcher.flush()

    @contextlib.contextmanager
    def settled(self) -> Iterator[Ledger]:
        """Inside, the state holds every step so far and no other thread changes it."""
        with self._lock:
            self._settle()
            yield self.ledger

    def expose(self) -> None:
        """Moves the state into variables, because it is about to be seen from outside."""
        with self._lock, tf.init_scope():
            self._flush()
            self.ledger.expose()

    def complain(self) -> None:
        """Raises or warns of what the steps so far have shown. The engine must be settled."""
        if self._is_following:
            raise ValueError(
                "A metric's call() reads a member of its own set, whose value would depend on "
                "how the steps are cut into rollouts. Read the member in result() instead."
            )
        self._raise_late_error()
        if tf.executing_eagerly():
            self.ledger.warn()

    def _read(self, slots: Sequence[Slot]) -> list[Value]:
        known = [s.value for s in slots if s.value is not None and s.spec.signal.waits_for_ends]
        is_calm = not (self._unapplied or self._late_error or self._is_following)
        stage = self._stage if len(known) == len(slots) and is_calm else None
        if stage is not None and stage.holds_only_middles() and tf.executing_eagerly():
            return known  # These steps can stay staged, which makes a read at each one cheap.
        self._settle()
        self.complain()
        return self.ledger.values(tracing.arrays(), slots)

    def _settle(self) -> None:
        if tf.executing_eagerly():
            self._flush()
        else:
            self.expose()

    @_unconverted
    def _observe_now(self, trajectory: Any, layout: Layout, may_stage: bool) -> Any:
        if self._is_inherited:
            fork.refuse_update()
        replica = self.replicas.calling() or 0
        has_siblings = len(self.replicas.ids) > 1 and self.replicas.own_context()
        hand_on = self._hand_on_unlocked if has_siblings else self._hand_on

        def update() -> None:
            xp, ledger = tracing.arrays(), self.ledger
            batch, rows = ledger.rows_of(xp, trajectory, layout)
            self._commit(ledger.changes(xp, rows, replica, lambda: hand_on(trajectory, layout)))
            if may_stage:  # Steps like one that has passed can only fail by their data.
                self._stage = Stage(ledger.intake, trajectory, batch, rows)

        with self.settled():
            operation = tracing.in_order(update)
            self.has_traced_update |= not tf.executing_eagerly()
        return trajectory if operation is None else after(operation, trajectory)

    def _commit(self, changes: Changes) -> None:
        if tf.executing_eagerly():
            self._unapplied = changes.repeatable()
            self._flush()
        else:
            changes.apply()

    def _flush(self) -> None:
        """Applies the staged steps, whatever line Ctrl-C, a signal handler or a finalizer hits.

        Until `_unapplied` is set nothing has changed. From then on, any call can finish the job.
        """
        stage = self._stage
        if self._unapplied is None and stage is not None and stage.start < stage.stop:
            rows, error = stage.rows()
            self._late_error = self._late_error or error
            if rows is not None and rows.is_step and self.ledger.is_exposed:
                is_ours, stage.start = stage.start < stage.stop, stage.stop
                return self.ledger.apply_in_graph(rows) if is_ours else None
            changes = Changes() if rows is None else self.ledger.changes(HOST, rows).repeatable()
            self._unapplied = changes if stage.start < stage.stop else None
        if (unapplied := self._unapplied) is not None:
            unapplied.apply()
            if stage is not None:
                stage.start = stage.stop
            self._unapplied = None

    def _hand_on(self, trajectory: Any, layout: Layout) -> None:
        self._is_following = bool(self._followers)
        try:
            for follower in self._followers:
                follower(trajectory, layout)
        finally:
            self._is_following = False

    def _hand_on_unlocked(self, trajectory: Any, layout: Layout) -> None:
        """A follower may wait for the other replicas, whose threads need the lock to get there."""
        self._lock.release()
        try:
            for follower in self._followers:
                follower(trajectory, layout)
        finally:
            self._lock.acquire()

    def _raise_late_error(self) -> None:
        error, self._late_error = self._late_error, None
        if error is not None:
            raise error
