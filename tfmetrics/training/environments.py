"""The normalisers of the environments that a run trains in."""

import contextlib
import copy
import time
from typing import Any

import numpy as np

from tfmetrics.collect.envs.normalisers import set_statistics, statistics_in
from tfmetrics.training.callbacks.base import Callback
from tfmetrics.training.callbacks.state import RunState

Statistics = list[dict[str, Any]]

_IN_THE_LOOP = " in the loop"
_SECONDS_BETWEEN_READS = 1.0


class _NormalisedEnv:
    """An environment with normalisers, whose statistics outlast its worker processes.

    Attributes:
        statistics: as at the last `read`.
        when_followed: the same when a later environment was recorded in the loop, if one was.
    """

    def __init__(self, env: object, statistics: Statistics, is_of_loop: bool) -> None:
        self.env, self.is_of_loop = env, is_of_loop
        self.statistics = copy.deepcopy(statistics)
        self.when_followed: Statistics | None = None

    def read(self) -> Statistics:
        with contextlib.suppress(Exception):  # Each library has its errors for a lost worker.
            self.statistics = copy.deepcopy(statistics_in(self.env))
        return self.statistics

    def is_left_behind(self) -> bool:
        """Whether it has taken no step since a later environment was recorded."""
        return self.when_followed is not None and all(
            np.array_equal(now.get("count", ()), then.get("count", ()))
            for now, then in zip(self.read(), self.when_followed, strict=True)
        )

    def take_if_fitting(self, statistics: Statistics) -> None:
        """Those of other shapes belong to another level of a curriculum."""
        if _shapes(statistics) == _shapes(self.statistics):
            set_statistics(self.env, statistics)


def _shapes(statistics: Statistics) -> list[tuple[int, ...]]:
    return [np.shape(each.get("mean", 0)) for each in statistics]


class TrainingEnvironments(Callback):
    """Puts the statistics of their normalisers into checkpoints.

    Those recorded in the loop take the places of those that are left behind, so that a restarted
    program, which records only the level that it has reached, finds that level's statistics.
    """

    def __init__(self) -> None:
        self._earlier: list[_NormalisedEnv] = []
        self._newest: list[_NormalisedEnv] = []  # Those of the last iteration that recorded any.
        self._restored: dict[str, Statistics] = {}  # Until an iteration has passed.
        self._unclaimed: list[Statistics] = []
        self._is_in_loop = self._has_recorded_in_iteration = False
        self._next_read = 0.0

    def add(self, env: object) -> None:
        """Notes an environment, if it has normalisers."""
        is_known = any(each.env is env for each in (*self._earlier, *self._newest))
        if (is_known and self._is_in_loop) or not (statistics := statistics_in(env)):
            return
        new = _NormalisedEnv(env, statistics, self._is_in_loop)
        if not self._is_in_loop:
            self._earlier.append(new)
            return
        if not self._has_recorded_in_iteration:
            self._earlier, self._newest = self._in_use(), []
            self._has_recorded_in_iteration = True
        for each in self._earlier:
            each.when_followed = each.read()
        self._newest.append(new)
        if self._unclaimed:
            new.take_if_fitting(self._unclaimed.pop(0))

    def in_use(self) -> list[object]:
        """The recorded environments that have normalisers, but for those left behind."""
        return [each.env for each in self._in_use()]

    def on_iteration_begin(self, state: RunState) -> None:
        self._is_in_loop, self._has_recorded_in_iteration = True, False

    def on_iteration_end(self, state: RunState) -> None:
        self._restored, self._unclaimed = {}, []
        if time.monotonic() >= self._next_read:  # A signal may end the workers before the save.
            self._next_read = time.monotonic() + _SECONDS_BETWEEN_READS
            for each in self._in_use():
                each.read()

    def get_state(self) -> dict[str, Statistics]:
        return self._restored or {
            f"{index}{_IN_THE_LOOP}" if each.is_of_loop else str(index): each.read()
            for index, each in enumerate(self._in_use())
        }

    def set_state(self, saved: dict[str, Statistics]) -> None:
        in_use = self._in_use()
        of_loop = [statistics for key, statistics in saved.items() if key.endswith(_IN_THE_LOOP)]
        is_curriculum = bool(of_loop or self._newest)
        if len(saved) != len(in_use) and not is_curriculum:
            raise ValueError(
                f"The checkpoint has the normalisers of {len(saved)} environments, but run.record "
                f"was given {len(in_use)} with normalisers. Record the same environments as "
                "before, with the same wrappers, ahead of the loop."
            )
        for each, statistics in zip(in_use, saved.values(), strict=False):
            if is_curriculum:
                each.take_if_fitting(statistics)
            else:
                set_statistics(each.env, statistics)
            each.read()
        self._restored, self._unclaimed = copy.deepcopy(saved), of_loop

    def _in_use(self) -> list[_NormalisedEnv]:
        newest = iter(self._newest)
        places = [next(newest, old) if old.is_left_behind() else old for old in self._earlier]
        return [*places, *newest]
