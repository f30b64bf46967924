"""Every finished episode of a recorder's rows, for an episode log."""

import contextlib
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from tfmetrics.core.arrays import HOST
from tfmetrics.core.episodes import Counts, Fold, Rule
from tfmetrics.core.rows import Batch, Layout
from tfmetrics.core.signals import InGroups, PerEpisode
from tfmetrics.core.sources import REWARD, info_source
from tfmetrics.engine.host import HostPath
from tfmetrics.engine.intake import Intake
from tfmetrics.engine.plan import Plan
from tfmetrics.engine.state import State
from tfmetrics.trajectory import Trajectory

_RETURN, _LENGTH = PerEpisode(REWARD), PerEpisode(None, Fold.COUNT)


class Finished(NamedTuple):
    """`[N]` episodes. `steps` are those that the tape had seen by the end of each.

    Attributes:
        groups: the index of each one's group, or the number of groups for none; None without any.
        infos: for each key, a masked array of its last values.
    """

    steps: np.ndarray
    environments: np.ndarray
    returns: np.ndarray
    lengths: np.ndarray
    groups: np.ndarray | None
    infos: list[np.ma.MaskedArray]


class Tape:
    """Has the kernel write down each episode that ends, with its group and some info keys."""

    def __init__(self, info_keys: Iterable[str], groups: InGroups | None) -> None:
        self._infos = [PerEpisode(info_source(key), Fold.LAST) for key in info_keys]
        self._groups = groups and _RETURN.in_groups(groups.by, groups.size)
        signals = [_RETURN, _LENGTH, *self._infos, *filter(None, [self._groups])]
        self._tracks = list(dict.fromkeys(track for signal in signals for track in signal.tracks))
        self._intake = Intake((s for signal in signals for s in signal.sources()), False)
        self._counts = Counts.zeros(Rule.LIVES)
        self._bytes, self._lock = bytearray(), threading.RLock()
        self.sources = self._intake.sources
        self._path: HostPath | None = None
        self._step: Callable[[Trajectory], None] | None = None

    def __bool__(self) -> bool:
        """Whether it holds any episode."""
        return bool(self._bytes)

    @property
    def num_steps(self) -> int:
        return Counts(*self._counts.tolist()).steps

    def observe(self, rows: Trajectory) -> None:
        """Takes a `[B]` step or a `[T, B]` rollout of NumPy arrays. B never changes."""
        if rows.step_type.ndim == 1 and self._step is not None:
            return self._step(rows)
        layout = Layout.STEP if rows.step_type.ndim == 1 else Layout.TIME_MAJOR
        batch = Batch(HOST, rows.step_type, layout, None)
        path = self._path = self._path or self._path_for(batch.width)
        path.apply(self._intake.rows(HOST, rows, batch))
        if layout is Layout.STEP:
            self._step = self._intake.stepper(lambda: path, batch)

    @contextlib.contextmanager
    def draining(self) -> Iterator[Finished | None]:
        """Gives the episodes that it holds, if any, and forgets them unless the block raises."""
        with self._lock:
            size = len(self._bytes)
            yield self._finished() if size else None
            del self._bytes[:size]

    def _finished(self) -> Finished:
        table = np.frombuffer(bytes(self._bytes)).reshape(-1, 2 + len(self._tracks)).T
        steps, environments = table[:2].astype(np.int64)
        totals = dict(zip(self._tracks, table[2:], strict=True))
        return Finished(
            steps,
            environments,
            totals[_RETURN.total],
            totals[_LENGTH.total].astype(np.int64),
            self._groups.groups(HOST, totals, environments) if self._groups else None,
            [np.ma.array(totals[s.total], mask=totals[s.tracks[0]] == 0) for s in self._infos],
        )

    def _path_for(self, width: int) -> HostPath:
        totals, counts = State(track.start(width) for track in self._tracks), State([self._counts])
        plan = Plan(self.sources, self._tracks, totals, [], counts, Rule.LIVES, False)
        return HostPath(plan, self._bytes)
