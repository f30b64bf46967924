"""What a report takes from the metrics, and what starts afresh after it."""

import contextlib
import weakref
from collections.abc import Iterator
from typing import Any

import tensorflow as tf
from absl import logging

from tfmetrics.core.accumulators import Moments
from tfmetrics.core.arrays import Arrays
from tfmetrics.core.spec import Spec
from tfmetrics.core.statistics import Summary
from tfmetrics.metrics.members import Declared, declared_in, members_in
from tfmetrics.metrics.reading import Reading, read_metrics
from tfmetrics.metrics.returns import RETURN
from tfmetrics.runtime.distribute import replica_context
from tfmetrics.runtime.slot import Slot

# Which open interval empties each metric with `buffer_size="report"`.
_EMPTIED_BY: "weakref.WeakKeyDictionary[Slot, weakref.ref[MetricsInterval]]" = (
    weakref.WeakKeyDictionary()
)


class MetricsInterval:
    """The time since a reporter's last report.

    A window may be too short for all its returns, so a slot for those rides along in an engine.
    """

    def __init__(self, metrics: Any) -> None:
        self._metrics = [member.metric for member in members_in(metrics)]
        self._emptied = [m for m in declared_in(metrics) if m.slot.spec.keep.until_report]
        for member in self._emptied:
            if (other := _EMPTIED_BY.get(member.slot)) and other():
                logging.warning(
                    '%s has buffer_size="report" and two reporters, so each gets only the episodes '
                    "since the other's last report. Give each reporter a metric of its own.",
                    member.name,
                )
            _EMPTIED_BY[member.slot] = weakref.ref(self)
        self._rider: tuple[Declared, Slot] | None = None
        (track,) = RETURN.tracks
        carriers = [m for m in members_in(metrics) if isinstance(m, Declared)]
        host = next((m for m in carriers if track in m.engine.ledger.open_episodes.tracks), None)
        if host is not None and host.engine.has_traced_update:
            logging.warning(
                "A graph that updates these metrics has already been traced, so reports cannot "
                "give the returns since the last one. Make the reporter before that first call."
            )
        elif host is not None:
            self._rider = host, Slot("reports", Spec(RETURN, Moments(), _moments), host.replicas)
            with host.engine.settled() as ledger:
                ledger.hold([*ledger.slots, self._rider[1]])

    @contextlib.contextmanager
    def closing(self) -> Iterator[tuple[list[Reading], Any]]:
        """Gives the readings and the returns, and begins the next interval unless the block raises.

        The returns are the arguments of `StatsSummary.from_moments`; None if none are tracked.
        """
        emptied = [(member.engine, member.slot) for member in self._emptied]
        if self._rider is not None:
            emptied.append((self._rider[0].engine, self._rider[1]))
        if emptied and replica_context() is not None:
            raise ValueError("Write reports outside strategy.run, where all replicas are read.")
        with contextlib.ExitStack() as held:  # So that no episode falls between two intervals.
            for engine, _ in emptied:
                held.enter_context(engine.settled())
            readings, returns = read_metrics(self._metrics), None
            if self._rider is not None:
                returns = self._rider[0].engine.read([self._rider[1]])[0].result
            yield readings, returns
            for engine, slot in emptied:
                engine.reset([slot])

    def close(self) -> None:
        """Stops tracking, unless a caller's graph does it and needs the variables."""
        for member in self._emptied:
            _EMPTIED_BY.pop(member.slot, None)
        rider, self._rider, self._emptied = self._rider, None, []
        if rider is not None and not rider[0].engine.has_traced_update:
            with rider[0].engine.settled() as ledger:
                ledger.hold([slot for slot in ledger.slots if slot is not rider[1]])


def _moments(xp: Arrays, view: Summary, dtype: tf.DType) -> list[Any]:
    return [view.count, view.mean(), view.sums[1], view.min(), view.max()]
