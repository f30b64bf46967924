"""Eager updates: one call of the C kernel, or NumPy's operations where that was not compiled."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from absl import logging

from tfmetrics import kernel
from tfmetrics.core.accumulators import Count, Latest, Moments, Tally
from tfmetrics.core.arrays import HOST
from tfmetrics.core.episodes import Episodes, Track
from tfmetrics.core.nests import map_arrays
from tfmetrics.core.rows import Rows
from tfmetrics.core.signals import InGroups, PerEpisode, PerStep, SideBySide
from tfmetrics.core.sources import REWARD
from tfmetrics.core.windows import Window
from tfmetrics.engine.audit import check_rows
from tfmetrics.engine.plan import Plan, Sink
from tfmetrics.engine.state import show_count, write_arrays

_KEEPS = {Count: 0, Window: 1, Moments: 2, Latest: 3, Tally: 4}  # As in kernel.h.


class HostPath:
    """Applies rows to the arrays of a plan: all of them, or none.

    If there is a `tape`, it gains float64s for each episode that ends: the steps so far, the
    environment, and the total of each track.

    Attributes:
        attempt: takes the fields of `Rows`, which need not have been checked. It applies them and
            says so, if the kernel can read them as they are and they keep the rules.
    """

    def __init__(self, plan: Plan, tape: bytearray | None = None) -> None:
        self._plan, self._tape, native = plan, tape, kernel.native
        for _, keep, state in plan.sinks:  # A copy may hold an assignment that nothing has seen.
            if isinstance(keep, Count):
                show_count(keep, state)
        self._has_kernel = native is not None
        self.attempt: Callable[..., bool] = lambda *fields: False
        if self._has_kernel:
            self.attempt = functools.partial(
                native.apply, native.make_plan(*_arguments(plan)), tape
            )
        else:
            _say_that_it_is_slower()

    def apply(self, rows: Rows) -> None:
        """Raises if the rows break the rules."""
        if self.attempt(*rows):
            return
        check_rows(rows, self._plan.refuses_paid)
        if not (self._has_kernel and self.attempt(*_as_float64(rows))):  # C has no float16, say.
            self._apply_in_numpy(rows)

    def _apply_in_numpy(self, rows: Rows) -> None:
        if len(rows.step_type):
            episodes, changes = self._plan.update(HOST, rows)
            if self._tape is not None:
                self._tape += self._as_tape(episodes).tobytes()
            write_arrays(changes)

    def _as_tape(self, episodes: Episodes) -> np.ndarray:
        plan, width = self._plan, episodes.rows.width
        steps = HOST.count(HOST.reshape(episodes.steps(plan.rule), [-1, width])).cumsum()
        so_far = np.repeat(plan.counts.arrays[0][0] + steps, width)
        columns = [so_far, episodes.environments(), *episodes.totals.values()]
        return np.stack([column[episodes.ends(plan.rule)] for column in columns], 1).astype(float)


@functools.cache
def _say_that_it_is_slower() -> None:
    logging.warning(
        "tfmetrics was installed without its C kernel, so eager steps are many times slower. The "
        "results are the same. To get the kernel, install a C compiler and reinstall tfmetrics."
    )


def _as_float64(rows: Rows) -> Rows:
    def widened(value: Any) -> Any:
        if isinstance(value, list):
            return [map_arrays(widened, pair) for pair in value]
        return value.astype(np.float64) if isinstance(value, np.ndarray) else value

    return map_arrays(widened, rows)


def _arguments(plan: Plan) -> tuple[Any, ...]:
    """The arguments of `make_plan`, which kernel/native.pyi describes."""
    sources = {source: index for index, source in enumerate([REWARD, *plan.sources])}
    tracks = {track: index for index, track in enumerate(plan.tracks)}

    shapes = {source: source.shape for source in plan.sources}
    for signal, keep, _ in plan.sinks:  # Actions have the shape that their window has learnt.
        if isinstance(signal, PerStep) and isinstance(keep, Window):
            shapes[signal.source] = keep.shape

    def of_track(track: Track, totals: np.ndarray) -> tuple[Any, ...]:
        source = -1 if track.source is None else sources[track.source]
        lengths = -1 if track.gamma == 1 else tracks[track.lengths]
        return track.rule, track.fold, source, lengths, track.gamma, totals

    def of_sink(sink: Sink) -> tuple[Any, ...]:
        signal, keep, state = sink
        source, columns, given, is_mean, label, labels = -1, [], -1, False, -1, None
        if isinstance(signal, PerStep):
            source = sources[signal.source]
        if isinstance(signal, SideBySide):
            columns = [tracks[track] for track in signal.columns]
        if isinstance(signal, PerEpisode):
            columns, is_mean = [tracks[signal.total]], signal.is_mean
            given = -1 if signal.given is None else tracks[signal.given]
        if isinstance(signal, InGroups) and signal.label is not None:
            label = tracks[signal.label]
        elif isinstance(signal, InGroups):
            labels = np.array(signal.by, np.int64)
        is_narrow = isinstance(keep, Count) and len(state.arrays) > 1
        return (
            *(_KEEPS[type(keep)], signal.rule, signal.of_episodes),
            *(source, columns, given, is_mean, label, labels),
            *(getattr(keep, "size", 1), getattr(keep, "groups", 0) or 1),
            *(state.arrays[1:2] if is_narrow else state.arrays[:3]),
        )

    return (
        plan.rule,
        plan.refuses_paid,
        plan.counts.arrays[0],
        len(plan.totals.arrays[0]) if plan.tracks else 0,
        [math.prod(shapes[source]) for source in plan.sources],
        list(map(of_track, plan.tracks, plan.totals.arrays)),
        list(map(of_sink, plan.sinks)),
    )
