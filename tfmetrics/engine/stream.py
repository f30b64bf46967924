"""The episodes in progress of one batch of environments, whose size may be learnt late."""

import itertools
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypedDict

import numpy as np
import tensorflow as tf
from absl import logging

from tfmetrics.core.accumulators import Edit
from tfmetrics.core.arrays import HOST, Array, Arrays, Size
from tfmetrics.core.layout import FINISHED
from tfmetrics.core.signals import RunningTotal, Signal
from tfmetrics.engine.episode_list import EpisodeList
from tfmetrics.engine.inputs import InfoKey, InputReader
from tfmetrics.engine.state import Changes, State
from tfmetrics.runtime.distribute import Replicas
from tfmetrics.trajectory import TrajectoryLike

LENGTH = FINISHED + 1


class SavedStream(TypedDict):
    """The matrix of a stream on a single replica, and what each running total in it means."""

    tracks: list[str]
    totals: np.ndarray


class _LastStep(threading.local):
    """Shortcuts for steps like this thread's last. Replicas' threads get none."""

    fast_path: Callable[[TrajectoryLike], bool] | None = None
    loops: Mapping[np.dtype, Callable[..., int]] = {}  # By the reward's dtype.


class Stream:
    """The running totals of `B` environments: a float64 `[rows, B]` matrix on each local replica.

    The first row says which environments have finished an episode, and the second has the lengths.
    The caller holds the group's lock.

    Args:
        own_list: a list that gets the episodes of this stream alone.

    Attributes:
        batch_size: the size that trajectories must have; None until it is given or learnt.
        num_envs: the size that there is room for. A restore can make room before it is fixed.
        rows: the first row of each running total. With none, there is no row at all.
        lists: all the lists that get its episodes.
        updates: for each replica, the eager update that the group has last made for it.
        loaded_at: the group's steps at its last `load`. A restore at those leaves it as it is.
        bit: what stands for it in `ResetStats`.
    """

    def __init__(
        self, batch_size: int | None, replicas: Replicas, own_list: EpisodeList | None = None
    ) -> None:
        self.batch_size, self.own_list, self._replicas = batch_size, own_list, replicas
        self.in_variables = False
        self.rows: dict[RunningTotal, int] = {}
        self.lists: list[EpisodeList] = []
        self.states: list[
            State
        ] = []  # Changed in place: `Streams` reads it after the stream is gone.
        self.reader: InputReader
        self._unknown: set[RunningTotal] = set()  # Those whose episodes began unseen.
        self._last_warning = ""
        self.loaded_at: int | None = None
        self.bit = 1
        self._make_room(0)

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"in_variables": False, "lists": [], "updates": {}, "last_step": None}

    def __setstate__(self, attributes: dict[str, object]) -> None:
        vars(self).update(attributes)
        self.clear_caches()

    def clear_caches(self) -> None:
        """Drops all that was worked out from the layout of the state."""
        self.updates: dict[int, object] = {}
        self.last_step = _LastStep()

    def set_totals(
        self, signals: Sequence[Signal], length: RunningTotal, keys: Sequence[InfoKey]
    ) -> None:
        """From now on it reads and carries what these need. New totals are not known at first."""
        self.reader = InputReader(signals, keys)
        needed = [total for signal in signals for total in signal.running_totals]
        totals = list(dict.fromkeys([length, *needed] if needed else []))
        if totals == list(self.rows):
            return
        old_rows, old_matrices = self.rows, [state.read()[0] for state in self.states]
        first_rows = itertools.accumulate([LENGTH, *(total.size for total in totals)])
        self.rows = dict(zip(totals, first_rows, strict=False))
        self._make_room(self.num_envs if old_rows and totals else 0, move_to_variables=False)
        if self.num_envs:
            for old, state in zip(old_matrices, self.states, strict=True):
                self._carry_over(old, old_rows, state.arrays[0])
        if self.in_variables:
            self.move_to_variables()

    def _carry_over(
        self, old: np.ndarray, old_rows: Mapping[RunningTotal, int], new: np.ndarray
    ) -> None:
        new[FINISHED] = old[FINISHED]
        for total, row in self.rows.items():
            if total in old_rows:
                new[row:][: total.size] = old[old_rows[total] :][: total.size]
            else:
                new[row:][: total.size] = np.where(old[LENGTH], total.start(False), total.start())

    def check_batch_size(self, batch_size: Size) -> None:
        """Raises unless trajectories of this many environments can be tracked."""
        if not isinstance(batch_size, int):
            raise ValueError(
                "The batch size is unknown while tracing; pass batch_size to the metric, or first "
                "update it with a step_type of static shape."
            )
        if batch_size == 0 or self.batch_size not in (None, batch_size):
            raise ValueError(
                f"The trajectory has batch size {batch_size}, but the metric's batch_size is "
                f"{self.batch_size}. Give each batch of environments a Recorder or metrics of its "
                "own, and check time_major if this is a rollout."
            )

    def has_room_for(self, num_envs: Size) -> bool:
        return not self.rows or self.batch_size == self.num_envs == num_envs

    def fix_batch_size(self, batch_size: int) -> None:
        if self.num_envs not in (0, batch_size):
            self._warn_of_dropping(f"{self.num_envs} environments", f"{batch_size}")
            self._unknown.update(self.rows)
        if self.num_envs != batch_size:
            self._make_room(batch_size)
        self.batch_size = batch_size

    def move_to_variables(self) -> None:
        """Moves the totals into variables, now or as soon as there are any."""
        self.in_variables = True
        if self.num_envs and not self.states[-1].variables:
            self._replicas.each(lambda replica: self.states[replica].move_to_variables())
            self.clear_caches()

    def waiting(self) -> int:
        """The steps so far of the episodes that are the first of their environments."""
        matrices = [state.read()[0] for state in self.states if self.num_envs]
        return sum(int(each[LENGTH, each[FINISHED] == 0].clip(0).sum()) for each in matrices)

    def known_episodes(self) -> np.ndarray:
        """`[B]` booleans for the first replica's episodes that it has seen from their starts."""
        return self.states[0].read()[0][LENGTH] >= 0

    def has_open_episodes(self) -> bool:
        return any(state.read()[0][LENGTH].any() for state in self.states if self.num_envs)

    def copy(self) -> SavedStream:
        """For eager code."""
        return {"tracks": self._meanings(), "totals": np.array(self.states[0].read()[0])}

    def load(self, saved: SavedStream) -> Changes:
        """The edits that undo `copy`, or else leave out the episodes in progress."""
        num_envs = saved["totals"].shape[1]
        if not num_envs:
            return self.start(self.rows, is_known=True)
        if saved["tracks"] != self._meanings() or self.batch_size not in (None, num_envs):
            return self.start(self.rows, is_known=False)
        if self.num_envs != num_envs:
            self._make_room(num_envs)
        return [(self.states[0], Edit(0, saved["totals"]))]

    def unpacked(self, replica: int) -> tuple[tf.Tensor, dict[RunningTotal, tf.Tensor]]:
        """In a graph, the first row and each running total's `[B, ...]` totals."""
        rows = tf.unstack(self.states[replica].variables[0])
        return rows[FINISHED], {
            total: tf.stack(rows[row:][: total.size], 1) if total.shape else rows[row]
            for total, row in self.rows.items()
        }

    def packing(self, finished: tf.Tensor, totals_of: Callable[[RunningTotal], tf.Tensor]) -> Edit:
        """Undoes `unpacked`."""
        rows = [finished]
        for total in self.rows:
            rows += tf.unstack(totals_of(total), axis=1) if total.shape else [totals_of(total)]
        return Edit(0, tf.stack(rows))

    def start(self, totals: Iterable[RunningTotal], is_known: bool) -> Changes:
        """The edits after which the episodes have had no step, or have had steps unseen.

        An episode that is not known counts for no metric of these totals, nor as anyone's first.
        """
        totals = set(totals)
        self._unknown = self._unknown - totals if is_known else self._unknown | totals
        rows = np.array([FINISHED, *self._rows_of(totals)], np.int64)
        edit = Edit(0, self._started()[rows], at=rows) if self.num_envs else None
        return [(state, edit) for state in self.states if edit]

    def save(self, xp: Arrays, totals: Sequence[RunningTotal]) -> tuple[Array, Array]:
        """Every replica's batch size, and a matrix with a row for each of their environments.

        With no room yet, a batch size of -1 says that the episodes are not known.
        """
        if xp is not HOST:  # The graph could not save variables that come later.
            self.check_batch_size(self.batch_size or self.num_envs or None)
            self.fix_batch_size(self.batch_size or self.num_envs)
        local = [xp.swap_axes(xp.take(s.read()[0], self._rows_of(totals))) for s in self.states]
        size = np.int64(self.num_envs or -bool(self._unknown.intersection(totals)))
        (sizes,) = self._replicas.stack(xp, [[size]] * len(local))
        if xp is HOST and sizes.max() <= 0:
            return sizes, local[0]  # Gathering nothing but empty tensors crashes the process.
        return sizes, self._replicas.join(xp, local)

    def restore(
        self, xp: Arrays, totals: Sequence[RunningTotal], sizes: Array, matrix: Array
    ) -> Changes:
        """The edits that load what `save` gave, if it fits these replicas and environments."""
        shares = self._local_shares(sizes, matrix) if xp is HOST else [matrix]
        if shares is None:
            is_ours = len(sizes) == self._replicas.count
            return self.start(
                totals, not np.any(sizes[self._replicas.ids[0]] if is_ours else sizes)
            )
        rows = self._rows_of(totals)
        turned = (xp.swap_axes(xp.reshape(share, [self.num_envs, len(rows)])) for share in shares)
        return [(s, Edit(0, each, at=rows)) for s, each in zip(self.states, turned, strict=True)]

    def _meanings(self) -> list[str]:
        return [f"{t.source and t.source.label} {t.shape} {t.fold:d} {t.gamma}" for t in self.rows]

    def _rows_of(self, totals: Iterable[RunningTotal]) -> np.ndarray:
        return np.array([self.rows[t] + i for t in totals for i in range(t.size)], np.int64)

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
        if self.num_envs != saved_size:
            self._make_room(saved_size)
        shares = np.split(matrix, np.cumsum(sizes.clip(0)))
        return [shares[replica_id] for replica_id in self._replicas.ids]

    def _started(self) -> np.ndarray:
        starts = [t.start(t not in self._unknown) for t in self.rows for _ in range(t.size)]
        return np.repeat(np.array([0.0, *starts] if starts else [])[:, None], self.num_envs, 1)

    def _make_room(self, num_envs: int, move_to_variables: bool = True) -> None:
        self.num_envs = num_envs
        self.states[:] = [State([self._started()]) for _ in self._replicas.ids]
        self.clear_caches()
        if move_to_variables and self.in_variables:
            self.move_to_variables()

    def _warn_of_dropping(self, saved: str, present: str) -> None:
        warning = (
            f"The checkpoint was saved with {saved} and there are now {present}, so its episodes "
            "in progress are dropped. Counters and finished episodes are kept."
        )
        if warning != self._last_warning:  # Each member of a set restores by itself.
            logging.warning("%s", warning)
        self._last_warning = warning
