"""Noticing streams on which the episode rules give a number that the user does not expect."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from absl import logging

from tfmetrics.core.accumulators import Edit, Window
from tfmetrics.core.episodes import Episodes
from tfmetrics.core.spec import Spec
from tfmetrics.runtime.info import InfoReader
from tfmetrics.runtime.state import State

# Resets have dropped nearly every episode once they are this many for each one that finished.
_MOST_DROPPED = 3

_PAID = (
    "%s: boundary rows, whose step_type is LAST, have rewards, which count for nothing. For "
    "TF-Agents' rows with life loss, use MetricSet(metrics, whole_games=True). For a bandit, give "
    'every row the step_type FIRST. Where the ending step also resets, give autoreset="same_step".'
)
_PAID_RESETS = (
    "%s: rows from LAST to FIRST have rewards, which count for nothing. Pay them earlier."
)
_DROPPED = (
    "%s: resets have dropped %d episodes, and only %d have finished. End each with a row to LAST "
    "before the reset; on Atari, turn terminal_on_life_loss off where you measure."
)
_NO_GAMES = (
    "%s: resets have dropped %d games, and only %d have finished. With whole_games, only a row "
    "from LAST to FIRST ends one; leave whole_games out for rows that have none."
)
_CROWDED = (
    "%s: %d episodes ended in one step, more than the window holds, so the last environments stand "
    'for all. Use a buffer_size of at least %d, or buffer_size="report".'
)
_NO_KEY = (
    "Episodes have ended, and none gave the info key %r, so what reads it says nothing true. Name "
    "one of the keys that came: %s."
)


class Audit:
    """Counts along with the metrics, in graphs too, and warns when the host looks.

    Attributes:
        states: for each local replica, the sum of `Episodes.counts`, and the most episodes that
            ended in one step.
    """

    def __init__(self, specs: Mapping[str, Spec], replicas: int) -> None:
        self.states = [State([np.zeros(4), np.zeros(())]) for _ in range(replicas)]
        self._followers = ", ".join(name for name, spec in specs.items() if spec.signal.tracks)
        self._rooms = {
            name: spec.keep.size * max(spec.keep.groups - 1, 1)
            for name, spec in specs.items()
            if isinstance(spec.keep, Window) and spec.signal.tracks
        }
        self._least_room = min(self._rooms.values(), default=math.inf)
        self._said: set[object] = set()

    def edits(self, episodes: Episodes, state: State) -> list[Edit]:
        xp, edits = episodes.xp, [Edit(0, episodes.counts, adds=True)]
        is_open = "windows" not in self._said and episodes.rows.width > self._least_room
        if is_open and not episodes.has_none:
            edits.append(Edit(1, xp.maximum(state[1], episodes.most_at_once())))
        return edits

    def check(self, width: int, readers: Sequence[InfoReader], whole_games: bool) -> None:
        of_pay, of_drops = (_PAID_RESETS, _NO_GAMES) if whole_games else (_PAID, _DROPPED)
        for state in self.states:
            _, episodes, firsts, paid = state[0].tolist()
            if paid:
                self.say("paid", of_pay, self._followers)
            dropped = firsts - episodes - width
            if dropped >= _MOST_DROPPED * max(episodes, width):
                self.say("dropped", of_drops, self._followers, dropped, episodes)
            if width > self._least_room and (at_once := int(state[1])) > self._least_room:
                names = ", ".join(name for name, room in self._rooms.items() if room < at_once)
                self.say("windows", _CROWDED, names, at_once, width)
            for reader in readers if episodes else ():
                if not reader.has_come:
                    others = ", ".join(sorted(reader.others - {reader.info.key})) or "none"
                    self.say(reader.info, _NO_KEY, reader.info.key, others)

    def say(self, topic: object, warning: str, *arguments: object) -> None:
        """Warns once of each topic."""
        if topic not in self._said:
            self._said.add(topic)
            logging.warning(warning, *arguments)
