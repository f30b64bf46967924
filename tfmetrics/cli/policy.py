"""A saved network as a policy for a vector environment."""

import pathlib
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
import tensorflow as tf

from tfmetrics.collect.driver import Policy


def load_policy(path: pathlib.Path, env: gym.vector.VectorEnv) -> Policy:
    """The Keras file or SavedModel at `path`, which maps `[B, ...]` observations to one tensor.

    For a discrete action that is a value for each action, of which the highest is taken, or the
    integer action itself. For any other it is the action, clipped to a box's bounds.
    """
    if not path.exists():
        raise ValueError(f"--policy {path} does not exist; give a Keras file or a SavedModel.")
    try:
        network = _load_saved_model(path) if path.is_dir() else _load_keras(path)
    except Exception as error:  # The loaders raise all kinds.
        raise ValueError(
            f"--policy {path} is not a Keras file or SavedModel that can be loaded: {error}"
        ) from error

    def policy(observations: Any) -> np.ndarray:
        try:
            (outputs,) = tf.nest.flatten(network(observations))
        except (TypeError, ValueError, tf.errors.OpError) as error:
            raise ValueError(
                f"--policy {path} does not map observations like {env.single_observation_space} "
                "to one tensor; check that it was trained on this --env."
            ) from error
        return _actions(np.asarray(outputs), env)

    return policy


def _load_keras(path: pathlib.Path) -> Callable[[Any], Any]:
    model = tf.keras.models.load_model(path, compile=False)
    return tf.function(lambda observations: model(observations, training=False))


def _load_saved_model(path: pathlib.Path) -> Callable[[Any], Any]:
    loaded = tf.saved_model.load(str(path))
    if "serving_default" not in loaded.signatures:
        if not callable(loaded):
            raise ValueError("it has no `serving_default` signature and no `__call__`")
        return loaded
    ((name, spec),) = loaded.signatures["serving_default"].structured_input_signature[1].items()

    def network(observations: Any) -> Any:
        # Going through `loaded` keeps the variables alive.
        return loaded.signatures["serving_default"](**{name: tf.cast(observations, spec.dtype)})

    return network


def _actions(outputs: np.ndarray, env: gym.vector.VectorEnv) -> np.ndarray:
    space = env.single_action_space
    if np.isnan(outputs).any():
        raise ValueError("--policy gave NaN; its weights have probably diverged.")
    is_floating = outputs.dtype.kind == "f"
    if isinstance(space, gym.spaces.Discrete) and is_floating:
        if outputs.shape == (env.num_envs, space.n):
            return outputs.argmax(axis=1) + space.start
    elif space.shape is not None and outputs.size == env.num_envs * np.prod(space.shape):
        actions = outputs.reshape(env.num_envs, *space.shape)
        if isinstance(space, gym.spaces.Box):
            return np.clip(actions, space.low, space.high).astype(space.dtype)
        if not is_floating and env.action_space.contains(actions):
            return actions
    raise ValueError(
        f"--policy gave {outputs.dtype} of shape {outputs.shape} for {env.num_envs} environments, "
        f"which does not fit the action space {space}; check that it was trained on this --env."
    )
