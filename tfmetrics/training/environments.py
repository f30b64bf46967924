"""The environments that a run trains in."""

from typing import Any

from tfmetrics.callbacks.base import Callback
from tfmetrics.collect.adapters.normalisers import set_statistics, statistics_in


class TrainingEnvironments(Callback):
    """Puts the statistics of their normalisers into checkpoints.

    Attributes:
        envs: the recorded environments that have normalisers.
    """

    def __init__(self) -> None:
        self.envs: list[Any] = []

    def get_state(self) -> dict[str, Any]:
        return {str(index): statistics_in(env) for index, env in enumerate(self.envs)}

    def set_state(self, saved: dict[str, Any]) -> None:
        if len(saved) != len(self.envs):
            raise ValueError(
                f"The checkpoint has the normalisers of {len(saved)} environments, but run.record "
                f"was given {len(self.envs)} with normalisers. Record the same environments as "
                "before, with the same wrappers, ahead of the loop."
            )
        for env, statistics in zip(self.envs, saved.values(), strict=True):
            set_statistics(env, statistics)
