"""Getting finished episodes into an episode log soon, without a write for each."""

import functools
import time
import weakref
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, Protocol

import numpy as np
import tensorflow as tf

from tfmetrics.core.accumulators import Count
from tfmetrics.core.rows import Layout
from tfmetrics.core.signals import InGroups
from tfmetrics.core.sources import info_keys_of
from tfmetrics.engine import Tape, slots_in
from tfmetrics.runtime.distribute import replica_context
from tfmetrics.trajectory import Trajectory


class EpisodeWriter(Protocol):
    """An `EpisodeLog`, whose package this one may not import."""

    def take_feed(self, feed: Any) -> None: ...


class EpisodeFeed:
    """Writes the episodes of the rows that `metrics` get to `log`, at the steps that they count.

    Attributes:
        info_keys: those that it reads.
        flush: writes the episodes that it holds back.
    """

    def __init__(self, log: Any, metrics: Iterable[Any], writes_a_second: int = 20) -> None:
        self._log = _checked(log)
        # The log will keep the backlog. A cycle would keep its file locked once it is dropped.
        write = functools.partial(_write_with_columns, weakref.ref(log))
        self._backlog = _Backlog(metrics, log.info, write)
        self.info_keys, self.flush = self._backlog.info_keys, self._backlog.flush
        self._next_write = -np.inf
        self._seconds_a_write = 1 / writes_a_second
        self._sees_every_step = True
        self._has_replicas = any(slot.replicas.strategy for slot in slots_in(metrics))
        self._restore: Hashable = None
        weakref.finalize(self, _flush_into, self._backlog, log)  # It also runs at exit.

    def before_rows(self, rows: Trajectory) -> None:
        """Call this before the metrics get `rows`: the log must learn where they begin."""
        if not isinstance(rows.step_type, np.ndarray):
            raise ValueError(
                "episode_log cannot be written from a graph or a replica. Return the rewards and "
                "flags from the tf.function, and pass them to Recorder.rollout outside it."
            )
        if not self._backlog.is_followed:
            self._log.take_feed(self._backlog)

    def after_rows(self, rows: Trajectory, layout: Layout) -> None:
        """Call this with a step or a rollout, once the metrics have got it."""
        tape = self._backlog.tape
        tape.observe(rows, layout)
        if (now := time.monotonic()) >= self._next_write and tape:
            self.flush()
            # Up to a second's worth of writes that were not needed can be made at once.
            self._next_write = max(self._next_write, now - 1) + self._seconds_a_write

    def relay(self, update: Callable[..., Any], rows: Any, layout: Layout = Layout.STEP) -> Any:
        """For `MetricSet.updated_through`. The log ends once a graph or a replica makes updates."""
        if not tf.executing_eagerly() or (self._has_replicas and replica_context() is not None):
            self._sees_every_step = False
        if not self._sees_every_step:
            return update(rows, layout)
        if not self._backlog.is_followed:
            self._log.take_feed(self._backlog)
            restore = self._backlog.last_restore()  # AutoGraph warns of a `:=`.
            if self._restore != restore:
                self._restore = restore
                self._backlog.tape.leave_out_unfinished()
        update(rows, layout)
        self.after_rows(rows, layout)
        return rows


class EvaluationLog:
    """Wraps `log` during one evaluation, whose own step count says nothing about the run's.

    Every row gets `step`. Without one, the rows' steps go on from the log's last.
    """

    def __init__(self, log: Any, step: int | None) -> None:
        self._log, self._step = _checked(log), step
        self._start: int | None = None
        self.info = log.info

    def take_feed(self, feed: "_Backlog") -> None:
        if self._start is None:
            self._start = self._log.last_step()
        feed.go_on_from(feed.tape.num_steps, or_later=False)

    def write_episodes(self, steps: np.ndarray, *parts: np.ndarray, **columns: Any) -> None:
        steps = steps + self._start if self._step is None else np.full_like(steps, self._step)
        self._log.write_episodes(steps, *parts, **columns)


class _Backlog:
    """The episodes that are yet to be written, and the step that the log has reached.

    It writes on `flush`, and before the counter of steps among `metrics` is saved, restored or
    reset. Its columns are the group in the first `GroupedMetric`, and the info keys' last values.

    Attributes:
        is_followed: whether its steps are known to be the log's, as from `go_on_from` to `flush`.
    """

    def __init__(self, metrics: Any, keys: Sequence[str], write: Callable[..., object]) -> None:
        self._slots = slots = slots_in(metrics)
        counters = (
            s for s in slots if isinstance(s.store, Count) and not s.spec.signal.of_episodes
        )
        self._counter, self._keys, self._write = next(counters, None), keys, write
        self._group_names, groups = [], None
        for spec in (slot.spec for slot in slots):
            if groups is None and isinstance(spec.signal, InGroups):
                self._group_names, groups = [*spec.details["groups"], None], spec.signal
        whole_games = next((s.spec.signal.whole_games for s in slots if s.spec.signal.tracks), None)
        self.tape = Tape(keys, groups, whole_games)
        self.info_keys = info_keys_of(self.tape.sources)
        self._ahead_of_count = self._ahead_of_tape = 0
        self.is_followed = False
        if self._counter is not None:
            self._counter.engine.watchers.add(self)

    def count(self) -> int:
        """This worker's share of the counter."""
        return 0 if self._counter is None else self._counter.local_count()

    def last_restore(self) -> Hashable:
        engine = self._counter and self._counter.engine
        return (id(engine), engine.restores) if engine and engine.restores else None

    def has_lost_count(self) -> bool:
        # A checkpoint has the sum of all workers' steps, and not each one's share.
        is_exact = self._counter is not None and not self._counter.replicas.span_workers
        return not is_exact and any(slot.engine.restores for slot in self._slots)

    def go_on_from(self, step: int, or_later: bool) -> None:
        count = self.count()
        if or_later and self._counter is not None:
            step = max(step, count + self._ahead_of_count)
        self._ahead_of_count, self._ahead_of_tape = step - count, step - self.tape.num_steps
        self.is_followed = True

    def flush(self) -> int:
        """Writes the episodes, and returns the step. If that raises, they are kept for later."""
        if self.is_followed and self._counter is not None:  # Others may have fed the counter too.
            counted = self.count() + self._ahead_of_count - self.tape.num_steps
            self._ahead_of_tape = max(self._ahead_of_tape, counted)
        self.is_followed = False
        self._write_episodes()
        return self.tape.num_steps + self._ahead_of_tape

    def _write_episodes(self) -> None:
        with self.tape.draining() as episodes:
            if episodes is None:
                return
            columns = {}
            if episodes.groups is not None:
                columns["group"] = [self._group_names[index] for index in episodes.groups]
            columns |= {key: v.tolist() for key, v in zip(self._keys, episodes.infos, strict=True)}
            steps = episodes.steps + self._ahead_of_tape
            self._write(steps, episodes.environments, episodes.returns, episodes.lengths, columns)


def _checked(log: Any) -> Any:
    if not hasattr(log, "take_feed"):
        raise ValueError(f"episode_log must be an EpisodeLog, but is {log!r}.")
    return log


def _write_with_columns(reference: "weakref.ref[Any]", *parts: Any) -> None:
    if (log := reference()) is not None:
        log.write_episodes(*parts[:4], columns=parts[4])


def _flush_into(backlog: _Backlog, log: Any) -> None:
    """`log` is an argument only to keep it alive until now."""
    backlog.flush()
