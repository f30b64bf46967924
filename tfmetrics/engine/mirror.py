"""Eager updates of state that is in variables: update a copy, and assign what has changed.

Writing into a variable's own memory would be quicker, but TensorFlow shares and swaps that memory,
and updates get lost. Each op costs as much as several whole steps, so this makes as few as it can.
"""

import functools
import operator
from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

from tfmetrics.core import layout
from tfmetrics.core.accumulators import LANES, Count
from tfmetrics.core.windows import ADDED, CLOCK, SLOTS, Window
from tfmetrics.engine.audit import Audit
from tfmetrics.engine.host import HostUpdate, Memory
from tfmetrics.engine.metric_state import Target
from tfmetrics.engine.state import Call, State, reader, show_count, uninterruptibly
from tfmetrics.engine.stream import Stream
from tfmetrics.runtime import fork, tf_private


class MirroredUpdate(HostUpdate):
    """The audit's counts stay on the host, and so do the stream's totals until a graph updates."""

    def __init__(
        self,
        targets: Sequence[Target],
        audit: Audit,
        memory: Memory,
        stream: Stream,
        replica: int,
        num_envs: int,
        other_steps: Callable[[], int],
    ) -> None:
        self._read_first: list[tuple[np.ndarray, tf.Variable]] = []
        self._on_host: list[tuple[np.ndarray, np.ndarray]] = []
        super().__init__(targets, audit, memory, stream, replica, num_envs, other_steps)
        self._num_totals = len(self._read_first)
        self._counts: list[tuple[np.ndarray, Callable[[int], Call]]] = []
        self._narrow: list[tuple[Count, State]] = []
        self._rings: dict[int, tuple[Window, State]] = {}
        self._add_parts(audit.reset_stats[replica], [0] if stream.rows else [])
        for _, _, accumulator, states in targets:
            state = states[replica]
            if isinstance(accumulator, Window):  # Its slots are written, and never read.
                self._rings[len(self._read_first)] = accumulator, state
                self._add_parts(state, [ADDED, CLOCK] if num_envs > accumulator.size else [ADDED])
            elif not isinstance(accumulator, Count):
                self._add_parts(state, range(LANES))
            elif len(state.arrays) == 1:  # It is only ever added to.
                self._counts.append((state.arrays[0], _adding(state.variables[0])))
            else:
                self._narrow.append((accumulator, state))
                self._add_parts(state, range(len(state.arrays)))
        self._read = reader([variable for _, variable in self._read_first])
        self._adders = {index: _adding(self._read_first[index][1]) for index in self._rings}

    def _take_totals(self, state: State, rows: np.ndarray) -> None:
        if state.variables:
            self._read_first.append((rows, state.variables[0]))
        elif len(rows):
            self._on_host.append((rows, state.arrays[0]))

    def _add_parts(self, state: State, parts: Sequence[int]) -> None:
        self._read_first += [(state.arrays[part], state.variables[part]) for part in parts]

    def _run(self, loops: Callable[..., int], listed: np.ndarray, *arrays: np.ndarray) -> int:
        fork.check_tensorflow_runs()
        earlier = self._read()
        for (copy, _), value in zip(self._read_first, earlier, strict=True):
            copy[...] = value
        for copy, value in self._on_host:
            copy[...] = value
        for copy, _ in self._counts:
            copy[...] = 0
        for count in self._narrow:  # The user may have assigned to it.
            show_count(*count)
        if (outcome := super()._run(loops, listed, *arrays)) == layout.REFUSED:
            return outcome
        for count in self._narrow:
            show_count(*count)
        writes = [add(amount) for copy, add in self._counts if (amount := copy.item())]
        writes += [functools.partial(operator.setitem, a, ..., copy) for copy, a in self._on_host]
        for index, (copy, _) in enumerate(self._read_first):
            if index < self._num_totals or copy.tobytes() != earlier[index].tobytes():
                writes += self._writes(index, earlier[index])
        uninterruptibly(writes)
        return outcome

    def _writes(self, index: int, earlier: np.ndarray) -> list[Call]:
        copy, variable = self._read_first[index]
        if index not in self._rings or copy.ndim:
            write = tf_private.writing("AssignVariableOp", variable, copy.copy())
        else:
            write = self._adders[index](copy.item() - earlier.item())
        if index not in self._rings:
            return [write]
        window, state = self._rings[index]
        at = window.written(earlier, copy)
        slots = state.variables[SLOTS], at, state.arrays[SLOTS][at]
        return [write, tf_private.writing("ResourceScatterUpdate", *slots)]


def _adding(variable: tf.Variable) -> Callable[[int], Call]:
    """Counts grow by few different amounts, and making a tensor is half of an op's cost."""

    @functools.lru_cache(256)
    def add(amount: int) -> Call:
        return tf_private.writing("AssignAddVariableOp", variable, np.array(amount, np.int64))

    return add
