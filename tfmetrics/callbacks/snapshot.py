"""What goes into a run's checkpoint, and how it comes back."""

import collections
import copy
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf
from absl import logging

from tfmetrics.callbacks.base import Callback, decode, encode
from tfmetrics.callbacks.state import RunState

_NAME = "tfmetrics_run"
_KEY = f"{_NAME}/.ATTRIBUTES/py_state"


class _Text(tf.train.experimental.PythonState):
    text = ""

    def serialize(self) -> str:
        return self.text

    def deserialize(self, string_value: str) -> None:
        self.text = string_value


def read(prefix: Path) -> dict[str, Any]:
    """The `counts`, `callbacks` and `scores` in a checkpoint, without restoring anything."""
    reader = tf.train.load_checkpoint(str(prefix))
    if not reader.has_tensor(_KEY):
        raise ValueError(f"{prefix} was not saved by CheckpointCallback; choose another directory.")
    return decode(reader.get_tensor(_KEY))


class Snapshot:
    """The user's trackables and one JSON text about the loop, as one `tf.train.Checkpoint`."""

    def __init__(self, trackables: Mapping[str, Any]) -> None:
        self._run = _Text()
        self._callbacks: dict[str, Callback] = {}
        try:
            self._checkpoint = tf.train.Checkpoint(**trackables, **{_NAME: self._run})
        except (TypeError, ValueError) as error:
            raise ValueError(f"trackables must be a dict of trackable objects: {error}") from error

    def include(self, callbacks: Sequence[Callback]) -> None:
        """Names each by its class, so that adding one of another class shifts none."""
        seen: collections.Counter[str] = collections.Counter()
        self._callbacks = {}
        for callback in callbacks:
            kind = type(callback).__name__
            seen[kind] += 1
            self._callbacks[f"{kind} {seen[kind]}"] = callback

    def of_loop(self, state: RunState) -> dict[str, Any]:
        """The counts, and the state of the callbacks that have any."""
        states = {name: callback.get_state() for name, callback in self._callbacks.items()}
        stateful = {name: copy.deepcopy(saved) for name, saved in states.items() if saved}
        return {"counts": state._counts(), "callbacks": stateful}

    def take(self, state: RunState, scores: Mapping[str, float]) -> tf.train.Checkpoint:
        """The checkpoint, ready to be saved."""
        self._run.text = encode({**self.of_loop(state), "scores": scores})
        return self._checkpoint

    def restore(self, prefix: Path, state: RunState) -> None:
        """Loads everything from a whole checkpoint, or raises."""
        saved = read(prefix)
        try:
            self._checkpoint.restore(str(prefix)).expect_partial().assert_consumed()
        except (AssertionError, ValueError, tf.errors.InvalidArgumentError) as error:
            raise ValueError(
                f"The checkpoint {prefix} does not match trackables. They need the names and "
                "shapes that were saved, and all their variables: build a Keras model, and call "
                f"optimizer.build(model.trainable_variables), before the run begins. {error}"
            ) from error
        for name in self.of_loop(state)["callbacks"].keys() - saved["callbacks"].keys():
            logging.warning("%s is not in the checkpoint %s, and starts afresh.", name, prefix)
        for name, callback_state in saved["callbacks"].items():
            if name in self._callbacks:
                self._callbacks[name].set_state(callback_state)
            else:
                logging.warning("%s is in the checkpoint %s, but not in this run.", name, prefix)
        state._move_to(**saved["counts"])
