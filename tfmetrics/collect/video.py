"""Rendering the first environment of a batch."""

from typing import Any

import gymnasium as gym
import numpy as np

from tfmetrics.collect.envs.inspection import is_vec_env, layers
from tfmetrics.core.nests import on_host

_REMEDY = 'Create it with render_mode="rgb_array", or turn video off.'


class Camera:
    """Takes frames of `env`. It raises a ValueError at once if that renders no arrays.

    Attributes:
        fps: the environment's own frame rate, or else 30.
    """

    def __init__(self, env: object) -> None:
        # A vector would render all its members, so take the first where it can be reached.
        singles = (layer for layer in layers(env) if not _is_vector(layer))
        self._env: Any = next(singles, env)
        mode = getattr(self._env, "render_mode", "rgb_array")
        if mode != "rgb_array" or not hasattr(self._env, "render"):
            raise ValueError(
                f"Cannot record a video of env, because its render_mode is {mode!r}. {_REMEDY}"
            )
        self.fps = getattr(self._env, "metadata", {}).get("render_fps") or 30

    def frame(self) -> np.ndarray:
        """What the first environment looks like now, as `[H, W, C]`."""
        try:
            frames = self._env.get_images() if is_vec_env(self._env) else self._env.render()
        except NotImplementedError:
            frames = None
        frame = frames[0] if isinstance(frames, list | tuple) else frames
        if frame is None:
            raise ValueError(f"Cannot record a video of env, because it renders nothing. {_REMEDY}")
        frame = on_host(frame)
        return frame[0] if frame.ndim == 4 else frame


def _is_vector(env: object) -> bool:
    return isinstance(env, gym.vector.VectorEnv) or is_vec_env(env)
