"""ale-py's `AtariVectorEnv`."""

from collections.abc import Iterator
from typing import Any

from tfmetrics.collect.adapters.base import Options
from tfmetrics.collect.adapters.vector import VectorAdapter, refuse_asynchronous


class AleAdapter(VectorAdapter):
    _remedy_for_lost_info = 'Make it with autoreset_mode="NextStep".'

    def __init__(self, env: Any, options: Options) -> None:
        refuse_asynchronous(env, env.unwrapped.batch_size)
        super().__init__(env, options)

    def doubts(self) -> Iterator[str]:
        spec = self.env.unwrapped.spec  # Only `make_vec` keeps the arguments.
        if spec is None:
            yield (
                "AtariVectorEnv clips rewards by default, and does not say whether this one does. "
                "If so, returns are not the game's score. Make it with gymnasium.make_vec and "
                "reward_clipping=False."
            )
            return
        if spec.kwargs.get("reward_clipping", True):
            yield (
                "AtariVectorEnv clips rewards, so returns are not the game's score. Make it with "
                "reward_clipping=False, and put gymnasium.wrappers.vector.ClipReward outside "
                "RecordMetrics."
            )
        if spec.kwargs.get("episodic_life") or spec.kwargs.get("life_loss_info"):
            yield (
                "AtariVectorEnv ends an episode when a life is lost, so returns are not the "
                "game's score. Make it without episodic_life and life_loss_info."
            )
