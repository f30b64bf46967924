"""A slot in a checkpoint. docs/guarantees.md describes the format."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfmetrics.core.accumulators import Count, Edit
from tfmetrics.core.arrays import HOST, Array
from tfmetrics.runtime import tracing
from tfmetrics.runtime.engine import Engine
from tfmetrics.runtime.slot import Slot
from tfmetrics.runtime.tf_private import Tensors

FORMAT_VERSION = 1

# A count poses as a plain variable, which is how TF-Agents saves it.
_VARIABLE_KEY = "VARIABLE_VALUE"


def save(engine: Engine, slot: Slot) -> Tensors:
    """The state of every replica, with the totals of its episodes in progress."""
    engine.tell_watchers()
    with engine.settled() as ledger:
        xp, tracks = tracing.arrays(), slot.spec.signal.tracks
        ((counts, values),) = ledger.stacked(xp, [slot])
        sizes, totals = np.zeros(0, np.int64), np.zeros((0, 0))
        if tracks:
            sizes, totals = ledger.open_episodes.save(xp, tracks)
        arrays = {"counts": counts, "values": values, "batch_sizes": sizes, "totals": totals}
        header = json.dumps({"format_version": FORMAT_VERSION, **slot.spec.describe()})
        # A tensor may share an array's memory, and the ring is changed in place.
        arrays = {key: np.array(a) if xp is HOST else a for key, a in arrays.items()}
        return {"header": tf.constant(header), **tracing.as_tensors(arrays)}


def restore(engine: Engine, slot: Slot, tensors: Tensors) -> list[Any]:
    """Loads what `save` gave, and returns the assignments."""
    engine.begin_restore()
    with engine.settled() as ledger:
        xp, tracks = tracing.arrays(), slot.spec.signal.tracks
        if xp is HOST:
            _accept(slot, json.loads(tensors["header"].numpy()))
            tensors = {key: np.array(tensor) for key, tensor in tensors.items()}
        operations = _load(engine, slot, [tensors["counts"], tensors["values"]])
        if tracks:
            carried = ledger.open_episodes
            operations += carried.restore(xp, tracks, tensors["batch_sizes"], tensors["totals"])
        return [operation for operation in operations if operation is not None]


def save_count(engine: Engine, slot: Slot, part: int) -> Tensors:
    """The sum over replicas in the count's dtype, or for part 1 what that cannot hold."""
    engine.tell_watchers()
    with engine.settled() as ledger:
        xp, keep = tracing.arrays(), slot.spec.keep
        assert isinstance(keep, Count)
        total = keep.merge(xp, *ledger.stacked(xp, [slot])[0]).count
        return {_VARIABLE_KEY: tracing.as_tensors(keep.split(xp, total)[part])}


def restore_count(engine: Engine, slot: Slot, part: int, tensors: Tensors) -> list[Any]:
    """Loads what `save_count` gave. Part 0 comes first, and clears part 1."""
    engine.begin_restore()
    with engine.settled():
        xp = tracing.arrays()
        saved = [xp.reshape(xp.asarray(tensors[_VARIABLE_KEY]), [1])]
        if part == 1:
            slot.forget_value()
            operations = [slot.states[0].apply(Edit(1, saved[0][0]))]
        else:
            operations = _load(engine, slot, saved + [a[None] for a in slot.spec.keep.init()[1:]])
        return [operation for operation in operations if operation is not None]


def _accept(slot: Slot, header: dict[str, Any]) -> None:
    version = header.pop("format_version")
    if version > FORMAT_VERSION:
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


def _load(engine: Engine, slot: Slot, stacked: Sequence[Array]) -> list[Any]:
    """Gives each local state its part of the saved ones, refitted if their sizes were others."""
    replicas, empty = engine.replicas, slot.spec.keep.init()
    shapes = [tf.TensorShape([replicas.count, *part.shape]) for part in empty]
    if not all(s.is_compatible_with(part.shape) for s, part in zip(shapes, stacked, strict=True)):
        stacked = slot.spec.keep.refit(replicas.count, *stacked)
    slot.forget_value()
    return [
        state.apply(Edit(index, part[replica_id]))
        for replica_id, state in zip(replicas.ids, slot.states, strict=True)
        for index, part in enumerate(stacked)
    ]
