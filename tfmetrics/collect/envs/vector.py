"""Gymnasium's `VectorEnv`, in any autoreset mode."""

from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from tfmetrics.collect.envs.base import Options
from tfmetrics.collect.envs.gymnasium import WrappableAdapter, sampler
from tfmetrics.collect.envs.scoring import Outcome
from tfmetrics.collect.envs.taps import Batches
from tfmetrics.collect.info import StepInfo
from tfmetrics.collect.observers import Observers
from tfmetrics.collect.step_types import DISABLED, NEXT_STEP, SAME_STEP, autoreset_mode, is_paid
from tfmetrics.core.arrays import HOST

_ASYNC_KEEPS_ENDS = np.lib.NumpyVersion(gym.__version__) < "1.5.0"
# These reset everything, whatever the `reset_mask`. Gymnasium 1.0 knows no masks at all.
_IGNORE_MASKS = "gymnasium.envs." if hasattr(gym.vector, "AutoresetMode") else "gymnasium."
_NO_MODE = (
    "env declares no autoreset mode, and its steps do not show which it uses. Pass "
    'autoreset="next_step" if the step after an episode\'s end only resets, or "same_step" if '
    "that step is the first of the next episode."
)


class VectorAdapter(WrappableAdapter):
    """If nothing declares the mode, it is "same_step" once a step shows that, or else refused."""

    def __init__(self, env: Any, options: Options) -> None:
        inner, declared = env.unwrapped, self._declared_mode(env)
        mode = autoreset_mode(options.autoreset or declared or SAME_STEP)
        super().__init__(env, options, env.num_envs, mode)
        self._is_guessing = not (options.autoreset or declared or _NO_MODE in self.notes.judged)
        self._is_mode_certain = bool(declared) and mode == autoreset_mode(declared) != DISABLED
        self._ignores_masks = type(inner).__module__.startswith(_IGNORE_MASKS)
        # Without shared memory, a worker that was about to reset does so even after `reset()`.
        is_async = isinstance(inner, gym.vector.AsyncVectorEnv) and mode == NEXT_STEP
        self._keeps_ends = is_async and not inner.shared_memory and _ASYNC_KEEPS_ENDS
        self._knows_reset_rows |= self._keeps_ends

    def connect(self, observers: Observers, marks: Mapping[int, bool] | None = None) -> None:
        super().connect(observers, marks)
        scorings = self.feed.scorings
        self._tap = next((s.taps[0] for s in scorings if isinstance(s, Batches)), None)
        has_one_tap = self._tap is not None and len(self._taps) == 1
        needs_more = (
            len(scorings) > has_one_tap
            or self._feeds[1:]
            or self._knows_reset_rows
            or self._is_guessing
        )
        reads_more = self._fields & {"observation", "action"}
        self._is_direct = self.autoreset in (NEXT_STEP, SAME_STEP) and not (
            needs_more or reads_more
        )

    def reset(self, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        mask = options.get("reset_mask") if options else None  # The environment pops it.
        mask = None if mask is None or self._ignores_masks else np.array(mask)
        outputs = self._listening("reset", seed=seed, options=options)
        self._note_reset(outputs[0], self._batch_info(outputs[1]), mask)
        if self._keeps_ends:
            self._ended = self._ended | self.notes.ended
        return outputs

    def step(self, action: Any) -> Any:
        if self._is_direct and not self._tells_policy:
            if (tap := self._tap) is None:
                reward = (outputs := self.env.step(action))[1]
            else:
                try:
                    tap.attach()
                    outputs, reward = self.env.step(action), tap.reward
                finally:
                    tap.detach()
            self.row = self.feed.recorder.step(reward, outputs[2], outputs[3], outputs[4])
            return outputs
        outputs = super().step(action)
        if self._keeps_ends:
            self.notes.ended = self._ended
        return outputs

    def random_policy(self, seed: int | None) -> Callable[[Any], Any]:
        return sampler(self.env.action_space, seed)

    def _declared_mode(self, env: Any) -> Any:
        # Up to Gymnasium 1.3, vector environments of one class share their metadata. ale-py writes
        # into that of the base class.
        metadata = {} if env.metadata is gym.vector.VectorEnv.metadata else env.metadata
        declared = getattr(env.unwrapped, "autoreset_mode", None) or metadata.get("autoreset_mode")
        is_gymnasiums = type(env.unwrapped).__module__.startswith("gymnasium.")
        return declared or (NEXT_STEP if is_gymnasiums else None)  # 1.0 has just the one mode.

    def _outcome(self, *outputs: Any) -> Outcome:
        outcome = Outcome(*outputs)
        if self._is_guessing:
            self._look_for_the_mode(outcome)
        return outcome

    def _look_for_the_mode(self, outcome: Outcome) -> None:
        done = outcome.done()
        is_told = done.any() and StepInfo(outcome.info, done.shape).has_final_entries()
        if is_told or (self._ended & ~done & is_paid(HOST, outcome.reward, 1)).any():
            self._is_guessing = False
            self.notes.judged.add(_NO_MODE)
        elif self._ended.any():
            raise ValueError(_NO_MODE)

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
