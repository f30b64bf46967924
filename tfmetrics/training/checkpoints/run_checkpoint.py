"""What goes into a run's checkpoint beside the user's state, and how it is all restored."""

import collections
import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import tensorflow as tf
from absl import logging

from tfmetrics.report.logfile.log_file import Position
from tfmetrics.report.pipeline import SavedReporter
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
from tfmetrics.training.state.tree import Entries


class SavedRun(NamedTuple):
    """What a checkpoint has beside the user's state. The defaults stand in for earlier formats.

    Attributes:
        callbacks: the JSON state of those that have any, by their class and number.
        scores: the value of `best_key`, if there is one, under its mode and key.
        first_scores: the same of the weights before the first iteration.
        resume_from: the aliases of the one that the run has used. Format 3 has a single path.
        is_kept: whether the checkpoint is kept for good.
        is_finite: whether its weights are.
        reporters: by category.
        positions: for each worker, where its logs end, by their relative paths.
        marks: each callback's fingerprint.
        newest_only: the names that are in a checkpoint of their own beside it.
        knows_rows: False before format 3, whose positions are only steps. It is not written.
    """

    counts: LoopCounts
    callbacks: Mapping[str, Entries]
    scores: Mapping[str, float] = {}
    first_scores: Mapping[str, float] = {}
    resume_from: Sequence[str] = ()
    is_kept: bool = False
    is_finite: bool = True
    reporters: Mapping[str, SavedReporter] = {}
    positions: Sequence[Mapping[str, Position]] = ()
    marks: Mapping[str, str] | None = None
    newest_only: Sequence[str] = ()
    knows_rows: bool = True

    def tie_break(self) -> int:
        """Higher wins. A score that training has not moved is no reason to discard the training."""
        return self.counts.iterations if self.scores == self.first_scores else 0

    def state_of(self, kind: type[Callback]) -> Entries | None:
        """That of the first callback of a class."""
        return self.callbacks.get(f"{kind.__name__} 1")


def read(prefix: Path) -> SavedRun:
    """Reads any release's checkpoint, and restores nothing."""
    text = Text.read(tf.train.load_checkpoint(for_tensorflow(prefix)), RUN)
    if text is None:
        raise ValueError(
            f"{prefix} was not saved by a Run or a CheckpointCallback. Choose another folder."
        )
    fields = decode(text)
    fields["counts"] = LoopCounts(**fields["counts"])
    if "positions" not in fields:
        fields |= _from_format_2(fields.get("logs", {}))
    return SavedRun(**{name: fields[name] for name in fields.keys() & SavedRun._fields})


def _from_format_2(logs: Mapping[str, Entries]) -> Entries:
    """That has the last steps of each worker's logs, and format 1 has nothing."""
    workers = [logs[index] for index in sorted(logs, key=int)]
    steps = {name: step for each in workers for name, step in each.get("reports", {}).items()}
    positions = [
        {name: {"steps": {"": end[0]}, "step": end[0]} for name, end in ends.items() if end}
        for ends in (each.get("files", {}) for each in workers)
    ]
    reporters = {name: {"step": step, "stats": {}} for name, step in steps.items()}
    return {"reporters": reporters, "positions": positions, "knows_rows": False}


def of_loop(state: RunState) -> SavedRun:
    """One with only the counts, and the state of the callbacks."""
    states = {name: state_as_json(callback) for name, callback in _named(state.callbacks).items()}
    return SavedRun(counts_of(state), {name: saved for name, saved in states.items() if saved})


class RunCheckpoint:
    """All of a run's state. Make it as the run begins.

    Args:
        extras: further trackables, which are restored as far as the checkpoint has them.
    """

    def __init__(self, user: UserState, extras: Mapping[str, object], state: RunState) -> None:
        user.mark_start()
        self._user, self._extras, self._state = user, extras, state
        self._fingerprints = {
            name: _fingerprint(each) for name, each in _named(state.callbacks).items()
        }

    def write(self, run: SavedRun, prefix: Path, with_newest_only: bool) -> None:
        if with_newest_only and self._user.newest_only:
            self._user.write(files.newest_only_part(prefix), self._user.newest_only, {})
        fields = run._replace(
            marks=self._fingerprints, newest_only=self._user.newest_only
        )._asdict()
        fields["counts"] = run.counts._asdict()
        del fields["knows_rows"]
        own = {RUN: Text(encode(fields)), EXTRAS: dict(self._extras)}
        self._user.write(prefix, self._user.names, own)

    def restore(self, prefix: Path) -> SavedRun:
        """Loads everything from an intact checkpoint."""
        saved, callbacks = read(prefix), _named(self._state.callbacks)
        former = self._former_names(saved)
        newest_only = saved.newest_only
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
            if former.get(name) in saved.callbacks:
                set_state_from_json(callback, saved.callbacks[former[name]])
            elif state_as_json(callback):
                logging.warning("%s is not in the checkpoint %s, and starts afresh.", name, prefix)
        for name in saved.callbacks.keys() - former.values():
            logging.warning("%s is in the checkpoint %s, but not in this run.", name, prefix)
        move_to(self._state, saved.counts)
        return saved

    def _former_names(self, saved: SavedRun) -> dict[str, str]:
        """Each callback's name in the checkpoint: by its settings, or else by its place."""
        marks, former = saved.marks or dict.fromkeys(saved.callbacks, ""), dict[str, str]()
        for kind in {name.split()[0] for name in saved.callbacks}:
            ours = [name for name in self._fingerprints if name.split()[0] == kind]
            theirs = [name for name in marks if name.split()[0] == kind]
            if saved.marks is None and len(ours) >= len(theirs):  # Before format 4.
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
