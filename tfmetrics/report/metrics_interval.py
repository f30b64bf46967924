"""What a report takes from the metrics, and what starts afresh after it."""

import contextlib
import functools
import itertools
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import tensorflow as tf
from absl import logging

from tfmetrics.core.accumulators import Moments
from tfmetrics.core.arrays import Arrays
from tfmetrics.core.signals import PerEpisode
from tfmetrics.core.sources import REWARD
from tfmetrics.core.spec import Spec
from tfmetrics.core.statistics import Summary
from tfmetrics.engine import Engine, Member, Slot, draining, members_in, merging, slots_in
from tfmetrics.report.actors import FORMAT_VERSION, Fleet, Snapshot, Standing, joint
from tfmetrics.report.reading import Reading, read_metrics
from tfmetrics.report.summary import StatsSummary, as_json, from_json
from tfmetrics.report.workers import Workers
from tfmetrics.runtime.distribute import replica_context

_STANDINGS: dict[bool | None, Standing] = {True: "fair", False: "waiting", None: "unknown"}


class MetricsInterval:
    """The time since a reporter's last report.

    A window may be too short for all its returns, so an extra slot, the rider, collects them.
    """

    def __init__(self, metrics: Any, workers: Workers) -> None:
        self._members = members = members_in(metrics)
        self._workers, self._fleet = workers, Fleet()
        self._last_sent: Standing = "idle"
        # From actors, or from before a restore. None if some actor does not track returns.
        self._other_returns: StatsSummary | None = StatsSummary()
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
                "A tf.function that updates these metrics has already been traced, so the console "
                "cannot show the returns since the last report. Make the StatsReporter before "
                "that function's first call."
            )
        elif carrier is not None:
            self._rider = carrier.ride("reports", Spec(PerEpisode(REWARD), Moments(), _moments))

    @contextlib.contextmanager
    def closing(self) -> Iterator[tuple[list[Reading], StatsSummary | None]]:
        """Gives the readings and returns, and begins the next interval unless the block raises."""
        emptied = [*self._emptied, *filter(None, [self._rider])]
        if (emptied or self._of_episodes) and replica_context() is not None:
            raise ValueError(
                "Call write_stats outside strategy.run, so that it can read all replicas."
            )
        with contextlib.ExitStack() as held:  # So that no episode falls between two intervals.
            for slot in emptied:
                held.enter_context(slot.engine.holding())
            verdicts = {
                engine: None if standing == "unknown" else standing == "fair"
                for engine, standing in self._standings().items()
            }
            readings = read_metrics(self._metrics, functools.partial(_is_fair, verdicts))
            yield readings, self.returns()
            for slot in emptied:
                slot.reset()
            self._other_returns = StatsSummary()

    def returns(self) -> StatsSummary | None:
        """The returns since the last report, on all workers; None unless all were tracked."""
        if self._rider is None:
            return None
        own = StatsSummary.from_moments(*self._rider.value().result)
        others = self._workers.gather(self._other_returns and as_json(self._other_returns))
        if None in others:
            return None
        return functools.reduce(StatsSummary.merge, map(from_json, others), own)

    def start_from(self, returns: StatsSummary | None) -> None:
        """Holds these returns in place of the interval's."""
        self._other_returns = returns
        if self._rider is not None:
            self._rider.reset()

    def drain(self, take_stats: Callable[[], Mapping[str, StatsSummary]]) -> Snapshot:
        """Empties the metrics into a snapshot. If they cannot be, the stats are not taken."""
        _check_caller("drain")
        if not self._workers.is_alone:
            raise ValueError(
                "drain cannot be used on a reporter that spans several workers. Make the actor's "
                "reporter and metrics outside the strategy's scope."
            )
        with draining(self._members) as shares:
            returns = self.returns()
            standing = joint([*self._standings().values()])
            snapshot = Snapshot(
                tfmetrics_snapshot=FORMAT_VERSION,
                stats={key: as_json(summary) for key, summary in take_stats().items()},
                metrics=shares,
                returns=as_json(returns) if returns else None,
                standing=[self._last_sent, standing],
            )
            self._last_sent = standing
            self.start_from(StatsSummary())
        return snapshot

    @contextlib.contextmanager
    def merging(self, snapshot: Snapshot) -> Iterator[None]:
        """Raises unless the snapshot fits, and adds all but its stats unless the block raises."""
        _check_caller("merge")
        returns = snapshot["returns"] and from_json(snapshot["returns"])
        with merging(self._members, snapshot["metrics"]):
            yield
        so_far = self._other_returns
        self._other_returns = so_far.merge(returns) if so_far and returns else None
        self._fleet.note(*snapshot["standing"])

    def close(self) -> None:
        """Stops tracking, unless a caller's graph does it and needs the variables."""
        for slot in self._emptied:
            slot.emptied_by = None
        rider, self._rider, self._emptied = self._rider, None, []
        if rider is not None and not rider.engine.has_traced_update:
            rider.leave()

    def _standings(self) -> dict[Engine, Standing]:
        """The `Standing` of each engine with the actors. Every worker must call this."""
        standings, of_actors = {}, self._fleet.close_interval()
        for engine in dict.fromkeys(slot.engine for slot in self._of_episodes):
            own = _STANDINGS[engine.all_have_finished()]
            with engine.holding() as ledger:
                parts = [own if ledger.own_steps() else "idle", of_actors]
            standings[engine] = joint([*itertools.chain(*self._workers.gather(parts))])
        return standings


def _check_caller(method: str) -> None:
    if not tf.executing_eagerly() or replica_context() is not None:
        raise ValueError(f"{method} must be called outside any tf.function and strategy.run.")


def _is_fair(verdicts: Mapping[Engine, bool | None], member: Member) -> bool | None:
    if member.slot is not None:
        return verdicts[member.slot.engine] if member.slot.spec.signal.tracks else True
    # A user's own metric follows the built-in metrics beside it.
    return not member.is_fed or next((v for v in verdicts.values() if not v), True)


def _sums_rewards(slot: Slot) -> bool:
    signal = slot.spec.signal
    return PerEpisode(REWARD, whole_games=signal.whole_games).total in signal.tracks


def _moments(xp: Arrays, view: Summary, dtype: tf.DType) -> list[Any]:
    return [view.count, view.mean(), view.deviations, view.min(), view.max()]
