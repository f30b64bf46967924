"""What an actor sends its learner, and how the learner takes it in."""

import contextlib
import uuid
from collections.abc import Callable, Iterator, Mapping
from typing import TypedDict

import tensorflow as tf

from tfmetrics.engine import MetricSnapshot, Progress, draining, handles_in, merging
from tfmetrics.report.reading import NO_PROGRESS, progress_of
from tfmetrics.report.summary import StatsSummary, as_json
from tfmetrics.runtime.distribute import replica_context
from tfmetrics_logs.files.strict_json import Json

_SNAPSHOT_FORMAT = 2


class ActorSnapshot(TypedDict):
    """What a reporter has gathered between two drains, in values of strict JSON.

    Attributes:
        counts: the steps, the finished episodes and the dropped ones, or each seed's.
        actor: a random name of the reporter.
        is_waiting: whether one of its environments has yet to finish an episode.
    """

    tfmetrics_snapshot: int
    stats: dict[str, Json]
    metrics: dict[str, MetricSnapshot]
    counts: list[Json]
    actor: str
    is_waiting: bool


def check_snapshot(snapshot: object) -> None:
    version = snapshot.get("tfmetrics_snapshot") if isinstance(snapshot, dict) else None
    if version not in (None, _SNAPSHOT_FORMAT):
        raise ValueError(
            f"The snapshot has format {version!r}, and this release reads {_SNAPSHOT_FORMAT}. "
            "Install the same release of tfmetrics for the actors and the learner."
        )
    if (
        not (isinstance(snapshot, dict) and version)
        or snapshot.keys() != ActorSnapshot.__required_keys__
    ):
        raise ValueError(
            "snapshot must be the result of one call of drain(), but is a "
            f"{type(snapshot).__name__}: {snapshot!r:.80}"
        )


class ActorExchange:
    """Drains a reporter's metrics into snapshots, and merges those of other reporters into them.

    Attributes:
        unfinished: the actors, of those heard since the last report or drain, that have an
            environment with no finished episode.
    """

    def __init__(self, metrics: object) -> None:
        self.unfinished: set[str] = set()
        self._metrics, self._handles = metrics, handles_in(metrics)
        self._name, self._drained = uuid.uuid4().hex, NO_PROGRESS

    def drain(self, take_stats: Callable[[], Mapping[str, StatsSummary]]) -> ActorSnapshot:
        """Empties the metrics into a snapshot. If they cannot be, the stats are not taken."""
        _check_caller("drain")
        with draining(self._handles) as metrics:
            now, then = progress_of(self._metrics), self._drained
            steps, episodes = now.steps - then.steps, now.episodes - then.episodes
            snapshot = ActorSnapshot(
                tfmetrics_snapshot=_SNAPSHOT_FORMAT,
                stats={key: as_json(summary) for key, summary in take_stats().items()},
                metrics=metrics,
                counts=[steps, episodes, (now.dropped - then.dropped).tolist()],
                actor=self._name,
                is_waiting=self.has_unfinished_envs(now, then),
            )
            self._drained, self.unfinished = now, set()
        return snapshot

    @contextlib.contextmanager
    def merging(self, snapshot: ActorSnapshot) -> Iterator[None]:
        """Raises unless the snapshot fits, and adds all but its stats unless the block raises."""
        _check_caller("merge")
        with merging(self._handles, snapshot["metrics"], snapshot["counts"]):
            yield
        note = self.unfinished.add if snapshot["is_waiting"] else self.unfinished.discard
        note(snapshot["actor"])

    def has_unfinished_envs(self, now: Progress, then: Progress) -> bool:
        """Whether an environment that is in use, here or at an actor, has finished no episode."""
        are_abandoned = now.waiting == then.waiting and now.steps > then.steps  # Only others step.
        return bool(self.unfinished or (now.waiting and not are_abandoned))


def _check_caller(method: str) -> None:
    if not tf.executing_eagerly() or replica_context() is not None:
        raise ValueError(f"{method} must be called outside any tf.function and strategy.run.")
