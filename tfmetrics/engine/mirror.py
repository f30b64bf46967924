"""Eager updates of state that is in variables: update a copy, and assign what has changed.

Writing into a variable's own memory would be quicker, but TensorFlow shares and swaps that memory,
and updates get lost. Each op costs as much as several whole steps, so this makes as few as it can.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfmetrics.core.accumulators import Count
from tfmetrics.core.rows import Rows
from tfmetrics.core.signals import SideBySide
from tfmetrics.core.windows import ADDED, CLOCK, SLOTS, Window
from tfmetrics.engine.host import HostPath
from tfmetrics.engine.plan import Plan, Sink
from tfmetrics.engine.state import Call, State, at_once, reader, show_count
from tfmetrics.runtime import fork, tf_private


class _Part:
    """One array of a state.

    Attributes:
        copy: what the kernel changes.
        known: what the copy starts from, and is kept in afterwards; None to read the variable.
        ring: if it counts a window's values, that window and the part with its slots.
    """

    def __init__(
        self, copy: np.ndarray, variable: tf.Variable | None, known: np.ndarray | None = None
    ) -> None:
        self.copy, self.variable, self.known = copy, variable, known
        self.ring: tuple[Window, _Part] | None = None
        self._is_count = copy.shape == () and copy.dtype == np.int64
        self._keep = known is not None and functools.partial(operator.setitem, known, ..., copy)
        # Counts grow by few different amounts, and making a tensor is half of an op's cost.
        self._add = functools.lru_cache(256)(functools.partial(_adding, variable))

    def writes(self, earlier: np.ndarray) -> list[Call]:
        """The calls that store the copy, which began as `earlier`."""
        writes = [self._keep] if self._keep else []
        if self.variable is None:
            return writes
        if self._is_count and (amount := self.copy.item() - earlier.item()):
            writes.append(self._add(amount))
        elif not self._is_count and self.copy.tobytes() != earlier.tobytes():
            writes.append(tf_private.writing("AssignVariableOp", self.variable, self.copy.copy()))
        else:
            return []
        if self.ring is not None:
            window, slots = self.ring
            at = window.written(earlier, self.copy)
            writes.append(
                tf_private.writing("ResourceScatterUpdate", slots.variable, at, slots.copy[at])
            )
        return writes


def _adding(variable: tf.Variable, amount: int) -> Call:
    return tf_private.writing("AssignAddVariableOp", variable, np.array(amount, np.int64))


class MirroredPath:
    """Like `HostPath`. The plan's `counts` stay on the host, and so may its totals."""

    def __init__(self, plan: Plan) -> None:
        totals = State(array.copy() for array in plan.totals.arrays)
        self._host = HostPath(plan._replace(totals=totals))
        self._narrow = [(k, s) for _, k, s in plan.sinks if isinstance(k, Count) and s.arrays[1:]]
        if plan.totals.variables:
            pairs = zip(totals.arrays, plan.totals.variables, strict=True)
            self._parts = [_Part(copy, variable) for copy, variable in pairs]
        else:
            pairs = zip(totals.arrays, plan.totals.arrays, strict=True)
            self._parts = [_Part(copy, None, array) for copy, array in pairs]
        self._parts += [part for sink in plan.sinks for part in _parts_of(sink, plan)]
        self._read = reader([part.variable for part in self._parts if part.known is None])

    def attempt(self, *fields: Any) -> bool:
        return self._around(self._host.attempt, *fields)

    def apply(self, rows: Rows) -> None:
        self._around(self._host.apply, rows)

    def _around(self, update: Callable[..., Any], *arguments: Any) -> Any:
        fork.check_tensorflow_runs()
        values, earlier, writes = iter(self._read()), [], []
        for part in self._parts:
            part.copy[...] = value = next(values) if part.known is None else part.known
            earlier.append(value)
        for count in self._narrow:  # The user may have assigned to it.
            show_count(*count)
        outcome = update(*arguments)
        for count in self._narrow:
            show_count(*count)
        for index, part in enumerate(self._parts):
            writes += part.writes(earlier[index])
        at_once(writes)
        return outcome


def _parts_of(sink: Sink, plan: Plan) -> list[_Part]:
    signal, keep, state = sink
    pairs = list(zip(state.arrays, state.variables, strict=True))
    if isinstance(keep, Count) and len(pairs) == 1:
        return [_Part(*pairs[0], known=np.zeros((), np.int64))]  # It is only ever added to.
    if not isinstance(keep, Window):
        return [_Part(*pair) for pair in pairs]
    may_overflow = not plan.tracks or len(plan.totals.arrays[0]) > keep.size
    # Only updates move a table on, and no graph can update without the totals.
    is_known = isinstance(signal, SideBySide) and not plan.totals.variables
    parts = [
        _Part(copy, variable, np.array(variable.numpy()) if is_known else None)
        for copy, variable in [pairs[ADDED], pairs[CLOCK]][: 1 + may_overflow]
    ]
    parts[0].ring = keep, _Part(*pairs[SLOTS])  # It is never read, and only new values are written.
    return parts
