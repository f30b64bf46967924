"""The window of a metric, as the `TFDeque` that users reach it by."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfmetrics.core.accumulators import Edit, Parts
from tfmetrics.core.arrays import HOST, Array, Arrays
from tfmetrics.core.signals import InGroups
from tfmetrics.core.windows import Group, Window
from tfmetrics.engine.checkpoint import begin_restore, state_saver
from tfmetrics.engine.deque import TFDeque
from tfmetrics.engine.slot import Slot
from tfmetrics.engine.state import write
from tfmetrics.runtime import tracing
from tfmetrics.runtime.tf_private import Checkpointed


def buffer_of(slot: Slot) -> TFDeque | dict[str, TFDeque] | None:
    """The slot's window, or that of each of its groups by name. None if it has no window."""
    if not isinstance(slot.store, Window):
        return None
    if not isinstance(slot.spec.signal, InGroups):
        return _Buffer(slot, None)
    return {name: _Buffer(slot, index) for index, name in enumerate(slot.spec.details["groups"])}


class _Buffer(TFDeque, Checkpointed):
    """Its items are the slot's own, wherever those are. Replicas' windows follow each other."""

    def __init__(self, slot: Slot, group: int | None) -> None:
        tf.Module.__init__(self, name="buffer")
        self._slot, self._group = slot, group
        tracing.set_untracked(self, "_savers", {"state": state_saver(slot)})

    def _children_to_save(self, is_export: bool) -> Mapping[str, Any]:
        return {} if is_export else self._savers

    def _child_to_restore(self, name: str) -> Any:
        if name in self._savers:
            begin_restore(self._slot)
        return self._savers.get(name)

    @property
    def _ring(self) -> Window:
        store = self._slot.store
        assert isinstance(store, Window)
        if self._group is None:
            return store
        return Group(store.size, store.shape, has_gaps=True, index=self._group, of=store.groups)

    @property
    def _item(self) -> tf.TensorSpec:
        return self._slot.spec.items()

    def clear(self) -> tf.Operation | None:
        return super().clear() if self._group is not None else self._slot.reset()

    def _stacked(self, xp: Arrays) -> Parts:
        slot = self._slot
        with slot.engine.reading():
            if xp is not HOST:
                slot.adopt(slot.spec.fitted(None))
            local = [self._ring.content(xp, state.read()) for state in slot.states]
            return [np.array(a) if xp is HOST else a for a in slot.replicas.stack(xp, local)]

    def _change(self, edits_of: Callable[[Arrays, Parts], list[Edit]]) -> tf.Operation | None:
        slot, replica = self._slot, self._slot.replicas.calling() or 0

        def change() -> None:
            xp, state, ring = tracing.arrays(), slot.states[replica], self._ring
            content = list(ring.content(xp, state.read()))
            for part, value, at, _ in edits_of(xp, content):
                content[part] = value if at is None else _put(xp, content[part], at, value)
            write((state, edit) for edit in ring.load(xp, state.read(), content))

        with slot.engine.changing():
            slot.adopt(slot.spec.fitted(None))
            return tracing.in_order(change)


def _put(xp: Arrays, slots: Array, rows: Array, values: Array) -> Array:
    if xp is not HOST:
        return tf.tensor_scatter_nd_update(slots, rows[:, None], values)
    slots = slots.copy()
    slots[rows] = values
    return slots
