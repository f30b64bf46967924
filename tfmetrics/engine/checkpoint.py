"""Slots in a checkpoint. docs/guarantees.md describes the format."""

import functools
import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfmetrics.core.accumulators import Count, Edit
from tfmetrics.core.arrays import HOST, Array, Arrays
from tfmetrics.core.windows import CLOCK, Window
from tfmetrics.engine.engine import Engine
from tfmetrics.engine.ledger import Ledger
from tfmetrics.engine.open_episodes import Changes
from tfmetrics.engine.slot import Slot
from tfmetrics.engine.state import write
from tfmetrics.runtime import tracing
from tfmetrics.runtime.tf_private import Saver, Tensors

FORMAT_VERSION = 3

# A count poses as a plain variable, which is how TF-Agents saves it.
_VARIABLE_KEY = "VARIABLE_VALUE"


def state_saver(slot: Slot) -> Saver:
    """For the content of every replica, with the totals of its episodes in progress."""
    return Saver(functools.partial(_save, slot), functools.partial(_restore, slot))


def count_saver(slot: Slot, is_remainder: bool) -> Saver:
    """For a count's sum over replicas in its dtype, or for what that cannot hold."""
    save = functools.partial(_save_count, slot, is_remainder)
    return Saver(save, functools.partial(_restore_count, slot, is_remainder))


def begin_restore(engine: Engine) -> None:
    """To be called when TensorFlow has matched something of the engine's with a checkpoint."""
    engine.tell_watchers()
    engine.recorder, engine.restores = None, engine.restores + 1
    if tf.executing_eagerly():
        with engine.changing() as ledger:
            write(ledger.audit.pardon(slice(None)))


def begin_restore_of_all(engine: Engine, matched: Slot | None) -> None:
    """Likewise for each child of a set, or of whatever else stands for all the engine's slots.

    A slot that the checkpoint lacks has not seen the episodes that are then in progress.
    """
    begin_restore(engine)
    with engine.changing() as ledger:
        tracks = ledger.open_episodes.tracks
        if tf.executing_eagerly():  # The slots that it has will overwrite theirs.
            write(ledger.open_episodes.start(tracks, is_known=False))
        else:  # Ops run in no order, so the first of those will see to the others.
            engine.expose(with_totals=True)
            unmatched = set(tracks) if ledger.unmatched is None else ledger.unmatched
            ledger.unmatched = unmatched.difference(matched.spec.signal.tracks if matched else ())


def _save(slot: Slot) -> Tensors:
    slot.engine.tell_watchers()
    if not tf.executing_eagerly():  # A restore in a graph asks for this first, too.
        slot.engine.expose(with_totals=True)
    with slot.engine.holding() as ledger:
        xp, tracks = tracing.arrays(), slot.spec.signal.tracks
        ((counts, values),) = ledger.stacked(xp, [slot])
        sizes, totals = np.zeros(0, np.int64), np.zeros((0, 0))
        if tracks:
            sizes, totals = ledger.open_episodes.save(xp, tracks)
        arrays = {"counts": counts, "values": values, "batch_sizes": sizes, "totals": totals}
        # A tensor may share an array's memory, and the state is changed in place.
        arrays = {key: np.array(a) if xp is HOST else a for key, a in arrays.items()}
        _refuse_spoilt(slot, ledger)
        return {"header": _header(slot), **tracing.as_tensors(arrays)}


def _header(slot: Slot) -> tf.Tensor:
    header = json.dumps({"format_version": FORMAT_VERSION, **slot.spec.describe()})
    if not isinstance(slot.store, Window):
        return tf.constant(header)
    clock = slot.states[0].read()[CLOCK]
    if tf.executing_eagerly():
        return tf.constant(f'{header[:-1]}, "clock": {clock}}}')
    return tf.strings.join([header[:-1], ', "clock": ', tf.strings.as_string(clock), "}"])


def _restore(slot: Slot, tensors: Tensors) -> list[Any]:
    with slot.engine.changing() as ledger:
        xp, tracks, changes = tracing.arrays(), slot.spec.signal.tracks, []
        if xp is HOST:
            header = json.loads(tensors["header"].numpy())
            _accept(slot, header)
            tensors = {key: np.array(tensor) for key, tensor in tensors.items()}
            if isinstance(slot.store, Window):
                changes = [(state, Edit(CLOCK, header.get("clock", 0))) for state in slot.states]
        changes += _loading(xp, slot, [tensors["counts"], tensors["values"]])
        if tracks:
            sizes, totals = tensors["batch_sizes"], tensors["totals"]
            changes += ledger.open_episodes.restore(xp, tracks, sizes, totals)
        return _finish(ledger, changes)


def _save_count(slot: Slot, is_remainder: bool) -> Tensors:
    slot.engine.tell_watchers()
    with slot.engine.holding() as ledger:
        xp, keep = tracing.arrays(), slot.spec.keep
        assert isinstance(keep, Count)
        total = keep.merge(xp, *ledger.stacked(xp, [slot])[0]).count
        if not is_remainder:  # That is also asked for before a restore is announced.
            _refuse_spoilt(slot, ledger)
        return {_VARIABLE_KEY: tracing.as_tensors(keep.split(xp, total)[is_remainder])}


def _restore_count(slot: Slot, is_remainder: bool, tensors: Tensors) -> list[Any]:
    """The remainder comes second, and is added."""
    with slot.engine.changing() as ledger:
        xp = tracing.arrays()
        count = xp.cast(xp.asarray(tensors[_VARIABLE_KEY]), tf.int64)
        if not is_remainder:
            return _finish(ledger, _loading(xp, slot, [xp.reshape(count, [1])]))
        first = slot.states[0]
        return write([(first, Edit(1, count, adds=True))] if slot.replicas.ids[0] == 0 else [])


def _refuse_spoilt(slot: Slot, ledger: Ledger) -> None:
    """A restore would hide that a graph has counted rows which break the rules."""
    if tf.executing_eagerly():
        ledger.check(slot.engine.has_traced_update)


def _finish(ledger: Ledger, changes: Changes) -> list[Any]:
    unmatched, ledger.unmatched = ledger.unmatched, None
    return write([*changes, *ledger.open_episodes.start(unmatched or (), is_known=False)])


def _accept(slot: Slot, header: dict[str, Any]) -> None:
    if (version := header["format_version"]) > FORMAT_VERSION:
        raise ValueError(
            f"The checkpoint of {slot.name} has format {version}, and this release reads "
            f"up to {FORMAT_VERSION}; upgrade tfmetrics."
        )
    try:
        slot.adopt(slot.spec.restored(header))
    except ValueError as error:
        raise ValueError(
            f"The checkpoint does not fit {slot.name}: {error}. Make the metric as it was when "
            "saved, or leave it out of the restore."
        ) from None


def _loading(xp: Arrays, slot: Slot, stacked: Sequence[Array]) -> Changes:
    """Gives each local replica its saved content, refitted if the sizes were others."""
    replicas, keep = slot.replicas, slot.spec.keep
    empty = keep.content(HOST, keep.init())
    shapes = [tf.TensorShape([replicas.count, *part.shape]) for part in empty]
    if not all(s.is_compatible_with(part.shape) for s, part in zip(shapes, stacked, strict=True)):
        with np.errstate(all="ignore"):
            stacked = keep.refit(replicas.count, *stacked)
    return slot.loading(xp, [[part[replica] for part in stacked] for replica in replicas.ids])
