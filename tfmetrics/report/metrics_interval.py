"""What a report takes from the metrics, and what starts afresh after it."""

import contextlib
import uuid
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, TypedDict

import numpy as np
import tensorflow as tf

from tfmetrics.core.accumulators import Count
from tfmetrics.core.arrays import HOST
from tfmetrics.core.signals import RunningTotal
from tfmetrics.engine import (
    BuiltinHandle,
    MetricGroup,
    Progress,
    builtins_in,
    draining,
    groups_in,
    handles_in,
    merging,
    seeds_of,
    step_counter_in,
)
from tfmetrics.report.reading import MetricReading, read_metrics
from tfmetrics.report.summary import Aggregation, StatsSummary, SummaryJson, as_json, of_sums
from tfmetrics.report.workers import Workers
from tfmetrics.runtime.distribute import replica_context

DROPPED, REWARD_PER_STEP = "DroppedEpisodes", "RewardPerStep"

_SNAPSHOT_FORMAT = 2
_NO_PROGRESS = Progress(0, 0, 0, 0, 0, 0)


class ActorSnapshot(TypedDict):
    """What a reporter has gathered between two drains, in values of strict JSON.

    Attributes:
        counts: the steps, the finished episodes and the dropped ones.
        actor: a random name of the reporter.
        is_waiting: whether one of its environments has yet to finish an episode.
    """

    tfmetrics_snapshot: int
    stats: dict[str, SummaryJson]
    metrics: dict[str, Any]
    counts: list[int]
    actor: str
    is_waiting: bool


def check_snapshot(snapshot: Any) -> None:
    version = snapshot.get("tfmetrics_snapshot") if isinstance(snapshot, dict) else None
    if version not in (None, _SNAPSHOT_FORMAT):
        raise ValueError(
            f"The snapshot has format {version!r}, and this release reads {_SNAPSHOT_FORMAT}. "
            "Install the same release of tfmetrics for the actors and the learner."
        )
    if version is None or snapshot.keys() != ActorSnapshot.__required_keys__:
        raise ValueError(
            "snapshot must be the result of one call of drain(), but is a "
            f"{type(snapshot).__name__}: {snapshot!r:.80}"
        )


class MetricResults(NamedTuple):
    """What the metrics give to one report. `Report` has the meanings."""

    readings: list[MetricReading]
    returns: StatsSummary | None = None
    is_fair: bool = True
    absent: Mapping[str, str] = {}


