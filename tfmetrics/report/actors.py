"""What an actor sends its learner, and what the learner remembers of its actors."""

from typing import Any, Literal, TypedDict

FORMAT_VERSION = 1

# Whether each of an actor's environments has finished an episode. An idle one has taken no step.
Standing = Literal["idle", "waiting", "unknown", "fair"]

_HOLDS_BACK = ("waiting", "unknown")
_ROUNDS_OF_SILENCE = 2
_SHARE_RESTARTING = 0.05


class Snapshot(TypedDict):
    """What a reporter has gathered between two drains, in JSON values.

    Attributes:
        returns: the summary of the episodes' returns; None if the actor could not track them.
        standing: the actor's `Standing` at the previous drain, and at this drain.
    """

    tfmetrics_snapshot: int
    stats: dict[str, list[Any]]
    metrics: dict[str, Any]
    returns: list[Any] | None
    standing: list[Standing]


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


class Fleet:
    """Whether any actor still waits for an environment's first episode, in constant memory.

    It counts actors as their `Standing` changes, and keeps no list of them. An actor that died
    waiting would block the others for ever, so actors that are silent for two rounds count as dead.
    In a large fleet some actor is always restarting, so after the first "fair" a few may wait.
    """

    def __init__(self) -> None:
        self._started = self._waiting = self._patience = self._tolerated = 0
        self._cause: Standing = "waiting"

    def close_interval(self) -> Standing:
        """The `Standing` of all actors together, for a report."""
        if self._waiting > self._tolerated:
            return self._cause
        self._tolerated = int(_SHARE_RESTARTING * self._started)
        return "fair" if self._started else "idle"

    def note(self, before: Standing, now: Standing) -> None:
        """Counts the change of `Standing` that a snapshot reports."""
        if now == "idle":
            return
        # An actor may have started before this learner did.
        self._started = max(1, self._started + (before == "idle"))
        self._waiting = max(0, self._waiting - (before in _HOLDS_BACK)) + (now in _HOLDS_BACK)
        if now in _HOLDS_BACK:
            self._cause, self._patience = now, _ROUNDS_OF_SILENCE * self._started
        else:
            self._patience -= 1
            self._waiting = self._waiting if self._patience > 0 else 0


def joint(standings: list[Standing]) -> Standing:
    """The `Standing` of several groups of environments together."""
    worst_first: list[Standing] = ["unknown", "waiting", "fair"]
    return next((standing for standing in worst_first if standing in standings), "idle")
