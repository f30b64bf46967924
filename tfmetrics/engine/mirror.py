"""Eager updates of state that is in variables: read them, update a copy, and assign what changed.

Writing into a variable's own memory would be quicker, but TensorFlow shares and swaps that memory,
and updates get lost.
"""

import numpy as np
import tensorflow as tf

from tfmetrics.core.accumulators import Count
from tfmetrics.core.rows import Rows
from tfmetrics.core.windows import ADDED, CLOCK, SLOTS, Window
from tfmetrics.engine.host import HostPath
from tfmetrics.engine.plan import Plan
from tfmetrics.engine.state import at_once, reader, show_count
from tfmetrics.runtime import fork, tf_private


class MirroredPath:
    """Like `HostPath`. A ring is never read, and only its new values are written.

    The plan's `counts` are the exception: the host keeps its own, beside those of the graphs.
    """

    def __init__(self, plan: Plan) -> None:
        self._host = HostPath(plan)
        self._narrow = [(k, s) for _, k, s in plan.sinks if isinstance(k, Count) and s.arrays[1:]]
        self._rings: dict[int, tuple[Window, np.ndarray, tf.Variable]] = {}
        width = len(plan.totals.arrays[0]) if plan.tracks else None
        self._parts = list(zip(plan.totals.arrays, plan.totals.variables, strict=True))
        for _, keep, state in plan.sinks:
            parts = list(zip(state.arrays, state.variables, strict=True))
            if isinstance(keep, Window):
                self._rings[len(self._parts)] = keep, *parts[SLOTS]
                never_overflows = width is not None and width <= keep.size
                parts = [parts[ADDED]] if never_overflows else [parts[ADDED], parts[CLOCK]]
            self._parts += parts
        self._read = reader([variable for _, variable in self._parts])

    def apply(self, rows: Rows) -> None:
        fork.check_tensorflow_runs()
        earlier = self._read()
        for (array, _), value in zip(self._parts, earlier, strict=True):
            array[...] = value
        self._show_counts()  # The user may have assigned to one.
        self._host.apply(rows)
        self._show_counts()
        writes = []
        for index, (array, variable) in enumerate(self._parts):
            if array.tobytes() == earlier[index].tobytes():
                continue
            writes.append(tf_private.writing("AssignVariableOp", variable, array.copy()))
            if index in self._rings:
                window, slots, ring = self._rings[index]
                at = window.written(earlier[index], array)
                writes.append(tf_private.writing("ResourceScatterUpdate", ring, at, slots[at]))
        at_once(writes)

    def _show_counts(self) -> None:
        for keep, state in self._narrow:
            show_count(keep, state)
