"""Taking rewards and ends from `info`, where an environment's own are those made for training."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tfmetrics.collect.info import StepInfo
from tfmetrics.core.nests import on_host


class Outcome(NamedTuple):
    """A step of `B` environments, as the first arguments of `Recorder.step`."""

    reward: Any
    terminated: Any
    truncated: Any
    info: Any
    alive: np.ndarray | None = None

    def done(self) -> np.ndarray:
        """`[B]` booleans."""
        return np.logical_or(on_host(self.terminated), on_host(self.truncated))

    def without(self, mask: np.ndarray) -> "Outcome":
        """A copy whose rows in the `[B]` `mask` count for nothing."""
        return self._replace(alive=~mask if self.alive is None else self.alive & ~mask)


class Scoring:
    """Replaces rewards and `terminated` by the info keys given. A step without a key gave 0."""

    def __init__(self, reward_key: str | None, terminated_key: str | None) -> None:
        keys = {"reward": reward_key, "terminated": terminated_key}
        self._keys = {field: key for field, key in keys.items() if key is not None}
        for field, key in self._keys.items():
            if not isinstance(key, str):
                raise ValueError(f"{field}_key must be a key of info, but is {key!r}.")
        self._yet_to_come = set(self._keys)
        self.keys = frozenset(self._keys.values())
        self.is_needed = bool(self._keys)
        self.has_own_ends = terminated_key is not None

    def rescored(self, outcome: Outcome, warn: Callable[[str], None]) -> Outcome:
        """`outcome` with the values of the keys."""
        if not self._keys:
            return outcome
        done = outcome.done()
        info = StepInfo(outcome.info, done.shape)
        fields: dict[str, Any] = {}
        for field, key in self._keys.items():
            column = info.get(key)
            if column is None or not column.present.any():
                fields[field] = np.zeros(done.shape)
                continue
            if column.values.dtype.kind not in "biuf":
                raise ValueError(f"{field}_key is {key!r}, but that holds {column.values!r}.")
            fields[field] = column.values.astype(np.float64)
            fields[field][~column.present] = 0
            self._yet_to_come.discard(field)
        if self._yet_to_come and done.any():
            self._warn_of_missing_keys(info, warn)
        return outcome._replace(**fields)

    def _warn_of_missing_keys(self, info: StepInfo, warn: Callable[[str], None]) -> None:
        for field in sorted(self._yet_to_come):
            warn(
                f"The environment has come to an end without {field}_key={self._keys[field]!r} in "
                f"its info, which counts as 0. The info has the keys {info.names()}."
            )
        self._yet_to_come.clear()
