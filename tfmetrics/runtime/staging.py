"""Holding eager steps in host memory, so that the kernel runs once for many of them."""

import functools
import math
import operator
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfmetrics.core.arrays import HOST
from tfmetrics.core.rows import STEP_TYPES, Batch, Rows, check_step_types
from tfmetrics.core.sources import UserFunction
from tfmetrics.runtime import functions
from tfmetrics.runtime.fields import as_arrays
from tfmetrics.runtime.intake import Intake
from tfmetrics.trajectory import StepType, Trajectory

_MOST_STEPS, _MOST_ROWS, _MOST_BYTES = 2048, 2**18, 2**24
_MOST_MIDDLES = 4096


class Stage:
    """Room for steps like `step`, of which `rows` were read.

    Attributes:
        capacity: the number of steps that fit.
        start, stop: the places of the steps held. Whoever applies them moves `start`.
    """

    def __init__(self, intake: Intake, step: Any, batch: Batch, rows: Rows) -> None:
        self._batch = batch
        parts = _parts(intake, step, batch, rows)
        step_bytes = sum(leaf.nbytes for *_, example in parts for leaf in example)
        count = max(len(rows.fields["step_type"]), 1)
        self.capacity = max(
            1, min(_MOST_STEPS, _MOST_ROWS // count, _MOST_BYTES // (step_bytes + 1))
        )
        self.start = self.stop = 0
        self._takes = [(take, [self._room_for(leaf) for leaf in e]) for take, _, e in parts]
        self._finishes = [finish for _, finish, _ in parts]
        # A function that runs late has errors to raise at the next read, so no step may wait.
        limit = 0 if intake.functions else _MOST_MIDDLES
        self._middles = [
            (buffer, np.full(limit, StepType.MID, dtype).tobytes())
            for buffer, _, dtype in self._takes[0][1][: len(STEP_TYPES)]
        ]

    def copy_in(self, step: Any) -> bool:
        """Copies the step behind those held, if it is like the first. `stop` is left as it is.

        This is all that most eager steps cost, so it is written for speed: a strict `zip` alone
        would add a fifth. `take` gives as many leaves as there are rooms, or raises.
        """
        if self.start >= self.stop:
            self.stop = self.start = 0
        row = self.stop
        try:
            for take, rooms in self._takes:
                for leaf, (buffer, shape, dtype) in zip(take(step), rooms):  # noqa: B905
                    if type(leaf) is not np.ndarray:
                        leaf = np.asarray(leaf)
                    if leaf.shape != shape or (leaf.dtype is not dtype and leaf.dtype != dtype):
                        return False
                    buffer[row] = leaf
        except (AttributeError, LookupError, TypeError, ValueError):
            return False  # The intake will say what is wrong with it, if anything is.
        return True

    def holds_only_middles(self) -> bool:
        """Whether it holds steps, few enough to look at, and all their rows go from MID to MID."""
        for buffer, middles in self._middles:
            if not middles.startswith(buffer[self.start : self.stop].data):
                return False
        return self.start < self.stop

    def rows(self) -> tuple[Rows | None, ValueError | None]:
        """The steps held, but for those with bad data, and the error for the first of those."""
        start, stop = self.start, self.stop
        try:
            return self._rows(start, stop), None
        except ValueError:
            pass
        good, errors = [], []
        for step in range(start, stop):
            try:
                good.append(self._rows(step, step + 1).fields)
            except ValueError as error:
                errors.append(error)
        late = None
        if errors:
            late = ValueError(
                f"{errors[0]} That may have been in an earlier step. {len(errors)} such steps are "
                "left out, and all others are counted."
            )
        if not good:
            return None, late
        join = functools.partial(tf.nest.map_structure, lambda *leaves: np.concatenate(leaves))
        fields = {key: join(*(each[key] for each in good)) for key in good[0]}
        return Rows(fields, self._batch.width, len(good) == 1), late

    def _rows(self, start: int, stop: int) -> Rows:
        fields: dict[Hashable, Any] = {}
        rank, count = len(self._batch.shape), (stop - start) * math.prod(self._batch.shape)
        for finish, (_, rooms) in zip(self._finishes, self._takes, strict=True):
            fields.update(finish([b[start:stop].reshape(count, *s[rank:]) for b, s, _ in rooms]))
        rows = Rows(fields, self._batch.width, stop - start == 1)
        check_step_types(rows)
        return rows

    def _room_for(self, flat: np.ndarray) -> tuple[np.ndarray, tuple[int, ...], np.dtype]:
        shape = (*self._batch.shape, *flat.shape[1:])
        return np.empty((self.capacity, *shape), flat.dtype), shape, flat.dtype


class _Part(NamedTuple):
    """How to stage some of what the intake reads.

    Attributes:
        take: gives the leaves of a step, and raises if the step is nested otherwise.
        finish: makes entries of `Rows.fields` of those leaves, once they are flat.
        example: the flat leaves of the first step.
    """

    take: Callable[[Any], Sequence[Any]]
    finish: Callable[[list[np.ndarray]], Mapping[Any, Any]]
    example: Sequence[np.ndarray]


def _parts(intake: Intake, step: Any, batch: Batch, rows: Rows) -> list[_Part]:
    plain = [name for name in intake.names if not tf.nest.is_nested(rows.fields[name])]
    examples = [rows.fields[name] for name in plain]
    parts = [
        _Part(operator.attrgetter(*plain), lambda a: dict(zip(plain, a, strict=True)), examples)
    ]
    for name in intake.names:
        if name not in plain:
            parts.append(_nest(name, functools.partial(_field, name), rows))
    for reader in intake.readers:
        take = functools.partial(reader.read, HOST, batch=batch)
        finish = functools.partial(dict.fromkeys, [reader.info])
        parts.append(_Part(take, finish, rows.fields[reader.info]))
    later = {function: _run_later(function, step, batch) for function in intake.functions}
    parts += filter(None, later.values())
    # These come last, so that they run only for a step that fits.
    now = [function for function, part in later.items() if part is None]
    return parts + [_nest(f, functools.partial(_run_now, f, batch), rows) for f in now]


def _nest(key: Hashable, read: Callable[[Any], Any], rows: Rows) -> _Part:
    example = rows.fields[key]

    def take(step: Any) -> list[Any]:
        nest = read(step)
        tf.nest.assert_same_structure(example, nest)
        return tf.nest.flatten(nest)

    return _Part(
        take, lambda a: {key: tf.nest.pack_sequence_as(example, a)}, tf.nest.flatten(example)
    )


def _field(name: str, step: Any) -> Any:
    return as_arrays(getattr(step, name))


def _run_now(function: UserFunction, batch: Batch, step: Any) -> Any:
    values = functions.apply(HOST, function, step, batch)
    return tf.nest.map_structure(lambda leaf: leaf.reshape(batch.shape + leaf.shape[1:]), values)


def _run_later(function: UserFunction, step: Any, batch: Batch) -> _Part | None:
    """Stages a pure function's inputs rather than its values, since a call costs 50 steps."""
    deferred = functions.deferrable(function, step, batch)
    if deferred is None:
        return None
    trace, inputs = deferred
    paths = [(Trajectory._fields[position], keys) for position, *keys in inputs]
    # The trace has fixed what the function does about a key or a field that is missing.
    forms = {name: _form(getattr(step, name)) for name in Trajectory._fields}
    nests = [(name, form) for name, form in forms.items() if form is not True]

    def take(step: Any) -> list[Any]:
        for name, form in nests:
            if _form(getattr(step, name)) != form:
                raise KeyError(name)
        return [functools.reduce(operator.getitem, keys, getattr(step, f)) for f, keys in paths]

    def finish(leaves: list[np.ndarray]) -> Any:
        try:
            return {function: trace(leaves, len(leaves[0]))}
        except tf.errors.OpError as error:
            cause = error.message.strip().splitlines()
            cause = next((line for line in reversed(cause) if "[[" not in line), "")
            raise ValueError(f"{function.argument} failed: {cause.strip()}.") from error

    return _Part(take, finish, [batch.flat(np.asarray(leaf)) for leaf in take(step)])


def _form(value: Any) -> Any:
    """The nest with True for each leaf that is not None. `tf.nest` takes ten times as long."""
    if type(value) is np.ndarray:
        return True
    if isinstance(value, dict):
        return {key: _form(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return value and tuple(map(_form, value))
    return value is not None
