"""Every episode that eager updates finish, for a log."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfmetrics.core import rules
from tfmetrics.core.arrays import HOST
from tfmetrics.core.signals import PerEpisode, Signal, Track
from tfmetrics.core.sources import REWARD, info_source


class Episodes(NamedTuple):
    """`[N]` episodes. `steps` are those of the group's progress at the end of each.

    Attributes:
        columns: the name of each one's "group", and the last value of each info key; or None.
    """

    steps: np.ndarray
    environments: np.ndarray
    returns: np.ndarray
    lengths: np.ndarray
    columns: dict[str, list[Any]]


class EpisodeList:
    """Asks a group for the episodes that end, and holds them until they are taken.

    Args:
        grouped: a signal whose groups are to be named.
        around: makes each update, which it gets as a function.

    Attributes:
        signals: those whose totals it needs.
    """

    def __init__(
        self,
        info_keys: Sequence[str],
        grouped: Signal | None,
        rule: rules.Rule,
        around: Callable[[Callable[[], Any]], Any],
    ) -> None:
        games = rule is rules.Rule.GAMES
        by, groups = (grouped.by, grouped.groups) if grouped else (None, ())
        self._return = PerEpisode(REWARD, whole_games=games, by=by, groups=groups)
        self._infos = {k: PerEpisode(info_source(k), "last", whole_games=games) for k in info_keys}
        self.signals, self.around = [self._return, *self._infos.values()], around
        self._length = Track.length(rule)
        self._tracks = [self._length, *(track for each in self.signals for track in each.tracks)]
        self._blocks: list[np.ndarray] = []

    def __bool__(self) -> bool:
        return bool(self._blocks)

    def places(self, rows: Mapping[Track, int]) -> np.ndarray:
        """The columns that `add` takes of what the loops list, given where the totals lie."""
        return np.array([0, 1, *(2 + rows[track] for track in self._tracks)])

    def add(self, block: np.ndarray) -> None:
        self._blocks.append(block)

    def take(self) -> Episodes | None:
        """Forgets and returns those that it holds. The group's lock must be held."""
        blocks, self._blocks = self._blocks, []
        if not blocks:
            return None
        table = np.concatenate(blocks).T
        totals = dict(zip(self._tracks, table[2:], strict=True))
        is_known = rules.is_known(HOST, totals[self._return.value]) & (totals[self._length] > 0)
        steps, environments = table[:2, is_known].astype(np.int64)
        totals = {track: column[is_known] for track, column in totals.items()}
        columns = {}
        if (by := self._return.by) is not None:
            label, names = self._return.label, [*self._return.groups, None]
            labels = np.array(by)[environments] + 1 if label is None else totals[label]
            columns["group"] = [names[int(i)] for i in rules.group_of(HOST, labels, len(names) - 1)]
        for key, signal in self._infos.items():
            count, value = (totals[track] for track in signal.tracks)
            columns[key] = np.ma.array(value, mask=count <= 0).tolist()
        lengths = totals[self._length].astype(np.int64)
        return Episodes(steps, environments, totals[self._return.value], lengths, columns)
