"""What a report takes from the metrics, and what starts afresh after it."""

import contextlib
import functools
import weakref
from collections.abc import Iterator, Mapping
from typing import Any

import tensorflow as tf
from absl import logging

from tfmetrics.core.accumulators import Moments
from tfmetrics.core.arrays import Arrays
from tfmetrics.core.signals import PerEpisode
from tfmetrics.core.sources import REWARD
from tfmetrics.core.spec import Spec
from tfmetrics.core.statistics import Summary
from tfmetrics.engine import Engine, Member, Slot, members_in, slots_in
from tfmetrics.report.reading import Reading, read_metrics
from tfmetrics.runtime.distribute import replica_context


class MetricsInterval:
    """The time since a reporter's last report.

    A window may be too short for all its returns, so a slot for those rides along in an engine.
    """

    def __init__(self, metrics: Any) -> None:
        members = members_in(metrics)
        self._metrics = [member.metric for member in members]
        self._emptied = [slot for slot in slots_in(metrics) if slot.spec.keep.until_report]
        for slot in self._emptied:
            if slot.emptied_by and slot.emptied_by():
                raise ValueError(
                    f'{slot.name} has buffer_size="report" and another open reporter, so each '
                    "would get only a part of the episodes. Give each reporter a metric of its "
                    "own, or close the other first."
                )
        for slot in self._emptied:
            slot.emptied_by = weakref.ref(self)
        self._of_episodes = [slot for slot in slots_in(metrics) if slot.spec.signal.tracks]
        for slot in self._of_episodes:
            slot.watch_finishers()
        self._rider: Slot | None = None
        carriers = (m.fed_slot for m in members if m.fed_slot and _sums_rewards(m.fed_slot))
        carrier = next(carriers, None)
        if carrier is not None and carrier.engine.has_traced_update:
            logging.warning(
                "A graph that updates these metrics has already been traced, so reports cannot "
                "give the returns since the last one. Make the reporter before that first call."
            )
        elif carrier is not None:
            self._rider = carrier.ride("reports", Spec(PerEpisode(REWARD), Moments(), _moments))

    @contextlib.contextmanager
    def closing(self) -> Iterator[tuple[list[Reading], Any]]:
        """Gives the readings and the returns, and begins the next interval unless the block raises.

        The returns are the arguments of `StatsSummary.from_moments`; None if none are tracked.
        """
        emptied = [*self._emptied, *filter(None, [self._rider])]
        if (emptied or self._of_episodes) and replica_context() is not None:
            raise ValueError("Write reports outside strategy.run, where all replicas are read.")
        with contextlib.ExitStack() as held:  # So that no episode falls between two intervals.
            for slot in emptied:
                held.enter_context(slot.engine.holding())
            engines = dict.fromkeys(slot.engine for slot in self._of_episodes)
            verdicts = {engine: engine.all_have_finished() for engine in engines}
            readings = read_metrics(self._metrics, functools.partial(_is_fair, verdicts))
            yield readings, self._rider and self._rider.value().result
            for slot in emptied:
                slot.reset()

    def close(self) -> None:
        """Stops tracking, unless a caller's graph does it and needs the variables."""
        for slot in self._emptied:
            slot.emptied_by = None
        rider, self._rider, self._emptied = self._rider, None, []
        if rider is not None and not rider.engine.has_traced_update:
            rider.leave()


def _is_fair(verdicts: Mapping[Engine, bool | None], member: Member) -> bool | None:
    if member.slot is not None:
        return verdicts[member.slot.engine] if member.slot.spec.signal.tracks else True
    # A user's own metric goes by the built-in ones beside it.
    return not member.is_fed or next((v for v in verdicts.values() if not v), True)


def _sums_rewards(slot: Slot) -> bool:
    signal = slot.spec.signal
    return PerEpisode(REWARD, whole_games=signal.whole_games).total in signal.tracks


def _moments(xp: Arrays, view: Summary, dtype: tf.DType) -> list[Any]:
    return [view.count, view.mean(), view.deviations, view.min(), view.max()]
