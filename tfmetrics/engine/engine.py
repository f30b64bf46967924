"""Updates, reads and resets of one metric or of a whole set, each done when it is called."""

import contextlib
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import tensorflow as tf

from tfmetrics.core.arrays import HOST, Arrays
from tfmetrics.core.fields import step_type_of
from tfmetrics.core.rows import Batch, Layout, Rows
from tfmetrics.core.spec import Value
from tfmetrics.engine.audit import check_rows
from tfmetrics.engine.host import HostPath
from tfmetrics.engine.intake import Path
from tfmetrics.engine.ledger import Ledger
from tfmetrics.engine.mirror import MirroredPath
from tfmetrics.engine.slot import Slot
from tfmetrics.engine.state import write
from tfmetrics.runtime import fork, tracing
from tfmetrics.runtime.distribute import Replicas

Follower = Callable[[Any, Layout], object]

_unconverted = tf.autograph.experimental.do_not_convert
_STEP = Layout.STEP
_NO_STEP: tuple[Any, Any] = object(), None
_NO_RESULT = -1, None


class Engine:
    """Runs some slots, and passes every trajectory that they accept to its `followers`.

    The state is in host memory, until a caller's graph or the caller needs it. Then it moves into
    variables for good.

    Attributes:
        has_traced_update: whether a caller's graph holds the update as it now is.
        recorder: a token of the recorder that has fed it last, since any restore.
        restores: grows with each restore.
        watchers: objects to `flush()` before a save, a restore or a reset.
    """

    def __init__(
        self, slots: Sequence[Slot], replicas: Replicas, followers: Sequence[Follower] = ()
    ) -> None:
        self._ledger, self.replicas, self._followers = Ledger(slots, replicas), replicas, followers
        self._begin()
        for slot in slots:
            slot.engine = self
        if tracing.in_v1_graph() or any(slot.states[0].variables for slot in slots):
            self.expose(with_totals=tracing.in_v1_graph())

    def _begin(self) -> None:
        """Sets all that a copy does not take over."""
        self.has_traced_update = self._is_inherited = False
        self.recorder: object = None
        self.restores = 0
        self.watchers: weakref.WeakSet[Any] = weakref.WeakSet()
        self._lock = threading.RLock()
        self._forbidden_readers: set[int] = set()
        self._forget()
        fork.watchers.add(self)

    def _forget(self) -> None:
        """Drops all that was worked out from the ledger as it was."""
        self._paths: dict[int, Path] = {}
        # What takes steps like a thread's last. Replicas have threads of their own, and get none.
        self._last_step = threading.local()
        self._results: dict[Slot, tuple[int, tf.Tensor]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {name: vars(self)[name] for name in ("_ledger", "replicas", "_followers")}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes)
        self._begin()

    def after_fork(self) -> None:
        self._lock, self._is_inherited = threading.RLock(), True
        self._forget()

    @property
    def slots(self) -> list[Slot]:
        return list(self._ledger.slots)

    def observe(self, trajectory: Any, layout: Layout = _STEP) -> Any:
        """Applies all the rows, or raises and applies none.

        Returns `trajectory`, in a v1 graph as tensors that run the update.
        """
        if layout is _STEP and tf.executing_eagerly():
            with self._lock:
                shape, step = getattr(self._last_step, "shape_and_stepper", _NO_STEP)
                if shape == getattr(getattr(trajectory, "step_type", None), "shape", None):
                    step(trajectory)
                    return trajectory
        if self._is_inherited:
            fork.refuse_update()
        if not tf.executing_eagerly():
            return self._update_in_graph(trajectory, layout)
        with self._turn():
            self._update_on_host(trajectory, layout)
        return trajectory

    @_unconverted
    def read(self, slots: Sequence[Slot]) -> list[Value]:
        """The values over all replicas: NumPy arrays in eager code, and else tensors."""
        if context := self.replicas.own_context():
            return context.merge_call(lambda _: self.read(slots))
        with self.reading() as ledger:
            return ledger.values(tracing.arrays(), slots)

    def results(self, slots: Sequence[Slot]) -> list[Any]:
        """The results that `read` gives, as tensors."""
        if self._ledger.is_exposed or self.replicas.strategy or not tf.executing_eagerly():
            return self._read_as_tensors(slots)
        with self._lock:
            episodes, results = self.check(), []
            for slot in slots:
                # Most results stay as they are until an episode ends, and tensors are slow to make.
                as_of, result = self._results.get(slot, _NO_RESULT)
                if as_of != episodes:
                    value = self._ledger.value(slot, slot.states[0].arrays)
                    result = tracing.as_tensors(slot.spec.result(value))
                    if slot in self._ledger.waiting and isinstance(result, tf.Tensor):
                        self._results[slot] = episodes, result
                results.append(result)
            return results

    @_unconverted
    def reset(self, slots: Sequence[Slot], is_all: bool = False) -> tf.Operation | None:
        """Empties the slots: on the calling replica, or else on all local ones.

        If they are all that it has, or the caller sees to the rest, that also undoes any fault.
        """
        replica = self.replicas.calling()
        chosen = slice(None) if replica is None else slice(replica, replica + 1)
        self.tell_watchers()
        for slot in slots if tf.executing_eagerly() else ():
            slot.resets += 1
        with self.changing() as ledger:
            forgives = is_all or ledger.is_all(slots)

            def clear() -> None:
                xp = tracing.arrays()
                states = [(slot.store, state) for slot in slots for state in slot.states[chosen]]
                changes = [(s, edit) for store, s in states for edit in store.clear(xp, s.read())]
                write([*changes, *(ledger.audit.pardon(chosen) if forgives else ())])

            return tracing.in_order(clear)

    def check(self) -> int:
        """Raises or warns of what the rows so far have shown. Returns the episodes among them."""
        if self._forbidden_readers:
            self._check_reader()
        return self._ledger.check()

    def all_have_finished(self) -> bool | None:
        """Whether every environment has finished an episode, since `watch_finishers` or a restore.

        None says that a graph was traced too early to tell. Every worker must make this call.
        """
        with self.holding() as ledger:
            assert ledger.finishers is not None
            return ledger.finishers.are_all(ledger.open_episodes.batch_size)

    def tell_watchers(self) -> None:
        for watcher in list(self.watchers):
            watcher.flush()

    def expose(self, with_totals: bool = False) -> None:
        """Moves the state into variables, because it is about to be seen from outside.

        The totals of the episodes in progress can stay on the host while graphs only read.
        """
        ledger = self._ledger
        with self._lock:
            if not ledger.is_exposed or (with_totals and not ledger.open_episodes.is_exposed):
                self._forget()
                with tf.init_scope():
                    ledger.expose(with_totals)

    @contextlib.contextmanager
    def holding(self) -> Iterator[Ledger]:
        """Inside, no other thread changes the state, and a graph can use it."""
        with self._lock:
            if not tf.executing_eagerly():
                self.expose()
            yield self._ledger

    @contextlib.contextmanager
    def reading(self) -> Iterator[Ledger]:
        """Like `holding`, and it raises or warns of what the rows so far have shown."""
        with self.holding() as ledger:
            self._check_reader()
            if tf.executing_eagerly():
                yield ledger
                self.check()  # Only now, since other workers may have waited for this one.
            else:
                self._forget()  # A spec may have to close what it had left open.
                with tf.control_dependencies(ledger.audit.assertions()):
                    yield ledger

    @contextlib.contextmanager
    def changing(self) -> Iterator[Ledger]:
        """Like `holding`, for a change other than an update."""
        with self.holding() as ledger:
            try:
                if ledger.finishers is not None:
                    ledger.finishers.start_from(self.restores)
                yield ledger
            finally:
                self._forget()

    @_unconverted
    def _read_as_tensors(self, slots: Sequence[Slot]) -> list[Any]:
        if context := self.replicas.own_context():  # So that all replicas get the very same.
            return context.merge_call(lambda _: self._read_as_tensors(slots))
        pairs = zip(slots, self.read(slots), strict=True)
        return [tracing.as_tensors(slot.spec.result(value)) for slot, value in pairs]

    @_unconverted
    def _update_in_graph(self, trajectory: Any, layout: Layout) -> Any:
        tracing.refuse_vectorized_map()
        replica = self.replicas.calling() or 0
        self.expose(with_totals=True)

        def update() -> None:
            xp = tracing.arrays()
            with self._turn():
                rows = self._admit(xp, trajectory, layout)[1]
                episodes, changes = self._ledger.plan(replica, xp).update(xp, rows)
                if (finishers := self._ledger.finishers) is not None:
                    changes += finishers.changes(replica, episodes)
                write(changes)

        operation = tracing.in_order(update)
        self.has_traced_update = self._ledger.has_graph_counts = True
        return trajectory if operation is None else tracing.after(operation, trajectory)

    def _update_on_host(self, trajectory: Any, layout: Layout) -> None:
        replica = self.replicas.calling()
        ledger, (batch, rows) = self._ledger, self._admit(HOST, trajectory, layout)
        with self._lock:
            self._path(replica or 0).apply(rows)
            shape = getattr(trajectory.step_type, "shape", None)
            if not self._followers and layout is _STEP and replica is None and shape is not None:
                self._last_step.shape_and_stepper = shape, ledger.stepper(self._path, batch)

    def _path(self, replica: int = 0) -> Path:
        if replica not in self._paths:
            kind = MirroredPath if self._ledger.is_exposed else HostPath
            path, finishers = kind(self._ledger.plan(replica, HOST)), self._ledger.finishers
            self._paths[replica] = path if finishers is None else finishers.around(path, replica)
        return self._paths[replica]

    def _turn(self) -> contextlib.AbstractContextManager[Any]:
        """The lock, but not among replicas: they take turns anyway, and may wait for each other."""
        has_siblings = len(self.replicas.ids) > 1 and self.replicas.own_context()
        return contextlib.nullcontext() if has_siblings else self._lock

    def _admit(self, xp: Arrays, trajectory: Any, layout: Layout) -> tuple[Batch, Rows]:
        """Reads rows, and makes the state fit them once nothing can refuse them any more."""
        ledger, step_type = self._ledger, step_type_of(xp, trajectory)
        batch = ledger.checked_batch(xp, step_type, layout)
        if layout is not _STEP and ledger.intake.has_functions:
            rows = self._without_reads(ledger.intake.rows, xp, trajectory, batch)
        else:
            rows = ledger.intake.rows(xp, trajectory, batch)
        specs = ledger.fitted_specs(xp, trajectory, batch)
        must_change = specs or not ledger.has_room_for(batch)
        if xp is HOST and (must_change or self._followers):
            check_rows(rows, ledger.refuses_paid)
        for follower in self._followers:
            self._without_reads(follower, trajectory, layout)
        if must_change:
            with self.changing():
                ledger.make_room(specs, batch)
        return batch, rows

    def _without_reads(self, function: Callable[..., Any], *arguments: Any) -> Any:
        thread = threading.get_ident()
        try:
            self._forbidden_readers.add(thread)
            return function(*arguments)
        finally:
            self._forbidden_readers.discard(thread)

    def _check_reader(self) -> None:
        if threading.get_ident() in self._forbidden_readers:
            raise ValueError(
                "A metric reads a member of its own set during an update. The value would depend "
                "on how the steps are split into rollouts. Read the member in result() instead."
            )
