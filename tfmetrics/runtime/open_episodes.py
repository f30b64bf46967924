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
from tfmetrics.runtime.distribute import Replicas
from tfmetrics.runtime.state import State


class OpenEpisodes:
    """On each local replica, a state with a float64 `[B, *shape]` part for each track.

    Attributes:
        tracks: those carried, without repeats.
        batch_size: the size that trajectories must have; None until it is given or learnt.
    """

    def __init__(self, tracks: Iterable[Track], batch_size: int | None, replicas: Replicas) -> None:
        self.tracks = tuple(dict.fromkeys(tracks))
        self.batch_size = batch_size
        self._replicas = replicas
        self._width = 0  # A restore can make room before a trajectory fixes the size.
        self.states = self._empty_states(0)
        self._last_warning = ""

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

    def fix_batch_size(self, batch_size: int) -> None:
        if self._width not in (0, batch_size):
            self._warn_of_dropping(f"{self._width} environments", f"{batch_size}")
        self._make_room(batch_size)
        self.batch_size = batch_size

    def expose(self) -> None:
        """Moves the totals into variables, if there are any yet."""
        if self._width and not self.states[-1].variables:
            self._replicas.each(lambda replica: self.states[replica].expose())

    def save(self, xp: Arrays, tracks: Sequence[Track]) -> tuple[Array, Array]:
        """Every replica's batch size, and a matrix with a row for each of their environments."""
        if xp is not HOST:  # The graph could not save variables that come later.
            self.check_batch_size(self.batch_size or self._width or None)
            self.fix_batch_size(self.batch_size or self._width)
            self.expose()
        parts = [self.tracks.index(track) for track in tracks]
        local = [xp.concat([as_matrix(xp, state[p]) for p in parts], 1) for state in self.states]
        (sizes,) = self._replicas.stack(xp, [[np.int64(self._width)]] * len(local))
        if xp is HOST and not sizes.any():
            return sizes, local[0]  # Gathering nothing but empty tensors crashes the process.
        return sizes, self._replicas.join(xp, local)

    def restore(
        self, xp: Arrays, tracks: Sequence[Track], sizes: Array, matrix: Array
    ) -> list[Any]:
        """Loads what `save` gave, if it fits these replicas and environments; returns the ops."""
        shares = self._local_shares(sizes, matrix) if xp is HOST else [matrix]
        operations = []
        for replica, state in enumerate(self.states):
            start = 0
            for track in tracks:
                totals, stop = _empty(track, self._width), start + math.prod(track.shape)
                if shares is not None:
                    totals = xp.reshape(shares[replica][:, start:stop], totals.shape)
                operations.append(state.apply(Edit(self.tracks.index(track), totals)))
                start = stop
        return operations

    def _local_shares(self, sizes: np.ndarray, matrix: np.ndarray) -> list[np.ndarray] | None:
        """Each local replica's saved rows, or None if the episodes in progress cannot go on."""
        if not sizes.any():
            return None
        if len(sizes) != self._replicas.count:
            self._warn_of_dropping(f"{len(sizes)} replicas", f"{self._replicas.count}")
            return None
        saved_size = int(sizes[self._replicas.ids[0]])
        if self.batch_size not in (None, saved_size):
            self._warn_of_dropping(f"{saved_size} environments", f"{self.batch_size}")
            return None
        if not saved_size:
            return None
        self._make_room(saved_size)
        shares = np.split(matrix, np.cumsum(sizes))
        return [shares[replica_id] for replica_id in self._replicas.ids]

    def _make_room(self, width: int) -> None:
        if self._width != width:
            self.states, self._width = self._empty_states(width), width

    def _empty_states(self, width: int) -> list[State]:
        return [State(_empty(track, width) for track in self.tracks) for _ in self._replicas.ids]

    def _warn_of_dropping(self, saved: str, present: str) -> None:
        warning = (
            f"The checkpoint was saved with {saved} and there are now {present}, so its episodes "
            "in progress are dropped. Counters and finished episodes are kept."
        )
        if warning != self._last_warning:  # Each member of a set restores by itself.
            logging.warning("%s", warning)
        self._last_warning = warning


def _empty(track: Track, width: int) -> np.ndarray:
    return np.full((width, *track.shape), track.fold.operation.value)
