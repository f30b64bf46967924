"""What an actor sends its learner."""

from typing import Any, TypedDict

FORMAT_VERSION = 2


class Snapshot(TypedDict):
    """What a reporter has gathered between two drains, in values of strict JSON.

    Attributes:
        counts: the steps, the finished episodes and the dropped ones.
        actor: a random name of the reporter.
        is_waiting: whether one of its environments has yet to finish an episode.
    """

    tfmetrics_snapshot: int
    stats: dict[str, list[Any]]
    metrics: dict[str, Any]
    counts: list[int]
    actor: str
    is_waiting: bool


def check_snapshot(snapshot: Any) -> None:
    version = snapshot.get("tfmetrics_snapshot") if isinstance(snapshot, dict) else None
    if version not in (None, FORMAT_VERSION):
        raise ValueError(
            f"The snapshot has format {version!r}, and this release reads {FORMAT_VERSION}. "
            "Install the same release of tfmetrics for the actors and the learner."
        )
    if version is None or snapshot.keys() != Snapshot.__required_keys__:
        raise ValueError(
            "snapshot must be the result of one call of drain(), but is a "
            f"{type(snapshot).__name__}: {snapshot!r:.80}"
        )
