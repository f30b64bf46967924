"""What goes into a run's checkpoint, and how it is restored."""

import collections
import functools
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf
from absl import logging

from tfmetrics.callbacks.base import Callback, decode, encode, set_state_from_json, state_as_json
from tfmetrics.callbacks.checkpoints import containers, loading
from tfmetrics.callbacks.checkpoints.capture import Capture
from tfmetrics.callbacks.checkpoints.literal_path import for_tensorflow
from tfmetrics.callbacks.state import Counts, RunState, counts_of, move_to
from tfmetrics.runtime import tf_private
from tfmetrics.runtime.tf_private import Blobs, Text

# The children of the checkpoint's root, beside the user's trackables.
_RUN, _PYTHON, _BLOBS, _EXTRAS = (f"tfmetrics_{n}" for n in ("run", "python", "blobs", "extras"))
# Each trackable becomes an attribute of the `tf.train.Checkpoint`, and would hide one of these.
_RESERVED = _RUN, _PYTHON, _BLOBS, _EXTRAS, "read", "restore", "save_counter", "write"
_NAME = "trackables"
_ARGUMENT = "trackables (`save`, in a Run)"


def read(prefix: Path) -> dict[str, Any]:
    """The `run` that `Snapshot.write` was given. Restores nothing."""
    text = Text.read(tf.train.load_checkpoint(for_tensorflow(prefix)), _RUN)
    if text is None:
        raise ValueError(
            f"{prefix} was not saved by a Run or a CheckpointCallback. Choose another folder."
        )
    return decode(text)


def state_in(saved: Mapping[str, Any], kind: type[Callback]) -> Any:
    """The JSON state of the first callback of a kind, in what `read` gave; None if it has none."""
    return saved["callbacks"].get(f"{kind.__name__} 1")


def of_loop(state: RunState) -> dict[str, Any]:
    """The counts, and the state of the callbacks that have any, as JSON values."""
    states = {name: state_as_json(callback) for name, callback in _named(state.callbacks).items()}
    stateful = {name: saved for name, saved in states.items() if saved}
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
    """All of a run's state as one `tf.train.Checkpoint`. Both dicts are read at each use.

    Args:
        trackables: the user's own dict, which must match the checkpoint's.
        extras: further trackables, which are restored as far as the checkpoint has them.
    """

    def __init__(
        self, trackables: Mapping[str, Any], extras: Mapping[str, Any] | None = None
    ) -> None:
        if not (isinstance(trackables, Mapping) and all(isinstance(k, str) for k in trackables)):
            raise ValueError(f"{_ARGUMENT} must be a dict by name, but is {trackables!r}.")
        for name, value in trackables.items():
            if isinstance(value, str | int | float):
                raise ValueError(
                    f"{_ARGUMENT} must not hold {name!r} as a bare number or text, which a restore "
                    "could not update. Put it in a nested dict that your loop reads and updates."
                )
        for name, value in _tracked(trackables).items():
            if name in _RESERVED or (name == "root" and not tf_private.is_module(value)):
                raise ValueError(
                    f"{_ARGUMENT} has the name {name!r}, which a checkpoint uses for itself. "
                    "Choose another name."
                )
        self._trackables, self._extras = trackables, {} if extras is None else extras
        self._start = Capture(trackables, _NAME)
        self._start.json, self._start.blobs = None, []  # They would keep replaced arrays alive.

    def write(self, run: dict[str, Any], prefix: Path) -> None:
        """Writes a checkpoint of which `read` gives `run`, a dict of JSON values."""
        now = Capture(self._trackables, _NAME, self._start)
        kept = {
            name: form for name, form in self._start.forms.items() if now.forms.get(name) == form
        }
        python = json.dumps({"state": now.json, "forms": kept})
        own = {_RUN: Text(encode(run)), _PYTHON: Text(python), _EXTRAS: _tracked(self._extras)}
        checkpoint = self._checkpoint({**own, _BLOBS: Blobs(now.blobs)} if now.blobs else own)
        checkpoint.save_counter.assign_add(1)  # A restore expects it, as after `save`.
        checkpoint.write(for_tensorflow(prefix))

    def restore_trackables(self, prefix: Path) -> dict[str, Any]:
        """Loads the trackables from an intact checkpoint. Returns what `read` gives."""
        saved, path = read(prefix), for_tensorflow(prefix)
        try:
            self._restore_python(path)
            status = self._checkpoint({}).restore(path).expect_partial()
            status.assert_existing_objects_matched()
            ours = _RUN, _PYTHON, _BLOBS, _EXTRAS
            if left := [k for k in tf_private.unrestored(status) if k.split("/")[0] not in ours]:
                raise ValueError(f"The checkpoint has {left[0]}, but the program does not")
            extras = tf.train.Checkpoint(**{_EXTRAS: _tracked(self._extras)})
            extras.read(path).expect_partial()
        except (AssertionError, ValueError, tf.errors.InvalidArgumentError) as error:
            raise ValueError(
                f"The checkpoint {prefix} does not match {_ARGUMENT}. The names and shapes must be "
                "those that were saved, and all variables must exist: build Keras models, and call "
                f"optimizer.build(model.trainable_variables), before the run begins. {error}."
            ) from error
        return saved

    def restore(self, prefix: Path, state: RunState) -> dict[str, Any]:
        """Like `restore_trackables`, and also loads the loop's counts and its callbacks."""
        saved = self.restore_trackables(prefix)
        callbacks = _named(state.callbacks)
        for name in of_loop(state)["callbacks"].keys() - saved["callbacks"].keys():
            logging.warning("%s is not in the checkpoint %s, and starts afresh.", name, prefix)
        for name, callback_state in saved["callbacks"].items():
            if name in callbacks:
                set_state_from_json(callbacks[name], callback_state)
            else:
                logging.warning("%s is in the checkpoint %s, but not in this run.", name, prefix)
        move_to(state, Counts(**saved["counts"]))
        return saved

    def _checkpoint(self, own: Mapping[str, Any]) -> tf.train.Checkpoint:
        return tf.train.Checkpoint(**_tracked(self._trackables), **own)

    def _restore_python(self, path: str) -> None:
        reader, now = tf.train.load_checkpoint(path), Capture(self._trackables, _NAME)
        if (text := Text.read(reader, _PYTHON)) is None:
            if now.holds_state:
                logging.warning(
                    "%s is from a release that saved only what TensorFlow tracks. The arrays and "
                    "objects among trackables keep the values that they have.",
                    path,
                )
            return
        saved = json.loads(text)
        # Only values that kept their form during the run are listed, so a change means new code.
        for name, form in saved["forms"].items():
            if (present := now.forms.get(name, "something else")) != form:
                raise ValueError(f"{name} was {form}, and is {present}")
        blob = functools.partial(Blobs.read, reader, _BLOBS)
        loading.restore(self._trackables, saved["state"], blob, _NAME)


def _tracked(value: Any) -> Any:
    """What TensorFlow saves of `value`, in new dicts, since it wraps those that it is given."""
    container = None if tf_private.is_module(value) else containers.parts_of(value)
    if container is None:
        return value if tf_private.is_trackable(value) else {}
    parts = {str(key): _tracked(part) for key, part in container[1].items()}
    return {key: part for key, part in parts.items() if type(part) is not dict or part}
