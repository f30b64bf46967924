"""Eager updates of state that is in variables: update a copy, and assign what has changed.

Writing into a variable's own memory would be quicker, but TensorFlow shares and swaps that memory,
and updates get lost. Each op costs as much as several whole steps, so this makes as few as it can.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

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


class _Part(NamedTuple):
    """Attributes:
    copy: the array that the kernel changes.
    known: what that starts from; None if only the variable can tell.
    writes: maps what it was to the calls that store what it is now.
    """

    copy: np.ndarray
    variable: tf.Variable | None
    known: np.ndarray | None
    writes: Callable[["_Part", np.ndarray], list[Call]]


class MirroredPath:
    """Like `HostPath`. The plan's `counts` stay on the host, and so may its totals."""

    def __init__(self, plan: Plan) -> None:
        totals = State(array.copy() for array in plan.totals.arrays)
        self._host = HostPath(plan._replace(totals=totals))
        self._narrow = [(k, s) for _, k, s in plan.sinks if isinstance(k, Count) and s.arrays[1:]]
        if plan.totals.variables:
            pairs = zip(totals.arrays, plan.totals.variables, strict=True)
            self._parts = [_Part(copy, variable, None, _assign) for copy, variable in pairs]
        else:
            pairs = zip(totals.arrays, plan.totals.arrays, strict=True)
            self._parts = [_Part(copy, None, array, _assign) for copy, array in pairs]
        self._parts += [part for sink in plan.sinks for part in _parts_of(sink, plan)]
        self._read = reader([part.variable for part in self._parts if part.known is None])

    def attempt(self, *fields: Any) -> bool:
        return self._around(functools.partial(self._host.attempt, *fields))

    def apply(self, rows: Rows) -> None:
        self._around(functools.partial(self._host.apply, rows))

    def _around(self, update: Callable[[], Any]) -> Any:
        fork.check_tensorflow_runs()
        values = iter(self._read())
        earlier = [next(values) if part.known is None else part.known for part in self._parts]
        for part, value in zip(self._parts, earlier, strict=True):
            part.copy[...] = value
        for count in self._narrow:  # The user may have assigned to it.
            show_count(*count)
        outcome = update()
        for count in self._narrow:
            show_count(*count)
        writes = []
        for part, value in zip(self._parts, earlier, strict=True):
            if part.variable is None or part.copy.tobytes() != value.tobytes():
                writes += part.writes(part, value)
        at_once(writes)
        return outcome


def _parts_of(sink: Sink, plan: Plan) -> list[_Part]:
    signal, keep, state = sink
    parts = [
        _Part(*pair, None, _assign) for pair in zip(state.arrays, state.variables, strict=True)
    ]
    if isinstance(keep, Count) and len(parts) == 1:
        return [parts[0]._replace(known=np.zeros((), np.int64), writes=_add)]
    if not isinstance(keep, Window):
        return parts
    # A ring is never read, and only its new values are written.
    added = parts[ADDED]._replace(writes=functools.partial(_extend, keep, parts[SLOTS]))
    may_overflow = not plan.tracks or len(plan.totals.arrays[0]) > keep.size
    parts = [added, parts[CLOCK]] if may_overflow else [added]
    if isinstance(signal, SideBySide) and not plan.totals.variables:
        # Only updates move a table on, and no graph can update without the totals.
        values = reader([part.variable for part in parts])()
        return [part._replace(known=np.array(v)) for part, v in zip(parts, values, strict=True)]
    return parts


def _assign(part: _Part, earlier: np.ndarray) -> list[Call]:
    writes = (
        []
        if part.known is None
        else [functools.partial(operator.setitem, part.known, ..., part.copy)]
    )
    if part.variable is not None:
        writes.append(tf_private.writing("AssignVariableOp", part.variable, part.copy.copy()))
    return writes


def _add(part: _Part, earlier: np.ndarray) -> list[Call]:
    return [tf_private.writing("AssignAddVariableOp", part.variable, part.copy.copy())]


def _extend(window: Window, slots: _Part, added: _Part, earlier: np.ndarray) -> list[Call]:
    at = window.written(earlier, added.copy)
    scatter = tf_private.writing("ResourceScatterUpdate", slots.variable, at, slots.copy[at])
    return [scatter, *_assign(added, earlier)]
