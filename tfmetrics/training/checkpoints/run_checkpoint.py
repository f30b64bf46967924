"""What goes into a run's checkpoint beside the user's state, and how it is all restored."""

import collections
import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf
from absl import logging

from tfmetrics.runtime.tf_private import Text
from tfmetrics.training.callbacks.base import (
    Callback,
    decode,
    encode,
    set_state_from_json,
    state_as_json,
)
from tfmetrics.training.callbacks.state import LoopCounts, RunState, counts_of, move_to
from tfmetrics.training.checkpoints import files
from tfmetrics.training.checkpoints.files import for_tensorflow
from tfmetrics.training.checkpoints.user_state import EXTRAS, RUN, UserState

NEWEST_ONLY = "newest_only"


def read(prefix: Path) -> dict[str, Any]:
    """The `run` that `RunCheckpoint.write` was given. Restores nothing."""
    text = Text.read(tf.train.load_checkpoint(for_tensorflow(prefix)), RUN)
    if text is None:
        raise ValueError(
            f"{prefix} was not saved by a Run or a CheckpointCallback. Choose another folder."
        )
    return decode(text)


def callback_state(saved: Mapping[str, Any], kind: type[Callback]) -> Any:
    """The JSON state of the first callback of a kind, in what `read` gave; None if it has none."""
    return saved["callbacks"].get(f"{kind.__name__} 1")


def loop_state(state: RunState) -> dict[str, Any]:
    """The counts, and the state of the callbacks that have any, as JSON values."""
    states = {name: state_as_json(callback) for name, callback in _named(state.callbacks).items()}
    stateful = {name: saved for name, saved in states.items() if saved}
    return {"counts": counts_of(state)._asdict(), "callbacks": stateful}


class RunCheckpoint:
    """All of a run's state. Make it as the run begins.

    Args:
        extras: further trackables, which are restored as far as the checkpoint has them.
    """

    def __init__(self, user: UserState, extras: Mapping[str, Any], state: RunState) -> None:
        user.mark_start()
        self._user, self._extras, self._state = user, extras, state
        self._fingerprints = {
            name: _fingerprint(each) for name, each in _named(state.callbacks).items()
        }

    def write(self, run: dict[str, Any], prefix: Path, with_newest_only: bool = True) -> None:
        """Writes a checkpoint of which `read` gives `run`, a dict of JSON values."""
        if with_newest_only and self._user.newest_only:
            self._user.write(files.newest_only_part(prefix), self._user.newest_only, {})
        run = {**run, "marks": self._fingerprints, NEWEST_ONLY: self._user.newest_only}
        own = {RUN: Text(encode(run)), EXTRAS: dict(self._extras)}
        self._user.write(prefix, self._user.names, own)

    def restore(self, prefix: Path) -> dict[str, Any]:
        """Loads everything from an intact checkpoint. Returns what `read` gives."""
        saved, callbacks = read(prefix), _named(self._state.callbacks)
        former = self._former_names(saved)
        newest_only = saved.get(NEWEST_ONLY, [])
        self._user.read(prefix, exclude=newest_only)
        if newest_only and files.damage_of(files.newest_only_part(prefix)):
            logging.warning(
                "%s no longer has %s, which starts afresh.", prefix, ", ".join(newest_only)
            )
        elif newest_only:
            self._user.read(files.newest_only_part(prefix), only=newest_only)
        try:
            extras = tf.train.Checkpoint(**{EXTRAS: dict(self._extras)})
            extras.read(for_tensorflow(prefix)).expect_partial()
        except (ValueError, tf.errors.InvalidArgumentError) as error:
            raise ValueError(f"{prefix} does not match the run's metrics. {error}") from error
        for name, callback in callbacks.items():
            if former.get(name) in saved["callbacks"]:
                set_state_from_json(callback, saved["callbacks"][former[name]])
            elif state_as_json(callback):
                logging.warning("%s is not in the checkpoint %s, and starts afresh.", name, prefix)
        for name in saved["callbacks"].keys() - former.values():
            logging.warning("%s is in the checkpoint %s, but not in this run.", name, prefix)
        move_to(self._state, LoopCounts(**saved["counts"]))
        return saved

    def _former_names(self, saved: Mapping[str, Any]) -> dict[str, str]:
        """Each callback's name in the checkpoint: by its settings, or else by its place."""
        marks, former = saved.get("marks") or dict.fromkeys(saved["callbacks"]), dict[str, str]()
        for kind in {name.split()[0] for name in saved["callbacks"]}:
            ours = [name for name in self._fingerprints if name.split()[0] == kind]
            theirs = [name for name in marks if name.split()[0] == kind]
            if "marks" not in saved and len(ours) >= len(theirs):  # Before format 4.
                former.update(zip(theirs, theirs, strict=True))
                continue
            for mark in {self._fingerprints[name] for name in ours}:
                now = [name for name in ours if self._fingerprints[name] == mark]
                then = [name for name in theirs if marks[name] == mark]
                former.update(zip(now, then, strict=True) if len(now) == len(then) else ())
            now = [name for name in ours if name not in former]
            then = [name for name in theirs if name not in former.values()]
            if now and then and len(now) != len(then):
                raise ValueError(
                    f"The checkpoint has the state of {len(theirs)} {kind}s, and this run has "
                    f"{len(ours)}. Nothing tells which is which. Keep those that the run had, with "
                    "the same settings, or use another folder for a new run."
                )
            former.update(zip(now, then, strict=False))
        return former


def _named(callbacks: Sequence[Callback]) -> dict[str, Callback]:
    """Names each by its class, so that adding one of another class shifts none."""
    seen: collections.Counter[str] = collections.Counter()
    named = {}
    for callback in callbacks:
        kind = type(callback).__name__
        seen[kind] += 1
        named[f"{kind} {seen[kind]}"] = callback
    return named


def _fingerprint(callback: Callback) -> str:
    """A digest of the settings that tell a callback from another of its class."""
    plain = {k: v for k, v in vars(callback).items() if isinstance(v, str | int | float)}
    category = getattr(callback.reporter, "category", None)
    settings = plain, state_as_json(callback), category
    return hashlib.sha256(repr(settings).encode()).hexdigest()[:8]