class MetricsInterval:
    """The time since a reporter's last report. With several workers, all make each call."""

    def __init__(self, metrics: Any, workers: Workers) -> None:
        self._handles, self._workers = handles_in(metrics), workers
        self._metrics = [handle.metric for handle in self._handles]
        self._builtins, self._counter = builtins_in(metrics), step_counter_in(metrics)
        copies = [each.builtin for own in self._handles for each in own.copies if each.builtin]
        self._emptied = [
            each for each in self._builtins + copies if each.state.spec.accumulator.until_report
        ]
        for each in self._emptied:
            if each.emptied_by and each.emptied_by():
                raise ValueError(
                    f'{each.name} has buffer_size="report" and another open reporter, so each '
                    "would get only a part of the episodes. Give each reporter a metric of its "
                    "own, or close the other first."
                )
        for each in self._emptied:
            each.emptied_by = weakref.ref(self)
        self._seeds = seeds_of(metrics) or 1
        self._name, self._waiting_actors = uuid.uuid4().hex, set[str]()
        self._reported = self._drained = _NO_PROGRESS
        self._is_fair, self._dropped_before = False, 0
        self._is_step_noted = False
        self._per_step: _RewardPerStep | None = None
        self._count, self._restores = self._counted()

    def show_reward_per_step(self, is_shown: bool) -> None:
        self._per_step = _RewardPerStep(self._metrics, self._workers) if is_shown else None

    @contextlib.contextmanager
    def closing(self) -> Iterator[MetricResults]:
        """Gives what the metrics have, and begins the next interval unless the block raises."""
        if self._builtins and replica_context() is not None:
            raise ValueError(
                "Call write_stats outside strategy.run, so that it can read all replicas."
            )
        with contextlib.ExitStack() as held:  # So that no episode falls between two intervals.
            for group in groups_in(self._metrics):
                held.enter_context(group.holding())
            readings, progress = read_metrics(self._metrics), self._progress()
            own = [self._is_waiting(progress, self._reported), progress.episodes, self._dropped()]
            waiting, episodes, dropped = map(sum, zip(*self._workers.gather(own), strict=True))
            # Later on, an actor that restarts is a small part of all the episodes.
            self._is_fair &= progress.restores == self._reported.restores
            self._is_fair |= bool(episodes and not waiting)
            if dropped and all(reading.key != DROPPED for reading in readings):
                mean = np.float64(dropped / self._seeds)
                readings.append(MetricReading(DROPPED, f"Metrics/{DROPPED}", mean, False))
            if (
                self._per_step
                and not episodes
                and all(each.key != REWARD_PER_STEP for each in readings)
            ):
                readings += self._per_step.readings()
            absent = {each.name: why for each in self._builtins if (why := each.state.why_absent)}
            yield MetricResults(readings, self._returns(), self._is_fair or not waiting, absent)
            for each in self._emptied:
                each.group.reset([each.state], clears_errors=False)
            self._reported, self._waiting_actors = progress, set()

    def dropped(self) -> int:
        """The run's count of dropped episodes, on all workers."""
        return sum(self._workers.gather(self._dropped()))

    def restore_dropped(self, count: int) -> None:
        self._dropped_before = (0 if self._workers.index else count) - self._progress().dropped

    def drain(self, take_stats: Callable[[], Mapping[str, StatsSummary]]) -> ActorSnapshot:
        """Empties the metrics into a snapshot. If they cannot be, the stats are not taken."""
        _check_caller("drain")
        if not self._workers.is_alone:
            raise ValueError(
                "drain cannot be used on a reporter that spans several workers. Make the actor's "
                "reporter and metrics outside the strategy's scope."
            )
        with draining(self._handles) as metrics:
            now, then = self._progress(), self._drained
            snapshot = ActorSnapshot(
                tfmetrics_snapshot=_SNAPSHOT_FORMAT,
                stats={key: as_json(summary) for key, summary in take_stats().items()},
                metrics=metrics,
                counts=[
                    now.steps - then.steps,
                    now.episodes - then.episodes,
                    now.dropped - then.dropped,
                ],
                actor=self._name,
                is_waiting=self._is_waiting(now, then),
            )
            self._drained, self._waiting_actors = now, set()
        return snapshot

    @contextlib.contextmanager
    def merging(self, snapshot: ActorSnapshot) -> Iterator[None]:
        """Raises unless the snapshot fits, and adds all but its stats unless the block raises."""
        _check_caller("merge")
        with merging(self._handles, snapshot["metrics"], snapshot["counts"]):
            yield
        note = self._waiting_actors.add if snapshot["is_waiting"] else self._waiting_actors.discard
        note(snapshot["actor"])

    def note_step(self) -> None:
        """To be called after each report and each resume."""
        self._is_step_noted = True
        if self._per_step:
            self._per_step.mark()
        self._count, self._restores = self._counted()

    def start_of(self, step: int) -> int | None:
        """If `step` is the counter's: where that began or was restored to, unless that is known."""
        count, restores = self._counted()
        is_noted = self._is_step_noted and restores == self._restores
        if self._counter is None or is_noted or self._seeds > 1:
            return None
        progress = self._counter.group.progress()
        start = count - (progress.steps - progress.restored_at)
        start = max(start, self._count) if restores == self._restores else start
        count, start = map(sum, zip(*self._workers.gather([count, start]), strict=True))
        # A report before any step may be a first evaluation, with the restore still ahead.
        is_known = 0 <= start < step or (start == step and restores)
        return start if count == step and is_known else None

    def step_after(self, last_step: int | None) -> int:
        """The step now, given the last that the reporter knows of."""
        counts = self._workers.gather([self._count, self._counted()[0]])
        then, now = map(sum, zip(*counts, strict=True))
        return max(last_step or 0, now if last_step in (None, then) else 0)

    def close(self) -> None:
        for each in self._emptied:
            each.emptied_by = None
        self._emptied = []

    def _counted(self) -> tuple[int, int]:
        """This worker's share of the counter of steps, and how often it has been restored."""
        counter = self._counter
        return (counter.local_count() // self._seeds, counter.group.restores) if counter else (0, 0)

    def _progress(self) -> Progress:
        """That of the first group that follows episodes. The others get the same steps."""
        groups: list[MetricGroup] = groups_in(self._metrics)
        groups.sort(key=lambda group: (not group.seeds, not group.stream.rows))
        return groups[0].progress() if groups else _NO_PROGRESS

    def _dropped(self) -> int:
        return self._dropped_before + self._progress().dropped

    def _is_waiting(self, now: Progress, then: Progress) -> bool:
        """Whether an environment that has stepped in between has yet to finish an episode."""
        is_left_behind = now.waiting == then.waiting and now.steps > then.steps
        return bool(self._waiting_actors or (now.waiting and not is_left_behind))

    def _returns(self) -> StatsSummary | None:
        metric: BuiltinHandle | None = next((b for b in self._builtins if b.is_mean_return), None)
        if metric is None or metric.state.why_absent:
            return None
        return of_sums(np.array(metric.summary()[1:], np.float64), Aggregation.AVERAGE)


class MetricKeys:
    """The metrics' keys. `can_read` says whether this worker may read a metric by itself."""

    def __init__(self, metrics: Any, can_read: bool) -> None:
        self._handles = {handle.name: handle for handle in handles_in(metrics)}
        self._can_read = can_read
        self._free: set[str] = set()

    def refuse(self, key: str) -> None:
        """Raises a ValueError if `key` is one of them."""
        if key in self._free:
            return
        for name in self._handles:
            if key == name or (key.startswith(f"{name}/") and self._has_parts(name)):
                raise ValueError(
                    f"The key {key!r} belongs to the reporter's metric {name!r}. Give the stat or "
                    "the metric another name."
                )
        self._free.add(key)

    def _has_parts(self, name: str) -> bool:
        """Whether it is, or may turn out to be, more than one number."""
        if not self._can_read:
            return True
        with tf.init_scope():
            handle = self._handles[name]
            value = handle.value()
            if value.result is None:
                return True
            series = handle.series(HOST, value)
        return [(each.key, each.is_histogram) for each in series] != [(name, False)]


class _RewardPerStep:
    """The mean reward since `mark`, from what the episodes in progress have gained.

    Unlike a `StepMetric`, it adds nothing to a step. All workers make each call together.
    """

    def __init__(self, metrics: Any, workers: Workers) -> None:
        self._returns = [each for each in builtins_in(metrics) if each.is_mean_return][:1]
        counters = (each for each in builtins_in(metrics) if isinstance(each.state.store, Count))
        self._episodes = [each for each in counters if each.state.spec.signal.of_episodes]
        self._workers = workers
        self.mark()

    def mark(self) -> None:
        self._steps, self._totals = self._now()

    def readings(self) -> list[MetricReading]:
        """None if an episode has ever finished, or if a step since `mark` is unaccounted for."""
        if any(self._workers.gather(sum(each.local_count() for each in self._episodes))):
            return []
        steps, totals = self._now()
        with np.errstate(all="ignore"):
            gains = self._workers.gather([steps - self._steps, (totals - self._totals).tolist()])
            lengths, rewards = np.sum([np.array(each, float) for _, each in gains], axis=0)
            if lengths.sum() != sum(steps for steps, _ in gains) or not lengths.all():
                return []
            means = rewards / lengths
        by_seed = list(means) if self._returns[0].group.seeds else ()
        return [
            MetricReading(
                REWARD_PER_STEP, f"Metrics/{REWARD_PER_STEP}", means.mean(), False, by_seed=by_seed
            )
        ]

    def _now(self) -> tuple[int, np.ndarray]:
        for each in self._returns:
            track = each.state.spec.signal.value
            assert isinstance(track, RunningTotal)
            return each.group.counts()[0], each.group.open_totals(track)
        return 0, np.zeros((2, 1))


def _check_caller(method: str) -> None:
    if not tf.executing_eagerly() or replica_context() is not None:
        raise ValueError(f"{method} must be called outside any tf.function and strategy.run.")
