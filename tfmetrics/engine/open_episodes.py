"""The totals of the episodes in progress, for a batch size that may be learnt late."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from absl import logging

from tfmetrics.core.accumulators import Edit
from tfmetrics.core.arrays import HOST, Array, Arrays
from tfmetrics.core.episodes import Track
from tfmetrics.core.sources import as_matrix
from tfmetrics.engine.state import State
from tfmetrics.runtime.distribute import Replicas

Changes = list[tuple[State, Edit]]


class OpenEpisodes:
    """On each local replica, a state with a float64 `[B, *shape]` part for each track.

    Attributes:
        tracks: those carried, without repeats.
        batch_size: the size that trajectories must have; None until it is given or learnt.
    """

    def __init__(self, tracks: Iterable[Track], batch_size: int | None, replicas: Replicas) -> None:
        self.tracks = tuple(dict.fromkeys(tracks))
        self.batch_size = batch_size
        self.is_exposed = False
        self._replicas = replicas
        self._unknown: set[Track] = set()  # Those that would begin so in new room.
        self._make_room(0)  # A restore can make more before a trajectory fixes the size.
        self._last_warning = ""

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "is_exposed": False}

    def check_batch_size(self, batch_size: Any) -> None:
        """Raises unless trajectories of this many environments can be tracked."""
        if not isinstance(batch_size, int):
            raise ValueError(
                "The batch size is unknown while tracing; pass batch_size to the metric, or first "
                "update it with a step_type of static shape."
            )
        if batch_size == 0 or self.batch_size not in (None, batch_size):
            raise ValueError(
                f"The trajectory has batch size {batch_size}, but the metric's batch_size is "
                f"{self.batch_size}. Use one metric for each batch of environments, and check "
                "time_major if this is a rollout."
            )

    def is_fixed_at(self, batch_size: int) -> bool:
        return self.batch_size == self._width == batch_size

    def fix_batch_size(self, batch_size: int) -> None:
        if self._width not in (0, batch_size):
            self._warn_of_dropping(f"{self._width} environments", f"{batch_size}")
            self._unknown.update(self.tracks)
        if self._width != batch_size:
            self._make_room(batch_size)
        self.batch_size = batch_size

    def expose(self) -> None:
        """Moves the totals into variables, now or as soon as there are any."""
        self.is_exposed = True
        if self._width and not self.states[-1].variables:
            self._replicas.each(lambda replica: self.states[replica].expose())

    def start(self, tracks: Iterable[Track], is_known: bool) -> Changes:
        """The edits after which the episodes have had no step, or have had steps unseen.

        An episode that is not known counts for no metric of these tracks.
        """
        tracks = set(tracks)
        self._unknown = self._unknown - tracks if is_known else self._unknown | tracks
        edits = [Edit(self.tracks.index(t), t.start(self._width, is_known)) for t in tracks]
        return [(state, edit) for state in self.states for edit in edits if self._width]

    def save(self, xp: Arrays, tracks: Sequence[Track]) -> tuple[Array, Array]:
        """Every replica's batch size, and a matrix with a row for each of their environments.

        With no room yet, a batch size of -1 says that the episodes are not known.
        """
        if xp is not HOST:  # The graph could not save variables that come later.
            self.check_batch_size(self.batch_size or self._width or None)
            self.fix_batch_size(self.batch_size or self._width)
        parts = [self.tracks.index(track) for track in tracks]
        local = [state.read() for state in self.states]
        local = [xp.concat([as_matrix(xp, state[p]) for p in parts], 1) for state in local]
        size = np.int64(self._width or -bool(self._unknown.intersection(tracks)))
        (sizes,) = self._replicas.stack(xp, [[size]] * len(local))
        if xp is HOST and sizes.max() <= 0:
            return sizes, local[0]  # Gathering nothing but empty tensors crashes the process.
        return sizes, self._replicas.join(xp, local)

    def restore(self, xp: Arrays, tracks: Sequence[Track], sizes: Array, matrix: Array) -> Changes:
        """The edits that load what `save` gave, if it fits these replicas and environments."""
        shares = self._local_shares(sizes, matrix) if xp is HOST else [matrix]
        if shares is None:
            is_ours = len(sizes) == self._replicas.count
            return self.start(
                tracks, not np.any(sizes[self._replicas.ids[0]] if is_ours else sizes)
            )
        changes = []
        for state, share in zip(self.states, shares, strict=True):
            start = 0
            for track in tracks:
                stop = start + math.prod(track.shape)
                totals = xp.reshape(share[:, start:stop], [self._width, *track.shape])
                changes.append((state, Edit(self.tracks.index(track), totals)))
                start = stop
        return changes

    def _local_shares(self, sizes: np.ndarray, matrix: np.ndarray) -> list[np.ndarray] | None:
        """Each local replica's saved rows, or None if the episodes in progress cannot go on."""
        if sizes.max() <= 0:
            return None
        if len(sizes) != self._replicas.count:
            self._warn_of_dropping(f"{len(sizes)} replicas", f"{self._replicas.count}")
            return None
        saved_size = int(sizes[self._replicas.ids[0]])
        if saved_size <= 0:
            return None
        if self.batch_size not in (None, saved_size):
            self._warn_of_dropping(f"{saved_size} environments", f"{self.batch_size}")
            return None
        if self._width != saved_size:
            self._make_room(saved_size)
        shares = np.split(matrix, np.cumsum(sizes.clip(0)))
        return [shares[replica_id] for replica_id in self._replicas.ids]

    def _make_room(self, width: int) -> None:
        self._width = width
        self.states = [
            State(track.start(width, track not in self._unknown) for track in self.tracks)
            for _ in self._replicas.ids
        ]
        if self.is_exposed:
            self.expose()

    def _warn_of_dropping(self, saved: str, present: str) -> None:
        warning = (
            f"The checkpoint was saved with {saved} and there are now {present}, so its episodes "
            "in progress are dropped. Counters and finished episodes are kept."
        )
        if warning != self._last_warning:  # Each member of a set restores by itself.
            logging.warning("%s", warning)
        self._last_warning = warning
