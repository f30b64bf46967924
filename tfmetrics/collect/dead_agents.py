"""Telling flags that stay true for dead agents from episodes of one step, under "same_step"."""

import numpy as np

# Rows that are not said to be agents may be environments whose episodes are often very short.
_REPEATS_OF_ROWS = 3
_MOST_GAMES = 10  # In so many, all have ended together.


class DeadAgents:
    """Judges the first steps that follow an agent's end while others of its world play on.

    Args:
        num_agents: those of a world, if the flags have axes for them. Or else all rows may be.
    """

    def __init__(self, num_rows: int, num_agents: int | None) -> None:
        self._are_agents, self._worlds = num_agents is not None, (-1, num_agents or num_rows)
        self._has_ended = self._has_lasted = np.zeros(num_rows, bool)
        self._repeats = self._games = 0

    def restart(self, mask: np.ndarray) -> None:
        self._has_ended = self._has_ended & ~mask

    def is_trusted_after(self, done: np.ndarray) -> bool:
        """Takes `[B]` or `[T, B]` booleans, and raises if they show a flag that stays true."""
        if not (done.any() or self._has_ended.any()):
            self._has_lasted = np.ones_like(self._has_lasted)
            return False
        return any(map(self._step, np.atleast_2d(done)))

    def _step(self, done: np.ndarray) -> bool:
        if (self._has_ended & ~done).any():
            return True
        self._repeats += bool((self._has_ended & (self._has_lasted | self._are_agents)).any())
        if self._repeats >= (1 if self._are_agents else _REPEATS_OF_ROWS):
            raise ValueError(
                "A done flag stays true after an episode's end while others play on, so each of "
                "those steps would count as an episode. If that is a dead agent, pass alive, with "
                "False for the steps after its end. If those are episodes of one step, pass alive "
                "with True for all."
            )
        worlds = done.reshape(self._worlds)
        is_over = worlds.all(axis=1, keepdims=True)
        self._has_ended, self._has_lasted = (worlds & ~is_over).ravel(), self._has_lasted | ~done
        if is_over.any():
            self._games, self._repeats, self._has_lasted = self._games + 1, 0, ~done
        return self._games >= _MOST_GAMES
