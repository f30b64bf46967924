"""Saving and restoring slots, which are the state of built-in metrics.

A counter is one variable, `environment_steps` or `number_episodes`, with the sum over replicas.
What its dtype cannot hold is in an int64 `remainder`, if there is any. Every other metric has a
child `state` with these tensors, for R replicas:

- `header`: JSON with `format_version`, what the numbers mean, and for a window the `clock` that
  its samples depend on.
- `counts`: int64 `[R]`, the number of values ever added.
- `values`: float64 `[R, buffer_size, ...]`, the ring. With `buffer_size=None` it is `[R, 4, ...]`:
  sum, squared deviations, minimum and maximum; for action frequencies it is `[R, num_actions]`.
  G groups add an axis of size G + 1, after R in `counts` and after the 4, and interleave their
  rings.
- `batch_sizes`: int64 `[R]`. It is 0 before the first step, or -1 if the episodes then in progress
  are left out. It is empty for metrics of actions.
- `totals`: float64, a row for each environment with the totals of its episode so far.

A total or a value of +-1.7e308 marks an episode that is left out. This is format 3. Format 1 is the
same without that mark, the -1 and the clock. Format 2 changed only logs.
"""

import functools
import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfmetrics.core.accumulators import Count, Edit
from tfmetrics.core.arrays import HOST, Array, Arrays
from tfmetrics.core.windows import CLOCK, Window
from tfmetrics.engine.ledger import Ledger, Restore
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


def begin_restore(slot: Slot) -> None:
    """To be called when TensorFlow has matched the slot with a checkpoint.

    It matches all that it can before it loads any. The engine's slots that are not matched have not
    seen the episodes that will then be in progress, and leave them out.
    """
    engine = slot.engine
    engine.tell_watchers()
    engine.recorder, engine.restores = None, engine.restores + 1
    with engine.changing() as ledger:
        rows_seen = ledger.rows_seen() if tf.executing_eagerly() else ledger.restore.rows_seen
        if rows_seen != ledger.restore.rows_seen or slot in ledger.restore.loaded:
            ledger.restore = Restore(rows_seen, set(), set())
        ledger.restore.matched.add(slot)
        if tf.executing_eagerly() and ledger.is_all(ledger.restore.matched):
            write(ledger.audit.pardon(slice(None)))


def begin_restore_beside(slot: Slot) -> None:
    """Like `begin_restore`, when only a member of the set outside its engine may be matched."""
    with slot.engine.changing() as ledger:
        if tf.executing_eagerly() and not ledger.rows_seen():
            write(_leaving_out_unmatched(ledger))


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
        _refuse_spoilt(ledger)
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
        return _finish(slot, ledger, changes)


def _save_count(slot: Slot, is_remainder: bool) -> Tensors:
    slot.engine.tell_watchers()
    with slot.engine.holding() as ledger:
        xp, keep = tracing.arrays(), slot.spec.keep
        assert isinstance(keep, Count)
        total = keep.merge(xp, *ledger.stacked(xp, [slot])[0]).count
        if not is_remainder:  # That is also asked for before a restore is announced.
            _refuse_spoilt(ledger)
        return {_VARIABLE_KEY: tracing.as_tensors(keep.split(xp, total)[is_remainder])}


def _restore_count(slot: Slot, is_remainder: bool, tensors: Tensors) -> list[Any]:
    """The remainder comes second, and is added."""
    with slot.engine.changing() as ledger:
        xp = tracing.arrays()
        count = xp.cast(xp.asarray(tensors[_VARIABLE_KEY]), tf.int64)
        if not is_remainder:
            return _finish(slot, ledger, _loading(xp, slot, [xp.reshape(count, [1])]))
        first = slot.states[0]
        return write([(first, Edit(1, count, adds=True))] if slot.replicas.ids[0] == 0 else [])


def _refuse_spoilt(ledger: Ledger) -> None:
    """A restore would hide that a graph has counted rows which break the rules."""
    if tf.executing_eagerly():
        ledger.check()


def _finish(slot: Slot, ledger: Ledger, changes: Changes) -> list[Any]:
    ledger.restore.loaded.add(slot)
    if not tf.executing_eagerly():
        slot.engine.expose(with_totals=True)
    return write([*changes, *_leaving_out_unmatched(ledger)])


def _leaving_out_unmatched(ledger: Ledger) -> Changes:
    ledger.was_loaded = True
    matched = {track for slot in ledger.restore.matched for track in slot.spec.signal.tracks}
    return ledger.open_episodes.start(set(ledger.open_episodes.tracks) - matched, is_known=False)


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
            f"The checkpoint does not fit {slot.name}: {error}. Create the metric with the "
            "settings that it was saved with, or leave it out of the restore."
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
