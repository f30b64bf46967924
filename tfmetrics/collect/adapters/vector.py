"""Gymnasium's `VectorEnv`, in any autoreset mode."""

from collections.abc import Callable, Iterator
from typing import Any

import gymnasium as gym
import numpy as np

from tfmetrics.collect.adapters.base import Options, Sink
from tfmetrics.collect.adapters.gymnasium import WrappableAdapter, sampler
from tfmetrics.collect.adapters.scoring import Outcome
from tfmetrics.collect.info import StepInfo
from tfmetrics.collect.step_types import DISABLED, NEXT_STEP, SAME_STEP, autoreset_mode

_ASYNC_KEEPS_ENDS = np.lib.NumpyVersion(gym.__version__) < "1.5.0"
# These reset everything, whatever the `reset_mask`. Gymnasium 1.0 knows no masks at all.
_IGNORE_MASKS = "gymnasium.envs." if hasattr(gym.vector, "AutoresetMode") else "gymnasium."


class VectorAdapter(WrappableAdapter):
    _usual_autoreset = NEXT_STEP
    _remedy_for_lost_info: str | None = None  # Set if a reset within a step overwrites its info.

    def __init__(self, env: Any, options: Options) -> None:
        inner = env.unwrapped
        # Up to Gymnasium 1.3, vector environments of one class share their metadata.
        declared = options.autoreset or getattr(inner, "autoreset_mode", None)
        declared = declared or env.metadata.get("autoreset_mode")
        mode = autoreset_mode(declared or self._usual_autoreset)
        super().__init__(env, options, env.num_envs, mode)
        module = type(inner).__module__
        # Gymnasium 1.0 has a single mode, and does not declare it.
        self._is_guessing = not (declared or module.startswith("gymnasium."))
        self._ignores_masks = module.startswith(_IGNORE_MASKS)
        # Without shared memory, a worker that was about to reset does so even after `reset()`.
        is_async = isinstance(inner, gym.vector.AsyncVectorEnv) and mode == NEXT_STEP
        self._keeps_ends = is_async and not inner.shared_memory and _ASYNC_KEEPS_ENDS

    def doubts(self) -> Iterator[str]:
        if self._is_guessing:
            yield (
                f"{type(self.env.unwrapped).__name__} declares no autoreset mode, so it is taken "
                f'to be "{self.autoreset}". The wrong mode loses or adds a step in every episode; '
                'give autoreset="same_step" or "next_step".'
            )

    def connect(self, sink: Sink) -> None:
        super().connect(sink)
        needs_more = self._scoring.is_needed or self._keeps_ends or self.autoreset == DISABLED
        reads_more = sink.observers.fields & {"observation", "action"}
        self._is_direct = not (needs_more or reads_more or sink.is_temporary)

    def reset(self, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        mask = options.get("reset_mask") if options else None  # The environment pops it.
        mask = None if mask is None or self._ignores_masks else np.array(mask)
        outputs = self.env.reset(seed=seed, options=options)
        self._note_reset(outputs[0], outputs[1], mask)
        if self._remedy_for_lost_info and self.autoreset == SAME_STEP:
            self._warn_of_lost_info(StepInfo(outputs[1], (self.num_envs,)))
        if self._keeps_ends:
            self._ended = self._ended | self.notes.ended
            self._miss_too(self._ended)
        return outputs

    def step(self, action: Any) -> Any:
        if self._is_direct and self._missed is None:
            outputs = self.env.step(action)
            self.row = self.sink.recorder.step(outputs[1], outputs[2], outputs[3], outputs[4])
            return outputs
        outputs = super().step(action)
        if self._keeps_ends:
            self.notes.ended = self._ended
        return outputs

    def random_policy(self, seed: int | None) -> Callable[[Any], Any]:
        return sampler(self.env.action_space, seed)

    def _outcome(self, reward: Any, terminated: Any, truncated: Any, info: Any) -> Outcome:
        return Outcome(reward, terminated, truncated, info)

    def _warn_of_lost_info(self, of_reset: StepInfo) -> None:
        read = self.sink.observers.info_keys | self._scoring.keys
        if lost := sorted(read.intersection(of_reset.names())):
            self.warn(
                f"{type(self.env.unwrapped).__name__} overwrites the last step's info with the "
                f"reset's, so there {lost} describe the next episode. {self._remedy_for_lost_info}"
            )

    def _reset_ended(self) -> Any:
        return self.reset(options={"reset_mask": self._ended})[0]


class UnbatchedSpaceAdapter(VectorAdapter):
    """For a vector environment whose `action_space` is that of one environment."""

    def random_policy(self, seed: int | None) -> Callable[[Any], Any]:
        space = self.env.action_space
        if space is self.env.unwrapped.action_space:
            space = gym.vector.utils.batch_space(space, self.num_envs)
        return sampler(space, seed)


def refuse_asynchronous(env: Any, batch_size: int) -> None:
    """Raises if a step of `env` gives only those environments that were ready first."""
    if 0 < batch_size != env.num_envs:
        raise ValueError(
            f"env is asynchronous: a step gives {batch_size} of its {env.num_envs} environments. "
            f'Step it yourself, and give the results to Recorder(metrics, "next_step", '
            f'num_envs={env.num_envs}) with env_ids=info["env_id"], as docs/recipes.md shows.'
        )
