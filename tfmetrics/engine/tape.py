"""Every finished episode of some rows, for an episode log."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from tfmetrics.core.arrays import HOST
from tfmetrics.core.episodes import Counts, Fold
from tfmetrics.core.fields import step_type_of
from tfmetrics.core.rows import Batch, Layout
from tfmetrics.core.signals import InGroups, PerEpisode
from tfmetrics.core.sources import REWARD, info_source
from tfmetrics.engine.host import HostPath
from tfmetrics.engine.intake import Intake
from tfmetrics.engine.plan import Plan
from tfmetrics.engine.state import State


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

    def __init__(
        self, info_keys: Iterable[str], groups: InGroups | None, whole_games: bool | None
    ) -> None:
        signal = functools.partial(PerEpisode, whole_games=whole_games)
        self._return, self._length = signal(REWARD), signal(None, Fold.COUNT)
        self._infos = [signal(info_source(key), Fold.LAST) for key in info_keys]
        self._groups = groups and self._return.in_groups(groups.by, groups.size)
        signals = [self._return, self._length, *self._infos, *filter(None, [self._groups])]
        self._tracks = list(dict.fromkeys(track for signal in signals for track in signal.tracks))
        self._intake = Intake((s for signal in signals for s in signal.sources()), False)
        self._counts = Counts.zeros(self._return.rule)
        self._bytes, self._lock = bytearray(), threading.RLock()
        self.sources = self._intake.sources
        self._path: HostPath | None = None
        self._step: tuple[Any, Callable[[Any], None]] | None = None
        self._knows_starts = True

    def __bool__(self) -> bool:
        """Whether it holds any episode."""
        return bool(self._bytes)

    @property
    def num_steps(self) -> int:
        return Counts(*self._counts.tolist()).steps

    def observe(self, rows: Any, layout: Layout) -> None:
        """Takes a step or a rollout, in eager code. B never changes."""
        shape = getattr(rows.step_type, "shape", None) if layout is Layout.STEP else None
        if self._step is not None and shape == self._step[0]:
            return self._step[1](rows)
        batch = Batch(HOST, step_type_of(HOST, rows), layout, None)
        path = self._path = self._path or self._path_for(batch.width)
        path.apply(self._intake.rows(HOST, rows, batch))
        if shape is not None:
            self._step = shape, self._intake.stepper(lambda: path, batch)

    def leave_out_unfinished(self) -> None:
        """Takes the next rows to be within episodes whose starts it has not seen."""
        self._path, self._step, self._knows_starts = None, None, False

    @contextlib.contextmanager
    def draining(self) -> Iterator[Finished | None]:
        """Gives the episodes that it holds, if any, and forgets them unless the block raises."""
        with self._lock:
            size = len(self._bytes)
            yield self._finished() if size else None
            del self._bytes[:size]

    def _finished(self) -> Finished:
        table = np.frombuffer(bytes(self._bytes)).reshape(-1, 2 + len(self._tracks)).T
        table = table[:, table[2 + self._tracks.index(self._length.total)] > 0]
        steps, environments = table[:2].astype(np.int64)
        totals = dict(zip(self._tracks, table[2:], strict=True))
        return Finished(
            steps,
            environments,
            totals[self._return.total],
            totals[self._length.total].astype(np.int64),
            self._groups.groups(HOST, totals, environments) if self._groups else None,
            [np.ma.array(totals[s.total], mask=totals[s.tracks[0]] == 0) for s in self._infos],
        )

    def _path_for(self, width: int) -> HostPath:
        totals = State(track.start(width, self._knows_starts) for track in self._tracks)
        counts, rule = State([self._counts]), self._return.rule
        plan = Plan(self.sources, self._tracks, totals, [], counts, rule, False)
        return HostPath(plan, self._bytes)
