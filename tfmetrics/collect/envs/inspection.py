"""Looking into an environment: its wrappers, its members, its worker processes and its frames."""

import functools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from tfmetrics.core.nests import on_host

Env = Any  # An environment or a wrapper, of any package.
EnvData = Any  # What one takes or gives: an action, an observation, an info, or a tuple of those.

_INNER = "env", "venv", "aec_env", "par_env", "gym_env"
_WRAPPING_PACKAGES = "gym", "pettingzoo", "stable_baselines3", "supersuit"
_TIME_LIMITS = (
    "_max_episode_steps",  # Gymnasium's TimeLimit.
    "max_episode_steps",  # Gymnasium's specs and EnvPool.
    "max_num_frames_per_episode",  # ale-py.
    "max_cycles",  # PettingZoo.
    "_duration",  # TF-Agents' TimeLimit.
)
_ATARI_LIMIT = 108_000
_VIDEO_REMEDY = 'Create it with render_mode="rgb_array", or turn video off.'
_SKIPS_THE_OUTERMOST = gym.__version__.startswith("1.0.")  # Its `set_wrapper_attr` does.


def is_from(env: object, package: str) -> bool:
    """Whether the class of `env`, or one of its bases, belongs to `package`."""
    kind: type = env.__class__  # Not `type(env)`: a recorded `VecEnv` passes for what it wraps.
    return package in _packages_of(kind)


@functools.lru_cache
def _packages_of(kind: type) -> set[str]:
    return {base.__module__.partition(".")[0] for base in kind.__mro__}


def class_names(value: object) -> set[str]:
    """The names of its class and its bases."""
    return {kind.__name__ for kind in type(value).__mro__}


def is_vector(env: object) -> bool:
    """Whether `env` is a vector environment of Gymnasium's or of Stable-Baselines3's."""
    return isinstance(env, gym.vector.VectorEnv) or is_vec_env(env)


def is_vec_env(env: object) -> bool:
    """Whether `env` is a `VecEnv` of Stable-Baselines3's."""
    return is_from(env, "stable_baselines3") and not isinstance(env, gym.Env)


def has_supersuit_workers(env: object) -> bool:
    """Whether `env` is the vector environment of SuperSuit's that runs in worker processes."""
    return is_from(env, "supersuit") and "procs" in vars(env)


def inside(env: object) -> list[object]:
    """The environments that `env` directly holds, within this process."""
    if is_from(env, "tf_agents"):
        return _inside_tf_agents(env)
    is_ours = isinstance(env, gym.Wrapper | gym.vector.VectorWrapper | gym.vector.SyncVectorEnv)
    if not (is_ours or any(is_from(env, package) for package in _WRAPPING_PACKAGES)):
        return []
    held = vars(env)
    members = held.get("envs") or held.get("vec_envs")
    return [held[name] for name in _INNER if name in held][:1] or list(members or ())


def layers(env: object) -> Iterator[object]:
    """`env` and everything in it, from the outside in."""
    yield env
    for inner in inside(env):
        yield from layers(inner)


def _inside_tf_agents(env: Env) -> list[object]:
    kind = type(env)  # Their wrappers would pass a question to the instance on.
    if hasattr(kind, "wrapped_env"):
        return [env.wrapped_env()]
    single = [getattr(env, name) for name in ("pyenv", "gym") if hasattr(kind, name)]
    return single or list(env.envs if hasattr(kind, "envs") else ())


def own_time_limit(env: object) -> int:
    """The most steps of an episode that any part of `env` declares, or else 0."""
    settings: list[Mapping[str, object]] = []
    for layer in layers(env):
        spec = getattr(layer, "spec", None) if is_from(layer, "gymnasium") else None
        settings += [getattr(each, "__dict__", {}) for each in (layer, spec)]
        settings.append(getattr(spec, "kwargs", {}))
        settings.append(getattr(layer, "config", {}) if is_from(layer, "envpool") else {})
    limits = [each.get(name) for each in settings for name in _TIME_LIMITS]
    names = {type(layer).__name__ for layer in layers(env)}
    if (workers := WorkerProcesses.of(env)) is not None:
        names.update(*workers.stacks)
        limits += workers.get(_TIME_LIMITS[0]) if workers.all_have(_TIME_LIMITS[0]) else ()
    limits.append(_ATARI_LIMIT if names & {"AtariEnv", "AtariVectorEnv"} else 0)
    # EnvPool spells "none" as the largest int32.
    return max(int(n) for n in limits if isinstance(n, int | float | np.integer) and n < 2**31 - 1)


class WorkerProcesses:
    """Access to the workers of an `AsyncVectorEnv`, or of Stable-Baselines3's `SubprocVecEnv`.

    Asking for an attribute that a worker lacks would end it, so see `all_have` first.

    Attributes:
        stacks: for each worker, the names of its wrappers' classes, from the outside in.
    """

    def __init__(self, env: Env) -> None:
        self.env = env
        self._call = env.env_method if is_vec_env(env) else env.call
        self.stacks = [re.findall(r"<(\w+)", text) for text in self._call("__str__")]

    @classmethod
    def of(cls, env: object) -> "WorkerProcesses | None":
        """The workers that run `env`, if it has any."""
        for layer in layers(env):
            is_theirs = is_vec_env(layer) and "processes" in vars(layer)
            if is_theirs or isinstance(layer, gym.vector.AsyncVectorEnv):
                return cls(layer)
        return None

    def all_have(self, attribute: str) -> bool:
        return all(self._call("has_wrapper_attr", attribute))

    def get(self, attribute: str) -> Sequence[EnvData]:
        return self.env.get_attr(attribute)

    def set(self, attribute: str, values: Sequence[object]) -> None:
        if _SKIPS_THE_OUTERMOST and any(attribute in each for each in self._call("__dir__")):
            raise ValueError(
                f"Gymnasium 1.0 cannot set {attribute} of the outermost wrapper in a worker "
                "process, so an evaluation would change it. Upgrade Gymnasium, or run the "
                "environments in this process."
            )
        if not is_vec_env(self.env):
            self.env.set_attr(attribute, list(values))
            return
        for index, value in enumerate(values):  # Its `set_attr` reaches only the outermost wrapper.
            self.env.env_method("set_wrapper_attr", attribute, value, indices=index)


class Camera:
    """Renders the first environment of `env`. It raises at once if that gives no arrays.

    Attributes:
        fps: the environment's own frame rate, or else 30.
    """

    def __init__(self, env: object) -> None:
        # A vector would render all its members, so take the first where it can be reached.
        singles = (layer for layer in layers(env) if not is_vector(layer))
        self._env: Env = next(singles, env)
        mode = getattr(self._env, "render_mode", "rgb_array")
        if mode != "rgb_array" or not hasattr(self._env, "render"):
            raise ValueError(
                f"Cannot record a video of env, because its render_mode is {mode!r}. "
                f"{_VIDEO_REMEDY}"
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
            raise ValueError(
                f"Cannot record a video of env, because it renders nothing. {_VIDEO_REMEDY}"
            )
        frame = on_host(frame)
        return frame[0] if frame.ndim == 4 else frame
