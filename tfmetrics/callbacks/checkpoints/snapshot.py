"""What goes into a run's checkpoint, and how it comes back."""

import collections
import copy
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf
from absl import logging

from tfmetrics.callbacks.base import Callback, decode, encode
from tfmetrics.callbacks.checkpoints.literal_path import for_tensorflow
from tfmetrics.callbacks.state import Counts, RunState, counts_of, move_to
from tfmetrics.runtime.tf_private import Text

_NAME = "tfmetrics_run"


def read(prefix: Path) -> dict[str, Any]:
    """The `counts`, `callbacks`, `scores` and `logs` in a checkpoint. Restores nothing."""
    text = Text.read(tf.train.load_checkpoint(for_tensorflow(prefix)), _NAME)
    if text is None:
        raise ValueError(f"{prefix} was not saved by CheckpointCallback; choose another directory.")
    return decode(text)


def of_loop(state: RunState) -> dict[str, Any]:
    """The counts, and the state of the callbacks that have any."""
    states = {name: callback.get_state() for name, callback in _named(state.callbacks).items()}
    stateful = {name: copy.deepcopy(saved) for name, saved in states.items() if saved}
    return {"counts": counts_of(state)._asdict(), "callbacks": stateful}


def _named(callbacks: Sequence[Callback]) -> dict[str, Callback]:
    """Names each by its class, so that adding one of another class shifts none."""
    seen: collections.Counter[str] = collections.Counter()
    named = {}
    for callback in callbacks:
        kind = type(callback).__name__
        seen[kind] += 1
        named[f"{kind} {seen[kind]}"] = callback
    return named


class Snapshot:
    """The user's trackables and one JSON text about the loop, as one `tf.train.Checkpoint`."""

    def __init__(self, trackables: Mapping[str, Any]) -> None:
        self._run = Text()
        try:
            self._checkpoint = tf.train.Checkpoint(**trackables, **{_NAME: self._run})
        except (TypeError, ValueError) as error:
            raise ValueError(f"trackables must be a dict of trackable objects: {error}") from error

    def write(self, run: dict[str, Any], prefix: Path) -> None:
        """Writes a checkpoint of which `read` gives `run`."""
        self._run.text = encode(run)
        self._checkpoint.save_counter.assign_add(1)  # A restore expects it, as after `save`.
        self._checkpoint.write(for_tensorflow(prefix))

    def restore(self, prefix: Path, state: RunState) -> dict[str, Any]:
        """Loads everything from a whole checkpoint, or raises. Returns what `read` gives."""
        saved, callbacks = read(prefix), _named(state.callbacks)
        try:
            self._checkpoint.restore(for_tensorflow(prefix)).expect_partial().assert_consumed()
        except (AssertionError, ValueError, tf.errors.InvalidArgumentError) as error:
            raise ValueError(
                f"The checkpoint {prefix} does not match trackables. They need the names and "
                "shapes that were saved, and all their variables: build a Keras model, and call "
                f"optimizer.build(model.trainable_variables), before the run begins. {error}"
            ) from error
        for name in of_loop(state)["callbacks"].keys() - saved["callbacks"].keys():
            logging.warning("%s is not in the checkpoint %s, and starts afresh.", name, prefix)
        for name, callback_state in saved["callbacks"].items():
            if name in callbacks:
                callbacks[name].set_state(callback_state)
            else:
                logging.warning("%s is in the checkpoint %s, but not in this run.", name, prefix)
        move_to(state, Counts(**saved["counts"]))
        return saved
